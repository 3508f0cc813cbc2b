"""From a pod's wants to a device request, and from the core's answer to grants."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from corral_k8s.gpu_sharing.grants import CORES_MILLI, MEMORY_MIB, SLOTS, Grant, Grants, cores_milli
from corral_k8s.gpu_sharing.inventory import NUMA, PLAIN, SHARED, Kind, kind_tag, list_tag
from corral_k8s.gpu_sharing.register import Gpu
from corral_k8s.gpu_sharing.wants import Life, Want, Wants
from corral_proto import devices, pb

_NODE_WEIGHTS = {"": 0, "binpack": 1, "spread": -1}


class Plan(NamedTuple):
    """An init container runs before the main ones, so it uses their GPUs where it can."""

    selections: tuple[Want, ...]
    sources: tuple[tuple[int, ...], ...]  # For each container, the selections that it draws on.


@lru_cache(maxsize=1024)
def plan_for(wants: Wants) -> Plan:
    selections: list[Want] = []
    sources: dict[int, tuple[int, ...]] = {}
    lenders: list[int] = []

    def add(want: Want, life: Life) -> int:
        if life is not Life.SIDECAR:
            lenders.append(len(selections))
        selections.append(want)
        return len(selections) - 1

    def borrow(want: Want) -> tuple[int, ...]:
        for at in lenders:
            if _covers(selections[at], want):
                return (at,)
        # Whole GPUs of different selections are sure to be different GPUs.
        if want.whole and not wants.choice.one_numa and all(selections[at].whole for at in lenders):
            if (more := want.gpus - sum(selections[at].gpus for at in lenders)) > 0:
                add(want._replace(gpus=more), Life.INIT)
            return tuple(lenders)
        for at in lenders:
            if _covers(want, selections[at]):
                selections[at] = want
                return (at,)
        return (add(want, Life.INIT),)

    numbered = sorted(enumerate(wants.containers), key=lambda each: each[1][0] is Life.INIT)
    for index, (life, want) in numbered:
        if want.gpus:
            sources[index] = borrow(want) if life is Life.INIT else (add(want, life),)
    return Plan(tuple(selections), tuple(sources.get(at, ()) for at in range(len(numbered))))


@lru_cache(maxsize=1024)
def request_for(wants: Wants, plain_gpus: int, kinds: frozenset[Kind]) -> devices.DeviceRequest:
    """`plain_gpus` is what the kubelet counts, and `kinds` are all that the cluster has."""
    choice, plan = wants.choice, plan_for(wants)
    tags = [SHARED, list_tag(choice.ids)] if choice.ids else [SHARED]
    excluded = sorted(kind_tag(kind) for kind in kinds if not choice.allows_kind(*kind))
    excluded += [list_tag(choice.not_ids)] if choice.not_ids else []
    request = devices.DeviceRequest(refusal=_refusal(wants, plan))
    shared = request.alternatives.add()
    for want in plan.selections:
        selection = shared.selections.add(
            count=want.gpus, tags=tags, excluded_tags=excluded, spread=wants.spread
        )
        selection.slice.add(name=MEMORY_MIB, amount=want.memory_mib, thousandths=10 * want.percent)
        selection.slice.add(name=CORES_MILLI, amount=cores_milli(want.cores))
        selection.slice.add(
            name=SLOTS, amount=int(not choice.alone), thousandths=1000 * choice.alone
        )
        selection.weights.free = _NODE_WEIGHTS[wants.node_policy]
        if choice.one_numa:
            selection.grouping, selection.level = devices.Selection.ONE_GROUP, NUMA
    if wants.plain:
        plain = request.alternatives.add().selections.add(count=1, tags=[PLAIN])
        plain.slice.add(name=PLAIN, amount=plain_gpus)
    return request


def grants_for(wants: Wants, seat: pb.Seat, gpus: Mapping[str, Gpu]) -> Grants | None:
    """None if the seat does not answer these wants on these GPUs."""
    plan, choice = plan_for(wants), wants.choice
    chosen: list[list[Gpu]] = []
    for position, want in enumerate(plan.selections):
        ids = dict.fromkeys(use.device_id for use in seat.devices if use.selection == position)
        found = [gpus[id] for id in ids if id in gpus and choice.allows(gpus[id])]
        if len(found) != want.gpus or (choice.one_numa and len({gpu.numa for gpu in found}) > 1):
            return None
        chosen.append(found)
    grants = []
    for (_, want), sources in zip(wants.containers, plan.sources, strict=True):
        own = [gpu for at in sources for gpu in chosen[at]][: want.gpus]
        grants.append(tuple(Grant(gpu.id, want.memory_on(gpu), want.cores) for gpu in own))
    return tuple(grants)


def _covers(large: Want, small: Want) -> bool:
    """MiB and percentages cannot be compared: any GPU might be too small for the MiB."""
    memory = large.memory_mib >= small.memory_mib and large.percent >= small.percent
    return memory and large.gpus >= small.gpus and large.cores >= small.cores


def _refusal(wants: Wants, plan: Plan) -> str:
    choice = wants.choice
    narrowed = choice.models or choice.not_models or choice.ids or choice.not_ids or choice.modes
    words = " and ".join(map(_describe, plan.selections[:4]))
    words += " and more" * (len(plan.selections) > 4)
    words += " in one NUMA node" * choice.one_numa + " with no other user" * choice.alone
    return f"lack {words}{' among those that its annotations allow' if narrowed else ''}"


def _describe(want: Want) -> str:
    gpus = "GPU" if want.gpus == 1 else "GPUs"
    if want.whole:
        return f"{want.gpus} unused {gpus}"
    memory = f"{want.memory_mib} MiB" if want.memory_mib else f"{want.percent}% of the memory"
    return f"{want.gpus} {gpus} with {memory}, {want.cores}% of the cores and a slot free"
