"""The demo's screen. It fits 80 by 24, and uses whatever more there is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from rich.console import ConsoleOptions
from rich.text import Text

from corral.terminal import plain
from corral.wording import kind_of, span, waits_for
from corral_mock.demo import GPU, GPUS_PER_NODE, NODES, RACKS, TEAMS, Happening, Job, Workload
from corral_proto import query

MAX_WIDTH = 120
GUTTER = 3
NAME_WIDTH = 13
_PALETTE = ("bright_blue", "magenta", "cyan", "green", "bright_green", "bright_magenta")
_COLOURS = dict(zip((team.queue for team in TEAMS), _PALETTE, strict=True))
_VERB_STYLES = {
    "failed": "bold red",
    "retry": "yellow",
    "evict": "yellow",
    "back": "bold green",
    "done": "dim",
}
_TO_ASCII = str.maketrans("━─┃■·…", "=-|#.~")


@dataclass(frozen=True, slots=True)
class Scene:
    url: str
    duration_s: float
    hint: str
    workload: Workload
    queues: Sequence[query.QueueInfo]
    applications: Sequence[query.ApplicationInfo]
    recent: Sequence[Happening]


def draw(scene: Scene, options: ConsoleOptions) -> Text:
    width, height = min(options.size.width, MAX_WIDTH), options.size.height
    blank = Text()
    nodes = _nodes(scene)
    queues_width = width - max(map(len, nodes)) - GUTTER
    top = [_title(scene, width), blank, *_beside(_queues(scene, queues_width), nodes, queues_width)]
    # What is left after three gaps, two headings and two hints. The split never depends on the
    # contents, so that nothing jumps.
    rows = max(height - len(top) - 7, 2)
    waiting_rows = min(rows // 2, 7)
    lower_rows = rows - waiting_rows
    running_width = width * 2 // 5
    running = _running(scene, running_width, lower_rows)
    lines = [
        *top,
        blank,
        *_waiting(scene, waiting_rows),
        blank,
        *_beside(running, _decisions(scene, lower_rows), running_width),
        blank,
    ][: max(height - 2, 1)]
    lines.append(Text.assemble(("The dashboard is at  ", "dim"), (plain(scene.url), "bold")))
    lines.append(Text.assemble(("In another terminal: ", "dim"), (plain(scene.hint), "bold")))
    screen = Text("\n", no_wrap=True).join(_fitted(line, width) for line in lines)
    if options.ascii_only:
        screen.plain = screen.plain.translate(_TO_ASCII)
    return screen


def _title(scene: Scene, width: int) -> Text:
    totals = scene.workload.totals
    left = Text.assemble(
        (" Corral demo ", "bold reverse"),
        f"  {totals.allocations} allocations · {totals.completed.total()} jobs done",
    )
    clock = f"{int(scene.workload.now_s)}s"
    if math.isfinite(scene.duration_s):
        clock += f" of {scene.duration_s:g}s"
    right = Text(f"{clock} · Ctrl-C ends", "dim")
    return _fitted(left, width - len(right)) + right


def _queues(scene: Scene, width: int) -> list[Text]:
    leaves = [queue for queue in scene.queues if queue.path in _COLOURS]
    leaves.sort(key=lambda queue: list(_COLOURS).index(queue.path))
    bar_width = max(width - 22, 4)
    lines = [Text.assemble(_heading("QUEUES", 16), ("GPUs, ┃ guaranteed", "dim"))]
    for queue in leaves:
        used, most = queue.allocated.get(GPU, 0), queue.max[GPU]
        filled = math.ceil(bar_width * used / most)
        cells = ["━" if index < filled else "─" for index in range(bar_width)]
        cells[min(bar_width * queue.guaranteed[GPU] // most, bar_width - 1)] = "┃"
        colour = _COLOURS[queue.path]
        lines.append(
            Text.assemble(
                (f"{queue.path.removeprefix('root.'):<16}", colour),
                ("".join(cells[:filled]), f"bold {colour}"),
                ("".join(cells[filled:]), "dim"),
                f" {used:>2}/{most}",
            )
        )
    return lines


def _nodes(scene: Scene) -> list[Text]:
    owners = scene.workload.gpu_owners()

    def cell(node: str) -> Text:
        if node == scene.workload.failed_node:
            return Text("FAILED".center(GPUS_PER_NODE), "bold red")
        busy = (("■", _COLOURS[queue]) for queue in sorted(owners[node]))
        broken = "x" * (node == scene.workload.broken_gpu[0])
        free = "·" * (GPUS_PER_NODE - len(owners[node]) - len(broken))
        return Text.assemble(*busy, (free, "dim"), (broken, "bold red"))

    total = (len(NODES) - bool(scene.workload.failed_node)) * GPUS_PER_NODE
    in_use = f"{sum(map(len, owners.values()))} of {total} GPUs in use"
    return [
        Text.assemble(_heading("NODES", 6), (in_use, "dim")),
        *(Text(" ").join([Text(rack), *map(cell, nodes)]) for rack, nodes in RACKS.items()),
    ]


def _waiting(scene: Scene, rows: int) -> list[Text]:
    jobs = scene.workload.jobs
    apps = [app for app in scene.applications if app.waiting and app.application_id in jobs]
    apps.sort(key=lambda app: jobs[app.application_id].submitted_s)
    lines = []
    for app in apps:
        job = jobs[app.application_id]
        wants = f"{app.waiting}x{job.kind.gpus_each} GPU{' gang' if job.kind.gang else ''}"
        age = span(scene.workload.now_s - job.submitted_s)
        lines.append(Text.assemble(_name(job), f"{wants:<13}{age:>5}  ", _brief(app.reason)))
    heading = _heading(f"WAITING {len(apps)}", NAME_WIDTH)
    return [
        Text.assemble(heading, (f"{'wants':<13}{'age':>5}  waits for", "dim")),
        *_rows(lines, rows),
    ]


def _brief(reason: query.Reason) -> str:
    """Shorter than the core's own sentence, and only about GPUs, which are what runs out here."""
    short = {item.resource: item for item in reason.shortfalls}
    words = kind_of(reason)
    if members := short.get("members"):
        return f"{words}: {members.free} of {members.needed} members fit"
    if applications := short.get("applications"):
        return f"{words}: {applications.limit} may run at once"
    if not (gpus := short.get(GPU)):
        return waits_for(reason)
    if gpus.needed > gpus.limit:
        return f"{words}: needs {gpus.needed} GPU, the limit is {gpus.limit}"
    if reason.kind == reason.NO_NODE:
        return f"{words}: needs {gpus.needed} GPU, at most {gpus.free} free on one"
    return f"{words}: needs {gpus.needed} GPU, {gpus.free} of {gpus.limit} free"


