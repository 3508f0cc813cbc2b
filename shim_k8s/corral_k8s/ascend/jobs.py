"""Which pods make up each job, and keeping its plan up to date as they come and go."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import NamedTuple

from corral_k8s.ascend import names, rules
from corral_k8s.ascend.inventory import Inventory
from corral_k8s.ascend.job import JobInfo, read_job
from corral_k8s.ascend.pod_notes import Marks
from corral_k8s.ascend.wishes import Wish
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.kinds import Group
from corral_k8s.hardware.family import Invalid, Passing
from corral_k8s.objects import Meta, OwnerReference
from corral_k8s.records import PodRecord
from corral_proto import topology

REPLICA_SET = "ReplicaSet"
_READING = Passing("waiting for its ReplicaSet to be read")


class Replicas(NamedTuple):
    """What a job's ReplicaSet says."""

    meta: Meta = Meta()
    wanted: int = 0


@dataclass(slots=True, eq=False)
class User:
    """A pod that asks for NPUs, or may belong to a job that does."""

    wish: Wish = field(default_factory=Wish)
    owner: OwnerReference | None = None
    job: "Job | None" = None
    counted: Wish | None = None  # In its job's wishes. None while it is terminating.
    rank: int | None = None
    rank_given: bool = False  # Not by us.
    rank_written: bool = False
    node: str = ""  # Where it is placed, as far as this family has been told.
    mounted: tuple[str, ...] = ()
    marks: Marks = ()


@dataclass(slots=True, eq=False)
class Job:
    key: str
    users: dict[PodRecord, User] = field(default_factory=dict)
    wishes: Counter[Wish] = field(default_factory=Counter)
    placed: int = 0
    unmarked: bool = False  # A placed pod may lack its marks.
    ranked: bool = False  # It has had a grouping, which it loses when all its pods are terminating.
    replicas: Replicas | None = None  # Until it has been read, if there is one.
    # The rest follows from those.
    group: Group | None = None
    info: JobInfo = field(default_factory=lambda: JobInfo("", "", {}, {}))
    plan: rules.Plan = field(default_factory=rules.Plan)
    obstacle: str = ""

    @property
    def first(self) -> tuple[PodRecord, User]:
        return next(iter(self.users.items()))

    @property
    def replica_set(self) -> OwnerReference | None:
        owner = self.first[1].owner if self.users else None
        return owner if owner and owner.kind == REPLICA_SET else None

    def free_rank(self) -> int:
        taken = {user.rank for user in self.users.values() if user.counted}
        return next(rank for rank in count() if rank not in taken)


