"""Making, changing and ending holds, and keeping nodes, quotas and turns in step with them."""

from collections.abc import Iterable, Mapping
from zlib import crc32

from corral_core.messages import Amounts, Effect, Nominated, Seat
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.devices.layouts import local_part
from corral_core.objects.hold import FREED, MAINTENANCE, WAITING, Claim, Hold
from corral_core.objects.journal import Journal, What
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection
from corral_core.objects.order.turns import Turns
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, add, fits, lacking, summed
from corral_core.objects.timers import Timer, Timers


class Holds:
    turns: Turns  # Set by the partition, which replaces it when it rebuilds.

    def __init__(
        self,
        partition: str,
        nodes: NodeCollection,
        timers: Timers,
        effects: list[Effect],
        journal: Journal,
    ) -> None:
        self.partition = partition
        self.for_gangs = 0  # How many there are of those.
        self._nodes = nodes
        self._timers = timers
        self._effects = effects
        self._journal = journal

    def add(self, hold: Hold) -> None:
        app = hold.app
        if hold.ask:
            app.holds.setdefault(hold.ask, {})[hold] = None
        else:
            app.gang_hold = hold
            self.for_gangs += 1
        self.rejoin(hold)
        self._owner_changed(hold)

    def rejoin(self, hold: Hold) -> None:
        """Enters it in the quotas, leaf and turns that a rebuild has made anew."""
        self._book_quota(hold, 1)
        if hold.standing:
            hold.app.queue.holders.setdefault(hold.app, {})[hold] = None
        self.turns.held.offer(hold)
        if hold.roams and not hold.stale:
            self.turns.planned[hold] = None

    def drop(self, hold: Hold, *, used: bool = False) -> None:
        app, ask, holders = hold.app, hold.ask, hold.app.queue.holders
        nodes = list(hold.needs)
        self.set_room(hold, {})
        self._book_quota(hold, -1)
        if ask:
            del app.holds[ask][hold]
            if not app.holds[ask]:
                del app.holds[ask]
        else:
            app.gang_hold = None
            self.for_gangs -= 1
        if hold.standing:
            del holders[app][hold]
            if not holders[app]:
                del holders[app]
                app.queue.hold_slots.ease()
        self._timers.cancel(Timer.HOLD, hold)
        self._timers.cancel(Timer.REPLAN, hold)
        self.turns.forget(hold)
        self._owner_changed(hold)
        if not ask:
            app.lane.wake_all()
        self.turns.nodes_eased(nodes, only=True)
        if hold.purpose is FREED:
            self._end_round(hold, used)

    def set_room(
        self,
        claim: Claim,
        needs: Mapping[Node, Amounts],
        start_ns: int = 0,
        kept: Mapping[Node, Amounts] | None = None,
    ) -> None:
        """It keeps all that it needs, unless told that it can do with less."""
        eased = bool(claim.needs) and start_ns > claim.start_ns
        if start_ns != claim.start_ns:
            self._nodes.hold_starts.swap(claim.start_ns or None, start_ns or None)
            claim.start_ns = start_ns
            for node in claim.needs:
                self._nodes.note(node)
        old, kept = claim.needs, needs if kept is None else kept
        before = list(old)
        for node in [node for node in old if node not in needs]:
            self.leave(claim, node)
            eased = True
        for node in [node for node in needs if node not in old]:
            self._join(claim, node)
        for node in [node for node in claim.kept if node not in kept]:
            eased |= self.keep(claim, node, ())
        for node in [node for node, amounts in kept.items() if claim.kept.get(node) != amounts]:
            eased |= self.keep(claim, node, kept[node])
        # In the order given, whatever it held before, so that a restored core agrees.
        claim.needs, claim.kept = dict(needs), dict(kept)
        if eased:
            self.turns.holds_eased(before)

    def put(self, claim: Claim, node: Node, amounts: Amounts) -> None:
        """Sets what it needs on one node."""
        if node not in claim.needs:
            self._join(claim, node)
        claim.needs[node] = amounts
        self.keep(claim, node, to_keep(claim.start_ns, node, amounts))

    def _join(self, claim: Claim, node: Node) -> None:
        node.holds += (claim,)
        self._nodes.note(node)
        if self._journal.open:
            self._note(What.RESERVED, claim, node)

    def _note(self, what: What, claim: Claim, node: Node) -> None:
        if isinstance(claim, Hold):
            name = claim.ask.key if claim.ask else claim.app.id
            self._journal.add(what, claim.app.owner, name, claim.shape.amounts, node.id)

    def keep(self, claim: Claim, node: Node, amounts: Amounts) -> bool:
        """True if it keeps less than it did."""
        old = claim.kept.get(node, ())
        if old == amounts:
            return False
        if amounts:
            claim.kept[node] = amounts
        else:
            del claim.kept[node]
        for part, sign in ((old, -1), (amounts, 1)):
            if part:
                add((node.free,), part, -sign)
                add((node.kept,), part, sign)
        self._nodes.changed(node)
        less = bool(old) and not fits(old, dict(amounts))
        for other in node.holds if less else ():
            if other is not claim and isinstance(other, Hold):
                self.turns.held.offer(other)
        return less

    def leave(self, claim: Claim, node: Node) -> None:
        if node in claim.kept:
            self.keep(claim, node, ())
        del claim.needs[node]
        if self._journal.open:
            self._note(What.UNRESERVED, claim, node)
        others = len(node.holds) > 1
        node.holds = tuple([other for other in node.holds if other is not claim]) if others else ()
        self._nodes.note(node)
        self._nodes.openings += 1

    def set_places(self, hold: Hold, places: Iterable[tuple[Ask, Node, Seat | None]]) -> None:
        """Gives a preemptor's hold the room and quota of its plan."""
        needs: dict[Node, Amounts] = {}
        quota: Totals = {}
        hold.places = []
        for ask, node, seat in places:
            needs[node] = claimed(needs.get(node, ()), ask.shape, 1, node, seat)
            add((quota,), ask.shape.need, 1)
            if ask.key:
                hold.places.append((ask, node))
        self.set_room(hold, needs)
        self.set_quota(hold, summed(quota.items()))

    def add_place(self, hold: Hold, ask: Ask, node: Node) -> None:
        """Extends a preemptor's hold by one allocation."""
        hold.places.append((ask, node))
        self.put(hold, node, claimed(hold.needs.get(node, ()), ask.shape, 1, node))
        self.set_quota(hold, summed(hold.quota, ask.shape.need))

    def set_quota(self, hold: Hold, amounts: Amounts, *, again: bool = False) -> None:
        """With `again`, those who wait for the quota look at it even if nothing differs."""
        if again or amounts != hold.quota:
            if hold.quota and (again or not fits(hold.quota, dict(amounts))):
                self.turns.holds_eased()
            self._book_quota(hold, -1)
            hold.quota = amounts
            self._book_quota(hold, 1)

    def set_maintenance(self, node: Node, window: tuple[int, int] | None, now_ns: int) -> None:
        """A window is a claim on the whole node from its start. An end of 0 is none."""
        for claim in node.holds:
            if claim.purpose is MAINTENANCE:
                self.end_maintenance(claim)
        if window and not 0 < window[1] <= now_ns:
            self.clear_waiting(node)
            claim = Claim(MAINTENANCE, 0)
            self._nodes.windows += 1
            self.set_room(claim, {node: summed(node.whole().items())}, max(1, window[0]))
            if window[1]:
                # Of windows that end together, the node decides, and not which was announced first.
                self._timers.set(Timer.MAINTENANCE, claim, window[1], crc32(node.id.encode()))

    def end_maintenance(self, claim: Claim) -> None:
        nodes = list(claim.needs)
        self.set_room(claim, {})
        self._nodes.windows -= 1
        self._timers.cancel(Timer.MAINTENANCE, claim)
        self.turns.nodes_eased(nodes)

    def give_up(self, node: Node, holds: Iterable[Claim]) -> None:
        """The node is of no more use to these. A gang plans again, and keeps its other nodes."""
        for hold in sorted(holds, key=lambda hold: hold.seq):
            if isinstance(hold, Hold) and hold.ask:
                self.drop(hold)
            elif isinstance(hold, Hold):
                self.leave(hold, node)
                hold.stale, hold.planned_ns = True, 0
                self.turns.held.offer(hold)
                self.turns.holds_eased()

    def drop_futile(self, node: Node) -> None:
        """For when the node has shrunk, or got work that will not leave."""
        holds = [hold for hold in node.holds if hold.purpose is not MAINTENANCE]
        self.give_up(node, [hold for hold in holds if not _could_come_free(hold, node)])

    def clear_waiting(self, node: Node) -> None:
        """Asks that could go elsewhere give way to one that requires this node."""
        self.give_up(node, [hold for hold in node.holds if hold.purpose is WAITING])

    def drain(self, node: Node) -> None:
        holds = [hold for hold in node.holds if isinstance(hold, Hold)]
        self.give_up(node, [hold for hold in holds if not hold.shape.required_node])

    def announce(self, app: Application, asks: Iterable[Ask]) -> None:
        """Tells the resource manager what it has to replay of these asks."""
        nodes: dict[Ask, list[str]] = {ask: [] for ask in asks if app.asks.get(ask.key) is ask}
        if not nodes:  # A plan can outlast the asks that it was made for.
            return
        rounds = {ask: max(ask.rounds, app.gang_rounds) for ask in nodes}
        holds = [app.gang_hold, *(hold for ask in nodes for hold in app.holds.get(ask, ()))]
        for hold in filter(None, holds):
            for ask, node in hold.places:
                if ask in nodes:
                    nodes[ask].append(node.id)
                    rounds[ask] = max(rounds[ask], hold.rounds)
        news = tuple((ask.key, tuple(ids), rounds[ask]) for ask, ids in nodes.items())
        self._effects.append(Nominated(self.partition, app.id, news))

    def _end_round(self, hold: Hold, used: bool) -> None:
        rounds = 0 if used else hold.rounds
        if hold.ask:
            hold.ask.rounds = rounds and max(rounds, hold.ask.rounds)
        else:
            hold.app.gang_rounds = rounds
        if not used:
            self.announce(hold.app, (ask for ask, _ in hold.places))

    def _book_quota(self, hold: Hold, sign: int) -> None:
        for quota in _quotas(hold):
            add((quota.held,), hold.quota, sign)
            if sign > 0:
                quota.holds[hold] = None
                if hold.purpose is not FREED:
                    quota.passable[hold] = None
            else:
                del quota.holds[hold]
                quota.passable.pop(hold, None)
                quota.room.ease()

    def _owner_changed(self, hold: Hold) -> None:
        app = hold.app
        if hold.ask:
            app.refile(hold.ask)
        for gate in app.holder_gates if hold.standing else ():
            gate.ease()
        counted = app.counted_by_queues
        app.recount()
        if app.counted_by_queues != counted or app.queue.settings.backoff_asks:
            self.turns.wake(app)


