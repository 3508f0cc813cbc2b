"""Classes and counter rules, one node at a time, straight from their definitions."""

from corral_core.messages import RuleKind, Scope, Verdict


class Rules:
    """`nodes` gives each node's attributes, `classes` each class's default and listed verdicts, and
    `placed` each allocation's node and memberships."""

    def __init__(self, nodes, classes, placed):
        self.nodes, self.classes, self.placed = nodes, classes, placed

    def verdict(self, class_id, node):
        if class_id not in self.classes:
            return Verdict("unknown" if class_id else "")
        otherwise, listed = self.classes[class_id]
        return listed.get(node, otherwise)

    def domain(self, rule, node):
        if rule.scope is Scope.ATTRIBUTE:
            return self.nodes[node].get(rule.key)
        return node if rule.scope is Scope.NODE else "all"

    def counts(self, rule):
        eligible = [n for n in self.nodes if not self.verdict(rule.eligible_class, n).refusal]
        counts = {self.domain(rule, node): 0 for node in eligible}
        for node, memberships in self.placed:
            if node in eligible and rule.group in dict(memberships):
                counts[self.domain(rule, node)] += 1
        counts.pop(None, None)
        return counts

    def suits(self, constraints, node):
        attributes = self.nodes[node]
        return not self.verdict(constraints.class_id, node).refusal and all(
            {
                "IN_SET": attributes.get(each.key) in each.values,
                "NOT_IN_SET": attributes.get(each.key) not in each.values,
                "EXISTS_KEY": each.key in attributes,
                "NOT_EXISTS_KEY": each.key not in attributes,
            }[each.kind.name]
            for each in constraints.selectors
        )

    def allows(self, constraints, node):
        if constraints is None:
            return True
        return self.suits(constraints, node) and all(
            self.passes(rule, constraints, node) for rule in constraints.rules
        )

    def passes(self, rule, constraints, node):
        own, domain, counts = (
            dict(constraints.memberships),
            self.domain(rule, node),
            self.counts(rule),
        )
        count = counts.get(domain, 0)
        match rule.kind:
            case RuleKind.AT_MOST:
                return count <= rule.limit
            case RuleKind.AT_LEAST_ONE:
                wanted = [r for r in constraints.rules if r.kind is RuleKind.AT_LEAST_ONE]
                first = all(r.group in own and not any(self.counts(r).values()) for r in wanted)
                return domain is not None and (first or count > 0)
            case RuleKind.SKEW:
                lowest = min(counts.values(), default=0) if len(counts) >= rule.min_domains else 0
                return domain is not None and count + (rule.group in own) - lowest <= rule.limit
            case RuleKind.DISTINCT_ITEMS:
                there = [
                    dict(groups).get(rule.group, ()) for on, groups in self.placed if on == node
                ]
                held, new = set().union(*there), set(own.get(rule.group, ()))
                limit = self.nodes[node].get(rule.key, "")
                return not limit.isdigit() or new <= held or len(held | new) <= int(limit)
        return True

    def preference(self, constraints, node):
        if constraints is None:
            return 0
        total = self.verdict(constraints.class_id, node).score
        for rule in constraints.rules:
            if rule.kind is RuleKind.PREFER:
                counts, domain = self.counts(rule), self.domain(rule, node)
                last = domain is None and rule.outside_last and rule.weight < 0
                worst = max(counts.values(), default=0) + 1
                total += rule.weight * (worst if last else counts.get(domain, 0))
        return total
