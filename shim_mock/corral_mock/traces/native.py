"""Corral's own CSVs. Every column that has no other meaning is a resource."""

import re
from collections.abc import Mapping

from corral_mock.quantities import parse_quantity
from corral_mock.traces.model import MAX_MEMBERS, MAX_NODES, SLOT, BadRowError, Job, Node
from corral_mock.traces.table import Layout, Row
from corral_mock.traces.values import limit_seconds, name, plain_number, seconds_ns, shown, whole

_REQUIRED_OF_JOBS = ("job", "submit_s", "run_s")
_JOB_COLUMNS = (*_REQUIRED_OF_JOBS, "limit_s", "members", "queue", "user", "groups", "priority")
_NODE_COLUMNS = ("node", "count")
_RESOURCE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,252}")


def _resources(row: Row, other_columns: tuple[str, ...]) -> Mapping[str, int]:
    columns = [column for column in row if column not in other_columns]
    if not columns:
        return SLOT
    resources = {}
    for column in columns:
        if not _RESOURCE_NAME.fullmatch(column):
            raise BadRowError(f"the column {shown(column)} is neither known nor a resource's name")
        try:
            amount = parse_quantity(column, plain_number(row[column]) or "0")
        except ValueError as error:
            raise BadRowError(f"the resource {error}") from None
        if amount:
            resources[column] = amount
    if not resources:
        raise BadRowError(f"its resources ({', '.join(columns)}) are all empty or zero")
    return resources


def _read_job(row: Row) -> tuple[Job]:
    job = Job(
        id=name("job", row["job"]),
        submit_ns=seconds_ns("submit_s", row["submit_s"]),
        run_ns=seconds_ns("run_s", row["run_s"]),
        resources=_resources(row, _JOB_COLUMNS),
        members=whole("members", row.get("members") or "1", 1, MAX_MEMBERS),
        queue=row.get("queue", ""),
        user=row.get("user", ""),
        groups=tuple(row.get("groups", "").replace(",", " ").split()),
        priority=whole("priority", row.get("priority") or "0", -(2**31), 2**31 - 1),
        limit_s=limit_seconds("limit_s", row.get("limit_s", "")),
    )
    return (job,)


def _read_node(row: Row) -> list[Node]:
    node, resources = name("node", row["node"]), _resources(row, _NODE_COLUMNS)
    count = whole("count", row.get("count") or "1", 1, MAX_NODES)
    if count == 1:
        return [Node(node, resources)]
    return numbered_nodes(node, count, resources)


def numbered_nodes(prefix: str, count: int, resources: Mapping[str, int]) -> list[Node]:
    # Padded, because ties between nodes break on their ids as text.
    width = len(str(count))
    return [Node(f"{prefix}-{number:0{width}}", resources) for number in range(1, count + 1)]


JOBS = Layout("a job list", _REQUIRED_OF_JOBS, _read_job)
NODES = Layout("a node list", ("node",), _read_node)
