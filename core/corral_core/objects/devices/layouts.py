"""A node's devices.

What each has left is kept among the node's other totals, under names that no resource can have. So
holds, evictions and trials deal with devices as they do with any amount.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import repeat

from msgspec.structs import replace

from corral_core.messages import Amounts, Device, DeviceState, DeviceUse, Seat

LOCAL = "\0"
# Every device has this many shares. A slice takes one and the whole device all, so that neither can
# be had beside the other.
SHARES = 2**20

Left = tuple[int, ...]  # What is left of each of a layout's totals, in order.


@lru_cache(maxsize=2**14)  # So that nodes share the strings.
def local_name(device_id: str, part: str = "") -> str:
    """With no part, that of its shares."""
    return f"{LOCAL}{device_id}{LOCAL}{part}"


def local_part(amounts: Iterable[tuple[str, int]]) -> Amounts:
    return tuple([pair for pair in amounts if pair[0][0] == LOCAL])


def resources_of(totals: Mapping[str, int]) -> dict[str, int]:
    return {name: amount for name, amount in totals.items() if name[0] != LOCAL}


def seat_on(uses: tuple[DeviceUse, ...], alternative: int = 0) -> Seat:
    room: dict[str, int] = {}
    for use in uses:
        for part, amount in (("", 1 if use.slice else SHARES), *use.slice):
            name = local_name(use.device_id, part)
            room[name] = room.get(name, 0) + amount
    return Seat(uses, alternative, room=tuple(sorted(pair for pair in room.items() if pair[1])))


class Model:
    """Devices without their ids. Equal ones are the same object, as far as memory allows."""

    __slots__ = ("devices", "positions")

    def __init__(self, devices: tuple[Device, ...]) -> None:
        self.devices = devices
        # For each device, where in a `Left` its parts are. Its shares are under "".
        self.positions: list[dict[str, int]] = []
        start = 0
        for device in devices:
            parts = ["", *(part for part, _ in device.capacity)]
            self.positions.append({part: start + index for index, part in enumerate(parts)})
            start += len(parts)


class Layout:
    __slots__ = ("capacity", "devices", "model", "names", "taken")

    def __init__(self, devices: tuple[Device, ...]) -> None:
        self.devices = devices
        self.model = _model_of(tuple([replace(device, id="") for device in devices]))
        self.names = tuple([name for name, _ in _totals(devices)])
        self.capacity = _totals(each for each in devices if each.state is DeviceState.AVAILABLE)
        self.taken = _totals(each for each in devices if each.state is DeviceState.TAKEN)

    def left(self, room: Mapping[str, int]) -> Left:
        return tuple(map(room.get, self.names, repeat(0)))


def _totals(devices: Iterable[Device]) -> Amounts:
    return tuple(
        (local_name(device.id, part), amount)
        for device in devices
        for part, amount in (("", SHARES), *device.capacity)
    )


_model_of = lru_cache(maxsize=4096)(Model)
layout_of = lru_cache(maxsize=1024)(Layout)
NO_DEVICES = Layout(())
