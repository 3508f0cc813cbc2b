"""The jobs in the output of Slurm's sacct."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from corral_mock.traces import sacct_values as values
from corral_mock.traces.model import (
    GPU_MILLI,
    MAX_MEMBERS,
    SECOND_NS,
    SLOT,
    WHOLE_GPU,
    BadRowError,
    Job,
    Node,
)
from corral_mock.traces.sacct_table import Header, column_name
from corral_mock.traces.table import Row
from corral_mock.traces.values import name

COMMAND = (
    "sacct --allusers --allocations --parsable2 --starttime=now-30days --format="
    "JobID,User,Account,Partition,Submit,Start,End,Elapsed,Timelimit,State,AllocTRES"
)

_ARRIVALS = ("Submit", "Eligible", "Start")
_CPUS = ("AllocCPUS", "NCPUS", "ReqCPUS")
_TRES = ("AllocTRES", "ReqTRES")
_NOTES = {
    "unstarted": "Jobs left out because they had not started in Slurm: {:,}.",
    "endless": "Jobs left out because they were still running, and have no Elapsed: {:,}.",
    "running": "Jobs that were still running, and run here for as long as they had: {:,}.",
    "no submit": "Jobs with no Submit, which arrive here when they started in Slurm: {:,}.",
    "cut": "Jobs with a name that sacct cut short, which -P avoids: {:,}.",
    "memory": "Jobs whose memory is ignored, as no node has any: {:,}.",
    "slots": "Jobs whose GPUs are ignored, as each node is one slot: {:,}.",
}


class _Size(NamedTuple):
    """Of a whole job. 0 where it is not known."""

    nodes: int
    cpus: int
    memory: int
    gpus: int
    gpu_types: list[str]


def lacks(header: Header) -> str:
    """The columns without which there is nothing to simulate."""
    has = set(header.columns)
    wanted = {
        "Submit": has.intersection(map(str.lower, _ARRIVALS)),
        "Elapsed": has & {"elapsed", "elapsedraw"} or has >= {"start", "end"},
        "AllocTRES": has.intersection(map(str.lower, _CPUS + _TRES)),
    }
    return ", ".join(column for column, found in wanted.items() if not found)


class Reader:
    """Reads the lines below a header, and puts each job in the terms of these nodes."""

    def __init__(self, header: Header, nodes: Sequence[Node]) -> None:
        self._header = header
        has = {resource for node in nodes for resource in node.resources}
        self._slots = bool(nodes) and all(node.resources == SLOT for node in nodes)
        self._memory = not nodes or "memory" in has
        whole = sorted(each for each in has if each.rpartition("/")[2] in ("gpu", "gpus"))
        self._gpu = whole[0] if whole and GPU_MILLI not in has else GPU_MILLI
        self._models = {node.gpu_model for node in nodes}
        self._runs: dict[str, list[int]] = {}  # By id: what tells its rows apart.
        self._noted: Counter[str] = Counter()

    def notes(self) -> list[str]:
        return [text.format(self._noted[key]) for key, text in _NOTES.items() if self._noted[key]]

    def __call__(self, line: str) -> tuple[Job, ...]:
        cells = [] if line.lstrip().startswith("#") else self._header.cells(line)
        row = dict(zip(self._header.columns, cells, strict=False))
        id = row.get("jobid") or row.get("jobidraw", "")
        # Joined files repeat their header.
        if not any(cells) or column_name(id) in ("jobid", "jobidraw") or _is_step(id, row):
            return ()
        if not id[:1].isalnum() or not any(map(str.isdigit, id)):
            raise BadRowError(f"JobID is {id[:40]!r}; expected a number such as 1234 or 1234_7")
        if _never_started(id, row):
            self._noted["unstarted"] += 1
            return ()
        if (run_s := _run_s(row)) is None:
            self._noted["endless"] += 1
            return ()
        column, submit_ns = _arrival(row)
        limit_s = values.length_s("Timelimit", row.get("timelimit", ""))
        raw_limit = row.get("timelimitraw") or row.get("timelimitr", "")  # Cut to its width.
        limit_s = limit_s or values.length_s("TimelimitRaw", raw_limit, 60)
        size = _size(row)
        members, resources = self._members(size)
        user, account, queue = (row.get(key, "") for key in ("user", "account", "partition"))
        job = Job(
            id=self._unique(name("JobID", id), hash((submit_ns, row.get("start"), run_s))),
            submit_ns=submit_ns,
            run_ns=run_s * SECOND_NS,
            resources=resources,
            members=members,
            queue=sys.intern(queue.rstrip("+").partition(",")[0].replace(".", "_")),
            user=_named("user", user),
            groups=(_named("account", account),) if account else (),
            gpu_models=tuple(each for each in size.gpu_types if each in self._models),
            limit_s=limit_s or None,
        )
        self._noted["no submit"] += column == "Start"
        self._noted["cut"] += any(each.endswith("+") for each in (user, account, queue))
        self._noted["running"] += _state(row) == "RUNNING" or row.get("end") == "Unknown"
        return (job,)

    def _members(self, size: _Size) -> tuple[int, Mapping[str, int]]:
        """A member is the job's even share of one node, or failing that of one GPU or CPU."""
        count = size.cpus if self._slots else size.nodes or size.gpus or size.cpus
        if count > MAX_MEMBERS:
            raise BadRowError(
                f"it would have {count:,} members, and a job may have {MAX_MEMBERS:,}"
            )
        if self._slots:
            self._noted["slots"] += bool(size.gpus)
            return count, SLOT
        resources = {"vcore": max(1000 * size.cpus // count, 1)}
        if size.memory >= count and self._memory:
            resources["memory"] = size.memory // count
        self._noted["memory"] += bool(size.memory) and not self._memory
        if size.gpus:
            unit = WHOLE_GPU if self._gpu == GPU_MILLI else 1
            resources[self._gpu] = -(-size.gpus // count) * unit
        return count, resources

    def _unique(self, id: str, run: int) -> str:
        """A job that was requeued has a row for each run. The same run twice keeps the same id."""
        runs = self._runs.setdefault(id, [])
        if run not in runs[-100:] or id.endswith("+"):
            runs.append(run)
        number = len(runs) - runs[:-101:-1].index(run)
        return id if number == 1 else f"{id}~{number}"


def _is_step(id: str, row: Row) -> bool:
    """A long id may be cut short before its dot. Only the job's own row names its owner."""
    return "." in id or (id.endswith("+") and "" in (row.get("user"), row.get("partition")))


def _state(row: Row) -> str:
    return row.get("state", "").upper().rstrip("+").partition(" ")[0]


def _never_started(id: str, row: Row) -> bool:
    if "[" in id or _state(row) in ("PENDING", "REVOKED"):
        return True
    if "start" in row and values.moment_ns("Start", row["start"]) is None:
        return True
    # Older releases give a job that was cancelled while it waited a start, and nothing to run on.
    nothing = row.get("alloctres") == "" or row.get("alloccpus") == "0"
    nothing = nothing or row.get("nodelist", "").startswith("None assigned")
    return nothing and not _run_s(row)


def _run_s(row: Row) -> int | None:
    """Elapsed comes first, as it leaves out suspensions and is right when the clocks change."""
    for column, unit_s in (("ElapsedRaw", 1), ("Elapsed", 0)):
        if (seconds := values.length_s(column, row.get(column.lower(), ""), unit_s)) is not None:
            return seconds
    start_ns, end_ns = (values.moment_ns(key, row.get(key.lower(), "")) for key in ("Start", "End"))
    if start_ns is None or end_ns is None:
        return None
    if end_ns < start_ns:
        raise BadRowError("End is before Start")
    return (end_ns - start_ns) // SECOND_NS


def _arrival(row: Row) -> tuple[str, int]:
    for column in _ARRIVALS:
        if (time_ns := values.moment_ns(column, row.get(column.lower(), ""))) is not None:
            return column, time_ns
    raise BadRowError("it has no time of submission")


def _first(row: Row, *columns: str) -> tuple[str, str]:
    found = ((each, text) for each in columns if (text := row.get(each.lower(), "")).strip("0"))
    return next(found, (columns[0], ""))


def _size(row: Row) -> _Size:
    tres = values.trackables(*_first(row, *_TRES))
    nodes = values.amount("node", tres.get("node", ""))
    nodes = nodes or values.amount(*_first(row, "AllocNodes", "NNodes", "ReqNodes"))
    cpus = values.amount("cpu", tres.get("cpu", "")) or values.amount(*_first(row, *_CPUS))
    if not cpus:
        raise BadRowError("it has no CPUs")
    memory = values.amount("mem", tres.get("mem", ""), 2**20)
    memory = memory or values.requested_memory(row.get("reqmem", ""), cpus, nodes or 1)
    gpus, types = values.gpus(tres)
    return _Size(nodes, cpus, memory, gpus or values.gres_gpus(row.get("allocgres", "")), types)


def _named(kind: str, text: str) -> str:
    """sacct prints a number for a user that it cannot look up, and a name starts with a letter."""
    return sys.intern((kind if text[:1].isdigit() else "") + text.rstrip("+"))
