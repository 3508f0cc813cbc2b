"""The core's objects as the messages of corral.v1.Query."""

import logging
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from heapq import nsmallest
from itertools import groupby
from operator import attrgetter
from time import monotonic
from typing import TypeVar
from weakref import WeakKeyDictionary

from msgspec.structs import asdict, replace

from corral_core.config.model import INT32_MIN, INT64_MAX
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.bids import own_priority
from corral_core.objects.devices.layouts import local_name, resources_of
from corral_core.objects.history import Finished
from corral_core.objects.hold import Hold
from corral_core.objects.node import Node
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Shape, Totals, add
from corral_core.objects.timers import NEVER, Timer
from corral_core.planner import trial
from corral_core.planner.estimates.forecast import Forecast, forecast
from corral_core.planner.reasons import braked, explain, incomplete, situation
from corral_core.planner.refusals import Kind, Reason
from corral_core.server.codec.device_codec import device_message
from corral_core.server.engine import Engine
from corral_core.server.queries.sentences import sentence
from corral_proto import query

log = logging.getLogger(__name__)

T = TypeVar("T")
U = TypeVar("U")

UNKNOWN = Reason(Kind.KIND_UNSPECIFIED)
_MAX_GROUPS = 100
_SAMPLE = 5
_KIND = attrgetter("shape", "priority", "traits.task_group", "traits.placeholder")
_AGE, _REMAINING = attrgetter("created_ns", "seq"), attrgetter("remaining")
# A forecast of more steps is used for a while, or each page of a listing would be spent on one.
_COSTLY_STEPS = 5000
_REUSE_S = 1.0
_costly: WeakKeyDictionary[Partition, tuple[float, Forecast]] = WeakKeyDictionary()
_logged: WeakKeyDictionary[Partition, float] = WeakKeyDictionary()  # When an error last was.
_LOG_EVERY_S = 60


