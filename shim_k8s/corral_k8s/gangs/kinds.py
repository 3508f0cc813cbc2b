"""The kinds of object that define a gang, read into one form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from corral_k8s import contract
from corral_k8s.gangs import members
from corral_k8s.gangs.members import MAX_NAME_CHARS, GroupKey
from corral_k8s.gangs.task_groups import MAX_MEMBERS
from corral_k8s.objects import Meta, Object, Quantity

Pairs = tuple[tuple[str, int], ...]

_MAX_RESOURCE_TYPES = 256  # The core's limit.


class Kind(NamedTuple):
    name: str
    api_group: str
    versions: tuple[str, ...]  # The first that is served is used.
    plural: str


KINDS = (
    Kind(members.VOLCANO, "scheduling.volcano.sh", ("v1beta1",), "podgroups"),
    Kind(members.PLUGINS, "scheduling.x-k8s.io", ("v1alpha1",), "podgroups"),
    Kind(members.WORKLOAD, "scheduling.k8s.io", ("v1alpha1",), "workloads"),
    Kind(members.NATIVE, "scheduling.k8s.io", ("v1beta1", "v1alpha3", "v1alpha2"), "podgroups"),
)


class _GangPolicy(Object, frozen=True):
    min_count: int = 0


class _Policy(Object, frozen=True):
    gang: _GangPolicy = _GangPolicy()


class _Part(Object, frozen=True):
    name: str = ""
    policy: _Policy = _Policy()


class _Topology(Object, frozen=True):
    mode: str = "hard"
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class _Level(Object, frozen=True):
    key: str = ""


class _Constraints(Object, frozen=True, forbid_unknown_fields=True):
    topology: tuple[_Level, ...] = ()


class _Spec(Object, frozen=True):
    """No two kinds use a field differently, so one struct reads them all."""

    min_member: int = 0
    min_task_member: dict[str, int] | None = None
    min_resources: dict[str, Quantity] | None = None
    queue: str = ""
    priority_class_name: str = ""
    scheduling_policy: _Policy = _Policy()
    pod_groups: tuple[_Part, ...] = ()
    network_topology: _Topology | None = None
    scheduling_constraints: Any = None
    # These cannot be honoured.
    sub_group_policy: Any = None
    resource_claims: Any = None
    parent_composite_pod_group_name: Any = None


class GroupStatus(Object, frozen=True):
    phase: str = ""
    running: int = 0
    succeeded: int = 0
    failed: int = 0
    conditions: tuple[dict[str, Any], ...] | None = None


class GroupObject(Object, frozen=True):
    metadata: Meta = Meta()
    spec: _Spec = _Spec()
    status: GroupStatus = GroupStatus()


class Reach(NamedTuple):
    """How far apart all its pods may be, in the terms of the group's own spec."""

    source: str
    hard: bool
    level: str = ""
    tier: int = 0  # In place of a level. Volcano counts from 1, outwards.


class GangSpec(NamedTuple):
    min_members: int = 0
    role_minimums: Pairs = ()
    min_resources: Pairs = ()
    queue: str = ""
    priority_class: str = ""
    fault: str = ""  # Why none of its pods may be placed.
    reach: Reach | None = None


@dataclass(slots=True, eq=False)
class Group:
    key: GroupKey
    uid: str
    created_s: int
    # The rest follows the object.
    api: str = ""  # Such as "/apis/scheduling.volcano.sh/v1beta1".
    version: str = ""
    meta: Meta = field(default_factory=Meta)
    status: GroupStatus = field(default_factory=GroupStatus)
    # By a Workload's part, else under "". Empty once the object is being deleted.
    specs: Mapping[str, GangSpec] = field(default_factory=dict)
    reported: GroupStatus | None = None
    invalid: str = ""  # Why its hardware's rules refuse it.


def read_specs(item: GroupObject) -> dict[str, GangSpec]:
    spec = item.spec
    if item.metadata.deletion_timestamp:
        return {}
    if spec.pod_groups:
        return {each.name: _read(item, each.policy.gang.min_count) for each in spec.pod_groups}
    return {"": _read(item, spec.min_member or spec.scheduling_policy.gang.min_count)}


def chosen_queue(name: str) -> str:
    """Volcano fills in `default` where no queue was chosen."""
    return "" if name == "default" else name[: contract.MAX_NAME_CHARS]


def _read(item: GroupObject, minimum: int) -> GangSpec:
    spec = item.spec
    queue = chosen_queue(spec.queue) or contract.queue_named(item.metadata)
    named = GangSpec(queue=queue, priority_class=spec.priority_class_name)
    if unsupported := _unsupported(spec):
        return named._replace(fault=f"uses spec.{unsupported}, which Corral does not support")
    try:
        named = named._replace(reach=_reach(spec))
    except ValueError as error:
        return named._replace(fault=f"has a bad {error}")
    if not 0 <= minimum <= MAX_MEMBERS:
        return named._replace(fault=f"has a minimum of {minimum}, outside 0 to {MAX_MEMBERS}")
    try:
        resources = _requests(spec.min_resources or {})
    except ValueError as error:
        return named._replace(fault=f"has bad minResources: {error}")
    roles = {r[:MAX_NAME_CHARS]: n for r, n in (spec.min_task_member or {}).items() if r and n > 0}
    if sum(roles.values()) > minimum:  # Volcano skips them too.
        roles = {}
    return named._replace(
        min_members=minimum, role_minimums=tuple(sorted(roles.items())), min_resources=resources
    )


def _unsupported(spec: _Spec) -> str:
    fields = {
        "subGroupPolicy": spec.sub_group_policy,
        "resourceClaims": spec.resource_claims,
        "parentCompositePodGroupName": spec.parent_composite_pod_group_name,
    }
    return next((name for name, used in fields.items() if used), "")


def _reach(spec: _Spec) -> Reach | None:
    """Raises ValueError."""
    if spec.scheduling_constraints:
        source = "spec.schedulingConstraints"
        try:
            levels = msgspec.convert(spec.scheduling_constraints, _Constraints).topology
        except msgspec.ValidationError as error:
            raise ValueError(f"{source}: {error}") from None
        if len(levels) > 1 or not all(level.key for level in levels):
            raise ValueError(f"{source}: its topology must be one entry with a key")
        return Reach(source, True, levels[0].key) if levels else None
    if (network := spec.network_topology) is None:
        return None
    source, tier = "spec.networkTopology", network.highest_tier_allowed
    mode = network.mode.strip().lower() or "hard"
    if mode not in ("hard", "soft"):
        raise ValueError(f"{source}: its mode must be hard or soft")
    if network.highest_tier_name:
        return Reach(source, mode == "hard", network.highest_tier_name)
    # With no tier, Volcano sets no limit either.
    return (
        Reach(source, False, tier=1) if tier is None else Reach(source, mode == "hard", tier=tier)
    )


def _requests(quantities: Mapping[str, Quantity]) -> Pairs:
    """Volcano's controller spells them as a ResourceQuota does, most of them twice."""
    requests = {
        name.removeprefix("requests."): quantity
        for name, quantity in quantities.items()
        if not name.startswith(("limits.", "count/"))
    }
    if len(requests) > _MAX_RESOURCE_TYPES or not all(
        0 < len(name) <= contract.MAX_NAME_CHARS for name in requests
    ):
        raise ValueError("there are too many, or a name is empty or too long")
    return tuple(sorted(each for each in contract.amounts_of(requests).items() if each[1]))
