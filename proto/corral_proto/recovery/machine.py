"""Deciding which members of a job to stop, how, and when it has recovered."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from corral_proto.recovery import saved
from corral_proto.recovery.health import NODE_DOWN, Fault, Health, Limits
from corral_proto.recovery.policy import RETURN_S, Mode, Policy, Scope
from corral_proto.recovery.saved import Episode, History, Place, Reach

MEMBER_FAILED = "pod-failed"
# A member often dies before its device is reported. After this long, its job has simply ended.
_REPORT_S = 300
_BIND_S = 1


class State(Enum):
    WAITING = "it has no node"
    STARTING = "it is on its way to a node"
    RUNNING = "it is on its node"
    LEAVING = "it has been told to stop"
    FAILED = "it has ended badly by itself"


class Member(NamedTuple):
    id: str  # Its successor has another.
    name: str
    state: State
    node: str = ""
    rank: int | None = None
    slot: int | None = None
    devices: Sequence[str] = ()
    grace_s: float = 0  # Its own time to stop.
    failed_s: float = -math.inf
    feels_mild: bool = True


class Job(NamedTuple):
    owner: str
    # None while it has no member to read that from.
    policy: Policy | None
    members: Sequence[Member]
    needed: int  # Its minimum, less the members that have succeeded.


Hits = list[tuple[Member, Fault]]


@dataclass(slots=True)
class Actions:
    """Save the machine, if it has `changed`, before stopping anything."""

    evict: list[Member] = field(default_factory=list)
    force: list[Member] = field(default_factory=list)
    due_s: float = math.inf  # When to review the job again, if nothing else changes.
    changed: bool = False
    # The rest is for telling people.
    ended: Episode | None = None
    hits: Hits = field(default_factory=list)
    escalated: bool = False
    suspended: Hits = field(default_factory=list)
    out_of_retries: list[Member] = field(default_factory=list)

    def wake(self, at_s: float) -> None:
        self.due_s = min(self.due_s, at_s)


class Machine:
    def __init__(self, limits: Limits) -> None:
        self.health = Health(limits)
        self.jobs: dict[str, History] = {}  # Only those that a fault has hit.
        self.braked = False  # An operator has stopped all evictions.

    @property
    def paused(self) -> bool:
        return self.braked or self.health.suspended

    def episode(self, key: str) -> Episode | None:
        return history.episode if (history := self.jobs.get(key)) else None

    def save(self, most_bytes: int) -> tuple[str, int]:
        """The text, and how many episodes it had no room for."""
        return saved.encode(self.jobs, self.health.storm, most_bytes)

    def load(self, text: str, problems: list[str]) -> dict[str, float]:
        """Returns the storm, for `Health.begin`. Raises ValueError."""
        self.jobs, storm = saved.decode(text, problems)
        for history in self.jobs.values():
            if history.episode:  # Nothing could be placed meanwhile.
                history.episode.vacant_s = None
        return storm

    def inherit(self, key: str, owner: str, policy: Policy, retries_left: int) -> bool:
        """Takes another record's word for a job that it knows nothing of. Says if it did."""
        spent = policy.retries - max(0, retries_left)
        if key in self.jobs or spent <= 0:
            return False
        self.jobs[key] = History(owner, spent)
        return True

    def review(self, key: str, job: Job, now_s: float) -> Actions:
        self.health.review(now_s)
        actions, history = Actions(), self.jobs.get(key)
        if history is None or history.owner != job.owner:
            actions.changed, history = history is not None, History(job.owner)
        if episode := history.episode:
            off = job.policy is not None and job.policy.mode is Mode.OFF
            if off or _is_placed(episode, job):
                history.episode, actions.ended, actions.changed = None, episode, True
            elif episode.withholding and not _remaining(episode, job):
                episode.withholding, actions.changed = False, True
        policy = job.policy or (history.episode and history.episode.policy)
        if policy and policy.mode is not Mode.OFF:
            hits, spends = self._find_hits(history, job, policy, now_s, actions)
            if self.paused:
                actions.suspended = hits
            elif hits:
                history.retries_spent += spends
                _strike(history, job, policy, hits, now_s)
                actions.hits, actions.changed = hits, True
        if episode := history.episode:
            _advance(episode, job, now_s, actions, paused=self.paused)
        if history.episode or history.retries_spent:
            self.jobs[key] = history
        else:
            self.jobs.pop(key, None)
        return actions

    def _find_hits(
        self, history: History, job: Job, policy: Policy, now_s: float, actions: Actions
    ) -> tuple[Hits, bool]:
        """The members that are newly faulty, and whether acting on them costs a retry."""
        places = history.episode.places if history.episode else {}
        runs = any(each.state is State.RUNNING for each in job.members)
        hard: Hits = []
        mild: Hits = []
        failed: Hits = []
        doubt_s = math.inf
        for member in job.members:
            place, state = places.get(member.id), member.state
            if state in (State.WAITING, State.STARTING) or (
                place and place.cause and not place.mild
            ):
                continue
            stopped = place is not None and place.stopped_s is not None
            if state is State.FAILED and policy.cautious and not policy.retries:
                continue
            fault = self.health.fault_of(member.node, member.devices)
            if now_s >= (lost_s := self.health.lost_at_s(member.node)):
                fault = Fault(NODE_DOWN)
            elif state is State.LEAVING and not stopped:
                fault = None  # It is going for some other reason, and its node can see to that.
            if state is State.FAILED and not runs and now_s > member.failed_s + _REPORT_S:
                fault = None
            if now_s < lost_s:
                doubt_s = min(doubt_s, lost_s)
            if fault and not fault.mild:
                hard.append((member, fault))
            elif stopped:
                continue
            elif state is State.FAILED:
                failed.append((member, Fault(MEMBER_FAILED)))
            elif fault and member.feels_mild and policy.on_mild is not Mode.OFF:
                mild.append((member, fault))
        actions.wake(doubt_s)
        # Members die of their peers' faults, which is not held against the job.
        if hard or all(member.id in places for member, _ in failed):
            return hard + failed + mild, False
        if doubt_s < math.inf:
            return [], False
        if history.retries_spent < policy.retries:
            return failed + mild, True
        actions.out_of_retries = [member for member, _ in failed] if policy.retries else []
        return mild, False


