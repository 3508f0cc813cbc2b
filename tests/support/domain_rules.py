"""When a set surely has room in the domains that its topology asks for, by topology.proto."""

from collections import Counter

from corral_core.messages import Mark, Spanning, Strategy


def domain_of(attributes, levels, level=""):
    """By default the innermost. None for a node that is of no use to the set."""
    path = tuple(attributes.get(each) for each in levels)
    return None if None in path else path[: list(levels).index(level or levels[-1]) + 1]


def surely_fits(partition, app, topology, slots, count, *, alone, gone=()):
    """`slots` says for how many of the members, which are alike, each node has room.

    It is False where that depends on how a strategy chooses, or on the ranks that run.
    """
    nodes, levels = partition.nodes.by_id, topology.levels
    seats = [each.swap for each in app.all_leaving() if each.swap] + [*app.allocations.values()]
    running = [nodes[a.node_id] for a in seats if a.seat and a.seat.set_name == topology.name]
    most = count if alone or topology.strategy is Strategy.TIGHTEST else 1
    slots = {nodes[id]: min(n, most) for id, n in slots.items() if n}
    slots = {node: n for node, n in slots.items() if domain_of(node.attributes, levels)}
    if running and not alone and (topology.chunk > 1 or topology.strategy is not Strategy.TIGHTEST):
        return False

    def outer(node):
        return domain_of(node.attributes, levels, topology.required) if topology.required else ()

    if not alone and topology.strategy in (Strategy.ROWS, Strategy.SHARING):
        return _spans_or_stays(partition, topology, slots, count, gone)
    size, cells, chunks = 1 if alone else topology.chunk or 1, Counter(), Counter()
    for node, n in slots.items():
        cells[outer(node), domain_of(node.attributes, levels, topology.chunk_level)] += n
    for (domain, _), n in cells.items():
        chunks[domain] += n // size
    own = {outer(node) for node in running} - {None}
    return any(n * size >= count and own <= {domain} for domain, n in chunks.items())


def _spans_or_stays(partition, topology, slots, count, gone):
    free = Counter(domain_of(node.attributes, topology.levels) for node in slots)
    never, width = topology.spanning is Spanning.NEVER, topology.width
    if (never or count < width) and max(free.values(), default=0) >= count:
        return True
    rows = topology.strategy is Strategy.ROWS
    marks = {Mark.SPANS} if rows else {Mark.EXCLUSIVE, Mark.SHARED}
    for node in partition.nodes.by_id.values():
        staying = [a for a in node.allocations.values() if a not in gone]
        if any(a.seat and marks & set(a.seat.marks) for a in staying):
            del free[domain_of(node.attributes, topology.levels)]
    if rows and topology.spanning is Spanning.BY_THE_RULES:
        return sum(width for n in free.values() if n >= width) >= count
    return not never and free.total() >= count
