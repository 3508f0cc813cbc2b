"""What a script does to break things, and the recovery that follows.

The mock is each job's controller too: it asks again for a member that recovery has stopped.
"""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from corral_mock.entries import Spec, nanoseconds
from corral_mock.node_changes import NodeChanges
from corral_mock.outcome import Allocation, Outcome, Release
from corral_mock.work_changes import WorkChanges
from corral_proto import devices, pb, topology
from corral_proto.connection import Connector
from corral_proto.recovery import Episode, Fault, Job, Limits, Machine, Member, Policy, State


@dataclass(slots=True)
class _Run:
    """One life of a member."""

    member: Member
    spec: Spec
    lost: bool = False  # With its node, so the core has dropped it.


@dataclass(slots=True)
class _Gang:
    policy: Policy
    runs: dict[str, _Run] = field(default_factory=dict)  # By key.
    stopped: dict[str, _Run] = field(default_factory=dict)  # Gone, and yet to be asked for again.


class FaultChanges(NodeChanges, WorkChanges):
    def __init__(
        self,
        connector: Connector,
        rm_id: str = "mock",
        config: str = "",
        *,
        clock: Callable[[], int] = time.time_ns,
        epoch: int = 0,
        recovery: Limits | None = None,
    ) -> None:
        super().__init__(connector, rm_id, config, clock=clock, epoch=epoch)
        self._machine = Machine(recovery or Limits())
        self._gangs: dict[str, _Gang] = {}
        self._down: dict[str, float] = {}
        self._degraded: set[str] = set()
        self._lives = count()
        self._due_s = math.inf

    @property
    def recovery_suspended(self) -> bool:
        """As of the last sync."""
        return self._machine.health.suspended

    @property
    def recovering(self) -> Mapping[str, Episode]:
        """The applications that a fault has hit, and that have not been placed again."""
        return {app: each.episode for app, each in self._machine.jobs.items() if each.episode}

    def set_recovery(self, application: str, policy: Policy) -> None:
        """Has faults acted on at each sync. Raises KeyError if the application is unknown."""
        gang = self._record.applications[application].gang
        self._gangs.setdefault(application, _Gang(policy)).policy = policy
        if policy.mend_timeout_s:
            timeout_ns = nanoseconds(policy.mend_timeout_s)
            self._set_gang(application, replace(gang, mend_timeout_ns=timeout_ns))

    def set_ready(self, node_id: str, ready: bool) -> None:
        """A node that is not ready keeps its work, and takes no more."""
        if ready:
            self._down.pop(node_id, None)
        elif node_id in self._record.nodes and node_id not in self._down:
            self._machine.health.put_node(node_id)  # Or it would pass for a new node.
            self._down[node_id] = self._clock() / 10**9
        self._follow_health(node_id)

    def set_degraded(self, node_id: str, degraded: bool) -> None:
        """Gives the node a mild fault. It then takes no more work."""
        (self._degraded.add if degraded else self._degraded.discard)(node_id)
        self._follow_health(node_id)

    def crash(self, application: str, key: str) -> None:
        """Ends a member badly. Raises KeyError unless it runs, and has a recovery policy."""
        gang = self._gangs[application]
        self._observe(application, gang)
        run = gang.runs[self._record.allocations[application, key].key]
        run.member = run.member._replace(state=State.FAILED, failed_s=self._clock() / 10**9)
        self.release(application, key)

    def remove_node(self, node_id: str) -> list[Allocation]:
        busy = False
        for application, gang in self._gangs.items():
            self._observe(application, gang)
            for run in gang.runs.values():
                if run.member.node == node_id and run.member.state is State.RUNNING:
                    run.lost = busy = True
        self._machine.health.remove_node(node_id, self._clock() / 10**9, busy=busy)
        self._down.pop(node_id, None)
        self._degraded.discard(node_id)
        return super().remove_node(node_id)

    fail_node = remove_node

    async def _settle(self) -> None:
        # First, so that nodes are held before the core gives away what a crash has freed.
        self._recover()
        await super()._settle()
        while self._recover():
            await super()._settle()

    def _take_outcome(self) -> Outcome:
        outcome = super()._take_outcome()
        if self._gangs and self._due_s < math.inf:
            # A float cannot hold a Unix time to the nanosecond, and early would be too soon.
            due_ns = math.ceil(self._due_s * 1000) * 10**6
            outcome.next_timer_ns = min(due_ns, outcome.next_timer_ns or due_ns)
        return outcome

    def _follow_health(self, node_id: str) -> None:
        sick = node_id in self._down or node_id in self._degraded
        (self.drain_node if sick else self.undrain_node)(node_id)

    def _recover(self) -> bool:
        """Says if there is anything new to send."""
        if not self._gangs:
            return False
        now_s, health, sent = self._clock() / 10**9, self._machine.health, len(self._changes)
        for node in self._record.nodes.values():
            health.put_node(node.id, down_since_s=self._down.get(node.id))
            faults = [Fault("Degraded", mild=True)] if node.id in self._degraded else []
            for device in node.devices.devices.devices if node.devices else ():
                if device.state == devices.Device.UNHEALTHY:
                    faults.append(Fault("DeviceUnhealthy", device.id))
            health.set_faults(node.id, faults, now_s)
        health.review(now_s)
        self._due_s = health.due_s
        for application, gang in list(self._gangs.items()):
            if application in self._record.applications:
                while self._review(application, gang, now_s):
                    pass
            else:
                del self._gangs[application]
                self._machine.jobs.pop(application, None)
        return len(self._changes) > sent

    def _review(self, application: str, gang: _Gang, now_s: float) -> bool:
        """Says if it has stopped a member, so that there is more to look at."""
        self._observe(application, gang)
        terms = self._record.applications[application].gang
        members = [run.member for run in gang.runs.values()]
        job = Job("", gang.policy, members, (terms.min_members or 1) - terms.succeeded)
        actions = self._machine.review(application, job, now_s)
        episode = self._machine.episode(application)
        kept = None
        if episode and now_s < episode.held_until_s:
            kept = pb.KeptNodes(
                node_ids=episode.nodes(), until_ns=nanoseconds(episode.held_until_s)
            )
        if (episode or actions.ended) and kept != terms.kept:
            self._set_gang(application, replace(terms, kept=kept))
        for member in actions.evict:
            self._evict(application, gang.runs[member.name])
        for member in actions.force:
            self.release(application, member.name)
            gang.stopped[member.name] = gang.runs.pop(member.name)
        if actions.evict or actions.force:
            return True
        if not (episode and episode.withholding):
            self._ask_again(application, gang, episode)
        self._due_s = min(self._due_s, actions.due_s)
        return False

    def _observe(self, application: str, gang: _Gang) -> None:
        record, episode = self._record, self._machine.episode(application)
        for key, run in list(gang.runs.items()):
            name, state = (application, key), run.member.state
            if state is State.RUNNING and not run.lost:
                present = name in record.allocations
            elif state is State.LEAVING:
                present = name in record.leaving.releases
            else:  # Unless the script has replaced it.
                present = record.version(name) is None
            if not present:
                del gang.runs[key]
                place = episode.places.get(run.member.id) if episode else None
                if place and place.stopped_s is not None:
                    gang.stopped[key] = run
        for name in record.running_in(application):
            allocation, spec = record.allocations[name], record.specs[name]
            if (old := gang.runs.get(name[1])) and old.spec.started_s == spec.started_s:
                old.spec = spec
            elif not spec.placeholder:
                gang.runs[name[1]] = _Run(self._member(allocation, spec), spec)

    def _member(self, allocation: Allocation, spec: Spec) -> Member:
        rank = spec.rank.index if spec.rank and spec.rank.HasField("index") else None
        if spec.seat and spec.seat.HasField("rank"):
            rank = spec.seat.rank
        node = self._record.nodes.get(allocation.node)
        slot = node.attributes.get(_rows(spec).order or _rows(spec).slot, "") if node else ""
        return Member(
            str(next(self._lives)),
            allocation.key,
            State.RUNNING,
            allocation.node,
            rank,
            int(slot) if slot.isdecimal() else None,
            allocation.devices,
            (spec.disruption.grace_ns or 0) / 10**9,
        )

    def _evict(self, application: str, run: _Run) -> None:
        member, name = run.member, (application, run.member.name)
        run.member = member._replace(state=State.LEAVING)
        if not run.lost:
            change = run.spec.change(*name, member.node)
            change.ask.disruption.leaving = True
            self._buffer(change)
            self._record.begin_leaving(name, Release(*name, "STOPPED_BY_RM", "fault recovery"))
            self._record.review_gang(application, self._clock())

    def _ask_again(self, application: str, gang: _Gang, episode: Episode | None) -> None:
        width = max((_rows(run.spec).width for run in gang.stopped.values()), default=0)
        returning = episode.returning(width) if episode else ()
        ways = {place.name: (home, slot) for place, home, slot in returning}
        for key, run in gang.stopped.items():
            home, slot = ways.get(key, ("", None))
            rank = topology.Rank(index=run.member.rank, home=home, slot=slot)
            spec = replace(run.spec, rank=rank, seat=None, started_s=0)
            if self._record.version((application, key)) is None:
                self._put((application, key), spec, None, "")
        gang.stopped.clear()


def _rows(spec: Spec) -> topology.Rows:
    return spec.constraints.counters.topology.rows if spec.constraints else topology.Rows()
