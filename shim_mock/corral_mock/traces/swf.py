"""The Standard Workload Format of the Parallel Workloads Archive."""

import re
import sys

from corral_mock.traces.model import MAX_MEMBERS, SLOT, BadRowError, Job
from corral_mock.traces.values import limit_seconds, seconds_ns, whole

FIELDS = 18
_UNKNOWN = "-1"
_MAX_ID = 2**63 - 1
_PARTIAL_STATUSES = ("2", "3", "4")
_ROW = re.compile(rf"\s*(?:-?[0-9.]+\s+){{{FIELDS - 1}}}-?[0-9.]+\s*(?:;.*)?")


def is_row(line: str) -> bool:
    return _ROW.fullmatch(line) is not None


def read_row(line: str) -> tuple[Job, ...]:
    fields = line.partition(";")[0].split()
    if not fields or fields[0].startswith("#"):
        return ()
    if len(fields) != FIELDS:
        raise BadRowError(f"it has {len(fields)} fields, and an SWF job has {FIELDS}")
    if fields[10] in _PARTIAL_STATUSES:
        raise BadRowError("it is one part of a job that has a row of its own (field 11)")
    if fields[3] == _UNKNOWN:
        raise BadRowError("the run time (field 4) is unknown")
    group = _named("group", 13, fields)
    job = Job(
        id=str(whole("the job number (field 1)", fields[0], 0, _MAX_ID)),
        submit_ns=seconds_ns("the submit time (field 2)", fields[1]),
        run_ns=seconds_ns("the run time (field 4)", fields[3]),
        resources=SLOT,
        members=_processors(fields),
        queue=_named("queue", 15, fields),
        user=_named("user", 12, fields),
        groups=(group,) if group else (),
        limit_s=limit_seconds("the requested time (field 9)", fields[8]),
    )
    return (job,)


def _processors(fields: list[str]) -> int:
    if fields[4] != _UNKNOWN:
        return whole("the processor count (field 5)", fields[4], 1, MAX_MEMBERS)
    # Some logs record only the request. A job that ran held at least that.
    if fields[7] != _UNKNOWN:
        return whole("the requested processor count (field 8)", fields[7], 1, MAX_MEMBERS)
    raise BadRowError("the processor count (fields 5 and 8) is unknown")


def _named(kind: str, field: int, fields: list[str]) -> str:
    """SWF numbers its users, groups and queues, and a user's name must start with a letter."""
    number = whole(f"the {kind} (field {field})", fields[field - 1], -1, _MAX_ID)
    return "" if number < 0 else sys.intern(f"{kind}{number}")
