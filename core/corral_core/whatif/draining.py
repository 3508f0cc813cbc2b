"""Taking nodes away from a copy, and asking again for what ran on them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from corral_core.config.model import SECOND_NS
from corral_core.intake.checks import InvalidInputError, check_at_most, quote
from corral_core.intake.predicates import MAX_SELECTORS
from corral_core.messages import (
    CREATED_TAG,
    STARTED_TAG,
    Allocation,
    Alternative,
    ChangeNode,
    Constraints,
    DeviceRequest,
    Disruption,
    Input,
    NodeAction,
    Part,
    PutAsk,
    Rank,
    Seat,
    Selection,
    Selector,
    SelectorKind,
)
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.planner.reasons import explain
from corral_core.planner.refusals import Reason
from corral_core.planner.room.costs import unsaved_ns

MAX_SELECTOR_LENGTH = 2**20
_WORD = r"[^\s,=!()]+"
_TERM = re.compile(
    rf"(?:(!)\s*)?({_WORD})(?:\s*(==?|!=)\s*([^,=!()]*)|\s+(in|notin)\s*\(([^()]*)\))?\s*(?:,\s*|$)",
    re.IGNORECASE,
)


def parse_selector(text: str) -> list[Selector]:
    """As kubectl spells it."""
    check_at_most("the length of the selector", len(text), MAX_SELECTOR_LENGTH)
    text, at, found = text.strip(), 0, []
    while at < len(text):
        term = _TERM.match(text, at)
        if not term or (term[1] and (term[3] or term[5])):
            raise InvalidInputError(
                f"the selector cannot be read from {quote(text[at:])}; expected node ids, or"
                " KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY or !KEY, with commas"
                " between"
            )
        at = term.end()
        if operator := term[3] or term[5]:
            wanted = operator.lower() not in ("!=", "notin")
            values = sorted({value.strip() for value in (term[4] or term[6] or "").split(",")})
            kind = SelectorKind.IN_SET if wanted else SelectorKind.NOT_IN_SET
            found.append(Selector(kind, term[2], tuple(values)))
        else:
            kind = SelectorKind.NOT_EXISTS_KEY if term[1] else SelectorKind.EXISTS_KEY
            found.append(Selector(kind, term[2]))
    return found


def selected(partitions: list[Partition], terms: list[Selector]) -> list[list[Node]]:
    """In each partition. A bare word is a node's id if there is such a node, and else a label."""
    words = {term.key for term in terms if term.kind is SelectorKind.EXISTS_KEY}
    ids = {word for word in words if any(word in p.nodes.by_id for p in partitions)}
    terms = [term for term in terms if term.values or term.key not in ids]
    check_at_most("the number of terms that are no node's id", len(terms), MAX_SELECTORS)
    every = [list(partition.nodes.by_id.values()) for partition in partitions]
    for word in sorted(words - ids):
        if not any(word in node.attributes for nodes in every for node in nodes):
            raise InvalidInputError(f"no node has the id or the label {quote(word)}")
    found = [
        [
            node
            for node in nodes
            if (not ids or node.id in ids)
            and all(term.passes(node.attributes.get(term.key)) for term in terms)
        ]
        for nodes in every
    ]
    if not any(found):
        raise InvalidInputError("no node matches the selector")
    return found


@dataclass(slots=True)
class Displaced:
    """One application. The fields mean what they do in corral.v1.Displaced."""

    keys: list[str] = field(default_factory=list)
    asked_again: set[str] = field(default_factory=set)  # With those of a gang released whole.
    lost_work: dict[str, float] = field(default_factory=dict)
    gang_broken: bool = False
    constraints_unknown: bool = False
    restarted: int = 0
    reason: Reason | None = None


def on_nodes(partition: Partition, node_ids: Iterable[str]) -> Iterator[Allocation]:
    """Leaving out what is on its way out anyway."""
    for id in node_ids:
        for seq, allocation in partition.nodes.by_id[id].allocations.items():
            if seq not in partition.departures.by_seq:
                yield allocation


