"""A preemption plan in the making, and putting back the victims that it can do without."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter

from msgspec.structs import replace

from corral_core.objects.ask import Ask
from corral_core.objects.node import Node
from corral_core.objects.resource import Totals, summed
from corral_core.planner import packing
from corral_core.planner.members import Members
from corral_core.planner.room.clearing import Clearing
from corral_core.planner.room.victims import Victim
from corral_core.planner.trial import Place, Trial

REPACKED_MEMBERS = 4000  # In all attempts to spare a victim by placing everything anew.
REPACK_STEPS = 5000


class Draft:
    """Its places and victims are on the clearing's trial."""

    def __init__(
        self,
        clearing: Clearing,
        members: Members,
        within_quota: Callable[[], bool],
        repacked: int = REPACKED_MEMBERS,
    ) -> None:
        self.clearing = clearing
        self.places: list[Place] = []
        self.victims: list[Victim] = []
        self._members = members
        self._nodes = clearing.partition.nodes
        self._within_quota = within_quota
        # Worked out when needed: the types that members use on each node, and if one more fits.
        self._on_node: dict[str, tuple[Node, set[str]]] | None = None
        self._spare_room: bool | None = None
        # For members that are alike, moving those that are in a victim's way is as good.
        particular = members.vetoes or members.seated or len(members.shapes) > 1
        self._repacks = repacked and max(1, repacked // members.count) if particular else 0
        self._repacks_for_extras = self._repacks

    def take(self, victim: Victim | None) -> None:
        if victim:
            self.victims.append(victim)
            self.clearing.take(victim)

    def spare(self) -> None:
        """Puts back each victim that the plan can do without, the dearest first."""
        most = self._repacks
        victims = sorted(_whole_gangs(self.victims), key=lambda v: -v.allocations[0].seq)
        victims.sort(key=attrgetter("cost"))
        needed = [v for v in reversed(victims) if not self._stays(v, repack=False)]
        needed = [part for v in needed for part in (self._extras_of(v) if v.whole else (v,))]
        needed[:most] = [v for v in needed[:most] if not self._stays(v, repack=True)]
        self.victims = needed

    def _extras_of(self, whole: Victim) -> list[Victim]:
        """Later victims may have made it enough to take members beyond the gang's minimum."""
        clearing, app, places = self.clearing, whole.app, self.places
        if not app.quorum or app.quorum.missing(len(whole.allocations) - 1, app.roles or {}):
            return [whole]
        if app.placeholders and not app.placeholders.begun:
            return [whole]
        mark, kept, extras = clearing.trial.mark(), list[Victim](), list[Victim]()
        for each in sorted(whole.allocations, key=lambda a: (sum(dict(a.amounts).values()), a.seq)):
            part = Victim(app, [each], each.amounts, whole.cost)
            stays = self._stays(part, repack=False)
            if not stays and self._repacks_for_extras:
                self._repacks_for_extras -= 1
                stays = self._stays(part, repack=True)
            (kept if stays else extras).append(part)
        roles = Counter(part.allocations[0].traits.task_group for part in kept)
        if kept and not app.quorum.missing(len(kept), roles):
            return extras
        clearing.trial.undo_to(mark)
        for part in kept:
            clearing.rule.take(part)
        self.places, self._on_node, self._spare_room = places, None, None
        return [whole]

    def _stays(self, victim: Victim, *, repack: bool) -> bool:
        clearing, members = self.clearing, self._members
        trial, rule = clearing.trial, clearing.rule
        if not repack and members.vetoes and any(a.memberships for a in victim.allocations):
            return False
        crowded = self._crowded(victim)
        if (
            not repack
            and crowded
            and (members.vetoes or members.in_sets or not self._has_spare_room())
        ):
            return False
        rule.take(victim, -1)
        mark, trial.budget = trial.mark(), 2 * members.count + len(victim.allocations)
        if self._within_quota():
            clearing.evict([victim], -1)
            if self.repack(REPACK_STEPS) if repack else self._move_from(trial, crowded):
                self._spare_room = None
                return True
        trial.undo_to(mark)
        rule.take(victim)
        return False

    def _crowded(self, victim: Victim) -> list[Node]:
        """The members' nodes that could not take it back."""
        if self._on_node is None:
            self._on_node = {}
            for ask, node, seat in self.clearing.trial.seated(self.places):
                used = ask.shape.need + seat.room if seat else ask.shape.need
                self._on_node.setdefault(node.id, (node, set()))[1].update(dict(used))
        if len(victim.allocations) == 1:  # The same as below, for what thousands may be.
            allocation = victim.allocations[0]
            if known := self._on_node.get(allocation.node_id):
                node, types = known
                for name, amount in allocation.room if allocation.seat else allocation.amounts:
                    if amount and name in types and amount > node.free.get(name, 0):
                        return [node]
            return []
        back: dict[str, Totals] = {}
        for allocation in victim.allocations:
            if allocation.node_id in self._on_node:
                totals = back.setdefault(allocation.node_id, {})
                for name, amount in allocation.room:
                    totals[name] = totals.get(name, 0) + amount
        crowded = []
        for node_id, totals in back.items():
            node, types = self._on_node[node_id]
            for name, amount in totals.items():
                if amount and amount > node.free.get(name, 0) and name in types:
                    crowded.append(node)
                    break
        return crowded

    def _has_spare_room(self) -> bool:
        if self._spare_room is None:
            self._spare_room = any(map(self._nodes.find, self._members.shapes))
        return self._spare_room

    def _move_from(self, trial: Trial, crowded: list[Node]) -> bool:
        """Finds other nodes for as many members as these no longer have room for."""
        places, moved = list(self.places) if crowded else [], []
        for index, (ask, node) in enumerate(places):
            if node in crowded and any(
                node.free.get(name, 0) < 0 for name in self._uses(ask, node)
            ):
                trial.place(ask, node, -1)
                moved.append(index)
        for index in moved:
            ask = places[index][0]
            if (other := self._nodes.find(ask.shape)) is None:
                return False
            trial.place(ask, other)
            places[index] = ask, other
        if moved:
            self.places, self._on_node = places, None
        return True

    def _uses(self, ask: Ask, node: Node) -> Iterable[str]:
        assert self._on_node
        return self._on_node[node.id][1] if ask.shape.devices else dict(ask.shape.need)

    def repack(self, steps: int) -> bool:
        """Places the members anew: as before if that still works, or else by a search."""
        trial = self.clearing.trial
        nodes, start, trial.budget = self._nodes, trial.mark(), len(self.places)
        for ask, node in self.places:
            trial.place(ask, node, -1)
        mark, trial.budget = trial.mark(), steps
        whole = len(self.places) == self._members.count and not self._members.in_sets
        if (whole and packing.place_as_planned(trial, nodes, self.places)) or packing.pack(
            trial, nodes, self._members, near=[node for _, node in self.places]
        ):
            self.places, self._on_node = trial.places(mark), None
            return True
        trial.undo_to(start)
        return False


def _whole_gangs(victims: list[Victim]) -> list[Victim]:
    """Extras that were taken from a gang before the rest of it cannot stay on alone."""
    wholes = {victim.app: victim for victim in victims if victim.whole}
    if not wholes:
        return victims
    apart = [victim for victim in victims if victim.app not in wholes]
    for extra in [victim for victim in victims if victim.app in wholes and not victim.whole]:
        whole = wholes[extra.app]
        wholes[extra.app] = replace(
            whole,
            allocations=whole.allocations + extra.allocations,
            amounts=summed(whole.amounts, extra.amounts),
        )
    return [*apart, *wholes.values()]
