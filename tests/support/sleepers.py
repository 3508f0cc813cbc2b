"""Once a core has settled, nothing that waits could start, and no ask could reserve a node.

Where it takes precedence to pass a hold, the hold is taken to stand.
"""

from collections import Counter
from itertools import combinations

from corral_core.objects.hold import MINIMUM
from tests.support import brute_force, domain_rules, facts

# Gangs of mixed members are tried in every way only up to these sizes.
_MOST_ASKS, _MOST_NODES = 5, 5


def check(partition, now_ns):
    waiting = [app for app in partition.apps.values() if app.waiting and not app.brake]
    view = _View(partition, now_ns) if waiting else None
    for app in waiting:
        for group in app.placeholders.groups.values() if app.placeholders else ():
            assert not (group.parked and group.held), "an ask could replace a placeholder"
        if not _may_start(partition, app) or app.state == "Resuming":
            continue
        for ask, holds in app.holds.items():
            for hold in holds:
                assert not view.could_start(app, [ask.shape], hold), f"{ask.key} holds but fits"
        kept_out = app.backing_off or _out_of_turn(app)
        if app.gang and (app.gang_hold or not kept_out):
            for shapes in _gangs(partition, app):
                assert not view.could_start(app, shapes, app.gang_hold, alone=False), (
                    f"gang {app.id} fits"
                )
        for run in () if kept_out or app.short else app.runs.values():
            view.check_ask(app, min(run.asks, key=lambda ask: ask.rank()))


class _View:
    def __init__(self, partition, now_ns):
        self.partition, self.now_ns = partition, now_ns
        self.nodes = list(partition.nodes.by_id.values())
        self.open_ids = facts.open_ids(partition)
        self.unused = facts.unused(partition)
        self.rules = facts.rules(partition)

    def stands(self, claim, shapes, own):
        limits = [shape.limit_ns for shape in shapes]
        return claim is not own and not (
            all(limits) and self.now_ns + max(limits) <= claim.start_ns
        )

    def within_quota(self, app, shapes, own):
        def held(apps):
            holds = [hold for other in apps for hold in other.all_holds()]
            return facts.total(hold.quota for hold in holds if self.stands(hold, shapes, own))

        need = facts.total(shape.need for shape in shapes)
        return facts.within_maxima(self.partition, app, need, facts.used, held)

    def could_start(self, app, shapes, own, *, alone=True):
        if not self.within_quota(app, shapes, own):
            return False
        room = dict(self.unused)
        for node in self.nodes:
            if kept := [c.kept.get(node, ()) for c in node.holds if self.stands(c, shapes, own)]:
                room[node.id] = room[node.id].copy()
                room[node.id].subtract(facts.total(kept))
        if not _alike(shapes):
            plain = not any(shape.devices or shape.topology for shape in shapes)
            return plain and brute_force.fit(shapes, room, self.open_ids, self.rules)
        shape, count = shapes[0], len(shapes)
        slots = {n.id: facts.slots(n, shape, room[n.id], count) for n in self.eligible(shape)}
        return self.holds(app, shape, slots, count, alone)

    def holds(self, app, shape, slots, count, alone):
        if not shape.topology:
            return count <= sum(slots.values())
        return domain_rules.surely_fits(
            self.partition, app, shape.topology, slots, count, alone=alone
        )

    def eligible(self, shape):
        required = shape.required_node
        found = [n for n in self.nodes if (n.id == required if required else n.schedulable)]
        return [node for node in found if self.rules.allows(shape.constraints, node.id)]

    def check_ask(self, app, ask):
        shape, hold = ask.shape, app.gang_hold
        own = hold if hold and hold.purpose is MINIMUM else None
        assert not self.could_start(app, [shape], own), f"{ask.key} sleeps but fits"
        delay_ns = self.partition.config.settings.reservation_delay_ns
        aged = delay_ns is not None and self.now_ns >= max(
            ask.created_ns + delay_ns, app.rests_until_ns
        )
        may_hold = aged and not hold and app.queue.settings.reservation_jobs is None
        if (shape.required_node or may_hold) and self.within_quota(app, [shape], None):
            for node in self.eligible(shape):
                most = facts.whole(node) if shape.required_node else Counter(node.reachable)
                slots = {node.id: facts.slots(node, shape, most, 1)}
                free = shape.required_node or not node.holds
                could = free and self.holds(app, shape, slots, 1, alone=True)
                assert not could, f"{ask.key} sleeps but could reserve {node.id}"


def _alike(shapes):
    rules = shapes[0].constraints and shapes[0].constraints.rules
    return len(shapes) == 1 or (len(set(shapes)) == 1 and not rules)


def _gangs(partition, app):
    """The shapes of each choice of members that the core is sure to find room for, if any is."""
    asks = sorted(app.asks.values(), key=lambda ask: ask.rank())
    waiting = [ask for ask in asks for _ in range(min(ask.remaining, 1000))]
    small = len(partition.nodes.by_id) <= _MOST_NODES
    if not app.short:
        members = [ask for ask in waiting if ask.traits.placeholder]
        held = [a.amounts for a in app.allocations.values() if a.traits.placeholder]
        known = facts.total([*held, *(ask.shape.need for ask in members)])
        whole = app.placeholders.begun or facts.within(app.placeholders.total, known)
        choices = [members] if whole and members else []
    elif app.quorum.terms.min_resources and not app.allocations:
        choices = []
    else:
        count = facts.missing(app, app.allocations.values())
        roles = Counter(dict(app.quorum.terms.role_minimums))
        roles -= facts.roles(app.allocations.values())
        every = small and len(waiting) <= _MOST_ASKS
        choices = [
            members
            for members in (combinations(waiting, count) if every else [waiting[:count]])
            if len(members) == count and roles <= Counter(a.traits.task_group for a in members)
        ]
    for shapes in dict.fromkeys(tuple(ask.shape for ask in members) for members in choices):
        if _alike(shapes) or (small and len(shapes) <= _MOST_ASKS):
            yield shapes


def _may_start(partition, app):
    if app.state != "Accepted" or app.started:
        return True
    counts = [
        (limit.max_applications, sum(other.started for other in apps))
        for _, limit, apps in facts.personal_limits(partition, app)
    ]
    for queue in () if app.all_holds() else app.queue.chain:
        if most := queue.config.max_applications:
            running = sum(map(facts.counts_as_running, facts.under(partition, queue.path)))
            counts.append((most, running))
    return all(not most or running < most for most, running in counts)


def _out_of_turn(app):
    if app.state != "Accepted" or app.queue.settings.sort_policy != "stateaware":
        return False
    return any(
        other.state == "Starting"
        or (
            other.state == "Accepted"
            and not other.brake
            and (other.submitted_ns, other.seq) < (app.submitted_ns, app.seq)
        )
        for other in app.queue.apps.values()
    )
