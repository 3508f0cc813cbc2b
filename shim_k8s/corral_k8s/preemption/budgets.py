"""PodDisruptionBudgets: which pods they cover, and how many evictions each allows."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from corral_k8s.objects import PodDisruptionBudget
from corral_k8s.predicates.index import Labelled, Namespaces, PodIndex
from corral_k8s.predicates.selectors import compile_selector
from corral_k8s.predicates.terms import NOTHING, Term
from corral_proto import pb

# The API server evicts no pod that two budgets cover. The core is never told of this one.
NEVER = 1


@dataclass(slots=True, eq=False)
class _Budget:
    id: int
    name: str
    term: Term
    allowed: int = 0
    # Victims that `allowed` may not reflect yet, by UID, and whether each has been evicted.
    owed: dict[str, bool] = field(default_factory=dict)


class Budgets:
    def __init__(self) -> None:
        self._by_uid: dict[str, _Budget] = {}
        self._by_id: dict[int, _Budget] = {}
        self._index: PodIndex[Labelled, _Budget] = PodIndex(Namespaces())
        self._dirty: set[int] = set()
        self._last_id = NEVER

    def put(self, item: PodDisruptionBudget) -> list[Term]:
        """Returns selectors for the pods whose cover has changed."""
        meta, selector = item.metadata, item.spec.selector
        requirements = NOTHING if selector is None else compile_selector(selector)
        term = Term(requirements, frozenset({meta.namespace}))
        budget, changed = self._by_uid.get(meta.uid), []
        if budget is None or budget.term != term:
            changed = [*self.delete(meta.uid), term]
            self._last_id += 1
            budget = _Budget(self._last_id, meta.name, term)
            self._by_uid[meta.uid] = self._by_id[budget.id] = budget
            self._index.watch(budget, (term,))
        current = item.status.observed_generation >= meta.generation
        budget.allowed = item.status.disruptions_allowed if current else 0
        budget.owed = {uid: False for uid, evicted in budget.owed.items() if not evicted}
        self._dirty.add(budget.id)
        return changed

    def delete(self, uid: str) -> list[Term]:
        budget = self._by_uid.pop(uid, None)
        if budget is None:
            return []
        del self._by_id[budget.id]
        self._index.unwatch(budget)
        self._dirty.add(budget.id)
        return [budget.term]

    def covering(self, pod: Labelled) -> tuple[int, ...]:
        if not self._by_id:
            return ()
        found = self._index.watchers_of(pod)
        return (NEVER,) if len(found) > 1 else tuple(budget.id for budget in found)

    def owe(self, uid: str, ids: Iterable[int], *, evicted: bool = False) -> None:
        for budget in self._known(ids):
            budget.owed[uid] = evicted

    def settle(self, uid: str, ids: Iterable[int]) -> None:
        """The pod has gone or is spared, so the core's own count has to be put right."""
        for budget in self._known(ids):
            if budget.owed.pop(uid, None) is not None:
                self._dirty.add(budget.id)

    def refusal(self, ids: tuple[int, ...]) -> str:
        """What the Eviction API would say, for where it may not be used."""
        if NEVER in ids:
            return "more than one PodDisruptionBudget covers it"
        for budget in self._known(ids):
            if budget.allowed <= sum(budget.owed.values()):
                return f"PodDisruptionBudget {budget.name} allows no disruption"
        return ""

    def start_afresh(self) -> None:
        self._dirty = set(self._by_id)

    def flush(self) -> list[pb.Change]:
        changes = []
        for number in sorted(self._dirty):
            budget = self._by_id.get(number)
            allowed = max(0, budget.allowed - len(budget.owed)) if budget else 0
            told = pb.DisruptionBudget(id=number, allowed=allowed, drop=budget is None)
            changes.append(pb.Change(budget=told))
        self._dirty.clear()
        return changes

    def _known(self, ids: Iterable[int]) -> list[_Budget]:
        return [self._by_id[each] for each in ids if each in self._by_id]
