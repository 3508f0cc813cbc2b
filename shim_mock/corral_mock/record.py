"""The resource manager's record: all that a core needs to be told after a restart."""

from collections import defaultdict, deque
from collections.abc import Iterator

from msgspec import Struct

from corral_mock.constraints import Classes
from corral_mock.entries import Application, Ask, Node, Spec
from corral_mock.outcome import Allocation
from corral_proto import pb

# An application id and a key. Foreign allocations have an empty application id.
Name = tuple[str, str]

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
    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.applications: dict[str, Application] = {}
        self.states: dict[str, str] = {}
        self.asks: dict[Name, Ask] = {}
        self.pending: dict[Name, int] = {}
        self.allocations: dict[Name, Allocation] = {}
        self.foreign: dict[Name, Allocation] = {}
        self.specs: dict[Name, Spec] = {}
        self.classes = Classes()
        # Dicts as ordered sets, so that nothing depends on the hash seed.
        self._by_application: defaultdict[str, dict[Name, None]] = defaultdict(dict)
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
        self._hold(ask.spec, self.asks[name].spec if name in self.asks else None)
        self.asks[name] = ask
        self._by_application[name[0]][name] = None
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

    def put_allocation(self, name: Name, node: str, spec: Spec) -> Allocation:
        allocation = Allocation(name[0], name[1], node, spec.resources)
        (self.allocations if name[0] else self.foreign)[name] = allocation
        self._hold(spec, self.specs.get(name))
        self.specs[name] = spec
        self._by_application[name[0]][name] = None
        self._by_node[node][name] = None
        return allocation

    def fulfil(self, name: Name, node: str) -> Allocation | None:
        """Turns one wait into the allocation `name`. None if no ask of ours explains it."""
        if ask := self.asks.get(name):
            self.drop(name)
            return self.put_allocation(name, node, ask.spec)
        key, _, index = name[1].rpartition("#")
        ask_name = (name[0], key)
        ask = self.asks.get(ask_name)
        if ask is None or not ask.counted or not index.isdecimal():
            return None
        ask.next_index = max(ask.next_index, int(index) + 1)
        self.set_waiting(ask_name, self.pending.get(ask_name, 0) - 1)
        return self.put_allocation(name, node, ask.spec)

    def drop(self, name: Name) -> None:
        if ask := self.asks.pop(name, None):
            self._hold(None, ask.spec)
            self.pending.pop(name, None)
        elif spec := self.specs.pop(name, None):
            self._hold(None, spec)
            allocation = (self.allocations if name[0] else self.foreign).pop(name)
            _discard(self._by_node, allocation.node, name)
        _discard(self._by_application, name[0], name)

    def drop_work(self, application: str) -> list[Name]:
        names = list(self._by_application.pop(application, ()))
        for name in names:
            self.drop(name)
        return names

    def drop_spent_asks(self, application: str) -> None:
        for name in list(self._by_application.get(application, ())):
            if name in self.asks and name not in self.pending:
                self.drop(name)

    def drop_work_on(self, node: str) -> list[Allocation]:
        names = list(self._by_node.get(node, ()))
        lost = [self.allocations[name] for name in names if name[0]]
        for name in names:
            self.drop(name)
        return lost

    def replay(self) -> Iterator[pb.Change]:
        """The changes that bring a new core up to date, each after those that it refers to."""
        yield from self.classes.replay()
        for node in self.nodes.values():
            yield node.creation()
        running = {application for application, _ in self.allocations}
        for application in self.applications.values():
            yield application.recovery(running=application.id in running)
        for name, allocation in (self.allocations | self.foreign).items():
            spec = self.specs[name]
            yield spec.dated(spec.change(*name, allocation.node))
        for name, waiting in self.pending.items():
            ask = self.asks[name]
            yield ask.spec.dated(ask.change(*name, waiting, self.class_id(ask.spec)))

    def class_id(self, spec: Spec) -> int:
        return self.classes.id(spec.partition, spec.constraints.filters) if spec.constraints else 0

    def _hold(self, new: Spec | None, old: Spec | None) -> None:
        """Running work keeps its class too, since more of its kind tends to follow."""
        if new and new.constraints:
            self.classes.count(new.partition, new.constraints.filters, 1)
        if old and old.constraints:
            self.classes.count(old.partition, old.constraints.filters, -1)


def _discard(index: dict[str, dict[Name, None]], owner: str, name: Name) -> None:
    names = index.get(owner)
    if names is not None:
        names.pop(name, None)
        if not names:
            del index[owner]
