"""What a device request finds on each of many nodes. Nodes in the same state share the answer."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import DeviceRequest
from corral_core.objects.devices.device_fit import best_fit, slots_for
from corral_core.objects.devices.layouts import Left, Model
from corral_core.objects.node import Node

Rows = NDArray[np.intp]
Numbers = NDArray[np.float64]
_Question = Callable[[Any, Model, Left], float]

_MAX_CELLS = 2**23  # In the tables, and again in what is remembered.
_MAX_TABLES = 1024
_SPARE_STATES = 4096


def _cost(request: DeviceRequest, model: Model, left: Left) -> float:
    fit = best_fit(request, model, left)
    return fit.cost if fit else inf


class DeviceColumn:
    """The state of each row's devices in one kind of room. It is made anew when rows move."""

    def __init__(
        self, nodes: Sequence[Node], row: Mapping[str, int], room: Callable[[Node], dict[str, int]]
    ) -> None:
        self.changed = set(nodes)
        self._nodes = nodes
        self._row = row
        self._room = room
        self._column: Rows = np.zeros(len(nodes), np.intp)
        self._states: list[tuple[Model, Left]] = []
        self._numbers: dict[tuple[Model, Left], int] = {}
        self._tables: dict[tuple[Hashable, _Question], Numbers] = {}  # NaN until asked.
        self._clock = 0
        self._changed_at = np.zeros(len(nodes), np.int64)
        self._remembered: dict[Hashable, tuple[int, Numbers]] = {}  # The least recent first.

    def costs(self, request: DeviceRequest, rows: Rows) -> Numbers:
        """Infinite where it does not fit."""
        return self.answers(request, _cost, rows)

    def slots(self, request: DeviceRequest, rows: Rows) -> NDArray[np.int64]:
        return self.answers(request, slots_for, rows).astype(np.int64)

    def remembered(self, key: Hashable, work_out: Callable[[Rows], Numbers], rows: Rows) -> Numbers:
        """For something that depends on more of a node than its devices, until the node changes."""
        self._refresh()
        if key in self._remembered:
            clock, column = self._remembered.pop(key)
            column[self._changed_at > clock] = np.nan
        else:
            column = np.full(len(self._nodes), np.nan)
            if len(self._remembered) >= min(_MAX_TABLES, max(1, _MAX_CELLS // len(column))):
                del self._remembered[next(iter(self._remembered))]
        self._remembered[key] = self._clock, column
        answers = column[rows]
        if len(missing := np.isnan(answers).nonzero()[0]):
            answers[missing] = column[rows[missing]] = work_out(rows[missing])
        return answers

    def answers(self, request: DeviceRequest | None, question: _Question, rows: Rows) -> Numbers:
        self._refresh()
        table = self._tables.get((request, question))
        if table is None or len(table) < len(self._states):
            if len(self._tables) >= min(_MAX_TABLES, _MAX_CELLS // (len(self._states) + 1)):
                self._tables.clear()
            unknown = np.full(len(self._states) + 64, np.nan)
            table = unknown if table is None else np.concatenate((table, unknown))
            self._tables[request, question] = table
        states = self._column[rows]
        answers = table[states]
        if (missing := np.isnan(answers)).any():
            for number in set(states[missing].tolist()):
                table[number] = question(request, *self._states[number])
            answers = table[states]
        return answers

    def _refresh(self) -> None:
        if not self.changed:
            return
        if len(self._states) > 4 * len(self._nodes) + _SPARE_STATES:
            self.changed, self._states, self._numbers, self._tables = set(self._nodes), [], {}, {}
        self._clock += 1
        for node in self.changed:
            state = node.layout.model, node.layout.left(self._room(node))
            number = self._numbers.setdefault(state, len(self._states))
            if number == len(self._states):
                self._states.append(state)
            row = self._row[node.id]
            self._column[row], self._changed_at[row] = number, self._clock
        self.changed.clear()
