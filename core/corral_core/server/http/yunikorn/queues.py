"""Queues, placement rules, and usage by user and group."""

from collections.abc import Iterator, Sequence

from corral_core.config.model import (
    INT32_MIN,
    RECOVERY_QUEUE,
    WILDCARD,
    PlacementRule,
    PreemptionPolicy,
    RuleName,
)
from corral_core.config.values import is_full_path
from corral_core.objects.application import Application
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Totals, add
from corral_core.objects.states import ACCEPTED
from corral_core.server.http.streaming import Entries, Nested
from corral_core.server.http.yunikorn.fields import Object, amounts, duration, filled, percent
from corral_core.server.pace import Steps, values_now
from corral_core.server.queries.views import queue_state


def queue_object(partition: Partition, queue: Queue, *, subtree: bool) -> Nested:
    quota, settings, template = queue.quota, queue.settings, queue.config.template
    children = sorted(queue.children.values(), key=lambda child: child.path)
    return Nested(
        queuename=queue.path,
        status=queue_state(partition, queue),
        partition=partition.name,
        isLeaf=queue.config.leaf,
        isManaged=queue.managed,
        currentPriority=INT32_MIN if queue.priority is None else queue.priority,
        sortingPolicy=str(settings.sort_policy),
        prioritySorting=settings.sort_by_priority,
        preemptionEnabled=settings.preemption_policy is not PreemptionPolicy.DISABLED,
        isPreemptionFence=settings.preemption_policy is PreemptionPolicy.FENCE,
        preemptionDelay=duration(settings.preemption_delay_ns),
        quotaPreemptionDelay=duration(settings.quota_preemption_delay_ns or 0),
        isPriorityFence=settings.priority_fence,
        **filled(
            parent=queue.parent and queue.parent.path,
            maxResource=amounts(quota.max),
            guaranteedResource=amounts(queue.config.guaranteed),
            allocatedResource=amounts(quota.used),
            pendingResource=amounts(queue.pending()),
            preemptingResource=amounts(quota.leaving),
            headroom=amounts(_headroom(queue)),
            absUsedCapacity=percent(quota.used, quota.max),
            properties=dict(queue.config.properties),
            template=template
            and not queue.config.leaf
            and filled(
                maxApplications=template.max_applications,
                maxResource=dict(template.max),
                guaranteedResource=dict(template.guaranteed),
                properties=dict(template.properties),
            ),
            childNames=[child.path for child in children],
            maxRunningApps=quota.max_running,
            runningApps=quota.running,
            priorityOffset=settings.priority_offset,
            allocatingAcceptedApps=quota.running and _allocating(queue),
            children=subtree and (queue_object(partition, each, subtree=True) for each in children),
        ),
    )


def _headroom(queue: Queue) -> Totals:
    room: Totals = {}
    for quota in (each.quota for each in queue.chain):
        for name, most in quota.max.items():
            left = most - quota.used.get(name, 0)
            room[name] = min(left, room.get(name, left))
    return room


def _allocating(queue: Queue) -> Iterator[str | None]:
    for app in list(queue.apps.values()):
        yield app.id if app.state is ACCEPTED and app.counted_by_queues else None
    for child in list(queue.children.values()):
        yield None
        if child.quota.running:
            yield from _allocating(child)


def rule_objects(partition: Partition) -> list[Object]:
    recovery: Object = {"name": "recovery", "parameters": {"queue": RECOVERY_QUEUE}}
    return [*map(_rule, partition.config.rules), recovery]


def _rule(rule: PlacementRule) -> Object:
    parameters = {"create": str(rule.create).lower()}
    if rule.name is RuleName.FIXED:
        parameters |= {"queue": rule.value, "qualified": str(is_full_path(rule.value)).lower()}
    elif rule.name is RuleName.TAG:
        parameters["tagName"] = rule.value
    return filled(
        name=rule.name,
        parameters=parameters,
        filter=rule.filter
        and filled(
            type="allow" if rule.filter.allow else "deny",
            userList=sorted(rule.filter.users.names),
            groupList=sorted(rule.filter.groups.names),
            userExp=rule.filter.users.pattern,
            groupExp=rule.filter.groups.pattern,
        ),
        parentRule=rule.parent and _rule(rule.parent),
    )


def holders(partition: Partition, *, groups: bool) -> Steps[dict[str, list[Application]]]:
    """Users or groups that have an application or a limit of their own."""
    found: dict[str, list[Application]] = {}
    for queue in list(partition.queues.by_path.values()):
        for name in queue.config.group_limits if groups else queue.config.user_limits:
            if groups or name != WILDCARD:
                found.setdefault(name, [])
        yield
        for app in list(queue.apps.values()):
            if name := app.group if groups else app.user:
                found.setdefault(name, []).append(app)
            yield
    return found


class _Usage:
    def __init__(self) -> None:
        self.used: Totals = {}
        self.running: list[str] = []
        self.children: dict[Queue, None] = {}


def holder_objects(
    partition: Partition, name: str, apps: Sequence[Application], *, group: bool
) -> Iterator[Nested | None]:
    """Yields one object, after as many Nones as that takes."""
    root = partition.queues.root
    tree = {root: _Usage()}

    def reach(queue: Queue) -> _Usage:
        if queue not in tree and queue.parent:
            reach(queue.parent).children[queue] = None
            tree[queue] = _Usage()
        return tree[queue]

    def usage(queue: Queue) -> Nested:
        limits = queue.config.group_limits if group else queue.config.user_limits
        limit, found = limits.get(name) or (not group and limits.get(WILDCARD)), tree[queue]
        return Nested(
            queuePath=queue.path,
            runningApplications=iter(found.running),
            children=map(usage, found.children),
            **filled(
                resourceUsage=amounts(found.used),
                maxResources=limit and dict(limit.max_resources),
                maxApplications=limit and limit.max_applications,
            ),
        )

    for app in apps:
        yield None
        for each in map(reach, app.queue.chain):
            add((each.used,), app.allocated.items(), 1)
            if app.started:
                each.running.append(app.id)
    for queue in values_now(partition.queues.by_path):
        if name in (queue.config.group_limits if group else queue.config.user_limits):
            reach(queue)
    if group:
        yield Nested(groupName=name, applications=(app.id for app in apps), queues=usage(root))
        return
    links = Entries((app.id, app.group) for app in apps if app.group)
    linked = any(app.group for app in apps)
    yield Nested(userName=name, queues=usage(root), **filled(groups=linked and links))
