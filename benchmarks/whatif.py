"""Remedies and previews from `corral serve` on a full cluster with a long line, and its pauses."""

import asyncio
import gc
import json
from collections.abc import Iterator, Mapping
from statistics import median
from time import perf_counter
from typing import Any

import grpc

from benchmarks import client as wire
from benchmarks import report
from benchmarks.processes import CORE, probing, serving
from benchmarks.targets import Target, under
from benchmarks.verify import BenchmarkError
from corral_mock import ResourceManager
from corral_proto import query, topology, whatif
from corral_proto.connection import grpc_connector
from corral_proto.corral.v1.query_pb2_grpc import QueryStub

NAME = "whatif"
TARGETS_MS = {"why": 1000, "preview": 2000}
PAUSE_MS = 100
_RACK = 10  # Nodes. One of them is half empty.
_PER_NODE = 20
_PER_APPLICATION = 50
_REPEATS = 3
_BY_PRIORITY = {"corral.preemption.priority": "enabled", "preemption.delay": "2s"}
_SLOT = {"vcore": "1", "memory": "4Gi"}
_HALF = {"vcore": "10", "memory": "40Gi"}


def _config(nodes: int, capped: int = 1, guaranteed: int = 0) -> str:
    queues = [
        {"name": "batch", "properties": _BY_PRIORITY},
        {"name": "capped", "resources": {"max": {"vcore": capped}}},
        {"name": "large", "resources": {"guaranteed": {"vcore": guaranteed}}},
    ]
    root = {"name": "root", "submitacl": "*", "queues": queues}
    # Or the large asks would reserve every node, and no job below could have a remedy.
    queues[2]["properties"] = {"corral.reservation.jobs": str(nodes // 2500)}
    return json.dumps({"partitions": [{"name": "default", "queues": [root]}]})


def fill(rm: ResourceManager, nodes: int) -> int:
    """Returns how much runs. Half of what waits is over a maximum, and half fits on no node."""
    places: list[str] = []
    for index in range(nodes):
        node, where = f"node-{index:05}", {"rack": f"r{index // _RACK}", "zone": f"z{index % 10}"}
        rm.add_node(node, {"vcore": "20", "memory": "80Gi"}, attributes=where)
        places += [node] * (_PER_NODE if index % _RACK else _PER_NODE // 2)

    def add(queue: str, size: dict[str, str], where: list[str]) -> None:
        for index, node in enumerate(where):
            app = f"{queue}-{index // _PER_APPLICATION}"
            if not index % _PER_APPLICATION:
                rm.add_application(app, queue=f"root.{queue}")
            rm.ask(app, f"{queue}-pod-{index}", size, node=node)

    add("batch", _SLOT, places)
    add("capped", _SLOT, [""] * (nodes * _PER_NODE // 2))
    add("large", {"vcore": "20", "memory": "8Gi"}, [""] * (nodes * _PER_NODE // 2))
    one_rack = topology.Topology(levels=["rack"], required="rack")
    for name, count, where in ("racked", 8, one_rack), ("wide", nodes // _RACK + 12, None):
        rm.add_application(name, queue="root.batch", min_members=count)
        rm.ask(name, name, _HALF, count, topology=where)
    return len(places)


def questions(nodes: int) -> dict[str, Any]:
    def why(name: str) -> query.WhyRequest:
        return query.WhyRequest(name=name, remedies=True)

    return {
        "why, a gang for one rack": why("racked"),
        "why, a gang too wide": why("wide"),
        "why, over a maximum": why("capped-0"),
        "why, 500 asks behind that": why(f"capped-{nodes // 500}"),
        "why, no node": why("large-0"),
        "preview, a higher maximum": whatif.PreviewRequest(config=_config(nodes, capped=nodes)),
        "preview, a new guarantee": whatif.PreviewRequest(
            config=_config(nodes, guaranteed=20 * max(1, nodes // 50))
        ),
        "preview, one rack drained": whatif.PreviewRequest(drain="rack=r1"),
        "preview, a tenth drained": whatif.PreviewRequest(drain="zone=z1"),
    }


def _found(answer: query.WhyResponse | whatif.PreviewResponse) -> str:
    if isinstance(answer, query.WhyResponse):
        (found,) = answer.explanations
        if found.remedies_note or not found.remedies:
            raise BenchmarkError(f"{found.application.application_id}: {found.remedies_note}")
        return f"{len(found.remedies)} remedies"
    if answer.HasField("drain"):
        return f"{answer.drain.allocations:,} end, {answer.drain.restarted:,} restart"
    if not answer.starts.allocations:
        raise BenchmarkError("the preview starts nothing")
    return f"{answer.starts.allocations:,} start, {answer.evictions.allocations:,} are evicted"


async def run(scale: float) -> dict[str, Any]:
    nodes, answers = max(50, round(5000 * scale)), {}
    async with (
        serving(CORE) as server,
        ResourceManager(grpc_connector(server.address), config=_config(nodes)) as rm,
        grpc.aio.insecure_channel(server.address, options=wire.CHANNEL_OPTIONS) as channel,
    ):
        running = fill(rm, nodes)
        await rm.sync()
        # The core's own reservations and searches for victims would count as a question's pause.
        await asyncio.sleep(3 * min(1, scale))
        await rm.sync()
        gc.collect()
        stub: Any = QueryStub(channel)
        async with probing(server.address) as probe:
            for name, request in questions(nodes).items():
                ask, times_ms = stub.Why if name.startswith("why") else stub.Preview, []
                for _ in range(_REPEATS if scale >= 1 else 1):
                    start = perf_counter()
                    answer = await ask(request, timeout=wire.PATIENCE_S)
                    times_ms.append(1000 * (perf_counter() - start))
                answers[name] = {"ms": median(times_ms), "found": _found(answer)}
            await probe.tell("pause")
        if (outcome := await rm.sync()).allocated or outcome.released:
            raise BenchmarkError("a question has changed the cluster")
    sizes = {"nodes": nodes, "running": running, "waiting": nodes * _PER_NODE}
    return sizes | {"answers": answers, "pause_ms": 1000 * probe.slowest_s}


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    for name, answer in result["answers"].items():
        most = TARGETS_MS[name.partition(",")[0]]
        yield under(NAME, f"{name}, ms", answer["ms"], most)
    yield under(NAME, "slowest health check, ms", result["pause_ms"], PAUSE_MS)


def show(result: Mapping[str, Any]) -> None:
    rows = [[name, report.number(a["ms"]), a["found"]] for name, a in result["answers"].items()]
    report.table(["WHAT IF", "MS", "FOUND"], rows, range(1, 2))
    print(
        f"{result['nodes']:,} nodes, {result['running']:,} running allocations and"
        f" {result['waiting']:,} waiting asks. Meanwhile the slowest health check took"
        f" {result['pause_ms']:.0f} ms.\n"
    )
