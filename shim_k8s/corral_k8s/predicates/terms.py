"""The keys of groups that are defined by pod selectors."""

from collections.abc import Mapping
from dataclasses import dataclass

from corral_k8s.objects import PodAffinityTerm, Requirement
from corral_k8s.predicates.selectors import Selector, all_hold, compile_selector

# Stands for an absent selector.
NOTHING: Selector = frozenset({Requirement("", "In")})


@dataclass(frozen=True, slots=True)
class Term:
    """Pods with certain labels, in a namespace that is either listed or selected."""

    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None

    @classmethod
    def of(cls, term: PodAffinityTerm, own_namespace: str) -> "Term":
        selector = compile_selector(term.label_selector) if term.label_selector else NOTHING
        if term.namespace_selector is None:
            return cls(selector, frozenset(term.namespaces or (own_namespace,)))
        return cls(selector, frozenset(term.namespaces), compile_selector(term.namespace_selector))

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        if namespace in self.namespaces:
            return True
        return self.namespace_selector is not None and all_hold(self.namespace_selector, labels)

    def __str__(self) -> str:
        if self.selector == NOTHING:
            return "an absent selector"
        return ",".join(sorted(map(_describe, self.selector))) or "any labels"


@dataclass(frozen=True, slots=True)
class Selected:
    """The group of pods that match all of the terms."""

    terms: frozenset[Term]
    with_terminating: bool = True


@dataclass(frozen=True, slots=True)
class Carriers:
    """The group of pods that have one affinity term, which affects the pods that it matches."""

    term: Term
    topology_key: str
    # None if the term keeps those pods away for certain.
    weight: int | None = None


def _describe(requirement: Requirement) -> str:
    """As kubectl's --selector would have it."""
    key, values = requirement.key, requirement.values
    match requirement.operator, len(values):
        case "Exists", _:
            return key
        case "DoesNotExist", _:
            return f"!{key}"
        case "In", 1:
            return f"{key}={values[0]}"
        case "NotIn", 1:
            return f"{key}!={values[0]}"
    return f"{key} {requirement.operator.lower()} ({','.join(values)})"
