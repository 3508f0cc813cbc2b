"""One file with no script, which loads nothing."""

from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files

from corral.report import charts
from corral.report.figures import FATES, Run, figures, notes_of, resource_name
from corral.terminal import plain
from corral.wording import count, in_order
from corral_mock.simulator import Timeline

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_MOST_RESOURCES = 6


def page(runs: Sequence[Run], title: str, facts: str, fill_gpus: int | None) -> str:
    """`fill_gpus` is the cluster's gpu_milli, if the runs were fills."""
    style = files(__package__).joinpath("page.css").read_text()
    return "\n".join(
        [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{_text(title)}: Corral simulation</title><style>{style}</style></head>",
            f"<body><header><p>Corral simulation</p><h1>{_text(title)}</h1>",
            f"<p>{_text(facts)}</p></header><main>",
            *_table(runs, filled=fill_gpus is not None),
            _Plots(runs, fill_gpus).section(),
            *_remarks(runs),
            "</main></body></html>\n",
        ]
    )


def _text(text: str) -> str:
    return escape(plain(text))


def _key(index: int, run: Run) -> str:
    return f'<span class="key s{index}">{_text(run.name)}</span>'


def _table(runs: Sequence[Run], *, filled: bool) -> Iterator[str]:
    heads = "".join(f'<th scope="col">{_key(*pair)}</th>' for pair in enumerate(runs))
    yield f'<div class="card scroll" tabindex="0"><table><thead><tr><td></td>{heads}</tr></thead>'
    for figure in figures(runs, filled=filled):
        cells = "".join(
            f"<td><strong>{cell}</strong></td>" if cell == figure.best() else f"<td>{cell}</td>"
            for cell in map(_text, figure.cells())
        )
        yield f'<tr><th scope="row">{_text(figure.title)}</th>{cells}</tr>'
    yield "</table></div>"
    if len(runs) > 1:
        yield '<p class="aside">The best of each row is marked.'
        if len({run.report.started for run in runs}) > 1 and not filled:
            yield "Waits count only the jobs that ran, and these configs did not run the same jobs."
        yield "</p>"


class _Plots:
    def __init__(self, runs: Sequence[Run], fill_gpus: int | None) -> None:
        self._runs = runs
        self._names = [plain(run.name) for run in runs]
        self._timelines = [run.timeline for run in runs if run.timeline]
        self._filled = fill_gpus is not None
        self._unit = fill_gpus / 100 if fill_gpus else 1e9
        end = max(timeline.end for timeline in self._timelines) / self._unit
        self._x = charts.time_axis(end, exact=True)
        self._along = "since the first submission"
        if self._filled:
            self._x = charts.number_axis(end, "%", exact=True)
            self._along = "as the demand for GPUs grows"

    def section(self) -> str:
        plots = "".join([*self._utilisation(), *self._waits(), *self._fragmentation()])
        return f'<section><h2>Plots</h2><div class="plots">{plots}</div></section>'

    def _utilisation(self) -> Iterator[str]:
        used = [timeline.used() for timeline in self._timelines]
        first = self._timelines[0].resource
        for name in list(dict.fromkeys([first, *in_order(used[0])]))[:_MOST_RESOURCES]:
            series = [[100 * share for share in each[name]] for each in used]
            about = f"The share that is allocated, {self._along}"
            title = f"Utilisation of {resource_name(name)}"
            yield self._course(title, about, series, charts.number_axis(100, "%"))

    def _waits(self) -> Iterator[str]:
        waiting = [timeline.waiting() for timeline in self._timelines]
        y = charts.number_axis(_most(waiting), least=4)
        if self._filled:
            about = f"Nothing waits in a fill. These did not fit, {self._along}"
            yield self._course("Jobs not placed", about, waiting, y)
            return
        yield self._course("Jobs waiting", f"The length of the line, {self._along}", waiting, y)
        curves = [[(s, 100 * part) for s, part in t.started_within()] for t in self._timelines]
        x = charts.log_time_axis(max((curve[-1][0] for curve in curves if curve), default=0))
        curves = [[*curve, (x.top, 100)] if curve else [] for curve in curves]
        title = "Waits"
        svg = charts.lines(title, self._names, curves, x, charts.number_axis(100, "%"))
        yield self._card(title, "The share of jobs that waited no longer than this", svg)
        means = [timeline.wait_by_size() for timeline in self._timelines]
        groups = [
            (
                f"{size // 2 + 1}\u2013{size}" if size > 2 else str(size),
                [m.get(size) for m in means],
            )
            for size in sorted({size for each in means for size in each})
        ]
        y, title = charts.time_axis(_most([list(each.values()) for each in means])), "Waits by size"
        svg = charts.bars(title, self._names, groups, y)
        yield self._card(title, "The mean wait, by a job's number of members", svg)

    def _fragmentation(self) -> Iterator[str]:
        series = [[100 * share for share in timeline.stranded()] for timeline in self._timelines]
        name = resource_name(self._timelines[0].resource)
        about = "The share that is free, but in pieces too small for this trace's usual jobs"
        y = charts.number_axis(_most(series), "%")
        yield self._course(f"Fragmentation of {name}", about, series, y)
        if not self._filled:
            series = [[100 * share for share in timeline.idle()] for timeline in self._timelines]
            about = "The share that is free, counted only while some job is waiting"
            y = charts.number_axis(_most(series), "%")
            yield self._course(f"Idle {name} while jobs wait", about, series, y)

    def _course(self, title: str, about: str, means: Sequence[list[float]], y: charts.Axis) -> str:
        series = [self._points(*pair) for pair in zip(self._timelines, means, strict=True)]
        return self._card(title, about, charts.lines(title, self._names, series, self._x, y))

    def _points(self, timeline: Timeline, means: list[float]) -> charts.Points:
        step, end = timeline.step / self._unit, timeline.end / self._unit
        middles = [(min((index + 0.5) * step, end), mean) for index, mean in enumerate(means)]
        return [(0, means[0]), *middles, (end, means[-1])] if means else []

    def _card(self, title: str, about: str, svg: str) -> str:
        keys = "".join(_key(*pair) for pair in enumerate(self._runs)) if self._runs[1:] else ""
        caption = f"<figcaption><h3>{_text(title)}</h3><p>{_text(about)}</p></figcaption>"
        return f'<figure class="card">{caption}{svg}<div class="keys">{keys}</div></figure>'


def _most(series: Sequence[Sequence[float]]) -> float:
    return max((value for values in series for value in values), default=0)


def _remarks(runs: Sequence[Run]) -> Iterator[str]:
    if any(run.report.reasons for run in runs):
        yield '<section><h2>Why jobs did not start</h2><div class="plots">'
        for index, run in enumerate(runs):
            items = [
                f"{count(each.jobs, 'job')} {FATES[each.fate]}: {each.reason} "
                f"({', '.join(each.examples)}{', ...' if each.jobs > len(each.examples) else ''})"
                for each in run.report.reasons
            ]
            listed = _list(items or ["Every job started."])
            yield f'<div class="card"><h3>{_key(index, run)}</h3>{listed}</div>'
        yield "</div></section>"
    if notes := notes_of(runs):
        yield f'<section><h2>Notes</h2><div class="card">{_list(notes)}</div></section>'


def _list(items: Sequence[str]) -> str:
    return f"<ul>{''.join(f'<li>{_text(item)}</li>' for item in items)}</ul>"
