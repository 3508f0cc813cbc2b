"""The laws of preemption, checked against the facts at the moment when evictions are planned."""

from collections import Counter
from copy import copy
from math import inf

from corral_core.objects.hold import MAINTENANCE, REQUIRED, WAITING
from corral_core.planner.preemption import attempt, by_right, trimming
from corral_core.planner.preemption.plans import Plan
from tests.support import brute_force, domain_rules, facts
from tests.support.facts import total

_MOST_MEMBERS = 5  # For which every arrangement is tried.


def enforce(monkeypatch):
    """Has every plan checked before it is carried out. Returns a running count of them by kind."""
    counts, trim = Counter(), trimming.trim

    class ByRight(by_right.ByRight):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.arguments = arguments

        def plan(self, *only):
            outcome = super().plan(*only)
            if isinstance(outcome, Plan) and outcome.victims:
                partition, app, _, own = self.arguments
                victims = [each for victim in outcome.victims for each in victim.allocations]
                counts.update(_Case(partition, app, own, outcome.places, victims).check())
            return outcome

    def checked_trim(partition, queue):
        apps = facts.under(partition, queue.path)
        running = {app: list(app.allocations.values()) for app in apps}
        budgets = dict(partition.budgets)
        steps = trim(partition, queue)
        victims = [a for app in apps for a in running[app] if a.key not in app.allocations]
        _check_trim(partition, queue, running, victims, budgets)
        counts["maximum"] += bool(victims)
        return steps

    monkeypatch.setattr(attempt, "ByRight", ByRight)
    monkeypatch.setattr(trimming, "trim", checked_trim)
    return counts


def _check_protections(partition, victims, budgets):
    for victim in victims:
        settings = partition.apps[victim.app_id].queue.settings
        assert not victim.traits.pinned(), "a pinned allocation is evicted"
        assert partition.now_ns >= victim.placed_ns + settings.min_run_time_ns, "it is too young"
        assert partition.now_ns >= partition.spared.get(victim.seq, 0), "its eviction was refused"
    drawn = Counter(
        id for v in victims if v.traits.disruption for id in v.traits.disruption.budgets
    )
    assert drawn <= Counter(budgets), "a disruption budget is overdrawn"


def _left_whole(app, running, victims):
    """Whether it is left with nothing, or with enough."""
    left = [each for each in running if each not in victims]
    if not left or len(left) == len(running):
        return True
    if app.placeholders and not app.placeholders.begun:
        return False
    # Those that are taking a placeholder's place count as members.
    return facts.missing(app, left, app.swapping) == 0


def _staying(partition, queue, without=()):
    """Its use, once these and all that have been evicted already have gone."""
    apps = facts.under(partition, queue.path)
    swapped = [
        each.allocation for app in apps for each in app.all_leaving() if not each.deadline_ns
    ]
    running = [each for app in apps for each in app.allocations.values()]
    return total(each.amounts for each in running + swapped if each not in without)


def _check_guarantee_kept(queue, before, after):
    for name, guaranteed in queue.config.guaranteed.items():
        assert not before[name] >= guaranteed > after[name], f"{queue.path} loses its guarantee"


def _check_trim(partition, queue, running, victims, budgets):
    _check_protections(partition, victims, budgets)
    assert all(_left_whole(app, theirs, victims) for app, theirs in running.items())
    for below in {q for v in victims for q in partition.apps[v.app_id].queue.chain}:
        after = _staying(partition, below)
        theirs = [v for v in victims if below in partition.apps[v.app_id].queue.chain]
        before = after + total(v.amounts for v in theirs)
        if queue in below.chain:
            _check_guarantee_kept(below, before, after)
        for name, most in queue.config.max.items() if below is queue else ():
            assert not before[name] > most > after[name], "more than the excess is evicted"


def _seen_from(ancestor, leaf, priority):
    for queue in leaf.chain[: leaf.chain.index(ancestor)]:
        priority = queue.settings.priority_offset + (not queue.settings.priority_fence) * priority
    return priority


