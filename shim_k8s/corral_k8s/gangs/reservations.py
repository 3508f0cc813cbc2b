"""The life of an application with task groups, from its placeholders to its real pods."""

import time
from collections import Counter

from corral_k8s import applications
from corral_k8s.cluster import Cluster
from corral_k8s.contract import Identity
from corral_k8s.gangs import heirs, placeholder_pod, pod_groups
from corral_k8s.gangs.kinds import GangSpec
from corral_k8s.gangs.members import TASK_GROUPS, Definition
from corral_k8s.gangs.state import Gang, Order, Reservation, Stage
from corral_k8s.gangs.task_groups import DEFAULT_TIMEOUT_S, read_policy, read_task_groups, total
from corral_k8s.preemption import nominations
from corral_k8s.records import TIMED_OUT, AppRecord, PodRecord, Reason, Removal
from corral_proto import si

# The core takes an application's age off its timeout. After a restart, this much is left to swap.
_LEAST_TIMEOUT_S = 60
# Placeholders that keep disappearing are not made for ever.
_MOST_TRIES = 5
_NOT_WARNINGS = (
    "TaskGroupMatch",
    "CreatingPlaceholders",
    "PlaceholderAllocated",
    "GangReservationComplete",
)


def join(cluster: Cluster, record: PodRecord, identity: Identity) -> None:
    """For a pod that has task-group annotations, or whose application has."""
    app = cluster.apps.get(identity.app_id)
    defines = _definition(record) is not None
    if record.placeholder and not _has_place_for(cluster, app, record):
        applications.set_aside(cluster, record)
        return
    newcomer = not (record.node or record.placeholder or record.demand.terminating)
    if app and newcomer and _is_spent(cluster, app, defines):
        # The job has been made again under the same id, and this is a new attempt.
        applications.withdraw(cluster, app)
        for old in list(app.pods):
            applications.set_aside(cluster, old)
    app = applications.enter(cluster, record, identity)
    if app.gang and app.gang.reservation:
        _greet(cluster, app.gang.reservation, record)
    elif not app.gang and not app.sent and (defines or record.placeholder):
        applications.set_gang(cluster, app, Gang(reservation=Reservation()))
    elif defines:
        _overrule(cluster, app, record)


def withholds(record: PodRecord) -> bool:
    return is_reserving(record.app) and not record.placeholder


def is_reserving(app: AppRecord | None) -> bool:
    reservation = app.gang.reservation if app and app.gang else None
    return reservation is not None and reservation.stage is Stage.RESERVING


def lead(cluster: Cluster, app: AppRecord) -> PodRecord | None:
    """The pod that owns the placeholders, and gets the gang's events."""
    live = app.gang.live.pods if app.gang else {}
    first = cluster.pods.get(app.originator)
    return first if first in live else next(iter(live), None)


def settle(cluster: Cluster, app: AppRecord, gang: Gang, reservation: Reservation) -> None:
    if reservation.stage is Stage.NEW:
        _plan(cluster, app, gang, reservation)
    reservation.begun |= bool(gang.bound)
    if not gang.live:
        _discard(cluster, list(reservation.placeholders.pods))
        if not app.pods and reservation.stage is Stage.RESERVING:
            applications.withdraw(cluster, app)  # Never asked for anything, it would never end.
    elif reservation.stage is Stage.RESERVING:
        have = reservation.placeholders.by_role
        missing = {name: each.min_member - have[name] for name, each in reservation.groups.items()}
        if gang.bound:  # Someone else has started it.
            _discard(cluster, list(reservation.unbound.pods))
            _enter_stage(cluster, app, reservation, Stage.RUNNING)
        elif any(count > 0 for count in missing.values()):
            if app.sent and not cluster.unanswered[app.identity.app_id]:
                _order(cluster, app, reservation, missing)
        elif not reservation.unbound:
            note = f"all {len(reservation.placeholders)} placeholders are bound"
            tell(cluster, lead(cluster, app), "GangReservationComplete", note)
            _enter_stage(cluster, app, reservation, Stage.RUNNING)


def describe(app: AppRecord, reservation: Reservation, add: si.AddApplicationRequest) -> None:
    """Fills in what the core needs to know of the placeholders."""
    reserving = reservation.stage is Stage.RESERVING
    amounts: Counter[str] = total(reservation.groups) if reserving else Counter()
    for record in () if reserving else reservation.placeholders.pods:
        amounts.update(dict(record.demand.amounts))
    if amounts:
        for name, amount in amounts.items():
            add.placeholderAsk.resources[name].value = amount
        timeout_s = reservation.policy.timeout_s or DEFAULT_TIMEOUT_S
        least_s = time.time() - app.identity.created_s + min(timeout_s, _LEAST_TIMEOUT_S)
        add.executionTimeoutMilliSeconds = int(1000 * max(timeout_s, least_s))
        add.gangSchedulingStyle = "Hard" if reserving and reservation.policy.hard else "Soft"


