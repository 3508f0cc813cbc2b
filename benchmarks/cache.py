"""Measures the predicate cache against no cache, with the Kubernetes shim's own filters.

Exits with 1 if a cached answer differs from the uncached one.
"""

import argparse
import json
import random
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec

from corral_k8s.objects import Pod, Taint
from corral_k8s.predicates.demands import demands_of
from corral_k8s.predicates.filters import Filters
from corral_k8s.predicates.view import NodeView
from corral_proto.predicates import PredicateCache

NODES = PODS = 5000
# Without a cache every pod costs alike, so this many, evenly spaced, are run and scaled up.
UNCACHED_PODS = 100
RELABELLED_NODES = 100
ZONES, POOLS, SIZES = 5, 10, 8

Json = dict[str, Any]


@dataclass
class Cost:
    evaluations: int
    cpu_s: float
    # What is sent to the core. Nothing is sent without a cache, so the cache pays for this alone.
    sent_bytes: int | None = None


def make_node(index: int) -> NodeView:
    name, pool = f"node-{index}", f"pool-{index // ZONES % POOLS}"
    labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "zone": f"zone-{index % ZONES}",
        "pool": pool,
        "size": f"size-{index // (ZONES * POOLS) % SIZES}",
    }
    taints = [Taint("dedicated", pool, "NoSchedule")] if index // ZONES % 2 else []
    if index % 7 == 0:
        taints.append(Taint("spot", "", "PreferNoSchedule"))
    return NodeView(name, labels, tuple(taints), unschedulable=index % 97 == 0)


def pod_spec(rng: random.Random, *more_terms: Json) -> Json:
    """One pool with its toleration, for half of the pods one zone, and a least node size."""
    pool = f"pool-{rng.randrange(POOLS)}"
    selector = {"kubernetes.io/os": "linux", "pool": pool}
    if rng.random() < 0.5:
        selector["zone"] = f"zone-{rng.randrange(ZONES)}"
    sizes = [f"size-{size}" for size in range(rng.randrange(SIZES), SIZES)]
    terms = [{"key": "size", "operator": "In", "values": sizes}, *more_terms]
    required = {"nodeSelectorTerms": [{"matchExpressions": terms}]}
    return {
        "nodeSelector": selector,
        "tolerations": [{"key": "dedicated", "value": pool, "effect": "NoSchedule"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
    }


def shared(rng: random.Random, pods: int) -> list[Json]:
    """Applications of 10 pods, whose filters come from a common stock."""
    return [spec for _ in range(pods // 10) for spec in [pod_spec(rng)] * 10]


def distinct(rng: random.Random, pods: int) -> list[Json]:
    """The same, but each application also avoids a node of its own, so it has its own filter."""
    specs = []
    for index in range(pods // 10):
        avoid = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [f"node-{index}"]}
        specs += [pod_spec(rng, avoid)] * 10
    return specs


WORKLOADS = {"shared": shared, "distinct": distinct}


def uncached(
    pods: Sequence[Filters], nodes: Sequence[NodeView], scale: float, *, stop_early: bool
) -> tuple[Cost, list[list[tuple[str, int]]]]:
    answers, evaluations, start = [], 0, time.process_time()
    for filters in pods:
        row = []
        for node in nodes:
            first, total = "", 0
            for filter_ in filters:
                refusal, score = filter_(node)
                evaluations += 1
                first, total = first or refusal, total + score
                if first and stop_early:
                    break
            row.append((first, 0 if first else total))
        answers.append(row)
    return Cost(round(evaluations * scale), (time.process_time() - start) * scale), answers


def cached(cache: PredicateCache[NodeView], work: Callable[[], object]) -> Cost:
    """The cost of some calls to the cache, and of the messages that they cause."""
    before, start = cache.stats.evaluations, time.process_time()
    work()
    sent_bytes = sum(len(change.SerializeToString()) for change in cache.flush())
    return Cost(cache.stats.evaluations - before, time.process_time() - start, sent_bytes)


def measure(workload: str, node_count: int, pod_count: int) -> Json:
    nodes = [make_node(index) for index in range(node_count)]
    specs = WORKLOADS[workload](random.Random(0), pod_count)
    pods = [demands_of(msgspec.convert({"spec": spec}, Pod)).filters for spec in specs]
    cache: PredicateCache[NodeView] = PredicateCache()
    class_ids: list[int] = []

    def set_nodes(views: Sequence[NodeView]) -> None:
        for view in views:
            cache.set_node(view.name, view)

    def first_sight() -> None:
        set_nodes(nodes)
        class_ids.extend(map(cache.acquire, pods))

    costs = {"cache": cached(cache, first_sight)}
    nodes = [make_node(index) for index in range(node_count)]
    costs["then a heartbeat from each node"] = cached(cache, lambda: set_nodes(nodes))
    moved = [replace(n, labels=n.labels | {"size": "size-7"}) for n in nodes[:RELABELLED_NODES]]
    nodes[: len(moved)] = moved
    costs[f"then {len(moved)} nodes relabelled"] = cached(cache, lambda: set_nodes(moved))

    step = max(1, len(pods) // UNCACHED_PODS)
    sample = pods[::step]
    for title, stop_early in ("no cache", False), ("no cache, stopping at a refusal", True):
        cost, answers = uncached(sample, nodes, len(pods) / len(sample), stop_early=stop_early)
        costs[title] = cost
        for class_id, row in zip(class_ids[::step], answers, strict=True):
            if row != [cache.verdict(class_id, node.name) for node in nodes]:
                sys.exit(f"{workload}: the cache is wrong about class {class_id}")
    return {
        "nodes": len(nodes),
        "pods": len(pods),
        "uncached_pods": len(sample),
        "classes": cache.stats.misses,
        "filters": len({filter_ for filters in pods for filter_ in filters}),
        "costs": {title: asdict(cost) for title, cost in costs.items()},
    }


def print_result(workload: str, result: Json) -> None:
    sizes = ", ".join(f"{result[key]:,} {key}" for key in ("nodes", "pods", "classes", "filters"))
    print(f"{workload}: {sizes}")
    print(f"  {'':<34}{'evaluations':>13}{'CPU s':>9}{'bytes sent':>12}")
    for title, cost in result["costs"].items():
        sent = "" if cost["sent_bytes"] is None else f"{cost['sent_bytes']:>12,}"
        print(f"  {title:<34}{cost['evaluations']:>13,}{cost['cpu_s']:>9.3f}{sent}")
    print(f"  The rows without a cache are scaled up from {result['uncached_pods']} pods.\n")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cache", description=__doc__)
    add = parser.add_argument
    add("--scale", type=float, default=1.0, metavar="F", help="multiply nodes and pods by F")
    add("--json", action="store_true", help="print only JSON on standard output")
    arguments = parser.parse_args()
    if not 0.01 <= arguments.scale <= 10:
        parser.error("--scale must be from 0.01 to 10")
    return arguments


def main() -> None:
    arguments = _arguments()
    sizes = round(NODES * arguments.scale), round(PODS * arguments.scale)
    results = {workload: measure(workload, *sizes) for workload in WORKLOADS}
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    for workload, result in results.items():
        print_result(workload, result)


if __name__ == "__main__":
    main()