def is_node_bound(allocation: Allocation) -> bool:
    return not allocation.app_id or allocation.traits.pinned()


class Draining:
    def __init__(self, partition: Partition, node_ids: list[str]) -> None:
        self.displaced: dict[str, Displaced] = {}
        self._partition = partition
        self._node_ids = node_ids
        self._begun_ns = partition.now_ns

    def begin(self) -> list[Input]:
        partition = self._partition
        inputs: list[Input] = [
            ChangeNode(partition.name, id, NodeAction.REMOVE) for id in self._node_ids
        ]
        lost = [each for each in on_nodes(partition, self._node_ids) if not is_node_bound(each)]
        for allocation in sorted(lost, key=lambda each: each.seq):
            if allocation.app_id not in self.displaced:
                self.displaced[allocation.app_id] = Displaced()
            self.displaced[allocation.app_id].keys.append(allocation.key)
            inputs += self.ask_again(allocation)
        return inputs

    def note_broken_gangs(self) -> None:
        for id, displaced in self.displaced.items():
            app = self._partition.apps.get(id)
            displaced.gang_broken = bool(app and app.gang)

    def is_released_whole(self, victim: Allocation) -> bool:
        """Whether it belongs to a gang that the drain broke, and that has no member left."""
        displaced = self.displaced.get(victim.app_id)
        app = self._partition.apps[victim.app_id]
        return bool(displaced and displaced.gang_broken and not app.allocations)

    def ask_again(self, old: Allocation) -> list[Input]:
        """As its controller would, but only once."""
        partition, displaced = self._partition, self.displaced[old.app_id]
        if old.key in displaced.asked_again or old.traits.pinned():
            return []
        displaced.asked_again.add(old.key)
        seconds = 0 if old.traits.placeholder else unsaved_ns(old, self._begun_ns) / SECOND_NS
        for name, amount in old.amounts if seconds > 0 else ():
            displaced.lost_work[name] = displaced.lost_work.get(name, 0) + amount * seconds
        own, seat, traits = old.constraints or Constraints(), old.seat, old.traits
        if own.class_id and own.class_id not in partition.nodes.filters.classes:
            own, displaced.constraints_unknown = replace(own, class_id=0), True
        if seat and seat.set_name is not None and not own.topology:
            displaced.constraints_unknown = True
        if old.constraints or old.memberships or seat:
            memberships = tuple(each for each in old.memberships if each[0] >= 0)
            own = replace(own, memberships=memberships, devices=own.devices or _like(seat))
        traits = replace(
            traits,
            tags={k: v for k, v in traits.tags.items() if k not in (CREATED_TAG, STARTED_TAG)},
            disruption=traits.disruption and Disruption(traits.disruption.budgets),
            rank=Rank(seat.rank) if seat and seat.rank is not None else None,
        )
        where = None if own == Constraints() else own
        again = PutAsk(partition.name, old.app_id, old.key, old.amounts, old.priority, "", traits)
        return [replace(again, constraints=where)]

    def finish(self) -> None:
        partition = self._partition
        known: dict[Shape, Reason | None] = {}
        for id, displaced in self.displaced.items():
            if app := partition.apps.get(id):
                displaced.restarted = sum(key in app.allocations for key in displaced.keys)
                waiting = (ask for key in displaced.keys if (ask := app.asks.get(key)))
                if ask := next(waiting, None):
                    displaced.reason = explain(partition, app, ask, known)


def _like(seat: Seat | None) -> DeviceRequest | None:
    """For work that was reported as running: as many devices, or the same slices of them."""
    slices = Counter(use.slice for use in seat.devices) if seat else {}
    selections = tuple(
        Selection(count, slice=tuple(Part(name, amount) for name, amount in parts))
        for parts, count in slices.items()
    )
    return DeviceRequest((Alternative(selections),)) if selections else None
