"""The changes that a remedy can make, and making them on a copy."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from corral_core.config.model import WILDCARD, Limit, QueueConfig
from corral_core.messages import (
    MAINTENANCE_ATTRIBUTE,
    ChangeClass,
    ChangeGang,
    ChangeNode,
    DeviceRequest,
    DeviceState,
    Input,
    NodeAction,
    SetDevices,
)
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Holder
from corral_core.objects.resource import Shape
from corral_core.planner.choices import in_gang
from corral_core.planner.preemption import preemptors
from corral_core.scheduler import Scheduler

APPLICATIONS = "applications"


class Job(NamedTuple):
    """What is to start: one ask or, with no key, the application's gang."""

    rm_id: str
    partition: str
    app_id: str
    ask_key: str

    def find(self, scheduler: Scheduler) -> tuple[Partition, Application]:
        partition = scheduler.tenants[self.rm_id].partitions[self.partition.lower()]
        return partition, partition.apps[self.app_id]

    def waits(self, scheduler: Scheduler) -> bool:
        app = scheduler.tenants[self.rm_id].partitions[self.partition.lower()].apps.get(self.app_id)
        if app and self.ask_key:
            return self.ask_key in app.asks and app.asks[self.ask_key].remaining > 0
        return bool(app and self.asks(app))

    def asks(self, app: Application) -> list[Ask]:
        if self.ask_key:
            return [app.asks[self.ask_key]]
        waiting = (ask for ask in app.asks.values() if ask.remaining and in_gang(app, ask))
        return sorted(waiting, key=Ask.rank)


class Dropped(NamedTuple):
    kind: Literal["topology", "rule", "selector", "class", "node"]
    name: str


class Raised(NamedTuple):
    holder: Holder
    queue: str
    subject: str
    resource: str
    before: int
    after: int


class Change(Struct, frozen=True):
    """The fields mean what they do in corral.v1.Remedy."""

    members: int = 0
    task_groups: Mapping[str, int] = {}
    resources: Mapping[str, int] = {}
    devices: int = 0
    declared: Mapping[str, int] = {}
    without: tuple[Dropped, ...] = ()
    limits: tuple[Raised, ...] = ()
    nodes: int = 0
    like_node: str = ""
    priority_raise: int = 0


def make(scheduler: Scheduler, job: Job, change: Change) -> None:
    partition, app = job.find(scheduler)
    asks = job.asks(app)
    if change.limits:
        _raise_limits(partition, app, change.limits)
    if change.resources or change.devices or change.without or change.priority_raise:
        for ask in asks:
            _amend(partition, app, ask, change)
    inputs: list[Input] = list(_twins(partition, change)) if change.nodes else []
    if change.members or change.declared:
        inputs += _shrink_gang(partition, app, asks, change)
    scheduler.apply(scheduler.now_ns, job.rm_id, inputs)


def reshaped(partition: Partition, shape: Shape, change: Change) -> Shape:
    amounts = tuple((name, min(n, change.resources.get(name, n))) for name, n in shape.amounts)
    without, own = change.without, shape.constraints
    if own:
        topology = own.topology
        own = replace(
            own,
            class_id=0 if ("class", str(own.class_id)) in without else own.class_id,
            rules=tuple(rule for rule in own.rules if ("rule", str(rule.group)) not in without),
            selectors=tuple(s for s in own.selectors if ("selector", s.key) not in without),
            topology=None if topology and ("topology", topology.name) in without else topology,
            devices=own.devices and _fewer_devices(own.devices, change.devices),
        )
    node_id = "" if ("node", shape.required_node) in without else shape.required_node
    return partition.shapes.of(amounts, node_id, own, shape.limit_ns)


def _fewer_devices(request: DeviceRequest, most: int) -> DeviceRequest:
    alternatives = tuple(
        replace(
            each,
            selections=tuple(replace(s, count=min(s.count, most)) for s in each.selections),
        )
        for each in request.alternatives
    )
    return replace(request, alternatives=alternatives) if most else request


