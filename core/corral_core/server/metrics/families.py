"""What a source of metrics is given, and what it gives."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Literal, NamedTuple

from corral_core.server.charges import Charged
from corral_core.server.engine import Engine
from corral_core.server.inspection.health import Health
from corral_core.server.inspection.survey import Survey
from corral_core.server.observer.tally import Histogram
from corral_proto import pricing

Labels = tuple[str, ...]


class Scene(NamedTuple):
    engine: Engine
    survey: Survey
    health: Health
    prices: pricing.MarketResponse
    charged: Charged


class Family(NamedTuple):
    """The state may change between two of its rows, so they must come from a copy of any list."""

    kind: Literal["counter", "bare counter", "gauge", "histogram"]  # A bare one has no _total.
    name: str
    help: str
    labels: Labels
    rows: Iterable[tuple[Labels, float | Histogram]]


def one(value: float | Histogram) -> list[tuple[Labels, float | Histogram]]:
    return [((), value)]


def each(values: dict[str, int]) -> list[tuple[Labels, float | Histogram]]:
    return [((label,), value) for label, value in values.items()]


def buckets(histogram: Histogram) -> Iterator[tuple[str, int]]:
    bounds = [*(f"{bound:g}" for bound in histogram.bounds), "+Inf"]
    return zip(bounds, accumulate(histogram.counts), strict=True)
