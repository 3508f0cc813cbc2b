"""Guesses at how much smaller a job must be, from the planner's own checks. Nothing is changed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from functools import cached_property, partial

from msgspec.structs import replace

from corral_core.objects.application import Application
from corral_core.objects.hold import Right
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Totals, summed, total
from corral_core.planner import fit
from corral_core.planner.choices import choices, complete
from corral_core.planner.members import Members, Picks
from corral_core.planner.node_reasons import no_gang_room
from corral_core.whatif.changes import Change, Job, kept, reshaped

_STEPS = 16  # An amount is cut in round steps, of at most this part of it.
_DEVICES = ""  # Among resources, which all have names.


class Sizer:
    def __init__(self, partition: Partition, app: Application, job: Job) -> None:
        self._partition = partition
        self._app = app
        self._gang = not job.ask_key
        self.asks = job.asks(app)
        self.complete = not self._gang or complete(app)
        self._own = app.gang_hold
        if not self._gang:
            self._own = next(iter(app.holds.get(self.asks[0], ())), None)
            self._own = self._own or fit.right_of(app, self.asks[0].shape, 0).own
            self.picks: Picks = [(self.asks[0], 1)]
        elif self.complete:
            self.picks = choices(partition, app)[0].picks
        else:
            self.picks = [(ask, ask.remaining) for ask in self.asks]
        self.members = Members(partition, self.picks, gang=self._gang)

    def right(self, members: Members) -> Right:
        return Right(members.standard, self._partition.now_ns, self._own)

    def fits(self, picks: Picks, *, quotas: bool = True) -> bool:
        members = Members(self._partition, picks, gang=self._gang)
        right = self.right(members)
        if quotas and fit.without_room(self._app, members.total, right):
            return False
        return no_gang_room(self._partition, members, right) is None

    def most_members(self, *, quotas: bool = True) -> int:
        """How many of those that it is missing fit."""

        def too_many(count: int) -> bool:
            return not self.fits(self._first(count), quotas=quotas)

        return bisect_left(range(1, self.missing + 1), True, key=too_many)

    # Fewer members

    @cached_property
    def missing(self) -> int:
        if self._gang and self._app.short and self._app.quorum:
            return min(self._app.missing(), self._app.waiting)
        return self.members.count

    def with_members(self, count: int) -> Change:
        """The change after which it is missing only so many."""
        app = self._app
        if not (app.short and app.quorum):
            groups = _cut(self._task_groups(), count)
            return Change(count, groups, declared=self._declared(self._first(count)))
        terms, have = app.quorum.terms, app.roles or Counter()
        waiting, roles = self._task_groups(), dict(terms.role_minimums)
        lacks = {r: min(n, waiting.get(r, 0)) for r, n in app.quorum.missing_roles(have).items()}
        roles |= {role: have.get(role, 0) + n for role, n in _cut(lacks, count).items()}
        members = terms.succeeded + len(app.allocations) + count
        return Change(members, roles, declared=self._declared(self._first(count)))

    def _task_groups(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for ask in self.asks:
            counts[ask.traits.task_group] += ask.remaining
        return counts

    def _first(self, count: int) -> Picks:
        if self._gang and not self._app.short:
            picks = kept(self.asks, _cut(self._task_groups(), count))
            return [pick for pick in picks if pick[1]]
        first = []
        for ask in self.asks:
            if count:
                first.append((ask, min(count, ask.remaining)))
                count -= first[-1][1]
        return first

    def _declared(self, picks: Picks) -> Totals:
        """What the gang declares in all, less what it no longer asks for. Empty if unchanged."""
        app, after = self._app, _total(picks)
        if self._gang and app.short and app.quorum:
            old, before = app.quorum.terms.min_resources, _total(self._first(app.missing()))
            new = {
                name: min(n, after.get(name, 0) + max(0, n - before.get(name, 0)))
                for name, n in old
            }
        elif self._gang and app.placeholders:
            old, known = (
                app.placeholders.total,
                summed(after.items(), app.placeholders.held.items()),
            )
            new = {name: min(n, dict(known).get(name, 0)) for name, n in old}
        else:
            return {}
        return {} if new == dict(old) else new

    # Smaller asks

    def smaller(self) -> Change | None:
        """As large as fits, such that no one amount could be a step larger."""
        ladders = {name: _ladder(name, most) for name, most in self._largest().items()}
        caps = {name: ladder[-1] for name, ladder in ladders.items()}

        def fits(name: str, amount: int) -> bool:
            return self.fits(self._resized(self.picks, _capped({**caps, name: amount})))

        if not self.complete or not self.fits(self._resized(self.picks, _capped(caps))):
            return None
        for name, ladder in ladders.items():  # First those that need no cut at all.
            if fits(name, ladder[0]):
                caps[name] = ladder[0]
        for name, ladder in ladders.items():
            if caps[name] != ladder[0]:
                caps[name] = ladder[bisect_left(ladder[:-1], True, key=partial(fits, name))]
        change = _capped({name: cap for name, cap in caps.items() if cap != ladders[name][0]})
        if change == Change():
            return None
        declared = self._declared(self._resized(self._first(self.missing), change))
        return replace(change, declared=declared)

    def _largest(self) -> Totals:
        largest: Totals = {}
        for shape in dict.fromkeys(ask.shape for ask, _ in self.picks if ask.key):
            options = shape.devices.alternatives if shape.devices else ()
            counts = [(_DEVICES, s.count) for each in options for s in each.selections if not s.all]
            for name, amount in (*shape.need, *counts):
                largest[name] = max(amount, largest.get(name, 0))
        return largest

    def _resized(self, picks: Picks, change: Change) -> Picks:
        shapes = dict.fromkeys(ask.shape for ask, _ in picks)
        new = {shape: reshaped(self._partition, shape, change) for shape in shapes}
        return [(replace(ask, shape=new[ask.shape]), count) for ask, count in picks]


def _total(picks: Picks) -> Totals:
    return total((ask.shape, count) for ask, count in picks)


def _capped(caps: Mapping[str, int]) -> Change:
    resources = {name: cap for name, cap in caps.items() if name != _DEVICES}
    return Change(resources=resources, devices=caps.get(_DEVICES, 0))


def _ladder(resource: str, amount: int) -> list[int]:
    """The amount, and then round ones below it."""
    base, step = 2 if resource == "memory" else 10, 1
    while step * base * _STEPS <= amount:
        step *= base
    return [amount, *range((amount - 1) // step * step, 0, -step)]


def _cut(groups: Mapping[str, int], count: int) -> dict[str, int]:
    """Down to so many in all. The largest groups give first, so that a lone driver stays."""

    def enough(level: int) -> bool:
        return sum(min(n, level) for n in groups.values()) >= count

    level = bisect_left(range(max(groups.values(), default=0)), True, key=enough)
    cut = {name: min(n, level) for name, n in groups.items()}
    over = sum(cut.values()) - count
    for name in sorted(cut, key=lambda name: -groups[name])[: max(0, over)]:
        cut[name] -= 1
    return cut
