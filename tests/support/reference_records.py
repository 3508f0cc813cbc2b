"""The records that the reference scheduler keeps."""

from collections import Counter
from dataclasses import dataclass, field

from corral_core import messages as m
from corral_core.config import QueueConfig, queue_settings


@dataclass(eq=False)
class Queue:
    path: str
    parent: "Queue | None"
    config: QueueConfig
    managed: bool
    draining: bool = False

    @property
    def chain(self):
        return [self, *(self.parent.chain if self.parent else [])]

    @property
    def settings(self):
        return queue_settings(self.config.properties)


@dataclass(eq=False)
class Node:
    id: str
    capacity: dict
    schedulable: bool
    attributes: dict
    used: Counter = field(default_factory=Counter)
    work: list = field(default_factory=list)  # What runs on it, oldest first.
    members: list = field(default_factory=list)  # The memberships of each allocation.
    holds: list = field(default_factory=list)

    def unused(self, name):
        return self.capacity.get(name, 0) - self.used[name]

    def free(self, name, passed=()):
        """Room that is held counts as used, except that of the holds that are passed."""
        room = self.capacity.get(name, 0) - self.used[name]
        for hold in self.holds:
            room -= 0 if hold in passed else hold.needs[self].get(name, 0)
        return room

    def fits(self, need, passed=()):
        return all(amount <= self.free(name, passed) for name, amount in need.items())

    def most(self, required):
        """What it could ever give. Only an ask that requires it may count on pinned work's room."""
        most = Counter(self.capacity)
        for work in self.work:
            most.subtract(work.need if work.pinned and not required else {})
        return most

    def could_fit(self, need, required):
        return Counter(need) <= +self.most(required)


@dataclass(eq=False)
class Work:
    app: "App | None"
    key: str
    node: Node
    need: dict
    groups: tuple
    pinned: bool


@dataclass(eq=False)
class Ask:
    key: str
    need: dict
    priority: int
    created: int
    seq: int
    required: str
    remaining: int
    index: int | None
    constraints: m.Constraints | None

    @property
    def shape(self):
        return tuple(self.need.items()), self.required, self.constraints

    @property
    def rules(self):
        return self.constraints.rules if self.constraints else ()

    @property
    def vetoes(self):
        return any(rule.kind is not m.RuleKind.PREFER for rule in self.rules)

    @property
    def rank(self):
        return -self.priority, self.created, self.seq


@dataclass(eq=False)
class App:
    id: str
    queue: Queue
    user: str
    groups: tuple
    tags: dict
    submitted: int
    seq: int
    min_members: int
    state: str = "New"
    group: str = ""
    started: bool = False
    lost: dict | None = None  # The size of the member that went last.
    rests_until: int = 0
    state_ends: int | None = None
    backoff_ends: int | None = None
    asks: dict = field(default_factory=dict)
    allocations: dict = field(default_factory=dict)
    used: Counter = field(default_factory=Counter)

    @property
    def waiting(self):
        asks = [ask for ask in self.asks.values() if ask.remaining]
        return sorted(asks, key=lambda ask: ask.rank)

    @property
    def missing(self):
        return max(0, self.min_members - len(self.allocations))


@dataclass(eq=False)
class Hold:
    app: App
    ask: Ask | None  # None for a gang.
    purpose: str  # "mending", "required" or "waiting".
    priority: int
    seq: int
    review: int | None = None
    needs: dict = field(default_factory=dict)  # By node.
    quota: dict = field(default_factory=dict)
    # Its turn and its precedence, if it is one of its leaf's first blocked jobs.
    standing: tuple | None = None
    stale: bool = False

    @property
    def rank(self):
        return self.purpose != "mending", -self.priority, self.seq