class Jobs:
    def __init__(
        self, cluster: Cluster, inventory: Inventory, read_replicas: Callable[[Job], None]
    ) -> None:
        self.all: dict[str, Job] = {}
        self._cluster = cluster
        self._inventory = inventory
        self._read_replicas = read_replicas
        self._stale: dict[Job, None] = {}

    def enter(self, record: PodRecord, user: User) -> None:
        """Also for a pod that has changed. Another scheduler's is in no job."""
        key, old = _key(record, user), user.job
        counted = None if record.demand.terminating else user.wish
        if old and (old.key, user.counted) == (key, counted):
            return
        self.leave(record, user, keep=key)
        if key:
            job = user.job = self.all.get(key) or self.all.setdefault(key, Job(key))
            job.users[record], user.counted = user, counted
            job.wishes.update([counted] if counted else [])
            job.placed += bool(user.node)
            job.unmarked |= bool(user.node)
            self.touch(job)
            self._cluster.hardware.touch_pod(record)
            if job.replica_set and user.wish.chip == names.ASCEND_910:
                self._read_replicas(job)

    def leave(self, record: PodRecord, user: User, keep: str = "") -> None:
        if job := user.job:
            del job.users[record]
            job.wishes -= Counter([user.counted] if user.counted else [])
            job.placed -= bool(user.node)
            user.job = user.counted = None
            if not job.users and job.key != keep:
                del self.all[job.key]
            self.touch(job)

    def place(self, user: User, node: str) -> None:
        if (job := user.job) and bool(node) != bool(user.node):
            job.placed += 1 if node else -1
            job.unmarked |= bool(node) and not user.marks
            if job.plan.grouping:
                self.touch(job)
        user.node = node

    def touch(self, job: Job) -> None:
        """Put off, so that a thousand pods that arrive together are gone through once."""
        self._stale[job] = None
        self._cluster.hardware.defer(self.settle)

    def touch_all(self) -> None:
        for job in self.all.values():
            job.unmarked = True
            self.touch(job)

    def settle(self) -> None:
        while self._stale:
            job, _ = self._stale.popitem()
            try:
                self._settle(job)
            except Exception:
                self._cluster.quarantine.add_job(job.users, partial(self.touch, job))

    def _settle(self, job: Job) -> None:
        before = job.plan, job.obstacle
        if job.users:
            self._plan(job)
        self._tell_gang(job)
        for record in job.users if before != (job.plan, job.obstacle) else ():
            if record.pod or before[0].grouping != job.plan.grouping:
                self._cluster.hardware.touch_pod(record)
        if job.unmarked and job.plan.grouping:
            self._mark(job, job.plan.grouping)

    def _plan(self, job: Job) -> None:
        record, user = job.first
        link = record.member.link if record.member else None
        job.group = self._cluster.gangs.groups.get(link.group) if link else None
        spec = job.group.specs.get(link.part) if job.group and link else None
        replicas = job.replicas or Replicas()
        own = Meta(name=record.subject.name, uid=record.uid)
        if user.owner:
            own = Meta(owner_references=(user.owner,))
        labels = (wish.labels for wish in job.wishes)
        job.info = read_job(job.group.meta if job.group else own, labels, replicas.meta)

        live = [(wish, n) for wish, n in job.wishes.items() if not wish.placeholder]
        present, least = sum(n for _, n in live), spec.min_members if spec else 0
        placeholders = sum(
            n for wish, n in job.wishes.items() if wish.placeholder and wish.resource
        )
        expected = max(present, least, replicas.wanted)
        pods = max(expected - sum(n for wish, n in live if not wish.resource), placeholders)
        job.obstacle = ""
        try:
            job.plan = rules.plan_job(
                self._inventory.site, job.info, job.wishes, pods, present >= expected
            )
        except ValueError as error:
            # What runs stays in its set.
            job.plan = rules.Plan(pods > 1, job.plan.grouping)
            job.obstacle = Invalid(f"the job is invalid: {error}")
        job.ranked |= job.plan.grouping is not None
        of_910 = any(wish.chip == names.ASCEND_910 for wish in job.wishes)
        if job.replica_set and of_910 and job.replicas is None:
            job.obstacle = _READING
        elif job.obstacle or not job.plan.needs:
            return
        elif job.plan.grouping and present < replicas.wanted and not job.placed:
            job.obstacle = Passing("waiting for all the pods of its ReplicaSet to be made")
            self._read_replicas(job)
        elif least > 1 and job.wishes.total() < len(job.users):
            job.obstacle = Passing("waiting for a pod of its job that is still terminating")

    def _tell_gang(self, job: Job) -> None:
        cluster, invalid = self._cluster, job.users and isinstance(job.obstacle, Invalid)
        if job.group and job.group.invalid != (message := job.obstacle if invalid else ""):
            job.group.invalid = str(message)
            cluster.gangs.unreported.add(job.group)
        app = job.first[0].app if job.users else None
        if app and app.gang and app.gang.link:
            # ToRs and super pods are chosen for the whole job, whatever its PodGroup would accept.
            least = job.wishes.total() if job.plan.grouping and not job.placed else 0
            if least != app.gang.least_members:
                app.gang.least_members = least
                cluster.touch_gang(app)

    def _mark(self, job: Job, grouping: topology.Topology) -> None:
        """Gives the pods that were found running the marks that the core would have."""
        job.unmarked = False
        if grouping.HasField("blocks"):
            return
        placed = {r: user for r, user in job.users.items() if user.node and user.wish.resource}
        if grouping.HasField("rows"):
            ports = filter(None, (self._inventory.port(user.node) for user in placed.values()))
            more = [topology.SPANS] * (len({port.tor for port in ports}) > 1)
        else:
            more = [topology.STRICT] * (grouping.sharing.spanning == topology.BY_THE_RULES)
            placed = {record: user for record, user in placed.items() if user.marks}
        for record, user in placed.items() if more else ():
            if more[0] not in user.marks:
                user.marks += (more[0],)
                self._cluster.touch(record)


def _key(record: PodRecord, user: User) -> str:
    if record.identity is None:
        return ""
    if record.member and record.app:
        return record.app.identity.app_id
    replicated = user.owner and user.owner.kind == REPLICA_SET
    return user.owner.uid if user.owner and replicated else record.uid
