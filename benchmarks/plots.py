"""Draws docs/plots, and fills in the README's figures, from the tables of docs/benchmarks.md."""

import argparse
import re
import sys
from html import escape
from pathlib import Path
from typing import NamedTuple

from benchmarks.page import PAGE, ROOT, Page, PageError, figure, name, value

CORE, KUBERNETES, BINDS = "The core over gRPC", "Kubernetes", "Binds per second"
SLOWDOWN, WAIT = "Mean bounded slowdown", "Longest wait"

_WIDTH, _LEFT, _LONGEST, _BAR = 720, 170, 470, 17
# The picture brings its own background, since a page's theme need not be the system's.
_STYLE = """
svg { --card: #fff; --rule: #d0d5dd; --ink: #1b2028; --s0: #1f6fd6; --s1: #d9650b; --s2: #98a1ae }
@media (prefers-color-scheme: dark) {
svg { --card: #191e26; --rule: #3a4350; --ink: #eee; --s0: #62a5fa; --s1: #f7a04b; --s2: #737d8c }
}
text { fill: var(--ink); font: 13px system-ui, sans-serif }
.title { font-size: 15px; font-weight: 600 }
.card { fill: var(--card); stroke: var(--rule) }
.s0 { fill: var(--s0) } .s1 { fill: var(--s1) } .s2 { fill: var(--s2) }
"""


class Panel(NamedTuple):
    title: str
    groups: dict[str, dict[str, str]]  # For each label, the cell of each series.


def _core(page: Page) -> list[Panel]:
    groups = {
        row["Workload"]: {"Corral": row["Per second"], "YuniKorn, quoted": row["YuniKorn"]}
        for row in page.rows(CORE, "YuniKorn")
    }
    return [Panel("Allocations a second over gRPC (more is better)", groups)]


def _kubernetes(page: Page) -> list[Panel]:
    groups: dict[str, dict[str, str]] = {}
    for row in page.rows(KUBERNETES, BINDS):
        groups.setdefault(name(row["Workload"]), {})[row["Scheduler"]] = row[BINDS]
    return [Panel("Binds a second on Kubernetes (more is better)", groups)]


def _backfill(page: Page) -> list[Panel]:
    rows = [row for row in page.rows("Backfill", WAIT) if not row["Config"].startswith("Target")]
    return [
        Panel(
            f"{column} on the KTH SP2 log (less is better)",
            {name(row["Config"]): {"": row[column]} for row in rows},
        )
        for column in (SLOWDOWN, WAIT)
    ]


def _packing(page: Page) -> list[Panel]:
    """What is left over, because bars of 94 and 96 would look alike."""
    series = {"Corral": "Corral", "FGD, quoted": "FGD", "Best fit": "Best fit"}
    groups = {
        row["Pods"]: {label: f"{100 - value(row[each]):.2f}%" for label, each in series.items()}
        for row in page.rows("Packing", "Best fit")
    }
    return [Panel("GPUs left unallocated on the openb trace (less is better)", groups)]


def _flow(page: Page) -> list[Panel]:
    columns = ("Flow: stranded, time", "Without a solver", "Ordinary turns")
    groups = {
        row["Case"]: {name(column): figure(row[column]) for column in columns}
        for row in page.rows("Flow", "Ordinary turns")
    }
    return [Panel("Tasks that could have started, and were stranded (less is better)", groups)]


PLOTS = {
    "core": _core,
    "kubernetes": _kubernetes,
    "backfill": _backfill,
    "packing": _packing,
    "flow": _flow,
}