class View:
    """One partition at one moment. `served` is false while nothing is placed for its owner."""

    def __init__(self, rm_id: str, partition: Partition, served: bool) -> None:
        self.rm_id = rm_id
        self.partition = partition
        self._served = served
        self._node_reasons: dict[Shape, Reason | None] = {}
        self._reasons: dict[tuple[Application, Hashable], Reason] = {}
        self._messages: dict[Reason, query.Reason] = {}
        self._forecast: Forecast | None = None

    def now(self) -> "View":
        """The same partition, after it may have changed."""
        return View(self.rm_id, self.partition, self._served)

    def queue(self, queue: Queue) -> query.QueueInfo:
        quota = queue.quota
        return query.QueueInfo(
            rm_id=self.rm_id,
            partition=self.partition.name,
            path=queue.path,
            state=queue_state(self.partition, queue),
            leaf=queue.config.leaf,
            managed=queue.managed,
            guaranteed=queue.config.guaranteed,
            max=saturated(quota.max),
            allocated=saturated(quota.used),
            pending=saturated(queue.pending()),
            max_applications=quota.max_running,
            running_applications=quota.running,
            applications=quota.members,
            properties=queue.config.properties,
            priority=INT32_MIN if queue.priority is None else queue.priority,
        )

    def node(self, node: Node) -> query.NodeInfo:
        ours = [allocation for allocation in node.allocations.values() if allocation.app_id]
        occupied: Totals = {}
        for allocation in node.allocations.values():
            if not allocation.app_id:
                add((occupied,), allocation.amounts, 1)
        allocated, unused = dict(node.capacity), resources_of(node.unused())
        add((allocated,), (*unused.items(), *occupied.items()), -1)
        return query.NodeInfo(
            rm_id=self.rm_id,
            partition=self.partition.name,
            node_id=node.id,
            schedulable=node.schedulable,
            ready=is_ready(node),
            attributes=node.attributes,
            capacity=node.capacity,
            allocated=allocated,
            occupied=occupied,
            available=dict.fromkeys(node.capacity, 0) | unused,
            allocations=len(ours),
            reservations=[
                query.Reservation(
                    application_id=hold.app.id, ask_key=hold.ask.key if hold.ask else ""
                )
                for hold in node.holds
                if isinstance(hold, Hold)
            ],
            devices=_devices(node),
        )

    def application(self, app: Application | Finished) -> query.ApplicationInfo:
        info = query.ApplicationInfo(
            rm_id=self.rm_id,
            partition=self.partition.name,
            application_id=app.id,
            user=app.user,
            groups=app.groups,
            state=app.state.value,
            submitted_ns=app.submitted_ns,
            state_log=[query.StateEntry(state=s.value, time_ns=at) for s, at in app.state_log],
        )
        if isinstance(app, Finished):
            info.queue, info.finished_ns, info.rejection = app.queue, app.finished_ns, app.rejection
            info.peak_allocated.update(saturated(app.peak))
            return info
        info.queue, info.min_members = app.queue.path, app.min_members
        info.allocations, info.waiting = len(app.allocations), app.waiting
        info.reservations = sum(len(hold.needs) for hold in app.all_holds())
        info.allocated.update(saturated(app.allocated))
        info.pending.update(saturated(app.pending()))
        info.peak_allocated.update(saturated(app.peak()))
        if first := first_ask(app):
            info.reason.CopyFrom(self.message(self.reason(app, first)))
            if self._served:
                self._forecast = self._forecast or self.guarded(
                    partial(_recent_forecast, self.partition), Forecast({}, 0)
                )
                info.estimated_start_ns = min(self._forecast.start_ns(app), INT64_MAX)
        elif app.quorum and app.short and app.allocations:
            until_ns = self.partition.chores.due_ns(Timer.MEND, app) or 0
            reason = replace(incomplete(app), until_ns=0 if until_ns == NEVER else until_ns)
            info.reason.CopyFrom(self.message(braked(app.brake) if app.brake else reason))
        return info

    def explanation(self, app: Application | Finished, key: str = "") -> query.Explanation:
        """Of all that the application waits for, or of one ask or allocation."""
        answer = query.Explanation(application=self.application(app))
        if isinstance(app, Finished):
            return answer
        if key in app.allocations:
            answer.node_id = app.allocations[key].node_id
            return answer
        groups: defaultdict[Hashable, list[Ask]] = defaultdict(list)
        waiting = filter(_REMAINING, [app.asks[key]] if key else app.asks.values())
        for kind, alike in groupby(waiting, _KIND):  # Those that come together are mostly alike.
            groups[kind] += alike
        samples = [(nsmallest(_SAMPLE, asks, key=_AGE), asks) for asks in groups.values()]
        for first, asks in nsmallest(_MAX_GROUPS, samples, key=lambda pair: pair[0][0].rank()):
            reason = self.message(self.reason(app, first[0]))
            answer.waiting.append(_waiting(app, first, asks, reason))
        if not key:
            answer.omitted = app.waiting - sum(group.count for group in answer.waiting)
        return answer

    def reason(self, app: Application, ask: Ask) -> Reason:
        name = app, situation(app, ask)
        if name not in self._reasons:
            work = partial(explain, self.partition, app, ask, self._node_reasons)
            reason = self.guarded(work, UNKNOWN)
            if reason.kind is Kind.IN_LINE and not self._served:
                reason = Reason(Kind.RESOURCE_MANAGER, subject=self.rm_id)
            self._reasons[name] = reason
        return self._reasons[name]

    def guarded(self, work: Callable[[], T], otherwise: U) -> T | U:
        """Explaining runs the planner's code, and one application's fault must not end a report."""
        try:
            return work()
        except Exception:
            if trial.watcher.get():  # That is how a long question gives up.
                raise
            if monotonic() >= _logged.get(self.partition, -_LOG_EVERY_S) + _LOG_EVERY_S:
                _logged[self.partition] = monotonic()
                log.exception("an internal error in working out why something waits")
            return otherwise

    def message(self, reason: Reason) -> query.Reason:
        if reason not in self._messages:
            self._messages[reason] = _reason_message(reason)
        return self._messages[reason]


