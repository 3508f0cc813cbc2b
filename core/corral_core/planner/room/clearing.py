"""Evicting on a trial."""

from collections.abc import Iterable, Sequence

import numpy as np

from corral_core.messages import Allocation
from corral_core.objects.ask import NO_SHAPE
from corral_core.objects.hold import FREED, MINIMUM, Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Mask
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Shape
from corral_core.planner import packing
from corral_core.planner.members import Members
from corral_core.planner.room.costs import Leaver
from corral_core.planner.room.supply import Supply
from corral_core.planner.room.victims import GUARANTEES, MIN_RUN_TIMES, Victim, Victims
from corral_core.planner.trial import Trial

REJECTS_PER_STEP = 8
# The supply takes about a step for every two nodes, and is not worth it for a short search.
_NODES_PER_STEP = 2
_SHORT_STEPS = 1000


def patience(node_count: int) -> int:
    """The steps that a search of so many nodes may waste before it asks which are `hopeful`."""
    return max(_SHORT_STEPS, node_count // _NODES_PER_STEP)


def evictors_right(now_ns: int, leaf: Queue | None, members: Members, own: Hold | None) -> Right:
    """It passes what is held for blocked jobs, since those can preempt or outbid it in turn.

    They will not start now, so their run-time limit lets them pass nothing but maintenance.
    """
    right = Right(NO_SHAPE, now_ns, own)
    right.by_rank, right.urgent = False, True
    if (limit_ns := members.total.limit_ns) and leaf:
        right.later_end_ns = now_ns + leaf.settings.preemption_timeout_ns + limit_ns
    return right


class Clearing:
    """A trial on which work is evicted, and work that is leaving already counts as gone."""

    def __init__(self, partition: Partition, trial: Trial, rule: Victims, right: Right) -> None:
        self.partition = partition
        self.trial = trial
        self.rule = rule
        self.right = right
        self._opened: dict[Node, bool] = {}
        self._candidates: dict[Node, list[Leaver]] = {}

    def open(self, node: Node) -> bool:
        """False if it is promised to work that has the better right. No undoing closes it."""
        if node not in self._opened:
            mark = self.trial.mark()
            if node.kept:
                self.trial.open(node, self.right)
            if node.leaving:
                going = self.partition.departures.by_seq
                records = [going[seq] for seq in node.allocations if seq in going]
                self.trial.evict(
                    node, [r.allocation for r in records if r.deadline_ns and not r.stuck]
                )
            self.trial.let_stand(mark)
            self._opened[node] = not node.holds or all(
                claim.purpose in (FREED, MINIMUM) or self.right.passes(claim, node)
                for claim in node.holds
            )
        return self._opened[node]

    def open_for(self, members: Members, only: Sequence[Node] = ()) -> None:
        """Opens the nodes that have to be open before any search, or before one of `only` some."""
        nodes, going = self.partition.nodes, self.partition.departures.by_seq.values()
        for node in only:
            self.trial.open(node, self.right)
        if not only:
            packing.open_held(self.trial, nodes, members, self.right)
        for leaving in going if members.vetoes or members.in_sets else ():
            if leaving.allocation.memberships:  # No rule may count on it, wherever it is.
                self.open(nodes.by_id[leaving.allocation.node_id])
        if members.in_sets:
            rows = self._roomy(members).nonzero()[0].tolist()
            self.trial.budget += 2 * len(rows)
            for node in map(nodes.columns().nodes.__getitem__, rows):
                self.open(node)

    def _roomy(self, members: Members) -> Mask:
        """The nodes that may take a member once they are open, with no more victims."""
        columns = self.partition.nodes.columns()
        found = np.zeros(len(columns.nodes), bool)
        among = members.possible_nodes()
        for shape in members.shapes:
            enough, awaited = among.copy(), np.zeros(len(among), bool)
            for name, amount in shape.need:
                coming = columns.leaving(name)
                enough &= columns.unused(name) + coming >= amount
                awaited |= coming > 0
            found |= enough & (awaited | columns.held)
        return found

    def candidates(self, node: Node) -> list[Leaver]:
        if node not in self._candidates:
            found = self._candidates[node] = self.rule.candidates(
                reversed(node.allocations.values())
            )
            self.trial.spend(len(found) + len(node.allocations) // REJECTS_PER_STEP)
        return self._candidates[node]

    def leavers(self, node: Node) -> list[Leaver]:
        """Those of its candidates that have not been taken."""
        found, gone = self.candidates(node), self.rule.gone
        if gone.isdisjoint(node.allocations):
            return found
        return [each for each in found if each[1].seq not in gone]

    def hopeful(self, shapes: Iterable[Shape], among: Mask) -> Mask:
        """Leaves out nodes on which all that the rule can reach would make room for none."""
        supply = Supply(self.partition, self.rule, among, guarded=True)
        enough: Mask = np.logical_or.reduce([supply.could_take(shape.need) for shape in shapes])
        passed_over = (among & ~enough)[supply.ledger.rows]
        if ripe_ns := supply.ripe_ns(passed_over):
            self.rule.note_wait(ripe_ns, MIN_RUN_TIMES)
        if supply.guarded[passed_over].any():
            self.rule.obstacles.add(GUARANTEES)
        return among & enough

    def take(self, victim: Victim) -> None:
        """Has the rule count it, and evicts it."""
        self.rule.take(victim)
        self.evict([victim])

    def evict(self, victims: list[Victim], sign: int = 1) -> None:
        """On the nodes only. The rule has counted them already."""
        by_node: dict[str, list[Allocation]] = {}
        for victim in victims:
            for allocation in victim.allocations:
                by_node.setdefault(allocation.node_id, []).append(allocation)
        for node_id, allocations in by_node.items():
            node = self.partition.nodes.by_id[node_id]
            self.trial.evict(node, allocations, sign)
