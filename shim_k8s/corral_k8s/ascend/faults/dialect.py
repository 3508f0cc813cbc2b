"""The hooks that read Ascend's jobs for recovery, and keep its records up to date."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import NoReturn

from corral_k8s.api import Client
from corral_k8s.ascend import names
from corral_k8s.ascend.family import Ascend
from corral_k8s.ascend.faults import ledger, policy, reasons
from corral_k8s.ascend.faults.notices import Notices
from corral_k8s.ascend.job import JobInfo, asks_for_npus, job_labels, rank_text, read_job
from corral_k8s.ascend.reports import chip_id, read_mounted
from corral_k8s.ascend.settings import whole_number
from corral_k8s.backlog import Backlog
from corral_k8s.bugs import contained, keep_going
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.kinds import Group
from corral_k8s.gangs.pod_groups import VOLCANO_SCHEDULER
from corral_k8s.hardware.family import Offer
from corral_k8s.objects import Meta, Pod
from corral_k8s.recovery.config_maps import Mirror
from corral_k8s.recovery.dialect import Dialect
from corral_k8s.recovery.jobs import Job, Standing, Traits
from corral_k8s.recovery.steering import FAILED
from corral_proto.recovery import Actions, Machine, Member, Policy

_SWEEP_S = 60
_AT_ONCE = 8
_MOST = 2**31 - 1


class AscendFaults(Dialect):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._ledger, self._reasons = ledger.Ledger(), reasons.Reasons()
        self.ledger = Mirror(client, ledger.NAMESPACE, ledger.NAME, self._render_ledger)
        self.reasons = Mirror(client, reasons.NAMESPACE, reasons.NAME, self._reasons.render)
        self.unwritten: Backlog[Notices] = Backlog()
        self._notices: dict[str, Notices] = {}  # By "namespace/podgroup".
        self._slots: dict[str, int] = {}
        self._described: set[str] = set()
        self._found: set[str] = set()  # The groups that were there at the start.
        self._loaded = False
        self._synced = asyncio.Event()

    @cached_property
    def _ascend(self) -> Ascend:
        return next(each for each in self.cluster.hardware.families if isinstance(each, Ascend))

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        await self.load()
        tasks.create_task(self.unwritten.serve(self.write, _AT_ONCE))
        if VOLCANO_SCHEDULER not in self.cluster.rivals.contested:  # Else they are its records.
            tasks.create_task(self._keep_records())
        tasks.create_task(keep_going("forget the faults of what has gone", self._keep_tidy))

    def synced(self) -> None:
        self._found = set(map(_id, self.cluster.gangs.groups.values()))
        self._synced.set()

    # Nodes

    def describe(self, name: str, offer: Offer) -> None:
        report = self._ascend.report_of(name)
        troubled = report and (
            offer.faults or report.network_unhealthy or names.STATE in offer.attributes
        )
        if troubled or name in self._ledger.nodes:
            self._described.add(name)
            self.ledger.touch()

    def offer_changed(self, name: str, offer: Offer) -> None:
        slot = whole_number(offer.attributes.get(names.TOR_SLICE, ""), 0, _MOST)
        if slot is not None:
            self._slots[name] = slot
        else:
            self._slots.pop(name, None)

    def remove_node(self, name: str) -> None:
        self.describe(name, Offer(attributes={names.STATE: "gone"}))

    def slot_of(self, node: str) -> int | None:
        return self._slots.get(node)

    # Jobs

    def read(self, pod: Pod, group: Group | None) -> Traits | None:
        meta, has_chips = pod.metadata, asks_for_npus(pod)
        stated = names.FAULT_SCHEDULING in meta.labels or (
            group and names.FAULT_SCHEDULING in group.meta.labels
        )
        if not (self._ascend.settings.enabled and (has_chips or stated)):
            return None
        chips: tuple[str, ...] = ()
        if pod.status.phase == "Failed":
            with suppress(ValueError):
                mounted = read_mounted(meta.annotations.get(names.REAL, ""))
                chips = tuple(chip_id(each.chip, each.number) for each in mounted)
        # A pod without chips has no rank, whatever its index in its own task.
        text = rank_text(pod) if has_chips else meta.annotations.get(names.RANK, "")
        return Traits(job_labels(meta), whole_number(text, 0, _MOST), chips, has_chips)

    def policy_of(self, job: Job, group: Group | None, warnings: list[str]) -> Policy | None:
        return policy.policy_of(_info(job, group), self._ascend.settings, warnings)

    def inherited_retries(self, job: Job, group: Group | None) -> int | None:
        found = self._ledger.inherited.pop(_id(group), None) if group else None
        return found.left if found and found.owner == _info(job, group).uid else None

    def reviewed(
        self,
        machine: Machine,
        job: Job,
        standing: Standing,
        members: Callable[[], list[Member]],
        actions: Actions,
        now_s: float,
    ) -> None:
        if (group := standing.group) is None:
            return
        job_id, info, history = _id(group), _info(job, group), machine.jobs.get(job.key)
        episode = history.episode if history else None
        if actions.hits:
            self._reasons.add(job_id, actions.hits, now_s)
            self.reasons.touch()
        if job.policy and job.policy.retries:
            left = max(0, job.policy.retries - (history.retries_spent if history else 0))
            # The operator fails a job for good if it sees a failed pod while none are left.
            if episode and not left and any(episode.has_stopped(each.id) for each in members()):
                left = 1
            if self._ledger.retries.get(job_id) != (retries := ledger.Retries(info.uid, left)):
                self._ledger.retries[job_id] = retries
                self.ledger.touch()
        if (notices := self._notices.get(job_id)) is None:
            notices = self._notices[job_id] = Notices(group)
            if job_id not in self._found:  # It may have been placed before this first look.
                notices.veterans, notices.short = set(), True
        notices.group, notices.name = group, info.name
        notices.follow_episode(info, episode, actions.ended)
        if policy.is_on(info, names.POD_RESCHEDULING) and not policy.is_on(
            info, names.PROCESS_RECOVERY
        ):
            notices.follow_placement(members(), standing.needed, episode, actions.ended)
        if notices.pending:
            self.unwritten.add(notices)

    async def before_stopping(self, job: Job) -> None:
        group = self.cluster.gangs.groups.get(job.link.group) if job.link else None
        if group and (notices := self._notices.get(_id(group))):
            await self.write(notices)

    # Writing

    async def load(self) -> None:
        """Reads nothing on a cluster that has no NPUs."""
        if self._ascend.in_use.is_set() and not self._loaded:
            self._loaded = self.ledger.left_alone = True
            with contained("read the records of faults"):
                self._reasons.load((await self.reasons.read()).get(reasons.KEY, ""))
                self._ledger.load(await self.ledger.read())
                self.ledger.left_alone = False

    async def write(self, notices: Notices) -> None:
        if not await notices.write(self.client):
            self.unwritten.add_later(notices)

    def sweep(self) -> None:
        """Forgets the jobs and nodes that have gone."""
        present = set(map(_id, self.cluster.gangs.groups.values()))
        self._found &= present
        ledgers = self._ledger.retries, self._ledger.inherited
        for known in self._notices, *ledgers, self._reasons.jobs:
            for job_id in known.keys() - present:
                del known[job_id]
                if known is self._reasons.jobs:
                    self.reasons.touch()
        for nodes in self._slots, self._ledger.nodes:
            for name in nodes.keys() - self.cluster.nodes.keys():
                del nodes[name]
        self.ledger.touch()

    async def _keep_records(self) -> None:
        await self._synced.wait()
        await self._ascend.in_use.wait()
        await self.load()
        self.ledger.touch()
        writers = self.ledger.run, self.reasons.run
        await asyncio.gather(*(keep_going("record faults", each) for each in writers))

    async def _keep_tidy(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SWEEP_S)
            if self._synced.is_set() and (self._notices or self._loaded):
                self.sweep()

    def _render_ledger(self) -> dict[str, str]:
        cluster = self.cluster
        cluster.hardware.refresh()
        while self._described:
            name = self._described.pop()
            if (node := cluster.nodes.get(name)) is None:  # It has gone, and ran nothing.
                self._ledger.nodes.pop(name, None)
                continue
            self._ledger.put_node(
                name,
                self._ascend.report_of(name) if node.uid else None,
                failed=not node.uid or FAILED in cluster.hardware.offer(name).attributes,
                noded=node.labels.get(names.NODED, "").lower() == "on",
                now_s=time.time(),
            )
        return self._ledger.render()


def _id(group: Group) -> str:
    return f"{group.key.namespace}/{group.key.name}"


def _info(job: Job, group: Group | None) -> JobInfo:
    return read_job(group.meta if group else Meta(), (labels for _, labels in job.sayings))
