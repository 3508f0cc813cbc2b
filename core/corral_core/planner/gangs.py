"""The turn of a gang: what it is missing is placed all together, or room is held for it."""

from collections import Counter
from collections.abc import Sequence

from corral_core.config.model import SECOND_NS
from corral_core.messages import Amounts, Seat
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE, Ask, Gang
from corral_core.objects.hold import FREED, MENDING, MINIMUM, WAITING, Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.order.waiting import Gate
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import GangShape, Shape, summed
from corral_core.objects.timers import Timer
from corral_core.planner import backoff, faults, fit, packing
from corral_core.planner.choices import choices, complete, whole_sets
from corral_core.planner.holding import giving_up, mending, plans, reservations
from corral_core.planner.members import Members
from corral_core.planner.preemption import awaiting
from corral_core.planner.trial import Place, Seated, Trial

_SEARCH_STEPS_PER_STEP = 20


def take_turn(partition: Partition, gang: Gang, planned: Sequence[Place] = ()) -> int:
    """Returns the steps that it took. `planned` is tried first, and names all that it misses."""
    app, turns = gang.app, partition.turns
    if app.gang_hold and app.gang_hold.purpose is not MINIMUM:
        app.lane.sleep(gang, None)
        return 0
    if backoff.kept_out(partition, gang):
        return 0
    watched = _start_clock(partition, app)
    attempt = _Attempt(partition, app)
    if complete(app):
        options = choices(partition, app)
        if not app.gang_stuck and attempt.start(options, planned):
            return attempt.steps
        gates = _blocked(partition, gang, options)
        if gates is None:
            return attempt.steps
        gang.shape = options[0].total
        watched += [(gate, gang.shape) for gate in gates]
        simple = len(options) == 1 and not app.gang_stuck
        if simple and attempt.refused_by and turns.gates.gang_holdable not in gates:
            watched.append((attempt.refused_by.room, gang.shape))
        elif simple and options[0].uniform:
            quota = attempt.refused_by
            gate = quota.room if quota else turns.gates.gang_room(gang.shape)
            watched.append((gate, gang.shape))
        else:
            turns.stick(gang)
            watched = [pair for pair in watched if pair[0] is not turns.gates.gang_holdable]
    app.lane.sleep(gang, None)
    for gate, shape in watched:
        reservations.watch(gang, gate, shape)
    return attempt.steps


def take_held_turn(partition: Partition, hold: Hold) -> int:
    app, turns = hold.app, partition.turns
    if hold.purpose is MINIMUM:
        mending.keep_minimum(partition, hold)
        return 0
    options = choices(partition, app) if app.gang and complete(app) else []
    no_slot, attempt = fit.without_slot(app), _Attempt(partition, app, hold)
    if not no_slot:
        _start_clock(partition, app)
        outbid = giving_up.is_outbid(partition, hold)
        if attempt.start(options, commit=not outbid):
            if outbid:
                giving_up.give_way(partition, hold)
            return attempt.steps
    moves = hold.purpose is MENDING and hold.stale
    if hold.purpose is not MENDING and (not options or (no_slot and hold.stale)):
        stays = False
    elif hold.purpose is FREED:
        hold.stale = False
        stays = awaiting.still_waits(partition, hold)
    else:
        stays = plans.renew_gang(partition, hold, options)
        if not stays and hold.purpose is MENDING:
            mending.keep_lost_room(partition, hold)
            stays = True
        if not stays and options[0].seated:
            # A search that failed among its own nodes may succeed among others', and then fail
            # again. Without a rest it could displace the same holds for ever.
            app.rests_until_ns = max(app.rests_until_ns, partition.now_ns + SECOND_NS)
    if not stays:
        partition.holds.drop(hold)
        partition.app_changed(app)
        return attempt.steps
    if not no_slot and (gang := _lacks_only_nodes(hold, options, attempt.refused_by)):
        turns.await_member(hold, gang, beyond_root=attempt.refused_by is not None)
    else:
        turns.sleep_restlessly(hold)
    if app.gang:
        turns.watchers.add(app.gang)
    if no_slot:
        turns.held.watch(hold, no_slot.slots, NO_SHAPE)
    if hold.roams and not hold.stale:
        turns.planned[hold] = None
        if moves and options:  # On the nodes that it holds now, it passes later holds.
            turns.held.offer(hold)
    return attempt.steps + len(hold.needs) // 8


def _lacks_only_nodes(
    hold: Hold, options: Sequence[Members], refused_by: Quota | None
) -> GangShape | None:
    """A waiting gang's members, if they are equal and only room for more of them can help."""
    if hold.purpose not in (WAITING, FREED) or len(options) != 1 or hold.app.placeholders:
        return None
    gang = options[0].total
    if not isinstance(gang, GangShape) or gang.member.required_node:
        return None
    return gang if refused_by in (None, hold.app.quotas[-1]) else None


