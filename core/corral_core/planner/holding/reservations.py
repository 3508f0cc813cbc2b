"""Getting a hold for work that is blocked, so that smaller work cannot starve it."""

from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import or_

from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE, Ask, Gang, Run
from corral_core.objects.hold import REQUIRED, WAITING, Hold, Right
from corral_core.objects.holds import claimed
from corral_core.objects.order.waiting import Gate
from corral_core.objects.partition import Partition
from corral_core.objects.ranking import Key
from corral_core.objects.resource import Shape
from corral_core.objects.timers import Timer
from corral_core.planner.holding import eligibility
from corral_core.planner.holding.giving_up import REVIEW_NS
from corral_core.planner.holding.plans import adopt, plan
from corral_core.planner.members import Members


class Contender:
    """A blocked entry that tries to get a hold, if need be in the place of others."""

    def __init__(
        self, partition: Partition, entry: Run | Gang, priority: int, created_ns: int, limit_ns: int
    ) -> None:
        self._partition = partition
        self._entry = entry
        self._app = app = entry.app
        self._priority = priority
        self._created_ns = created_ns
        turn, precedence = self._standing = (
            (app.lane.key, entry.rank),
            (-priority, created_ns + app.handicap_ns(limit_ns)),
        )
        # The holds of jobs that it would have gone before, had it been there. Coming earlier in
        # the queue is not enough, or an old application's stream of new asks could starve them.
        self.over = {
            hold: None
            for other, holds in app.queue.holders.items()
            if other is not app
            and (theirs := min(holds, key=lambda hold: hold.seq).standing)
            and turn < theirs[0]
            and precedence < theirs[1]
            for hold in holds
        }

    def obstacles(self, counted: bool) -> list[Gate] | None:
        """None if it may hold now. Otherwise the gates that it should wait behind for that."""
        partition, app = self._partition, self._app
        if (from_ns := eligibility.from_ns(partition, app, self._created_ns)) is None:
            return []
        if counted and not (self.over or eligibility.is_among_first(app)):
            if app.short:  # It has no other entry that could make it a holder.
                return [app.queue.hold_slots]
            return [app.queue.hold_slots, app.holder_gate(True)]
        if from_ns > partition.now_ns:
            partition.timers.set(Timer.AGED, self._entry, from_ns)
            return []
        return None

    def right(self, shape: Shape) -> Right:
        right = Right(shape, self._partition.now_ns)
        right.over = self.over
        return right

    def passed(self) -> None:
        """It has been placed in room that was held for others, who have to think again."""
        for hold in self.over:
            hold.stale = True
            self._partition.turns.held.offer(hold)

    def hold(self, choices: Sequence[Members], ask: Ask | None, counted: bool) -> bool:
        partition, app, queue = self._partition, self._app, self._app.queue
        found = plan(partition, app, choices, self.right(NO_SHAPE), gang=ask is None)
        displaced = self.over
        if found is None and ask is None and (younger := self._younger(choices)):
            # Other queues' holds, each of which ends in time, could keep it from ever getting one.
            right = self.right(NO_SHAPE)
            right.over = displaced = self.over | younger
            found = plan(partition, app, choices, right, gang=True)
        if found is None:
            return False
        met = {claim for node in found[0].needs for claim in node.holds} if displaced else ()
        for other in sorted([each for each in displaced if each in met], key=lambda each: each.seq):
            partition.holds.drop(other)
        if counted and not eligibility.is_among_first(app):
            last = max(self.over, key=lambda other: other.standing or ())
            for other in list(queue.holders.get(last.app, ())):
                partition.holds.drop(other)
        for waiting in queue.apps.values() if displaced else ():
            # It could not pass the holds that have gone, but may go before the new one.
            if waiting.lane.asleep and waiting.lane.key < app.lane.key:
                waiting.lane.wake_all()
        hold = Hold(app, ask, WAITING, self._priority, partition.next_seq())
        hold.standing = self._standing if counted else None
        partition.holds.add(hold)
        adopt(partition, hold, *found)
        review_ns = REVIEW_NS if ask else queue.settings.reservation_timeout_ns
        if review_ns:
            partition.timers.set(Timer.HOLD, hold, partition.now_ns + review_ns)
        return True

    def _younger(self, choices: Sequence[Members]) -> dict[Hold, None]:
        """The holds in its way that it has precedence over, other than its leaf's first jobs'."""
        columns = self._partition.nodes.columns()
        possible = reduce(or_, [each.possible_nodes() for each in choices])
        rows = (columns.held & possible).nonzero()[0]
        on_nodes = (claim for row in rows.tolist() for claim in columns.nodes[row].holds)
        on_quotas = (hold for quota in self._app.quotas for hold in quota.passable)
        return {
            hold: None
            for hold in dict.fromkeys(chain(on_nodes, on_quotas))
            if isinstance(hold, Hold)
            and hold.purpose is WAITING
            and hold.app is not self._app
            and not (hold.standing and hold.app.queue is self._app.queue)
            and self._standing[1] < _precedence(hold)
        }


def _precedence(hold: Hold) -> Key:
    if hold.standing:
        return hold.standing[1]
    assert hold.ask
    return -hold.priority, hold.ask.created_ns + hold.app.handicap_ns(hold.shape.limit_ns)


def require(partition: Partition, app: Application, ask: Ask) -> bool:
    """Holds an ask's required node, unless it could never run there."""
    if not partition.nodes.could_hold(ask.shape):
        return False
    node = partition.nodes.by_id[ask.shape.required_node]
    partition.holds.clear_waiting(node)
    hold = Hold(app, ask, REQUIRED, ask.priority, partition.next_seq())
    partition.holds.add(hold)
    partition.holds.put(hold, node, claimed((), ask.shape, 1, node))
    partition.timers.set(Timer.HOLD, hold, partition.now_ns + REVIEW_NS)
    return True


def watch(entry: Run | Gang, gate: Gate, shape: Shape) -> None:
    # A place among the first blocked jobs is the same for any shape.
    app = entry.app
    alike = gate is app.queue.hold_slots or gate in app.holder_gates
    app.lane.watch(entry, gate, NO_SHAPE if alike else shape)
