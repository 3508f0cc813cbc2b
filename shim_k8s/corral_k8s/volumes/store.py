"""The storage objects as last seen, and who has read which.

Every read is recorded against the reader that made it, so a change invalidates exactly the answers
that were built on it, and no event handler repeats a filter's logic.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from corral_k8s.volumes.objects import (
    Claim,
    CsiDriver,
    CsiNode,
    PersistentVolume,
    StorageCapacity,
    StorageClass,
    Stored,
    VolumeAttachment,
)

T = TypeVar("T", bound=Stored)
K = TypeVar("K")
V = TypeVar("V")

# A kind of fact and its name, such as ("claim", "default/data").
Fact = tuple[str, str]


def unlist(index: dict[K, set[V]], key: K, value: V) -> None:
    """Take a value out of an index, leaving no empty set behind."""
    values = index.get(key)
    if values is not None:
        values.discard(value)
        if not values:
            del index[key]


class Reader(Protocol):
    def invalidate(self) -> None:
        """Something that it read has changed. Must not read or record."""


class Dependencies:
    def __init__(self) -> None:
        self._readers: dict[Fact, set[Reader]] = {}
        self._facts: dict[Reader, tuple[Fact, ...]] = {}
        self._reading: set[Fact] | None = None

    @contextmanager
    def recording(self, reader: Reader) -> Iterator[None]:
        """What the block reads replaces what the reader read before. It must not await."""
        facts: set[Fact] = set()
        outer, self._reading = self._reading, facts
        try:
            yield
        finally:
            self._reading = outer
            self.drop(reader)
            self._facts[reader] = tuple(facts)
            for fact in facts:
                self._readers.setdefault(fact, set()).add(reader)

    def read(self, kind: str, name: str) -> None:
        if self._reading is not None:
            self._reading.add((kind, name))

    def touch(self, kind: str, name: str) -> None:
        for reader in self._readers.get((kind, name), ()):
            reader.invalidate()

    def drop(self, reader: Reader) -> None:
        for fact in self._facts.pop(reader, ()):
            unlist(self._readers, fact, reader)


class Table(Generic[T]):
    """The objects of one kind, by name, and by one other key if `index` gives one."""

    def __init__(
        self, kind: str, dependencies: Dependencies, index: Callable[[T], str] = lambda _: ""
    ) -> None:
        self.kind = kind
        # Called with the old and the new object, after a change.
        self.on_change: Callable[[T | None, T | None], None] = lambda old, new: None
        self._dependencies = dependencies
        self._index = index
        self._index_kind = f"{kind} index"
        self._objects: dict[str, T] = {}
        self._keys: dict[str, str] = {}
        self._indexed: dict[str, set[str]] = {}

    def get(self, key: str) -> T | None:
        self._dependencies.read(self.kind, key)
        return self._objects.get(key)

    def find(self, indexed: str) -> list[T]:
        self._dependencies.read(self._index_kind, indexed)
        return [self._objects[key] for key in sorted(self._indexed.get(indexed, ()))]

    def put(self, new: T) -> None:
        self._replace(new.key, new)

    def delete(self, uid: str) -> None:
        if uid in self._keys:
            self._replace(self._keys[uid], None)

    def _replace(self, key: str, new: T | None) -> None:
        old = self._objects.pop(key, None)
        if old is not None:
            self._keys.pop(old.metadata.uid, None)
            if indexed := self._index(old):
                unlist(self._indexed, indexed, key)
                self._dependencies.touch(self._index_kind, indexed)
        if new is not None:
            self._objects[key] = new
            self._keys[new.metadata.uid] = key
            if indexed := self._index(new):
                self._indexed.setdefault(indexed, set()).add(key)
                self._dependencies.touch(self._index_kind, indexed)
        self._dependencies.touch(self.kind, key)
        self.on_change(old, new)


class Store:
    def __init__(self) -> None:
        self.dependencies = shared = Dependencies()
        self.claims = Table[Claim]("claim", shared)
        self.volumes = Table[PersistentVolume]("volume", shared, lambda each: each.claim_key)
        self.classes = Table[StorageClass]("class", shared)
        self.csi_nodes = Table[CsiNode]("CSI node", shared)
        self.drivers = Table[CsiDriver]("driver", shared)
        self.capacities = Table[StorageCapacity]("capacity", shared)
        self.attachments = Table[VolumeAttachment](
            "attachment", shared, lambda each: each.spec.node_name
        )
