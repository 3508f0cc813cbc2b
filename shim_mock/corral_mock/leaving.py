"""Allocations that the core has released, and that still take room until that is confirmed."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from corral_mock.entries import Name, Spec
from corral_mock.outcome import Release


class Departure(Struct, frozen=True):
    release: Release
    node: str
    spec: Spec

    @property
    def preempted(self) -> bool:
        return self.release.cause == "PREEMPTED_BY_SCHEDULER"


class Leaving:
    """A key may be used again at once, so several attempts can be leaving under one name."""

    def __init__(self, on_end: Callable[[Name, Departure], None]) -> None:
        self._on_end = on_end
        # Of each name's oldest attempt.
        self.releases: dict[Name, Release] = {}
        self._attempts: dict[str, dict[str, list[Departure]]] = {}

    def __len__(self) -> int:
        return len(self.releases)

    def __iter__(self) -> Iterator[tuple[Name, Departure]]:
        for name in self.releases:
            for departure in self._attempts[name[0]][name[1]]:
                yield name, departure

    def names(self, application: str = "") -> list[Name]:
        if application:
            return [(application, key) for key in self._attempts.get(application, ())]
        return list(self.releases)

    def add(self, name: Name, departure: Departure) -> None:
        self._attempts.setdefault(name[0], {}).setdefault(name[1], []).append(departure)
        self.releases.setdefault(name, departure.release)

    def oldest(self, name: Name) -> Departure | None:
        return self._attempts[name[0]][name[1]][0] if name in self.releases else None

    def take_oldest(self, name: Name, *, ended: bool = True) -> Departure | None:
        if (oldest := self.oldest(name)) is None:
            return None
        self._remove(name, oldest)
        if ended:
            self._on_end(name, oldest)
        return oldest

    def drop_of(self, application: str) -> None:
        for key, attempts in self._attempts.pop(application, {}).items():
            del self.releases[application, key]
            for departure in attempts:
                self._on_end((application, key), departure)

    def drop_on(self, node: str) -> list[Name]:
        gone = [(name, departure) for name, departure in self if departure.node == node]
        for name, departure in gone:
            self._remove(name, departure)
            self._on_end(name, departure)
        return [name for name, _ in gone]

    def _remove(self, name: Name, departure: Departure) -> None:
        by_key = self._attempts[name[0]]
        attempts = by_key[name[1]]
        attempts.remove(departure)
        if attempts:
            self.releases[name] = attempts[0].release
            return
        del self.releases[name], by_key[name[1]]
        if not by_key:
            del self._attempts[name[0]]
