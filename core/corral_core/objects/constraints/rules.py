"""The rules that count a group's members. predicates.proto says what each kind means."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Constraints, Rule, RuleKind
from corral_core.objects.nodes.columns import Columns, Mask, Rows

if TYPE_CHECKING:
    from corral_core.objects.constraints.filters import Filters


class Case:
    """One ask's rules, against the nodes as they are now."""

    def __init__(self, filters: "Filters", constraints: Constraints, columns: Columns) -> None:
        self.filters = filters
        self.columns = columns
        self.own = dict(constraints.memberships)  # Its groups, and the items that it brings.
        self._rules = constraints.rules

    def per_domain(self, rule: Rule) -> tuple[Rows, NDArray[np.float64]]:
        return self.filters.per_domain(rule, self.columns)

    @cached_property
    def is_first(self) -> bool:
        """A group whose members must be near each other has to start somewhere."""
        return all(
            rule.group in self.own and not self.per_domain(rule)[1].any()
            for rule in self._rules
            if rule.kind is RuleKind.AT_LEAST_ONE
        )


def _at_most(case: Case, rule: Rule) -> Mask:
    domains, counts = case.per_domain(rule)
    return (counts <= rule.limit).take(domains)


def _at_least_one(case: Case, rule: Rule) -> Mask:
    domains, counts = case.per_domain(rule)
    return domains > 0 if case.is_first else (counts > 0).take(domains)


def _within_skew(case: Case, rule: Rule) -> Mask:
    domains, counts = case.per_domain(rule)
    present = case.filters.division(rule, case.columns).present
    lowest = counts[present].min() if len(present) >= max(1, rule.min_domains) else 0
    passes: Mask = counts + (rule.group in case.own) - lowest <= rule.limit
    passes[0] = False
    return passes.take(domains)


def _items_fit(case: Case, rule: Rule) -> Mask:
    limits, items = case.columns.numbers(rule.key), set(case.own.get(rule.group, ()))
    needed = np.full(len(limits), len(items))
    for id, held in case.filters.counters.items(rule.group).items():
        new = sum(item not in held for item in items)
        needed[case.columns.row[id]] = new and new + len(held)
    return needed <= limits


class Veto(NamedTuple):
    """All that turns, gangs, holds, preemption, quotes and reasons need to know of a kind."""

    passes: Callable[[Case, Rule], Mask]
    eased_by_more: bool  # A new member of its group can open a node, and so wakes its sleepers.
    tripped_by_fewer: bool  # An eviction can close a node.


VETOES = {
    RuleKind.AT_MOST: Veto(_at_most, eased_by_more=False, tripped_by_fewer=False),
    RuleKind.AT_LEAST_ONE: Veto(_at_least_one, eased_by_more=True, tripped_by_fewer=True),
    RuleKind.SKEW: Veto(_within_skew, eased_by_more=True, tripped_by_fewer=True),
    # An item that another member has brought to a node costs nothing there.
    RuleKind.DISTINCT_ITEMS: Veto(_items_fit, eased_by_more=True, tripped_by_fewer=False),
}
