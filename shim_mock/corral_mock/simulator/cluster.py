"""The simulator's end of a corral.v1 stream.

It deals in whole jobs. Its core is never restarted, so unlike `ResourceManager` it keeps no record
of their allocations, which would take a good part of a run's time.
"""

import asyncio
from collections.abc import AsyncIterator, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager
from copy import deepcopy

from msgspec import Struct

from corral_mock.entries import RUN_LIMIT_TAG, fill
from corral_mock.outcome import Allocation
from corral_mock.simulator.gpus import device_request, devices, gpus_of
from corral_mock.simulator.session import Setup, SimulationError
from corral_mock.traces.model import MAX_GPUS, Job, Node
from corral_proto import pb, si
from corral_proto.connection import Connection

_DEFAULT_USER = "nobody"
_MODEL = "model"
_MAX_KINDS = 4096


class News(Struct):
    """What came of some changes. Jobs go by their ids, in the core's order."""

    # Those that now have all their members.
    started: list[str] = []
    # Those that have lost members, whose going is confirmed with the next changes.
    evicted: dict[str, None] = {}
    # With the first reason. A job's ask is rejected too, but only as a consequence.
    rejected: dict[str, str] = {}
    # Only for a timeline.
    allocated: list[Allocation] = []
    # When the core next acts unprompted.
    next_timer_ns: int | None = None


class Cluster:
    """Plain methods buffer changes, and `sync` sends them."""

    def __init__(self, connection: Connection, setup: Setup) -> None:
        self._connection = connection
        self._plotted = setup.timeline is not None
        self._models = {node.gpu_model for node in setup.nodes}
        self._asks: dict[Hashable, pb.Ask] = {}
        self._request = pb.Request()
        # Each waiting job, and how many members it lacks.
        self._waiting: dict[str, tuple[Job, int]] = {}
        self._add().register.request.rmID = "simulator"
        self._add().synced.SetInParent()
        for node in setup.nodes:
            self._add_node(node)

    def submit(self, job: Job, *, may_preempt: bool, tags: Mapping[str, str] | None = None) -> None:
        application = self._add().application
        application.min_members = job.members if job.gang else 0
        request = application.request
        request.applicationID, request.queueName = job.id, job.queue
        request.ugi.user = job.user or _DEFAULT_USER
        request.ugi.groups.extend(job.groups)
        request.tags["namespace"] = job.queue or "default"
        if tags:
            request.tags.update(tags)
        self._ask(job, may_preempt)

    def restart(self, job: Job) -> None:
        """Ends what is left of it and asks again. Its application stays, and so its place."""
        release = self._add().release
        release.applicationID, release.terminationType = job.id, si.STOPPED_BY_RM
        self._ask(job, may_preempt=True)

    def remove(self, job_id: str) -> None:
        self._add().remove_application.applicationID = job_id
        self._waiting.pop(job_id, None)

    async def sync(self) -> News:
        """Waits until the core can place nothing more. Raises SimulationError."""
        self._add().barrier.SetInParent()
        request, self._request = self._request, pb.Request()
        await self._connection.send(request)
        await asyncio.sleep(0)  # Once the core has had its turn, one update usually says all.
        news = News()
        while not self._take(await self._connection.receive(), news):
            pass
        return news

    def _add(self) -> pb.Change:
        return self._request.changes.add()

    def _add_node(self, node: Node) -> None:
        if gpus_of(node) > MAX_GPUS:
            raise SimulationError(f"node {node.id} has more than {MAX_GPUS:,} GPUs")
        info = self._add().node
        info.nodeID, info.action = node.id, si.NodeInfo.CREATE
        fill(info.schedulableResource, node.resources)
        if node.gpu_model:
            info.attributes[_MODEL] = node.gpu_model
        if gpus_of(node):
            change = self._add().devices
            change.node_id = node.id
            change.devices.extend(devices(node))

    def _ask(self, job: Job, may_preempt: bool) -> None:
        """Tells the core all that it may know of a job's members, which leaves out the run time."""
        ask = self._add().ask
        ask.CopyFrom(self._like(job, may_preempt))
        if job.gang or job.members > 1:
            ask.count = job.members
        member = ask.allocation
        member.applicationID = member.allocationKey = job.id
        self._waiting[job.id] = job, job.members

    def _like(self, job: Job, may_preempt: bool) -> pb.Ask:
        """What its ask has in common with many others. Copying is quicker than filling in."""
        size = *job.resources.items(), job.gpus, job.gpu_models
        key = size, job.limit_s, job.priority, may_preempt
        if key in self._asks:
            return self._asks[key]
        if len(self._asks) >= _MAX_KINDS:
            self._asks.clear()
        ask = self._asks[key] = pb.Ask()
        member = ask.allocation
        member.priority = job.priority
        policy = member.preemptionPolicy
        policy.allowPreemptSelf, policy.allowPreemptOther = True, may_preempt
        fill(member.resourcePerAlloc, job.resources)
        if job.limit_s is not None:
            member.allocationTags[RUN_LIMIT_TAG] = str(job.limit_s)
        if request := device_request(job, self._models):
            ask.constraints.devices.CopyFrom(request)
        elif job.gpu_models:
            ask.constraints.selectors.add(key=_MODEL, values=job.gpu_models)
        return ask

    def _take(self, update: pb.Update, news: News) -> bool:
        """True if it has the answer to the barrier."""
        settled = False
        for event in update.events:
            match event.WhichOneof("kind"):
                case "released":
                    if event.released.terminationType != si.STOPPED_BY_RM:
                        news.evicted[event.released.applicationID] = None
                        self._add().release.CopyFrom(event.released)
                case "settled":
                    settled = True
                    if event.settled.HasField("next_timer_ns"):
                        news.next_timer_ns = event.settled.next_timer_ns
                case "gang_allocated":
                    self._allocated(event, event.gang_allocated.members, news)
                case "allocated":
                    self._allocated(event, [event.allocated], news)
                case "application_rejected" | "allocation_rejected" as kind:
                    rejection = getattr(event, kind)
                    news.rejected.setdefault(rejection.applicationID, rejection.reason)
                case "node_rejected":
                    node = event.node_rejected
                    raise SimulationError(f"node {node.nodeID} was rejected: {node.reason}")
                case "change_rejected":
                    reason = event.change_rejected.reason
                    raise SimulationError(f"the core rejected a change: {reason}")
        return settled

    def _allocated(self, event: pb.Event, members: Sequence[si.Allocation], news: News) -> None:
        """All are of one job."""
        job, lacking = self._waiting.pop(members[0].applicationID)
        if lacking > len(members):
            self._waiting[job.id] = job, lacking - len(members)
        else:
            news.started.append(job.id)
        if self._plotted:
            # Copies, since a part of a message keeps the whole update in memory.
            seats = {seat.allocation_key: deepcopy(seat) for seat in event.seats}
            for key, node in ((member.allocationKey, member.nodeID) for member in members):
                news.allocated.append(Allocation(job.id, key, node, job.resources, seats.get(key)))


@asynccontextmanager
async def connect(setup: Setup) -> AsyncIterator[Cluster]:
    """Once the core has all the nodes."""
    connection = await setup.connector()
    try:
        cluster = Cluster(connection, setup)
        await cluster.sync()
        yield cluster
    finally:
        await connection.close()