def to_keep(start_ns: int, node: Node, need: Amounts) -> Amounts:
    """The part of the need that will not come free by the start anyway."""
    for allocation in node.allocations.values() if start_ns else ():
        if need and 0 < allocation.end_ns <= start_ns:
            need = lacking(need, dict(allocation.room))
    return need


def _could_come_free(claim: Claim, node: Node) -> bool:
    shape, devices = claim.shape, local_part(claim.needs[node])
    room = node.whole() if shape.required_node else node.reachable
    if claim.purpose is FREED and node.layout.taken:
        # A victim's devices may be reported as taken for a moment after it has gone.
        room = dict(summed(room.items(), node.layout.taken))
    if shape.devices and not node.fit(shape.devices, dict(devices)):
        return False
    return fits(shape.need + devices if shape.need else claim.needs[node], room)


def claimed(
    before: Amounts, shape: Shape, count: int, node: Node, seat: Seat | None = None
) -> Amounts:
    """What to keep on the node with so many more of the shape. With devices, that is one more.

    Any other work there might break one of its rules, so a shape with rules keeps the whole node.
    """
    most = node.whole() if shape.required_node else node.reachable
    if shape.devices and seat is None:
        soon = dict(summed(node.free.items(), node.leaving.items()))
        ever = dict(lacking(most.items(), dict(before)))
        seat = node.seat(shape.devices, soon) or node.seat(shape.devices, ever)
    more = [(name, amount * count) for name, amount in shape.need]
    amounts = summed(before, more, seat.room if seat else ())
    if not before and not shape.has_vetoes():
        return amounts
    if shape.has_vetoes():
        amounts = summed(amounts, node.reachable.items())
    return tuple((name, n) for name, amount in amounts if (n := min(amount, most.get(name, 0))) > 0)


def _quotas(hold: Hold) -> tuple[Quota, ...]:
    """Root's maximum is the nodes, and holds on those say all there is to say."""
    return hold.app.quotas[:-1] if hold.quota else ()
