"""Random histories with all that batch work brings: gangs, run-time limits and evictions."""

from collections import Counter

from msgspec.structs import replace

from corral_core import messages as m
from tests.support import facts
from tests.support.histories import RESERVATION_PROPERTIES, SECOND, History, existing

ROLES = ["boss", "hand"]


class BatchHistory(History):
    def __init__(self, seed):
        super().__init__(seed)
        pick = self.rng.choice
        self.nodes = self.nodes[:6]
        self.timed = pick([0, 0.5, 1])
        self.preempting = pick([0, 0.7, 1, 1])
        self.placeholders = pick([0, 0, 0.3, 0.8])
        self.terms = pick([0, 0.3, 0.7])
        self.protected = pick([0, 0, 0.3])
        self.windows = pick([0, 0, 0.2])
        self.confirming = pick([0.1, 0.5, 1])  # The chance that what is leaving has left by now.
        self.priorities = pick([self.priorities, [0, 1, 2]])

    def tick(self):
        self.now_ns += self.rng.choice([0, 0, 1, 1, 2, 3, 5, 16, 16, 31, 70, 301, 901]) * SECOND
        self.now_ns += self.maybe(0.02) * 3601 * SECOND
        return self.now_ns

    def opening(self):
        return [*super().opening(), m.ChangeBudget("", 1, 2)]

    def inputs_for(self, partition):
        inputs = self.inputs(*existing(partition)) if self.maybe(0.7) else []
        for leaving in facts.leaving(partition):
            if self.maybe(self.confirming):
                inputs += self._answer(leaving.allocation)
        for app in partition.apps.values():
            for allocation in app.allocations.values():
                if 0 < allocation.end_ns <= self.now_ns and self.maybe(0.7):
                    inputs.append(m.Release("", app.id, allocation.key))
                elif allocation.traits.placeholder and self.maybe(0.1):
                    inputs.append(self._successor(allocation))
        if self.maybe(0.25):
            inputs += self._job()
        if self.maybe(self.protected):
            allowed = self.rng.choice([None, 0, 1, 3])
            inputs.append(m.ChangeBudget("", self.rng.randint(1, 2), allowed))
        if self.maybe(0.2 * self.terms):
            inputs.append(m.ChangeGang("", self._app(), self.rng.randrange(4), self._terms()))
        return inputs

    def _answer(self, allocation):
        if self.maybe(0.15):
            return [m.RefuseEviction("", allocation.app_id, allocation.key)]
        answer = [m.Release("", allocation.app_id, allocation.key, confirmation=self.maybe(0.9))]
        if self.maybe(0.5) and not allocation.traits.placeholder:
            answer.insert(self.rng.randrange(2), asked_again(allocation))
        return answer

    def _successor(self, placeholder):
        ask = self._new_member(placeholder.app_id, placeholder.traits.task_group)
        return replace(ask, amounts=placeholder.amounts) if self.maybe(0.8) else ask

    def _new_member(self, app, role, *, placeholder=False):
        ask = self._new_ask()
        traits = replace(ask.traits, task_group=role, placeholder=placeholder)
        count = ask.count and min(ask.count, 3)
        return replace(ask, app_id=app, node_id="", traits=traits, count=count)

    def _job(self):
        """An application starts afresh, and asks for all that it needs."""
        add, with_placeholders = self._application(self._app()), self.maybe(self.placeholders)
        asks = [
            self._new_member(add.app_id, self.rng.choice(ROLES), placeholder=with_placeholders)
            for _ in range(self.rng.randint(1, 4))
        ]
        if with_placeholders:
            total = facts.total(ask.amounts for ask in asks for _ in range(ask.count or 1))
            add = replace(
                add,
                placeholder_ask=tuple(sorted(total.items())),
                placeholder_timeout_ns=self.rng.choice([0, 60 * SECOND]),
                hard=self.maybe(0.5),
            )
        return [m.RemoveApplication("", add.app_id), add, *asks]

    def _application(self, id):
        add = super()._application(id)
        return replace(add, terms=self._terms()) if self.maybe(self.terms) else add

    def _terms(self):
        roles = Counter(self.rng.choices(ROLES, k=self.rng.choice([0, 0, 1, 2])))
        return m.GangTerms(
            succeeded=self.rng.choice([0, 0, 0, 1]),
            min_resources=self._amounts(12) if self.maybe(0.4) else (),
            role_minimums=tuple(sorted(roles.items())),
            mend_timeout_ns=self.rng.choice([0, 20 * SECOND]),
        )

    def _ask(self, app, key):
        ask, pick = super()._ask(app, key), self.rng.choice
        tags, disruption = dict(ask.traits.tags), None
        if self.maybe(self.timed):
            tags["corral.io/run-limit"] = pick(["10", "60", "600"])
        if self.maybe(self.protected):
            tags[m.CHECKPOINT_TAG] = str(self.now_ns // SECOND)
            disruption = m.Disruption(
                budgets=pick([(), (1,), (1, 2)]),
                grace_ns=pick([None, 0, 30 * SECOND]),
                leaving=self.maybe(0.1),
                nominated_nodes=pick([(), (), (self._node_id(), self._node_id())]),
                rounds=pick([0, 0, 2]),
            )
        traits = m.Traits(
            tags,
            task_group=pick(ROLES) if self.maybe(max(self.terms, self.placeholders)) else "",
            placeholder=self.maybe(0.1 * self.placeholders),
            originator=self.maybe(0.1),
            preemption=(self.maybe(0.8), self.maybe(self.preempting)),
            disruption=disruption,
        )
        return replace(ask, traits=traits)

    def _attributes(self):
        attributes = super()._attributes()
        if self.maybe(self.windows):
            start = self.now_ns // SECOND + self.rng.choice([-5, 30, 100, 1000])
            attributes[m.MAINTENANCE_ATTRIBUTE] = self.rng.choice(
                [f"{start}", f"{start}-{start + 99}"]
            )
        return attributes

    def _partition(self):
        partition = super()._partition()
        partition["preemption"] = {
            "enabled": self.maybe(0.95),
            "quotapreemptionenabled": self.maybe(0.5),
        }
        if self.maybe(0.2):
            partition["queues"][0]["properties"]["corral.fairness.halflife"] = "10m"
        return partition

    def _queue(self, name):
        queue = super()._queue(name)
        if self.maybe(0.4 * self.preempting):
            queue["resources"].setdefault("guaranteed", self._quantities(12))
        choices = {
            "preemption.policy": (0.15, ["fence", "disabled"]),
            "preemption.delay": (0.8, ["1s", "5s"]),
            "quota.preemption.delay": (0.5, ["10s"]),
            "corral.preemption.priority": (0.5 * self.preempting, ["enabled"]),
            "corral.preemption.minruntime": (self.protected, ["20s"]),
            "corral.preemption.timeout": (0.5, ["30s"]),
            **{key: (0.3, values) for key, values in RESERVATION_PROPERTIES.items()},
            "corral.runlimit.weight": (0.2 * self.timed, ["0.5"]),
        }
        for key, (chance, values) in choices.items():
            if self.maybe(chance):
                queue["properties"][key] = self.rng.choice(values)
        return queue


def asked_again(victim):
    """What a controller asks for in place of an allocation that was evicted."""
    tags = {key: value for key, value in victim.traits.tags.items() if key != "creationTime"}
    disruption = victim.traits.disruption and m.Disruption(victim.traits.disruption.budgets)
    traits = replace(victim.traits, tags=tags, disruption=disruption)
    return m.PutAsk("", victim.app_id, victim.key, victim.amounts, victim.priority, "", traits)


class CrowdedHistory(BatchHistory):
    """A full cluster, on which whole jobs arrive that have the right to evict others."""

    def __init__(self, seed):
        super().__init__(seed)
        pick = self.rng.choice
        self.nodes = [f"n{i}" for i in range(pick([1, 2, 3, 4]))]
        self.apps = [f"app{i}" for i in range(8)]
        self.queues = ["root.a", "root.b", "root.p.x", "root.p.y"]
        self.priorities = pick([[0], [0, 0, 1], [0, 1, 2]])
        self.sizes = [self._amounts(3) for _ in range(pick([1, 3, 8]))]
        self.preempting, self.limits = 1, pick([0, 0, 0.3])
        self.gangs, self.terms = pick([0, 0.5, 0.9]), pick([0, 0, 0.4])
        self.picky, self.placeholders = pick([0, 0, 0.5]), pick([0, 0, 0, 0.4])

    def inputs(self, asks, allocations):
        return super().inputs(asks, allocations) if self.maybe(0.3) else self._job()

    def _job(self):
        remove, add, *asks = super()._job()
        members = min(add.min_members, sum(ask.count or 1 for ask in asks))
        return [remove, replace(add, min_members=members), *asks]

    def _partition(self):
        partition = super()._partition()
        parent = self._queue("p") | {"queues": [self._queue("x"), self._queue("y")]}
        if self.maybe(0.7):
            del parent["resources"]
        partition["queues"][0]["queues"] = [self._queue("a"), self._queue("b"), parent]
        return partition

    def _queue(self, name):
        queue, share = super()._queue(name), self.rng.randint(1, 4 * len(self.nodes))
        amounts = self.rng.choice([{"vcore": f"{share}m"}, {"memory": share}, None])
        queue["resources"].pop("guaranteed", None)
        if self.maybe(0.6):
            queue["resources"]["guaranteed"] = amounts or {"vcore": f"{share}m", "memory": share}
        return queue


def batch_history(seed):
    return (CrowdedHistory if seed % 2 else BatchHistory)(seed)
