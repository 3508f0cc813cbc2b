"""Applies a core's events to the record, and collects them as an outcome."""

from collections import Counter, deque
from collections.abc import Sequence
from copy import deepcopy
from typing import TypeVar

from msgspec.structs import replace

from corral_mock.entries import Application, Name, Node, Spec
from corral_mock.outcome import Allocation, Outcome, Rejection, Release, StateChange
from corral_mock.record import FINISHED_STATES, Record, Version
from corral_proto import pb, si

_Entry = TypeVar("_Entry", Node, Application)
_CAUSES = {number: name for name, number in si.TerminationType.items()}
_UNKNOWN_CAUSE = _CAUSES[si.UNKNOWN_TERMINATION_TYPE]
_BEGUN_BY_CORE = (si.TIMEOUT, si.PREEMPTED_BY_SCHEDULER, si.PLACEHOLDER_REPLACED)


class Listener:
    """The record runs ahead of the core, so a rejection has to take its change back out."""

    def __init__(self, record: Record, config: str) -> None:
        self._record = record
        self.outcome = Outcome()
        self.config = config
        self.settled_id = 0
        self.charges_read = 0
        # What still awaits an answer. The core answers in order, which tells duplicates apart.
        self.offered_nodes: deque[Node] = deque()
        self.offered_applications: deque[Application] = deque()
        self.offered_configs: deque[str] = deque()
        # What unanswered changes have replaced. Each rejection takes back the latest.
        self.replaced: dict[Name, list[Version]] = {}
        # Changes that are sure to be rejected, and that the record therefore never took in.
        self.futile: Counter[Name] = Counter()
        # Answers to come that are about a leaving allocation, and not about what has its key now.
        self.old_attempts: Counter[Name] = Counter()
        self._now_ns = 0

    def expect_replay(self) -> None:
        self.offered_nodes = deque(self._record.nodes.values())
        self.offered_applications = deque(self._record.applications.values())
        self.offered_configs.clear()
        self.all_answered()
        self.old_attempts.update(name for name, _ in self._record.leaving)

    def all_answered(self) -> None:
        self.replaced.clear()
        self.futile.clear()
        self.old_attempts.clear()

    def expect_change(self, name: Name) -> None:
        if version := self._record.version(name):
            self.replaced.setdefault(name, []).append(version)

    def take(self, update: pb.Update, now_ns: int) -> None:
        self._now_ns = now_ns
        for event in update.events:
            match event.WhichOneof("kind"):
                case "released":
                    self._released(event.released)
                case "allocated":
                    self._allocated(event, [event.allocated])
                case "gang_allocated":
                    self._allocated(event, event.gang_allocated.members)
                case "application_updated":
                    self._application_updated(event.application_updated)
                case "settled":
                    self._settled(event.settled)
                case "application_accepted":
                    self._application_accepted(event.application_accepted.applicationID)
                case "application_rejected":
                    self._application_rejected(event.application_rejected)
                case "node_accepted":
                    self._node_accepted(event.node_accepted.nodeID)
                case "node_rejected":
                    node_id, reason = event.node_rejected.nodeID, event.node_rejected.reason
                    _refuse(self.offered_nodes, self._record.nodes, node_id)
                    self.outcome.rejected.append(Rejection("node", node_id, reason))
                case "allocation_rejected":
                    self._ask_rejected(event.allocation_rejected)
                case "nominated":
                    self._nominated(event.nominated)
                case "usage":
                    self._record.usage[event.usage.partition] = event.usage
                case "charges":
                    self._record.charges.take(event.charges)
                    self.charges_read += 1
                case "config_result":
                    self._config_result(event.config_result.error)
                case "change_rejected":
                    reason = event.change_rejected.reason
                    self.outcome.rejected.append(Rejection("change", "", reason))

    def _allocated(self, event: pb.Event, messages: Sequence[si.Allocation]) -> None:
        """All are of one application."""
        record, outcome = self._record, self.outcome
        application, now_s = messages[0].applicationID, self._now_ns // 10**9
        seats = _seats(event) if event.seats else None
        for message in messages:
            name, node = (application, message.allocationKey), message.nodeID
            seat = seats.get(name[1]) if seats else None
            if self.old_attempts and self._is_about_old_attempt(name):
                outcome.recovered.append(Allocation(*name, node, _resources(message), seat))
            elif name in record.specs and (booked := record.running(name)):
                outcome.recovered.append(booked)
            else:
                allocation = record.fulfil(name, node, now_s, seat)
                allocation = allocation or self._crossed(event.partition, message, seat)
                if self.replaced:
                    allocation = self._unless_resized_later(allocation, message)
                outcome.allocated.append(allocation)
                if node not in record.nodes:
                    record.drop(name)
                if name in self.replaced:
                    self._placed_before_change(name, node, seat)
        record.review_gang(application, self._now_ns)

    def _crossed(self, partition: str, message: si.Allocation, seat: pb.Seat | None) -> Allocation:
        """A decision that crossed with a change of ours. If that ends it, a release follows."""
        name, resources = (message.applicationID, message.allocationKey), _resources(message)
        if application := self._record.applications.get(name[0]):
            spec = Spec(
                partition, resources, message.priority, {}, application.created_s, seat=seat
            )
            self._record.put_allocation(name, message.nodeID, spec)
        return Allocation(*name, message.nodeID, resources, seat)

    def _unless_resized_later(self, allocation: Allocation, message: si.Allocation) -> Allocation:
        """What was placed before its counted ask was resized is not part of the new count."""
        record, name = self._record, (allocation.application, allocation.key)
        ask = name[0], name[1].rpartition("#")[0]
        if not (ask in self.replaced and ask in record.asks and name in record.specs):
            return allocation
        if (resources := _resources(message)) == allocation.resources:
            return allocation
        record.set_waiting(ask, record.pending.get(ask, 0) + 1)
        spec = replace(record.specs[name], resources=resources)
        record.drop(name)
        return record.put_allocation(name, allocation.node, spec)

    def _placed_before_change(self, name: Name, node: str, seat: pb.Seat | None) -> None:
        """If the change to the ask is now rejected, there is no going back to waiting."""
        self.replaced[name] = [
            Version(None, 0, 0, node, replace(version.ask.spec, seat=seat))
            if version.ask
            else version
            for version in self.replaced[name]
        ]

    def _released(self, message: si.AllocationRelease) -> None:
        record, kind = self._record, message.terminationType
        name = application, key = message.applicationID, message.allocationKey
        release = Release(application, key, _CAUSES.get(kind, _UNKNOWN_CAUSE), message.message)
        self.outcome.released.append(release)
        if self.old_attempts and kind not in _BEGUN_BY_CORE and self._is_about_old_attempt(name):
            return
        if name in record.allocations:
            if kind in _BEGUN_BY_CORE:
                record.begin_leaving(name, release)
            else:
                record.end(name)
            record.review_gang(application, self._now_ns)
        # Only a timeout ends an ask. Otherwise the key already belongs to a new one.
        elif release.cause == "TIMEOUT":
            record.drop(name)

    def _is_about_old_attempt(self, name: Name) -> bool:
        if name not in self.old_attempts:
            return False
        self.old_attempts[name] -= 1
        if not self.old_attempts[name]:
            del self.old_attempts[name]
        return True

    def _nominated(self, message: pb.Nominated) -> None:
        for nomination in message.asks:
            if ask := self._record.asks.get((message.application_id, nomination.ask_key)):
                ask.nominated = list(nomination.node_ids)
                ask.preemption_rounds = nomination.preemption_rounds

    def _node_accepted(self, node_id: str) -> None:
        if _accept(self.offered_nodes, self._record.nodes, node_id):
            # It may have taken the place of a rejected node with other attributes.
            node = self._record.nodes[node_id]
            self._record.classes.set_node(node.partition, node_id, node.attributes)

    def _application_accepted(self, application: str) -> None:
        if _accept(self.offered_applications, self._record.applications, application):
            self._record.set_state(application, "New")

    def _application_rejected(self, message: si.RejectedApplication) -> None:
        application = message.applicationID
        if _refuse(self.offered_applications, self._record.applications, application):
            self._record.set_state(application, "Rejected")
        self.outcome.rejected.append(
            Rejection("application", application, message.reason, application)
        )

    def _application_updated(self, message: si.UpdatedApplication) -> None:
        record, application, state = self._record, message.applicationID, message.state
        self.outcome.states.append(
            StateChange(application, state, message.stateTransitionTimestamp, message.message)
        )
        entry = record.applications.get(application)
        # Before its acceptance, news under this id is about an earlier application.
        if entry is None or not entry.accepted:
            return
        record.set_state(application, state)
        if state in FINISHED_STATES:
            del record.applications[application]
            record.drop_spent_asks(application)
        if state == "Failed":
            record.drop_work(application)

    def _ask_rejected(self, message: si.RejectedAllocation) -> None:
        name = (message.applicationID, message.allocationKey)
        versions = self.replaced.get(name)
        if self._is_about_old_attempt(name):
            self._record.leaving.take_oldest(name, ended=False)
        elif self.futile[name]:
            self.futile[name] -= 1
        # With the application gone, there is no earlier version to go back to.
        elif versions and (not name[0] or name[0] in self._record.applications):
            self._record.restore(name, versions.pop())
        else:
            self._record.drop(name)
        self.outcome.rejected.append(Rejection("ask", name[1], message.reason, name[0]))

    def _config_result(self, error: str) -> None:
        text = self.offered_configs.popleft()
        if error:
            self.outcome.rejected.append(Rejection("config", "", error))
        else:
            self.config = text

    def _settled(self, message: pb.Settled) -> None:
        self.settled_id = message.id
        has_timer = message.HasField("next_timer_ns")
        self.outcome.next_timer_ns = message.next_timer_ns if has_timer else None


def _seats(event: pb.Event) -> dict[str, pb.Seat]:
    """Copies, since a part of a message keeps the whole update in memory."""
    return {seat.allocation_key: deepcopy(seat) for seat in event.seats}


def _resources(message: si.Allocation) -> dict[str, int]:
    sizes = message.resourcePerAlloc.resources
    return {resource: sizes[resource].value for resource in sorted(sizes)}


def _answered(offered: deque[_Entry], name: str) -> _Entry | None:
    """None if the answer is to some other change, such as a node's update."""
    return offered.popleft() if offered and offered[0].id == name else None


def _accept(offered: deque[_Entry], entries: dict[str, _Entry], name: str) -> bool:
    entry = _answered(offered, name)
    if entry is None or entry.removed:
        return False
    entry.accepted = True
    return entries.setdefault(name, entry) is entry


def _refuse(offered: deque[_Entry], entries: dict[str, _Entry], name: str) -> bool:
    entry = _answered(offered, name)
    if entry is None or entries.get(name) is not entry:
        return False
    del entries[name]
    return True
