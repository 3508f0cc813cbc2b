"""Finds the pods that a selector matches, and the selectors that match a pod, without a scan."""

from collections.abc import Collection, Iterator, Mapping
from typing import Generic, Protocol, TypeVar

from corral_k8s.predicates.selectors import all_hold
from corral_k8s.predicates.terms import Term


class Labelled(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, str]: ...


P = TypeVar("P", bound=Labelled)
W = TypeVar("W")

# A label's key and value, or None for any value.
_Mark = tuple[str, str | None]
# No label has an empty key, so the namespace is indexed as if it were that label.
_NAMESPACE = ""


class Namespaces:
    def __init__(self) -> None:
        self.known: dict[str, Mapping[str, str]] = {}

    def labels(self, name: str) -> Mapping[str, str]:
        """A pod may be seen before its namespace, of which the server sets one label itself."""
        return self.known.get(name) or {"kubernetes.io/metadata.name": name}


class PodIndex(Generic[P, W]):
    """Pods, and watchers that each follow some terms. Take a pod out before relabelling it.

    A watcher is filed under its anchor: marks of which every pod that it matches must have one.
    """

    def __init__(self, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        # Many labels are unique to a pod, and a set of one would be most of that pod's memory.
        self._pods: dict[str, dict[str, tuple[P] | set[P]]] = {}
        self._watchers: dict[str, dict[str | None, dict[W, Collection[Term]]]] = {}
        self._anchors: dict[W, list[_Mark]] = {}

    def add(self, pod: P) -> None:
        for key, value in _marks(pod):
            by_value = self._pods.get(key)
            if by_value is None:
                by_value = self._pods[key] = {}
            pods = by_value.get(value)
            if isinstance(pods, set):
                pods.add(pod)
            else:
                by_value[value] = {*pods, pod} if pods else (pod,)

    def remove(self, pod: P) -> None:
        for key, value in _marks(pod):
            pods = self._pods[key][value]
            if isinstance(pods, set) and len(pods) > 1:
                pods.remove(pod)
            else:
                del self._pods[key][value]
                if not self._pods[key]:
                    del self._pods[key]

    def in_namespace(self, name: str) -> list[P]:
        return list(self._marked((_NAMESPACE, name)))

    def matching(self, terms: Collection[Term]) -> list[P]:
        return self._matching(self._rarest(terms), terms)

    def watchers_of(self, pod: Labelled) -> list[W]:
        found = []
        for key, value in _marks(pod) if self._watchers else ():
            if by_value := self._watchers.get(key):
                for watchers in filter(None, (by_value.get(value), by_value.get(None))):
                    found += [w for w, terms in watchers.items() if self._matches(terms, pod)]
        return found

    def watch(self, watcher: W, terms: Collection[Term]) -> list[P]:
        """Returns the pods that match all the terms now."""
        anchor = self._anchors[watcher] = self._rarest(terms)
        for key, value in anchor:
            self._watchers.setdefault(key, {}).setdefault(value, {})[watcher] = terms
        return self._matching(anchor, terms)

    def unwatch(self, watcher: W) -> list[P]:
        """Returns the pods that match until now."""
        anchor = self._anchors.pop(watcher)
        terms: Collection[Term] = ()
        for key, value in anchor:
            terms = self._watchers[key][value].pop(watcher)
            if not self._watchers[key][value]:
                del self._watchers[key][value]
                if not self._watchers[key]:
                    del self._watchers[key]
        return self._matching(anchor, terms)

    def _rarest(self, terms: Collection[Term]) -> list[_Mark]:
        anchors = [anchor for term in terms for anchor in _anchors(term)]
        return min(anchors, key=self._size, default=[(_NAMESPACE, None)])

    def _matching(self, anchor: list[_Mark], terms: Collection[Term]) -> list[P]:
        if anchor == [(_NAMESPACE, None)]:
            labels = self._namespaces.labels
            anchor = [
                (_NAMESPACE, name)
                for name in self._pods.get(_NAMESPACE, ())
                if all(term.covers(name, labels(name)) for term in terms)
            ]
        return [pod for mark in anchor for pod in self._marked(mark) if self._matches(terms, pod)]

    def _matches(self, terms: Collection[Term], pod: Labelled) -> bool:
        labels = self._namespaces.labels(pod.namespace)
        for term in terms:
            if not (term.covers(pod.namespace, labels) and all_hold(term.selector, pod.labels)):
                return False
        return True

    def _postings(self, mark: _Mark) -> Collection[Collection[P]]:
        key, value = mark
        by_value = self._pods.get(key, {})
        return by_value.values() if value is None else [by_value.get(value, ())]

    def _marked(self, mark: _Mark) -> Iterator[P]:
        for pods in self._postings(mark):
            yield from pods

    def _size(self, anchor: list[_Mark]) -> int:
        return sum(sum(map(len, self._postings(mark))) for mark in anchor)


def _marks(pod: Labelled) -> tuple[tuple[str, str], ...]:
    return (*pod.labels.items(), (_NAMESPACE, pod.namespace))


def _anchors(term: Term) -> Iterator[list[_Mark]]:
    for requirement in term.selector:
        if requirement.operator == "In":
            yield [(requirement.key, value) for value in requirement.values]
        elif requirement.operator == "Exists":
            yield [(requirement.key, None)]
    if term.namespace_selector is None:
        yield [(_NAMESPACE, name) for name in term.namespaces]
