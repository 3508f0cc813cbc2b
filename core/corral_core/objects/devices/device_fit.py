"""Which of a node's devices meet a request. devices.proto has the rules.

The answer depends only on the model and on what is left, so most are remembered.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from corral_core.messages import (
    Alternative,
    Amounts,
    DeviceRequest,
    DeviceState,
    DeviceUse,
    Grouping,
    Seat,
    Selection,
)
from corral_core.objects.devices.layouts import SHARES, Layout, Left, Model, seat_on

SEARCH_STEPS = 2000  # For one alternative on one node. Only several selections need a search.
MANY = 2**20  # As a number of slots: more than anything else will allow.
_COUNTED_SLOTS = 256
_MAX_KINDS = 200


class Fit(Struct, frozen=True, eq=False, gc=False):
    cost: int
    alternative: int
    # The positions of a selection and a device, and the slice.
    picks: tuple[tuple[int, int, Amounts], ...]
    after: Left


@lru_cache(maxsize=2**16)
def best_fit(request: DeviceRequest, model: Model, left: Left) -> Fit | None:
    return next(_fits(request, model, left), None)


@lru_cache(maxsize=2**14)
def slots_for(request: DeviceRequest, model: Model, left: Left) -> int:
    """How many times it fits, one after another."""
    (first, *others) = request.alternatives
    selection = first.selections[0]
    lone = not (others or first.matches) and len(first.selections) == 1 and selection.count == 1
    if lone and selection.grouping is Grouping.ANY:
        takers = _takers(selection, model).values()
        each = (min(left[at] // amount for at, amount in taker.uses) for taker in takers)
        return min(MANY, sum(max(0, count) for count in each))
    for count in range(_COUNTED_SLOTS):
        if (fit := best_fit(request, model, left)) is None:
            return count
        left = fit.after
    return MANY


@lru_cache(maxsize=2**12)
def seat_for(layout: Layout, fit: Fit) -> Seat:
    uses = [DeviceUse(layout.devices[at].id, part, selection) for selection, at, part in fit.picks]
    return seat_on(tuple(uses), fit.alternative)


def _fits(request: DeviceRequest, model: Model, left: Left) -> Iterator[Fit]:
    for index, alternative in enumerate(request.alternatives):
        ways = _Search(alternative, index, model, left).run()
        if first := next(ways, None):
            yield first
            yield from ways
            return


class _Taker(NamedTuple):
    """What one device would give to a selection."""

    slice: Amounts
    uses: tuple[tuple[int, int], ...]  # Positions in a `Left`, and amounts.
    lead: int  # The position of the slice's first part.


@lru_cache(maxsize=2**12)
def _tagged(selection: Selection, model: Model) -> list[int]:
    wanted = set(selection.tags)
    return [index for index, device in enumerate(model.devices) if wanted.issubset(device.tags)]


@lru_cache(maxsize=2**12)
def _takers(selection: Selection, model: Model) -> dict[int, _Taker]:
    """The devices that would do if nothing were on them."""
    found, excluded = {}, set(selection.excluded_tags)
    for index in _tagged(selection, model):
        device, at = model.devices[index], model.positions[index]
        if device.state is DeviceState.UNHEALTHY or not excluded.isdisjoint(device.tags):
            continue
        if selection.grouping is not Grouping.ANY and selection.level not in dict(device.groups):
            continue
        capacity = dict(device.capacity)
        parts = [
            (part.name, part.amount + capacity.get(part.name, 0) * part.thousandths // 1000)
            for part in selection.slice
        ]
        if all(name in capacity for name, amount in parts if amount):
            uses = [(at[name], amount) for name, amount in parts if amount]
            shares = at[""], 1 if parts else SHARES
            lead = at.get(parts[0][0], at[""]) if parts else at[""]
            found[index] = _Taker(tuple(sorted(parts)), (shares, *uses), lead)
    return found


class _Choice(NamedTuple):
    devices: Sequence[int]
    spare: int = 0
    rank: int = 0


class _Search:
    """Selection by selection, the preferred devices first, and back if a later one finds none."""

    def __init__(self, alternative: Alternative, index: int, model: Model, left: Left) -> None:
        self._alternative = alternative
        self._index = index
        self._model = model
        self._left = list(left)
        self._steps = SEARCH_STEPS
        self._picks: list[tuple[int, int, Amounts]] = []
        self._agreed: dict[int, str] = {}  # The group of each match that has one.

    def run(self) -> Iterator[Fit]:
        cost = self._alternative.cost
        for selection in self._alternative.selections:
            free = self._free(selection)
            if len(free) < self._count(selection):
                return
            cost += self._standing_cost(selection, free)
        yield from self._from(0, cost)

    def _from(self, position: int, cost: int) -> Iterator[Fit]:
        selections, left = self._alternative.selections, self._left
        if position == len(selections):
            yield Fit(cost, self._index, tuple(self._picks), tuple(left))
            return
        selection = selections[position]
        takers, weights = _takers(selection, self._model), selection.weights
        for free in self._matching(position, self._free(selection), 0):
            for choice in self._choices(selection, free, last=position == len(selections) - 1):
                self._steps -= 1
                if self._steps < 0:
                    return
                uses = [use for index in choice.devices for use in takers[index].uses]
                for at, amount in uses:
                    left[at] -= amount
                self._picks += [(position, index, takers[index].slice) for index in choice.devices]
                more = weights.spare * choice.spare + weights.rank * choice.rank
                yield from self._from(position + 1, cost + more)
                del self._picks[-len(choice.devices) :]
                for at, amount in uses:
                    left[at] += amount

    def _count(self, selection: Selection) -> int:
        return max(1, len(_tagged(selection, self._model))) if selection.all else selection.count

    def _free(self, selection: Selection) -> list[int]:
        left, free = self._left, []
        takers = _takers(selection, self._model)
        for index, taker in takers.items():
            for at, amount in taker.uses:
                if left[at] < amount:
                    break
            else:
                free.append(index)
        if selection.slice:
            free.sort(key=lambda index: left[takers[index].lead], reverse=selection.spread)
        return free

    def _standing_cost(self, selection: Selection, free: list[int]) -> int:
        """The part that does not depend on which devices are taken."""
        model, weights, left = self._model, selection.weights, self._left
        if not (weights.healthy or weights.free):
            return 0
        tagged, amount = _tagged(selection, model), len(free)
        healthy = sum(model.devices[index].state is not DeviceState.UNHEALTHY for index in tagged)
        if selection.slice:
            lead, places = selection.slice[0].name, (model.positions[index] for index in tagged)
            amount = sum(max(0, left[at[lead]]) for at in places if lead in at and left[at[""]] > 0)
        return weights.healthy * healthy + weights.free * amount

    def _matching(self, position: int, free: list[int], first: int) -> Iterator[list[int]]:
        """The free devices, narrowed in each way that the matches from `first` on allow."""
        for number, match in islice(enumerate(self._alternative.matches), first, None):
            if match.selections and position not in match.selections:
                continue
            groups = self._groups(match.level, free)
            if number in self._agreed:
                free = groups.get(self._agreed[number], [])
                continue
            for self._agreed[number], members in groups.items():
                self._steps -= 1
                if self._steps >= 0:
                    yield from self._matching(position, members, number + 1)
            self._agreed.pop(number, None)
            return
        yield free

    def _groups(self, level: str, devices: Sequence[int]) -> dict[str, list[int]]:
        groups: dict[str, list[int]] = {}
        for index in devices:
            for name, group in self._model.devices[index].groups:
                if name == level:
                    groups.setdefault(group, []).append(index)
        return groups

    def _choices(self, selection: Selection, free: list[int], *, last: bool) -> Iterator[_Choice]:
        count, grouping = self._count(selection), selection.grouping
        if len(free) < count:
            return
        if grouping is Grouping.ANY:
            yield from map(_Choice, self._any_of(free, count))
            return
        whole = self._groups(selection.level, _tagged(selection, self._model))
        found = self._groups(selection.level, free)
        groups = [found.get(name, []) for name in whole]
        if grouping is Grouping.ONE_GROUP:
            for rank, group in _ranked(groups, count, selection.best_free):
                for devices in self._any_of(group, count):
                    yield _Choice(devices, len(group) - count, rank)
            return
        choose, sizes = _ACROSS_GROUPS[grouping], [*map(len, whole.values())]
        if (best := choose(groups, sizes, count)) is None:
            return
        yield best
        # A later selection may need one of those, and others may keep the rule as well.
        for chosen in map(set, () if last else self._any_of(free, count)):
            self._steps -= 1
            if self._steps < 0:
                return
            among = [[index for index in group if index in chosen] for group in groups]
            if chosen != set(best.devices) and (other := choose(among, sizes, count)):
                yield best._replace(devices=other.devices)

    def _any_of(self, free: list[int], count: int) -> Iterator[Sequence[int]]:
        """The first, and then each other choice that would leave something different."""
        yield free[:count]
        kinds: dict[Hashable, list[int]] = {}
        for index in free:
            kinds.setdefault(self._kind(index), []).append(index)
        first = sorted(free[:count])
        for devices in _so_many(list(kinds.values())[:_MAX_KINDS], count):
            if sorted(devices) != first:
                yield devices

    def _kind(self, index: int) -> Hashable:
        """Devices that agree in this are interchangeable."""
        model, alternative = self._model, self._alternative
        device = model.devices[index]
        levels = [each.level for each in alternative.selections]
        levels += [each.level for each in alternative.matches]
        return (
            device.capacity,
            tuple([self._left[at] for at in model.positions[index].values()]),
            tuple([index in _takers(each, model) for each in alternative.selections]),
            tuple([pair for pair in device.groups if pair[0] in levels]),
        )


def _so_many(kinds: list[list[int]], count: int) -> Iterator[list[int]]:
    if not count:
        yield []
        return
    least = max(0, count - sum(map(len, kinds[1:])))
    for here in range(min(count, len(kinds[0])), least - 1, -1) if kinds else ():
        for rest in _so_many(kinds[1:], count - here):
            yield kinds[0][:here] + rest


def _ranked(
    groups: list[list[int]], count: int, best: tuple[int, ...]
) -> list[tuple[int, list[int]]]:
    ranked = [
        (best.index(len(group)) if len(group) in best else len(best), group)
        for group in groups
        if len(group) >= count
    ]
    return sorted(ranked, key=lambda pair: (pair[0], len(pair[1])))


def _whole_groups(groups: list[list[int]], sizes: list[int], count: int) -> _Choice | None:
    devices: list[int] = []
    others = []
    for group, size in zip(groups, sizes, strict=True):
        if len(group) == size <= count - len(devices):
            devices += group
        else:
            others.append((len(group), len(group) == size, group))
    spare, rest = sum(whole for _, whole, _ in others), count - len(devices)
    if not rest:
        return _Choice(devices, spare)
    enough = [each for each in others if each[0] >= rest]
    if not enough:
        return None
    _, broken, group = min(enough, key=lambda each: each[:2])
    return _Choice(devices + group[:rest], spare - broken, broken)


def _balanced(groups: list[list[int]], sizes: list[int], count: int) -> _Choice | None:
    each, odd = divmod(count, len(groups))
    spare = min(map(len, groups)) - each
    if odd or spare < 0:
        return None
    return _Choice([index for group in groups for index in group[:each]], spare)


def _fullest_groups(groups: list[list[int]], sizes: list[int], count: int) -> _Choice | None:
    return _Choice([index for group in sorted(groups, key=len) for index in group][:count])


_ACROSS_GROUPS = {
    Grouping.WHOLE_GROUPS: _whole_groups,
    Grouping.BALANCED: _balanced,
    Grouping.FULLEST_GROUPS: _fullest_groups,
}
