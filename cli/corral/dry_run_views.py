"""The report of `corral k8s --dry-run`, for people."""

from collections import defaultdict
from typing import TYPE_CHECKING

from corral.table import Column, print_table
from corral.terminal import out, plain
from corral.wording import count, some

if TYPE_CHECKING:
    from corral_k8s.dry_run.report import Report, Row, Section

_ROWS = 20


def show_report(report: "Report") -> None:
    seen = f"{count(report.pods, 'pod')} of its own and {count(report.nodes, 'node')}"
    out.out(f"Dry run over {seen}. Nothing was written.", style="bold")
    if bound := report.same_node + report.other_node + report.would_wait + report.undecided:
        out.out(
            f"Something else bound {count(bound, 'pod')} meanwhile: {report.same_node:,} where "
            f"Corral would, {report.other_node:,} elsewhere, {report.would_wait:,} that it would "
            f"have kept waiting, and {report.undecided:,} before it had decided."
        )
    _show("Would bind", report.binds, "pod", "node", "actual_node")
    _show("Would create placeholders", report.creations, "application", "task_group", "count")
    _show("Would delete placeholders", report.deletions, "pod", "node")
    _show("Would evict", report.evictions, "pod", "node", "cause")
    _show("Would reject", report.rejections, "application", "cause")
    _show("Would keep waiting", report.waiting, "pod", "actual_node", "reason")
    _show_unsupported(report.unsupported)


def _show(title: str, section: "Section", *keys: str) -> None:
    out.out(f"\n{title}: {section.total or 'none'}", style="bold")
    _table(section.rows[:_ROWS], keys)
    if section.total > _ROWS:
        out.out(f"... and {section.total - _ROWS:,} more. --json lists more.", style="dim")


def _show_unsupported(section: "Section") -> None:
    """By cause, since the pods of one template all have the same."""
    pods = defaultdict(list)
    for row in section.rows:
        pods[row["effect"], row["cause"]].append(str(row["pod"]))
    out.out(f"\nUnsupported: {section.total or 'none'}", style="bold")
    for (effect, cause), names in pods.items():
        out.out(f"{effect}: {plain(str(cause))}\n  {count(len(names), 'pod')}: {some(names)}")
    if left := section.total - len(section.rows):
        out.out(f"... and {left:,} more, which only the log has.", style="dim")


def _table(rows: "list[Row]", keys: tuple[str, ...]) -> None:
    columns = [
        Column(key.upper().replace("_", " "), [plain(str(row[key])) or "-" for row in rows])
        for key in keys
    ]
    if rows:
        print_table(columns)
