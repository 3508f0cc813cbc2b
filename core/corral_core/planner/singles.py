"""The turn of one ask: in its queue, or through a hold."""

from collections.abc import Iterator

from corral_core.messages import Seat
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask, Run
from corral_core.objects.hold import FREED, Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.order.waiting import Gate
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.states import ACCEPTED
from corral_core.planner import backoff, faults, fit, packing
from corral_core.planner.holding import eligibility, giving_up, plans, reservations
from corral_core.planner.members import Members
from corral_core.planner.preemption import awaiting
from corral_core.planner.seats import seat_of
from corral_core.planner.trial import Trial


def take_turn(partition: Partition, run: Run) -> bool:
    """True if its first ask got an allocation."""
    app, ask, shape = run.app, run.asks.first, run.shape
    assert ask is not None
    if (app.state is ACCEPTED or app.queue.settings.backoff_asks) and backoff.kept_out(
        partition, run
    ):
        return False
    if app.gang_hold or shape.limit_ns or shape.required_node or shape.seated:
        right = fit.right_of(app, shape, partition.now_ns)
        quota = fit.without_room(app, shape, right)
        hopeless = quota or (not right.own and partition.turns.gates.vacancies.rules_out(shape))
        if not hopeless and (found := _find(partition, ask, right)):
            _place(partition, app, ask, *found)
            return True
    else:  # The same, for an ask that may pass no hold and needs no seat.
        quota = fit.without_room(app, shape)
        hopeless = quota or (
            bool(shape.filtered) and partition.turns.gates.vacancies.rules_out(shape)
        )
        if not hopeless and (node := partition.nodes.find(shape)):
            _place(partition, app, ask, node, None)
            return True
    gates = _blocked(partition, run, ask, quota)
    if gates is not None:
        _sleep(partition, run, quota, gates)
    return False


def take_turn_on(partition: Partition, run: Run, nodes: Iterator[Node]) -> bool:
    """The same on the next of these, which can take it. If not, its ordinary turn is to come."""
    app, ask, shape = run.app, run.asks.first, run.shape
    assert ask is not None
    if backoff.kept_out(partition, run) or fit.without_room(app, shape):
        return False
    if node := next(nodes, None):
        _place(partition, app, ask, node, partition.nodes.devices_for(shape, node, node.free))
    return node is not None


def take_held_turn(partition: Partition, hold: Hold, ask: Ask) -> None:
    app, shape, lane = hold.app, hold.shape, partition.turns.held
    possible = plans.renew(partition, hold, ask)
    right, own = Right(shape, partition.now_ns, hold), next(iter(hold.needs), None)
    roomy = own is not None and own.takes(shape, right.room(own))
    no_slot, quota = fit.without_slot(app), fit.without_room(app, shape, right)
    hopeless = quota or no_slot or not (roomy or partition.turns.gates.vacancies.may_have(shape))
    if not hopeless and (found := _find(partition, ask, right)):
        if giving_up.is_outbid(partition, hold):
            giving_up.give_way(partition, hold)
        else:
            partition.holds.drop(hold, used=True)
            _place(partition, app, ask, *found)
        return
    if hold.purpose is FREED:
        stays = awaiting.still_waits(partition, hold)
    else:
        # If it cannot use the room that it waited for, what it waits for now may need that room.
        stays = possible and bool(quota or not (roomy if own else no_slot))
    if not stays:
        partition.holds.drop(hold)
        return
    # Room on its own node wakes a hold wherever it sleeps.
    if quota:
        lane.sleep(hold, None)
        # With a run-time limit, a shape is admitted whatever is held. This one's right is its own.
        lane.watch(hold, quota.room, partition.shapes.of(shape.need, limit_ns=1))
    elif no_slot:
        lane.sleep(hold, no_slot.slots)
    elif shape.arranged():
        partition.turns.sleep_restlessly(hold)
    else:
        turns = partition.turns
        lane.sleep(hold, turns.gates.room(shape, held=True))
        turns.watchers.add(hold)


def _blocked(partition: Partition, run: Run, ask: Ask, quota: Quota | None) -> list[Gate] | None:
    """Returns what else it should sleep behind, or None if it has got a node or a hold."""
    app, shape, turns = run.app, run.shape, partition.turns
    if shape.required_node:
        if quota:
            return []
        return None if reservations.require(partition, app, ask) else [turns.gates.holdable(shape)]
    if app.gang_hold or (quota and not eligibility.holds_behind(app, quota)):
        return []
    if quota and app in app.queue.holders:  # One such hold is enough for a job.
        return [app.holder_gate(False)]
    counted = eligibility.is_counted(app, quota)
    contender = reservations.Contender(partition, run, ask.priority, ask.created_ns, shape.limit_ns)
    if (gates := contender.obstacles(counted)) is not None:
        return gates
    if contender.over:
        right = contender.right(shape)
        if not fit.without_room(app, shape, right) and (found := _find(partition, ask, right)):
            _place(partition, app, ask, *found)
            contender.passed()
            return None
    if (contender.over or partition.nodes.could_hold(shape)) and contender.hold(
        [Members(partition, [(ask, 1)], gang=False)], ask, counted
    ):
        return None
    if contender.over:
        turns.restless[app] = None  # The gates leave out room that is held for others.
    # The cluster may grow, but any other maximum changes only with the config.
    possible = all(each.could_admit(shape) for each in app.quotas[:-1])
    return [turns.gates.holdable(shape)] if possible else []


def _find(partition: Partition, ask: Ask, right: Right) -> tuple[Node, Seat | None] | None:
    nodes, shape = partition.nodes, ask.shape
    if not shape.arranged():
        if (node := fit.node_for(nodes, shape, right)) is None:
            return None
        return node, seat_of(nodes, ask, node, right) if shape.seated else None
    with Trial(partition, packing.SEARCH_STEPS) as trial:
        if packing.pack(trial, nodes, Members(partition, [(ask, 1)], gang=False), right):
            return trial.seated(trial.places())[0][1:]
    return None


def _place(partition: Partition, app: Application, ask: Ask, node: Node, seat: Seat | None) -> None:
    seq, remaining = partition.seq, ask.remaining
    try:
        partition.book(app, node, ask.shape, 1, seat)
        partition.nodes.turn += 1
        lifecycle.allocated(partition, app, partition.grant_one(app, ask, node, seat))
    except Exception:
        faults.take_back(partition, app, seq, {ask: remaining})
        raise


def _sleep(partition: Partition, run: Run, quota: Quota | None, gates: list[Gate]) -> None:
    app, turns, shape = run.app, partition.turns, run.shape
    turns.watchers.add(run)
    if app.queue.settings.backoff_asks or app.gang_hold or (shape.arranged() and not quota):
        # A back-off can fall due, room held for the gang's minimum can fill up, or a strategy can
        # refuse a node that has room, and no gate would notice.
        turns.restless[app] = None
        app.lane.sleep(run, None)
        return
    app.lane.sleep(run, quota.room if quota else turns.gates.room(shape))
    for gate in gates:
        reservations.watch(run, gate, shape)
