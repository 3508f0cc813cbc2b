"""Static filters: answers that depend only on the node. Each is a value, and so a cache key.

To add one, write it and a function that says which pods have it, and list that in `FILTERS`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from corral_k8s.objects import (
    NodeAffinity,
    NodeSelector,
    Pod,
    PreferredNodeTerm,
    SpreadConstraint,
    Taint,
    Toleration,
)
from corral_k8s.predicates.selectors import node_selector_matches, term_matches
from corral_k8s.predicates.view import NodeView
from corral_proto.predicates import PASS, Filter, Verdict

Filters = tuple[Filter[NodeView], ...]
FilterSource = Callable[[Pod], Filters]  # Asked at each change of each waiting pod.

# In kube-scheduler's proportion of 3 to 2, so a taint outweighs all of a pod's node preferences.
TAINT_SCORE = -3000
NODE_AFFINITY_SCORE = 2000

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(
        each.effect in ("", taint.effect)
        and each.key in ("", taint.key)
        and (each.operator == "Exists" or each.value == taint.value)
        for each in tolerations
    )


@dataclass(frozen=True, slots=True)
class NotCordoned:
    def __call__(self, node: NodeView) -> Verdict:
        return Verdict("are cordoned") if node.unschedulable else PASS


@dataclass(frozen=True, slots=True)
class Tolerates:
    tolerations: frozenset[Toleration]

    def __call__(self, node: NodeView) -> Verdict:
        for taint in node.taints:
            if taint.effect != "PreferNoSchedule" and not tolerated(taint, self.tolerations):
                # No value: some are timestamps, which would give each node a refusal of its own.
                return Verdict(f"have taint {taint.key}:{taint.effect}")
        return PASS


@dataclass(frozen=True, slots=True)
class AvoidsTaints:
    tolerations: frozenset[Toleration]

    def __call__(self, node: NodeView) -> Verdict:
        score = 0
        for taint in node.taints:
            if taint.effect == "PreferNoSchedule" and not tolerated(taint, self.tolerations):
                score += TAINT_SCORE
        return Verdict(score=score) if score else PASS


@dataclass(frozen=True, slots=True)
class HasLabel:
    key: str
    # None for any value.
    value: str | None = None

    def __call__(self, node: NodeView) -> Verdict:
        if self.value is None:
            return PASS if self.key in node.labels else Verdict(f"lack label {self.key}")
        if node.labels.get(self.key) == self.value:
            return PASS
        return Verdict(f"lack label {self.key}={self.value}")


@dataclass(frozen=True, slots=True)
class MatchesAffinity:
    selector: NodeSelector

    def __call__(self, node: NodeView) -> Verdict:
        if node_selector_matches(self.selector, node.name, node.labels):
            return PASS
        return Verdict("do not match the pod's node affinity")


@dataclass(frozen=True, slots=True)
class PrefersNodes:
    terms: tuple[PreferredNodeTerm, ...]

    def __call__(self, node: NodeView) -> Verdict:
        offered = met = 0
        for term in self.terms:
            offered += term.weight
            if term_matches(term.preference, node.name, node.labels):
                met += term.weight
        return Verdict(score=NODE_AFFINITY_SCORE * met // offered) if met else PASS


def taint_filters(tolerations: Iterable[Toleration]) -> Filters:
    hard = frozenset([each for each in tolerations if each.effect != "PreferNoSchedule"])
    return (Tolerates(hard),)


def selection_filters(labels: dict[str, str] | None, affinity: NodeAffinity | None) -> Filters:
    found: Filters = tuple(HasLabel(*pair) for pair in sorted(labels.items())) if labels else ()
    required = affinity.required if affinity else None
    return (*found, MatchesAffinity(required)) if required else found


def spread_filters(constraints: Iterable[SpreadConstraint], when: str) -> Filters:
    keys = {each.topology_key for each in constraints if each.when_unsatisfiable == when}
    return tuple(map(HasLabel, sorted(keys)))


def _cordons(pod: Pod) -> Filters:
    return () if tolerated(CORDON, pod.spec.tolerations) else (NotCordoned(),)


def _taints(pod: Pod) -> Filters:
    return taint_filters(pod.spec.tolerations)


def _node_selection(pod: Pod) -> Filters:
    return selection_filters(pod.spec.node_selector, _node_affinity(pod))


def _spread_keys(pod: Pod) -> Filters:
    return spread_filters(pod.spec.topology_spread_constraints, "DoNotSchedule")


def _preferences(pod: Pod) -> Filters:
    soft = [each for each in pod.spec.tolerations if each.effect in ("", "PreferNoSchedule")]
    avoids, affinity = AvoidsTaints(frozenset(soft)), _node_affinity(pod)
    preferred = affinity.preferred if affinity else ()
    return (avoids, PrefersNodes(preferred)) if preferred else (avoids,)


def _node_affinity(pod: Pod) -> NodeAffinity | None:
    return pod.spec.affinity.node_affinity if pod.spec.affinity else None


# A node that several refuse is counted under the first.
FILTERS: tuple[FilterSource, ...] = (_cordons, _taints, _node_selection, _spread_keys, _preferences)
