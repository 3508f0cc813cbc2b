"""What `preview` prints."""

from collections.abc import Mapping

from corral.table import Column, print_table
from corral.terminal import err, out, plain
from corral.wording import amounts, count, in_order, label, some, span
from corral_proto import whatif

_ROWS = 20
_UNITS = {"vcore": (1000, "CPU"), "memory": (2**30, "GiB")}
_MORE = "--json lists up to 1,000"


def print_preview(preview: whatif.PreviewResponse) -> None:
    for warning in preview.warnings:
        err.out(f"warning: {plain(warning)}", style="yellow")
    if preview.HasField("drain"):
        _print_drain(preview.drain)
    _print_queues(preview)
    _print_work("Would start", preview.starts, "Nothing more would start.")
    _print_work("Would be evicted", preview.evictions, "Nothing more would be evicted.")
    _print_work("Would no longer start", preview.starts_prevented)
    _print_work("Would no longer be evicted", preview.evictions_prevented)
    starts, evictions = preview.starts_anyway.allocations, preview.evictions_anyway.allocations
    if starts or evictions:
        out.out(f"With or without the change, {starts:,} would start and {evictions:,} be evicted.")
    ahead = span(preview.horizon_ns / 1e9)
    out.out(f"This looks {ahead} ahead, with no work arriving or ending. Nothing was changed.")


def _print_queues(preview: whatif.PreviewResponse) -> None:
    several = len({(queue.rm_id, queue.partition) for queue in preview.queues}) > 1
    out.out("Queues" if preview.queues else "No queue changes.", style="bold")
    for queue in preview.queues:
        where = f" (partition {plain(queue.partition)} of {plain(queue.rm_id)})" * several
        change = "" if queue.change == "affected" else f" is {plain(queue.change)}"
        out.out(f"  {plain(queue.path)}{where}{change}")
        for each in queue.settings if queue.change != "removed" else ():
            before, after = (plain(value) or "unset" for value in (each.before, each.after))
            before = "" if queue.change == "added" else f"{before} -> "
            out.out(f"    {plain(each.name)}: {before}{after}")
        if queue.allocated_with != queue.allocated_without:
            before, after = amounts(queue.allocated_without), amounts(queue.allocated_with)
            out.out(f"    in use: {before} -> {after}")
        elif queue.change == "removed" and queue.allocated_with:
            out.out(f"    it drains, with {amounts(queue.allocated_with)} in use")
    if preview.omitted_queues:
        out.out(f"  and {preview.omitted_queues:,} more")
    out.line()


def _print_work(title: str, work: whatif.WorkList, nothing: str = "") -> None:
    if not work.allocations:
        if nothing:
            out.out(nothing, style="bold")
            out.line()
        return
    apps, rows = len(work.applications) + work.omitted_applications, work.applications[:_ROWS]
    how_many = f"{count(work.allocations, 'allocation')} of {count(apps, 'application')}"
    out.out(f"{title}: {how_many}", style="bold")
    when = [f"in {span(row.after_ns / 1e9)}" if row.after_ns else "now" for row in rows]
    columns = [*_columns(rows, "COUNT"), Column("WHEN", when)]
    if any(row.message for row in rows):
        columns.append(Column("CAUSE", [plain(row.message) for row in rows]))
    print_table(columns)
    _end_table(apps)


def _print_drain(drain: whatif.Drain) -> None:
    names = some(drain.node_ids[:8]) + f" and {drain.nodes - 8:,} more" * (drain.nodes > 8)
    out.out(f"Without {count(drain.nodes, 'node')}: {names}", style="bold")
    gangs = sum(each.gang_broken for each in drain.applications)
    facts = {
        "capacity": amounts(drain.capacity),
        "ends": f"{count(drain.allocations, 'allocation')}, of which {drain.restarted:,} would"
        " start again elsewhere",
        "gangs hit": gangs and f"{gangs:,}" + " or more" * bool(drain.omitted_applications),
        "work lost": _hours(drain.lost_work),
        "also ends": drain.node_bound and f"{drain.node_bound:,} that belong to those nodes",
    }
    for name, fact in facts.items():
        if fact:
            out.out(f"  {name:<10} {fact}")
    out.line()
    if rows := drain.applications[:_ROWS]:
        print_table(
            [
                *_columns([row.work for row in rows], "ENDS"),
                Column("GANG", ["broken" if row.gang_broken else "-" for row in rows]),
                Column("LOST", [_hours(row.lost_work) or "-" for row in rows], optional=True),
                Column("FITS ELSEWHERE", [_fits(row) for row in rows]),
            ]
        )
        _end_table(len(drain.applications) + drain.omitted_applications)


def _columns(rows: list[whatif.Work], counted: str) -> list[Column]:
    return [
        Column("APPLICATION", [plain(row.application_id) for row in rows]),
        Column("QUEUE", [plain(row.queue) for row in rows]),
        Column(counted, [f"{row.allocations:,}" for row in rows], right=True),
        Column("RESOURCES", [amounts(row.resources) for row in rows], optional=True),
    ]


def _end_table(total: int) -> None:
    if total > _ROWS:
        out.out(f"and {total - _ROWS:,} more; {_MORE}")
    out.line()


def _fits(row: whatif.Displaced) -> str:
    if row.restarted == row.work.allocations:
        return "if its filters and topology allow" if row.constraints_unknown else "yes"
    part = f"{row.restarted:,} of {row.work.allocations:,}" if row.restarted else "no"
    return f"{part}: {plain(row.reason)}" if row.reason else part


def _hours(seconds: Mapping[str, float]) -> str:
    def hours(name: str) -> str:
        size, unit = _UNITS.get(name, (1, label(name)))
        value = seconds[name] / size / 3600
        return f"{value:,.{0 if value >= 100 else 2}f} {unit}-hours"

    return ", ".join(map(hours, in_order(seconds)))
