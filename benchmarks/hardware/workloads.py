"""Each is a part-used cluster, and the asks that are timed on it."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

from benchmarks.workloads import Ask, node_names
from corral_proto import devices, rules, topology

RINGS = ((0, 1, 2, 3), (4, 5, 6, 7))
CHIPS = 8
BEST_FREE = (1, 3, 2, 4)
RANK_WEIGHT = 16
RACK, POD, BLOCK = 12, 48, 16  # In nodes. A pod is four racks, and holds blocks.
_BUSY_SHARE = 0.3
_SPANNED_SHARE = 0.05


class Running(NamedTuple):
    node: int
    chips: tuple[int, ...]
    spans: bool = False  # It is a member of an earlier set that spans racks.


@dataclass(frozen=True)
class Workload:
    nodes: list[str]
    running: list[Running]
    asks: list[Ask]  # With a topology, they are one gang in the order of their ranks.
    constraints: rules.Constraints

    @property
    def topology(self) -> topology.Topology | None:
        return self.constraints.topology if self.constraints.HasField("topology") else None


def attributes(node: int) -> dict[str, str]:
    return {"pod": f"pod-{node // POD}", "rack": f"rack-{node // RACK}", "slot": str(node % RACK)}


def _running(nodes: int) -> list[Running]:
    """Small jobs are scattered over all racks, and a spanning set has half of the first few."""
    rng, spanned = Random(0), round(nodes * _SPANNED_SHARE)
    found = [Running(node, tuple(range(CHIPS)), spans=True) for node in range(0, spanned, 2)]
    for node in rng.sample(range(spanned, nodes), round(nodes * _BUSY_SHARE)):
        found.append(Running(node, tuple(rng.sample(range(CHIPS), rng.choice([1, 2, 4, 8])))))
    return found


def _workload(
    scale: float, asks: list[Ask], selection: devices.Selection, where: topology.Topology | None
) -> Workload:
    nodes = node_names(5000 * scale)
    request = devices.DeviceRequest(alternatives=[devices.Alternative(selections=[selection])])
    constraints = rules.Constraints(devices=request, topology=where)
    return Workload(nodes, _running(len(nodes)), asks, constraints)


def _large_job(scale: float, where: topology.Topology) -> Workload:
    asks = [Ask("gang", f"member-{rank}", gpus=CHIPS) for rank in range(round(1024 * scale))]
    return _workload(scale, asks, devices.Selection(count=CHIPS), where)


def rows(scale: float) -> Workload:
    strategy = topology.Rows(width=RACK, slot="slot")
    return _large_job(scale, topology.Topology(levels=["rack"], rows=strategy))


def sharing(scale: float) -> Workload:
    strategy = topology.Sharing(width=RACK, shared=1, order="slot")
    return _large_job(scale, topology.Topology(levels=["rack"], sharing=strategy))


def blocks(scale: float) -> Workload:
    strategy = topology.Blocks(spares=2)
    return _large_job(scale, topology.Topology(levels=["pod"], chunk=BLOCK, blocks=strategy))


def tightest(scale: float) -> Workload:
    return _large_job(scale, topology.Topology(levels=["pod", "rack"], preferred="rack", chunk=4))


def chips(scale: float) -> Workload:
    asks = [Ask(f"app-{i // 100}", f"chip-{i}", gpus=1) for i in range(round(20_000 * scale))]
    selection = devices.Selection(
        count=1,
        grouping=devices.Selection.ONE_GROUP,
        level="ring",
        best_free=BEST_FREE,
        weights=devices.Weights(rank=RANK_WEIGHT, free=1),
    )
    return _workload(scale, asks, selection, None)


WORKLOADS: dict[str, Callable[[float], Workload]] = {
    make.__name__: make for make in (rows, sharing, blocks, tightest, chips)
}
