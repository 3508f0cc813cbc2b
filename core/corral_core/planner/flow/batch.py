"""The queue tree picks a batch: turns are taken in pretence, and then all is put back."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

from corral_core.objects.application import Application
from corral_core.objects.ask import Ask, Gang, Run
from corral_core.objects.order.waiting import Entry
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape
from corral_core.planner import fit
from corral_core.planner.choices import choices, complete
from corral_core.planner.members import Members

# Picking and building the graph are not divided, so these bound the pause.
MAX_TURNS = 6000
MAX_CLASSES = 256
MAX_CELLS = 500_000  # Classes times nodes.
_LEAST_CLASSES = 8
# A turn takes one task, and one more for each so many that the batch has. So queues get their
# shares to within that fraction, and the number of turns grows with the logarithm of the batch.
_PRECISION = 128


@dataclass(slots=True, eq=False)
class Pick:
    """Tasks of one entry and shape. With no shape, it is an ordinary turn among the others."""

    entry: Run | Gang
    shape: Shape | None
    count: int = 1
    priority: int = 0
    created_ns: int = 0
    # The cluster as a whole was spoken for when its turn came. It gets what others cannot use.
    standby: bool = False
    granted: int = 0


def can_lead(partition: Partition, entry: Entry | None) -> bool:
    """Whether a batch that began with it would have something for the solver."""
    if not isinstance(entry, Run | Gang) or not _may_start(entry.app):
        return False
    if isinstance(entry, Run):
        total, shapes = entry.shape, {entry.shape: 1}
    elif members := _members(partition, entry):
        total, shapes = members.total, members.shapes
    else:
        return False
    return not fit.without_room(entry.app, total) and all(
        _suits(partition, shape) and partition.nodes.room_for(shape, count) == count
        for shape, count in shapes.items()
    )


def pick(partition: Partition, passed: Container[Entry]) -> list[Pick]:
    picker = _Picker(partition, passed)
    try:
        return picker.run()
    finally:
        picker.undo()


def _suits(partition: Partition, shape: Shape) -> bool:
    """Where the others may go depends on more than free room, which is all that a flow knows."""
    if shape.required_node or shape.topology or (shape.filtered and shape.filtered.rules):
        return False
    return not (shape.limit_ns and partition.nodes.hold_starts.top)


def _may_start(app: Application) -> bool:
    return not (app.gang_hold or app.backing_off or fit.out_of_turn(app) or fit.without_slot(app))


def _members(partition: Partition, gang: Gang) -> Members | None:
    if gang.app.gang_stuck or not complete(gang.app):
        return None
    return choices(partition, gang.app)[0]


@dataclass(slots=True)
class _Cursor:
    """How far a run has been picked."""

    asks: Iterator[Ask]
    ask: Ask | None = None
    left: int = 0  # Of that ask.

    def take(self, app: Application, most: int) -> int:
        taken = 0
        while self.ask and taken + self.left <= most:
            taken += self.left
            self.ask = next(self.asks, None)
            self.left = app.unheld(self.ask) if self.ask else 0
        if self.ask:
            self.left -= most - taken
            return most
        return taken


@dataclass(slots=True)
class _Pretence:
    """What an application is charged with for now."""

    slots: tuple[Quota, ...]
    shapes: dict[Shape, int] = field(default_factory=dict)
    priorities: list[int] = field(default_factory=list)  # Of the runs that are used up.


class _Picker:
    def __init__(self, partition: Partition, passed: Container[Entry]) -> None:
        self._partition = partition
        self._passed = passed
        self._picks: list[Pick] = []
        self._size = 0
        self._limit = partition.config.settings.flow_batch
        self._room: dict[Shape, int] = {}  # As if no other shape took any.
        self._cursors: dict[Run, _Cursor] = {}
        self._moved: dict[Run | Gang, None] = {}
        self._charged: dict[Application, _Pretence] = {}

    def run(self) -> list[Pick]:
        partition = self._partition
        most = max(_LEAST_CLASSES, min(MAX_CLASSES, MAX_CELLS // len(partition.nodes.by_id)))
        for _ in range(MAX_TURNS):
            line = partition.queues.root.first_line()
            if line is None or self._size >= self._limit or len(self._room) >= most:
                break
            entry = line.next_entry()
            if isinstance(entry, Run | Gang):
                self._moved[entry] = None
                ready = entry.app in self._charged or _may_start(entry.app)
                if not ready:
                    self._leave(entry)
                elif isinstance(entry, Run):
                    self._take_from(entry)
                else:
                    self._take_gang(entry)
        return self._picks

    def undo(self) -> None:
        self._partition.turns.gates.release_spoken_for()
        for app, pretence in self._charged.items():
            for shape, count in pretence.shapes.items():
                app.pretend(shape, -count)
            for priority in pretence.priorities:
                app.swap_priority(None, priority)
            for quota in pretence.slots:
                quota.running -= 1
                quota.slots.ease()
            for quota in app.quotas:
                quota.room.ease()
        for entry in self._moved:
            if isinstance(entry, Run) and entry.asks.first:
                entry.rank = entry.asks.first.rank()
            entry.app.lane.offer(entry)

    def _take_from(self, run: Run) -> None:
        app, shape = run.app, run.shape
        most = min(self._limit - self._size, 1 + self._size // _PRECISION)
        if shape not in self._room and not self._room_for(shape):
            return self._leave(run)
        if not (most := fit.quota_for(app.quotas[:-1], shape, most)):
            return self._leave(run)
        if not (most := min(most, self._room[shape])):
            # Its like are in the batch, and it could only take their room.
            return app.lane.withdraw(run)
        if (cursor := self._cursors.get(run)) is None:
            cursor = self._cursors[run] = _Cursor(run.asks.in_order(), run.asks.first)
            cursor.take(app, 0)  # To the first ask.
        assert cursor.ask
        entitled = fit.quota_for(app.quotas[-1:], shape, most)
        created_ns, count = cursor.ask.created_ns, cursor.take(app, entitled or most)
        planned = shape if _suits(self._partition, shape) and run not in self._passed else None
        self._picks.append(Pick(run, planned, count, run.priority, created_ns, not entitled))
        pretence = self._charge(app, shape, count)
        if cursor.ask:
            run.rank = cursor.ask.rank()
            return app.lane.offer(run)
        pretence.priorities.append(run.priority)
        app.swap_priority(run.priority, None)
        return app.lane.withdraw(run)

    def _take_gang(self, gang: Gang) -> None:
        app, members = gang.app, _members(self._partition, gang)
        if not (members and fit.quota_for(app.quotas[:-1], members.total, 1)):
            return self._leave(gang)
        shapes = members.shapes.items()
        untouched = not any(shape in self._room for shape, _ in shapes)
        if any(self._room_for(shape) < count for shape, count in shapes):
            return self._leave(gang) if untouched else app.lane.withdraw(gang)
        standby = not fit.quota_for(app.quotas[-1:], members.total, 1)
        if gang not in self._passed and all(_suits(self._partition, shape) for shape, _ in shapes):
            age = members.priority, members.created_ns
            self._picks += [Pick(gang, shape, count, *age, standby) for shape, count in shapes]
        else:
            self._picks.append(Pick(gang, None, standby=standby))
        for shape, count in shapes:
            self._charge(app, shape, count)
        return app.lane.withdraw(gang)

    def _leave(self, entry: Run | Gang) -> None:
        """It is blocked. It keeps its place, where it may hold room against those behind it."""
        self._picks.append(Pick(entry, None))
        entry.app.lane.withdraw(entry)

    def _room_for(self, shape: Shape) -> int:
        if shape not in self._room:
            if not (room := self._partition.nodes.room_for(shape, max(self._limit, 2**17))):
                return 0
            self._room[shape] = room
        return self._room[shape]

    def _charge(self, app: Application, shape: Shape, count: int) -> _Pretence:
        if (pretence := self._charged.get(app)) is None:
            pretence = self._charged[app] = _Pretence(app.quotas_to_start())
            for quota in pretence.slots:
                quota.running += 1
        pretence.shapes[shape] = pretence.shapes.get(shape, 0) + count
        app.pretend(shape, count)
        self._size += count
        self._room[shape] -= count
        if not self._room[shape]:
            self._partition.turns.gates.spoken_for.add(shape)
        return pretence
