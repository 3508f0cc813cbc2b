"""How much of what a node's devices have left is of use to each of some requests.

Amounts are in thousandths of a device. A device has as much left as of its scarcest part.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, chain
from math import inf

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from corral_core.messages import Alternative, Device, DeviceRequest, Grouping, Selection
from corral_core.objects.devices.device_columns import Numbers
from corral_core.objects.devices.device_fit import best_fit
from corral_core.objects.devices.layouts import SHARES, Left, Model

WHOLE = 1000
_MAX_SELECTIONS = 8  # Of one request, that are looked at device by device.


class States:
    """Numbers for the states that devices are in or would be in: a node's together, and singly."""

    def __init__(self) -> None:
        self.nodes: list[tuple[Model, Left]] = []
        self.members: list[list[int]] = []  # Each of those as its devices' numbers.
        self.devices: list[tuple[Model, Left]] = []
        self.amounts: list[int] = []  # What each of those has left.
        self.unused: list[int] = []  # And the number that it would have with nothing on it.
        self._node_numbers: dict[tuple[Model, Left], int] = {}
        self._device_numbers: dict[tuple[Model, Left], int] = {}
        self._device(_alone(Device("")), (0,))  # Number 0 is of no use to anything.

    def now(self, request: DeviceRequest | None, model: Model, left: Left) -> int:
        state = model, left
        number = self._node_numbers.setdefault(state, len(self.nodes))
        if number == len(self.nodes):
            self.nodes.append(state)
            members = [self._device(alone, left[part]) for alone, part in _split(model)]
            self.members.append(members or [0])
        return number

    def after(self, request: DeviceRequest, model: Model, left: Left) -> int:
        fit = best_fit(request, model, left)
        return self.now(None, model, fit.after if fit else left)

    def devices_of(self, numbers: Sequence[int]) -> tuple[list[int], list[int]]:
        """Those of all these states in one list, and where each state's begin."""
        members = [self.members[number] for number in numbers]
        return list(chain.from_iterable(members)), [0, *accumulate(map(len, members[:-1]))]

    def _device(self, alone: Model, left: Left) -> int:
        number = self._device_numbers.setdefault((alone, left), len(self.devices))
        if number == len(self.devices):
            self.devices.append((alone, left))
            parts = (WHOLE * n // of for n, of in zip(left, _full(alone), strict=True) if of)
            self.amounts.append(max(0, min(parts)))
            self.unused.append(number)
            self.unused[number] = self._device(alone, _full(alone))
        return number


class Reach:
    def __init__(self, requests: Sequence[DeviceRequest], states: States) -> None:
        self._requests = requests
        self._states = states
        each = [_selections(request) for request in requests]
        self._selections = list(chain.from_iterable(each))
        self._firsts = [0, *accumulate(map(len, each[:-1]))]
        self.fewest = np.array([_fewest_devices(request) for request in requests])
        # For the others it is enough to count devices.
        self._intricate = [at for at, request in enumerate(requests) if is_intricate(request)]
        self._needs: dict[Model, Numbers] = {}
        self._usable: NDArray[np.int32] = np.zeros((0, len(requests)), np.int32)
        self._known = 0

    def usable(self, numbers: Sequence[int]) -> NDArray[np.int32]:
        """By state and request. Nothing where the request as a whole does not fit."""
        devices, firsts = self._states.devices_of(numbers)
        each = self.by_device(devices)
        total: NDArray[np.int32] = np.add.reduceat(each, firsts, dtype=np.int32)
        total *= np.add.reduceat(each > 0, firsts, dtype=np.int32) >= self.fewest
        for at in self._intricate:
            for row in total[:, at].nonzero()[0].tolist():
                if best_fit(self._requests[at], *self._states.nodes[numbers[row]]) is None:
                    total[row, at] = 0
        return total

    def by_device(self, devices: list[int]) -> NDArray[np.int32]:
        """By device and request: what the device has left, if that is enough for its part."""
        if self._known < len(self._states.devices):
            self._catch_up()
        return self._usable[devices]

    def _catch_up(self) -> None:
        devices, amounts = self._states.devices, self._states.amounts
        if len(devices) > len(self._usable):
            self._usable = np.resize(self._usable, (2 * len(devices), len(self._requests)))
        by_model: dict[Model, list[int]] = {}
        for number in range(self._known, len(devices)):
            by_model.setdefault(devices[number][0], []).append(number)
        for alone, numbers in by_model.items():
            if alone not in self._needs:
                self._needs[alone] = np.array([_need(each, alone) for each in self._selections])
            left = np.array([devices[number][1] for number in numbers])
            takes = (left[:, None] >= self._needs[alone]).all(axis=2)
            some = np.logical_or.reduceat(takes, self._firsts, axis=1)
            self._usable[numbers] = some * np.array([[amounts[number]] for number in numbers])
        self._known = len(devices)


def is_intricate(request: DeviceRequest) -> bool:
    first, *others = request.alternatives
    selection, *more = first.selections
    plain = selection.grouping is Grouping.ANY and not selection.all
    return bool(others or more or first.matches or not plain)


def size_of(request: DeviceRequest, models: Sequence[Model]) -> float:
    """How much it takes: the mean over those of the models that it fits."""
    sizes = [size for model in models if (size := _size_on(request, model))]
    return sum(sizes) / len(sizes) if sizes else WHOLE


@lru_cache(maxsize=2**13)
def _size_on(request: DeviceRequest, model: Model) -> float:
    fit = best_fit(request, model, _full(model))
    size = 0.0
    for alone, part in _split(model) if fit else ():
        left = zip(fit.after[part] if fit else (), _full(alone), strict=True)
        size += WHOLE * max(1 - n / of for n, of in left if of)
    return size


def _selections(request: DeviceRequest) -> list[Selection]:
    found = dict.fromkeys(each for way in request.alternatives for each in way.selections)
    return list(found)[:_MAX_SELECTIONS]


def _fewest_devices(request: DeviceRequest) -> int:
    return 1 if is_intricate(request) else request.alternatives[0].selections[0].count


@lru_cache(maxsize=2**14)
def _need(selection: Selection, alone: Model) -> tuple[float, ...]:
    """What the selection takes of each of the device's totals. Infinite if it cannot use it."""
    one = replace(selection, count=1, all=False, grouping=Grouping.ANY)
    full = _full(alone)
    fit = best_fit(DeviceRequest((Alternative((one,)),)), alone, full)
    if fit is None:
        return (inf,) * len(full)
    return tuple([had - left for had, left in zip(full, fit.after, strict=True)])


@lru_cache(maxsize=4096)
def _split(model: Model) -> list[tuple[Model, slice]]:
    """Each device as a model of its own, and where its totals are."""
    return [
        (_alone(replace(device, groups=())), slice(at[""], at[""] + len(at)))
        for device, at in zip(model.devices, model.positions, strict=True)
    ]


@lru_cache(maxsize=4096)
def _alone(device: Device) -> Model:
    return Model((device,))


@lru_cache(maxsize=4096)
def _full(model: Model) -> Left:
    return tuple([n for each in model.devices for _, n in (("", SHARES), *each.capacity)])