def _running(scene: Scene, width: int, rows: int) -> list[Text]:
    jobs = [job for job in scene.workload.jobs.values() if job.ends_s]
    bar_width = max(width - NAME_WIDTH - 7, 2)
    lines = []
    for job in jobs:
        left_s = (end_s - scene.workload.now_s for end_s in job.ends_s.values())
        progress = job.done + sum(max(1 - seconds / job.run_s, 0) for seconds in left_s)
        filled = round(bar_width * progress / job.members)
        lines.append(
            Text.assemble(
                _name(job),
                f"{len(job.ends_s) * job.kind.gpus_each:>2} GPU ",
                ("━" * filled, _COLOURS[job.queue]),
                ("─" * (bar_width - filled), "dim"),
            )
        )
    return [_heading(f"RUNNING {len(jobs)}"), *_rows(lines, rows)]


def _decisions(scene: Scene, rows: int) -> list[Text]:
    lines = [
        Text.assemble(
            (f"{span(item.time_s):>5} ", "dim"),
            (f"{item.verb:<7}", _VERB_STYLES.get(item.verb, "")),
            (item.subject, _COLOURS.get(item.queue, "bold")),
            f" {item.detail}",
        )
        for item in list(scene.recent)[::-1][:rows]
    ]
    return [_heading("RECENT DECISIONS"), *lines]


def _heading(title: str, width: int = 0) -> Text:
    return Text.assemble((title.ljust(width), "bold"))


def _name(job: Job) -> tuple[str, str]:
    return f"{job.name} ".ljust(NAME_WIDTH), _COLOURS[job.queue]


def _rows(lines: list[Text], rows: int) -> list[Text]:
    """Exactly that many."""
    if len(lines) > rows:
        return [*lines[: rows - 1], Text(f"and {len(lines) - rows + 1} more", "dim")]
    return lines + [Text()] * (rows - len(lines))


def _beside(left: list[Text], right: list[Text], width: int, gutter: int = GUTTER) -> list[Text]:
    pairs = zip_longest(left, right, fillvalue=Text())
    return [Text.assemble(_fitted(one, width), " " * gutter, other) for one, other in pairs]


def _fitted(line: Text, width: int) -> Text:
    line = line.copy()
    line.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return line
