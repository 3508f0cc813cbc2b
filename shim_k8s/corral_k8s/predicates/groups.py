"""Which groups exist, and which pods are in them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from corral_k8s.predicates.census import Census, Group, Items
from corral_k8s.predicates.demands import symmetric_rule
from corral_k8s.predicates.index import Namespaces, PodIndex
from corral_k8s.predicates.terms import Carriers, Selected, Term

Joined = tuple[tuple[Group, Items], ...]


@dataclass(slots=True, eq=False)
class Member:
    """A pod, as groups see it. Only `Groups` changes one."""

    uid: str
    namespace: str
    labels: Mapping[str, str]
    terminating: bool = False
    # Empty while it waits.
    node: str = ""
    # The groups that it is in because of its labels, by rising id.
    selected_by: tuple[Group, ...] = ()
    # The groups that it is in because of its spec, and keeps alive.
    joined: Joined = ()
    # While it waits: the groups of pods with a term that matches it, by rising id.
    matched_by: tuple[Group, ...] = ()

    def memberships(self) -> Joined:
        return (*self.joined, *[(group, ()) for group in self.selected_by])


class Groups:
    """A group lives while something holds it. Its id is never used again."""

    def __init__(self, census: Census) -> None:
        # The uids of pods that were affected by a change to something other than themselves.
        self.changed: set[str] = set()
        self._census = census
        self._by_key: dict[Hashable, Group] = {}
        self._last_id = 0
        self._namespaces = Namespaces()
        # Watched by the Selected groups, and by the Carriers groups.
        self._all: PodIndex[Member, Group] = PodIndex(self._namespaces)
        self._waiting: PodIndex[Member, Group] = PodIndex(self._namespaces)

    def hold(self, key: Hashable) -> Group:
        group = self._by_key.get(key)
        if group is None:
            self._last_id += 1
            group = self._by_key[key] = Group(self._last_id, key)
            if isinstance(key, Selected):
                for pod in self._all.watch(group, key.terms):
                    if _admits(group, pod):
                        pod.selected_by += (group,)
                        self.changed.add(pod.uid)
                        if pod.node:
                            self._census.count(group, pod.node, (), 1)
            elif isinstance(key, Carriers):
                group.rule = symmetric_rule(key, group.id)
                for pod in self._waiting.watch(group, (key.term,)):
                    pod.matched_by += (group,)
                    self.changed.add(pod.uid)
        return self.keep(group)

    def keep(self, group: Group) -> Group:
        """Holds one that is held already."""
        group.holders += 1
        return group

    def release(self, group: Group) -> None:
        group.holders -= 1
        if group.holders:
            return
        del self._by_key[group.key]
        if isinstance(group.key, Selected):
            for pod in self._all.unwatch(group):
                if _admits(group, pod):
                    pod.selected_by = tuple(each for each in pod.selected_by if each is not group)
                    self.changed.add(pod.uid)
        elif isinstance(group.key, Carriers):
            for pod in self._waiting.unwatch(group):
                pod.matched_by = tuple(each for each in pod.matched_by if each is not group)
                self.changed.add(pod.uid)

    def add(self, pod: Member) -> None:
        self._all.add(pod)
        if not pod.node:
            self._waiting.add(pod)
        pod.selected_by, pod.matched_by = self._selecting(pod), self._matching(pod)
        self._count(pod, 1)

    def move(self, pod: Member, node: str) -> None:
        self._count(pod, -1)
        if not pod.node:
            self._waiting.remove(pod)
        pod.node = node
        if not node:
            self._waiting.add(pod)
        pod.matched_by = self._matching(pod)
        self._count(pod, 1)

    def remove(self, pod: Member) -> None:
        """It still holds what it has joined, so that it can be changed and added again."""
        self._count(pod, -1)
        self._all.remove(pod)
        if not pod.node:
            self._waiting.remove(pod)

    def join(self, pod: Member, keys: list[tuple[Hashable, Items]]) -> None:
        """Replaces what the pod has joined."""
        if keys == [(group.key, items) for group, items in pod.joined]:
            return
        before, joined = pod.joined, tuple((self.hold(key), items) for key, items in keys)
        pod.joined = joined
        if pod.node:
            for memberships, delta in (joined, 1), (before, -1):
                for group, items in memberships:
                    self._census.count(group, pod.node, items, delta)
        for group, _ in before:
            self.release(group)

    def matching(self, term: Term) -> list[Member]:
        return self._all.matching((term,))

    def label_namespace(self, name: str, labels: Mapping[str, str] | None) -> None:
        """None if the namespace is gone."""
        known = self._namespaces.known
        if known.get(name) == labels:
            return
        if labels is None:
            del known[name]
        else:
            known[name] = labels
        for pod in self._all.in_namespace(name):
            found = self._selecting(pod), self._matching(pod)
            if found != (pod.selected_by, pod.matched_by):
                self._count(pod, -1)
                pod.selected_by, pod.matched_by = found
                self._count(pod, 1)
                self.changed.add(pod.uid)

    def _selecting(self, pod: Member) -> tuple[Group, ...]:
        if not (found := self._all.watchers_of(pod)):
            return ()
        return tuple(sorted([group for group in found if _admits(group, pod)], key=_by_id))

    def _matching(self, pod: Member) -> tuple[Group, ...]:
        return () if pod.node else tuple(sorted(self._waiting.watchers_of(pod), key=_by_id))

    def _count(self, pod: Member, delta: int) -> None:
        if pod.node and (pod.joined or pod.selected_by):
            for group, items in pod.memberships():
                self._census.count(group, pod.node, items, delta)


def _admits(group: Group, pod: Member) -> bool:
    return not pod.terminating or (isinstance(group.key, Selected) and group.key.with_terminating)


def _by_id(group: Group) -> int:
    return group.id
