"""The outlook for members with devices or a topology. Sums do not tell when those fit, so the work
that runs is made to end on a trial."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from corral_core.messages import Allocation, Amounts
from corral_core.objects.endings import Ending
from corral_core.objects.hold import Hold, Right
from corral_core.objects.holds import claimed
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Mask
from corral_core.objects.partition import Partition
from corral_core.objects.resource import fits
from corral_core.planner.members import Members
from corral_core.planner.outlook.answer import Needs, Promise
from corral_core.planner.outlook.coming import Coming
from corral_core.planner.room.costs import NO_COST, Cost, Leaver
from corral_core.planner.room.one_node import Rung
from corral_core.planner.room.sets import Clearance, climb
from corral_core.planner.trial import OverBudgetError, Trial

_ROAMING_MEMBERS = 64  # For more, looking for better nodes after every release costs too much.
_STEPS = 200_000
_STEPS_PER_MEMBER = 400
_COST_PER_STEP = 8  # A step on the trial takes as long as so many of a plan by sums.
_WAIT: Cost = (*NO_COST[:5], 1.0)  # Each allocation that has to end counts the same.


class OnTrial:
    def __init__(
        self, partition: Partition, members: Members, right: Right, holdable: Mask, own: Mask
    ) -> None:
        self.steps = len(holdable) // 16
        self.cut_short = False
        self._partition = partition
        self._right = right
        self._holdable = holdable
        self._own = own
        self._count = members.count
        self._budget = _STEPS + _STEPS_PER_MEMBER * members.count
        self._formations = members.formations(partition.nodes, loose_too=True)
        self._useful = holdable & members.possible_nodes()
        # Whether work on other nodes can be in the way, by its groups or marks.
        self._by_groups = members.vetoes or any(each.one_a_node for each in self._formations)

    def timed(self, horizon: int) -> Promise | None:
        if not all(formation.could_ever_fit(self._holdable) for formation in self._formations):
            return None
        found, coming = None, Coming(self._partition, horizon)
        shapes = {shape: None for formation in self._formations for shape in formation.shapes}
        endings = (coming.on_or_in_groups if self._by_groups else coming.on)(self._useful, shapes)
        with Trial(self._partition, self._budget) as trial, suppress(OverBudgetError):
            self._open(trial)
            found = self._earliest(trial, endings)
        self.steps, self.cut_short = self.steps + coming.steps, coming.cut_short
        self._charge(trial)
        return Promise.of(found[1], found[0], self.steps) if found else None

    def untimed(self) -> Needs | None:
        """It moves only to nodes where it has less to wait for, or it might never start."""
        own, hold = self._own & self._holdable, self._right.own
        staying = None
        if hold and own.any():
            if self._count > _ROAMING_MEMBERS and self._is_intact(hold, own):
                return dict(hold.needs)
            staying = self._wait_among(own)
        found = [each for each in (staying, self._wait_among(self._holdable)) if each]
        return min(found, key=lambda each: each[0])[1] if found else None

    def _is_intact(self, hold: Hold, own: Mask) -> bool:
        """Whether its plan stands, and is only waiting for work to end."""
        return (
            bool(hold.planned_ns)
            and not all(fits(need, node.unused()) for node, need in hold.needs.items())
            and all(formation.could_ever_fit(own) for formation in self._formations)
        )

    def _wait_among(self, among: Mask) -> tuple[int, Needs] | None:
        """Also says how many allocations have to end."""
        found = None
        with Trial(self._partition, self._budget) as trial, suppress(OverBudgetError):
            self._open(trial)
            self._end_swaps(trial)
            nodes, waited = self._partition.nodes, _Waited(self._partition, trial)
            for formation in self._formations:
                formation.liking = None
            if all(Clearance(trial, nodes, f, waited).place(among) for f in self._formations):
                found = len(waited.gone), _needs(trial)
        self._charge(trial)
        return found

    def _earliest(self, trial: Trial, endings: Iterator[Ending]) -> tuple[int, Needs] | None:
        partition, formations = self._partition, self._formations
        nodes = partition.nodes.by_id

        def end(ending: Ending) -> None:
            by_node: dict[str, list[Allocation]] = {}
            for each in ending[1]:
                if not (each.traits.tags and each.traits.pinned()):
                    by_node.setdefault(each.node_id, []).append(each)
            for id, allocations in by_node.items():
                trial.evict(nodes[id], allocations)

        def enough() -> bool:
            if len(formations) == 1:
                return formations[0].fits(trial, self._holdable)
            mark = trial.mark()
            placed = all(each.place(trial, among=self._holdable) for each in formations)
            trial.undo_to(mark)
            return placed

        now = [formation.slots("free", self._holdable) for formation in formations]
        last = None if enough() else climb(trial, endings, end, enough)
        if last is None or last[0] <= partition.now_ns:
            return None
        for formation, before in zip(formations, now, strict=True):
            # Room that is busy until the start anyway comes first, which leaves the rest to others.
            busy = formation.slots("free", self._holdable) > before
            formation.liking = 2.0 * busy + self._own
            if not formation.place(trial, among=self._holdable):
                return None
        return last[0], _needs(trial)

    def _open(self, trial: Trial) -> None:
        columns = self._partition.nodes.columns()
        for row in np.flatnonzero(self._useful & columns.held).tolist():
            trial.open(columns.nodes[row], self._right)

    def _end_swaps(self, trial: Trial) -> None:
        """Asks that are taking placeholders' places have room but no allocation to wait for yet."""
        for leaving in self._partition.departures.by_seq.values():
            if swap := leaving.swap:
                placeholder, node = leaving.allocation, self._partition.nodes.by_id[swap.node_id]
                amounts = () if node.id == placeholder.node_id else swap.shape.amounts
                if amounts or (swap.seat and swap.seat.room):
                    booked = replace(placeholder, amounts=amounts, seat=swap.seat, memberships=())
                    trial.evict(node, [booked])

    def _charge(self, trial: Trial) -> None:
        self.steps += _COST_PER_STEP * (8 + self._count + self._budget - trial.budget)


class _Waited:
    """All that runs and is not pinned will end some time."""

    survey_steps = 200

    def __init__(self, partition: Partition, trial: Trial) -> None:
        self._going = partition.departures.by_seq
        self._trial = trial
        self.gone: set[int] = set()
        self._taken: list[list[Allocation]] = []

    def candidates(self, node: Node) -> list[Leaver]:
        going = self._going
        found = [
            (NO_COST if seq in going and not going[seq].stuck else _WAIT, allocation)
            for seq, allocation in node.allocations.items()
            if seq not in self.gone and not allocation.traits.pinned()
        ]
        return sorted(found, key=lambda leaver: leaver[0])

    def take(self, rung: Rung) -> None:
        self._taken.append([allocation for _, allocation in rung.leavers])
        self.gone.update(allocation.seq for allocation in self._taken[-1])
        self._trial.evict(rung.node, self._taken[-1])

    def give_back(self) -> None:
        self.gone.difference_update(allocation.seq for allocation in self._taken.pop())


def _needs(trial: Trial) -> Needs:
    needs: dict[Node, Amounts] = {}
    for ask, node, seat in trial.seated(trial.places()):
        needs[node] = claimed(needs.get(node, ()), ask.shape, 1, node, seat)
    return needs
