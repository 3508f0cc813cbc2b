"""Sums of resources, and the shapes that asks share."""

from collections.abc import Iterable, Mapping
from weakref import WeakValueDictionary, ref

from msgspec.structs import replace

from corral_core.messages import Amounts, Constraints, RuleKind, Strategy

# A running sum. A missing type is 0, and zeros are not kept.
Totals = dict[str, int]


def add(targets: Iterable[Totals], amounts: Iterable[tuple[str, int]], times: int) -> None:
    """Adds `times` the amounts to each of the targets."""
    for name, amount in amounts:
        amount *= times
        for totals in targets:
            if name not in totals:
                if amount:
                    totals[name] = amount
            elif value := totals[name] + amount:
                totals[name] = value
            else:
                del totals[name]


def total(counts: Iterable[tuple["Shape", int]]) -> Totals:
    totals: Totals = {}
    for shape, count in counts:
        for name, amount in shape.need:
            totals[name] = totals.get(name, 0) + amount * count
    return totals


def times(amounts: Amounts, count: int) -> Amounts:
    return amounts if count == 1 else tuple([(name, amount * count) for name, amount in amounts])


def summed(*parts: Iterable[tuple[str, int]]) -> Amounts:
    totals: Totals = {}
    for part in parts:
        add((totals,), part, 1)
    return tuple(sorted(totals.items()))


def lacking(need: Iterable[tuple[str, int]], room: Mapping[str, int]) -> Amounts:
    """The part of the need that the room does not cover."""
    return tuple([(name, left) for name, n in need if (left := n - room.get(name, 0)) > 0])


def slots(need: Amounts, room: Mapping[str, int]) -> int:
    """How many times the need fits."""
    fewest = 0
    for name, amount in need:
        if (count := room.get(name, 0) // amount) <= 0:
            return 0
        if not fewest or count < fewest:
            fewest = count
    return fewest


def fits(need: Amounts, room: Mapping[str, int]) -> bool:
    for name, amount in need:  # noqa: SIM110 (a generator is three times slower)
        if amount > room.get(name, 0):
            return False
    return True


class Shape:
    """All that decides where something fits. Equal asks share one, and compare by identity."""

    __slots__ = (
        "__weakref__", "_bare", "amounts", "checked", "constraints", "devices", "filtered",
        "limit_ns", "memberships", "need", "plain", "required_node", "seated", "too_big_at",
        "topology", "weight",
    )  # fmt: skip

    def __init__(
        self,
        amounts: Amounts,
        required_node: str = "",
        constraints: Constraints | None = None,
        limit_ns: int = 0,
    ) -> None:
        self.amounts = amounts
        # Asking for none of a type fits even where that type is overdrawn.
        self.need = amounts
        self.weight = 0  # The sum of the amounts.
        for _, amount in amounts:
            self.weight += amount
            if not amount:
                self.need = tuple(pair for pair in self.need if pair[1])
        self.required_node = required_node
        self.limit_ns = limit_ns  # How long it may run. 0 if that is not known.
        self.constraints = constraints
        self.memberships = constraints.memberships if constraints else ()
        self.devices = constraints.devices if constraints else None
        self.topology = constraints.topology if constraints else None
        self.seated = bool(self.devices or self.topology)  # Its allocations have seats.
        # The constraints again, unless they rule out no node and prefer none, devices apart.
        picky = constraints and (
            constraints.class_id or constraints.selectors or constraints.rules or self.topology
        )
        self.filtered = constraints if picky else None
        self.plain = not (picky or required_node or self.devices)  # It wants nothing but room.
        self._bare: Shape | None = None
        self.checked = False  # Intake has found it valid, and need not look again.
        # When it was last found too large to hold any node, in NodeCollection.openings.
        self.too_big_at = -1

    def bare(self) -> "Shape":
        """Without its topology, for when that is seen to for the whole set."""
        if self._bare is None and self.constraints and self.topology:
            constraints = replace(self.constraints, topology=None)
            self._bare = Shape(self.amounts, self.required_node, constraints, self.limit_ns)
        return self._bare or self

    def arranged(self) -> bool:
        """Whether its set's strategy must choose its node, even when it is placed by itself."""
        return self.topology is not None and self.topology.strategy is not Strategy.TIGHTEST

    @property
    def class_id(self) -> int:
        return self.filtered.class_id if self.filtered else 0

    def is_ruled(self) -> bool:
        """Whether work on one node can keep it off another, by its groups or marks."""
        return self.filtered is not None and (self.has_vetoes() or self.arranged())

    def has_vetoes(self) -> bool:
        """Whether other placements can rule out a node that has room for it."""
        rules = self.filtered.rules if self.filtered else ()
        return bool(rules) and any(rule.kind is not RuleKind.PREFER for rule in rules)


class GangShape(Shape):
    """A number of equal members, taken together."""

    __slots__ = ("count", "member")

    def __init__(self, member: Shape, count: int) -> None:
        super().__init__(times(member.need, count), limit_ns=member.limit_ns)
        self.member = member
        self.count = count


_Key = tuple[Amounts, str, Constraints | None, int]


class _Known(ref[Shape]):
    __slots__ = ("key",)
    key: _Key


class Shapes:
    """Interns shapes for as long as something refers to them."""

    def __init__(self) -> None:
        # A WeakValueDictionary is too slow for asks that all differ.
        self.known: dict[_Key, _Known] = {}
        self._last_key: object = None
        self._last: Shape | None = None
        self._gangs: WeakValueDictionary[tuple[Shape, int], GangShape] = WeakValueDictionary()

    def of(
        self,
        amounts: Amounts,
        required_node: str = "",
        constraints: Constraints | None = None,
        limit_ns: int = 0,
    ) -> Shape:
        key = amounts, required_node, constraints, limit_ns
        if key != self._last_key:  # Asks come in runs.
            known = self.known.get(key)
            self._last_key, self._last = key, known() if known else None
        if self._last is None:
            self._last = Shape(amounts, required_node, constraints, limit_ns)
            known = self.known[key] = _Known(self._last, self._forget)
            known.key = key
        return self._last

    def _forget(self, gone: _Known) -> None:
        if self.known.get(gone.key) is gone:
            del self.known[gone.key]

    def gang_of(self, member: Shape, count: int) -> GangShape:
        shape = self._gangs.get((member, count))
        if shape is None:
            shape = self._gangs[member, count] = GangShape(member, count)
        return shape
