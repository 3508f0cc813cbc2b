"""Recounts a core from its facts (nodes, asks, allocations, holds) and compares its totals."""

from collections import Counter

from corral_core.objects.ask import Gang
from corral_core.objects.hold import WAITING, Hold
from corral_core.objects.resource import Shape
from tests.support.reference_rules import Rules


def check(scheduler):
    """Raises AssertionError at the first invariant that is broken."""
    for tenant in scheduler.tenants.values():
        for partition in tenant.partitions.values():
            _nodes(partition)
            _applications(partition)
            _queues(partition)
            _allowances(partition)
            _groups(partition)
            if tenant.synced and scheduler.settled(tenant.rm_id):
                _nothing_asleep_could_move(partition, scheduler.now_ns)


def check_decision(partition, app_id, allocations):
    """For right after the core has placed these allocations, which it must not have overbooked."""
    app = partition.apps[app_id]
    assert not app.short, "a gang was left partial"
    for allocation in allocations:
        node = partition.nodes.by_id[allocation.node_id]
        required = allocation.traits.tags.get("yunikorn.apache.org/requiredNode")
        assert node.id == required if required else node.schedulable
        for name in _sum([allocation.amounts]):
            assert _free(node)[name] >= 0, f"{node.id} is overbooked"
            for most, apps in _limits(partition, app):
                assert _used(apps)[name] <= most.get(name, float("inf")), "a limit is exceeded"


def _sum(vectors):
    total = Counter()
    for amounts in vectors:
        total.update(dict(amounts))
    return +total


def _plain(totals):
    return {name: amount for name, amount in totals.items() if amount}


def _free(node):
    free = Counter(node.capacity)
    free.subtract(_sum(allocation.amounts for allocation in node.allocations.values()))
    return free


def _booked(app):
    return [*app.allocations.values(), *(each.allocation for each in app.all_leaving())]


def _used(apps):
    return _sum(a.amounts for app in apps for a in _booked(app))


def _pending(apps):
    asks = [ask for app in apps for ask in app.asks.values()]
    return _sum([(name, n * ask.remaining) for name, n in ask.shape.amounts] for ask in asks)


def _under(partition, path):
    return [app for app in partition.apps.values() if f"{app.queue.path}.".startswith(f"{path}.")]


def _counts_as_running(app):
    return app.state in ("Starting", "Running") or (
        app.state == "Accepted" and bool(app.all_holds() or app.started)
    )


def _personal(partition, app):
    for queue in app.queue.chain:
        users, apps = queue.config.user_limits, _under(partition, queue.path)
        if limit := users.get(app.user) or users.get("*"):
            yield ("user", app.user, queue.path), limit, [a for a in apps if a.user == app.user]
        if limit := queue.config.group_limits.get(app.group):
            yield ("group", app.group, queue.path), limit, [a for a in apps if a.group == app.group]


def _limits(partition, app):
    yield from ((limit.max_resources, apps) for _, limit, apps in _personal(partition, app))
    yield from ((queue.config.max, _under(partition, queue.path)) for queue in app.queue.chain)


def _nodes(partition):
    nodes = list(partition.nodes.by_id.values())
    assert partition.nodes.capacity == _sum(node.capacity for node in nodes)
    for node in nodes:
        assert _plain(node.unused()) == _plain(_free(node)), node.id
        assert node.kept == _sum(hold.kept.get(node, ()) for hold in node.holds)
        reachable = Counter(node.capacity)
        reachable.subtract(_sum(a.amounts for a in node.allocations.values() if a.traits.pinned()))
        assert _plain(node.reachable) == _plain(reachable), node.id
        assert all(a.node_id == node.id for a in node.allocations.values())
        assert sum(hold.purpose is WAITING for hold in node.holds) <= 1
    open_ids = [node.id for node in nodes if node.schedulable]
    assert [node.id for node in nodes if node.standing] == open_ids

    owned = [a for app in partition.apps.values() for a in _booked(app)]
    booked = [a for node in nodes for a in node.allocations.values()]
    assert {a.seq: a for a in booked} == {a.seq: a for a in [*owned, *partition.foreign.values()]}
    holds = {hold for app in partition.apps.values() for hold in app.all_holds()}
    assert {(hold, node) for hold in holds for node in hold.needs} == {
        (hold, node) for node in nodes for hold in node.holds if isinstance(hold, Hold)
    }
    assert holds == set(partition.turns.holds())


def _applications(partition):
    for app in partition.apps.values():
        assert partition.queues.by_path[app.queue.path].apps[app.id] is app
        assert app.allocated == _used([app])
        assert app.pending() == _pending([app])
        assert app.waiting == sum(ask.remaining for ask in app.asks.values())
        assert not app.asks.keys() & app.allocations.keys()
        if app.placeholders:
            continue
        idle = not app.waiting and not _booked(app)
        assert idle == (app.state in ("New", "Completing")), (app.id, app.state)
        assert app.state != "Starting" or app.queue.settings.sort_policy == "stateaware"
        assert bool(app.gang) == bool(app.missing())
        assert not (app.gang and app.holds)
        for ask, holds in app.holds.items():
            assert app.asks[ask.key] is ask
            assert 0 < len(holds) <= ask.remaining
        in_runs = {ask for run in app.runs.values() for ask in run.asks}
        assert in_runs == {ask for ask in app.asks.values() if _unheld(app, ask)}
        entries = [app.gang] * bool(app.waiting) if app.gang else app.runs.values()
        assert Counter(entries) == Counter([*app.lane.ready.items, *app.lane.asleep])


