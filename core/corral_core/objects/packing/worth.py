"""What the room on a node is worth to the asks that are expected, in thousandths of a device."""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from corral_core.objects.devices.device_columns import Numbers
from corral_core.objects.nodes.columns import Rows
from corral_core.objects.packing.ask_mix import HOST, Kind
from corral_core.objects.packing.device_reach import Reach, States

# A kind's price stops rising once it can use less than this part of all that is free.
_SCARCEST = 0.02
# Devices that are left without CPU or memory lose their worth, and this much of their size on top:
# work that had taken them would at least have run.
_STRANDING = 0.5
# The rest of a device that is in use keeps this much of its worth to kinds that no longer fit,
# since what goes there leaves another device to them. Without that, a share would take any gap
# rather than begin a device, however badly it filled the gap.
_RELIEF = 0.65
_FEW_TAKERS = 0.02  # With only this part of the asks fitting in that rest, it keeps half as much.
# The part of its devices that a node can keep busy, by its CPU or memory over what the mean mix
# needs for them. The mix that one node gets may well need 1.4 times more, or less.
_COVER = (0.0, 1 / 1.4, 1.0, 1.4)
_BUSY = (0.0, 0.735, 0.929, 1.0)
_BATCH = 256  # States at a time, which bounds the memory.


class Prospect(Struct):
    kind: Kind
    size: float
    price: float  # Of the room that it can use.


def prices(kinds: Sequence[Kind], reach: Reach, states: States, numbers: Rows) -> list[float]:
    """Each kind's part of the asks, over the part of the nodes' free devices that it can use."""
    supply, free = np.zeros(len(kinds), np.int64), 0
    nodes = np.bincount(numbers)
    for batch in _batches(nodes.nonzero()[0].tolist()):
        supply += nodes[batch] @ reach.usable(batch)
        for number in batch:
            free += int(nodes[number]) * sum(states.amounts[at] for at in states.members[number])
    total = sum(kind.asks for kind in kinds)
    return [
        kind.asks / total / (usable / max(1, free) + _SCARCEST)
        for kind, usable in zip(kinds, supply.tolist(), strict=True)
    ]


class Worth:
    def __init__(self, outlook: Sequence[Prospect], states: States) -> None:
        self.token = object()  # Stands for it in caches, which then do not keep it alive.
        self._states = states
        self._reach = Reach([each.kind.request for each in outlook], states)
        self._demand = np.array([each.kind.asks * each.size for each in outlook])
        hosts = np.array([each.kind.host for each in outlook]).T
        asks = np.array([each.kind.asks for each in outlook])
        self._factors = np.array([[each.price for each in outlook], self._demand, *(hosts * asks)])
        self._parts = asks / asks.sum()
        self._single_prices = self._factors[0] * (self._reach.fewest == 1)
        # By state: its worth given ample CPU and memory, how much of it the mix can fill, and what
        # that needs of each of HOST. NaN until asked.
        self._table: Numbers = np.zeros((2 + len(HOST), 0))

    def lost(
        self, before: Rows, after: Rows, free: NDArray[np.int64], need: tuple[int, ...]
    ) -> Numbers:
        """What each node loses as its devices go from one state to another, and `need` goes."""
        rows = self._rows(np.concatenate((before, after)))
        room = np.concatenate((free, free - np.array(need)[:, None]), axis=1)
        # Adding one makes a node that has none of something do for a mix that needs none.
        cover = ((np.maximum(room, 0) + 1) / rows[2:]).min(axis=0)
        busy = np.interp(cover, _COVER, _BUSY)
        worth = rows[0] * busy - _STRANDING * rows[1] * (1 - busy)
        lost: Numbers = np.rint((worth[: len(before)] - worth[len(before) :]) * 100)
        # Other things being equal, work keeps off nodes whose devices are of use.
        return lost + 0.5 * (rows[0, : len(before)] > 0)

    def _rows(self, numbers: Rows) -> Numbers:
        if self._table.shape[1] < len(self._states.nodes):
            more = np.full((len(self._table), len(self._states.nodes)), np.nan)
            self._table = np.concatenate((self._table, more), axis=1)
        missing = numbers[np.isnan(self._table[0, numbers])]
        for batch in _batches(list(set(missing.tolist()))):
            usable = self._reach.usable(batch)
            # Not a matrix product, whose rounding depends on the size of the batch.
            sums = (self._factors[:, None] * usable).sum(axis=2)
            sums[0] += self._relief(batch)
            sums[1:] /= ((usable > 0) * self._demand).sum(axis=1) + 1e-9
            sums[2:] += 1e-9
            self._table[:, batch] = sums
        return self._table[:, numbers]

    def _relief(self, numbers: list[int]) -> Numbers:
        """By state, what its devices are worth to the kinds that they have too little left for."""
        states = self._states
        devices, firsts = states.devices_of(numbers)
        fit = self._reach.by_device(devices) > 0
        fitted = self._reach.by_device([states.unused[at] for at in devices]) > 0
        shut_out = ((fitted & ~fit) * self._single_prices).sum(axis=1)
        takers = (fit * self._parts).sum(axis=1)
        each = shut_out * takers / (takers + _FEW_TAKERS) * [states.amounts[at] for at in devices]
        return _RELIEF * np.add.reduceat(each, firsts)


def _batches(numbers: list[int]) -> Iterator[list[int]]:
    return (numbers[at : at + _BATCH] for at in range(0, len(numbers), _BATCH))
