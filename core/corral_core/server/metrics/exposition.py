"""The list of sources, and their text."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple

from prometheus_client import (
    GC_COLLECTOR,
    PLATFORM_COLLECTOR,
    PROCESS_COLLECTOR,
    Metric,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from corral_core.server.inspection import Inspector
from corral_core.server.metrics import chargeback, own, yunikorn
from corral_core.server.metrics.families import Family, Scene, buckets
from corral_core.server.observer.tally import Histogram

SOURCES: tuple[Callable[[Scene], Iterable[Family]], ...] = (
    yunikorn.families,
    own.families,
    chargeback.families,
)

_ROWS = 40  # In one piece of text.


class _Collected(NamedTuple):
    metrics: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


async def scrape(inspector: Inspector | None, more: Iterable[Metric]) -> Iterator[bytes]:
    """The pieces are made as they are taken. With no inspector, the process has no core."""
    if inspector is None:
        return _pieces(None, more)
    found = await inspector.survey.get(), await inspector.health.get(), await inspector.prices.get()
    charged = await inspector.charged()
    return _pieces(Scene(inspector.engine, *found, charged), more)


def _pieces(scene: Scene | None, more: Iterable[Metric]) -> Iterator[bytes]:
    for source in SOURCES:
        for family in source(scene) if scene else ():
            yield from _text(family)
    yield generate_latest(_Collected(more))
    for collector in (PROCESS_COLLECTOR, PLATFORM_COLLECTOR, GC_COLLECTOR):
        yield generate_latest(collector)


def _text(family: Family) -> Iterator[bytes]:
    rows = iter(family.rows)
    for index in count():
        name, labels, some = family.name, family.labels, list(islice(rows, _ROWS))
        metric: Metric
        if family.kind == "histogram":
            metric = histograms = HistogramMetricFamily(name, family.help, labels=labels)
            for values, value in some:
                assert isinstance(value, Histogram)
                histograms.add_metric(values, list(buckets(value)), value.sum)
        else:
            kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
            metric = numbers = kind(name, family.help, labels=labels)
            for values, value in some:
                assert not isinstance(value, Histogram)
                numbers.add_metric(values, value)
        text = generate_latest(_Collected([metric]))
        if family.kind == "bare counter":  # The library would add the suffix.
            text = text.replace(b" gauge\n", b" counter\n", 1)
        yield text.split(b"\n", 2)[2] if index else text  # HELP and TYPE may come only once.
        if len(some) < _ROWS:
            return
