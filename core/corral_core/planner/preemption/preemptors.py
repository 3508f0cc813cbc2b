"""When waiting work looks for victims."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush
from typing import NamedTuple

from corral_core.config.model import INT32_MAX, SECOND_NS
from corral_core.messages import Allocation, Brake, Cause
from corral_core.objects import evictions
from corral_core.objects.application import Application
from corral_core.objects.ask import GANG_RANK, NO_SHAPE, Ask, Run
from corral_core.objects.hold import FREED, MINIMUM, WAITING, Hold
from corral_core.objects.partition import Partition
from corral_core.objects.ranking import Key
from corral_core.objects.timers import Timer
from corral_core.planner import fit, pacing
from corral_core.planner.choices import first_choices
from corral_core.planner.holding.reservations import REVIEW_NS
from corral_core.planner.members import Members
from corral_core.planner.preemption.awaiting import on_course
from corral_core.planner.preemption.by_bid import Outbidder, gang_bid
from corral_core.planner.preemption.by_right import Planner
from corral_core.planner.preemption.plans import Plan, Refusal
from corral_core.planner.refusals import CAPPED, STOPPED
from corral_core.planner.room.costs import earliest

MAX_ROUNDS = 3
RETRY_NS = 15 * SECOND_NS
_PAUSE_NS = SECOND_NS  # Between plans for the same work, whatever happens.
_STEPS_AT_ONCE = 256
_PAUSE_PER_STEP_NS = 1_000_000
_SEARCH_STEPS_PER_STEP = 10


class _Claimant(NamedTuple):
    rank: Key
    order: int
    ask: Ask | None  # None for the gang.
    hold: Hold | None
    run: Run | None = None


def expect(partition: Partition, app: Application, ask: Ask) -> None:
    """Has an ask look for victims when the time comes, if it may."""
    if ask.shape.required_node:
        partition.look_for_victims(app, partition.now_ns)
    elif app.queue.may_preempt and may_preempt(ask):
        due_ns = ask.created_ns + app.queue.settings.preemption_delay_ns
        partition.look_for_victims(app, due_ns)


def look(partition: Partition, app: Application) -> int:
    """Looks for victims for what it waits for, in order. Returns the steps that it took."""
    heap = [each for each in _claimants(app) if each.rank > app.preempted_up_to]
    heapify(heap)
    steps, due_ns = len(heap) // 64, []
    wasted = 0
    if not app.preempted_up_to:
        app.no_victims = ""
    while heap and steps < _STEPS_AT_ONCE:
        claimant = heappop(heap)
        attempt = _Attempt(partition, app, claimant)
        refusal = attempt.run()
        steps += 1 + attempt.steps // _SEARCH_STEPS_PER_STEP
        if refusal:
            wasted += attempt.steps // _SEARCH_STEPS_PER_STEP
            app.preempted_up_to, app.no_victims = claimant.rank, app.no_victims or refusal.cause
            due_ns += [refusal.ripe_ns] if refusal.ripe_ns else []
            if refusal.cause in (STOPPED, CAPPED):  # It starts from the top in its turn.
                heap = [each for each in heap if each.hold and each.hold.broken]
                heapify(heap)
        elif claimant.run and (following := _of_run(claimant.run)):
            heappush(heap, following)
    if wasted > _STEPS_AT_ONCE // 8:
        # However many search in vain, they take only a small share of the time.
        partition.retried_ns += wasted * _PAUSE_PER_STEP_NS
    if heap:
        partition.look_for_victims(app, partition.now_ns)
        return steps
    app.preempted_up_to = ()
    if app.waiting:
        if not partition.thwarted:
            partition.retried_ns = partition.now_ns
        partition.thwarted.pop(app, None)
        partition.thwarted[app] = partition.version()
        if due_ns:
            pause_ns = _PAUSE_NS if app.no_victims else 0
            partition.look_for_victims(app, max(min(due_ns), partition.now_ns + pause_ns))
    return steps


def plan_retry(partition: Partition) -> None:
    """A search that failed is made again only after something has changed."""
    if partition.thwarted and next(iter(partition.thwarted.values())) != partition.version():
        partition.chores.set_by(Timer.RETRY, None, partition.retried_ns + RETRY_NS)


def retry(partition: Partition) -> None:
    partition.retried_ns = partition.now_ns
    for app, version in list(partition.thwarted.items()):
        if version != partition.version():
            del partition.thwarted[app]
            partition.look_for_victims(app, partition.now_ns)


def _claimants(app: Application) -> Iterator[_Claimant]:
    hold = app.gang_hold
    if app.gang and not (hold and (hold.purpose is MINIMUM or _waits(hold))):
        yield _Claimant(GANG_RANK, 0, None, hold)
    looks = not (app.short or app.backing_off)
    for ask, holds in app.holds.items():
        for each in holds:
            # A plan that has failed is made again or given up, even if the ask may not preempt.
            if each.broken or (looks and may_preempt(ask) and not _waits(each)):
                yield _Claimant(ask.rank(), each.seq, ask, each)
    if looks:
        yield from filter(None, map(_of_run, app.runs.values()))


def _of_run(run: Run) -> _Claimant | None:
    """Its first ask that may preempt. One that has had its rounds gives way to those behind it."""
    ask = run.asks.first
    if ask and not (may_preempt(ask) and ask.rounds < MAX_ROUNDS):
        willing = filter(may_preempt, run.asks)
        ask = min(willing, key=lambda ask: (ask.rounds >= MAX_ROUNDS, ask.rank()), default=None)
    return _Claimant(ask.rank(), 2**63, ask, None, run) if ask else None


def _waits(hold: Hold) -> bool:
    return hold.purpose is FREED and not hold.broken


def may_preempt(ask: Ask) -> bool:
    """One that bids in a market may, unless it says otherwise."""
    policy = ask.traits.preemption
    return bool(ask.shape.required_node or (policy[1] if policy else ask.priority > INT32_MAX))


class _Attempt:
    def __init__(self, partition: Partition, app: Application, claimant: _Claimant) -> None:
        self.steps = 0
        self._partition = partition
        self._app = app
        self._ask, self._hold = claimant.ask, claimant.hold
        earlier = self._ask.rounds if self._ask else app.gang_rounds
        freed = self._hold and self._hold.purpose is FREED
        self._rounds = self._hold.rounds if self._hold and freed else earlier

    def run(self) -> Refusal | None:
        partition, hold = self._partition, self._hold
        outcome = self._plan()
        if isinstance(outcome, Plan) and outcome.victims and (brake := self._brake()):
            outcome = Refusal(CAPPED if brake.per_minute else STOPPED)
        if isinstance(outcome, Plan):
            self._carry_out(outcome)
            return None
        if hold and hold.purpose is FREED:
            if on_course(partition, hold, stuck_too=True):
                # A slow victim may yet leave. What has been freed so far is kept a while longer.
                partition.timers.set_by(Timer.HOLD, hold, partition.now_ns + REVIEW_NS)
            else:
                partition.holds.drop(hold)
                partition.app_changed(self._app)
        return outcome

    def _brake(self) -> Brake | None:
        partition, hold = self._partition, self._hold
        # A plan that has begun is seen through, or the cap would have its victims go for nothing.
        if hold and hold.purpose is FREED and not partition.brakes.evictions:
            return None
        return pacing.held_back(partition, Timer.PREEMPT, self._app)

    def _plan(self) -> Plan | Refusal:
        partition, app, ask = self._partition, self._app, self._ask
        if fit.without_slot(app) or (not self._hold and fit.out_of_turn(app)):
            return Refusal("")
        if ask:
            options = [Members(partition, [(ask, 1)], gang=False)]
        else:
            options = first_choices(partition, app)
        options = [m for m in options if all(may_preempt(a) for a, _ in m.picks if a.key)]
        due = [(self._due_ns(members), members) for members in options]
        later_ns = min((ns for ns, _ in due if ns is not None and ns > partition.now_ns), default=0)
        options = [members for ns, members in due if ns is not None and ns <= partition.now_ns]
        if not options:
            return Refusal("", later_ns)
        if self._rounds >= MAX_ROUNDS:
            return Refusal(
                f"victims have been evicted for it {self._rounds} times, which is the limit"
            )
        refusals = []
        for members in options:
            outcome = self._search(members)
            if isinstance(outcome, Plan):
                return outcome
            refusals.append(outcome)
        ripe_ns = earliest(later_ns, *(each.ripe_ns for each in refusals))
        return Refusal(refusals[0].cause, ripe_ns)

    def _due_ns(self, members: Members) -> int | None:
        """From when they may preempt. None if they may not."""
        partition, queue = self._partition, self._app.queue
        if all(shape.required_node for shape in members.shapes):
            known = all(shape.required_node in partition.nodes.by_id for shape in members.shapes)
            return 0 if known else None
        if not (partition.config.preemption and queue.may_preempt):
            return None
        if queue.market and not gang_bid(self._app, members):
            return None
        return members.created_ns + queue.settings.preemption_delay_ns

    def _search(self, members: Members) -> Plan | Refusal:
        """Work that is alike fails alike, for as long as nothing changes."""
        partition, app = self._partition, self._app
        if not all(quota.could_admit(members.total) for quota in app.quotas):
            return Refusal("it would not fit even if nothing else ran")
        own = self._hold or fit.right_of(app, NO_SHAPE, 0).own
        if partition.futile_at != partition.version():
            partition.futile_at = partition.version()
            partition.futile.clear()
        # A plain reservation makes a difference only on its own node.
        plain = own and own.ask and own.purpose is WAITING and not (own.quota or members.in_sets)
        reserved = list(own.needs) if own and plain and not app.queue.market else []
        gang = app if app.allocations and (app.quorum or app.placeholders) else None
        special = gang if reserved else own or gang
        kind: type[Planner | Outbidder] = Planner
        priority: float = members.priority
        if app.queue.market and not all(shape.required_node for shape in members.shapes):
            kind, priority = Outbidder, gang_bid(app, members)
            special = own or (app if app.allocations else None)
        name = app.quotas, tuple(members.shapes.items()), priority, special
        known = partition.futile.get(name)
        if known and not 0 < known[1] <= partition.now_ns:
            if not reserved:
                return Refusal(*known)
            there = Planner(partition, app, members, own).plan(reserved)
            if isinstance(there, Refusal):
                return Refusal(known[0], earliest(known[1], there.ripe_ns))
        planner = kind(partition, app, members, own)
        outcome = planner.plan()
        self.steps += planner.steps
        if isinstance(outcome, Refusal):
            partition.futile[name] = outcome
        return outcome

    def _carry_out(self, plan: Plan) -> None:
        partition, app, ask, hold = self._partition, self._app, self._ask, self._hold
        earlier = [each for each, _ in hold.places] if hold else []
        if hold:
            partition.holds.drop(hold, used=True)
        priority = max(each.priority for each, _ in plan.places)
        hold = Hold(app, ask, FREED, priority, partition.next_seq())
        hold.rounds = self._rounds + bool(plan.victims)
        hold.planned_ns = partition.now_ns + _PAUSE_NS
        partition.holds.add(hold)
        partition.holds.set_places(hold, plan.seated)
        if any(each.shape.has_vetoes() for each, _ in plan.places):
            partition.turns.setback()  # It holds its nodes whole.
        partition.holds.announce(app, [*earlier, *(each for each, _ in hold.places)])
        who = f"application {app.id}" + (f" ({ask.traits.name or ask.key})" if ask else "")
        message = f"preempted for {who}: {plan.grounds}"
        by_app: dict[tuple[Application, bool], list[Allocation]] = {}
        for victim in plan.victims:
            by_app.setdefault((victim.app, victim.whole), []).extend(victim.allocations)
        pacing.charge(partition, Timer.PREEMPT, app, sum(map(len, by_app.values())))
        for (owner, whole), allocations in by_app.items():
            note = "; its gang is evicted whole" if whole else ""
            evictions.evict(partition, owner, allocations, Cause.PREEMPTED, message + note)
