"""The class and the groups that a waiting pod holds. Pods with the same demands share them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from corral_k8s.predicates.census import Group
from corral_k8s.predicates.demands import NO_DEMANDS, Demands, Wish
from corral_k8s.predicates.groups import Groups
from corral_k8s.predicates.view import NodeView
from corral_proto.corral.v1.predicates_pb2 import Rule
from corral_proto.predicates import PredicateCache


class HeldRule(NamedTuple):
    rule: Rule  # As the core takes it.
    group: Group


@dataclass(slots=True)
class Holding:
    """Equal to another if the core would be told the same."""

    demands: Demands = field(compare=False)
    blocked: str = ""
    class_id: int = 0
    rules: tuple[HeldRule, ...] = ()
    users: int = field(default=0, compare=False)


NO_HOLDING = Holding(NO_DEMANDS)  # That of a placed pod.


class Holdings:
    def __init__(self, cache: PredicateCache[NodeView], groups: Groups) -> None:
        self._cache = cache
        self._groups = groups
        self._held: dict[Demands, Holding] = {}

    def acquire(self, demands: Demands) -> Holding:
        holding = self._held.get(demands)
        if holding is None:
            holding = self._held[demands] = self._make(demands)
        elif holding.class_id:
            self._cache.stats.hits += 1
        holding.users += 1
        return holding

    def release(self, holding: Holding) -> None:
        if holding is NO_HOLDING:
            return
        holding.users -= 1
        if not holding.users:
            del self._held[holding.demands]
            self._cache.release(holding.class_id)
            for rule, group in holding.rules:
                self._groups.release(group)
                self._cache.release(rule.eligible_class)

    def _make(self, demands: Demands) -> Holding:
        if demands.blocked:
            return Holding(demands, demands.blocked)
        class_id = self._cache.acquire(demands.filters, demands.required_node)
        return Holding(demands, "", class_id, tuple(map(self._hold, demands.wishes)))

    def _hold(self, wish: Wish) -> HeldRule:
        group = self._groups.hold(wish.group)
        rule = Rule(group=group.id, eligible_class=self._cache.acquire(wish.eligible))
        rule.MergeFrom(wish.rule)
        return HeldRule(rule, group)
