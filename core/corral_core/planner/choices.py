"""Which asks could make up what a gang is missing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from heapq import nsmallest
from itertools import islice

from corral_core.messages import NO_TRAITS, Amounts, Constraints
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape, fits, lacking, summed, total
from corral_core.planner.members import Members, Picks, largest_share

MAX_CHOICES = 64
MAX_PIECES = 256
MAX_WHOLE_SET = 10_000
_FIRST_CHOICES = 16


def in_gang(app: Application, ask: Ask) -> bool:
    return app.gang is not None and (app.short or ask.traits.placeholder)


def complete(app: Application) -> bool:
    """Whether enough has been asked for to make up the gang."""
    placeholders = app.placeholders
    if placeholders and not app.short:
        asked = total((ask.shape, ask.remaining) for ask in placeholders.asked())
        known = dict(summed(asked.items(), placeholders.held.items()))
        return bool(asked) and (placeholders.begun or fits(placeholders.total, known))
    if not app.quorum or app.waiting < app.missing():
        return False
    roles = app.quorum.missing_roles(app.roles or {})
    for ask in app.asks.values() if roles else ():
        if ask.traits.task_group in roles:
            roles[ask.traits.task_group] -= ask.remaining
    return all(count <= 0 for count in roles.values())


def choices(partition: Partition, app: Application) -> list[Members]:
    """For a gang that is complete. Its first asks are preferred, and then its smallest."""
    assert app.gang
    found = app.gang.choices or _choices(partition, app)
    # The order of mixed members depends on the cluster. Equal ones change only with the asks.
    app.gang.choices = (
        found
        if len(found) == 1 and found[0].uniform and all(ask.key for ask, _ in found[0].picks)
        else []
    )
    return found


def first_choices(partition: Partition, app: Application) -> list[Members]:
    """For a search that takes long for each. None if the gang is not complete."""
    return choices(partition, app)[:_FIRST_CHOICES] if complete(app) else []


def whole_sets(partition: Partition, app: Application) -> list[Members]:
    """All that a new gang has asked for, if that is more than its minimum and has a topology.

    A domain that was chosen for the minimum alone might have no room for the rest.
    """
    if app.allocations or not (app.quorum and app.short) or app.quorum.terms.min_resources:
        return []
    if not app.missing() < app.waiting <= MAX_WHOLE_SET:
        return []
    if not any(shape.topology for shape, _ in app.wanted):
        return []
    asks = sorted((ask for run in app.runs.values() for ask in run.asks), key=Ask.rank)
    return [Members(partition, [(ask, ask.remaining) for ask in asks])]


def _choices(partition: Partition, app: Application) -> list[Members]:
    if app.placeholders and not app.short:
        asks = sorted(app.placeholders.asked(), key=Ask.rank)
        return [Members(partition, [(ask, ask.remaining) for ask in asks])]
    assert app.quorum
    if len(app.asks) == 1 and not app.quorum.terms.min_resources:
        return [Members(partition, [(ask, app.missing()) for ask in app.asks.values()])]
    found = (
        Members(partition, picks + pieces)
        for picks in _selections(partition, app)
        for pieces in _later_asks(partition, app, picks)
    )
    return list(islice(found, MAX_CHOICES))


def _selections(partition: Partition, app: Application) -> Iterator[Picks]:
    assert app.quorum
    missing, roles = app.missing(), app.quorum.missing_roles(app.roles or {})
    waiting = [ask for run in app.runs.values() for ask in run.asks]
    if not roles and (app.waiting == missing or len(app.runs) == 1):
        yield _first(nsmallest(missing, waiting, key=Ask.rank), missing, {})
        return
    waiting.sort(key=Ask.rank)
    parts = [
        ([ask for ask in waiting if ask.traits.task_group == role], count)
        for role, count in roles.items()
    ]
    parts.append((waiting, missing - sum(roles.values())))
    seen = set()
    for picks in islice(_combinations(partition, parts), 2 * MAX_CHOICES):
        if (merged := tuple(_merged(picks))) not in seen:
            seen.add(merged)
            yield list(merged)


def _combinations(partition: Partition, parts: list[tuple[list[Ask], int]]) -> Iterator[Picks]:
    """So many from each list of asks. The last list is varied first, and may overlap the others."""
    stack: list[tuple[Picks, Iterator[Picks]]] = [([], _ways(partition, *parts[0], {}))]
    while stack:
        before, ways = stack[-1]
        if (picks := next(ways, None)) is None:
            stack.pop()
        elif len(stack) == len(parts):
            yield before + picks
        else:
            picks = before + picks
            stack.append((picks, _ways(partition, *parts[len(stack)], dict(picks))))


def _ways(
    partition: Partition, asks: list[Ask], count: int, taken: dict[Ask, int]
) -> Iterator[Picks]:
    """The first asks, and then the others from the smallest up."""
    preferred = _first(asks, count, taken)
    yield preferred
    kinds: dict[Shape, list[Ask]] = {}
    for ask in asks if count else ():
        kinds.setdefault(ask.shape, []).append(ask)
    capacity = partition.nodes.capacity
    shapes = sorted(kinds, key=lambda shape: largest_share(shape, capacity))
    shapes = shapes[:MAX_CHOICES]
    most = [sum(ask.remaining - taken.get(ask, 0) for ask in kinds[shape]) for shape in shapes]
    for counts in _splits(count, most):
        picks = [
            pick
            for shape, here in zip(shapes, counts, strict=True)
            for pick in _first(kinds[shape], here, taken)
        ]
        if dict(picks) != dict(preferred):
            yield picks


def _first(asks: Sequence[Ask], count: int, taken: dict[Ask, int]) -> Picks:
    picks = []
    for ask in asks:
        if not count:
            break
        if more := min(count, ask.remaining - taken.get(ask, 0)):
            picks.append((ask, more))
            count -= more
    return picks


def _merged(picks: Picks) -> Picks:
    counts: Counter[Ask] = Counter()
    for ask, count in picks:
        counts[ask] += count
    return sorted(counts.items(), key=lambda pick: pick[0].rank())


def _splits(count: int, most: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The ways to make up the count from so many of each kind, with most of the first first."""
    if not most:
        yield from () if count else ((),)
        return
    for here in range(min(count, most[0]), max(0, count - sum(most[1:])) - 1, -1):
        for rest in _splits(count - here, most[1:]):
            yield here, *rest


