"""Label selectors and node selectors."""

import re
from collections.abc import Iterable, Mapping

from corral_k8s.objects import LabelSelector, NodeSelector, NodeSelectorTerm, Requirement

LABEL_OPERATORS = frozenset({"In", "NotIn", "Exists", "DoesNotExist"})
NODE_OPERATORS = LABEL_OPERATORS | {"Gt", "Lt"}

# A label selector as a value: all must hold. Two spellings of one selector are mostly equal.
Selector = frozenset[Requirement]

_INTEGER = re.compile(r"([+-]?)0*([0-9]{1,19})")


def compile_selector(selector: LabelSelector) -> Selector:
    pairs = [Requirement(key, "In", (value,)) for key, value in selector.match_labels.items()]
    for each in selector.match_expressions:
        pairs.append(Requirement(each.key, each.operator, tuple(sorted(set(each.values)))))
    return frozenset(pairs)


def matches(selector: LabelSelector | None, labels: Mapping[str, str]) -> bool:
    """An absent selector matches nothing, and an empty one everything."""
    if selector is None:
        return False
    wanted = selector.match_labels.items()
    return wanted <= labels.items() and all_hold(selector.match_expressions, labels)


def node_selector_matches(selector: NodeSelector, name: str, labels: Mapping[str, str]) -> bool:
    return any(term_matches(term, name, labels) for term in selector.node_selector_terms)


def term_matches(term: NodeSelectorTerm, name: str, labels: Mapping[str, str]) -> bool:
    """An empty term matches nothing."""
    if not term.match_expressions and not term.match_fields:
        return False
    fields = {"metadata.name": name}
    return all_hold(term.match_expressions, labels) and all_hold(term.match_fields, fields)


def all_hold(requirements: Iterable[Requirement], labels: Mapping[str, str]) -> bool:
    return all(_holds(each, labels.get(each.key)) for each in requirements)


def _holds(requirement: Requirement, value: str | None) -> bool:
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case "Gt" | "Lt" if value is not None and len(requirement.values) == 1:
            have, bound = _int64(value), _int64(requirement.values[0])
            if have is None or bound is None:
                return False
            return have > bound if requirement.operator == "Gt" else have < bound
    return False


def _int64(text: str) -> int | None:
    found = _INTEGER.fullmatch(text)
    if found is None:
        return None
    number = int(found[1] + found[2])
    return number if -(2**63) <= number < 2**63 else None
