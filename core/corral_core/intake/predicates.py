"""Predicate classes, node attributes, and checking an ask's constraints."""

from corral_core.intake.checks import MAX_NAME_LENGTH, InvalidInputError, check_at_most
from corral_core.messages import ChangeClass, Constraints, RuleKind, Scope, SetAttributes
from corral_core.objects.ask import Hold
from corral_core.objects.classes import PredicateClass
from corral_core.objects.partition import Partition

MAX_RULES = 10_000
MAX_MEMBERSHIPS = 10_000


def change_class(partition: Partition, change: ChangeClass) -> None:
    nodes, classes = partition.nodes, partition.nodes.filters.classes
    if not change.id:
        raise InvalidInputError("a class id cannot be 0")
    for verdict in (change.otherwise, *(verdict for verdict, _ in change.nodes)):
        if verdict:
            check_at_most("the length of a refusal", len(verdict.refusal), MAX_NAME_LENGTH)
    known = change.id in classes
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
        if own and own.class_id == change.id and wanted.verdict(hold.node.id).refusal:
            partition.unhold(hold)
    partition.turns.nodes_eased()


def _holds_touched(partition: Partition, change: ChangeClass) -> list[Hold]:
    if change.drop or change.otherwise:
        return partition.turns.holds()
    listed = dict.fromkeys(id for _, node_ids in change.nodes for id in node_ids)
    return [hold for id in listed if (node := partition.nodes.by_id.get(id)) for hold in node.holds]


def set_attributes(partition: Partition, change: SetAttributes) -> None:
    node = partition.nodes.by_id.get(change.node_id)
    if node and node.attributes != change.attributes:
        partition.nodes.set_attributes(node, change.attributes)
        partition.turns.nodes_eased()


def check_constraints(constraints: Constraints) -> None:
    check_at_most("the number of rules", len(constraints.rules), MAX_RULES)
    check_at_most("the number of memberships", len(constraints.memberships), MAX_MEMBERSHIPS)
    if len(dict(constraints.memberships)) < len(constraints.memberships):
        raise InvalidInputError("it has two memberships of one group")
    for rule in constraints.rules:
        if rule.kind is RuleKind.UNKNOWN or rule.scope is Scope.UNKNOWN:
            raise InvalidInputError("a rule's kind or scope is missing or unknown")
        check_at_most("the length of a refusal", len(rule.refusal), MAX_NAME_LENGTH)