def _later_asks(partition: Partition, app: Application, picks: Picks) -> Iterator[Picks]:
    """What the declared minimum leaves over, in as few pieces as will fit.

    Nothing says how large the later asks will be. Pieces end up no larger than the first member.
    """
    declared = app.quorum.terms.min_resources if app.quorum and not app.allocations else ()
    rest = declared and lacking(declared, total((ask.shape, count) for ask, count in picks))
    if not rest:
        yield []
        return
    first = picks[0][0]
    sizes, where = dict(first.shape.need), _same_class(partition, first.shape, rest)
    count, finest = 1, max([amount / sizes.get(name, 1) for name, amount in rest])
    while True:
        yield [
            (
                Ask(
                    "",
                    partition.shapes.of(piece, "", where),
                    first.priority,
                    *first.rank()[1:],
                    NO_TRAITS,
                ),
                n,
            )
            for piece, n in pieces(rest, count).items()
        ]
        if count >= min(finest, MAX_PIECES):
            return
        count *= 2


def pieces(amounts: Amounts, count: int) -> Counter[Amounts]:
    """The amounts cut as evenly as whole numbers allow."""
    cuts = (
        tuple((name, part) for name, n in amounts if (part := n // count + (i < n % count)))
        for i in range(count)
    )
    return Counter(filter(None, cuts))


def _same_class(partition: Partition, shape: Shape, rest: Amounts) -> Constraints | None:
    """Later asks probably want the nodes that the first does, unless those could never do."""
    if not (fixed := shape.filtered.fixed() if shape.filtered else None):
        return None
    columns = partition.nodes.columns()
    passes = partition.nodes.filters.wanted(shape.filtered).passes(columns)
    enough = all(columns.reachable(name)[passes].sum(dtype=float) >= n for name, n in rest)
    return fixed if enough else None
