"""Recounts a core from its facts (nodes, asks, allocations, holds) and compares its totals."""

from collections import Counter

from corral_core.objects.hold import FREED, MAINTENANCE, MENDING, MINIMUM, REQUIRED, WAITING
from corral_core.objects.timers import NEVER, Timer
from tests.support import facts, sleepers
from tests.support.facts import booked, pending, total, under, used


def check(scheduler):
    """Raises AssertionError at the first invariant that is broken."""
    for tenant in scheduler.tenants.values():
        for partition in tenant.partitions.values():
            _nodes(partition)
            _claims(partition)
            _departures(partition)
            _timers(partition)
            for app in partition.apps.values():
                _application(partition, app)
                _gang(partition, app)
                _task_groups(partition, app)
            _queues(partition)
            _allowances(partition)
            _groups(partition)
            _sets(partition)
            _brakes(tenant, partition)
            if tenant.synced and scheduler.settled(tenant.rm_id):
                sleepers.check(partition, scheduler.now_ns)
                _deferred(partition)


def check_decision(partition, app_id, allocations):
    """For right after the core has placed these allocations, which it must not have overbooked."""
    app, room = partition.apps[app_id], facts.unused(partition)
    assert not app.short, "a gang was left partial"
    assert not app.brake, "work has started under a brake"
    for allocation in allocations:
        node = partition.nodes.by_id[allocation.node_id]
        required = allocation.traits.tags.get("yunikorn.apache.org/requiredNode")
        assert node.id == required if required else node.schedulable
        for claim in node.holds:
            if claim.purpose is MAINTENANCE and not required:
                assert 0 < allocation.end_ns <= claim.start_ns, f"{node.id} is due for maintenance"
        for name in facts.taken([allocation]):
            assert room[node.id][name] >= 0, f"{node.id} is overbooked"
        for name in total([allocation.amounts]):
            for most, apps in facts.maxima(partition, app):
                assert used(apps)[name] <= most.get(name, float("inf")), "a limit is exceeded"


def _plain(totals):
    return {name: amount for name, amount in totals.items() if amount}


def _nodes(partition):
    nodes, room = list(partition.nodes.by_id.values()), facts.unused(partition)
    assert partition.nodes.capacity == total(node.capacity for node in nodes)
    for node in nodes:
        kept = total(claim.kept.get(node, ()) for claim in node.holds)
        room[node.id].subtract(kept)
        assert (_plain(node.free), node.kept) == (_plain(room[node.id]), kept), node.id
        reachable = facts.whole(node)
        reachable.subtract(facts.taken(a for a in node.allocations.values() if a.traits.pinned()))
        assert _plain(node.reachable) == _plain(reachable), node.id
        assert all(a.node_id == node.id for a in node.allocations.values())
        assert list(node.allocations) == sorted(node.allocations)
    assert [node.id for node in nodes if node.standing] == facts.open_ids(partition)

    owned = [a for app in partition.apps.values() for a in booked(app)]
    on_nodes = {a.seq: a for node in nodes for a in node.allocations.values()}
    assert partition.nodes.pinned == {seq for seq, a in on_nodes.items() if a.traits.pinned()}
    assert on_nodes == {a.seq: a for a in [*owned, *partition.foreign.values()]}
    endings = [(end_ns, a.seq) for end_ns, together in partition.endings for a in together]
    assert sorted(endings) == sorted((a.end_ns, a.seq) for a in on_nodes.values() if a.end_ns)
    assert partition.spared.keys() <= on_nodes.keys()


def _claims(partition):
    nodes, holds = partition.nodes.by_id.values(), facts.holds(partition)
    windows = [claim for node in nodes for claim in node.holds if claim.purpose is MAINTENANCE]
    assert Counter((claim, node) for claim in holds + windows for node in claim.needs) == Counter(
        (claim, node) for node in nodes for claim in node.holds
    )
    assert set(holds) == set(partition.turns.holds())
    starts = [claim.start_ns for claim in holds + windows if claim.start_ns]
    assert partition.nodes.hold_starts.top == max(starts, default=None)
    for node in nodes:
        purposes = Counter(claim.purpose for claim in node.holds)
        assert max(purposes[WAITING], purposes[MAINTENANCE]) <= 1, f"{node.id} is held twice"
    for hold in holds:
        assert hold.kept.keys() <= hold.needs.keys()
        assert hold.purpose is WAITING or not hold.standing
        assert hold.purpose is FREED or not hold.places
        if hold.ask:
            assert hold.shape is hold.ask.shape
            assert hold.purpose in (FREED, REQUIRED if hold.shape.required_node else WAITING)
        if hold.roams:
            woken = hold in partition.turns.planned or hold in partition.turns.held.ready.items
            assert hold.stale or woken, "a plan would never be made again"
        for node, needs in hold.needs.items():
            kept = total([hold.kept.get(node, ())])
            due = facts.taken(a for a in node.allocations.values() if 0 < a.end_ns <= hold.start_ns)
            assert kept <= total([needs]) <= kept + due, f"{hold.app.id} keeps the wrong amount"


