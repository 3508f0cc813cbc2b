"""One backlog placed by a flow round, by the solver-free rule, and by ordinary turns.

Fifty classes may each use some of the nodes, and the sets overlap. There is a way to place every
task. All asks are in the core before the clock starts, as after a replay.
"""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from random import Random
from time import perf_counter
from typing import Any, NamedTuple

import grpc

from benchmarks import report
from benchmarks.client import CHANNEL_OPTIONS, fill
from benchmarks.processes import CORE, probing, serving
from benchmarks.stream import events, exchange, registration, requests_for
from benchmarks.targets import Target, exactly, under
from benchmarks.verify import BenchmarkError
from benchmarks.workloads import GIB, NODE_CPU_MILLI, NODE_MEMORY, USER
from corral_proto import flow, pb, si
from corral_proto.connection import grpc_connector
from corral_proto.corral.v1.query_pb2_grpc import QueryStub

NAME = "flow"
_CONFIG = (Path(__file__).parent.parent / "examples" / "flow.yaml").read_text()
_SERVERS = {
    "flow": (CORE, _CONFIG),
    "no solver": ((sys.executable, "-m", "benchmarks.cheapest_first", *CORE[1:]), _CONFIG),
    "ordinary": (CORE, _CONFIG.replace("corral.flow: backlog", 'corral.flow: "off"')),
}
_CLASSES = 50


class Case(NamedTuple):
    pools: int  # Of like nodes, at scale 1.
    sizes: tuple[int, ...]  # GPUs for a task.
    gpus: int  # On a node.


CASES = {
    "overlap": Case(100, (1,), 10),
    "scattered": Case(5000, (1,), 10),  # No two nodes suit the same classes.
    "sizes": Case(100, (1, 2, 4), 16),
}


class _Class(NamedTuple):
    pools: set[int]
    size: int
    tasks: int


def _classes(case: Case, pools: int, nodes: int) -> list[_Class]:
    """Each could fill pools of its own, and may use up to half of the others too."""
    rng, found = Random(7), []
    owners = rng.sample(range(pools), pools)
    for index in range(_CLASSES):
        own, size = set(owners[index::_CLASSES]), case.sizes[index % len(case.sizes)]
        others = rng.sample(range(pools), int(pools * rng.choice([0, 0.02, 0.1, 0.5])))
        tasks = sum(node % pools in own for node in range(nodes)) * case.gpus // size
        found.append(_Class(own.union(others), size, tasks))
    return found


def _backlog(case: Case, classes: list[_Class], pools: int, nodes: int) -> Iterator[pb.Change]:
    for index in range(nodes):
        node = si.NodeInfo(nodeID=str(index), action=si.NodeInfo.CREATE)
        fill(node.schedulableResource, NODE_CPU_MILLI, NODE_MEMORY, case.gpus)
        yield pb.Change(node=node)
    for index, each in enumerate(classes):
        wanted = pb.Change()
        wanted.predicate_class.id = index + 1
        wanted.predicate_class.otherwise.refusal = "are in another pool"
        suited = [str(node) for node in range(nodes) if node % pools in each.pools]
        wanted.predicate_class.nodes.add(node_ids=suited).verdict.SetInParent()
        yield wanted
        request = si.AddApplicationRequest(applicationID=str(index), queueName="root.default")
        request.ugi.user = USER
        yield pb.Change(application=pb.Application(request=request))
        for task in range(each.tasks):
            ask = pb.Ask(allocation={"applicationID": str(index), "allocationKey": str(task)})
            fill(ask.allocation.resourcePerAlloc, 1000 * each.size, GIB, each.size)
            ask.constraints.class_id = index + 1
            yield pb.Change(ask=ask)


def _placed(updates: Iterable[pb.Update], case: Case, classes: list[_Class], pools: int) -> int:
    used, keys = Counter[int](), set()
    for event in events(updates):
        if event.HasField("allocated"):
            new = event.allocated
            each, node = classes[int(new.applicationID)], int(new.nodeID)
            used[node] += each.size
            name = new.applicationID, new.allocationKey
            if node % pools not in each.pools or used[node] > case.gpus or name in keys:
                raise BenchmarkError(f"{name} may not go to node {node}")
            keys.add(name)
    return len(keys)


async def _measure(case: Case, scale: float, server_name: str) -> dict[str, float]:
    nodes = max(_CLASSES, round(5000 * scale))
    pools, (command, config) = min(case.pools, nodes), _SERVERS[server_name]
    classes = _classes(case, pools, nodes)
    set_up = requests_for([registration(config), *_backlog(case, classes, pools, nodes)])
    async with serving(command) as server:
        connection = await grpc_connector(server.address)()
        try:
            updates = await exchange(connection, set_up)
            async with probing(server.address) as probe:
                start = perf_counter()
                updates += await exchange(connection, requests_for([pb.Change(synced={})]))
                seconds = perf_counter() - start
                await probe.tell("pause")
            async with grpc.aio.insecure_channel(server.address, CHANNEL_OPTIONS) as channel:
                infos = (await QueryStub(channel).Flow(flow.FlowRequest())).partitions
        finally:
            await connection.close()
    info = infos[0] if infos else flow.FlowInfo()
    return {
        "tasks": sum(each.tasks for each in classes),
        "placed": _placed(updates, case, classes, pools),
        "ms": 1000 * seconds,
        "health_ms": 1000 * probe.slowest_s,
        "rounds": info.rounds,
        "fallbacks": info.late_rounds + info.failed_rounds,
    }


async def run(scale: float) -> dict[str, Any]:
    names = list(CASES) if scale >= 0.1 else ["overlap"]
    return {
        name: {server: await _measure(CASES[name], scale, server) for server in _SERVERS}
        for name in names
    }


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    for name, servers in result.items():
        figures = servers["flow"]
        yield under(NAME, f"{name}: the round, ms", figures["ms"], 1000)
        yield under(NAME, f"{name}: health check, ms", figures["health_ms"], 250)
        yield exactly(NAME, f"{name}: tasks stranded", figures["tasks"] - figures["placed"], 0)


def show(result: Mapping[str, Any]) -> None:
    keys = "tasks", "placed", "ms", "health_ms", "rounds", "fallbacks"
    rows = [
        [name, server, *(report.number(figures[key]) for key in keys)]
        for name, servers in result.items()
        for server, figures in servers.items()
    ]
    titles = [key.replace("_", " ").upper() for key in keys]
    report.table(["FLOW", "PLACED BY", *titles], rows, range(2, 8))
