"""Packing that keeps what is left of each node usable for the kinds of ask that come.

A node's room has a worth, and an ask goes where it takes the least of that. docs/packing.md has the
reasoning. Costs follow from the outlook and the node alone, so no cache has a say in a decision.
"""

from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from corral_core.messages import DeviceRequest
from corral_core.objects.devices.device_columns import Numbers
from corral_core.objects.nodes.columns import Columns, Rows
from corral_core.objects.packing.ask_mix import HOST, AskMix, Kind, host_need
from corral_core.objects.packing.device_reach import Reach, States, is_intricate, size_of
from corral_core.objects.packing.worth import Prospect, Worth, prices
from corral_core.objects.resource import Shape

_KINDS = 128  # In an outlook.
_INTRICATE_KINDS = 16  # Of those. Each needs a search for every state.
_SIZED_MODELS = 32
_LEAST_INTERVAL = 64  # Asks between outlooks, once there have been that many.
_MOST_PROGRESS = 16  # That one ask makes towards the next outlook, whatever its count.
_SPARE_STATES = 2**16


class _Saved(msgspec.Struct):
    kinds: list[Kind] = []
    outlook: list[Prospect] = []
    seen: int = 0
    due: int = 0


class Fragmentation:
    def __init__(self, columns: Callable[[], Columns]) -> None:
        self._columns = columns
        self._states = States()
        self._mix = AskMix([])
        self._seen = self._due = 0
        self._adopt([])

    def note(self, shape: Shape, count: int) -> None:
        """So many more of the shape have been asked for."""
        if shape.devices is None or shape.required_node:
            return
        self._mix.note(shape.devices, host_need(shape), count)
        self._seen += min(count, _MOST_PROGRESS)
        if self._seen >= self._due:
            # It takes a look at every node, so a larger cluster has one less often.
            columns = self._columns()
            self._due = self._seen + min(self._seen, max(_LEAST_INTERVAL, len(columns.nodes) // 2))
            self._mix.fade()
            self._adopt(self._look_ahead(columns))

    def has_outlook(self) -> bool:
        return self._worth is not None

    def costs(self, shape: Shape, columns: Columns, rows: Rows) -> Numbers | None:
        """For nodes that can take the shape in their free room. The lowest wins."""
        if len(self._states.nodes) > 4 * len(columns.nodes) + _SPARE_STATES:
            self._states = States()
            self._adopt(self._outlook)
        if (worth := self._worth) is None:
            return None
        request, need = shape.devices, host_need(shape)

        def work_out(rows: Rows) -> Numbers:
            before = after = self._numbers(columns, None, rows)
            if request:
                after = self._numbers(columns, request, rows)
            free = np.array([columns.free(name)[rows] for name in HOST])
            return worth.lost(before, after, free, need)

        return columns.devices("free").remembered((worth.token, request, need), work_out, rows)

    def save(self) -> dict[str, Any]:
        saved = _Saved(list(self._mix.kinds.values()), self._outlook, self._seen, self._due)
        return dict(msgspec.to_builtins(saved))

    def load(self, record: dict[str, Any]) -> None:
        saved = msgspec.convert(record, _Saved)
        self._mix, self._seen, self._due = AskMix(saved.kinds), saved.seen, saved.due
        self._adopt(saved.outlook)

    def _adopt(self, outlook: list[Prospect]) -> None:
        self._outlook = outlook
        self._worth = Worth(outlook, self._states) if outlook else None

    def _numbers(self, columns: Columns, request: DeviceRequest | None, rows: Rows) -> Rows:
        """Of the state that each node is in once it has met the request."""
        question = self._states.after if request else self._states.now
        return columns.devices("free").answers(request, question, rows).astype(np.intp)

    def _look_ahead(self, columns: Columns) -> list[Prospect]:
        kinds = self._mix.commonest(_KINDS)
        too_many = [kind for kind in kinds if is_intricate(kind.request)][_INTRICATE_KINDS:]
        kinds = [kind for kind in kinds if kind not in too_many]
        numbers = self._numbers(columns, None, columns.schedulable.nonzero()[0])
        reach = Reach([kind.request for kind in kinds], self._states)
        models = list(dict.fromkeys(node.layout.model for node in columns.nodes))[:_SIZED_MODELS]
        return [
            Prospect(kind, size_of(kind.request, models), price)
            for kind, price in zip(kinds, prices(kinds, reach, self._states, numbers), strict=True)
        ]
