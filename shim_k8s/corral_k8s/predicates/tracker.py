"""Follows nodes, namespaces and pods, and keeps each pod's constraints up to date."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from corral_k8s.objects import Namespace, Node, Pod
from corral_k8s.predicates.census import Census, Group
from corral_k8s.predicates.demands import (
    NO_DEMANDS,
    Demands,
    Wish,
    demands_of,
    presence_of,
    symmetric_rule,
)
from corral_k8s.predicates.filters import Filters
from corral_k8s.predicates.groups import Groups, Joined, Member
from corral_k8s.predicates.terms import Carriers, Selected, Term
from corral_k8s.predicates.view import NodeView
from corral_proto import pb, rules
from corral_proto.interning import intern
from corral_proto.predicates import PredicateCache, Stats

if TYPE_CHECKING:
    from corral_k8s.volumes import Volumes


class _HeldRule(NamedTuple):
    template: rules.Rule
    group: Group
    eligible_class: int = 0

    def filled(self) -> rules.Rule:
        rule = rules.Rule(group=self.group.id, eligible_class=self.eligible_class)
        rule.MergeFrom(self.template)
        return rule


class _Ask(NamedTuple):
    """The classes and groups that a waiting pod holds."""

    blocked: str = ""
    class_id: int = 0
    rules: tuple[_HeldRule, ...] = ()


_NO_ASK = _Ask()


@dataclass(slots=True, eq=False)
class _Pod(Member):
    demands: Demands = NO_DEMANDS
    ask: _Ask = _NO_ASK
    # The selectors of its rules stay alive once it is placed. Otherwise replicas that arrive one
    # by one would each make a new group, and have every earlier replica sent to the core again.
    selectors: tuple[Group, ...] = ()


class Predicates:
    """Send the core `flush()` ahead of any constraints that were read since the last one."""

    def __init__(self, volumes: Volumes, common: Filters = ()) -> None:
        """`common` are filters for every pod."""
        self._common = common
        self._volumes = volumes
        self._cache: PredicateCache[NodeView] = PredicateCache()
        self._census = Census(self._cache, volumes.node_attributes)
        self._groups = Groups(self._census)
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
            self._groups.join(attachments, ())

    def node_view(self, name: str) -> NodeView:
        return self._census.nodes[name]

    def node_memberships(self, name: str) -> rules.Constraints:
        """The groups that the node's attached volumes count in."""
        return rules.Constraints(memberships=_to_wire(self._follow_attachments(name)))

    def set_namespace(self, namespace: Namespace) -> None:
        self._groups.label_namespace(namespace.metadata.name, namespace.metadata.labels)

    def remove_namespace(self, name: str) -> None:
        self._groups.label_namespace(name, None)

    def put_pod(self, pod: Pod, node: str) -> None:
        """`node` is where the pod is bound or assumed, or "" if it waits."""
        meta = pod.metadata
        demands = presence_of(pod) if node else demands_of(pod)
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
        before = self._outcome(record, node)
        if (record.node, record.terminating, record.labels) != (node, terminating, meta.labels):
            self._groups.remove(record)
            record.node, record.terminating = intern(node), terminating
            if record.labels != meta.labels:
                record.labels = _shared(tuple(meta.labels.items()))
            self._groups.add(record)
        record.demands = demands
        self._plan(record)
        if self._outcome(record, node) != before:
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
        self._groups.join(record, ())
        self._groups.remove(record)
        self._release(record.ask, record.selectors)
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
        return self._pods[uid].ask.blocked

    def required_node(self, uid: str) -> str:
        """The only node for a DaemonSet's waiting pod, or ""."""
        return self._pods[uid].demands.required_node

    def constraints(self, uid: str) -> rules.Constraints:
        record = self._pods[uid]
        return rules.Constraints(
            class_id=record.ask.class_id,
            rules=[rule.filled() for rule in self._rules(record)],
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
        ask = record.ask
        if refusal := ask.blocked or self._cache.verdict(ask.class_id, node).refusal:
            return refusal
        checks = [(rule.filled(), rule.group) for rule in self._rules(record)]
        if not checks:
            return ""
        if any(rule.kind == rules.Rule.DISTINCT_ITEMS for rule, _ in checks):
            self._follow_attachments(node)
        return self._census.refusal(checks, dict(record.memberships()), node)

    def _rules(self, record: _Pod) -> list[_HeldRule]:
        found = list(record.ask.rules)
        if not record.node and not record.ask.blocked:
            for group in self._groups.carriers_for(record):
                assert isinstance(group.key, Carriers)
                found.append(_HeldRule(symmetric_rule(group.key), group))
        return found

    def _outcome(self, record: _Pod, node: str) -> object:
        """What the core needs to know of a pod that is to be on `node`, for comparing."""
        memberships = record.joined, record.selected_by
        return memberships if node else (memberships, record.ask, self._rules(record))

    def _plan(self, record: _Pod) -> None:
        """Takes hold of what the pod needs now before letting go, so that ids stay the same."""
        needs, demands = self._volumes.needs(record.uid), record.demands
        for extra in self._extras.get(record.uid, ()):
            demands = demands.with_extra(extra)
        if demands.joins or needs.memberships or record.joined:
            self._groups.join(record, [*((key, ()) for key in demands.joins), *needs.memberships])
        old_ask = record.ask
        if record.node:
            record.ask = _NO_ASK
            self._release(old_ask, ())
            return
        if blocked := demands.unsupported or needs.blocked:
            record.ask = _Ask(blocked)
        else:
            wishes = [*demands.wishes, *(Wish(rule, key) for rule, key in needs.rules)]
            filters = self._common + demands.filters + needs.filters
            class_id = self._cache.acquire(filters, demands.required_node)
            record.ask = _Ask("", class_id, tuple(map(self._hold, wishes)))
        old_selectors = record.selectors
        keys = [rule.group.key for rule in record.ask.rules]
        record.selectors = tuple(self._groups.hold(k) for k in keys if isinstance(k, Selected))
        self._release(old_ask, old_selectors)

    def _hold(self, wish: Wish) -> _HeldRule:
        group = self._groups.hold(wish.group)
        return _HeldRule(wish.rule, group, self._cache.acquire(wish.eligible))

    def _release(self, ask: _Ask, selectors: Iterable[Group]) -> None:
        self._cache.release(ask.class_id)
        for rule in ask.rules:
            self._groups.release(rule.group)
            self._cache.release(rule.eligible_class)
        for group in selectors:
            self._groups.release(group)

    def _follow_volumes(self) -> None:
        for uid in self._volumes.take_changed():
            self._plan_again(uid)

    def _plan_again(self, uid: str) -> None:
        if record := self._pods.get(uid):
            before = self._outcome(record, record.node)
            self._plan(record)
            if self._outcome(record, record.node) != before:
                self._groups.changed.add(uid)

    def _follow_attachments(self, node: str) -> Joined:
        attached = self._volumes.attached(node)
        stand_in = self._attachments.pop(node, None) or Member("", "", {}, node=node)
        self._groups.join(stand_in, [(key, tuple(items)) for key, items in attached.items()])
        if stand_in.joined:
            self._attachments[node] = stand_in
        return stand_in.joined


@lru_cache(maxsize=4096)
def _shared(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    """Replicas share one dict, or at least their strings."""
    return {intern(key): intern(value) for key, value in labels}


def _to_wire(memberships: Joined) -> list[rules.Membership]:
    return [rules.Membership(group=group.id, items=items) for group, items in memberships]
