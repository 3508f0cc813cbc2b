"""Where a volume can be used, and which nodes are there."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set

from corral_k8s.objects import Requirement
from corral_k8s.predicates.selectors import Selector, all_hold, compile_selector
from corral_k8s.volumes.objects import PersistentVolume, StorageCapacity, StorageClass
from corral_k8s.volumes.store import unlist

# Alternatives, of which a node's labels must meet one.
Place = frozenset[Selector]

EVERYWHERE: Place = frozenset({frozenset()})
NOWHERE: Place = frozenset()

# A label and its value. Every node has `_ANY`.
_Pair = tuple[str, str]
_ANY = ("", "")


def admits(place: Place, labels: Mapping[str, str]) -> bool:
    return any(all_hold(term, labels) for term in place)


def volume_place(volume: PersistentVolume) -> Place:
    """Kubernetes matches a volume against labels alone, so `matchFields` always holds."""
    affinity = volume.spec.node_affinity
    if affinity is None or affinity.required is None:
        return EVERYWHERE
    return frozenset(
        _term(term.match_expressions)
        for term in affinity.required.node_selector_terms
        if term.match_expressions or term.match_fields
    )


def provisioning_place(storage_class: StorageClass) -> Place:
    if storage_class.provisioner in ("", "kubernetes.io/no-provisioner"):
        return NOWHERE
    if not storage_class.allowed_topologies:
        return EVERYWHERE
    terms = (term.match_label_expressions for term in storage_class.allowed_topologies)
    return frozenset(_term(term) for term in terms if term)


def capacity_place(capacity: StorageCapacity) -> Place:
    topology = capacity.node_topology
    return NOWHERE if topology is None else frozenset({compile_selector(topology)})


def _term(requirements: Iterable[Requirement]) -> Selector:
    return frozenset(
        Requirement(each.key, each.operator or "In", tuple(sorted(set(each.values))))
        for each in requirements
    )


class Reach:
    """Pairs nodes with places, without trying every pair: a local volume's place is one node."""

    def __init__(self) -> None:
        self.labels: dict[str, Mapping[str, str]] = {}
        self._uses: Counter[Place] = Counter()
        self._places_at: dict[str, set[Place]] = {}
        self._nodes_in: dict[Place, set[str]] = {}
        # Only labels that places ask for are indexed.
        self._indexed_keys: set[str] = set()
        self._nodes_with: dict[_Pair, set[str]] = {}
        self._places_with: dict[_Pair, set[Place]] = {}

    def places_at(self, node: str) -> Set[Place]:
        return self._places_at.get(node, frozenset())

    def nodes_in(self, place: Place) -> Set[str]:
        return self._nodes_in.get(place, frozenset())

    def set_node(self, name: str, labels: Mapping[str, str]) -> None:
        self.remove_node(name)
        self.labels[name] = labels
        for pair in self._pairs(labels):
            self._nodes_with.setdefault(pair, set()).add(name)
            for place in self._places_with.get(pair, ()):
                self._join(name, place)

    def remove_node(self, name: str) -> None:
        for pair in self._pairs(self.labels.pop(name, {})):
            unlist(self._nodes_with, pair, name)
        for place in self._places_at.pop(name, ()):
            unlist(self._nodes_in, place, name)

    def acquire(self, place: Place) -> None:
        self._uses[place] += 1
        if self._uses[place] > 1:
            return
        for pair in _anchors(place):
            self._index(pair[0])
            self._places_with.setdefault(pair, set()).add(place)
            for name in self._nodes_with.get(pair, ()):
                self._join(name, place)

    def release(self, place: Place) -> None:
        self._uses[place] -= 1
        if self._uses[place] > 0:
            return
        del self._uses[place]
        for pair in _anchors(place):
            unlist(self._places_with, pair, place)
        for name in self._nodes_in.pop(place, ()):
            unlist(self._places_at, name, place)

    def _join(self, name: str, place: Place) -> None:
        if admits(place, self.labels[name]):
            self._places_at.setdefault(name, set()).add(place)
            self._nodes_in.setdefault(place, set()).add(name)

    def _pairs(self, labels: Mapping[str, str]) -> list[_Pair]:
        return [_ANY, *((key, labels[key]) for key in self._indexed_keys if key in labels)]

    def _index(self, key: str) -> None:
        if key not in self._indexed_keys:
            self._indexed_keys.add(key)
            for name, labels in self.labels.items():
                if key in labels:
                    self._nodes_with.setdefault((key, labels[key]), set()).add(name)


def _anchors(place: Place) -> set[_Pair]:
    """Labels of which every node in the place has one. Those that name a node narrow it most."""
    pairs: set[_Pair] = set()
    for term in place:
        lists = [each for each in term if each.operator == "In"]
        if lists:
            best = min(lists, key=lambda each: (not _names_a_node(each.key), each.key, each.values))
            pairs.update((best.key, value) for value in best.values)
        else:
            pairs.add(_ANY)
    return pairs


def _names_a_node(key: str) -> bool:
    return key.lower().endswith(("hostname", "node", "nodename"))
