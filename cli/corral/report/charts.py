"""Line and bar charts as SVG. Every piece of text is escaped here."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

_WIDTH, _HEIGHT = 520, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 502, 10, 202
_HOVERS = 60
_DURATIONS = (1, 10, 60, 600, 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400, 365 * 86_400)
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    top: float
    ticks: Sequence[tuple[float, str]]
    describe: Callable[[float], str]
    log: bool = False  # It then starts at 1.

    def share(self, value: float) -> float:
        return math.log(value) / math.log(self.top) if self.log else value / self.top

    def value(self, share: float) -> float:
        return self.top**share if self.log else self.top * share


def number_axis(most: float, unit: str = "", *, exact: bool = False, least: float = 1) -> Axis:
    """With `exact` it ends at `most`, and not at the next tick."""
    most = max(most, least)
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(each * power for each in (1, 2, 5, 10) if most / (each * power) <= 7.001)
    count = math.floor(most / step + 1e-9) if exact else math.ceil(most / step - 1e-9)
    ticks = [(n * step, f"{n * step:,.10g}{unit}") for n in range(count + 1)]
    return Axis(most if exact else count * step, ticks, lambda value: f"{value:,.1f}{unit}")


def time_axis(most_s: float, *, exact: bool = False) -> Axis:
    size, unit = next((pair for pair in _UNITS if most_s >= 3 * pair[0]), _UNITS[-1])
    axis = number_axis(most_s / size, f" {unit}", exact=exact)
    return Axis(axis.top * size, [(at * size, text) for at, text in axis.ticks], _duration)


def log_time_axis(most_s: float) -> Axis:
    top = max(most_s, 10)
    ticks = [(float(each), _duration(each)) for each in _DURATIONS if each <= top]
    return Axis(top, ticks, _duration, log=True)


def _duration(seconds: float) -> str:
    size, unit = next((pair for pair in _UNITS if seconds >= pair[0]), _UNITS[-1])
    return f"{seconds / size:,.1f}".removesuffix(".0") + f" {unit}"


def lines(title: str, names: Sequence[str], series: Sequence[Points], x: Axis, y: Axis) -> str:
    parts = [_text(_across(x.share(at)), _BOTTOM + 19, text, "middle") for at, text in x.ticks]
    for index, points in enumerate(series):
        path = " ".join(f"{_across(x.share(a)):.1f},{_up(y.share(b)):.1f}" for a, b in points)
        parts.append(f'<polyline class="s{index}" points="{path}"/>')
    width = (_RIGHT - _LEFT) / _HOVERS
    for column in range(_HOVERS):
        at = x.value((column + 0.5) / _HOVERS)
        rows = [
            f"{name}: {y.describe(points[bisect_left(points, (at,))][1])}"
            for name, points in zip(names, series, strict=True)
            if points and at <= points[-1][0]
        ]
        parts.append(_hover(_LEFT + column * width, width, [x.describe(at), *rows]))
    return _svg(title, y, parts)


def bars(
    title: str, names: Sequence[str], groups: Sequence[tuple[str, Sequence[float | None]]], y: Axis
) -> str:
    parts, width = [], (_RIGHT - _LEFT) / max(len(groups), 1)
    bar = min(0.76 * width / len(names), 34)
    for place, (label, values) in enumerate(groups):
        middle, rows = _LEFT + (place + 0.5) * width, [label]
        if place % math.ceil(len(groups) / 9) == 0:
            parts.append(_text(middle, _BOTTOM + 19, label, "middle"))
        for index, value in enumerate(values):
            if value is not None:
                left, top = middle + (index - len(names) / 2) * bar, _up(y.share(value))
                parts.append(
                    f'<rect class="bar s{index}" x="{left + 0.05 * bar:.1f}" y="{top - 1:.1f}" '
                    f'width="{0.9 * bar:.1f}" height="{_BOTTOM - top + 1:.1f}" rx="1.5"/>'
                )
                rows.append(f"{names[index]}: {y.describe(value)}")
        parts.append(_hover(middle - width / 2, width, rows))
    return _svg(title, y, parts)


def _svg(title: str, y: Axis, parts: Sequence[str]) -> str:
    grid = []
    for at, text in y.ticks:
        height = _up(y.share(at))
        grid.append(f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{height:.1f}" y2="{height:.1f}"/>')
        grid.append(_text(_LEFT - 7, height + 4, text, "end"))
    start = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}">'
    return "".join([start, *grid, *parts, "</svg>"])


def _hover(left: float, width: float, rows: Sequence[str]) -> str:
    box = f'x="{left:.1f}" y="{_TOP}" width="{width:.1f}" height="{_BOTTOM - _TOP}"'
    text = escape("\n".join(rows))
    return f'<rect class="hover" {box}><title>{text}</title></rect>'


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _across(share: float) -> float:
    return _LEFT + share * (_RIGHT - _LEFT)


def _up(share: float) -> float:
    return _BOTTOM - share * (_BOTTOM - _TOP)
