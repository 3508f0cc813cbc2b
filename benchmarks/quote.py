"""Quotes from `corral serve` on a full cluster, and against brute force on small ones.

The baseline is Armada's greedy rule in plain Python, in this process.
"""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import grpc

from benchmarks import client as wire
from benchmarks import report
from benchmarks.processes import CORE, serving
from benchmarks.targets import Target, under
from benchmarks.verify import BenchmarkError
from benchmarks.workloads import (
    GIB,
    NODE_CPU_MILLI,
    NODE_MEMORY,
    Ask,
    Workload,
    node_names,
    queue_config,
)
from corral_proto import pricing, si
from corral_proto.corral.v1.query_pb2_grpc import QueryStub
from tests.pricing import cases, greedy

NAME = "quote"
TARGET_MS = 100
SMALL_CASES = 5000
_JOBS_PER_NODE = 20
_JOB = NODE_CPU_MILLI // _JOBS_PER_NODE, 6 * GIB
_JOBS_PER_APPLICATION = 50
_REBIDS = 100  # Between two quotes.
_QUOTES = 5

Size = tuple[int, int]
# The sizes of the members, which are 256 in all.
GANGS: dict[str, tuple[Size, ...]] = {
    "4 CPUs": ((4000, 8 * GIB),),
    "whole nodes": ((NODE_CPU_MILLI, 64 * GIB),),
    "mixed": ((8000, 16 * GIB), (2000, 24 * GIB)),
}


class Job(NamedTuple):
    ask: Ask
    node: str
    bid: float


def _requests(jobs: Sequence[Job]) -> Iterator[si.AllocationRequest]:
    requests = wire.ask_requests([job.ask for job in jobs])
    for request, batch in zip(requests, wire.batches(jobs), strict=True):
        for allocation, job in zip(request.allocations, batch, strict=True):
            allocation.nodeID = job.node
            allocation.allocationTags["corral.io/bid"] = str(job.bid)
        yield request


def _bid(rng: Random) -> float:
    return rng.randrange(1, 100_000) / 100


async def _large(scale: float) -> dict[str, Any]:
    rng, nodes, count = Random(0), node_names(5000 * scale), max(2, round(256 * scale))
    places = nodes * _JOBS_PER_NODE
    jobs = [
        Job(Ask(f"app-{i // _JOBS_PER_APPLICATION}", f"job-{i}", *_JOB), node, _bid(rng))
        for i, node in enumerate(places)
    ]
    apps = {job.ask.app: "root.work" for job in jobs}
    work, gangs = Workload(queue_config([{"name": "work"}]), nodes, apps, []), {}
    async with (
        serving(CORE) as server,
        wire.connect(server.address, work) as client,
        grpc.aio.insecure_channel(server.address, options=wire.CHANNEL_OPTIONS) as channel,
    ):
        await client.exchange(list(_requests(jobs)), len(jobs))
        stub: Any = QueryStub(channel)
        await stub.Market(pricing.MarketRequest())  # Opens the connection, and prices nothing.
        for name, sizes in GANGS.items():
            each, request, times_ms = count // len(sizes), pricing.QuoteRequest(), []
            for cpu_milli, memory in sizes:
                request.members.add(count=each, resources={"vcore": cpu_milli, "memory": memory})
            for _ in range(_QUOTES):
                changed = rng.sample(range(len(jobs)), _REBIDS)
                for index in changed:
                    jobs[index] = jobs[index]._replace(bid=_bid(rng))
                await client.send(list(_requests([jobs[index] for index in changed])))
                start = perf_counter()
                found = await stub.Quote(request, timeout=wire.PATIENCE_S)
                times_ms.append(1000 * (perf_counter() - start))
            members = [size for size in sizes for _ in range(each)]
            gangs[name] = {"first_ms": times_ms[0], "ms": median(times_ms[1:])}
            gangs[name] |= _beside_greedy(found, members, jobs)
    return {"nodes": len(nodes), "running": len(jobs), "members": count, "gangs": gangs}


def _beside_greedy(
    found: pricing.QuoteResponse, members: list[Size], jobs: Sequence[Job]
) -> dict[str, Any]:
    by_node: dict[str, list[tuple[float, Size]]] = {}
    for job in jobs:
        by_node.setdefault(job.node, []).append((job.bid, _JOB))
    free = NODE_CPU_MILLI - _JOBS_PER_NODE * _JOB[0], NODE_MEMORY - _JOBS_PER_NODE * _JOB[1]
    rule: Any = greedy.greedy_price
    start = perf_counter()
    price = rule([(free, theirs) for theirs in by_node.values()], members)
    greedy_ms = 1000 * (perf_counter() - start)

    bids, room = {job.ask.key: job.bid for job in jobs}, dict.fromkeys(by_node, free)
    for victim in found.victims:
        cpu_milli, memory = room[victim.node_id]
        room[victim.node_id] = cpu_milli + _JOB[0], memory + _JOB[1]
    for node, size in zip(found.nodes, members, strict=False):
        room[node] = room[node][0] - size[0], room[node][1] - size[1]
    if len(found.nodes) != len(members) or min(map(min, room.values())) < 0:
        raise BenchmarkError("the quoted victims do not make room on the quoted nodes")
    if found.price != max(bids[victim.allocation_key] for victim in found.victims):
        raise BenchmarkError("the price is not the highest bid among the victims")
    # For identical members the greedy rule is exact.
    if found.price > price or (found.price != price and len(set(members)) == 1):
        raise BenchmarkError(f"the price is {found.price}, and the greedy rule's is {price}")
    figures = {"price": found.price, "proven": found.proven, "victims": len(found.victims)}
    return figures | {"greedy_price": price, "greedy_ms": greedy_ms}


async def run(scale: float) -> dict[str, Any]:
    compare: Any = cases.compare
    result, count = await _large(scale), round(SMALL_CASES * min(1, scale))
    try:
        return result | {"small_cases": count, "small": dict(compare(range(count)))}
    except AssertionError as error:
        raise BenchmarkError(f"a quote differs from brute force: {error}") from error


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    first = next(iter(GANGS))
    figures = {f"{name}, ms": gang["ms"] for name, gang in result["gangs"].items()}
    figures[f"the core's first ({first}), ms"] = result["gangs"][first]["first_ms"]
    for label, ms in figures.items():
        yield under(NAME, label, ms, TARGET_MS)


def show(result: Mapping[str, Any]) -> None:
    keys = "ms", "victims", "price", "greedy_ms", "greedy_price"
    rows = [
        [name, *(report.number(gang[key]) for key in keys), "yes" if gang["proven"] else "no"]
        for name, gang in result["gangs"].items()
    ]
    titles = [key.replace("_", " ").upper() for key in keys]
    report.table(["QUOTE", *titles, "PROVEN"], rows, range(1, 6))
    small = result["small"]
    print(
        f"{result['members']} members, {result['nodes']:,} nodes and {result['running']:,} running"
        f" allocations, of which {_REBIDS} change their bids before each quote.\n"
        "greedy is Armada's rule in plain Python, in-process.\n"
        f"All {result['small_cases']:,} small mixed cases equal brute force. Of the"
        f" {small.get('greedy tried', 0):,} that can start and that the greedy rule applies to,\n"
        f"it overprices {small.get('greedy too high', 0)} and refuses"
        f" {small.get('greedy refused', 0)}.\n"
    )
