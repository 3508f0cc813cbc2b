"""Sleepers whose rules could be met by a placement elsewhere, which no gate would notice."""

from collections.abc import Iterable, Iterator
from weakref import WeakKeyDictionary

from corral_core.messages import Membership
from corral_core.objects.ask import Gang, Run
from corral_core.objects.constraints.rules import VETOES
from corral_core.objects.hold import Hold

Watcher = Run | Gang | Hold

_HELPED_BY_MORE = [kind for kind, veto in VETOES.items() if veto.eased_by_more]


class Watchers:
    def __init__(self) -> None:
        self._by_group: dict[int, WeakKeyDictionary[Watcher, None]] = {}
        self._tidy_at = 64

    def add(self, entry: Watcher) -> None:
        for group in _awaited(entry):
            if len(self._by_group) >= self._tidy_at:
                self._by_group = {id: left for id, left in self._by_group.items() if left}
                self._tidy_at = 2 * len(self._by_group) + 64
            self._by_group.setdefault(group, WeakKeyDictionary())[entry] = None

    def helped_by(self, memberships: Iterable[Membership]) -> Iterator[Watcher]:
        """Gives them up, so each has to be added again if it is refused again."""
        for group, _ in memberships:
            for entry in list(self._by_group.pop(group, ())):
                if group in _awaited(entry):  # A gang's members may have changed since.
                    yield entry


def _awaited(entry: Watcher) -> list[int]:
    shapes = [shape for shape, _ in entry.app.wanted] if isinstance(entry, Gang) else [entry.shape]
    return [
        rule.group
        for shape in shapes
        if shape.filtered
        for rule in shape.filtered.rules
        if rule.kind in _HELPED_BY_MORE
    ]
