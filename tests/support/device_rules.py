"""Which devices meet a request: the rules of devices.proto, and a search of every combination.

A room is a Counter of what a node has left. It has the core's names and units for devices, so that
the two can be compared.
"""

from collections import Counter
from itertools import combinations

from corral_core.messages import DeviceState, Grouping

SHARES = 2**20  # A slice takes one, and the whole device all.
MOST_DEVICES = 8  # For which every combination is tried.


def name_of(device_id, part=""):
    return f"\0{device_id}\0{part}"


def taken_by(uses):
    """`uses` has a device id and a slice for each device."""
    room = Counter()
    for device_id, parts in uses:
        room[name_of(device_id)] += 1 if parts else SHARES
        room.update({name_of(device_id, part): amount for part, amount in parts})
    return +room


def offered(devices):
    room = Counter()
    for device in devices:
        if device.state is DeviceState.AVAILABLE:
            room[name_of(device.id)] = SHARES
            room.update({name_of(device.id, part): amount for part, amount in device.capacity})
    return room


def slice_of(selection, device):
    capacity = dict(device.capacity)
    return tuple(
        sorted(
            (part.name, part.amount + capacity.get(part.name, 0) * part.thousandths // 1000)
            for part in selection.slice
        )
    )


def group_of(device, level):
    return dict(device.groups).get(level)


def suits(selection, device):
    return (
        device.state is DeviceState.AVAILABLE
        and set(selection.tags) <= set(device.tags)
        and not set(selection.excluded_tags) & set(device.tags)
        and (selection.grouping is Grouping.ANY or group_of(device, selection.level) is not None)
    )


def count_of(selection, devices):
    return max(1, len(_tagged(selection, devices))) if selection.all else selection.count


def well_grouped(selection, devices, chosen):
    sizes = Counter(group_of(device, selection.level) for device in _tagged(selection, devices))
    del sizes[None]
    got = Counter(group_of(device, selection.level) for device in chosen)
    match selection.grouping:
        case Grouping.ONE_GROUP:
            return len(got) == 1
        case Grouping.WHOLE_GROUPS:
            return sum(count < sizes[group] for group, count in got.items()) <= 1
        case Grouping.BALANCED:
            return len({got[group] for group in sizes}) == 1
    return True


def well_matched(alternative, chosen):
    """`chosen` has the devices of each selection, or of the first few."""
    for match in alternative.matches:
        groups = {
            group_of(device, match.level)
            for position, devices in enumerate(chosen)
            if not match.selections or position in match.selections
            for device in devices
        }
        if None in groups or len(groups) > 1:
            return False
    return True


def ways(request, devices, room):
    """Each way to meet the first alternative that can be met: its position, and what it takes."""
    for position, alternative in enumerate(request.alternatives):
        found = False
        for taken in _ways(alternative, devices, room, [], Counter()):
            found = True
            yield position, taken
        if found:
            return


def sure_slots(request, devices, room, most):
    """How many times it fits, up to `most`. Where one choice could spoil the next, at most once."""
    (first, *others), *alternatives = (each.selections for each in request.alternatives)
    plain = first.count == 1 or not (first.slice or first.grouping is Grouping.WHOLE_GROUPS)
    if len(devices) > MOST_DEVICES:
        return 0
    if others or alternatives or request.alternatives[0].matches or not plain:
        most = min(most, 1)
    room = room.copy()
    for count in range(most):
        if (way := next(ways(request, devices, room), None)) is None:
            return count
        room.subtract(way[1])
    return most


def _tagged(selection, devices):
    return [device for device in devices if set(selection.tags) <= set(device.tags)]


def _ways(alternative, devices, room, chosen, taken):
    if len(chosen) == len(alternative.selections):
        yield taken
        return
    selection, free = alternative.selections[len(chosen)], {}
    for device in devices:
        if suits(selection, device):
            need = taken_by([(device.id, slice_of(selection, device))])
            if all(taken[name] + amount <= room[name] for name, amount in need.items()):
                free[device] = need
    for more in combinations(free, count_of(selection, devices)):
        if well_grouped(selection, devices, more) and well_matched(alternative, [*chosen, more]):
            after = sum((free[device] for device in more), taken)
            yield from _ways(alternative, devices, room, [*chosen, more], after)