def released(cluster: Cluster, record: PodRecord, release: si.AllocationRelease) -> None:
    """The core is done with a placeholder, and waits to hear that it has gone."""
    app, news = record.app, record not in cluster.removals
    cluster.remove(record, Removal(release.terminationType))
    cluster.removals[record].cause = release.terminationType
    if not (news and app and app.gang and (reservation := app.gang.reservation)):
        return
    if release.terminationType == si.PREEMPTED_BY_SCHEDULER:
        if first := lead(cluster, app):
            note = f"a placeholder was evicted: {release.message}"
            cluster.events.post(first.subject, "Preempted", note, action="Preempting")
        reservation.orders -= 1
        if reservation.stage is Stage.RUNNING and not reservation.begun:
            _enter_stage(cluster, app, reservation, Stage.RESERVING)  # It is still a gang.
    elif release.terminationType == si.PLACEHOLDER_REPLACED:
        reservation.begun = True
        # Or a restart between this deletion and that bind would give the room to anyone.
        heir = cluster.pods.get(release.message.rpartition(" ")[2])
        if heir and heir.waiting:
            nominations.nominate(cluster, heir, record.node, placeholder=record.uid)
    elif release.terminationType == si.TIMEOUT and reservation.stage is Stage.RESERVING:
        time_out(cluster, app, hard=reservation.policy.hard)
    elif release.terminationType == si.TIMEOUT and (role := _role(record)) not in reservation.told:
        reservation.told.add(role)
        note = f"a placeholder of task group {role} is given up: {release.message}"
        waiting = [each for each in app.gang.live.pods if each.pod and _role(each) == role]
        for each in {lead(cluster, app), *waiting}:
            tell(cluster, each, "PlaceholderTimeOut", note)


def time_out(cluster: Cluster, app: AppRecord, *, hard: bool) -> None:
    gang = app.gang
    if not (gang and (reservation := gang.reservation)):
        return
    timeout_s = reservation.policy.timeout_s or DEFAULT_TIMEOUT_S
    cause = f"the gang was not placed within {timeout_s} s"
    if hard and reservation.stage is not Stage.FAILED:
        tell(cluster, lead(cluster, app), "GangSchedulingFailed", cause)
        reservation.stage = Stage.FAILED
        _discard(cluster, list(reservation.placeholders.pods))
        for record in [each for each in gang.live.pods if each.waiting]:
            applications.leave(cluster, record)
            cluster.explain(record, Reason(TIMED_OUT, cause), "ApplicationFailed")
    elif reservation.stage is Stage.RESERVING:
        _do_without(cluster, app, "PlaceholderTimeOut", cause)


def give_up(cluster: Cluster, app: AppRecord, cause: str) -> None:
    """The placeholders cannot all be made."""
    if is_reserving(app):
        applications.withdraw(cluster, app)  # The core would wait for the rest.
        for record in [each for each in app.pods if each.placeholder]:
            applications.set_aside(cluster, record)
        _do_without(cluster, app, "PlaceholderCreateFailed", cause)


def tell(cluster: Cluster, record: PodRecord | None, action: str, note: str) -> None:
    if record:
        warning = action not in _NOT_WARNINGS
        cluster.events.post(record.subject, "GangScheduling", note, warning=warning, action=action)


def _plan(cluster: Cluster, app: AppRecord, gang: Gang, reservation: Reservation) -> None:
    """Works out the stage from the pods alone, so a restart is no special case."""
    live = sorted(gang.live.pods, key=lambda each: (_created_s(each), not _definition(each)))
    first = live[0] if live else None
    sources = [*live[:1], *reservation.placeholders.pods]
    definition = next(filter(None, map(_definition, sources)), None)
    if not (first and first.identity and definition and _read(cluster, first, definition, gang)):
        for record in [] if definition else filter(_definition, live):
            _overrule(cluster, app, record)
        for record in [each for each in app.pods if each.placeholder]:
            applications.set_aside(cluster, record)
        applications.set_gang(cluster, app, None)
        return
    app.identity, app.originator = first.identity, first.uid
    models = [*reservation.placeholders.pods, *live]
    reservation.groups = placeholder_pod.completed(cluster, reservation.groups, first, models)
    pod_groups.tell_families(live)
    running = any(each.node for each in live)
    started = reservation.begun = running or any(nominations.node_of(cluster, p) for p in live)
    reservation.stage = Stage.RUNNING if started else Stage.RESERVING
    if reservation.policy.mending:
        marks = (each.member.attempt for each in live if each.member)
        _mend(cluster, app, gang, next(filter(None, marks), "") if running else first.uid)
    if started:
        _discard(cluster, list(reservation.unbound.pods))
        for record in live:  # A swap that was begun is carried through.
            if placeholder := nominations.placeholder_of(cluster, record):
                cluster.remove(placeholder, Removal(si.PLACEHOLDER_REPLACED))
        if running:
            heirs.nominate_heirs(cluster, app, gang, reservation)
        return
    for record in [each for each in app.pods if each.node and each.demand.terminating]:
        applications.set_aside(cluster, record)  # Of an earlier attempt.
    _discard(cluster, _surplus(reservation))
    timeout_s, age_s = reservation.policy.timeout_s, int(time.time()) - app.identity.created_s
    if 0 < timeout_s < age_s and not reservation.placeholders:
        time_out(cluster, app, hard=reservation.policy.hard)
    for record in live:
        _greet(cluster, reservation, record)


