"""Follows nodes, namespaces and pods, and keeps each pod's constraints up to date."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from corral_k8s.objects import Namespace, Node, Pod
from corral_k8s.predicates.census import Census, Group
from corral_k8s.predicates.demands import NO_DEMANDS, Demands, Wish, demands_of, presence_of
from corral_k8s.predicates.filters import FILTERS, FilterSource
from corral_k8s.predicates.groups import Groups, Joined, Member
from corral_k8s.predicates.holdings import NO_HOLDING, HeldRule, Holding, Holdings
from corral_k8s.predicates.terms import Selected, Term
from corral_k8s.predicates.view import NodeView
from corral_proto import pb, rules
from corral_proto.interning import intern
from corral_proto.predicates import PredicateCache, Stats

if TYPE_CHECKING:
    from corral_k8s.volumes import Volumes

NO_CONSTRAINTS = rules.Constraints()


@dataclass(slots=True, eq=False)
class _Pod(Member):
    demands: Demands = NO_DEMANDS
    holding: Holding = field(default_factory=lambda: NO_HOLDING)
    # The selectors of its rules stay alive once it is placed. Otherwise replicas that arrive one
    # by one would each make a new group, and have every earlier replica sent to the core again.
    selectors: tuple[Group, ...] = ()


class Predicates:
    """Send the core `flush()` ahead of any constraints that were read since the last one."""

    def __init__(self, volumes: Volumes, filters: tuple[FilterSource, ...] = FILTERS) -> None:
        self._filters = filters
        self._volumes = volumes
        self._cache: PredicateCache[NodeView] = PredicateCache()
        self._census = Census(self._cache, volumes.node_attributes)
        self._groups = Groups(self._census)
        self._holdings = Holdings(self._cache, self._groups)
        self._pods: dict[str, _Pod] = {}
        self._extras: dict[str, tuple[Demands, ...]] = {}
        # For each node, a stand-in for the volumes that are attached to it.
        self._attachments: dict[str, Member] = {}

    @property
    def stats(self) -> Stats:
        return self._cache.stats

    def flush(self) -> list[pb.Change]:
        return self._cache.flush()

    def replay(self) -> list[pb.Change]:
        return self._cache.replay()

    def set_node(self, node: Node, more_labels: Mapping[str, str] | None = None) -> None:
        view = NodeView.of(node)
        if more_labels:
            view = replace(view, labels={**view.labels, **more_labels})
        self._set_view(view)

    def relabel(self, name: str, labels: dict[str, str]) -> None:
        self._set_view(replace(self._census.nodes[name], labels=labels))

    def _set_view(self, view: NodeView) -> None:
        self._census.set_node(view)
        self._volumes.set_node(view)

    def remove_node(self, name: str) -> None:
        """Its pods stay, and count again if it comes back."""
        self._census.remove_node(name)
        self._volumes.remove_node(name)
        if attachments := self._attachments.pop(name, None):
            self._groups.join(attachments, [])

    def node_view(self, name: str) -> NodeView:
        return self._census.nodes[name]

    def node_memberships(self, name: str) -> rules.Constraints:
        """The groups that the node's attached volumes count in."""
        return rules.Constraints(memberships=_to_wire(self._follow_attachments(name)))

    def set_namespace(self, namespace: Namespace) -> None:
        self._groups.label_namespace(namespace.metadata.name, namespace.metadata.labels)

    def remove_namespace(self, name: str) -> None:
        self._groups.label_namespace(name, None)

    def demands_of(self, pod: Pod) -> Demands:
        """Those of its spec, were it waiting."""
        return demands_of(pod, self._filters)

    def put_pod(self, pod: Pod, node: str) -> None:
        """`node` is where the pod is bound or assumed, or "" if it waits."""
        meta = pod.metadata
        demands = presence_of(pod) if node else self.demands_of(pod)
        self._volumes.put_pod(pod, node)
        terminating = meta.deletion_timestamp is not None
        record = self._pods.get(meta.uid)
        if record is None:
            labels = _shared(tuple(meta.labels.items()))
            record = _Pod(meta.uid, intern(meta.namespace), labels, terminating)
            record.node, record.demands = intern(node), demands
            self._pods[meta.uid] = record
            self._groups.add(record)
            self._plan(record)
            self._groups.changed.add(meta.uid)
            return
        before = _outcome(record, node)
        if (record.terminating, record.labels) != (terminating, meta.labels):
            self._groups.remove(record)
            record.terminating, record.labels = terminating, _shared(tuple(meta.labels.items()))
            self._groups.add(record)
        if record.node != node:
            self._groups.move(record, intern(node))
        record.demands = demands
        self._plan(record)
        if _outcome(record, node) != before:
            self._groups.changed.add(meta.uid)

    def set_extra_demands(self, uid: str, extras: tuple[Demands, ...]) -> None:
        """What its hardware adds to the demands of its spec. The pod need not be known yet."""
        if extras != self._extras.get(uid, ()):
            self._extras[uid] = extras
            self._plan_again(uid)

    def remove_pod(self, uid: str) -> None:
        self._extras.pop(uid, None)
        record = self._pods.pop(uid, None)
        if record is None:
            return
        self._volumes.remove_pod(uid)
        self._groups.join(record, [])
        self._groups.remove(record)
        self._hold(record, NO_HOLDING, ())
        self._groups.changed.discard(uid)

    def take_changed(self) -> set[str]:
        """New pods, and those whose `constraints` or `blocked` have changed since the last call.

        Being placed is no change by itself, as the core then reads only the memberships.
        """
        self._follow_volumes()
        changed, self._groups.changed = self._groups.changed, set()
        return changed

    def matching(self, term: Term) -> list[Member]:
        return self._groups.matching(term)

    def blocked(self, uid: str) -> str:
        """Why no ask can be sent for the pod, or ""."""
        return self._pods[uid].holding.blocked

    def required_node(self, uid: str) -> str:
        """The only node for a DaemonSet's waiting pod, or ""."""
        return self._pods[uid].demands.required_node

    def constraints(self, uid: str) -> rules.Constraints:
        """The caller must not change them."""
        record = self._pods.get(uid)
        if record is None or (record.node and not record.joined and not record.selected_by):
            return NO_CONSTRAINTS
        return rules.Constraints(
            class_id=record.holding.class_id,
            rules=[rule for rule, _ in _rules(record)],
            memberships=_to_wire(record.memberships()),
        )

    def refusal(self, uid: str, node: str) -> str:
        """Why a waiting pod may not go to the node as things now stand, or "".

        Ask before putting the pod on the node: a placed pod has no filters or rules left.
        """
        self._follow_volumes()
        record = self._pods[uid]
        if node not in self._census.nodes:
            return "are gone"
        holding = record.holding
        if refusal := holding.blocked or self._cache.verdict(holding.class_id, node).refusal:
            return refusal
        if not (checks := _rules(record)):
            return ""
        if any(rule.kind == rules.Rule.DISTINCT_ITEMS for rule, _ in checks):
            self._follow_attachments(node)
        return self._census.refusal(checks, dict(record.memberships()), node)

    def _plan(self, record: _Pod) -> None:
        needs, demands = self._volumes.needs(record.uid), record.demands
        for extra in self._extras.get(record.uid, ()):
            demands = demands.with_extra(extra)
        if demands.joins or needs.memberships or record.joined:
            self._groups.join(record, [*[(key, ()) for key in demands.joins], *needs.memberships])
        if record.node:
            self._holdings.release(record.holding)
            record.holding = NO_HOLDING
            return
        if needs.blocked or needs.filters or needs.rules:
            wishes = tuple(Wish(rule, key) for rule, key in needs.rules)
            demands = demands.with_extra(Demands((), needs.filters, wishes, blocked=needs.blocked))
        holding = self._holdings.acquire(demands)
        selectors = [group for _, group in holding.rules if isinstance(group.key, Selected)]
        self._hold(record, holding, tuple(map(self._groups.keep, selectors)))

    def _hold(self, record: _Pod, holding: Holding, selectors: tuple[Group, ...]) -> None:
        """The new are held before the old are let go, so that ids stay the same."""
        old_holding, old_selectors = record.holding, record.selectors
        record.holding, record.selectors = holding, selectors
        self._holdings.release(old_holding)
        for group in old_selectors:
            self._groups.release(group)

    def _follow_volumes(self) -> None:
        for uid in self._volumes.take_changed():
            self._plan_again(uid)

    def _plan_again(self, uid: str) -> None:
        if record := self._pods.get(uid):
            before = _outcome(record, record.node)
            self._plan(record)
            if _outcome(record, record.node) != before:
                self._groups.changed.add(uid)

    def _follow_attachments(self, node: str) -> Joined:
        attached = self._volumes.attached(node)
        stand_in = self._attachments.pop(node, None) or Member("", "", {}, node=node)
        self._groups.join(stand_in, [(key, tuple(items)) for key, items in attached.items()])
        if stand_in.joined:
            self._attachments[node] = stand_in
        return stand_in.joined


def _rules(record: _Pod) -> list[HeldRule]:
    if record.holding.blocked:
        return []
    of_others = [HeldRule(group.rule, group) for group in record.matched_by if group.rule]
    return [*record.holding.rules, *of_others]


def _outcome(record: _Pod, node: str) -> object:
    """What the core needs to know of a pod that is to be on `node`, for comparing."""
    memberships = record.joined, record.selected_by
    return memberships if node else (memberships, record.holding, _rules(record))


@lru_cache(maxsize=4096)
def _shared(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Replicas share one dict, or at least their strings."""
    return {intern(key): intern(value) for key, value in labels}


def _to_wire(memberships: Joined) -> list[rules.Membership]:
    return [rules.Membership(group=group.id, items=items) for group, items in memberships]