def queue_state(partition: Partition, queue: Queue) -> str:
    if partition.brakes.on(queue, "", partition.now_ns):
        return "Stopped"
    return "Draining" if queue.draining else "Active"


def is_ready(node: Node) -> bool:
    return node.attributes.get("ready", "true").lower() not in ("false", "f", "0")


def _devices(node: Node) -> Iterator[query.DeviceInfo]:
    users: dict[str, dict[str, None]] = {}
    for allocation in node.allocations.values() if node.layout.devices else ():
        for use in allocation.seat.devices if allocation.seat else ():
            users.setdefault(use.device_id, {})[allocation.key] = None
    unused = node.unused()
    for device in node.layout.devices:
        parts = device.capacity if unused.get(local_name(device.id), 0) > 0 else ()
        yield query.DeviceInfo(
            device=device_message(device),
            allocation_keys=users.get(device.id, ()),
            available={
                part: max(0, unused.get(local_name(device.id, part), 0)) for part, _ in parts
            },
        )


def _recent_forecast(partition: Partition) -> Forecast:
    until_s, found = _costly.get(partition, (0.0, None))
    if found is None or monotonic() > until_s:
        found = forecast(partition)
        if found.steps > _COSTLY_STEPS:
            _costly[partition] = monotonic() + _REUSE_S, found
    return found


def views_of(engine: Engine, rm_id: str = "", partition_name: str = "") -> list[View]:
    """An empty name matches all."""
    paused = engine.paused()
    return [
        View(name, partition, tenant.synced and name not in paused)
        for name, tenant in sorted(engine.scheduler.tenants.items())
        if rm_id in ("", name)
        for partition in sorted(tenant.partitions.values(), key=lambda p: p.name)
        if not partition_name or partition is tenant.partition(partition_name)
    ]


def first_ask(app: Application) -> Ask | None:
    """The waiting ask whose reason stands for the application's."""
    heads = [*app.holds, *(run.asks.first for run in app.runs.values() if run.asks.first)]
    if app.placeholders:
        heads = app.placeholders.asked() or [ask for ask in app.asks.values() if ask.remaining]
    return min(heads, key=Ask.rank, default=None)


def _reason_message(reason: Reason) -> query.Reason:
    return query.Reason(
        kind=query.Reason.Kind.Value(reason.kind_name),
        message=sentence(reason),
        queue=reason.queue,
        subject=reason.subject,
        shortfalls=[
            query.Shortfall(
                resource=lack.resource,
                **saturated({"needed": lack.needed, "free": lack.free, "limit": lack.limit}),
            )
            for lack in reason.shortfalls
        ],
        nodes=reason.nodes,
        node_counts=[query.NodeCount(**asdict(count)) for count in reason.node_counts],
        until_ns=reason.until_ns,
        preemption=reason.preemption,
    )


def _waiting(
    app: Application, first: list[Ask], asks: list[Ask], reason: query.Reason
) -> query.WaitingAsks:
    shape, priority = asks[0].shape, own_priority(asks[0].priority)
    holds = [
        app.gang_hold,
        *(hold for ask in filter(app.holds.get, asks) for hold in app.holds[ask]),
    ]
    held = (node.id for hold in holds if hold for node in hold.needs)
    return query.WaitingAsks(
        ask_keys=[ask.key for ask in first],
        ask_names=[ask.traits.name for ask in first if ask.traits.name],
        count=sum(map(_REMAINING, asks)),
        resources=dict(shape.amounts),
        priority=priority,
        reason=reason,
        reserved_nodes=nsmallest(_SAMPLE, held),
    )


def saturated(totals: Mapping[str, int]) -> Totals:
    """Sums are exact inside the core, and stop at 64 bits only on the wire."""
    return {name: min(amount, INT64_MAX) for name, amount in totals.items()}
