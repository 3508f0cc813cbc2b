"""What one job is told of its recovery, on its PodGroup and in its `reset-config-*`."""

import asyncio
import logging
from dataclasses import dataclass, field

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.ascend import names
from corral_k8s.ascend.check_code import go_json
from corral_k8s.ascend.faults import reset
from corral_k8s.ascend.faults.policy import is_on
from corral_k8s.ascend.faults.reasons import rank_index
from corral_k8s.ascend.job import JobInfo
from corral_k8s.gangs.kinds import Group
from corral_k8s.gangs.members import VOLCANO
from corral_proto.recovery import Episode, Member, State

log = logging.getLogger(__name__)

_DELETED = "fault-job-delete"
_TOR_SCHEMAS = ("large-model-schema", "normal-schema")
_MAX_KEY_CHARS = 63


class _Rank(msgspec.Struct, rename="pascal"):
    node_name: str
    rank_index: str
    is_fault: bool


@dataclass(slots=True, eq=False)
class Notices:
    group: Group
    name: str = ""  # The job's.
    # The pods that ran when it was last in place, and whether it has been short since.
    veterans: set[str] | None = None
    short: bool = False
    exiting: bool = False
    # What is yet to be written.
    annotations: dict[str, str | None] = field(default_factory=dict)
    graceful_exit: int | None = None
    in_part: bool | None = None
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def pending(self) -> bool:
        return bool(self.annotations) or (self.graceful_exit, self.in_part) != (None, None)

    def follow_episode(self, job: JobInfo, episode: Episode | None, ended: Episode | None) -> None:
        if ended:
            self.annotations |= dict.fromkeys(_annotations(job, ended))
            self.graceful_exit, self.exiting = 0, False
        if episode:
            present = self.group.meta.annotations
            for key, value in _annotations(job, episode).items():
                if present.get(key) != value or key in self.annotations:
                    self.annotations[key] = value
            if episode.mild and not (episode.forced or self.exiting):
                self.graceful_exit, self.exiting = 1, True
        if self.group.key.kind != VOLCANO:
            self.annotations.clear()

    def follow_placement(
        self, members: list[Member], needed: int, episode: Episode | None, ended: Episode | None
    ) -> None:
        """For a `pod-rescheduling` job, whose processes are told each time that it is in place."""
        running = {each.id for each in members if each.state is State.RUNNING}
        if self.veterans is None:  # The shim has just started.
            old = ended or episode
            self.veterans = running & old.places.keys() if old else running
            self.short = old is not None
        waits = any(each.state in (State.WAITING, State.STARTING) for each in members)
        if episode or len(running) < needed:
            self.short = True
        elif not waits:
            replaced = self.short or not self.veterans <= running
            if replaced and running - self.veterans:
                self.in_part = bool(running & self.veterans)
            self.veterans, self.short = running, False

    async def write(self, client: Client) -> bool:
        """False if it is worth trying again."""
        async with self.turn:
            key = self.group.key
            wanted = self.graceful_exit, self.in_part
            annotations, done = dict(self.annotations), True
            if wanted != (None, None):
                self.graceful_exit = self.in_part = None
                try:
                    await reset.update(client, key.namespace, self.name, *wanted)
                except (ValueError, ApiError, UnreachableError) as error:
                    where = f"{key.namespace}/{reset.PREFIX}{self.name}"
                    log.warning("could not update ConfigMap %s: %s", where, error)
                    if _passing(error):
                        self._put_back(*wanted)
                        done = False
            if annotations:
                self.annotations = {}
                path = f"{self.group.api}/namespaces/{key.namespace}/podgroups/{key.name}"
                body, kind = {"metadata": {"annotations": annotations}}, "merge-patch+json"
                try:
                    await client.request("PATCH", path, body, content_type=f"application/{kind}")
                except (ApiError, UnreachableError) as error:
                    if not isinstance(error, ApiError) or error.status != 404:
                        log.warning("could not annotate %s: %s", key, error)
                    if _passing(error):
                        self.annotations, done = annotations | self.annotations, False
            return done

    def _put_back(self, graceful_exit: int | None, in_part: bool | None) -> None:
        if self.graceful_exit is None:
            self.graceful_exit = graceful_exit
        if self.in_part is None:
            self.in_part = in_part


def _passing(error: Exception) -> bool:
    if isinstance(error, ApiError):
        return error.status in (409, 429) or error.status >= 500
    return isinstance(error, UnreachableError)


def _annotations(job: JobInfo, episode: Episode) -> dict[str, str]:
    found = {}
    if job.labels.get(names.TOR_AFFINITY) in _TOR_SCHEMAS:
        latest = {each.name: each for each in episode.places.values()}
        places = sorted(latest.values(), key=lambda each: (each.rank is None, each.rank))
        ranks = [_Rank(each.node, rank_index(each.rank), bool(each.cause)) for each in places]
        found[_DELETED] = go_json(ranks)
    if is_on(job, names.POD_RESCHEDULING):
        found |= {e.name: e.node for e in episode.faulty() if len(e.name) <= _MAX_KEY_CHARS}
    return found
