"""Where an ask may go: selectors, which become predicate classes, counter rules and hardware."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from corral_proto import pb, rules
from corral_proto.corral.v1.devices_pb2 import DeviceRequest
from corral_proto.corral.v1.topology_pb2 import Topology
from corral_proto.predicates import PASS, PredicateCache, Verdict

Attributes = Mapping[str, str]
# For each attribute, the value or values that will do. Or else selectors that the core judges.
Selector = Mapping[str, str | Collection[str]] | Sequence[rules.LabelSelector]
# Group numbers, or for each of them the items that a member brings.
Memberships = Sequence[int] | Mapping[int, Sequence[str]]


class OneOf(Struct, frozen=True):
    attribute: str
    values: tuple[str, ...]

    def __call__(self, attributes: Attributes) -> Verdict:
        if attributes.get(self.attribute) in self.values:
            return PASS
        return Verdict(f"do not have {self.attribute} {' or '.join(self.values)}")


class Constraints(Struct, frozen=True):
    filters: tuple[OneOf, ...]
    # Without class ids, which are known only when it is sent.
    counters: rules.Constraints

    def write(self, message: rules.Constraints, class_id: int) -> None:
        message.CopyFrom(self.counters)
        message.class_id = class_id
        for rule in message.rules:
            if rule.eligible_class:
                rule.eligible_class = class_id


def constraints(
    selector: Selector | None,
    counter_rules: Sequence[rules.Rule],
    memberships: Memberships,
    devices: DeviceRequest | None = None,
    topology: Topology | None = None,
) -> Constraints | None:
    if not (selector or counter_rules or memberships or devices or topology):
        return None
    wanted, labels = (selector, ()) if isinstance(selector, Mapping) else ({}, selector)
    filters = tuple(
        OneOf(attribute, (values,) if isinstance(values, str) else tuple(sorted(set(values))))
        for attribute, values in sorted(wanted.items())
    )
    counters = rules.Constraints(
        rules=counter_rules, devices=devices, topology=topology, selectors=labels
    )
    for group in memberships:
        items = memberships[group] if isinstance(memberships, Mapping) else ()
        counters.memberships.add(group=group, items=[items] if isinstance(items, str) else items)
    return Constraints(filters, counters)


_Key = tuple[str, tuple[OneOf, ...]]


class Classes:
    """A predicate cache for each partition, and the classes that the record's work holds."""

    def __init__(self) -> None:
        self._caches: dict[str, PredicateCache[Attributes]] = {}
        self._ids: dict[_Key, int] = {}
        self._users: Counter[_Key] = Counter()
        self._idle: dict[_Key, None] = {}

    def set_node(self, partition: str, node_id: str, attributes: Attributes) -> None:
        self._cache(partition).set_node(node_id, attributes)

    def remove_node(self, partition: str, node_id: str) -> None:
        self._cache(partition).remove_node(node_id)

    def id(self, partition: str, filters: tuple[OneOf, ...]) -> int:
        """Makes the class if need be, so flush before sending the id."""
        key = (partition, filters)
        if key not in self._ids:
            self._ids[key] = self._cache(partition).acquire(filters)
            self.count(partition, filters, 0)
        return self._ids[key]

    def count(self, partition: str, filters: tuple[OneOf, ...], users: int) -> None:
        key = (partition, filters)
        self._users[key] += users
        if self._users[key]:
            self._idle.pop(key, None)
        else:
            del self._users[key]
            self._idle[key] = None

    def release_idle(self) -> None:
        """Call it with no change unanswered: a rejection can bring back an ask and its class."""
        for key in self._idle:
            self._cache(key[0]).release(self._ids.pop(key, 0))
        self._idle.clear()

    def flush(self) -> Iterator[pb.Change]:
        for cache in self._caches.values():
            yield from cache.flush()

    def replay(self) -> Iterator[pb.Change]:
        self.release_idle()
        for cache in self._caches.values():
            yield from cache.replay()

    def _cache(self, partition: str) -> PredicateCache[Attributes]:
        # All the spellings that the core takes for one partition.
        name = partition.rpartition("]")[2].lower() or "default"
        if name not in self._caches:
            self._caches[name] = PredicateCache(name)
        return self._caches[name]
