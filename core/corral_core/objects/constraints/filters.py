"""Which nodes an ask's constraints allow, and which they prefer."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Constraints, Rule, RuleKind, Scope, Verdict
from corral_core.objects.constraints.classes import PredicateClass
from corral_core.objects.constraints.counters import Counters
from corral_core.objects.constraints.rules import VETOES, Case
from corral_core.objects.constraints.selectors import NarrowedClass
from corral_core.objects.constraints.sets import Sets
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Column, Columns, Mask, Rows

Numbers = NDArray[np.float64]

_KEPT_DIVISIONS = 16


class Division(NamedTuple):
    """How a rule divides the nodes into domains. Domain 0 is "none"."""

    domains: Rows  # Of each node.
    counted: Rows  # The same, but 0 where the rule counts no members.
    present: Rows  # The domains that have a node where it does.
    size: int


class Filters:
    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self.classes: dict[int, PredicateClass] = {}
        self.version = 0  # Rises when a class changes, or a node's attributes.
        self.counters = Counters()
        self.sets = Sets()
        self._nodes = nodes
        self._everywhere = PredicateClass(Verdict())
        self._nowhere = PredicateClass(Verdict("are not yet known to suit it"))
        self._divisions: dict[tuple[Scope, str, int], Division] = {}
        self._divided_at = (-1, -1)

    def predicate_class(self, id: int) -> PredicateClass:
        return self.classes.get(id, self._nowhere) if id else self._everywhere

    def wanted(self, constraints: Constraints | None) -> PredicateClass | NarrowedClass:
        """What their class and their selectors say of each node."""
        if constraints is None:
            return self._everywhere
        known = self.predicate_class(constraints.class_id)
        selectors = constraints.selectors
        return NarrowedClass(known, selectors, self._nodes) if selectors else known

    def allowed(self, constraints: Constraints, columns: Columns) -> Mask:
        mask = self.wanted(constraints).passes(columns)
        for _, passes in self.vetoes(constraints, columns):
            mask &= passes
        return mask

    def suited(self, constraints: Constraints, columns: Columns) -> Mask:
        """The nodes that nothing rules out but others' placements."""
        mask = self.wanted(constraints).passes(columns)
        if constraints.topology:
            for _, passes in self.sets.vetoes(constraints.topology, columns):
                mask &= passes
        return mask

    def capped(
        self, constraints: Constraints, columns: Columns, slots: Column, choices: Rows | None
    ) -> Column:
        """Cuts the slots down to what rules against members of its own group allow.

        `choices` numbers parts of the cluster of which only one will be used, so each is cut alone.
        """
        own = dict(constraints.memberships)
        for rule in constraints.rules:
            if rule.kind is RuleKind.AT_MOST and rule.group in own:
                domains, counts = self.per_domain(rule, columns)
                left = (rule.limit + 1 - counts).astype(np.int64)[domains]
                cells = domains if choices is None else domains + len(counts) * choices
                order = cells.argsort(kind="stable")
                before, ordered = np.empty_like(slots), cells[order]
                running = slots[order].cumsum() - slots[order]
                before[order] = running - running[ordered.searchsorted(ordered)]
                slots = np.where(domains > 0, np.clip(left - before, 0, slots), slots)
        return slots

    def vetoes(self, constraints: Constraints, columns: Columns) -> Iterator[tuple[Rule, Mask]]:
        """Each rule that can refuse, with the nodes that pass it."""
        if constraints.topology:
            yield from self.sets.vetoes(constraints.topology, columns)
        case = Case(self, constraints, columns)
        for rule in constraints.rules:
            if veto := VETOES.get(rule.kind):
                yield rule, veto.passes(case, rule)

    def preference(self, constraints: Constraints, columns: Columns) -> Numbers | None:
        """None if it has none."""
        wanted = self.wanted(constraints)
        total = wanted.scores(columns) if wanted.scored else None
        for rule in constraints.rules:
            if rule.kind is RuleKind.PREFER:
                domains, counts = self.per_domain(rule, columns)
                if rule.outside_last and rule.weight < 0:
                    counts[0] = counts.max() + 1
                scores = (counts * rule.weight)[domains]
                total = scores if total is None else total + scores
        return total

    def per_domain(self, rule: Rule, columns: Columns) -> tuple[Rows, Numbers]:
        """Each node's domain, and each domain's members. Domain 0 is "none", and has no members."""
        division = self.division(rule, columns)
        rows, members = self.counters.members(rule.group, columns)
        found = np.bincount(division.counted[rows], members, division.size)
        counts = found.astype(np.float64, copy=False)
        counts[0] = 0
        return division.domains, counts

    def division(self, rule: Rule, columns: Columns) -> Division:
        key, now = (rule.scope, rule.key, rule.eligible_class), (self.version, columns.layout)
        if self._divided_at == now and key in self._divisions:
            return self._divisions[key]
        if self._divided_at != now or len(self._divisions) == _KEPT_DIVISIONS:
            self._divided_at, self._divisions = now, {}
        if rule.scope is Scope.ATTRIBUTE:
            domains = columns.domains(rule.key)
        elif rule.scope is Scope.NODE:
            domains = np.arange(1, len(columns.nodes) + 1)
        else:
            domains = np.ones(len(columns.nodes), np.intp)
        counted = domains * self.predicate_class(rule.eligible_class).passes(columns)
        present = np.bincount(counted)[1:].nonzero()[0] + 1
        self._divisions[key] = Division(domains, counted, present, domains.max(initial=0) + 1)
        return self._divisions[key]