def _blocked(partition: Partition, gang: Gang, options: Sequence[Members]) -> list[Gate] | None:
    """Returns what else it should sleep behind, or None if it has started or got a hold."""
    app, first = gang.app, options[0]
    if app.gang_hold or not any(
        all(quota.could_admit(members.total) for quota in app.quotas[:-1]) for members in options
    ):
        return []
    contender = reservations.Contender(
        partition, gang, first.priority, first.created_ns, first.total.limit_ns
    )
    if (gates := contender.obstacles(counted=True)) is not None:
        return gates
    if contender.over and _Attempt(partition, app, contender=contender).start(options):
        contender.passed()
        return None
    if contender.hold(options, None, counted=True):
        return None
    return [partition.turns.gates.gang_holdable]


def _start_clock(partition: Partition, app: Application) -> list[tuple[Gate, Shape]]:
    """Placeholders time out from when one of them could be placed. Returns what says when."""
    if not app.placeholders or partition.chores.due_ns(Timer.PLACEHOLDERS, app) is not None:
        return []
    watched = []
    for shape in dict.fromkeys(ask.shape for ask in app.placeholders.asked()):
        right = Right(shape, partition.now_ns, app.gang_hold)
        if quota := fit.without_room(app, shape, right):
            watched.append((quota.room, shape))
        elif fit.node_for(partition.nodes, shape, right):
            lifecycle.start_placeholder_timeout(partition, app)
            return []
        else:
            watched.append((partition.turns.gates.room(shape), shape))
    return watched


class _Attempt:
    def __init__(
        self,
        partition: Partition,
        app: Application,
        own: Hold | None = None,
        contender: reservations.Contender | None = None,
    ) -> None:
        self.steps = 0
        self.refused_by: Quota | None = None
        self._partition = partition
        self._app = app
        self._own = own
        self._contender = contender

    def start(
        self, options: Sequence[Members], planned: Sequence[Place] = (), *, commit: bool = True
    ) -> bool:
        """Places the first choice of members that fits."""
        partition, nodes, own = self._partition, self._partition.nodes, self._own
        if own and own.places and options:
            planned = _still_planned(self._app, own)
        if planned:
            options = [
                Members(partition, list(Counter(ask for ask, _ in planned).items())),
                *options,
            ]
        if options and options[0].in_sets:
            options, planned = [*whole_sets(partition, self._app), *options], []
        budget, near = packing.SEARCH_STEPS, own.needs if own else {}
        for members in options:
            right = self._right(members.standard)
            self.refused_by = fit.without_room(self._app, members.total, right)
            if self.refused_by or self._hopeless(members, right, only=len(options) == 1):
                continue
            self.steps += members.count
            with Trial(partition, budget) as trial:
                if (
                    planned
                    and members is options[0]
                    and packing.place_as_planned(trial, nodes, planned, right)
                ) or packing.pack(trial, nodes, members, right, near):
                    if commit:
                        self._commit(trial, members)
                    return True
                self.steps += (budget - trial.budget) // _SEARCH_STEPS_PER_STEP
                budget = trial.budget
        return False

    def _right(self, shape: Shape) -> Right:
        if self._contender:
            return self._contender.right(shape)
        return Right(shape, self._partition.now_ns, self._own)

    def _hopeless(self, members: Members, right: Right, *, only: bool) -> bool:
        """Several choices share a budget, so what is remembered must not decide which are tried."""
        partition, gang = self._partition, members.total
        gates = partition.turns.gates
        return (
            only
            and isinstance(gang, GangShape)
            and not (gang.member.plain or gates.may_fit(gang, right))
        ) or packing.hopeless(partition.nodes, members, right)

    def _commit(self, trial: Trial, members: Members) -> None:
        seq, asks = self._partition.seq, {ask: ask.remaining for ask, _ in members.picks}
        try:
            self._grant(trial.commit(self._app))
        except Exception:
            faults.take_back(self._partition, self._app, seq, asks)
            raise

    def _grant(self, places: Sequence[Seated]) -> None:
        partition, app, own = self._partition, self._app, self._own
        if own:
            partition.holds.drop(own, used=True)
        by_ask: dict[Ask, list[tuple[Node, Seat | None]]] = {}
        later: dict[Node, Amounts] = {}
        for ask, node, seat in places:
            if ask.key:
                by_ask.setdefault(ask, []).append((node, seat))
            else:
                later[node] = summed(later.get(node, ()), ask.shape.need)
        granted = [
            each for ask, nodes in by_ask.items() for each in partition.grant(app, ask, nodes)
        ]
        partition.app_changed(app)
        lifecycle.gang_allocated(partition, app, granted)
        if later and app.gang_hold:
            partition.holds.set_room(app.gang_hold, later)
            mending.keep_minimum(partition, app.gang_hold)
        if own and (left := [ask for ask, _ in own.places if ask.remaining]):
            partition.holds.announce(app, left)


def _still_planned(app: Application, hold: Hold) -> list[Place]:
    """A preemptor's plan, if it still names just the members that are missing."""
    if any(node not in hold.needs for _, node in hold.places):  # It may even have been removed.
        return []
    counts = Counter(ask for ask, _ in hold.places)
    if any(count > ask.remaining for ask, count in counts.items()):
        return []
    if app.placeholders and not app.short:
        wanted = sum(ask.remaining for ask in app.placeholders.asked())
    elif app.quorum and not (app.quorum.terms.min_resources or app.quorum.terms.role_minimums):
        wanted = app.missing()
    else:
        return []
    return hold.places if len(hold.places) == wanted else []