def _departures(partition):
    records = facts.leaving(partition)
    assert partition.departures.by_seq == {each.allocation.seq: each for each in records}
    expected = [each for each in records if each.deadline_ns and not each.stuck]
    for node in partition.nodes.by_id.values():
        here = [each.allocation for each in expected if each.allocation.node_id == node.id]
        assert node.leaving == facts.taken(here), node.id
    due_ns = partition.timers.due_ns(Timer.STUCK, None)
    assert all(due_ns and due_ns <= each.deadline_ns for each in expected), "a deadline is lost"


def _timers(partition):
    live = {None, *partition.apps.values(), *facts.holds(partition)}
    for kind, owner, *_ in partition.timers.listed() + partition.chores.listed():
        if kind not in (Timer.AGED, Timer.MAINTENANCE, Timer.TRIM):
            assert owner in live, f"a {kind.name} timer has outlived its owner"
    assert {*partition.thwarted.apps, *partition.turns.restless} <= live


def _brakes(tenant, partition):
    here = [b for b in tenant.brakes if b.partition in ("", partition.name.lower())]
    names = {(b.kind.name, b.name) for b in here}
    assert bool(partition.brakes.evictions) == (("EVICTIONS", "") in names)
    for app in partition.apps.values():
        queues = [("QUEUE", queue.path) for queue in app.queue.chain]
        stopped = not names.isdisjoint([("PARTITION", ""), ("APPLICATION", app.id), *queues])
        aside = partition.timers.due_ns(Timer.ASIDE, app) is not None
        assert bool(app.brake) == (stopped or aside), app.id
        assert (app.lane.line is app.queue.line) == (not app.brake), app.id
        assert not (app.brake and app.all_holds()), f"{app.id} holds room under a brake"
    for kind, owner, due_ns, _ in partition.chores.listed():
        if due_ns == NEVER and (kind, owner) not in partition.chores.deferred:
            assert owner.brake, f"a {kind.name} chore would never be done"
    for kind, owner in partition.chores.deferred:
        assert kind is Timer.TRIM or partition.apps.get(owner.id) is owner


def _deferred(partition):
    if partition.chores.deferred and not partition.brakes.evictions:
        due_ns = partition.chores.due_ns(*next(iter(partition.chores.deferred)))
        assert due_ns <= partition.brakes.paid_ns, "evictions wait for nothing"


def _application(partition, app):
    assert partition.queues.by_path[app.queue.path].apps[app.id] is app
    assert app.allocated == used([app])
    assert app.pending() == pending([app])
    assert app.waiting == sum(ask.remaining for ask in app.asks.values())
    assert not app.asks.keys() & app.allocations.keys()
    assert app.state != "Starting" or app.queue.settings.sort_policy == "stateaware"
    if app.quorum and app.quorum.terms.kept:
        assert partition.timers.due_ns(Timer.KEPT, app), "its nodes would be kept for ever"
    elif not app.waiting and not booked(app):
        # After its placeholders have timed out, it waits for real asks as a new one does.
        resumed = app.state == "Accepted" and app.state_log[-2][0] == "Resuming"
        assert resumed or app.state in ("New", "Completing"), (app.id, app.state)
    elif app.state in ("New", "Completing"):
        only_placeholders = all(a.traits.placeholder for a in booked(app))
        assert app.state == "Completing", app.id
        assert only_placeholders, app.id
        assert not app.waiting, app.id
    for ask, holds in app.holds.items():
        assert app.asks[ask.key] is ask
        assert 0 < len(holds) <= ask.remaining - ask.swapping
    in_runs = {ask for run in app.runs.values() for ask in run.asks}
    assert in_runs == {ask for ask in app.asks.values() if _takes_turns(app, ask)}
    entries = [app.gang] if app.gang and app.waiting else []
    entries += [] if app.short else app.runs.values()
    assert Counter(entries) == Counter([*app.lane.ready.items, *app.lane.asleep])


def _takes_turns(app, ask):
    held = len(app.holds.get(ask, ()))
    if ask.traits.placeholder or _parked(app, ask) or (held and ask.shape.required_node):
        return False
    return ask.remaining - ask.swapping - held > 0


def _placeholders(app):
    """Those that wait or are in place."""
    works = [*app.allocations.values(), *(ask for ask in app.asks.values() if ask.remaining)]
    return [work for work in works if work.traits.placeholder]


def _parked(app, ask):
    if not app.placeholders or ask.traits.placeholder or ask.oversized or ask in app.holds:
        return False
    groups = {work.traits.task_group for work in _placeholders(app)}
    return ask.traits.task_group in groups and ask.remaining > ask.swapping


