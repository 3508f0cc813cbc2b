"""Label selectors, which narrow a predicate class by the nodes' attributes."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Selector, Verdict
from corral_core.objects.constraints.classes import PredicateClass
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Columns, Mask

_VALUES_NAMED = 5


class NarrowedClass:
    """Answers as a PredicateClass does. It keeps nothing, so it cannot go out of date."""

    __slots__ = ("_base", "_nodes", "_selectors", "scored")

    def __init__(
        self, base: PredicateClass, selectors: Sequence[Selector], nodes: Mapping[str, Node]
    ) -> None:
        self.scored = base.scored
        self._base = base
        self._selectors = selectors
        self._nodes = nodes

    def verdict(self, node_id: str) -> Verdict:
        verdict, attributes = self._base.verdict(node_id), self._nodes[node_id].attributes
        for each in () if verdict.refusal else self._selectors:
            if not each.passes(attributes.get(each.key)):
                return Verdict(_refusal(each))
        return verdict

    def passes(self, columns: Columns) -> Mask:
        mask = self._base.passes(columns)
        for each in self._selectors:
            mask &= columns.selected(each)
        return mask

    def scores(self, columns: Columns) -> NDArray[np.float64]:
        return self._base.scores(columns)

    def refusals(self, columns: Columns, among: Mask) -> dict[str, int]:
        found = self._base.refusals(columns, among)
        among = among & self._base.passes(columns)
        for each in self._selectors:
            if count := int((among & ~columns.selected(each)).sum()):
                found[_refusal(each)] = found.get(_refusal(each), 0) + count
                among = among & columns.selected(each)
        return found


def _refusal(selector: Selector) -> str:
    """It follows a number of nodes."""
    named, more = selector.values[:_VALUES_NAMED], len(selector.values) - _VALUES_NAMED
    what = " ".join([selector.key, " or ".join(named), f"or {more} more" * (more > 0)]).strip()
    return f"do not have {what}" if selector.wants_a_match() else f"have {what}"
