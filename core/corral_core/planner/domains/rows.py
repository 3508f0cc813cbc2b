"""A domain carries at most one set that spans domains. That takes empty domains, or else rows."""

from corral_core.messages import Mark, Spanning
from corral_core.planner.domains.site import (
    Arrangement,
    Free,
    Site,
    largest_first,
    smallest_holding,
    take,
)


def arrange(site: Site) -> Arrangement | None:
    free, crossed = site.free(), site.marked(Mark.SPANS)
    placed = _mend(site, free, crossed) if site.settled else _afresh(site, free, crossed)
    if placed is None:
        return None
    used = {*site.own_domains(), *site.domains()[list(placed.values())].tolist()}
    if len(used) == 1:
        return Arrangement(placed)
    if site.topology.spanning is Spanning.NEVER or not crossed.isdisjoint(used):
        return None
    return Arrangement(placed, dict.fromkeys(used, (Mark.SPANS,)))


def _afresh(site: Site, free: Free, crossed: set[int]) -> dict[int, int] | None:
    count, never = len(site.wanted), site.topology.spanning is Spanning.NEVER
    rows = None
    # A set that fits in one domain never leaves it, so it may share that with one that does.
    if (never or count < site.topology.width) and (only := smallest_holding(free, count, free)):
        rows = free[only][:count]
    elif not never:
        rows = _span(site, {d: nodes for d, nodes in free.items() if d not in crossed}, count)
    return None if rows is None else dict(zip(site.wanted, rows, strict=True))


def _span(site: Site, free: Free, count: int) -> list[int] | None:
    width = site.topology.width
    empty = {domain: nodes[:width] for domain, nodes in free.items() if len(nodes) >= width}
    if len(empty) * width >= count:
        return take(empty, list(empty), count)
    if rows := _in_rows(site, free, count):
        return rows
    if site.topology.spanning is Spanning.AT_ANY_COST and sum(map(len, free.values())) >= count:
        return take(free, largest_first(free, free), count)
    return None


def _in_rows(site: Site, free: Free, count: int) -> list[int] | None:
    width, slots = site.topology.width, site.columns.numbers(site.topology.slot).tolist()
    by_slot: dict[float, list[int]] = {}
    for domain in largest_first(free, free):
        for row in free[domain]:
            if slots[row] < width:
                by_slot.setdefault(slots[row], []).append(row)
    buckets = sorted(by_slot.values(), key=len, reverse=True)
    depth = len(buckets[0]) if buckets else 0
    lines = [[bucket[at] for bucket in buckets if at < len(bucket)] for at in range(depth)]
    if count < width:
        lines = [line for line in reversed(lines) if len(line) >= count]
    rows: list[int] = []
    for line in lines:
        more = min(width, count - len(rows))
        if len(line) < more or not more:
            break
        rows += site.in_order(line[:more])
    return rows if len(rows) == count else None


def _mend(site: Site, free: Free, crossed: set[int]) -> dict[int, int] | None:
    """A row that has lost some members gets the same slots again. One that is lost starts anew."""
    own = site.own_domains()
    if site.topology.spanning is Spanning.NEVER or not crossed.isdisjoint(own):
        rows = take(free, own, len(site.wanted))
        return dict(zip(site.wanted, rows, strict=True)) if len(rows) == len(site.wanted) else None
    free = {domain: nodes for domain, nodes in free.items() if domain not in crossed}
    slots, domains = site.columns.numbers(site.topology.slot).tolist(), site.domains().tolist()
    places = site.columns.numbers(site.topology.order).tolist()
    order = sorted(free, key=lambda domain: (domain not in own, len(free[domain])))
    spare = dict.fromkeys(row for domain in order for row in free[domain])
    placed: dict[int, int] = {}
    lost: list[int] = []
    for ranks, settled in site.chunks(site.topology.width):
        in_use = {slots[row] for row in settled}
        for rank in sorted(ranks, key=lambda rank: rank not in site.slot_of) if settled else ():
            slot = site.slot_of.get(rank)
            fitting = (
                r for r in spare if (slots[r] not in in_use if slot is None else places[r] == slot)
            )
            if (row := next(fitting, None)) is None:
                return None
            placed[rank] = row
            in_use.add(slots[row])
            del spare[row]
            free[domains[row]].remove(row)
        lost += [] if settled else ranks
    if not lost:
        return placed
    if len(lost) < site.topology.width and (only := smallest_holding(free, len(lost), free)):
        return placed | dict(zip(lost, free[only], strict=False))
    more = _span(site, free, len(lost))
    return None if more is None else placed | dict(zip(lost, more, strict=True))
