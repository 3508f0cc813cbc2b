"""The resource manager's record: all that a core needs to be told after a restart."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection

from msgspec import Struct
from msgspec.structs import replace

from corral_mock.charges import Ended, describe
from corral_mock.constraints import Classes
from corral_mock.entries import Application, Ask, Name, Node, Spec
from corral_mock.leaving import Departure, Leaving
from corral_mock.outcome import Allocation, Release
from corral_proto import pb
from corral_proto.charge_keeper import ChargeKeeper

FINISHED_STATES = ("Completed", "Failed", "Rejected")
FINISHED_STATES_KEPT = 1000


class Version(Struct, frozen=True):
    """What a name stood for before a change. A name is an ask or an allocation, never both."""

    ask: Ask | None
    waiting: int
    next_index: int
    node: str
    spec: Spec | None


class Record:
    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock = clock
        self.charges = ChargeKeeper(describe)
        self.nodes: dict[str, Node] = {}
        self.applications: dict[str, Application] = {}
        self.states: dict[str, str] = {}
        self.asks: dict[Name, Ask] = {}
        self.pending: dict[Name, int] = {}
        self.allocations: dict[Name, Allocation] = {}
        self.foreign: dict[Name, Allocation] = {}
        self.specs: dict[Name, Spec] = {}
        self.leaving = Leaving(self._departed)
        self.classes = Classes()
        self.budgets: dict[int, pb.DisruptionBudget] = {}
        self.usage: dict[str, pb.Usage] = {}
        # Allocations by application and task group. Placeholders are under None.
        self._roles: Counter[tuple[str, str | None]] = Counter()
        # Dicts as ordered sets, so that nothing depends on the hash seed.
        self._asks_of: defaultdict[str, dict[Name, None]] = defaultdict(dict)
        self._running_in: defaultdict[str, dict[Name, None]] = defaultdict(dict)
        self._by_node: defaultdict[str, dict[Name, None]] = defaultdict(dict)
        self._finished: deque[str] = deque()

    def set_state(self, application: str, state: str) -> None:
        self.states[application] = state
        if state in FINISHED_STATES:
            self._finished.append(application)
            if len(self._finished) > FINISHED_STATES_KEPT:
                oldest = self._finished.popleft()
                if self.states.get(oldest) in FINISHED_STATES:
                    del self.states[oldest]

    def put_ask(self, name: Name, ask: Ask, waiting: int) -> None:
        self.drop(name)
        self._count_class(ask.spec, 1)
        self.asks[name] = ask
        self._asks_of[name[0]][name] = None
        self.set_waiting(name, waiting)

    def set_waiting(self, name: Name, waiting: int) -> None:
        """As in the core, a counted ask stays at zero, because its count can be raised again."""
        if waiting > 0:
            self.pending[name] = waiting
        else:
            self.pending.pop(name, None)

    def version(self, name: Name) -> Version | None:
        if ask := self.asks.get(name):
            return Version(ask, self.pending.get(name, 0), ask.next_index, "", None)
        if allocation := self.running(name):
            return Version(None, 0, 0, allocation.node, self.specs[name])
        return None

    def restore(self, name: Name, version: Version) -> None:
        """Goes back to an earlier version, less what a counted ask has been given since."""
        next_index = self.asks[name].next_index if name in self.asks else version.next_index
        self.drop(name)
        if version.ask:
            version.ask.next_index = next_index
            self.put_ask(name, version.ask, version.waiting - (next_index - version.next_index))
        elif version.spec and version.node in self.nodes:
            self.put_allocation(name, version.node, version.spec)

    def running(self, name: Name) -> Allocation | None:
        return (self.allocations if name[0] else self.foreign).get(name)

    def running_in(self, application: str) -> Collection[Name]:
        return self._running_in.get(application, ())

    def put_allocation(self, name: Name, node: str, spec: Spec) -> Allocation:
        """The name must not be in use."""
        application, key = name
        allocation = Allocation(application, key, node, spec.resources, spec.seat)
        (self.allocations if application else self.foreign)[name] = allocation
        self.specs[name] = spec
        self._running_in[application][name] = None
        self._by_node[node][name] = None
        if spec.constraints or spec.task_group:
            self._count_running(application, spec, 1)
        return allocation

    def fulfil(self, name: Name, node: str, now_s: int, seat: pb.Seat | None) -> Allocation | None:
        """Turns one wait into the allocation `name`. None if no ask of ours explains it."""
        if name in self.asks:
            ask = self.asks[name]
            self.drop(name)
        else:
            key, _, index = name[1].rpartition("#")
            ask_name = (name[0], key)
            if ask_name not in self.asks or not index.isdecimal():
                return None
            ask = self.asks[ask_name]
            if not ask.counted:
                return None
            if (number := int(index)) >= ask.next_index:
                ask.next_index = number + 1
            self.set_waiting(ask_name, self.pending.get(ask_name, 0) - 1)
            if ask.nominated:
                ask.use_nomination(node)
        if ask.started is None or ask.started.started_s != now_s:
            ask.started = replace(ask.spec, started_s=now_s)
        spec = replace(ask.started, seat=seat) if seat else ask.started
        return self.put_allocation(name, node, spec)

    def begin_leaving(self, name: Name, release: Release) -> None:
        spec = self.specs[name]
        departure = Departure(release, self.allocations[name].node, spec)
        self.leaving.add(name, departure)
        self.drop(name)
        if departure.preempted:
            # As the core does, or a replay would grant the same evictions again.
            for budget_id in spec.disruption.budgets:
                if (budget := self.budgets.get(budget_id)) and budget.allowed:
                    budget.allowed -= 1

    def review_gang(self, application: str, now_ns: int) -> None:
        """Notes when a gang fell below its minimum. Call it after its members or terms change."""
        if entry := self.applications.get(application):
            is_short = entry.gang.min_members and self._is_short(application, entry)
            entry.short_since_ns = (entry.short_since_ns or now_ns) if is_short else 0

    def drop(self, name: Name) -> bool:
        """Forgets an ask or an allocation. False if the name is neither."""
        if name in self.specs:
            self._drop_allocation(name)
            _discard(self._running_in, name[0], name)
            return True
        if ask := self.asks.pop(name, None):
            self._count_class(ask.spec, -1)
            self.pending.pop(name, None)
            _discard(self._asks_of, name[0], name)
            return True
        return False

    def end(self, name: Name) -> bool:
        """Like `drop`, for work that stops running."""
        self._note_end(name)
        return self.drop(name)

    def drop_work(self, application: str) -> list[Name]:
        self.leaving.drop_of(application)
        asks = self._asks_of.pop(application, {})
        for name in asks:
            self.drop(name)
        running = self._running_in.pop(application, {})
        for name in running:
            self._note_end(name)
            self._drop_allocation(name)
        return [*asks, *running]

    def drop_spent_asks(self, application: str) -> None:
        for name in list(self._asks_of.get(application, ())):
            if name not in self.pending:
                self.drop(name)

    def drop_work_on(self, node: str) -> list[Allocation]:
        names = list(self._by_node.get(node, ()))
        lost = [self.allocations[name] for name in names if name[0]]
        for name in names:
            self.end(name)
        return lost

    def class_id(self, spec: Spec) -> int:
        return self.classes.id(spec.partition, spec.constraints.filters) if spec.constraints else 0

    def _note_end(self, name: Name) -> None:
        if allocation := self.allocations.get(name):
            self._charge(name, allocation.node, self.specs[name], preempted=False)

    def _departed(self, name: Name, departure: Departure) -> None:
        self._charge(name, departure.node, departure.spec, departure.preempted)

    def _charge(self, name: Name, node: str, spec: Spec, preempted: bool) -> None:
        if entry := self.applications.get(name[0]):
            self.charges.ended(self._clock(), Ended(entry, self.nodes.get(node), spec, preempted))

    def _drop_allocation(self, name: Name) -> None:
        spec = self.specs.pop(name)
        allocation = (self.allocations if name[0] else self.foreign).pop(name)
        _discard(self._by_node, allocation.node, name)
        if spec.constraints or spec.task_group:
            self._count_running(name[0], spec, -1)

    def _is_short(self, application: str, entry: Application) -> bool:
        gang, live = entry.gang, len(self.running_in(application))
        if not live or (application, None) in self._roles:
            return False
        return live + gang.succeeded < gang.min_members or any(
            self._roles[application, role] < least for role, least in gang.role_minimums.items()
        )

    def _count_running(self, application: str, spec: Spec, step: int) -> None:
        # Running work keeps its class too, since more of its kind tends to follow.
        self._count_class(spec, step)
        if spec.task_group:
            role = (application, None if spec.placeholder else spec.task_group)
            self._roles[role] += step
            if not self._roles[role]:
                del self._roles[role]

    def _count_class(self, spec: Spec, step: int) -> None:
        if spec.constraints:
            self.classes.count(spec.partition, spec.constraints.filters, step)


def _discard(index: dict[str, dict[Name, None]], owner: str, name: Name) -> None:
    names = index.get(owner)
    if names is not None:
        names.pop(name, None)
        if not names:
            del index[owner]
