"""Writing the status of PodGroups. Volcano's controllers make no pod until it leaves Pending."""

import logging
from typing import Any

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import finished, pod_groups
from corral_k8s.gangs.kinds import Group, GroupObject, GroupStatus
from corral_k8s.gangs.members import NATIVE, PLUGINS, VOLCANO, Link
from corral_k8s.gangs.state import Gang
from corral_k8s.times import now_stamp

log = logging.getLogger(__name__)

_AT_ONCE = 8
_RETRY_S = 30
_MERGE = "application/merge-patch+json"
_INVALID = "InvalidJob"
_ENDED = ("Completed", "Finished", "Failed")


async def write_statuses(client: Client, cluster: Cluster) -> None:
    """Runs for ever."""

    async def write(group: Group) -> None:
        if "" not in group.specs:  # It is going, or is a Workload, which has no status.
            return
        if cluster.rehearsal or not cluster.scope.has_namespace(group.key.namespace):
            return
        wanted = _wanted(cluster, group)
        if wanted is None or not (patch := _patch(group, wanted) | _validity(group)):
            return
        based_on = group.version
        try:
            item = msgspec.json.decode(await _send(client, group, patch), type=GroupObject)
        except (ApiError, UnreachableError, msgspec.DecodeError) as error:
            # After these, the watch will tell of the change, and that brings it back here.
            if not isinstance(error, ApiError) or error.status not in (404, 409):
                log.warning("could not write the status of %s: %s", group.key, error)
                cluster.gangs.unreported.add_later(group, _RETRY_S)
        else:
            group.reported = wanted
            if group.version == based_on:  # The watch is behind.
                group.version, group.status = item.metadata.resource_version, item.status

    await cluster.gangs.unreported.serve(write, _AT_ONCE)


def _wanted(cluster: Cluster, group: Group) -> GroupStatus | None:
    link, kind = Link(group.key), group.key.kind
    app = pod_groups.app_of(cluster, group, link)
    if app in cluster.gangs.dirty:
        return None  # It comes back here once its counts have been worked out.
    gang = (app and app.gang) or Gang()
    by_role, failed = finished.tally(cluster, link, gang)
    succeeded = by_role.total() + gang.vanished.total()
    if not (gang.live or succeeded or failed):
        # Its pods may be another scheduler's, or have been cleared away.
        if _held_back(group) and pod_groups.VOLCANO_SCHEDULER in cluster.rivals.contested:
            return None
        if _held_back(group):
            replaced = pod_groups.VOLCANO_SCHEDULER in cluster.scheduler_names
            return GroupStatus("Inqueue") if replaced or not cluster.gangs.volcanos else None
        if group.reported is None or group.status.phase in _ENDED:
            return None
    minimum = max(1, gang.minimum or group.specs[""].min_members)
    if len(gang.bound) + succeeded >= minimum:
        phase = "Running" if gang.live else "Completed" if kind == VOLCANO else "Finished"
    elif kind != PLUGINS:
        phase = "Inqueue"
    else:
        phase = "Scheduling" if len(gang.live) + succeeded >= minimum else "Pending"
    return GroupStatus(phase, len(gang.running), succeeded, failed)


def _held_back(group: Group) -> bool:
    return group.key.kind == VOLCANO and group.status.phase in ("", "Pending")


def _patch(group: Group, wanted: GroupStatus) -> dict[str, Any]:
    """Empty if there is nothing to write."""
    if group.key.kind == NATIVE:
        return _scheduled(group) if wanted.phase != "Inqueue" else {}
    if wanted == msgspec.structs.replace(group.status, conditions=None):
        group.reported = wanted
    # Only news is written, so there is no tug of war with a controller that counts otherwise.
    if wanted == group.reported and not _held_back(group):
        return {}
    fields = ("phase", "running", "succeeded", "failed")
    return {name: getattr(wanted, name) for name in fields}


def _validity(group: Group) -> dict[str, Any]:
    conditions = group.status.conditions or ()
    ours = [each for each in conditions if each.get("reason") == _INVALID]
    told = ours[0].get("message") if ours else ""
    if group.key.kind != VOLCANO or told == group.invalid:
        return {}
    condition = {
        "type": "Unschedulable",
        "status": "True",
        "reason": _INVALID,
        "message": group.invalid,
        "lastTransitionTime": now_stamp(),
    }
    others = [each for each in conditions if each.get("type") != "Unschedulable"]
    return {"conditions": [*others, condition] if group.invalid else others}


def _scheduled(group: Group) -> dict[str, Any]:
    name = "PodGroupScheduled" if group.api.endswith("/v1alpha2") else "PodGroupInitiallyScheduled"
    conditions = group.status.conditions or ()
    if any((each.get("type"), each.get("status")) == (name, "True") for each in conditions):
        return {}
    condition = {
        "type": name,
        "status": "True",
        "reason": "Scheduled",
        "message": "its minimum of pods is bound",
        "lastTransitionTime": now_stamp(),
    }
    return {"conditions": [*(each for each in conditions if each.get("type") != name), condition]}


async def _send(client: Client, group: Group, status: dict[str, Any]) -> bytes:
    path = f"{group.api}/namespaces/{group.key.namespace}/podgroups/{group.key.name}"
    body = {"metadata": {"resourceVersion": group.version}, "status": status}
    try:
        return await client.request("PATCH", f"{path}/status", body, content_type=_MERGE)
    except ApiError as error:
        # Volcano's own definition has no status subresource.
        if group.key.kind != VOLCANO or error.status not in (403, 404):
            raise
        return await client.request("PATCH", path, body, content_type=_MERGE)
