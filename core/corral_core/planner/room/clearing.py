"""Evicting on a trial."""

from collections.abc import Sequence

from corral_core.messages import Allocation
from corral_core.objects.hold import FREED, MINIMUM, Right
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.planner.room.costs import Cost, Leaver
from corral_core.planner.room.victims import Victim, Victims
from corral_core.planner.trial import Trial

# While more than so many victims are leaving, many plans are being made, and each does with less.
_RUSH_VICTIMS = 32
_RUSH_HASTE = 8


REJECTS_PER_STEP = 8


class Clearing:
    """A trial on which work is evicted, and work that is leaving already counts as gone."""

    def __init__(self, partition: Partition, trial: Trial, rule: Victims, right: Right) -> None:
        self.partition = partition
        self.trial = trial
        self.rule = rule
        self.right = right
        self.only: Sequence[Node] = ()  # If there are any, no other nodes are offered.
        self.haste = 1  # Surveys are so many times smaller.
        self._opened: dict[Node, bool] = {}
        self._candidates: dict[Node, list[tuple[Cost, int, Allocation]]] = {}

    def hurry_in_a_rush(self) -> None:
        if len(self.partition.departures.by_seq) > _RUSH_VICTIMS:
            self.haste = _RUSH_HASTE

    def open(self, node: Node) -> bool:
        """False if it is promised to work that has the better right."""
        if node not in self._opened:
            self.trial.open(node, self.right)
            if node.leaving:
                going = self.partition.departures.by_seq
                records = [going[seq] for seq in node.allocations if seq in going]
                self.trial.evict(
                    node, [r.allocation for r in records if r.deadline_ns and not r.stuck]
                )
            self._opened[node] = all(
                claim.purpose in (FREED, MINIMUM) or self.right.passes(claim, node)
                for claim in node.holds
            )
        return self._opened[node]

    def candidates(self, node: Node) -> list[tuple[Cost, int, Allocation]]:
        if node not in self._candidates:
            found = self._candidates[node] = self.rule.candidates(node.allocations.values())
            self.trial.spend(len(found) + len(node.allocations) // REJECTS_PER_STEP)
        return self._candidates[node]

    def leavers(self, node: Node) -> list[Leaver]:
        """Those of its candidates that have not been taken."""
        return [(cost, a) for cost, _, a in self.candidates(node) if a.seq not in self.rule.gone]

    def evict(self, victims: list[Victim], sign: int = 1) -> None:
        """On the nodes only. The rule has counted them already."""
        by_node: dict[str, list[Allocation]] = {}
        for victim in victims:
            for allocation in victim.allocations:
                by_node.setdefault(allocation.node_id, []).append(allocation)
        for node_id, allocations in by_node.items():
            node = self.partition.nodes.by_id[node_id]
            self.trial.evict(node, allocations, sign)
