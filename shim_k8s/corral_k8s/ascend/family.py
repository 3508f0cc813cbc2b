"""The hooks for Ascend's NPUs. Nothing is watched until some node offers them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext
from functools import partial

from corral_k8s.api import Client, Informer
from corral_k8s.ascend import errands, names, pod_notes
from corral_k8s.ascend.host import Holding, Host
from corral_k8s.ascend.inventory import Inventory
from corral_k8s.ascend.job import asks_for_npus, job_labels, rank_text
from corral_k8s.ascend.jobs import Job, Jobs, User
from corral_k8s.ascend.reports import DeviceReport, chip_id, read_mounted
from corral_k8s.ascend.rules import Needs
from corral_k8s.ascend.settings import PREFIX, read_settings, whole_number
from corral_k8s.ascend.sources import Sources
from corral_k8s.ascend.wishes import read_wish
from corral_k8s.backlog import Backlog
from corral_k8s.bugs import keep_going
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.members import member_of
from corral_k8s.gangs.pod_groups import VOLCANO_SCHEDULER
from corral_k8s.gangs.task_groups import MAX_MEMBERS
from corral_k8s.hardware.family import Family, Offer, PrepareError
from corral_k8s.hardware.hub import Binding
from corral_k8s.objects import ConfigMap, Node, Pod
from corral_k8s.predicates.demands import Demands
from corral_k8s.records import PodRecord
from corral_proto import pb

CUTTING_S = 30  # How long a bind waits for a node's slices of another template to be cut.
_MAX_NAME_CHARS = 253
_CLOCK_SKEW_NS = 3600 * 10**9


class Ascend(Family):
    SETTINGS = PREFIX

    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self.settings = read_settings(cluster.settings.hardware, cluster.hardware.warn_of_setting)
        self._unread: Backlog[Job] = Backlog()
        self._inventory = Inventory(cluster, self.settings, self._site_changed)
        self._hosts = self._inventory.hosts
        self._jobs = Jobs(cluster, self._inventory, self._unread.add)
        self._users: dict[PodRecord, User] = {}
        self.sources = Sources(self._inventory, cluster.events)
        self.in_use, self._slicing = asyncio.Event(), asyncio.Event()
        self._synced, self._tors_changed = asyncio.Event(), asyncio.Event()

    def report_of(self, node: str) -> DeviceReport | None:
        return host.report if (host := self._hosts.get(node)) else None

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        async def watch() -> None:
            await self.in_use.wait()
            put, delete = self.sources.put, self.sources.delete
            informers = [
                Informer(self.client, path, ConfigMap, put, delete, optional=True)
                for namespace in (names.SYSTEM, names.MINDX)
                for path in [f"/api/v1/namespaces/{namespace}/configmaps"]
            ]
            for informer in informers:
                tasks.create_task(informer.run())
            await asyncio.gather(*(informer.synced.wait() for informer in informers))

        async def watch_cutting() -> None:
            await self._slicing.wait()
            await errands.delete_uncut_pods(self.client, self.cluster)

        async def publish_tors() -> None:
            await self._synced.wait()
            text = partial(errands.tor_share, self._inventory, self._jobs)
            await errands.publish_tors(self.client, self._tors_changed, text)

        watching = tasks.create_task(watch())
        tasks.create_task(watch_cutting())
        tasks.create_task(errands.read_replica_sets(self.client, self._unread, self._jobs))
        left = VOLCANO_SCHEDULER in self.cluster.rivals.contested
        if self.settings.nslb_version == "2.0" and not left:
            tasks.create_task(keep_going("publish the use of ToRs", publish_tors))
        if self.in_use.is_set():
            await watching

    def synced(self) -> None:
        self._jobs.settle()
        self._synced.set()

    # Nodes

    def put_node(self, node: Node) -> None:
        if self.settings.enabled and (host := self._inventory.put_node(node)):
            self.in_use.set()
            if host.facts and host.facts.cores:
                self._slicing.set()

    def remove_node(self, name: str) -> None:
        self._inventory.remove_node(name)

    def describe(self, name: str, offer: Offer) -> None:
        self._inventory.describe(name, offer)

    def offer_changed(self, name: str, offer: Offer) -> None:
        self._tors_changed.set()

    def _site_changed(self) -> None:
        self._jobs.touch_all()
        self._tors_changed.set()

    # Pods

    def follows(self, pod: Pod) -> bool:
        """Also a gang's pods that have no chips, as a job's rules can depend on them."""
        if not self.settings.enabled:
            return False
        if asks_for_npus(pod):
            return True
        return member_of(pod) is not None and bool(self.in_use.is_set() or job_labels(pod.metadata))

    def put_pod(self, record: PodRecord, pod: Pod) -> None:
        known, meta = self._users.get(record), pod.metadata
        user = self._users[record] = known or User()
        if known is None or record.waiting:  # What is placed stays, whatever its labels become.
            user.wish = read_wish(record, pod)
            user.owner = next((each for each in meta.owner_references if each.controller), None)
            rank = whole_number(rank_text(pod), 0, MAX_MEMBERS)
            user.rank, user.rank_given = rank, rank is not None
            user.rank_written = names.RANK in meta.annotations
        self._jobs.enter(record, user)
        if pod.spec.node_name and user.wish.resource:
            self._put_bound(record, user, pod.spec.node_name, meta.annotations)

    def _put_bound(self, record: PodRecord, user: User, node: str, notes: dict[str, str]) -> None:
        if real := pod_notes.mounted(notes):
            user.mounted = tuple(dict.fromkeys(chip_id(each.chip, each.number) for each in real))
        if user.node != node:
            self._unplace(record, user)
            user.marks = pod_notes.read_marks(notes)
            self._jobs.place(user, node)
            self._tors_changed.set()
            self.cluster.touch(record)
        if user.wish.static:
            return
        host = self._inventory.host(node)
        held, holding = host.holders.get(record), pod_notes.read_holding(notes, user.wish)
        if held and held.chips and not holding.confirmed:
            holding = held._replace(bound=True)
        elif held and held.template:
            holding = holding._replace(template=held.template)
        if holding != held:
            self._inventory.hold(record, node, holding)
            if held is None or set(holding.chips) != set(held.chips):
                self.cluster.touch(record)
        # An earlier scheduler's clock may have been ahead of ours.
        latest = time.time_ns() + _CLOCK_SKEW_NS
        time_ns = whole_number(notes.get(names.PREDICATE_TIME, ""), 0, latest)
        host.last_time_ns = max(host.last_time_ns, time_ns or 0)

    def remove_pod(self, record: PodRecord) -> None:
        if user := self._users.pop(record, None):
            self._unplace(record, user)
            self._jobs.leave(record, user)

    def group_changed(self, record: PodRecord) -> None:
        if user := self._users.get(record):
            self._jobs.enter(record, user)
            if user.job:
                self._jobs.touch(user.job)

    def obstacle(self, record: PodRecord) -> str:
        self._jobs.settle()
        job = self._users[record].job
        return job.obstacle if job else ""

    def demands(self, record: PodRecord) -> Demands | None:
        needs = self._needs(self._users[record]) if record.pod else None
        return needs.demands if needs else None

    def fill_ask(self, record: PodRecord, ask: pb.Ask) -> None:
        user = self._users[record]
        if user.job and user.job.plan.grouping and user.wish.resource:
            ask.constraints.topology.CopyFrom(user.job.plan.grouping)
            ask.constraints.topology.name = user.job.key[-_MAX_NAME_CHARS:]
            if user.rank is not None and record.node:
                ask.seat.rank = user.rank
            elif user.rank is not None:
                ask.rank.index = user.rank
            if user.marks:
                ask.seat.marks.extend(user.marks)
        if (host := self._hosts.get(user.node)) and (holding := host.holders.get(record)):
            parts = host.slices().get(record) if holding.template else None
            for number in holding.chips:
                ask.seat.devices.add(device_id=chip_id(host.chip, number), slice=parts)
        elif not record.node and (needs := self._needs(user)) and needs.request:
            ask.constraints.devices.CopyFrom(needs.request)

    def devices_of(self, record: PodRecord) -> Sequence[str]:
        user = self._users.get(record) or User()
        host = self._hosts.get(user.node)
        holding = host.holders.get(record) if host else None
        return [chip_id(host.chip, n) for n in holding.chips] if host and holding else user.mounted

    def _needs(self, user: User) -> Needs | None:
        return user.job.plan.needs.get(user.wish) if user.job else None

    def _unplace(self, record: PodRecord, user: User) -> None:
        if (host := self._hosts.get(user.node)) and (held := host.holders.get(record)):
            self._inventory.hold(record, user.node, None)
            if held.bound and not held.template and user.job and user.job.ranked:
                self._inventory.expect(user.node, held.chips)
        if user.node:
            self._jobs.place(user, "")
            self._tors_changed.set()
        user.marks = ()

    # Carrying out a decision

    def assume(self, record: PodRecord, node: str, seat: pb.Seat) -> str:
        user = self._users[record]
        if not user.wish.resource:
            return ""
        if not (user.job and (needs := self._needs(user))):
            return "its job has changed"
        if grouping := user.job.plan.grouping:
            attributes = self.cluster.hardware.offer(node).attributes
            if not (seat.HasField("rank") and grouping.levels[0] in attributes):
                return "its job, or the node's place in the network, has changed"
            user.marks, user.rank = tuple(seat.marks), user.rank if user.rank_given else seat.rank
        self._jobs.place(user, node)
        self._tors_changed.set()
        if needs.request is None:
            return ""
        ways, host = needs.request.alternatives, self._inventory.host(node)
        way = ways[seat.alternative].selections[0] if seat.alternative < len(ways) else None
        if not way or len(seat.devices) != way.count:
            return "the pod has changed"
        mounted = read_mounted(",".join(use.device_id for use in seat.devices))
        amount, template = way.count if user.wish.chip else 0, needs.templates[seat.alternative]
        holding = Holding(tuple(each.number for each in mounted), amount, template)
        self._inventory.hold(record, node, holding)
        if not user.wish.chip and host.crowded(record):
            return "other slices there have yet to be cut"
        return host.refusal(record, needs.networked)

    def forget(self, record: PodRecord) -> None:
        if user := self._users.get(record):
            self._unplace(record, user)
            user.rank = user.rank if user.rank_given else None

    def needs_preparing(self, record: PodRecord) -> bool:
        host = self._hosts.get(record.node)
        return bool(host and host.awaits_listing(record))

    async def prepare(self, record: PodRecord) -> None:
        if (host := self._hosts.get(node := record.node)) is None:
            return
        while host.awaits_listing(record):
            host.settled.clear()
            await host.settled.wait()
        self._confirm(record, node, host)

    def _confirm(self, record: PodRecord, node: str, host: Host) -> None:
        user = self._users.get(record)
        if not (user and (needs := self._needs(user)) and record in host.holders):
            raise PrepareError("the pod has changed")
        if refusal := host.refusal(record, needs.networked):
            raise PrepareError(f"on node {node}, {refusal}")

    def binding(self, record: PodRecord) -> Binding | None:
        user = self._users.get(record)
        if not (user and user.job and user.wish.resource):
            return None
        if user.wish.static:
            return nullcontext(self._notes(user, user.job))
        return self._in_turn(record, user, user.job)

    @asynccontextmanager
    async def _in_turn(
        self, record: PodRecord, user: User, job: Job
    ) -> AsyncIterator[dict[str, str]]:
        """The plugin takes the pod with the earliest time, so a node's binds go one by one."""
        node = user.node
        if (host := self._hosts.get(node)) is None:
            raise PrepareError("the pod has changed")
        async with host.turn:
            if not user.wish.chip:
                await _wait_for_other_templates(host, record)
            await self.prepare(record)
            holding = host.holders[record]
            notes = pod_notes.of_chips(host, record.subject.name, user.wish, holding)
            whole_node = host.facts and holding.amount == host.facts.allocatable
            if job.replica_set and whole_node and user.rank is None:
                user.rank = job.free_rank()
            host.last_time_ns = max(time.time_ns(), host.last_time_ns + 1)
            notes[names.PREDICATE_TIME] = str(host.last_time_ns)
            notes[names.DISTRIBUTED_JOB] = "true" if job.plan.several else "false"
            yield notes | self._notes(user, job)
            if record.pod is None and (held := host.holders.get(record)) and not held.bound:
                self._inventory.hold(record, node, held._replace(bound=True))

    def _notes(self, user: User, job: Job) -> dict[str, str]:
        notes = {} if user.rank is None or user.rank_written else {names.RANK: str(user.rank)}
        grouping, port = job.plan.grouping, self._inventory.port(user.node)
        if grouping and grouping.HasField("sharing") and port:
            notes |= pod_notes.of_marks(user.marks, port.tor)
        return notes


async def _wait_for_other_templates(host: Host, record: PodRecord) -> None:
    """Only the members of one job can have been given different ones at once."""
    try:
        async with asyncio.timeout(CUTTING_S):
            while own := host.holders.get(record):
                bound = [each for each in host.holders.values() if each.bound]
                if not host.awaited(bound) - host.awaited([own]):
                    return
                host.settled.clear()
                await host.settled.wait()
    except TimeoutError:
        raise PrepareError("the device plugin has not cut the slices before it") from None
