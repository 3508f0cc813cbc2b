"""What an unbound claim could get on a node: a free volume, or a new one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace

from sortedcontainers import SortedDict, SortedList

from corral_k8s.predicates.selectors import Selector, all_hold, compile_selector
from corral_k8s.volumes.objects import Claim, PersistentVolume, StorageCapacity, StorageClass
from corral_k8s.volumes.places import (
    NOWHERE,
    Place,
    Reach,
    admits,
    capacity_place,
    provisioning_place,
    volume_place,
)
from corral_k8s.volumes.store import Store


@dataclass(frozen=True, slots=True)
class Wish:
    """All that matters of an unbound claim and its class."""

    storage_class: str
    size: int
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str
    selector: Selector
    # Where the class can make a volume, and whether its driver must report capacity there.
    provisioning: Place
    needs_capacity: bool

    def could_hold(self, volume: PersistentVolume) -> bool:
        """All that is asked of a volume that already names the claim."""
        return (
            volume.storage_class == self.storage_class
            and volume.size >= self.size
            and volume.spec.volume_mode == self.volume_mode
            and volume.spec.volume_attributes_class_name == self.attributes_class
            and volume.metadata.deletion_timestamp is None
        )

    def suits(self, volume: PersistentVolume) -> bool:
        return (
            self.could_hold(volume)
            and self.access_modes.issubset(volume.spec.access_modes)
            and all_hold(self.selector, volume.metadata.labels)
        )


class Pool:
    """The free volumes and the reported capacity, shelved by class and place."""

    def __init__(self, store: Store) -> None:
        self.reach = Reach()
        # Called when a volume becomes or stops being free, while its place is still known.
        self.on_volume: Callable[[PersistentVolume, Place], None] = lambda volume, place: None
        self.on_capacity: Callable[[StorageCapacity | None, StorageCapacity | None], None]
        self.on_capacity = lambda old, new: None
        self._store = store
        self._dependencies = store.dependencies
        self._free: dict[str, PersistentVolume] = {}
        self._free_counts: Counter[str] = Counter()
        self._reserved: Counter[str] = Counter()
        self._shelves: dict[tuple[str, Place], SortedList[tuple[int, str]]] = {}
        self._capacities: dict[tuple[str, Place], dict[str, StorageCapacity]] = {}
        # Class -> size -> how many volumes have it, free or not.
        self._sizes: dict[str, SortedDict[int, int]] = {}
        store.volumes.on_change = self._volume_changed
        store.capacities.on_change = self._capacity_changed

    def wish(self, claim: Claim, storage_class: StorageClass) -> Wish:
        spec = claim.spec
        driver = self._store.drivers.get(storage_class.provisioner)
        return Wish(
            storage_class=claim.storage_class,
            size=claim.size,
            access_modes=frozenset(spec.access_modes),
            volume_mode=spec.volume_mode,
            attributes_class=spec.volume_attributes_class_name,
            selector=compile_selector(spec.selector) if spec.selector else frozenset(),
            provisioning=provisioning_place(storage_class),
            needs_capacity=driver is not None and driver.spec.storage_capacity,
        )

    def pooled(self, wish: Wish) -> Wish | None:
        """The wish as it competes with others, or None if only the class's topology matters.

        Where nothing is provisioned, a request is as good as the next size that a volume has.
        """
        if wish.provisioning != NOWHERE:
            self._dependencies.read("any free", wish.storage_class)
            return wish if wish.needs_capacity or self._free_counts[wish.storage_class] else None
        self._dependencies.read("sizes", wish.storage_class)
        sizes = self._sizes.get(wish.storage_class)
        size = next(sizes.irange(wish.size), None) if sizes else None
        return None if size is None else replace(wish, size=size)

    def can_provision(self, wish: Wish, node: str) -> bool:
        labels = self.reach.labels.get(node)
        if labels is None or not admits(wish.provisioning, labels):
            return False
        return not wish.needs_capacity or any(
            capacity.covers(wish.size)
            for place in self.reach.places_at(node)
            for capacity in self._capacities.get((wish.storage_class, place), {}).values()
        )

    def choose(self, wishes: Sequence[Wish], node: str, taken: set[str]) -> list[str] | Wish:
        """For each wish in turn the smallest free volume, or "" to provision one.

        Adds the volumes to `taken`. Returns the first wish that gets neither, if there is one.
        """
        names = []
        for wish in wishes:
            offers = (next(self.offers(wish, at, taken), None) for at in self.reach.places_at(node))
            _, name = min(filter(None, offers), default=(0, ""))
            if name:
                taken.add(name)
            elif not self.can_provision(wish, node):
                return wish
            names.append(name)
        return names

    def offers(self, wish: Wish, place: Place, taken: Container[str]) -> Iterator[tuple[int, str]]:
        """The size and name of each free volume in the place that suits, smallest first."""
        shelf = self._shelves.get((wish.storage_class, place))
        for size, name in shelf.irange((wish.size, "")) if shelf else ():
            if name not in taken and wish.suits(self._free[name]):
                yield size, name

    def reserve(self, name: str) -> None:
        self._reserved[name] += 1
        self._reshelve(name)

    def unreserve(self, name: str) -> None:
        self._reserved[name] -= 1
        if not self._reserved[name]:
            del self._reserved[name]
            self._reshelve(name)

    def _volume_changed(self, old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        # New before old, so that an update does not seem to remove a size and bring it back.
        for volume, step in ((new, 1), (old, -1)):
            if volume is not None:
                self._count_size(volume, step)
        if volume := new or old:
            self._reshelve(volume.key)

    def _count_size(self, volume: PersistentVolume, step: int) -> None:
        sizes = self._sizes.setdefault(volume.storage_class, SortedDict())
        before = sizes.get(volume.size, 0)
        sizes[volume.size] = before + step
        if not before + step:
            del sizes[volume.size]
        if not sizes:
            del self._sizes[volume.storage_class]
        if not before or not before + step:
            self._dependencies.touch("sizes", volume.storage_class)

    def _reshelve(self, name: str) -> None:
        if old := self._free.pop(name, None):
            shelf_key = (old.storage_class, place := volume_place(old))
            self._shelves[shelf_key].remove((old.size, name))
            if not self._shelves[shelf_key]:
                del self._shelves[shelf_key]
            self._count_free(old, place, -1)
            self.reach.release(place)
        new = self._store.volumes.get(name)
        if new is not None and new.free and name not in self._reserved:
            shelf_key = (new.storage_class, place := volume_place(new))
            self._shelves.setdefault(shelf_key, SortedList()).add((new.size, name))
            self._free[name] = new
            self.reach.acquire(place)
            self._count_free(new, place, 1)

    def _count_free(self, volume: PersistentVolume, place: Place, step: int) -> None:
        before = self._free_counts.pop(volume.storage_class, 0)
        if before + step:
            self._free_counts[volume.storage_class] = before + step
        if not before or not before + step:
            self._dependencies.touch("any free", volume.storage_class)
        self.on_volume(volume, place)

    def _capacity_changed(self, old: StorageCapacity | None, new: StorageCapacity | None) -> None:
        if old is not None:
            shelf_key = (old.storage_class_name, capacity_place(old))
            del self._capacities[shelf_key][old.key]
            if not self._capacities[shelf_key]:
                del self._capacities[shelf_key]
            self._dependencies.touch("capacities", old.storage_class_name)
        if new is not None:
            shelf_key = (new.storage_class_name, capacity_place(new))
            self._capacities.setdefault(shelf_key, {})[new.key] = new
            self.reach.acquire(capacity_place(new))
            self._dependencies.touch("capacities", new.storage_class_name)
        self.on_capacity(old, new)
        if old is not None:
            self.reach.release(capacity_place(old))
