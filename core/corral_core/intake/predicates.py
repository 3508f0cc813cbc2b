"""Predicate classes, node attributes, and checking an ask's constraints."""

from corral_core.intake.checks import (
    MAX_NAME_LENGTH,
    MAX_TAGS,
    InvalidInputError,
    check_at_most,
    check_name,
    quote,
)
from corral_core.messages import (
    MAINTENANCE_ATTRIBUTE,
    ChangeClass,
    Constraints,
    Rejected,
    RuleKind,
    Scope,
    Selector,
    SelectorKind,
    SetAttributes,
)
from corral_core.objects.constraints.classes import PredicateClass
from corral_core.objects.hold import Hold
from corral_core.objects.maintenance import window_of
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition

MAX_RULES = 10_000
MAX_MEMBERSHIPS = 10_000
MAX_SELECTORS = 64
MAX_SELECTOR_VALUES = 10_000


def change_class(partition: Partition, change: ChangeClass) -> None:
    nodes, classes = partition.nodes, partition.nodes.filters.classes
    if not change.id:
        raise InvalidInputError("a class id cannot be 0")
    for verdict in (change.otherwise, *(verdict for verdict, _ in change.nodes)):
        if verdict:
            check_at_most("the length of a refusal", len(verdict.refusal), MAX_NAME_LENGTH)
    known = change.id in classes
    nodes.filters.version += 1
    if change.drop:
        classes.pop(change.id, None)
    elif change.otherwise:
        classes[change.id] = PredicateClass(change.otherwise)
    elif not known:
        raise InvalidInputError(f"class {change.id} is unknown, so it needs `otherwise`")
    for verdict, node_ids in () if change.drop else change.nodes:
        classes[change.id].set(verdict, node_ids)

    wanted = nodes.filters.predicate_class(change.id)
    for hold in _holds_touched(partition, change) if known else ():
        own = hold.shape.constraints
        if own and own.class_id == change.id:
            for node in [node for node in hold.needs if wanted.verdict(node.id).refusal]:
                partition.holds.give_up(node, [hold])
    partition.turns.class_changed(change.id)


def _holds_touched(partition: Partition, change: ChangeClass) -> list[Hold]:
    if change.drop or change.otherwise:
        return partition.turns.holds()
    listed = dict.fromkeys(id for _, node_ids in change.nodes for id in node_ids)
    nodes = filter(None, map(partition.nodes.by_id.get, listed))
    return [hold for node in nodes for hold in node.holds if isinstance(hold, Hold)]


def set_attributes(partition: Partition, change: SetAttributes) -> None:
    node = partition.nodes.by_id.get(change.node_id)
    if node and node.attributes != change.attributes:
        check_at_most("the number of attributes", len(change.attributes), MAX_TAGS)
        before = node.attributes.get(MAINTENANCE_ATTRIBUTE)
        partition.nodes.set_attributes(node, change.attributes)
        if node.attributes.get(MAINTENANCE_ATTRIBUTE) != before:
            plan_maintenance(partition, node)
        for hold in node.holds:
            own = hold.shape.filtered if isinstance(hold, Hold) else None
            if own and own.selectors and partition.nodes.refused(own, node.id):
                assert isinstance(hold, Hold)
                partition.holds.give_up(node, [hold])
        partition.turns.nodes_eased()


def plan_maintenance(partition: Partition, node: Node) -> None:
    """A window that cannot be read is reported, and the node stays in use."""
    window = window_of(node)
    partition.holds.set_maintenance(node, window, partition.now_ns)
    if not window and (text := node.attributes.get(MAINTENANCE_ATTRIBUTE)):
        reason = (
            f"{MAINTENANCE_ATTRIBUTE} {quote(text)} of node {quote(node.id)} is ignored:"
            " expected START or START-END in Unix seconds, with END after START"
        )
        partition.effects.append(Rejected(partition.name, "change", "", reason))


def check_constraints(constraints: Constraints) -> None:
    check_at_most("the number of rules", len(constraints.rules), MAX_RULES)
    check_at_most("the number of memberships", len(constraints.memberships), MAX_MEMBERSHIPS)
    if len(dict(constraints.memberships)) < len(constraints.memberships):
        raise InvalidInputError("it has two memberships of one group")
    check_at_most("the number of selectors", len(constraints.selectors), MAX_SELECTORS)
    for selector in constraints.selectors:
        _check_selector(selector)
    for rule in constraints.rules:
        if rule.kind is RuleKind.UNKNOWN or rule.scope is Scope.UNKNOWN:
            raise InvalidInputError("a rule's kind or scope is missing or unknown")
        check_at_most("the length of a refusal", len(rule.refusal), MAX_NAME_LENGTH)


def _check_selector(selector: Selector) -> None:
    kind, values = selector.kind, selector.values
    if kind is SelectorKind.UNKNOWN:
        raise InvalidInputError("a selector's type is unknown")
    check_name("selector key", selector.key)
    check_at_most("the number of a selector's values", len(values), MAX_SELECTOR_VALUES)
    check_at_most("the length of a value", max(map(len, values), default=0), MAX_NAME_LENGTH)
    if bool(values) != (kind in (SelectorKind.IN_SET, SelectorKind.NOT_IN_SET)):
        needs = "takes no values" if values else "needs values"
        raise InvalidInputError(f"the {kind.name} selector of {quote(selector.key)} {needs}")