def _read(cluster: Cluster, first: PodRecord, definition: Definition, gang: Gang) -> bool:
    reservation = gang.reservation
    assert reservation is not None
    warnings: list[str] = []
    reservation.definition, reservation.policy = definition, read_policy(definition, warnings)
    try:
        reservation.groups = read_task_groups(definition.task_groups)
    except ValueError as error:
        warnings.append(f"annotation {TASK_GROUPS} is ignored, so there is no gang: {error}")
    for warning in warnings if first.pod else ():  # One that is bound has been told.
        tell(cluster, first, "TaskGroupsError", warning)
    return bool(reservation.groups)


def _mend(cluster: Cluster, app: AppRecord, gang: Gang, attempt: str) -> None:
    """Turns mending on or, with no attempt, off."""
    cluster.gangs.mended.pop(gang.attempt, None)
    gang.attempt, gang.spec = attempt, GangSpec()
    if attempt and gang.reservation:
        cluster.gangs.mended[attempt] = app
        roles = {name: group.min_member for name, group in gang.reservation.groups.items()}
        gang.spec = GangSpec(sum(roles.values()), tuple(roles.items()))


def _order(
    cluster: Cluster, app: AppRecord, reservation: Reservation, missing: dict[str, int]
) -> None:
    size = sum(group.min_member for group in reservation.groups.values())
    before = reservation.orders
    for role, count in missing.items():
        ordered = reservation.ordered.setdefault(role, set())
        for _ in range(count - len(ordered)):
            if reservation.orders >= _MOST_TRIES * size:
                give_up(cluster, app, "its placeholders keep disappearing")
                return
            reservation.orders += 1
            ordered.add(name := placeholder_pod.new_name(app.identity.app_id, role))
            cluster.gangs.orders.add(Order(app, reservation, role, name))
    if count := reservation.orders - before:
        tell(cluster, lead(cluster, app), "CreatingPlaceholders", f"creating {count} placeholders")


def _do_without(cluster: Cluster, app: AppRecord, action: str, cause: str) -> None:
    if app.gang and (reservation := app.gang.reservation):
        tell(cluster, lead(cluster, app), action, f"{cause}; its pods are placed one by one")
        _discard(cluster, list(reservation.placeholders.pods))
        _mend(cluster, app, app.gang, "")
        _enter_stage(cluster, app, reservation, Stage.RUNNING)


def _enter_stage(cluster: Cluster, app: AppRecord, reservation: Reservation, stage: Stage) -> None:
    reservation.stage = stage
    reservation.ordered.clear()
    for record in app.pods:
        if record.waiting:
            cluster.touch(record)


def _discard(cluster: Cluster, placeholders: list[PodRecord]) -> None:
    for record in placeholders:
        cluster.remove(record, Removal(si.STOPPED_BY_RM))


def _surplus(reservation: Reservation) -> list[PodRecord]:
    room = Counter({name: group.min_member for name, group in reservation.groups.items()})
    surplus = []
    for record in sorted(reservation.placeholders.pods, key=lambda each: not each.node):
        room[_role(record)] -= 1
        if room[_role(record)] < 0:
            surplus.append(record)
    return surplus


def _has_place_for(cluster: Cluster, app: AppRecord | None, placeholder: PodRecord) -> bool:
    if cluster.settings.disable_gangs:
        return False
    if app is None or app.gang is None:
        return not (app and app.sent)
    reservation, role = app.gang.reservation, _role(placeholder)
    if reservation is None or reservation.stage is not Stage.RESERVING:
        return reservation is not None and reservation.stage is Stage.NEW
    reservation.ordered.get(role, set()).discard(placeholder.subject.name)
    group = reservation.groups.get(role)
    return group is not None and reservation.placeholders.by_role[role] < group.min_member


def _is_spent(cluster: Cluster, app: AppRecord, defines: bool) -> bool:
    if app.gang is None:
        return defines and app.sent and all(map(cluster.leaving, app.pods))
    reservation = app.gang.reservation
    return reservation is not None and reservation.stage is not Stage.NEW and not app.gang.live


def _greet(cluster: Cluster, reservation: Reservation, record: PodRecord) -> None:
    role = _role(record)
    if reservation.stage is Stage.NEW or record.placeholder or record.node or not role:
        return
    note = f"the pod belongs to task group {role}"
    if role not in reservation.groups:
        note = f"there is no task group {role!r}, so the pod takes no placeholder's place"
    tell(cluster, record, "TaskGroupMatch", note)


def _overrule(cluster: Cluster, app: AppRecord, record: PodRecord) -> None:
    if not record.node:
        cause = f"application {app.identity.app_id} was created without a gang"
        tell(cluster, record, "TaskGroupsError", f"annotation {TASK_GROUPS} is ignored: {cause}")


def _definition(record: PodRecord) -> Definition | None:
    return record.member.definition if record.member else None


def _role(record: PodRecord) -> str:
    return record.member.role if record.member else ""


def _created_s(record: PodRecord) -> int:
    return record.identity.created_s if record.identity else 0