class _Case:
    def __init__(self, partition, app, own, seated, victims):
        self.partition, self.app, self.own = partition, app, own
        places = [(ask, node) for ask, node, _ in seated]
        self.places, self.victims = places, victims
        self.shapes = [ask.shape for ask, _ in places]
        self.need = total(shape.need for shape in self.shapes)
        self.priority = max(ask.priority for ask, _ in places)
        self.required = all(shape.required_node for shape in self.shapes)
        self.owners = {victim.seq: partition.apps[victim.app_id] for victim in victims}

    def check(self):
        """Returns the kinds of preemption that it is."""
        partition, app, victims = self.partition, self.app, self.victims
        assert len(self.owners) == len(victims), "a victim is named twice"
        assert all(self.owners[v.seq].allocations.get(v.key) is v for v in victims)
        _check_protections(partition, victims, partition.budgets)
        for owner in self.owners.values():
            assert _left_whole(owner, owner.allocations.values(), victims), "a gang is left partial"
        if app.short:
            members = [*app.allocations.values(), *(ask for ask, _ in self.places if ask.key)]
            assert not facts.missing(app, members), "the plan is for part of a gang"
        assert self.works(victims, as_planned=True), "the evictions are futile"
        kinds = {self.check_right(victim) for victim in victims}
        # Evictions in its own leaf may be just what brings it within its guarantee.
        if len(kinds) == 1 and len(self.shapes) <= _MOST_MEMBERS:
            self.check_none_to_spare()
        return kinds | ({"for a gang"} if len(self.places) > 1 else set())

    def check_right(self, victim):
        leaf, theirs = self.app.queue, self.owners[victim.seq].queue
        if self.required:
            assert victim.priority <= self.priority
            # Its gang may have to go with it.
            nodes = {v.node_id for v in self.victims if v.app_id == victim.app_id}
            assert nodes & {shape.required_node for shape in self.shapes}, "it is on another node"
            return "required node"
        asks = [ask for ask, _ in self.places if ask.key]
        assert self.partition.config.preemption
        assert all(ask.shape.required_node or ask.traits.preemption[1] for ask in asks)
        waited_ns = self.partition.now_ns - min(ask.created_ns for ask in asks)
        assert waited_ns >= leaf.settings.preemption_delay_ns
        assert theirs.settings.preemption_policy != "disabled"
        if theirs is leaf:
            assert leaf.settings.priority_preemption
            assert victim.priority < self.priority
            return "priority"
        self.check_guarantees(victim, leaf, theirs)
        return "guarantee"

    def check_guarantees(self, victim, leaf, theirs):
        partition, types = self.partition, self.need.keys()
        shared = next(queue for queue in leaf.chain if queue in theirs.chain)
        ours = leaf.chain[: leaf.chain.index(shared)]
        assert any(types & queue.config.guaranteed.keys() for queue in ours), "it has no guarantee"
        for name, amount in self.need.items():
            if nearest := next((q for q in leaf.chain if name in q.config.guaranteed), None):
                staying = _staying(partition, nearest, self.victims)[name]
                assert staying + amount <= nearest.config.guaranteed[name], "beyond its guarantee"
        for queue in ours:
            assert queue.settings.preemption_policy != "fence", "it reaches over a fence"
            after = _staying(partition, queue) + self.need
            assert all(after[name] <= queue.config.max.get(name, inf) for name in types)
        ceiling = _seen_from(shared, leaf, self.priority)
        assert _seen_from(shared, theirs, victim.priority) <= ceiling, "it has a higher priority"
        guards = [q for q in theirs.chain[: theirs.chain.index(shared)] if q.config.guaranteed]
        concerned = [queue for queue in guards if types & queue.config.guaranteed.keys()]
        for queue in guards:
            before, guaranteed = _staying(partition, queue), queue.config.guaranteed
            above = any(before[name] > guaranteed[name] for name in types & guaranteed.keys())
            if queue in concerned or not concerned:
                assert above, f"{queue.path} is not above its guarantee"
            _check_guarantee_kept(queue, before, _staying(partition, queue, self.victims))

    def check_none_to_spare(self):
        wholes = [
            [v for v in self.victims if v.app_id == app.id] for app in {*self.owners.values()}
        ]
        for spared in [[victim] for victim in self.victims] + wholes:
            fewer = [victim for victim in self.victims if victim not in spared]
            owner = self.owners[spared[0].seq]
            if _left_whole(owner, owner.allocations.values(), fewer):
                assert not self.works(fewer), f"{[v.key for v in spared]} could be spared"

    def works(self, victims, *, as_planned=False):
        """A plan may use room that is held for blocked jobs, but need not."""
        partition, room = self.partition, facts.unused(self.partition)
        expected = [
            each for each in facts.leaving(partition) if each.deadline_ns and not each.stuck
        ]
        gone = [*victims, *(each.allocation for each in expected)]
        passed = (WAITING, *(REQUIRED, MAINTENANCE) * self.required) if as_planned else ()

        def stands(claim):
            return claim is not self.own and claim.purpose not in passed

        def usage(apps):
            return total(a.amounts for app in apps for a in facts.booked(app) if a not in gone)

        def held(apps):
            return total(hold.quota for app in apps for hold in app.all_holds() if stands(hold))

        if not facts.within_maxima(partition, self.app, self.need, usage, held):
            return False
        for allocation in gone:
            room[allocation.node_id].update(facts.taken([allocation]))
        for node in partition.nodes.by_id.values():
            room[node.id].subtract(total(c.kept.get(node, ()) for c in node.holds if stands(c)))
        shapes = self.shapes
        if as_planned:
            assert all(ask.shape.required_node or node.schedulable for ask, node in self.places)
            assert all(ask.shape.required_node in ("", node.id) for ask, node in self.places)
            tied = {(a.shape, n.id): copy(a.shape) for a, n in self.places}
            for (_, id), shape in tied.items():
                shape.required_node = id
            shapes = [tied[ask.shape, node.id] for ask, node in self.places]
        rules = facts.rules(partition, {allocation.seq for allocation in gone})
        open_ids, nodes, shape = facts.open_ids(partition), partition.nodes.by_id, shapes[0]
        if as_planned or not any(each.topology for each in shapes):
            return brute_force.fit(shapes, room, open_ids, rules, nodes)
        if len(set(shapes)) > 1 or shape.has_vetoes():
            return False
        usable = [id for id in open_ids if rules.allows(shape.constraints, id)]
        slots = {id: facts.slots(nodes[id], shape, room[id], len(shapes)) for id in usable}
        alone = not self.app.gang
        return domain_rules.surely_fits(
            partition, self.app, shape.topology, slots, len(shapes), alone=alone, gone=gone
        )
