"""Counts groups' placed members as the core does, to check a decision against newer facts."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from corral_k8s.predicates.view import NodeView
from corral_proto.corral.v1.predicates_pb2 import Rule
from corral_proto.predicates import PredicateCache

Items = tuple[str, ...]
# How nodes are divided into domains: a rule's scope, key and eligible class.
_Layout = tuple[int, str, int]

# Classes come and go, so what was counted for them is dropped past these numbers.
_MAX_TALLIES = 16
_MAX_LAYOUTS = 1024

K = TypeVar("K")


@dataclass(slots=True, eq=False)
class Group:
    id: int
    key: Hashable
    # How many references keep it alive.
    holders: int = 0
    rule: Rule | None = None  # If its members carry a term: for the pods that this matches.
    on_node: dict[str, int] = field(default_factory=dict)
    items_on_node: dict[str, dict[str, int]] = field(default_factory=dict)
    # Members by domain. Made when first needed, and good until a node changes.
    tallies: dict[_Layout, dict[str, int]] = field(default_factory=dict)
    tallied_at: int = 0


class Census:
    def __init__(
        self, cache: PredicateCache[NodeView], limits: Callable[[str], Mapping[str, str]]
    ) -> None:
        self.nodes: dict[str, NodeView] = {}
        self._cache = cache
        self._limits = limits
        self._node_changes = 0
        self._domain_counts: dict[_Layout, int] = {}

    def set_node(self, node: NodeView) -> None:
        if self.nodes.get(node.name) != node:
            self.nodes[node.name] = node
            self._cache.set_node(node.name, node)
            self._nodes_changed()

    def remove_node(self, name: str) -> None:
        if self.nodes.pop(name, None):
            self._cache.remove_node(name)
            self._nodes_changed()

    def count(self, group: Group, node: str, items: Items, delta: int) -> None:
        """A member has come to a node, or left it. The node need not be known."""
        _bump(group.on_node, node, delta)
        if items:
            present = group.items_on_node.setdefault(node, {})
            for item in items:
                _bump(present, item, delta)
            if not present:
                del group.items_on_node[node]
        if group.tallies and group.tallied_at == self._node_changes:
            for layout, tally in group.tallies.items():
                if (domain := self._domain(layout, node)) is not None:
                    _bump(tally, domain, delta)

    def refusal(
        self, rules: Sequence[tuple[Rule, Group]], own: Mapping[Group, Items], node: str
    ) -> str:
        """The first rule that keeps a waiting pod, a member of `own`, off a known node."""
        first_of_its_kind = all(
            group in own and not self._tally(group, _layout(rule))
            for rule, group in rules
            if rule.kind == Rule.AT_LEAST_ONE
        )
        for rule, group in rules:
            if rule.kind == Rule.PREFER:
                continue
            if rule.kind == Rule.DISTINCT_ITEMS:
                holds = self._items_fit(rule, group, own.get(group, ()), node)
            elif (count := self._members_beside(node, rule, group)) is None:
                holds = rule.kind == Rule.AT_MOST
            elif rule.kind == Rule.AT_MOST:
                holds = count <= rule.limit
            elif rule.kind == Rule.AT_LEAST_ONE:
                holds = count > 0 or first_of_its_kind
            else:
                excess = count + (group in own) - rule.limit
                holds = excess <= 0 or excess <= self._lowest(rule, group)
            if not holds:
                return rule.refusal
        return ""

    def _nodes_changed(self) -> None:
        self._node_changes += 1
        self._domain_counts.clear()

    def _members_beside(self, node: str, rule: Rule, group: Group) -> int | None:
        """None if the node is in no domain."""
        if rule.scope == Rule.NODE:
            return group.on_node.get(node, 0)
        layout = _layout(rule)
        domain = self._domain(layout, node)
        return None if domain is None else self._tally(group, layout).get(domain, 0)

    def _items_fit(self, rule: Rule, group: Group, items: Iterable[str], node: str) -> bool:
        limit = self._limits(node).get(rule.key, "")
        present = group.items_on_node.get(node, {})
        new = {item for item in items if item not in present}
        return not new or not limit.isdecimal() or len(present) + len(new) <= int(limit)

    def _lowest(self, rule: Rule, group: Group) -> int:
        layout = _layout(rule)
        if layout not in self._domain_counts:
            if len(self._domain_counts) >= _MAX_LAYOUTS:
                self._domain_counts.clear()
            found = {self._domain(layout, node) for node in self.nodes}
            self._domain_counts[layout] = len(found - {None})
        tally = self._tally(group, layout)
        if len(tally) < max(self._domain_counts[layout], rule.min_domains):
            return 0
        return min(tally.values(), default=0)

    def _tally(self, group: Group, layout: _Layout) -> dict[str, int]:
        """Has only the domains with members."""
        if group.tallied_at != self._node_changes:
            group.tallied_at = self._node_changes
            group.tallies.clear()
        if layout not in group.tallies:
            if len(group.tallies) >= _MAX_TALLIES:
                group.tallies.clear()
            tally: Counter[str] = Counter()
            for node, members in group.on_node.items():
                if (domain := self._domain(layout, node)) is not None:
                    tally[domain] += members
            group.tallies[layout] = tally
        return group.tallies[layout]

    def _domain(self, layout: _Layout, name: str) -> str | None:
        scope, key, eligible_class = layout
        node = self.nodes.get(name)
        if node is None or self._cache.verdict(eligible_class, name).refusal:
            return None
        if scope == Rule.ATTRIBUTE:
            return node.labels.get(key)
        return name if scope == Rule.NODE else ""


def _layout(rule: Rule) -> _Layout:
    return rule.scope, rule.key, rule.eligible_class


def _bump(counts: dict[K, int], key: K, delta: int) -> None:
    if count := counts.get(key, 0) + delta:
        counts[key] = count
    else:
        del counts[key]