def _remaining(episode: Episode, job: Job) -> list[tuple[Member, Place]]:
    """The members that are to stop, and have not gone yet."""
    found = ((each, episode.places.get(each.id)) for each in job.members)
    return [(each, place) for each, place in found if place and place.stopped_s is not None]


def _is_placed(episode: Episode, job: Job) -> bool:
    """A successor that has failed already had been placed all the same."""
    placed = sum(
        each.state is State.RUNNING
        or (each.state is State.FAILED and each.id not in episode.places)
        for each in job.members
    )
    return placed >= job.needed and not _remaining(episode, job)


def _strike(history: History, job: Job, policy: Policy, hits: Hits, now_s: float) -> None:
    episode = history.episode = history.episode or Episode(policy, now_s)
    episode.policy, episode.struck_s = policy, now_s
    _note(episode, [each for each in job.members if each.state is State.RUNNING])
    _stop(episode, [member for member, _ in hits], now_s)
    for member, fault in hits:
        place = episode.places[member.id]
        place.cause, place.mild = fault.cause, fault.mild
    only_mild = all(fault.mild for _, fault in hits)
    episode.forced |= (policy.on_mild if only_mild else policy.mode) is Mode.FORCE
    if policy.scope is Scope.JOB or (policy.led and any(each.rank == 0 for each, _ in hits)):
        episode.reach = Reach.ALL
    episode.withholding = episode.reach is not Reach.FAULTY


def _note(episode: Episode, members: Iterable[Member]) -> None:
    for each in members:
        if each.id not in episode.places:
            episode.places[each.id] = Place(each.name, each.node, each.rank, each.slot)


def _stop(episode: Episode, members: list[Member], now_s: float) -> bool:
    """Says if any had not been stopped before."""
    _note(episode, members)
    fresh = [place for each in members if (place := episode.places[each.id]).stopped_s is None]
    for place in fresh:
        place.stopped_s = now_s
    return bool(fresh)


def _advance(episode: Episode, job: Job, now_s: float, actions: Actions, *, paused: bool) -> None:
    if now_s < episode.held_until_s:
        actions.wake(episode.held_until_s)
    if paused or _remaining(episode, job):
        episode.vacant_s = None
    else:
        _escalate(episode, job, now_s, actions)
    if episode.withholding:
        # One member that never goes must not keep the job from starting for ever.
        end_s = episode.struck_s + episode.policy.force_after_s + RETURN_S
        if now_s >= end_s:
            episode.withholding, actions.changed = False, True
        else:
            actions.wake(end_s)
    if not paused:
        if episode.withholding:
            actions.changed |= _stop(episode, _within_reach(episode, job), now_s)
        for member, place in _remaining(episode, job):
            _press(episode, member, place, now_s, actions)


def _escalate(episode: Episode, job: Job, now_s: float, actions: Actions) -> None:
    policy = episode.policy
    if policy.scope is not Scope.POD or not policy.escalate_s or episode.reach is Reach.ALL:
        return
    if episode.vacant_s is None:
        episode.vacant_s = now_s
    due_s = episode.vacant_s + policy.escalate_s / (2 if policy.chunk else 1)
    if now_s < due_s:
        actions.wake(due_s)
    elif any(each.state is State.STARTING for each in job.members):
        actions.wake(now_s + _BIND_S)
    else:
        episode.reach = (
            Reach.CHUNKS if policy.chunk and episode.reach is Reach.FAULTY else Reach.ALL
        )
        episode.vacant_s, actions.changed = None, True
        if _within_reach(episode, job):
            episode.struck_s, episode.withholding, actions.escalated = now_s, True, True
        else:
            _escalate(episode, job, now_s, actions)


def _within_reach(episode: Episode, job: Job) -> list[Member]:
    members = [each for each in job.members if each.state in (State.RUNNING, State.FAILED)]
    if episode.reach is Reach.ALL:
        return members
    size = episode.policy.chunk or 1
    damaged = episode.damaged(size)
    return [each for each in members if each.rank is not None and each.rank // size in damaged]


def _press(episode: Episode, member: Member, place: Place, now_s: float, actions: Actions) -> None:
    policy, leaving = episode.policy, member.state is State.LEAVING
    if leaving and place.leaving_s is None and policy.cautious:
        place.leaving_s, actions.changed = now_s, True
    if not policy.cautious:
        force_s = (place.stopped_s or 0) + policy.force_after_s
    elif place.leaving_s is None:
        force_s = math.inf
    else:
        force_s = place.leaving_s + max(policy.force_after_s, member.grace_s)
    if episode.forced or member.state is State.FAILED or now_s >= force_s:
        actions.force.append(member)
        return
    actions.wake(force_s)
    if not leaving:
        actions.evict.append(member)
