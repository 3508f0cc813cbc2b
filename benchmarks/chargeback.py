"""What chargeback costs the core: on placing and releasing, and to read and store its books."""

import asyncio
import random
import time
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from benchmarks import report
from benchmarks.targets import Target, under
from benchmarks.verify import BenchmarkError
from corral_core import messages as m
from corral_core.config import parse_config
from corral_core.objects.chargeback import books_format
from corral_core.objects.partition import Partition
from corral_core.scheduler import Scheduler

NAME = "chargeback"
NODES, ASKS, USERS = 5000, 100_000, 500
PAUSE_MS = 100
_SECOND_NS = 10**9
_START_NS = 1_700_000_000 * _SECOND_NS
_SIZE = (("memory", 3 * 2**30), ("pods", 1), ("vcore", 1500))
_CONFIG = (
    "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: a}]}]}]"
)


def _cluster(nodes: int, users: int) -> tuple[Scheduler, Partition]:
    core = Scheduler(parse_config(_CONFIG))
    core.register(_START_NS, "rm")
    core.set_synced("rm", True)
    room = tuple((name, 40 * amount) for name, amount in _SIZE)
    inputs: list[m.Input] = [
        m.ChangeNode("", f"n{n}", m.NodeAction.CREATE, room, {m.MODEL_ATTRIBUTE: f"m{n % 2}"})
        for n in range(nodes)
    ]
    inputs += [m.AddApplication("", f"j{n}", "root.a", f"u{n}") for n in range(users)]
    core.apply(_START_NS, "rm", inputs)
    return core, core.tenants["rm"].partitions["default"]


def _round(scale: float, *, metered: bool) -> dict[str, float]:
    users = max(round(USERS * scale), 1)
    core, partition = _cluster(max(round(NODES * scale), 1), users)
    if not metered:
        vars(partition.meter)["ended"] = lambda *_: None
    each, began = ASKS // USERS, time.process_time()
    core.apply(_START_NS, "rm", [m.PutAsk("", a, "w", _SIZE, count=each) for a in partition.apps])
    while core.step(_START_NS, 10_000):
        pass
    place_s = time.process_time() - began
    placed = [effect for effect in core.take_effects("rm") if isinstance(effect, m.Allocation)]
    releases = [m.Release("", allocation.app_id, allocation.key) for allocation in placed]
    began = time.process_time()
    core.apply(_START_NS + 100 * _SECOND_NS, "rm", releases)
    release_s = time.process_time() - began
    totals = partition.meter.read(core.now_ns).between(0, 2**62)
    seconds = sum(total for series, total in totals.items() if series[4] == "pods") // 1000
    if metered and seconds != 100 * users * each:
        raise BenchmarkError(f"{seconds} seconds are charged for {users * each} allocations")
    return {"place_us": 1e6 * place_s / len(placed), "release_us": 1e6 * release_s / len(placed)}


def _reading(scale: float) -> dict[str, float]:
    """With a year of history, and then all the asks newly placed."""
    users, pick = max(round(USERS * scale), 1), random.Random(0)
    core, partition = _cluster(max(round(NODES * scale), 1), users)
    meter, year_ns = partition.meter, 365 * 86_400 * _SECOND_NS
    for end_ns in range(_START_NS - year_ns, _START_NS, year_ns // round(ASKS * scale)):
        account = "root.a", f"u{pick.randrange(users)}", f"m{pick.randrange(2)}"
        meter.ended_earlier(account, "run", _SIZE, end_ns - pick.randrange(10**13), end_ns)
    asks = [m.PutAsk("", app, "w", _SIZE, count=ASKS // USERS) for app in partition.apps]
    core.apply(_START_NS, "rm", asks)
    while core.step(_START_NS, 10_000):
        pass
    marks = [time.process_time(), *(time.process_time() for _ in meter.catch_up())]
    books = meter.read(_START_NS + _SECOND_NS)
    marks.append(time.process_time())
    size = len(books_format.encode(books))
    return {
        "first_read_ms": 1000 * (marks[-1] - marks[0]),
        "pause_ms": 1000 * max(after - before for before, after in pairwise(marks)),
        "encode_ms": 1000 * (time.process_time() - marks[-1]),
        "cells": books.size(),
        "record_bytes": size,
    }


def _measure(scale: float) -> dict[str, Any]:
    bare = _round(scale, metered=False)["release_us"]
    return _round(scale, metered=True) | {"bare_release_us": bare} | _reading(scale)


async def run(scale: float) -> dict[str, Any]:
    return await asyncio.to_thread(_measure, scale)


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    yield under(NAME, "longest pause of a reading, ms", result["pause_ms"], PAUSE_MS)


def show(result: Mapping[str, Any]) -> None:
    rows = [[key.replace("_", " "), report.number(value)] for key, value in result.items()]
    report.table(["CHARGEBACK", "IN-PROCESS"], rows, range(1, 2))
    print("Times are CPU time. A bare release has the meter taken out; placing never calls it.\n")
