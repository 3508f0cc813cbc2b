"""The resource manager's record: all that a core needs to be told after a restart."""

from collections import defaultdict, deque
from collections.abc import Iterator

from corral_mock.entries import Application, Ask, Node, Spec
from corral_mock.outcome import Allocation
from corral_proto import pb

# An application id and a key. Foreign allocations have an empty application id.
Name = tuple[str, str]

FINISHED_STATES = ("Completed", "Failed", "Rejected")
FINISHED_STATES_KEPT = 1000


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
        # Dicts as ordered sets, so that nothing depends on the hash seed.
        self._by_application: defaultdict[str, dict[Name, None]] = defaultdict(dict)
        self._by_node: defaultdict[str, dict[Name, None]] = defaultdict(dict)
        self._member_of: dict[Name, Name] = {}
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
        self.asks[name] = ask
        self._by_application[name[0]][name] = None
        self.set_waiting(name, waiting)

    def restore_ask(self, name: Name, ask: Ask, waiting: int) -> None:
        """Goes back to an earlier version of an ask, less what it has been given since."""
        if current := self.asks.get(name):
            waiting -= current.next_index - ask.next_index
            ask.next_index, ask.members = current.next_index, current.members
        if not ask.counted:
            self.drop_allocation(name)
        self.put_ask(name, ask, waiting)

    def set_waiting(self, name: Name, waiting: int) -> None:
        """A counted ask outlives its last wait while it has members, to keep their keys apart."""
        if waiting > 0:
            self.pending[name] = waiting
            return
        self.pending.pop(name, None)
        ask = self.asks.get(name)
        if ask is not None and not ask.members:
            del self.asks[name]
            self._unlist(name)

    def running(self, name: Name) -> Allocation | None:
        return (self.allocations if name[0] else self.foreign).get(name)

    def put_allocation(self, name: Name, node: str, spec: Spec) -> Allocation:
        allocation = Allocation(name[0], name[1], node, spec.resources)
        (self.allocations if name[0] else self.foreign)[name] = allocation
        self.specs[name] = spec
        self._by_application[name[0]][name] = None
        self._by_node[node][name] = None
        return allocation

    def fulfil(self, name: Name, node: str) -> Allocation | None:
        """Turns one wait into the allocation `name`. None if no ask of ours explains it."""
        ask_name, ask = name, self.asks.get(name)
        if ask is None or ask.counted:
            key, _, index = name[1].rpartition("#")
            ask_name = (name[0], key)
            ask = self.asks.get(ask_name)
            if ask is None or not ask.counted or not index.isdecimal():
                return None
            ask.next_index = max(ask.next_index, int(index) + 1)
            ask.members += 1
            self._member_of[name] = ask_name
        allocation = self.put_allocation(name, node, ask.spec)
        self.set_waiting(ask_name, self.pending.get(ask_name, 0) - 1)
        return allocation

    def drop_allocation(self, name: Name) -> None:
        allocation = (self.allocations if name[0] else self.foreign).pop(name, None)
        if allocation is None:
            return
        del self.specs[name]
        _discard(self._by_node, allocation.node, name)
        self._unlist(name)
        ask_name = self._member_of.pop(name, None)
        if ask_name and (ask := self.asks.get(ask_name)):
            ask.members -= 1
            if not ask.members and ask_name not in self.pending:
                self.set_waiting(ask_name, 0)

    def drop_work(self, application: str) -> None:
        for name in self._by_application.pop(application, ()):
            if name in self.asks:
                del self.asks[name]
                self.pending.pop(name, None)
            self.drop_allocation(name)

    def drop_work_on(self, node: str) -> list[Allocation]:
        names = list(self._by_node.get(node, ()))
        lost = [self.allocations[name] for name in names if name[0]]
        for name in names:
            self.drop_allocation(name)
        return lost

    def replay(self) -> Iterator[pb.Change]:
        """The changes that bring a new core up to date, each after those that it refers to."""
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
            yield ask.spec.dated(ask.change(*name, waiting))

    def _unlist(self, name: Name) -> None:
        if name not in self.asks and name not in self.specs:
            _discard(self._by_application, name[0], name)


def _discard(index: dict[str, dict[Name, None]], owner: str, name: Name) -> None:
    names = index.get(owner)
    if names is not None:
        names.pop(name, None)
        if not names:
            del index[owner]
