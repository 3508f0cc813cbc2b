"""The workloads, as plain data. `scale` multiplies both the nodes and the work."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

GIB = 2**30
NODE_CPU_MILLI = 32_000
NODE_MEMORY = 128 * GIB
PARTITION = "default"
USER = "bench"


class Ask(NamedTuple):
    app: str
    key: str
    cpu_milli: int = 1000
    memory: int = 2 * GIB


@dataclass(frozen=True)
class Workload:
    config: str
    nodes: list[str]
    apps: dict[str, str]  # The queue of each.
    asks: list[Ask]  # Sent as fast as the server takes them.
    waiting: int = 0  # How many of those find no room.
    releases: int = 0  # Made once the cluster is full and has been idle.
    singles: list[Ask] = field(default_factory=list)  # Each sent when the last is placed.


def _config(queues: list[dict[str, object]], policy: str = "fair") -> str:
    root = {"name": "root", "submitacl": "*", "queues": queues}
    partition = {"name": PARTITION, "nodesortpolicy": {"type": policy}, "queues": [root]}
    return json.dumps({"partitions": [partition]})


def _nodes(count: float) -> list[str]:
    return [f"node-{i}" for i in range(round(count))]


def _one_queue(nodes: float, apps: float, asks_each: float, policy: str = "fair") -> Workload:
    queues = {f"app-{i}": "root.work" for i in range(round(apps))}
    asks = [Ask(app, f"{app}-{i}") for app in queues for i in range(round(asks_each))]
    return Workload(_config([{"name": "work"}], policy), _nodes(nodes), queues, asks)


def identical(scale: float) -> Workload:
    return _one_queue(5000 * scale, 10, 5000 * scale)


def packed(scale: float) -> Workload:
    return _one_queue(5000 * scale, 10, 5000 * scale, "binpacking")


def mixed(scale: float) -> Workload:
    leaves = [{"name": f"leaf{i}"} for i in range(10)]
    config = _config([{"name": f"parent{i}", "queues": leaves} for i in range(10)])
    apps, asks = {}, []
    for i in range(round(5000 * scale)):
        app, k = f"app-{i}", i % 8
        apps[app] = f"root.parent{i % 100 // 10}.leaf{i % 10}"
        asks += [Ask(app, f"{app}-{j}", 500 * (1 + k), (1 + k % 4) * GIB) for j in range(10)]
    return Workload(config, _nodes(5000 * scale), apps, asks)


def full(scale: float) -> Workload:
    work = _one_queue(1000 * scale, 820 * scale, 100)
    room = len(work.nodes) * NODE_CPU_MILLI // 1000
    return replace(work, waiting=len(work.asks) - room, releases=round(1000 * scale))


def unique(scale: float) -> Workload:
    work, rng = identical(scale), Random(0)
    # Above full scale the steps shrink, or the asks would outgrow the cluster's memory.
    step = int(64 * 1024 / max(1, scale))
    asks = [
        Ask(ask.app, ask.key, rng.randint(100, 4000), GIB + i * step)
        for i, ask in enumerate(work.asks)
    ]
    return replace(work, asks=asks)


def trickle(scale: float) -> Workload:
    work = _one_queue(5000 * scale, 10, 8000 * scale)  # Half of the CPUs.
    singles = [Ask(f"app-{i % 10}", f"single-{i}") for i in range(round(2000 * scale))]
    return replace(work, singles=singles)


def large(scale: float) -> Workload:
    return identical(10 * scale)


WORKLOADS: dict[str, Callable[[float], Workload]] = {
    make.__name__: make for make in (identical, packed, mixed, full, unique, trickle, large)
}
