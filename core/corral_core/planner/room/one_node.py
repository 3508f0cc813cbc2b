"""Who has to leave one node for a shape to fit there."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from corral_core.messages import Allocation, DeviceRequest, Grouping
from corral_core.objects.devices.layouts import Layout
from corral_core.objects.node import Node
from corral_core.objects.resource import Shape, Totals, add
from corral_core.planner.room.costs import BY_COST, Leaver, price
from corral_core.planner.trial import Trial

_MAX_CLUSTERS = 32
_MAX_RUNGS = 256


class Rung(NamedTuple):
    """Those who have to leave a node, after those of its earlier rungs, for `gain` more members."""

    node: Node
    leavers: list[Leaver]
    gain: int


def make_up(short: Totals, candidates: Sequence[Leaver]) -> list[Leaver] | None:
    """The first that free these amounts, less those that later ones make needless."""
    short, chosen, lacks = short.copy(), [], len(short)
    for leaver in candidates:
        if helps(leaver[1], short):
            chosen.append(leaver)
            for name, amount in leaver[1].amounts:
                if name in short:
                    lacks -= 0 < short[name] <= amount
                    short[name] -= amount
            if not lacks:
                break
    else:
        return None
    for index in range(len(chosen) - 2, -1, -1) if min(short.values()) < 0 else ():
        amounts = chosen[index][1].amounts
        for name, amount in amounts:
            if name in short and short[name] + amount > 0:
                break
        else:
            del chosen[index]
            for name, amount in amounts:
                if name in short:
                    short[name] += amount
    return chosen


def helps(allocation: Allocation, short: dict[str, int]) -> bool:
    for name, amount in allocation.amounts:  # noqa: SIM110 (a generator is three times slower)
        if amount and short.get(name, 0) > 0:
            return True
    return False


def make_way(
    trial: Trial, shape: Shape, node: Node, room: Totals, candidates: Sequence[Leaver]
) -> list[Leaver] | None:
    """The same where sums alone do not tell. Candidates come with the cheapest first."""
    if node.takes(shape, room):
        return []
    if (best := _fewest(trial, shape, node, room, candidates)) is None:
        return None
    if not shape.devices or len(best) in (1, len(candidates)):
        return best
    # The cheapest may be scattered, where one dearer victim would free a ring or a slice.
    used = [{use.device_id for use in a.seat.devices} if a.seat else set() for _, a in candidates]
    clusters = _clusters(shape.devices, node.layout)
    for apart in dict.fromkeys(tuple([ids.isdisjoint(each) for each in used]) for ids in clusters):
        if list(apart) != sorted(apart):  # Or it is the order that has been tried.
            ordered = [candidates[at] for at in sorted(range(len(apart)), key=apart.__getitem__)]
            best = min(best, _fewest(trial, shape, node, room, ordered) or best, key=price)
    return best


def ladder(
    trial: Trial, shapes: Mapping[Shape, int], node: Node, candidates: list[Leaver]
) -> list[Rung]:
    """For up to so many of each shape. Those that need nobody to leave have no rung."""
    room, rungs = dict(node.free), list[Rung]()
    for shape, count in shapes.items():
        for left in reversed(range(min(count, _MAX_RUNGS))):
            if (leavers := make_way(trial, shape, node, room, candidates)) is None:
                break
            if leavers:
                rungs.append(Rung(node, leavers, 0))
                going = {allocation.seq for _, allocation in leavers}
                candidates = [each for each in candidates if each[1].seq not in going]
            if rungs:
                rungs[-1] = Rung(node, rungs[-1].leavers, rungs[-1].gain + 1)
            if left or len(shapes) > 1:
                for _, allocation in leavers:
                    add((room,), allocation.room, 1)
                seat = node.seat(shape.devices, room) if shape.devices else None
                add((room,), shape.need + seat.room if seat else shape.need, -1)
    return rungs


def _fewest(
    trial: Trial, shape: Shape, node: Node, room: Totals, candidates: Sequence[Leaver]
) -> list[Leaver] | None:
    room, need, chosen = dict(room), dict(shape.need), list[Leaver]()
    short = {name: n - room.get(name, 0) for name, n in shape.need}
    for leaver in candidates:
        allocation = leaver[1]
        if (shape.devices and allocation.seat) or helps(allocation, short):
            chosen.append(leaver)
            for name, amount in allocation.room:
                room[name] = room.get(name, 0) + amount
                if name in short:
                    short[name] -= amount
            if node.takes(shape, room):
                break
    else:
        trial.spend(1 + len(chosen))
        return None
    trial.spend(2 * len(chosen))
    needed = chosen[-1:]
    for leaver in sorted(chosen[:-1], key=BY_COST, reverse=True):
        if not _can_stay(leaver[1], shape, node, room, need):
            needed.append(leaver)
    return needed[::-1]


def _can_stay(allocation: Allocation, shape: Shape, node: Node, room: Totals, need: Totals) -> bool:
    """Whether the shape would fit beside it. If so, its room is taken out of `room`."""
    for name, amount in allocation.amounts:
        if name in need and room.get(name, 0) - amount < need[name]:
            return False
    add((room,), allocation.room, -1)
    if allocation.seat and not node.takes(shape, room):
        add((room,), allocation.room, 1)
        return False
    return True


@lru_cache(maxsize=256)
def _clusters(request: DeviceRequest, layout: Layout) -> list[set[str]]:
    """The ids of devices that are of use together: a group's or, for a slice, one device's."""
    found: dict[tuple[str, str], set[str]] = {}
    for alternative in request.alternatives:
        selections = alternative.selections
        levels = {each.level for each in selections if each.grouping is not Grouping.ANY}
        levels |= {match.level for match in alternative.matches}
        for device in layout.devices:
            groups = [pair for pair in device.groups if pair[0] in levels]
            for group in groups or [("", device.id)]:
                found.setdefault(group, set()).add(device.id)
    return list(found.values())[:_MAX_CLUSTERS]
