"""One try for an ask or a gang: whether it is due, the search, and carrying out the plan."""

from corral_core.config.model import SECOND_NS
from corral_core.messages import Brake
from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE, Ask
from corral_core.objects.bids import HIGHEST_UNBID
from corral_core.objects.hold import FREED, WAITING, Hold
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.timers import Timer
from corral_core.planner import fit, pacing
from corral_core.planner.choices import first_choices
from corral_core.planner.holding.giving_up import REVIEW_NS
from corral_core.planner.members import Members
from corral_core.planner.preemption.awaiting import on_course
from corral_core.planner.preemption.by_bid import ByBid, gang_bid
from corral_core.planner.preemption.by_right import ByRight
from corral_core.planner.preemption.evicting import evict_for
from corral_core.planner.preemption.plans import Plan, Refusal
from corral_core.planner.refusals import CAPPED, STOPPED
from corral_core.planner.room.costs import earliest

MAX_ROUNDS = 3
PAUSE_NS = SECOND_NS  # Between plans for the same work, whatever happens.


def may_preempt(ask: Ask) -> bool:
    """One that requires its node may. So may one that bids, unless its policy says otherwise."""
    if ask.shape.required_node:
        return True
    if policy := ask.traits.preemption:
        _, may = policy
        return may
    return ask.priority > HIGHEST_UNBID


class Attempt:
    def __init__(
        self, partition: Partition, app: Application, ask: Ask | None, hold: Hold | None
    ) -> None:
        """With no ask, it is for the gang."""
        self.steps = 0
        self._partition = partition
        self._app = app
        self._ask, self._hold = ask, hold
        earlier = ask.rounds if ask else app.gang_rounds
        self._rounds = hold.rounds if hold and hold.purpose is FREED else earlier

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
        if members.tied:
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
        # In a market, all but work that requires its node goes by its bid.
        by_bid = app.queue.market and not members.tied
        reserved = [] if app.queue.market else _plainly_reserved(own, members)
        # What makes its search unlike that of other work with the same quotas, shapes and rank.
        if by_bid:
            rank, special = gang_bid(app, members), own or (app if app.allocations else None)
        else:
            gang = app if app.allocations and (app.quorum or app.placeholders) else None
            rank, special = members.priority, gang if reserved else own or gang
        kind = app.quotas, tuple(members.shapes.items()), rank, special
        failures = partition.thwarted.failures(partition.version())
        known = Refusal(*failures[kind]) if kind in failures else None
        if known and not 0 < known.ripe_ns <= partition.now_ns:
            if not reserved:
                return known
            # Only the node that it has reserved can give another answer.
            there = ByRight(partition, app, members, own).plan(reserved)
            if isinstance(there, Refusal):
                return Refusal(known.cause, earliest(known.ripe_ns, there.ripe_ns))
        planner = (ByBid if by_bid else ByRight)(partition, app, members, own)
        outcome = planner.plan()
        self.steps += planner.steps
        if isinstance(outcome, Refusal):
            failures[kind] = outcome
        return outcome

    def _carry_out(self, plan: Plan) -> None:
        partition, app, ask, hold = self._partition, self._app, self._ask, self._hold
        earlier = [each for each, _ in hold.places] if hold else []
        if hold:
            partition.holds.drop(hold, used=True)
        priority = max(each.priority for each, _, _ in plan.places)
        hold = Hold(app, ask, FREED, priority, partition.next_seq())
        hold.rounds = self._rounds + bool(plan.victims)
        hold.planned_ns = partition.now_ns + PAUSE_NS
        partition.holds.add(hold)
        partition.holds.set_places(hold, plan.places)
        if any(each.shape.has_vetoes() for each, _, _ in plan.places):
            partition.turns.setback()  # It holds its nodes whole.
        partition.holds.announce(app, [*earlier, *(each for each, _ in hold.places)])
        who = f"application {app.id}" + (f" ({ask.traits.name or ask.key})" if ask else "")
        evict_for(partition, app, plan.victims, f"preempted for {who}: {plan.grounds}")


def _plainly_reserved(own: Hold | None, members: Members) -> list[Node]:
    """The node of a reservation that makes no difference anywhere else."""
    if own and own.ask and own.purpose is WAITING and not (own.quota or members.in_sets):
        return list(own.needs)
    return []
