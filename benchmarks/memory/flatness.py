"""Judging a run by its samples of resident memory."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import median
from typing import Any

from benchmarks import report
from benchmarks.targets import Target, under

SAMPLES = 100
GROWTH_PERCENT = 3


def judge(samples: Sequence[tuple[int, float]], warm: float) -> dict[str, Any]:
    """Samples are (work done, MiB), and the buffers have filled by the share `warm` of the run.

    Buffers are trimmed in steps, so each end of the rest is the median of a fifth of it.
    """
    rest = samples[int(len(samples) * warm) :]
    fifth = max(1, len(rest) // 5)
    (began, first), (ended, last) = (
        map(median, zip(*part, strict=True)) for part in (rest[:fifth], rest[-fifth:])
    )
    return {
        "done": samples[-1][0],
        "warm_mib": first,
        "end_mib": last,
        "growth_percent": 100 * (last - first) / first,
        "bytes_each": (last - first) * 2**20 / max(1, ended - began),
        "samples": samples,
    }


def targets(name: str, result: Mapping[str, Any]) -> Iterator[Target]:
    growth = result["growth_percent"]
    yield under(name, "growth once warm, %", growth, GROWTH_PERCENT)


def show(what: str, result: Mapping[str, Any]) -> None:
    samples = result["samples"]
    tenths = samples[:: -max(1, len(samples) // 10)][::-1]
    report.table([what.upper(), "MIB"], [[f"{n:,}", f"{mib:.1f}"] for n, mib in tenths], range(2))
    print(", ".join(f"{count:,} {name}" for name, count in sorted(result["counts"].items())))
    print(
        f"From {result['warm_mib']:.1f} MiB once warm to {result['end_mib']:.1f}: "
        f"{result['bytes_each']:.1f} bytes for each of the {what}, in {result['seconds']:.0f} s.\n"
    )