def headlines(page: Page) -> str:
    def span(column: str) -> str:
        cells = sorted((row[column] for row in page.rows(CORE, "YuniKorn")), key=value)
        return f"{figure(cells[0])} to {figure(cells[-1])}"

    def binds(scheduler: str) -> str:
        workloads = ("plain", "constrained")
        return "; ".join(page.cell(KUBERNETES, BINDS, each, scheduler) for each in workloads)

    def kth(config: str) -> str:
        return "; ".join(page.cell("Backfill", column, config) for column in (SLOWDOWN, WAIT))

    def openb(column: str) -> str:
        return f"{figure(page.cell('Packing', column, 'Default'))}%"

    rows = {
        "Allocations a second over gRPC, for work that fits": (
            span("Per second"),
            f"YuniKorn, quoted: {span('YuniKorn')}",
        ),
        "Decisions a second on 1,000 full nodes, with gangs, GPUs and preemption": (
            page.cell("A full site", "Decisions a second", "1,000"),
            "",
        ),
        "Binds a second on Kubernetes; with anti-affinity and spread": (
            binds("Corral"),
            f"kube-scheduler: {binds('kube-scheduler')}",
        ),
        "Planning the preemption for a 256-node gang on 5,000 nodes": (
            page.cell(CORE, "Measured", "preempt"),
            "",
        ),
        "Mean bounded slowdown on the KTH SP2 log; longest wait": (
            kth("examples/batch.yaml"),
            f"Plain backfill: {kth('Default')}",
        ),
        "GPUs allocated on Alibaba's openb trace": (
            openb("Corral"),
            f"Best published: {openb('FGD')}",
        ),
    }
    lines = [f"| {what} | {ours} | {peer} |\n" for what, (ours, peer) in rows.items()]
    return "".join(["| What | Corral | Beside |\n|---|---|---|\n", *lines]).replace("  |", " |")


def draw(panels: list[Panel]) -> str:
    parts, y = [], 6
    for title, groups in panels:
        y += 26
        parts.append(f'<text class="title" x="20" y="{y}">{escape(title)}</text>')
        series = list(dict.fromkeys(each for bars in groups.values() for each in bars))
        if len(series) > 1:
            y += 24
            for index, label in enumerate(series):
                parts += _bar(_LEFT + 160 * index, y - 13, _BAR - 2, index, label)
        y += 16
        most = max(value(cell) for bars in groups.values() for cell in bars.values())
        for label, bars in groups.items():
            place = f'x="{_LEFT - 10}" y="{y + len(bars) * _BAR // 2 + 3}" text-anchor="end"'
            parts.append(f"<text {place}>{escape(label)}</text>")
            for each, cell in bars.items():
                parts += _bar(_LEFT, y, _LONGEST * value(cell) / most, series.index(each), cell)
                y += _BAR
            y += 10
    size = f'width="{_WIDTH}" height="{y + 8}" viewBox="0 0 {_WIDTH} {y + 8}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">',
            f"<title>{escape('; '.join(panel.title for panel in panels))}</title>",
            f"<style>{_STYLE}</style>",
            f'<rect class="card" x="0.5" y="0.5" width="{_WIDTH - 1}" height="{y + 7}" rx="8"/>',
            *parts,
            "</svg>\n",
        ]
    )


def _bar(x: float, y: float, length: float, series: int, label: str) -> list[str]:
    box = f'x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 2}" rx="2"'
    return [
        f'<rect class="s{series % 3}" {box}/>',
        f'<text x="{x + length + 6:.1f}" y="{y + 12}">{escape(label)}</text>',
    ]


def outdated(text: str) -> dict[Path, str]:
    """The files that disagree with this text of the page, each with what it should hold."""
    page, readme = Page(text), ROOT / "README.md"
    wanted = {PAGE.parent / "plots" / f"{key}.svg": draw(of(page)) for key, of in PLOTS.items()}
    table = re.compile(r"(?m)^\| What \| Corral \| Beside \|\n(\|.*\n)+")
    wanted[readme], found = table.subn(lambda _: headlines(page), readme.read_text("utf-8"))
    if found != 1:
        raise PageError("README.md must have one table of 'What | Corral | Beside'")
    return {
        path: new
        for path, new in wanted.items()
        if not path.exists() or path.read_text("utf-8") != new
    }


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plots", description=__doc__)
    return parser.parse_args()


if __name__ == "__main__":
    _arguments()
    try:
        for path, new in outdated(PAGE.read_text("utf-8")).items():
            path.write_text(new, "utf-8")
            print(f"wrote {path.relative_to(ROOT)}")
    except PageError as error:
        sys.exit(f"error: {error}")