def _gang(partition, app):
    assert +(app.roles or Counter()) == facts.roles(app.allocations.values())
    missing = facts.missing(app, app.allocations.values())
    assert app.missing() == missing
    placeholders = _placeholders(app) if app.placeholders else []
    lacks = bool(missing) and not placeholders and not app.swapping
    assert app.short == (lacks or app.state == "Resuming"), app.id
    asked = any(work.key in app.asks for work in placeholders)
    assert bool(app.gang) == ((lacks or asked) and app.state != "Resuming"), app.id
    assert not (app.short and app.holds), "members hold nodes one by one"
    purpose = app.gang_hold and app.gang_hold.purpose
    partial = bool(app.quorum and app.short and app.allocations)
    assert partial == (partition.chores.due_ns(Timer.MEND, app) is not None), app.id
    keeps = bool(app.quorum and app.short and app.quorum.terms.kept)
    mends = (partial or keeps) and not app.brake
    assert purpose in (MENDING, FREED) if mends else purpose is not MENDING, app.id
    assert purpose is not MINIMUM or (app.allocations and app.quorum.terms.min_resources)


def _task_groups(partition, app):
    swaps = Counter(each.swap.ask for each in app.all_leaving() if each.swap)
    assert app.swapping == swaps.total()
    assert all(ask.swapping == swaps[ask] for ask in app.asks.values())
    if not app.placeholders:
        return
    works, groups = _placeholders(app), app.placeholders.groups
    assert Counter((work.traits.task_group, work.key) for work in works) == Counter(
        (name, work.key)
        for name, group in groups.items()
        for work in (*group.asked, *group.held.values())
    )
    assert app.placeholders.held == total(w.amounts for w in works if w.key in app.allocations)
    timed = partition.chores.due_ns(Timer.PLACEHOLDERS, app) is not None
    assert timed or not app.placeholders.held, "its placeholders would never time out"
    parked = {ask for group in groups.values() for ask in group.parked}
    assert parked == {ask for ask in app.asks.values() if _parked(app, ask)}


def _quota(quota, apps, *, holds_count=True):
    assert quota.used == used(apps), quota.path
    assert quota.members == len(apps)
    holds = [hold for app in apps for hold in app.all_holds() if hold.quota and holds_count]
    assert (set(quota.holds), quota.held) == (set(holds), total(hold.quota for hold in holds))
    going = [each for app in apps for each in app.all_leaving() if each.deadline_ns]
    assert quota.leaving == total(each.allocation.amounts for each in going)
    assert quota.stuck == total(each.allocation.amounts for each in going if each.stuck)


def _queues(partition):
    assert partition.queues.root.asks == sum(len(app.asks) for app in partition.apps.values())
    for path, queue in partition.queues.by_path.items():
        apps = under(partition, path)
        _quota(queue.quota, apps, holds_count=bool(queue.parent))
        waiting = pending(apps)
        assert queue.pending() == waiting, path
        assert not queue.parent or queue.backlog == waiting.total()
        assert queue.quota.running == sum(map(facts.counts_as_running, apps))
        assert (queue.priority is None) == (not pending(app for app in apps if not app.brake))
        assert not queue.parent or partition.queues.by_path[queue.parent.path] is queue.parent
        counted = {app: {h for h in app.all_holds() if h.standing} for app in queue.apps.values()}
        holders = {app: set(holds) for app, holds in queue.holders.items()}
        assert holders == {app: holds for app, holds in counted.items() if holds}


def _allowances(partition):
    wanted = {
        name: (limit, apps)
        for app in partition.apps.values()
        for name, limit, apps in facts.personal_limits(partition, app)
    }
    quotas = partition.allowances.quotas
    assert wanted.keys() == quotas.keys()
    for name, (limit, apps) in wanted.items():
        _quota(quotas[name], apps)
        assert quotas[name].max == limit.max_resources
        assert quotas[name].running == sum(app.started for app in apps)


def _sets(partition):
    sets, members = partition.nodes.filters.sets, {}
    for app in partition.apps.values():
        for each in app.allocations.values():
            if each.seat and each.seat.set_name is not None:
                members.setdefault((app.id, each.seat.set_name), {})[each.seq] = each
    assert sets._members == members
    places = Counter((name, a.node_id) for name, found in members.items() for a in found.values())
    for each in facts.leaving(partition):
        if each.swap and each.swap.seat and each.swap.seat.set_name is not None:
            places[(each.allocation.app_id, each.swap.seat.set_name), each.swap.node_id] += 1
    groups = sets._counts.groups
    assert places == {(name, id): n for name in groups for id, n in groups[name].counts.items()}


def _groups(partition):
    groups, placed = partition.nodes.filters.counters.groups, facts.memberships(partition)
    members = [(id, node, items) for node, own in placed for id, items in own]
    assert Counter((id, node) for id, node, _ in members) == {
        (id, node): count for id, group in groups.items() for node, count in group.counts.items()
    }
    assert Counter((id, node, item) for id, node, items in members for item in items) == {
        (id, node, item): count
        for id, group in groups.items()
        for node, items in group.items.items()
        for item, count in items.items()
    }
    assert all(group.counts for group in groups.values())
