"""Holding room for work that is blocked, so that smaller work cannot starve it.

An ask within its limits reserves a node, as in YuniKorn. Anything larger (a gang, or an ask that
exceeds all that is free) holds room only as one of its leaf's first blocked jobs: it is `counted`.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import chain
from operator import or_

from corral_core.config.model import SECOND_NS
from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE, Ask, Gang, Run
from corral_core.objects.bids import bid_rank
from corral_core.objects.hold import FREED, MINIMUM, REQUIRED, WAITING, Hold, Right
from corral_core.objects.holds import claimed
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.ranking import Key
from corral_core.objects.resource import Shape
from corral_core.objects.timers import Timer
from corral_core.objects.waiting import Gate
from corral_core.planner import fit
from corral_core.planner.holding.plans import adopt, plan
from corral_core.planner.members import Members

REVIEW_NS = 3600 * SECOND_NS
_REVIEW_AGAIN_NS = 600 * SECOND_NS


class Bid:
    """A blocked entry's attempt to get a hold."""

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
        delay_ns = partition.config.settings.reservation_delay_ns
        if delay_ns is None:
            return []
        if counted and not (self.over or app in app.queue.holders or app.queue.has_hold_slot()):
            if app.short:  # It has no other entry that could make it a holder.
                return [app.queue.hold_slots]
            return [app.queue.hold_slots, app.holder_gate(True)]
        from_ns = max(self._created_ns + delay_ns, app.rests_until_ns)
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
        if counted and app not in queue.holders and not queue.has_hold_slot():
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
        rows = (columns.held & reduce(or_, [each.possible_nodes() for each in choices])).nonzero()[
            0
        ]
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


def is_outbid(partition: Partition, hold: Hold) -> bool:
    """Whether it is a blocked job's in a market, and work waits that bids more."""
    if hold.purpose is not WAITING or not hold.app.queue.market:
        return False
    own = bid_rank(hold.ask.priority if hold.ask else hold.app.top_priority() or 0)
    return any(queue.top_bid() > own for queue in partition.queues.by_path.values())


def give_way(partition: Partition, hold: Hold) -> None:
    """The room that an outbid job waited for is there, and goes by the order of the bids."""
    app = hold.app
    app.rests_until_ns = max(app.rests_until_ns, partition.now_ns + SECOND_NS)
    partition.holds.drop(hold)
    partition.app_changed(app)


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


def holds_behind(app: Application, quota: Quota) -> bool:
    """Whether an ask that this limit refuses may hold room."""
    return quota is app.quotas[-1] or app.queue.settings.reservation_quota


def could_reserve(partition: Partition, run: Run) -> bool:
    """Whether a run that is within its limits would reserve a node now."""
    app, queue, first = run.app, run.app.queue, run.asks.first
    delay_ns = partition.config.settings.reservation_delay_ns
    if not run.shape.required_node:
        if delay_ns is None or first is None or app.gang_hold:
            return False
        if max(first.created_ns + delay_ns, app.rests_until_ns) > partition.now_ns:
            return False
        counted = queue.settings.reservation_jobs is not None
        if counted and not (app in queue.holders or queue.has_hold_slot()):
            return False
    return partition.nodes.could_hold(run.shape)


def watch(entry: Run | Gang, gate: Gate, shape: Shape) -> None:
    # A place among the first blocked jobs is the same for any shape.
    app = entry.app
    alike = gate is app.queue.hold_slots or gate in app.holder_gates
    app.lane.watch(entry, gate, NO_SHAPE if alike else shape)


def review(partition: Partition, hold: Hold) -> None:
    """Ends an old hold that idles room for nothing."""
    app, now_ns = hold.app, partition.now_ns
    if hold.purpose in (FREED, MINIMUM):
        keep = False
    elif hold.ask is None:
        keep = bool(hold.start_ns)
        if not keep:
            app.rests_until_ns = now_ns + (app.queue.settings.reservation_timeout_ns or 0)
    else:
        quota = fit.without_room(app, hold.shape, Right(hold.shape, now_ns, hold))
        expected = hold.standing and (hold.quota or quota is app.quotas[-1])
        possible = all(each.could_admit(hold.shape) for each in app.quotas)
        keep = possible and not fit.without_slot(app) and bool(expected or not quota)
    if keep:
        again_ns = _REVIEW_AGAIN_NS if hold.ask else app.queue.settings.reservation_timeout_ns
        partition.timers.set(Timer.HOLD, hold, now_ns + (again_ns or REVIEW_NS))
    else:
        partition.holds.drop(hold)
        partition.app_changed(app)