def _amend(partition: Partition, app: Application, ask: Ask, change: Change) -> None:
    """It keeps its age, and so its place in line."""
    shape, remaining = reshaped(partition, ask.shape, change), ask.remaining
    if shape is not ask.shape or change.priority_raise:
        partition.set_remaining(app, ask, 0)
        ask.shape, ask.priority = shape, ask.priority + change.priority_raise
        partition.set_remaining(app, ask, remaining)
        preemptors.expect(partition, app, ask)


def _shrink_gang(
    partition: Partition, app: Application, asks: list[Ask], change: Change
) -> Iterator[Input]:
    declared = tuple(sorted(change.declared.items()))
    if app.short and (quorum := app.quorum):
        roles = tuple(sorted(change.task_groups.items())) or quorum.terms.role_minimums
        terms = replace(
            quorum.terms, role_minimums=roles, min_resources=declared or quorum.terms.min_resources
        )
        yield ChangeGang(partition.name, app.id, change.members or quorum.min_members, terms)
    elif app.placeholders:
        app.placeholders.total = declared or app.placeholders.total
        for ask, count in kept(asks, change.task_groups) if change.members else ():
            partition.set_remaining(app, ask, count)
        partition.app_changed(app)
        if app.queue.may_preempt:
            partition.look_for_victims(app, partition.now_ns)


def kept(asks: list[Ask], task_groups: Mapping[str, int]) -> Iterator[tuple[Ask, int]]:
    """How much of each ask is among the first so many of its task group."""
    left = dict(task_groups)
    for ask in asks:
        count = min(ask.remaining, left.get(ask.traits.task_group, 0))
        left[ask.traits.task_group] = left.get(ask.traits.task_group, 0) - count
        yield ask, count


def _twins(partition: Partition, change: Change) -> Iterator[Input]:
    name, model = partition.name, partition.nodes.by_id[change.like_node]
    names = (f"{model.id[:200]}+{index}" for index in itertools.count())
    unused = (id for id in names if id not in partition.nodes.by_id)
    ids = list(itertools.islice(unused, change.nodes))
    for id, known in partition.nodes.filters.classes.items():
        if verdict := known.exceptions.get(model.id):
            yield ChangeClass(name, id, nodes=((verdict, tuple(ids)),))
    capacity = tuple(sorted(model.capacity.items()))
    devices = tuple(replace(each, state=DeviceState.AVAILABLE) for each in model.layout.devices)
    for twin in ids:
        attributes = {
            key: twin if value == model.id else value  # A host name is a domain of its own.
            for key, value in model.attributes.items()
            if key != MAINTENANCE_ATTRIBUTE
        }
        yield ChangeNode(name, twin, NodeAction.CREATE, capacity, attributes)
        if devices:
            yield SetDevices(name, twin, devices)


def _raise_limits(partition: Partition, app: Application, limits: tuple[Raised, ...]) -> None:
    """By a reload. A queue that the config does not list keeps what it is given here."""
    below: QueueConfig | None = None
    for queue in app.queue.chain:
        children = (below if below and below.name == c.name else c for c in queue.config.children)
        config = dataclasses.replace(queue.config, children=tuple(children))
        for each in limits:
            if each.queue == queue.path:
                config = _raised(config, each)
        below = queue.config = config
    partition.configure(dataclasses.replace(partition.config, root=partition.queues.root.config))


def _raised(config: QueueConfig, to: Raised) -> QueueConfig:
    def lifted(old: Limit) -> Limit:
        if to.resource == APPLICATIONS:
            return Limit(old.max_resources, to.after)
        return Limit({**old.max_resources, to.resource: to.after}, old.max_applications)

    if to.holder is Holder.QUEUE:
        new = lifted(Limit(config.max, config.max_applications))
        return dataclasses.replace(
            config, max=new.max_resources, max_applications=new.max_applications
        )
    if to.holder is Holder.USER:  # One who was under the wildcard gets a limit of their own.
        users = config.user_limits
        new = lifted(users.get(to.subject) or users[WILDCARD])
        return dataclasses.replace(config, user_limits={**users, to.subject: new})
    groups = config.group_limits
    new = lifted(groups[to.subject])
    return dataclasses.replace(config, group_limits={**groups, to.subject: new})