def _unheld(app, ask):
    held = len(app.holds.get(ask, ()))
    return 0 if held and ask.shape.required_node else ask.remaining - held


def _queues(partition):
    for path, queue in partition.queues.by_path.items():
        apps = _under(partition, path)
        assert queue.quota.used == _used(apps), path
        assert queue.pending() == _pending(apps), path
        assert not queue.parent or queue.backlog == _pending(apps).total()
        assert queue.quota.members == len(apps)
        assert queue.quota.running == sum(map(_counts_as_running, apps))
        assert (queue.priority is None) == (not _pending(apps))
        assert not queue.parent or partition.queues.by_path[queue.parent.path] is queue.parent


def _allowances(partition):
    wanted = {
        name: (limit.max_resources, _used(apps), sum(app.started for app in apps))
        for app in partition.apps.values()
        for name, limit, apps in _personal(partition, app)
    }
    quotas = partition.allowances.quotas
    assert wanted == {name: (q.max, q.used, q.running) for name, q in quotas.items()}


def _placed(partition):
    nodes = partition.nodes.by_id.values()
    return [(n.id, a.memberships) for n in nodes for a in n.allocations.values() if a.memberships]


def _groups(partition):
    groups = partition.nodes.filters.counters.groups
    members = [(id, node, items) for node, own in _placed(partition) for id, items in own]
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


def _nothing_asleep_could_move(partition, now_ns):
    nodes = list(partition.nodes.by_id.values())
    free = {node: Counter(node.free) for node in nodes}
    delay_ns = partition.config.settings.reservation_delay_ns

    classes = {id: (c.otherwise, c.exceptions) for id, c in partition.nodes.filters.classes.items()}
    rules = Rules({node.id: node.attributes for node in nodes}, classes, _placed(partition))

    def candidates(shape):
        found = [node for node in nodes if node.schedulable and not node.holds]
        if shape.required_node:
            found = [node for node in nodes if node.id == shape.required_node]
        return [node for node in found if rules.allows(shape.constraints, node.id)]

    def room(shape, node):
        return max(0, min(free[node][name] // amount for name, amount in shape.need))

    for app in partition.apps.values():
        if not _may_start(partition, app) or app.placeholders or app.gang_hold:
            continue
        for ask, holds in app.holds.items():
            places = [*candidates(ask.shape), *(node for hold in holds for node in hold.needs)]
            if _within_quota(partition, app, ask.shape):
                assert not any(room(ask.shape, node) for node in places), "a held ask fits"
        if app.backing_off or _out_of_turn(app):
            continue
        waiting = sorted((a for a in app.asks.values() if _unheld(app, a)), key=lambda a: a.rank())
        if isinstance(app.gang, Gang):
            missing = app.missing()
            shapes = [ask.shape for ask in waiting for _ in range(ask.remaining)][:missing]
            total = Shape(tuple(_sum(shape.need for shape in shapes).items()))
            if len(shapes) == missing and _within_quota(partition, app, total):
                slots = sum(room(shapes[0], node) for node in candidates(shapes[0]))
                alike = len(set(shapes)) == 1 and not (
                    shapes[0].filtered and shapes[0].filtered.rules
                )
                assert slots < missing if alike else app.gang_stuck, "a gang fits"
            continue
        for ask in waiting:
            if not _within_quota(partition, app, ask.shape):
                continue
            aged = delay_ns is not None and now_ns >= ask.created_ns + delay_ns
            for node in candidates(ask.shape):
                assert not room(ask.shape, node), f"{ask.key} sleeps but fits {node.id}"
                if (
                    aged or ask.shape.required_node
                ) and app.queue.settings.reservation_jobs is None:
                    most = node.capacity if ask.shape.required_node else node.reachable
                    too_small = any(n > most.get(name, 0) for name, n in ask.shape.need)
                    assert too_small, f"{ask.key} sleeps but could reserve {node.id}"


def _within_quota(partition, app, shape):
    if any(quota.held for quota in app.quotas):
        return False
    capacity = _sum(node.capacity for node in partition.nodes.by_id.values())
    cluster = {name: capacity[name] for name, _ in shape.need}, partition.apps.values()
    return all(
        _used(apps)[name] + amount <= most.get(name, float("inf"))
        for most, apps in [cluster, *_limits(partition, app)]
        for name, amount in shape.need
    )


def _may_start(partition, app):
    if app.state != "Accepted":
        return True
    counts = [
        (limit.max_applications, sum(other.started for other in apps))
        for _, limit, apps in _personal(partition, app)
    ]
    for queue in () if app.holds else app.queue.chain:
        running = sum(map(_counts_as_running, _under(partition, queue.path)))
        counts.append((queue.config.max_applications, running))
    return all(not most or running < most for most, running in counts)


def _out_of_turn(app):
    if app.state != "Accepted" or app.queue.settings.sort_policy != "stateaware":
        return False
    return any(
        other.state == "Starting"
        or (
            other.state == "Accepted"
            and (other.submitted_ns, other.seq) < (app.submitted_ns, app.seq)
        )
        for other in app.queue.apps.values()
    )
