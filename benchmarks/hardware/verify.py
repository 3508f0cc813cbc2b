"""Checks the devices and domains of an answer, so that a wrong one never becomes a figure."""

from collections import Counter
from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from benchmarks.hardware.workloads import (
    BEST_FREE,
    CHIPS,
    RACK,
    RANK_WEIGHT,
    RINGS,
    Workload,
    attributes,
)
from benchmarks.verify import BenchmarkError
from corral_proto.corral.v1.topology_pb2 import Topology


class Answer(NamedTuple):
    key: str
    node: str
    chips: tuple[int, ...]
    rank: int = 0


def verify(work: Workload, answers: Sequence[Answer]) -> None:
    """The answers are in the order in which they were given."""
    if Counter(answer.key for answer in answers) != Counter(ask.key for ask in work.asks):
        raise BenchmarkError(f"{len(answers):,} allocations do not answer {len(work.asks):,} asks")
    wanted = {ask.key: ask.gpus for ask in work.asks}
    free = {node: set(range(CHIPS)) for node in work.nodes}
    for running in work.running:
        free[work.nodes[running.node]] -= set(running.chips)
    costs = Counter(map(_cost, free.values()))
    for key, node, chips, _ in answers:
        left = free.get(node, set())
        if not len(chips) == len(left.intersection(chips)) == wanted[key]:
            raise BenchmarkError(f"{key!r} got the chips {chips} of {node}, which had {left} free")
        ring = next(ring for ring in RINGS if chips[0] in ring)
        if not work.topology and _cost(left, [ring]) > min(+costs):
            raise BenchmarkError(f"{key!r} could have had a better ring")
        costs[_cost(left)] -= 1
        left -= set(chips)
        costs[_cost(left)] += 1
    if work.topology:
        _verify_domains(work, work.topology, sorted(answers, key=lambda answer: answer.rank))


def _cost(free: set[int], rings: Sequence[Sequence[int]] = RINGS) -> float:
    """Of one chip from the best of these rings."""
    ranks = [BEST_FREE.index(count) for ring in rings if (count := len(free.intersection(ring)))]
    return RANK_WEIGHT * min(ranks, default=inf) + len(free)


def _verify_domains(work: Workload, topology: Topology, members: Sequence[Answer]) -> None:
    if [(m.rank, m.key) for m in members] != list(enumerate(ask.key for ask in work.asks)):
        raise BenchmarkError("a member did not get its rank")
    index = {node: number for number, node in enumerate(work.nodes)}
    places = [attributes(index[member.node]) for member in members]
    for start in range(0, len(places), topology.chunk) if topology.chunk else ():
        if len({p[topology.levels[-1]] for p in places[start : start + topology.chunk]}) > 1:
            raise BenchmarkError(f"the chunk from rank {start} is split")
    racks = {place["rack"] for place in places}
    spanned = {attributes(running.node)["rack"] for running in work.running if running.spans}
    exclusive = topology.WhichOneof("strategy") in ("rows", "sharing") and len(racks) > 1
    if exclusive and (both := racks & spanned):
        raise BenchmarkError(f"two sets that span racks are in {min(both)}")
    for start in range(0, len(places), RACK) if topology.HasField("rows") else ():
        slots = [place["slot"] for place in places[start : start + RACK]]
        if len(set(slots)) < len(slots):
            raise BenchmarkError(f"the row from rank {start} has a slot twice")
