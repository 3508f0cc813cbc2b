"""The workloads, as plain data. `scale` multiplies both the nodes and the work."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random
from typing import NamedTuple

GIB = 2**30
NODE_CPU_MILLI = 32_000
NODE_MEMORY = 128 * GIB
GPU = "nvidia.com/gpu"
PARTITION = "default"
USER = "bench"


class Ask(NamedTuple):
    app: str
    key: str
    cpu_milli: int = 1000
    memory: int = 2 * GIB
    gpus: int = 0
    task_group: str = ""
    placeholder: bool = False
    may_preempt: bool = False


class NodeSet(NamedTuple):
    names: list[str]
    only: bool  # Otherwise all but these.


@dataclass(frozen=True)
class Workload:
    config: str
    nodes: list[str]
    apps: dict[str, str]  # The queue of each.
    asks: list[Ask]  # Sent as fast as the server takes them.
    waiting: int = 0  # How many of those find no room.
    releases: int = 0  # Made once the cluster is full and has been idle.
    singles: list[Ask] = field(default_factory=list)  # Each sent when the last is placed.
    placeholders: list[Ask] = field(default_factory=list)  # All held before `asks` replace them.
    preemptors: list[Ask] = field(default_factory=list)  # One gang, sent once the cluster is full.
    victims: int = 0  # The fewest evictions that make room for it.
    node_gpus: int = 0
    node_sizes: dict[str, tuple[int, int]] = field(default_factory=dict)  # Where not the usual.
    counted: bool = False  # Each application's asks go as one, with a count.
    classes: dict[str, NodeSet] = field(default_factory=dict)  # Where each ask may go, by key.

    def capacity(self, node: str) -> tuple[int, int, int]:
        return *self.node_sizes.get(node, (NODE_CPU_MILLI, NODE_MEMORY)), self.node_gpus

    def every_ask(self) -> list[Ask]:
        return [*self.placeholders, *self.asks, *self.singles, *self.preemptors]


def queue_config(queues: list[dict[str, object]], policy: str = "fair") -> str:
    root = {"name": "root", "submitacl": "*", "queues": queues}
    partition = {"name": PARTITION, "nodesortpolicy": {"type": policy}, "queues": [root]}
    return json.dumps({"partitions": [partition]})


def node_names(count: float) -> list[str]:
    return [f"node-{i}" for i in range(round(count))]


def _one_queue(nodes: float, apps: float, asks_each: float, policy: str = "fair") -> Workload:
    queues = {f"app-{i}": "root.work" for i in range(round(apps))}
    asks = [Ask(app, f"{app}-{i}") for app in queues for i in range(round(asks_each))]
    return Workload(queue_config([{"name": "work"}], policy), node_names(nodes), queues, asks)


def identical(scale: float) -> Workload:
    return _one_queue(5000 * scale, 10, 5000 * scale)


def packed(scale: float) -> Workload:
    return _one_queue(5000 * scale, 10, 5000 * scale, "binpacking")


def identical_counts(scale: float) -> Workload:
    return _counted(identical(scale))


def packed_counts(scale: float) -> Workload:
    return _counted(packed(scale))


def _counted(work: Workload) -> Workload:
    asks = [ask._replace(key="#".join(ask.key.rsplit("-", 1))) for ask in work.asks]
    return replace(work, asks=asks, counted=True)


def _sized(app: str, key: str, number: int) -> Ask:
    """One of eight sizes."""
    return Ask(app, key, 500 * (1 + number % 8), (1 + number % 4) * GIB)


def _many_queues(nodes: float, parents: int, leaves_each: int) -> Workload:
    """With as many applications as nodes."""
    leaves = [{"name": f"leaf{i}"} for i in range(leaves_each)]
    config = queue_config([{"name": f"parent{i}", "queues": leaves} for i in range(parents)])
    apps, asks = {}, []
    for i in range(round(nodes)):
        app = f"app-{i}"
        apps[app] = f"root.parent{i // leaves_each % parents}.leaf{i % leaves_each}"
        asks += [_sized(app, f"{app}-{j}", i) for j in range(10)]
    return Workload(config, node_names(nodes), apps, asks)


def mixed(scale: float) -> Workload:
    return _many_queues(5000 * scale, 10, 10)


def huge(scale: float) -> Workload:
    return _many_queues(100_000 * scale, round(100 * scale), 100)


def gangs(scale: float) -> Workload:
    work = _one_queue(5000 * scale, 500 * scale, 32)
    asks = [ask._replace(task_group="workers") for ask in work.asks]
    placeholders = [ask._replace(key=f"ph-{ask.key}", placeholder=True) for ask in asks]
    return replace(work, asks=asks, placeholders=placeholders)


def preempt(scale: float) -> Workload:
    return _preemption(scale, victims_per_node=8, node_gpus=8)


def preempt_cpu(scale: float) -> Workload:
    return _preemption(scale, victims_per_node=32, node_gpus=0)


def _preemption(scale: float, victims_per_node: int, node_gpus: int) -> Workload:
    """One queue fills every node. Then a gang of whole nodes claims another queue's guarantee."""
    nodes, members = node_names(5000 * scale), round(256 * scale)
    node = (NODE_CPU_MILLI, NODE_MEMORY, node_gpus)
    share = [amount // victims_per_node for amount in node]
    asks = [
        Ask(f"app-{i // 100}", f"victim-{i}", *share) for i in range(len(nodes) * victims_per_node)
    ]
    gang = [Ask("gang", f"member-{i}", *node, may_preempt=True) for i in range(members)]
    guaranteed = {"vcore": f"{members * NODE_CPU_MILLI}m", "memory": members * NODE_MEMORY}
    if node_gpus:
        guaranteed[GPU] = members * node_gpus
    owner: dict[str, object] = {
        "name": "owner",
        "resources": {"guaranteed": guaranteed},
        "properties": {"preemption.delay": "1ms"},
    }
    return Workload(
        queue_config([{"name": "borrower"}, owner]),
        nodes,
        {ask.app: "root.borrower" for ask in asks} | {"gang": "root.owner"},
        asks,
        preemptors=gang,
        victims=members * victims_per_node,
        node_gpus=node_gpus,
    )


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


def one_app(scale: float) -> Workload:
    work = _one_queue(10_000 * scale, 1, 100_000 * scale)
    return replace(work, asks=[_sized(ask.app, ask.key, i) for i, ask in enumerate(work.asks)])


def tiny_apps(scale: float) -> Workload:
    return _one_queue(5000 * scale, 100_000 * scale, 1)


def own_classes(scale: float) -> Workload:
    """In turn an ask may go only to ten nodes, or to all but ten."""
    work, rng = _one_queue(5000 * scale, 10, 2000 * scale), Random(0)
    classes = {
        ask.key: NodeSet(rng.sample(work.nodes, 10), only=i % 2 == 0)
        for i, ask in enumerate(work.asks)
    }
    return replace(work, classes=classes)


def odd_nodes(scale: float) -> Workload:
    """No two are of one size, and some are too small for the larger asks."""
    work, rng = mixed(scale), Random(0)
    sizes = {
        node: (rng.randint(2000, 2 * NODE_CPU_MILLI), rng.randint(2 * GIB, 2 * NODE_MEMORY))
        for node in work.nodes
    }
    return replace(work, node_sizes=sizes)


WORKLOADS: dict[str, Callable[[float], Workload]] = {
    make.__name__.replace("_", "-"): make
    for make in (
        identical,
        packed,
        identical_counts,
        packed_counts,
        mixed,
        gangs,
        preempt,
        preempt_cpu,
        full,
        unique,
        trickle,
        large,
        huge,
        one_app,
        tiny_apps,
        own_classes,
        odd_nodes,
    )
}
