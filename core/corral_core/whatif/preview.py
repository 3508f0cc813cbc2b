"""Playing one resource manager forward twice: with a change, and without it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from corral_core.config import queue_settings
from corral_core.config.model import SECOND_NS, Config, PartitionConfig
from corral_core.intake.tenant import Tenant
from corral_core.messages import Allocation, Amounts, Cause, Input, Released
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Totals
from corral_core.whatif.copy import Copy, allocations_of
from corral_core.whatif.draining import Displaced, Draining, on_nodes
from corral_core.whatif.settings import queue_configs

AFTERMATH_NS = 60 * SECOND_NS  # For the searches for victims that are made again.

# A partition's name in lower case, and an application's id or a queue's path.
Name = tuple[str, str]


class Proposal(NamedTuple):
    config: Config | None = None
    drained: Mapping[str, list[str]] = {}  # Node ids, by partition in lower case.


# An allocation's amounts, how long from now it starts or is evicted, and the cause of that.
Happening = tuple[Amounts, int, str]


@dataclass(slots=True)
class Course:
    """What happens. In each application, by key."""

    starts: dict[Name, dict[str, Happening]] = field(default_factory=dict)
    evictions: dict[Name, dict[str, Happening]] = field(default_factory=dict)
    allocated: dict[Name, Totals] = field(default_factory=dict)  # By queue, in the end.
    displaced: dict[Name, Displaced] = field(default_factory=dict)


def horizon_ns(tenant: Tenant, proposal: Proposal) -> int:
    """Past every delay that could put off an eviction, under either config."""
    delays, mending = [0], [0]
    for partition in tenant.partitions.values():
        delays += _delays(partition, partition.config)
        for each in on_nodes(partition, proposal.drained.get(partition.name.lower(), ())):
            if (app := partition.apps.get(each.app_id)) and app.quorum:
                own_ns = app.quorum.terms.mend_timeout_ns
                mending.append(own_ns or app.queue.settings.mend_timeout_ns)
    for config in proposal.config.partitions if proposal.config else ():
        if known := tenant.partitions.get(config.name.lower()):
            delays += _delays(known, config)
    return max(delays) + max(mending) + AFTERMATH_NS


def _delays(partition: Partition, config: PartitionConfig) -> Iterator[int]:
    yield config.settings.reservation_delay_ns or 0
    listed = dict(queue_configs(config.root))
    for path, queue in partition.queues.by_path.items():
        own, used = listed.get(path, queue.config), queue.quota.used
        if not queue.quota.members:
            continue
        settings = queue.settings if own is queue.config else queue_settings(own.properties)
        yield settings.min_run_time_ns
        yield settings.preemption_delay_ns
        if settings.backoff_asks:
            yield settings.backoff_delay_ns
        if config.quota_preemption and any(used.get(name, 0) > n for name, n in own.max.items()):
            yield settings.quota_preemption_delay_ns or 0


def course(copy: Copy, rm_id: str, proposal: Proposal, span_ns: int) -> Course:
    """Spoils the copy."""
    scheduler, found = copy.scheduler, Course()
    tenant, begun_ns = scheduler.tenants[rm_id], scheduler.now_ns
    if proposal.config:
        _note_removed_partitions(tenant, proposal.config, found)
        scheduler.reconfigure(begun_ns, rm_id, proposal.config)
    drains = {
        name: Draining(partition, node_ids)
        for name, node_ids in proposal.drained.items()
        if (partition := tenant.partitions.get(name))
    }
    for drain in drains.values():
        scheduler.apply(begun_ns, rm_id, drain.begin())
        drain.note_broken_gangs()
    for effects in copy.play(rm_id, span_ns):
        after_ns, again = scheduler.now_ns - begun_ns, list[Input]()
        for effect in effects:
            where = effect.partition.lower()
            for each in allocations_of(effect):
                started = found.starts.setdefault((where, each.app_id), {})
                started.setdefault(each.key, (each.amounts, after_ns, ""))
            if isinstance(effect, Released) and (victim := _victim(tenant, effect)):
                evicted = found.evictions.setdefault((where, victim.app_id), {})
                evicted.setdefault(victim.key, (victim.amounts, after_ns, effect.message))
                if where in drains and drains[where].is_released_whole(victim):
                    again += drains[where].ask_again(victim)
        scheduler.apply(scheduler.now_ns, rm_id, again)
    for name, drain in drains.items():
        drain.finish()
        found.displaced |= {(name, id): each for id, each in drain.displaced.items()}
    for name, partition in tenant.partitions.items():
        for path, queue in partition.queues.by_path.items():
            found.allocated[name, path] = queue.quota.used
    return found


def _victim(tenant: Tenant, released: Released) -> Allocation | None:
    if released.cause not in (Cause.PREEMPTED, Cause.TIMEOUT):
        return None
    app = tenant.partitions[released.partition.lower()].apps.get(released.app_id)
    leaving = app.leaving.get(released.key) if app else None
    return leaving[-1].allocation if leaving else None  # A placeholder may time out unplaced.


def _note_removed_partitions(tenant: Tenant, config: Config, found: Course) -> None:
    kept = {each.name.lower() for each in config.partitions}
    for name in sorted(tenant.partitions.keys() - kept):
        for app in tenant.partitions[name].apps.values():
            found.evictions[name, app.id] = {
                key: (each.amounts, 0, "its partition is removed")
                for key, each in app.allocations.items()
            }
