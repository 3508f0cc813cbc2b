"""What makes an application a gang: a minimum of members, or placeholders."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from corral_core.config.model import SECOND_NS
from corral_core.messages import Allocation, Amounts, GangTerms
from corral_core.objects.ask import NO_SHAPE, Ask
from corral_core.objects.hold import Purpose
from corral_core.objects.order.waiting import Entry
from corral_core.objects.resource import Totals, add, lacking

if TYPE_CHECKING:
    from corral_core.objects.application import Application


MAX_TASK_GROUPS = 1000
PLACEHOLDER_TIMEOUT_NS = 900 * SECOND_NS


class Quorum:
    """The members that an application cannot run without."""

    __slots__ = ("lost", "min_members", "minimum_until_ns", "terms")

    def __init__(self, min_members: int, terms: GangTerms) -> None:
        self.min_members = min_members
        self.terms = terms
        self.lost: Amounts = ()  # The size of the member that went last.
        self.minimum_until_ns = 0  # Until when min_resources is held. 0 before it has started.

    def missing(self, members: int, roles: Mapping[str, int]) -> int:
        missing = self.min_members - self.terms.succeeded - members
        if self.terms.role_minimums:
            missing = max(missing, sum(self.missing_roles(roles).values()))
        return missing if missing > 0 else 0

    def missing_roles(self, roles: Mapping[str, int]) -> dict[str, int]:
        return dict(lacking(self.terms.role_minimums, roles)) if self.terms.role_minimums else {}


class TaskGroup:
    __slots__ = ("asked", "held", "open", "parked", "replaced", "size", "timed_out")

    def __init__(self) -> None:
        self.asked: dict[Ask, None] = {}  # Placeholders that wait.
        self.held: dict[str, Allocation] = {}  # Placeholders that have a node, and are not leaving.
        self.parked: dict[Ask, None] = {}  # Real asks that wait for those.
        self.open = False  # It had placeholders when that was last looked at.
        # Only for show, and so not in a snapshot.
        self.size: Amounts = ()
        self.replaced = self.timed_out = 0


class Placeholders(Entry):
    """An application's task groups. As an entry it takes the turn in which asks are swapped in."""

    __slots__ = ("_sorted", "app", "begun", "groups", "hard", "held", "timeout_ns", "total")

    def __init__(self, app: "Application", total: Amounts, timeout_ns: int, hard: bool) -> None:
        self.app = app
        self.rank = (Purpose.WAITING, 0, app.seq)
        self.shape = NO_SHAPE
        self.total = total
        self.timeout_ns = timeout_ns
        self.hard = hard
        self.groups: dict[str, TaskGroup] = {}
        self.held: Totals = {}
        self.begun = False  # Real work has had a node, or been promised one.
        self._sorted = True

    def asked(self) -> list[Ask]:
        self.sort()
        return [ask for group in self.groups.values() for ask in group.asked]

    def allocations(self) -> list[Allocation]:
        self.sort()
        return [held for group in self.groups.values() for held in group.held.values()]

    def sort(self) -> None:
        """Puts everything in an order that does not depend on how it came about."""
        for group in () if self._sorted else self.groups.values():
            group.asked = dict.fromkeys(sorted(group.asked, key=lambda ask: ask.seq))
            group.parked = dict.fromkeys(sorted(group.parked, key=lambda ask: ask.seq))
            group.held = dict(sorted(group.held.items(), key=lambda item: _swap_order(item[1])))
        self._sorted = True

    def empty(self) -> None:
        self.held = {}
        for group in self.groups.values():
            group.asked, group.held, group.parked, group.open = {}, {}, {}, False

    def count(self, allocation: Allocation, sign: int) -> None:
        name = allocation.traits.task_group
        group = self.groups.get(name) or self._add_group(name)
        held, group.size = group.held, allocation.amounts
        add((self.held,), allocation.amounts, sign)
        if sign > 0:
            last = next(reversed(held.values()), None)
            if last and (last.seq > allocation.seq or allocation.traits.disruption):
                self._sorted &= _swap_order(last) < _swap_order(allocation)
            held[allocation.key] = allocation
        else:
            del held[allocation.key]

    def file(self, ask: Ask, reserved: bool) -> bool:
        """Notes what is left of an ask with a task group. True if it waits here, not in a run."""
        group = self.groups.get(ask.traits.task_group)
        if ask.traits.placeholder:
            asks, waits = (group or self._add_group(ask.traits.task_group)).asked, ask.remaining > 0
        elif group:
            asks = group.parked
            waits = group.open and ask.remaining > ask.swapping and not (ask.oversized or reserved)
        else:
            return False
        if not waits:
            asks.pop(ask, None)
        elif ask not in asks:
            self._sorted &= next(reversed(asks), ask).seq <= ask.seq
            asks[ask] = None
        return waits

    def _add_group(self, name: str) -> TaskGroup:
        self.groups = dict(sorted({**self.groups, name: TaskGroup()}.items()))
        return self.groups[name]


def _swap_order(placeholder: Allocation) -> tuple[bool, int]:
    """One that was leaving before a restart goes first."""
    disruption = placeholder.traits.disruption
    return not (disruption and disruption.leaving), placeholder.seq
