"""The hooks that show the machine the cluster's nodes and gangs, and act on its answers."""

import asyncio
import math
import time
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import NoReturn

from corral_k8s import contract
from corral_k8s.api import Client
from corral_k8s.bugs import contained, keep_going
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.members import Link, member_of
from corral_k8s.hardware.family import Family, Offer
from corral_k8s.objects import Node, Pod
from corral_k8s.predicates.demands import Demands
from corral_k8s.records import PodRecord, demand_of
from corral_k8s.recovery import holds, jobs, policy
from corral_k8s.recovery.alerts import Alerts
from corral_k8s.recovery.dialect import Dialect
from corral_k8s.recovery.jobs import Failure, Job, Seen, Standing, Traits
from corral_k8s.recovery.steering import FAILED, UNSTEERED, Steering
from corral_k8s.recovery.stopper import Stopper
from corral_k8s.recovery.store import Store
from corral_k8s.times import unix_s
from corral_proto import pb, recovery
from corral_proto.recovery import Actions, Machine, Mode, Policy

# Lets the news of one event arrive together.
_GATHER_S = 0.05
# A controller may delete a job's PodGroup to restart it. Its retries are remembered for so long.
_LINGER_S = 600
# Nothing announces the end of a group that has no pods.
_LOOK_AGAIN_S = {True: 1, False: 60}  # By whether nodes are at stake.
_WITHHELD = "waiting for the old pods of its job to stop, after a fault"
_NO_TRAITS = Traits(feels_mild=False)
_OFF = Policy(Mode.OFF)


