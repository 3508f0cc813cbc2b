"""Admitting and removing applications."""

from collections.abc import Mapping
from dataclasses import replace

import msgspec

from corral_core.config import valid_user
from corral_core.config.model import INT64_MAX
from corral_core.intake.asks import application
from corral_core.intake.checks import (
    MAX_GANG_MEMBERS,
    MAX_GROUPS,
    MAX_NAME_LENGTH,
    InvalidInputError,
    check_at_most,
    check_name,
    quote,
    time_ns,
    whole_number,
)
from corral_core.messages import Accepted, AddApplication, ChangeGang, RemoveApplication
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.history import Finished
from corral_core.objects.partition import Partition
from corral_core.objects.placement import RECOVERY_QUEUE, Applicant, PlacementError, place
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Totals
from corral_core.objects.states import Event, State, after

CREATED_TAG = "yunikorn.apache.org/creationTime"
FORCE_TAG = "application.create.force"
MAX_TAG = "namespace.resourcequota"
GUARANTEED_TAG = "namespace.resourceguaranteed"
MAX_APPLICATIONS_TAG = "namespace.resourcemaxapps"
_TRUE = frozenset({"1", "t", "true"})


def add_application(partition: Partition, add: AddApplication) -> None:
    check_name("application id", add.app_id)
    if add.app_id in partition.apps:
        raise InvalidInputError(f"application {quote(add.app_id)} already exists")
    try:
        check_at_most("min_members", add.min_members, MAX_GANG_MEMBERS)
        applicant = _applicant(add)
        path = place(partition.config.rules, applicant, partition.queues.by_path)
    except (InvalidInputError, PlacementError) as error:
        _remember_rejection(partition, add, str(error))
        raise InvalidInputError(str(error)) from None
    queue = partition.queues.leaf(path)
    if not queue.managed and path != RECOVERY_QUEUE:
        _apply_namespace_tags(partition, queue, applicant.tags)
    now_ns = partition.now_ns
    app = Application(
        add.app_id,
        queue,
        applicant.user,
        applicant.groups,
        applicant.tags,
        time_ns(add.tags.get(CREATED_TAG, ""), now_ns),
        partition.next_seq(),
    )
    lifecycle.admit(partition, app)
    app.min_members = add.min_members
    app.changed()
    partition.effects.append(Accepted(partition.name, "application", app.id))


def remove_application(partition: Partition, remove: RemoveApplication) -> None:
    if app := partition.apps.get(remove.app_id):
        lifecycle.remove(partition, app, "the application was removed")


def change_gang(partition: Partition, change: ChangeGang) -> None:
    app = application(partition, change.app_id)
    check_at_most("min_members", change.min_members, MAX_GANG_MEMBERS)
    app.min_members = change.min_members
    partition.app_changed(app)


def _applicant(add: AddApplication) -> Applicant:
    tags = {key.lower(): value for key, value in add.tags.items()}
    forced = tags.get(FORCE_TAG, "").lower() in _TRUE
    user, groups = add.user, add.groups
    if forced and not user:
        user, groups = "nobody", ("nogroup",)
    elif forced and add.lookup_error:
        groups = ("nogroup",)
    check_name("user name", user)
    check_at_most("the number of groups", len(groups), MAX_GROUPS)
    # A forced application is running already, and refusing it would only hide its usage.
    if not forced and not valid_user(user):
        raise InvalidInputError(f"{quote(user)} is not a valid user name")
    if not forced and add.lookup_error:
        raise InvalidInputError(add.lookup_error)
    return Applicant(user, groups or (user,), add.queue, tags, forced)


def _remember_rejection(partition: Partition, add: AddApplication, reason: str) -> None:
    now_ns = partition.now_ns
    record = Finished(
        add.app_id,
        after(State.NEW, Event.REJECT),
        add.queue[:MAX_NAME_LENGTH],
        add.user[:MAX_NAME_LENGTH],
        add.groups[:MAX_GROUPS],
        now_ns,
        now_ns,
        [(State.NEW, now_ns), (State.REJECTED, now_ns)],
        rejection=reason,
    )
    lifecycle.remember(partition, record)


def _apply_namespace_tags(partition: Partition, queue: Queue, tags: Mapping[str, str]) -> None:
    config = queue.config
    most, guaranteed = _resources(tags.get(MAX_TAG)), _resources(tags.get(GUARANTEED_TAG))
    if most or guaranteed:
        config = replace(config, max=most, guaranteed=guaranteed)
    if count := whole_number(tags.get(MAX_APPLICATIONS_TAG, "")):
        config = replace(config, max_applications=count)
    if config is queue.config or config == queue.config:
        return
    queue.adopt(config)
    queue.touch()
    queue.quota.room.ease()
    queue.quota.slots.ease()
    for app in queue.apps.values():
        app.rekey()
        app.lane.wake_all()


class _Quantity(msgspec.Struct):
    value: int = 0


class _Resource(msgspec.Struct):
    resources: dict[str, _Quantity] = {}


def _resources(text: str | None) -> Totals:
    """Empty if the tag is missing or bad, which leaves the queue as it is."""
    if not text:
        return {}
    try:
        quantities = msgspec.json.decode(text, type=_Resource).resources
    except (msgspec.DecodeError, RecursionError):
        return {}
    amounts = {name: quantity.value for name, quantity in quantities.items()}
    valid = any(amounts.values()) and all(0 <= n <= INT64_MAX for n in amounts.values())
    return amounts if valid else {}
