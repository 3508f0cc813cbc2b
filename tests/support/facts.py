"""What is so in a partition, read from its nodes, asks and allocations and from no total."""

from collections import Counter

from tests.support import device_rules
from tests.support.reference_rules import Rules


def total(vectors):
    found = Counter()
    for amounts in vectors:
        for name, amount in amounts.items() if isinstance(amounts, dict) else amounts:
            found[name] += amount
    return +found


def within(need, room):
    return all(amount <= room.get(name, 0) for name, amount in dict(need).items() if amount)


def on_devices(seat):
    return device_rules.taken_by((use.device_id, use.slice) for use in seat.devices) if seat else {}


def taken(allocations):
    """Their resources and their devices."""
    return total(part for a in allocations for part in (a.amounts, on_devices(a.seat)))


def whole(node):
    return total([node.capacity, device_rules.offered(node.layout.devices)])


def booked(app):
    return [*app.allocations.values(), *(each.allocation for each in app.all_leaving())]


def used(apps):
    return total(a.amounts for app in apps for a in booked(app))


def pending(apps):
    asks = [ask for app in apps for ask in app.asks.values()]
    return total([(name, n * ask.remaining) for name, n in ask.shape.amounts] for ask in asks)


def leaving(partition):
    return [each for app in partition.apps.values() for each in app.all_leaving()]


def holds(partition):
    return [hold for app in partition.apps.values() for hold in app.all_holds()]


def unused(partition):
    """Each node's room by its id, holds apart. An ask that swaps onto another node has its room."""
    room = {}
    for node in partition.nodes.by_id.values():
        room[node.id] = whole(node)
        room[node.id].subtract(taken(node.allocations.values()))
    for each in leaving(partition):
        if each.swap and each.swap.node_id != each.allocation.node_id:
            room[each.swap.node_id].subtract(dict(each.swap.shape.amounts))
        if each.swap:
            room[each.swap.node_id].subtract(on_devices(each.swap.seat))
    return room


def slots(node, shape, room, most):
    """How many times, up to `most`, the shape surely fits in this much of the node's room."""
    count = max(0, min(most, *(room[name] // amount for name, amount in shape.need)))
    if shape.devices:
        return device_rules.sure_slots(shape.devices, node.layout.devices, room, count)
    return count


def memberships(partition, without=()):
    nodes = partition.nodes.by_id.values()
    placed = [
        (node.id, a.memberships)
        for node in nodes
        for a in node.allocations.values()
        if a.memberships and a.seq not in without
    ]
    swaps = [each.swap for each in leaving(partition) if each.swap]
    placed += [(s.node_id, s.seat.memberships()) for s in swaps if s.seat and s.seat.marks]
    return placed + [(s.node_id, s.shape.memberships) for s in swaps if s.shape.memberships]


def rules(partition, without=()):
    """`without` has the seqs of allocations that count as gone."""
    classes = {id: (c.otherwise, c.exceptions) for id, c in partition.nodes.filters.classes.items()}
    attributes = {node.id: node.attributes for node in partition.nodes.by_id.values()}
    return Rules(attributes, classes, memberships(partition, without))


def open_ids(partition):
    return [node.id for node in partition.nodes.by_id.values() if node.schedulable]


def under(partition, path):
    return [app for app in partition.apps.values() if f"{app.queue.path}.".startswith(f"{path}.")]


def counts_as_running(app):
    return app.state in ("Starting", "Running") or (
        app.state == "Accepted" and bool(app.all_holds() or app.started)
    )


def personal_limits(partition, app):
    for queue in app.queue.chain:
        users = queue.config.user_limits
        if limit := users.get(app.user) or users.get("*"):
            apps = [a for a in under(partition, queue.path) if a.user == app.user]
            yield ("user", app.user, queue.path), limit, apps
        if limit := queue.config.group_limits.get(app.group):
            apps = [a for a in under(partition, queue.path) if a.group == app.group]
            yield ("group", app.group, queue.path), limit, apps


def maxima(partition, app):
    """Each configured maximum over the application, with the applications that share it."""
    yield from ((limit.max_resources, apps) for _, limit, apps in personal_limits(partition, app))
    for queue in app.queue.chain:
        if queue.config.max:
            yield queue.config.max, under(partition, queue.path)


def within_maxima(partition, app, need, usage, held):
    """Both functions say how much some applications count as having. Holds on nodes say all
    there is to say about the cluster, so `held` counts only against configured maxima."""
    capacity = total(node.capacity for node in partition.nodes.by_id.values())
    limits = [({name: capacity[name] for name in need}, usage(partition.apps.values()))]
    limits += [(most, usage(apps) + held(apps)) for most, apps in maxima(partition, app)]
    return all(
        taken[name] + amount <= most.get(name, float("inf"))
        for most, taken in limits
        for name, amount in need.items()
    )


def roles(allocations):
    return Counter(
        a.traits.task_group for a in allocations if a.traits.task_group and not a.traits.placeholder
    )


def missing(app, allocations, more=0):
    """How many members the application would lack if it had only these, and so many more."""
    if not app.quorum:
        return 0
    terms = app.quorum.terms
    by_role = (Counter(dict(terms.role_minimums)) - roles(allocations)).total()
    return max(0, by_role, app.quorum.min_members - terms.succeeded - len(allocations) - more)
