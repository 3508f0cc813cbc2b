"""One run of a workload against the core, the echo server or the plain reference scheduler."""

import asyncio
import math
from itertools import chain
from random import Random
from statistics import median
from time import perf_counter, process_time, time_ns
from typing import Any

from benchmarks import client as wire
from benchmarks.client import Client
from benchmarks.processes import CORE, ECHO, Probe, Server, probing, serving
from benchmarks.verify import BenchmarkError, verify
from benchmarks.workloads import Workload
from corral_core.config import parse_config
from corral_core.server.codec import decode
from corral_proto import si
from tests.support.reference import Reference

Figures = dict[str, float]

# CPU time comes in ticks of 10 ms, so this resolves 0.2% of a core.
IDLE_S = 5.0


async def core(work: Workload) -> Figures:
    async with (
        serving(CORE) as server,
        probing(server.address) as probe,
        wire.connect(server.address, work) as client,
    ):
        placeable = len(work.asks) - work.waiting
        figures = await _ask(server, client, work, placeable)
        if work.singles:  # What came before only filled the cluster.
            await probe.tell("pause")  # Fifty checks a second would be what the p99 measures.
            figures = await _ask_singly(server, client, work)
        if work.preemptors:
            figures = await _preempt(server, client, work)
        await client.catch_up()  # Also brings in any allocation too many.
        if work.releases:
            figures["idle_percent"] = await _idle_percent(server, probe)
            figures["refill_ms"] = await _refill_ms(client, work.releases)
            await client.catch_up()
        await probe.tell("pause")
        figures["peak_mib"] = server.peak_mib()
    verify(work, client.responses, len(work.every_ask()) - work.waiting + work.releases, core=True)
    return figures | {
        "allocations": client.allocations,
        "health_checks": probe.checks,
        "health_ms": 1000 * probe.slowest_s,
    }


async def echo(work: Workload) -> Figures:
    """Nothing waits at the echo server, so it has no idle time, refill or swap to measure.

    In place of a preemption it returns as many releases as there must be victims.
    """
    async with serving(ECHO) as server, wire.connect(server.address, work) as client:
        figures = await _ask(server, client, work, len(work.asks))
        if work.singles:
            figures = await _ask_singly(server, client, work)
        if work.preemptors:
            requests = list(wire.release_requests(_allocations(client)[: work.victims]))
            figures = {"preempt_ms": 1000 * await client.await_releases(requests, work.victims)}
        figures["peak_mib"] = server.peak_mib()
    verify(work, client.responses, len(work.every_ask()) - len(work.preemptors), core=False)
    return figures | {"allocations": client.allocations}


def reference(work: Workload, seconds: float) -> Figures:
    """Its rate over the first few seconds, with every input loaded beforehand."""
    config, now_ns = parse_config(work.config).partitions[0], time_ns()
    plain: Any = Reference(config)  # type: ignore[no-untyped-call]
    for items in chain(
        map(decode.node_request, wire.node_requests(work)),
        map(decode.application_request, wire.application_requests(work)),
        map(decode.allocation_request, wire.ask_requests(work.asks)),
    ):
        for item in items:
            plain.apply(now_ns, item)
    start, cpu_start = perf_counter(), process_time()
    while plain.cycle() and perf_counter() - start < seconds:
        pass
    elapsed, cpu_s = perf_counter() - start, process_time() - cpu_start
    if not plain.placed:
        raise BenchmarkError("the reference scheduler placed nothing")
    return {"allocations": len(plain.placed), "per_s": len(plain.placed) / elapsed, "cpu_s": cpu_s}


async def _ask(server: Server, client: Client, work: Workload, expected: int) -> Figures:
    requests = list(wire.ask_requests(work.asks))
    placeholders = list(wire.ask_requests(work.placeholders))
    cpu_start = server.cpu_s()
    seconds = await client.exchange(placeholders, len(work.placeholders)) if placeholders else 0
    seconds += await client.exchange(requests, expected)
    return {"per_s": expected / seconds, "cpu_s": server.cpu_s() - cpu_start}


async def _ask_singly(server: Server, client: Client, work: Workload) -> Figures:
    singles, cpu_start = [list(wire.ask_requests([ask])) for ask in work.singles], server.cpu_s()
    waits = sorted([await client.exchange(single, 1) for single in singles])
    return {
        "per_s": len(waits) / sum(waits),
        "cpu_s": server.cpu_s() - cpu_start,
        "p50_ms": 1000 * median(waits),
        "p99_ms": 1000 * waits[math.ceil(0.99 * len(waits)) - 1],
    }


async def _preempt(server: Server, client: Client, work: Workload) -> Figures:
    requests, cpu_start = list(wire.ask_requests(work.preemptors)), server.cpu_s()
    seconds = await client.await_releases(requests, work.victims)
    cpu_s = server.cpu_s() - cpu_start
    await client.catch_up()
    if client.allocations > len(work.asks):
        raise BenchmarkError("the gang was placed before its victims had left")
    confirmations = [wire.confirmation(r.released) for r in client.responses if r.released]
    return {
        "preempt_ms": 1000 * seconds,
        "cpu_s": cpu_s,
        "victims": client.releases,
        "start_ms": 1000 * await client.exchange(confirmations, len(work.preemptors)),
    }


async def _idle_percent(server: Server, probe: Probe) -> float:
    start, cpu_start = perf_counter(), server.cpu_s()
    await probe.tell("pause")
    await asyncio.sleep(IDLE_S)
    percent = 100 * (server.cpu_s() - cpu_start) / (perf_counter() - start)
    await probe.tell("resume")
    return percent


async def _refill_ms(client: Client, releases: int) -> float:
    requests = list(wire.release_requests(Random(0).sample(_allocations(client), releases)))
    return 1000 * await client.exchange(requests, releases)


def _allocations(client: Client) -> list[si.Allocation]:
    return [allocation for response in client.responses for allocation in response.new]
