"""Whether a job starts after a change: made on a branch of the copy, and then watched."""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from corral_core.messages import Allocation, Cause, Effect, GangAllocated, Released
from corral_core.objects.application import Application
from corral_core.objects.ask import INDEX_SEPARATOR
from corral_core.objects.quota import Holder
from corral_core.objects.resource import summed
from corral_core.whatif.changes import APPLICATIONS, Change, Job, make
from corral_core.whatif.copy import BUDGET, Copy

MAX_STEPS = 20_000  # A change that lets more work than this start first is no small one.

# A limit's holder, queue, subject and resource.
LimitName = tuple[Holder, str, str, str]


class Remedy(NamedTuple):
    change: Change
    after_ns: int = 0
    evictions: int = 0
    use: dict[LimitName, int] | None = None  # Of the job's limits, as it started.


def begin_check(
    copy: Copy, job: Job, change: Change, span_ns: int = 0, *, exact_use: bool = False
) -> Callable[[], Remedy | None]:
    """With no time to pass, it may not count on work that was leaving already."""

    def watch(copy: Copy) -> Remedy | None:
        scheduler, (partition, app) = copy.scheduler, job.find(copy.scheduler)
        begun_ns, evictions = scheduler.now_ns, 0
        staying = () if span_ns else set(partition.departures.by_seq)
        make(scheduler, job, change)
        budget = 1 if exact_use else BUDGET
        for effects in islice(copy.play(job.rm_id, span_ns, staying, budget), MAX_STEPS // budget):
            evictions += sum(_is_its_victim(effect, job) for effect in effects)
            if has_started(job, effects):
                use = _use(app) if exact_use else None
                return Remedy(change, scheduler.now_ns - begun_ns, evictions, use)
        return None

    return copy.branch(watch)


def has_started(job: Job, effects: Iterable[Effect]) -> bool:
    for effect in effects:
        if job.ask_key and isinstance(effect, Allocation):
            first = effect
            if job.ask_key not in (first.key, first.key.rpartition(INDEX_SEPARATOR)[0]):
                continue
        elif not job.ask_key and isinstance(effect, GangAllocated):
            first = effect.members[0]
        else:
            continue
        if (first.partition, first.app_id) == (job.partition, job.app_id):
            return True
    return False


def _is_its_victim(effect: Effect, job: Job) -> bool:
    if not (isinstance(effect, Released) and effect.cause is Cause.PREEMPTED):
        return False
    lead = f"preempted for application {job.app_id}"
    return effect.message.startswith((f"{lead}:", f"{lead} ("))


def _use(app: Application) -> dict[LimitName, int]:
    return {
        (quota.holder, quota.path, quota.name, name): amount
        for quota in app.quotas
        for name, amount in (
            *summed(quota.used.items(), quota.held.items()),
            (APPLICATIONS, quota.running),
        )
    }