class Recovery(Family):
    SETTINGS = policy.PREFIX

    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self.clock = time.time
        self.settings = policy.read_settings(
            cluster.settings.hardware, cluster.hardware.warn_of_setting
        )
        self.machine = Machine(self.settings.limits)
        self.store = Store(client, cluster.namespace, self.machine)
        self.stopper = Stopper(client, cluster, self.store)
        self._health = self.machine.health
        self._alerts = Alerts(cluster)
        self._jobs: dict[str, Job] = {}
        self._job_of: dict[str, Job] = {}  # By the UID of a live pod.
        self._failed_on: dict[str, dict[str, Job]] = {}  # By node, and then by UID.
        self._failed: dict[str, str] = {}  # Their nodes.
        self._steering: dict[Job, Steering] = {}
        self._dirty: dict[Job, None] = {}
        self._due_s: dict[Job, float] = {}
        self._hurried: set[Job] = set()
        self._wake = asyncio.Event()
        self._storm: dict[str, float] = {}
        self._suspended = self._synced = False
        cluster.brakes.listeners.append(self._heed_brakes)
        self._heed_brakes()

    @cached_property
    def _dialects(self) -> list[Dialect]:
        return [each for each in self.cluster.hardware.families if isinstance(each, Dialect)]

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        with contained("read the recoveries that were under way"):
            await self.load()
        for work in self._run, self.store.run, self.stopper.run:
            tasks.create_task(keep_going("look after jobs with faults", work))

    async def load(self) -> None:
        self._storm = await self.store.load()
        for key in self.machine.jobs:
            self._touch(self._jobs.setdefault(key, Job(key, jobs.link_of(key))))

    def synced(self) -> None:
        self.cluster.hardware.refresh()
        self._health.begin(self._storm, self._is_busy)
        self._synced = True
        self.review()
        self._wake.set()

    # Nodes

    def put_node(self, node: Node) -> None:
        name, since_s = node.metadata.name, None
        for condition in node.status.conditions:
            if condition.type == "Ready" and condition.status != "True":
                now_s = self.clock()
                since_s = min(max(unix_s(condition.last_transition_time), 0) or now_s, now_s)
        was_down = self._health.is_down(name)
        if self._health.put_node(name, down_since_s=since_s, excused=node.spec.unschedulable):
            self._touch_node(name)
            if was_down != (since_s is not None):
                self.cluster.hardware.touch_node(name)

    def remove_node(self, name: str) -> None:
        self._health.remove_node(name, self.clock(), busy=bool(self._touch_node(name)))

    def describe(self, name: str, offer: Offer) -> None:
        if self._health.is_down(name) or any(not (f.mild or f.device) for f in offer.faults):
            offer.attributes[FAILED] = "true"

    def offer_changed(self, name: str, offer: Offer) -> None:
        if self._health.set_faults(name, offer.faults, self.clock()):
            self._touch_node(name)

    # Pods

    def follows(self, pod: Pod) -> bool:
        ours = self.cluster.owns(pod)
        return ours and not self.cluster.settings.disable_gangs and member_of(pod) is not None

    def put_pod(self, record: PodRecord, pod: Pod) -> None:
        member, identity, key = record.member, record.identity, ""
        if member and identity and not member.placeholder:
            key = jobs.key_of(member.link, identity.app_id)
        if (job := self._job_of.get(record.uid)) and job.key != key:
            self.remove_pod(record)
        if key and member:
            job = self._job_of[record.uid] = self._job(key, member.link)
            job.count(job.pods.get(record), -1)
            job.pods[record] = self._read(job, pod)

    def remove_pod(self, record: PodRecord) -> None:
        if job := self._job_of.pop(record.uid, None):
            job.count(job.pods.pop(record), -1)
            self._touch(job)

    def group_changed(self, record: PodRecord) -> None:
        if job := self._job_of.get(record.uid):
            self._touch(job)

    def put_finished_pod(self, pod: Pod) -> None:
        meta = pod.metadata
        if pod.status.phase != "Failed" or meta.deletion_timestamp or not pod.spec.node_name:
            self.remove_finished_pod(meta.uid)
            return
        job, member = self._job_of.get(meta.uid), member_of(pod)
        if not (member and self.follows(pod)) or member.placeholder or meta.uid in self._failed:
            return
        if job is None:
            app_id = contract.identify(pod, self.cluster.settings.unique_app_ids, []).app_id
            job = self._job(jobs.key_of(member.link, app_id), member.link)
        seen = self._read(job, pod)
        if live := self.cluster.pods.get(meta.uid):
            devices = tuple(self.cluster.hardware.devices_of(live)) or seen.traits.devices
            seen = seen._replace(traits=seen.traits._replace(devices=devices))
        record = PodRecord(meta.uid, f"{meta.namespace}/{meta.name}", demand_of(pod, ()))
        record.member, record.node = member, pod.spec.node_name
        record.started_s = unix_s(pod.status.start_time)
        job.failures[meta.uid] = Failure(record, seen, self.clock() if self._synced else -math.inf)
        self._failed[meta.uid] = record.node
        self._failed_on.setdefault(record.node, {})[meta.uid] = job
        # Its node has to be held before the core hears that it is free.
        if self._synced and job not in self._hurried:
            self._hurried.add(job)
            self.cluster.hardware.refresh()
            self._review(job, self.clock())
        self._touch(job)

    def remove_finished_pod(self, uid: str) -> None:
        if node := self._failed.pop(uid, ""):
            job = self._failed_on[node].pop(uid)
            if not self._failed_on[node]:
                del self._failed_on[node]
            if uid in job.failures:
                job.drop_failure(uid)
                self._touch(job)

    def obstacle(self, record: PodRecord) -> str:
        return _WITHHELD if self._steering_of(record).withholding else ""

    def demands(self, record: PodRecord) -> Demands | None:
        return self._steering_of(record).demands if record.pod else None

    def fill_ask(self, record: PodRecord, ask: pb.Ask) -> None:
        steering = self._steering_of(record)
        if steering is not UNSTEERED and not record.node:
            rank = self._job_of[record.uid].pods[record].traits.rank
            steering.fill_ask(record.subject.name, rank, ask)

    # Reviewing

    def review(self) -> None:
        """Looks at the jobs that have changed, or whose time has come."""
        now_s, health = self.clock(), self._health
        self.cluster.hardware.refresh()
        health.review(now_s)
        self._alerts.of_suspension(health, now_s)
        if health.storm != self._storm:
            self._storm = health.storm
            self.store.touch()
        if self.machine.paused != self._suspended:
            self._suspended = self.machine.paused
            self._dirty = dict.fromkeys(self._jobs.values())
        due = self._dirty | {job: None for job, at_s in self._due_s.items() if at_s <= now_s}
        self._dirty = {}
        self._hurried.clear()
        for job in due:
            self._due_s.pop(job, None)
            with contained(f"review {job.key} for faults"):
                self._review(job, now_s)

    def _heed_brakes(self) -> None:
        self.machine.braked = self.cluster.brakes.stop_evictions
        self._wake.set()

    async def _run(self) -> NoReturn:
        while True:
            due_s = min((self._health.due_s, self._alerts.due_s, *self._due_s.values()))
            with suppress(TimeoutError):
                async with asyncio.timeout(None if due_s == math.inf else due_s - self.clock()):
                    await self._wake.wait()
            await asyncio.sleep(_GATHER_S)
            self._wake.clear()
            if self._synced:
                self.review()

    def _review(self, job: Job, now_s: float) -> None:
        cluster, machine, actions = self.cluster, self.machine, Actions()
        if standing := jobs.standing_of(cluster, job):
            job.absent_s = math.inf
            members = cache(partial(jobs.members_of, cluster, job, standing))
            chosen = self._policy(job, standing)
            if job.dialect and chosen and chosen.retries:
                left = job.dialect.inherited_retries(job, standing.group)
                if left is not None and machine.inherit(job.key, standing.owner, chosen, left):
                    self.store.touch()
            if job.key in machine.jobs or self._may_be_hit(job):
                view = recovery.Job(standing.owner, chosen, members(), standing.needed)
                actions = machine.review(job.key, view, now_s)
            if job.dialect:
                job.dialect.reviewed(machine, job, standing, members, actions, now_s)
        elif now_s >= (absent_s := min(job.absent_s, now_s)) + _LINGER_S:
            actions.changed = machine.jobs.pop(job.key, None) is not None
        else:
            job.absent_s = absent_s
        episode = machine.episode(job.key)
        if episode and standing and actions.hits:
            holds.remember(episode, standing, job.records().values())
        holds.settle(cluster, job, standing, episode, now_s)
        if actions.changed:
            self.store.touch()
        if actions.changed or (episode and job not in self._steering):
            self._steer(job, episode)
        self.stopper.follow(job, episode, actions)
        self._alerts.of_actions(job, actions)
        if job.key in machine.jobs and not (job.pods and standing):
            actions.wake(now_s + _LOOK_AGAIN_S[bool(episode and now_s < episode.held_until_s)])
        if actions.due_s < math.inf:
            self._due_s[job] = actions.due_s
        elif not (job.pods or job.failures) and self._jobs.get(job.key) is job:
            del self._jobs[job.key]

    def _policy(self, job: Job, standing: Standing) -> Policy | None:
        """None for the one that it had when it was hit, as the pods that stated it may be gone."""
        warnings: list[str] = []
        own = policy.notes_of(standing.group.meta.annotations) if standing.group else ()
        chosen = policy.read_notes(own, (notes for notes, _ in job.sayings), warnings)
        stated = job.dialect and job.dialect.policy_of(job, standing.group, warnings)
        found = stated or (
            _OFF if job.dialect and not chosen.mode else chosen.policy(self.settings)
        )
        self._alerts.of_policy(job, warnings)
        episode = self.machine.episode(job.key)
        called_off = found.mode is Mode.OFF and (stated or chosen.mode)
        if episode and self.machine.jobs[job.key].owner == standing.owner and not called_off:
            job.policy = episode.policy
            return None
        job.policy = found
        return found

    def _may_be_hit(self, job: Job) -> bool:
        troubled = self._health.troubled
        return bool(job.failures) or any(each.node and troubled(each.node) for each in job.pods)

    def _steer(self, job: Job, episode: recovery.Episode | None) -> None:
        if episode:
            self._steering[job] = Steering(episode)
        else:
            self._steering.pop(job, None)
        for record in job.pods:
            if record.pod:
                self.cluster.hardware.touch_pod(record)

    def _steering_of(self, record: PodRecord) -> Steering:
        job = self._job_of.get(record.uid) if self._steering else None
        return self._steering.get(job, UNSTEERED) if job else UNSTEERED

    def _job(self, key: str, link: Link | None) -> Job:
        job = self._jobs.get(key) or self._jobs.setdefault(key, Job(key, link))
        self._touch(job)
        return job

    def _read(self, job: Job, pod: Pod) -> Seen:
        """Counts it in the job too."""
        group = self.cluster.gangs.groups.get(job.link.group) if job.link else None
        traits = _NO_TRAITS
        for dialect in self._dialects:
            if found := dialect.read(pod, group):
                job.dialect, traits = dialect, found
        meta = pod.metadata
        seen = Seen(policy.notes_of(meta.annotations), traits, unix_s(meta.creation_timestamp))
        job.count(seen, 1)
        return seen

    def _touch(self, job: Job) -> None:
        self._dirty[job] = None
        self._wake.set()

    def _touch_node(self, name: str) -> list[Job]:
        """Returns the jobs that run there."""
        self._wake.set()
        found = [self._job_of[r.uid] for r in self._pods_on(name) if r.uid in self._job_of]
        for job in (
            *found,
            *(each for each in self._failed_on.get(name, {}).values() if each.failures),
        ):
            self._touch(job)
        return found

    def _pods_on(self, name: str) -> list[PodRecord]:
        node = self.cluster.nodes.get(name)
        return list(node.pods) if node else []

    def _is_busy(self, name: str) -> bool:
        return any(record.identity for record in self._pods_on(name))
