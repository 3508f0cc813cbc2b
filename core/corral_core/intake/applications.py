"""Admitting and removing applications."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

import msgspec

from corral_core.config import valid_user
from corral_core.config.model import INT64_MAX
from corral_core.intake.checks import (
    MAX_APPLICATIONS,
    MAX_GANG_MEMBERS,
    MAX_GROUPS,
    MAX_NAME_LENGTH,
    MAX_RESOURCE_TYPES,
    MAX_SPAN_NS,
    MAX_TAGS,
    InvalidInputError,
    check_amounts,
    check_at_most,
    check_name,
    quote,
    time_ns,
    whole_number,
)
from corral_core.intake.releases import REMOVED
from corral_core.messages import (
    Accepted,
    AddApplication,
    Amounts,
    ChangeGang,
    GangTerms,
    RemoveApplication,
    Usage,
)
from corral_core.objects import lifecycle
from corral_core.objects.application import Application
from corral_core.objects.history import Finished
from corral_core.objects.partition import Partition
from corral_core.objects.placement import RECOVERY_QUEUE, Applicant, PlacementError, place
from corral_core.objects.queue import Queue
from corral_core.objects.quorum import MAX_TASK_GROUPS, PLACEHOLDER_TIMEOUT_NS, Placeholders, Quorum
from corral_core.objects.resource import Totals
from corral_core.objects.spelling import spell
from corral_core.objects.states import Event, State, after

SUBMITTED_TAG = "yunikorn.apache.org/creationTime"
FORCE_TAG = "application.create.force"
MAX_TAG = "namespace.resourcequota"
GUARANTEED_TAG = "namespace.resourceguaranteed"
MAX_APPLICATIONS_TAG = "namespace.resourcemaxapps"
MIN_MEMBERS_TAG = "corral.io/min-members"
_SHORTEST_TIMEOUT_NS = 1_000_000
_TRUE = frozenset({"1", "t", "true"})


def application(partition: Partition, app_id: str) -> Application:
    app = partition.apps.get(app_id)
    if app is None:
        raise InvalidInputError(f"application {quote(app_id)} is unknown")
    return app


def add_application(partition: Partition, add: AddApplication) -> None:
    check_name("application id", add.app_id)
    if add.app_id in partition.apps:
        raise InvalidInputError(f"application {quote(add.app_id)} already exists")
    try:
        applicant = applicant_of(add)
        check_at_most("the number of applications", len(partition.apps) + 1, MAX_APPLICATIONS)
        min_members = add.min_members or _min_members(applicant.tags)
        _check_gang(min_members, add.terms)
        check_amounts(add.placeholder_ask)
        path = place(partition.config.rules, applicant, partition.queues.by_path)
        queue = _leaf(partition, path, applicant)
        if not applicant.forced:
            _check_placeholder_ask(partition, queue, add.placeholder_ask)
    except (InvalidInputError, PlacementError) as error:
        _remember_rejection(partition, add, str(error))
        raise InvalidInputError(str(error)) from None
    now_ns = partition.now_ns
    app = Application(
        add.app_id,
        queue,
        applicant.user,
        applicant.groups,
        applicant.tags,
        time_ns(add.tags.get(SUBMITTED_TAG, ""), now_ns),
        partition.next_seq(),
    )
    lifecycle.admit(partition, app)
    if add.placeholder_ask or add.placeholder_timeout_ns or add.hard:
        timeout_ns = min(add.placeholder_timeout_ns, MAX_SPAN_NS) or PLACEHOLDER_TIMEOUT_NS
        # After a restart, the time that it has already had is not given again.
        timeout_ns = max(timeout_ns - (now_ns - app.submitted_ns), _SHORTEST_TIMEOUT_NS)
        app.placeholders = Placeholders(app, add.placeholder_ask, timeout_ns, add.hard)
    _set_quorum(app, min_members, add.terms)
    app.changed()
    partition.effects.append(Accepted(partition.name, "application", app.id))
    if add.terms.kept:
        lifecycle.plan_kept_nodes(partition, app)


def remove_application(partition: Partition, remove: RemoveApplication) -> None:
    if app := partition.apps.get(remove.app_id):
        lifecycle.remove(partition, app, REMOVED)


def change_gang(partition: Partition, change: ChangeGang) -> None:
    app = application(partition, change.app_id)
    _check_gang(change.min_members, change.terms)
    _set_quorum(app, change.min_members, change.terms)
    lifecycle.plan_kept_nodes(partition, app)
    partition.app_changed(app)
    if app.queue.may_preempt:
        partition.look_for_victims(app, partition.now_ns)


def restore_usage(partition: Partition, usage: Usage) -> None:
    for path, amounts in usage.queues.items():
        history = {name: amount for name, amount in amounts.items() if 0 < amount < inf}
        partition.fairness.restore(path, history, usage.time_ns)


def _leaf(partition: Partition, path: str, applicant: Applicant) -> Queue:
    queue = partition.queues.leaf(path)
    if not queue.managed and path != RECOVERY_QUEUE:
        _apply_namespace_tags(partition, queue, applicant.tags)
    for each in queue.chain if partition.fairness.absent else ():
        partition.fairness.queue_created(each)
    return queue


def _min_members(tags: Mapping[str, str]) -> int:
    number = whole_number(tags.get(MIN_MEMBERS_TAG) or "0")
    if number is None:
        raise InvalidInputError(f"{MIN_MEMBERS_TAG} {quote(tags[MIN_MEMBERS_TAG])} is no number")
    return number


def _check_gang(min_members: int, terms: GangTerms) -> None:
    check_at_most("min_members", min_members, MAX_GANG_MEMBERS)
    check_amounts(terms.min_resources)
    check_at_most("the number of roles", len(terms.role_minimums), MAX_TASK_GROUPS)
    roles = sum(least for _, least in terms.role_minimums)
    check_at_most("the sum of the role minimums", roles, MAX_GANG_MEMBERS)
    if kept := terms.kept:
        check_at_most("the number of kept nodes", len(kept.node_ids), MAX_GANG_MEMBERS)
        check_at_most("the number of kept resources", len(kept.resources), MAX_RESOURCE_TYPES)
    if terms.mend_timeout_ns < 0 or terms.short_since_ns < 0:
        raise InvalidInputError("a time in the gang's terms is negative")
    if any(least and not role for role, least in terms.role_minimums):
        raise InvalidInputError("a role has no name")


def _set_quorum(app: Application, min_members: int, terms: GangTerms) -> None:
    # What is declared for the whole job is held when its first member starts.
    min_members = min_members or int(any(amount for _, amount in terms.min_resources))
    if not min_members and not terms.role_minimums:
        app.quorum = None
    elif app.quorum:
        app.quorum.min_members, app.quorum.terms = min_members, terms
    else:
        app.quorum = Quorum(min_members, terms)


def _check_placeholder_ask(partition: Partition, leaf: Queue, total: Amounts) -> None:
    for queue in leaf.chain if total else ():
        most = queue.config.max
        if over := tuple((name, n) for name, n in total if n > most.get(name, n)):
            partition.queues.note_if_empty(leaf)
            partition.plan_sweep()
            limit = spell(tuple((name, most[name]) for name, _ in over))
            raise InvalidInputError(
                f"its placeholders need {spell(over)}, and the maximum of {queue.path} is {limit}"
            )


def applicant_of(add: AddApplication) -> Applicant:
    check_at_most("the number of tags", len(add.tags), MAX_TAGS)
    tags = {key.lower(): value for key, value in add.tags.items()}
    forced = tags.get(FORCE_TAG, "").lower() in _TRUE
    user, groups = add.user, add.groups
    if forced and not user:
        user, groups = "nobody", ("nogroup",)
    elif forced and add.lookup_error:
        groups = ("nogroup",)
    check_name("user name", user)
    check_at_most("the number of groups", len(groups), MAX_GROUPS)
    check_at_most("the length of a group name", max(map(len, groups), default=0), MAX_NAME_LENGTH)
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
        tuple([group[:MAX_NAME_LENGTH] for group in add.groups[:MAX_GROUPS]]),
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
    partition.journal.queue_changed(queue.path, queue.config, config)
    queue.adopt(config)
    queue.touch()
    queue.quota.room.ease()
    queue.quota.slots.ease()
    partition.turns.setback()
    partition.turns.nodes_eased()
    for app in queue.apps.values():
        app.rekey()
        app.lane.wake_all()
        if queue.may_preempt:
            partition.look_for_victims(app, partition.now_ns)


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
