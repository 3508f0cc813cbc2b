"""The part of a cluster that a canary may touch. By default that is all of it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from corral_k8s.objects import Pod, Requirement
from corral_k8s.predicates.filters import Filters
from corral_k8s.predicates.selectors import all_hold
from corral_k8s.predicates.view import NodeView
from corral_proto.predicates import PASS, Verdict

MAX_SELECTOR_CHARS = 100_000

_VALUE = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9][-a-z0-9.]{{0,252}}/)?{_VALUE}"
_TERM = re.compile(
    rf" ?(?:! ?(?P<absent>{_KEY})|(?P<key>{_KEY})"
    rf"(?: ?(?P<sign>==|!=|=) ?(?P<value>{_VALUE})?| (?P<word>in|notin) ?\((?P<set>[^()]*)\))?)"
    r" ?(?:,(?=.)|\Z)"
)
_NAMESPACED = re.compile(r"/apis?/(?!events\.k8s\.io/).*?/namespaces/([^/]+)/")


@dataclass(frozen=True, slots=True)
class Scope:
    """Called with a node, it is a static filter."""

    namespaces: frozenset[str] = frozenset()
    nodes: tuple[Requirement, ...] = ()

    def __call__(self, node: NodeView) -> Verdict:
        return PASS if self.has_node(node.labels) else Verdict("are outside --only-nodes")

    def filters(self, _: Pod) -> Filters:
        return (self,) if self.nodes else ()

    def has_namespace(self, name: str) -> bool:
        return not self.namespaces or name in self.namespaces

    def has_node(self, labels: Mapping[str, str]) -> bool:
        return not self.nodes or all_hold(self.nodes, labels)

    def excludes_path(self, own_namespace: str, path: str) -> bool:
        """Events are left to their subjects, since those about nodes are kept in `default`."""
        found = _NAMESPACED.match(path)
        return found is not None and found[1] != own_namespace and not self.has_namespace(found[1])


EVERYTHING = Scope()


def read_selector(text: str) -> tuple[Requirement, ...]:
    """A label selector as kubectl takes it. Raises ValueError."""
    if len(text) > MAX_SELECTOR_CHARS:
        raise ValueError(f"it is longer than {MAX_SELECTOR_CHARS:,} characters")
    text, at = " ".join(text.split()), 0
    terms: list[Requirement] = []
    while at < len(text) or not terms:
        found = _TERM.match(text, at)
        if found is None or (term := _requirement(found)) is None:
            raise ValueError(
                f"{text[at : at + 80]!r} is not a selector such as pool=a, pool!=a, "
                "'pool in (a,b)', pool or '!pool'"
            )
        terms.append(term)
        at = found.end()
    return tuple(terms)


def _requirement(term: re.Match[str]) -> Requirement | None:
    if term["absent"]:
        return Requirement(term["absent"], "DoesNotExist")
    if not (term["sign"] or term["word"]):
        return Requirement(term["key"], "Exists")
    values = tuple(each.strip() for each in (term["value"] or term["set"] or "").split(","))
    if not all(re.fullmatch(_VALUE, each) for each in values if each):
        return None
    negated = term["sign"] == "!=" or term["word"] == "notin"
    return Requirement(term["key"], "NotIn" if negated else "In", values)
