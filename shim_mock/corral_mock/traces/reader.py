"""Tells a trace's format from its content, and reads its rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from corral_mock.traces import native, openb, sacct, swf
from corral_mock.traces.lines import read_lines
from corral_mock.traces.model import (
    MAX_JOBS,
    MAX_NODES,
    SLOT,
    BadRowError,
    Item,
    Job,
    Node,
    Trace,
    TraceError,
)
from corral_mock.traces.sacct_table import find_header
from corral_mock.traces.table import SEPARATORS, Layout, Table, column_names

MAX_PREAMBLE_LINES = 1000
MAX_PROBLEMS_KEPT = 1000

_Line = tuple[int, str]
_JOB_LAYOUTS = (native.JOBS, openb.PODS)
_OTHER_JOB_FORMATS = f"sacct's output with its header, SWF rows of {swf.FIELDS} numbers, or "
_NODE_LAYOUTS = (openb.NODES, native.NODES)


def read_jobs(path: Path, nodes: Sequence[Node] = ()) -> Trace[Job]:
    """Reads an SWF log, an openb pod list, sacct's output or our own job CSV. Raises TraceError.

    Slurm's jobs are put in the terms of the nodes, if they are given.
    """
    with closing(read_lines(path)) as lines:
        start = list(islice(lines, MAX_PREAMBLE_LINES))
        if found := _find_table(path, start, _JOB_LAYOUTS):
            table, below = found
            trace = _collect(path, chain(below, lines), table, "job", MAX_JOBS)
            trace.timed = table.timed
            return trace
        if header := find_header([line for _, line in start]):
            if missing := sacct.lacks(header):
                where = f"{path}:{start[header.index][0]}"
                raise TraceError(
                    f"{where}: sacct's output also needs {missing}. Use:\n{sacct.COMMAND}"
                )
            reader, below = sacct.Reader(header, nodes), start[header.index + 1 :]
            return _collect(path, chain(below, lines), reader, "job", MAX_JOBS, reader.notes)
        if _is_swf(start):
            return _collect(path, chain(start, lines), swf.read_row, "job", MAX_JOBS)
    if _find_table(path, start, _NODE_LAYOUTS):
        raise TraceError(f"{path}: it lists nodes, not jobs")
    raise _unknown_format(path, start, _JOB_LAYOUTS, _OTHER_JOB_FORMATS)


def read_nodes(path: Path) -> Trace[Node]:
    """Reads an openb node list or our own node CSV. Raises TraceError."""
    with closing(read_lines(path)) as lines:
        start = list(islice(lines, MAX_PREAMBLE_LINES))
        from_slurm = find_header([line for _, line in start])
        if from_slurm or _is_swf(start) or _find_table(path, start, _JOB_LAYOUTS):
            raise TraceError(f"{path}: it lists jobs, not nodes")
        if found := _find_table(path, start, _NODE_LAYOUTS):
            table, below = found
            return _collect(path, chain(below, lines), table, "node", MAX_NODES)
    raise _unknown_format(path, start, _NODE_LAYOUTS, "")


def slot_nodes(count: int) -> Trace[Node]:
    """Nodes that each hold one SWF processor. Raises TraceError."""
    if not 1 <= count <= MAX_NODES:
        raise TraceError(f"the number of nodes must be from 1 to {MAX_NODES:,}")
    return Trace(native.numbered_nodes("node", count, SLOT))


def _is_swf(start: list[_Line]) -> bool:
    return any(swf.is_row(line) for _, line in start)


def _headers(start: list[_Line]) -> Iterator[tuple[int, str, list[str]]]:
    """Each way to read a line as a header: its index, the separator and the column names."""
    for index, (_, line) in enumerate(start):
        present = [separator for separator in SEPARATORS if separator in line]
        for separator in present or ",":
            try:
                yield index, separator, column_names(line.removeprefix("#"), separator)
            except BadRowError:
                continue


def _find_table(
    path: Path, start: list[_Line], layouts: Sequence[Layout[Item]]
) -> tuple[Table[Item], list[_Line]] | None:
    for index, separator, header in _headers(start):
        for layout in layouts:
            if all(column in header for column in layout.required):
                try:
                    return Table(layout, header, separator), start[index + 1 :]
                except BadRowError as error:
                    raise TraceError(f"{path}:{start[index][0]}: {error}") from None
    return None


def _unknown_format(
    path: Path, start: list[_Line], layouts: Sequence[Layout[Any]], other_format: str
) -> TraceError:
    if not start:
        return TraceError(f"{path}: it is empty")
    for index, _, header in _headers(start):
        for layout in layouts:
            missing = [column for column in layout.required if column not in header]
            if len(missing) <= len(layout.required) / 2:
                return TraceError(
                    f"{path}:{start[index][0]}: "
                    f"the header of {layout.title} also needs {', '.join(missing)}"
                )
    headers = " or ".join(repr(",".join(layout.required)) for layout in layouts)
    return TraceError(
        f"{path}: not a known format; expected {other_format}a CSV header with {headers}"
    )


def _collect(
    path: Path,
    lines: Iterable[_Line],
    read_row: Callable[[str], Iterable[Item]],
    noun: str,
    limit: int,
    notes: Callable[[], list[str]] = list,
) -> Trace[Item]:
    trace: Trace[Item] = Trace()
    first_lines: dict[str, int] = {}
    for number, line in lines:
        try:
            items = list(read_row(line))
            for item in items:
                if first := first_lines.get(item.id):
                    raise BadRowError(f"{noun} {item.id!r} is already on line {first}")
        except BadRowError as error:
            trace.skipped += 1
            if len(trace.problems) < MAX_PROBLEMS_KEPT:
                trace.problems.append(f"{path}:{number}: {error}")
            continue
        trace.items += items
        first_lines.update((item.id, number) for item in items)
        if len(trace.items) > limit:
            raise TraceError(f"{path}:{number}: a trace may have {limit:,} {noun}s")
    trace.notes = notes()
    if not trace.items:
        causes: list[str] = trace.problems[:5] or trace.notes
        raise TraceError("\n".join([f"{path}: it has no usable {noun}", *causes]))
    return trace
