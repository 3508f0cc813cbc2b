"""What each container was given, as the plugin reads it from the pod."""

import time
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from corral_k8s.gpu_sharing.register import MAX_GPUS, MAX_NUMBER, Gpu
from corral_k8s.gpu_sharing.wants import Life, at_once, lives
from corral_k8s.objects import Pod

ALLOCATED = "hami.io/vgpu-devices-allocated"
NODE = "hami.io/vgpu-node"
PHASE = "hami.io/bind-phase"

# The parts of a device. Cores are in thousandths, so that a container that asks for none can take
# one. That keeps it off a GPU whose cores are all given, and makes 100 cores exclusive.
MEMORY_MIB = "memory_mib"
CORES_MILLI = "cores_milli"
SLOTS = "slots"

Shares = dict[str, Counter[str]]  # By GPU, and then by part.


class Grant(NamedTuple):
    gpu: str
    memory_mib: int
    cores: int


Grants = tuple[tuple[Grant, ...], ...]  # By container.


def cores_milli(cores: int) -> int:
    return 1000 * cores or 1


def capacity_of(gpu: Gpu) -> dict[str, int]:
    return {MEMORY_MIB: gpu.memory_mib, CORES_MILLI: max(1000 * gpu.cores, 999), SLOTS: gpu.slots}


def annotations_for(grants: Grants, node: str) -> dict[str, str]:
    entries = ("".join(f"{id},NVIDIA,{mib},{cores}:" for id, mib, cores in each) for each in grants)
    text, now = "".join(f"{entry};" for entry in entries), str(int(time.time()))
    return {
        ALLOCATED: text,
        "hami.io/vgpu-devices-to-allocate": text,  # The plugin empties this one as it goes.
        NODE: node,
        "hami.io/vgpu-time": now,
        "hami.io/bind-time": now,
        PHASE: "allocating",
    }


def read_grants(pod: Pod) -> Grants:
    """Of a bound pod. Empty if it does not say, or not in a way that can be trusted."""
    annotations, node = pod.metadata.annotations, pod.spec.node_name
    if not node or annotations.get(NODE, node) != node:
        return ()
    entries = annotations.get(ALLOCATED, "").strip().removesuffix(";").split(";")
    try:
        grants = tuple(tuple(map(_grant, filter(str.strip, each.split(":")))) for each in entries)
    except ValueError:
        return ()
    return grants if 0 < len({grant.gpu for each in grants for grant in each}) <= MAX_GPUS else ()


def shares_of(grants: Grants, pod: Pod, gpus: Mapping[str, Gpu], alone: bool) -> Shares:
    order = lives(pod)
    if len(order) != len(grants):  # Before 2.9, HAMi listed no init containers.
        order = [Life.MAIN] * len(grants)
    uses: dict[str, list[tuple[Life, Counter[str]]]] = {}
    for life, each in zip(order, grants, strict=True):
        for id, memory_mib, cores in each:
            slots = gpus[id].slots if alone and id in gpus else 1
            use = Counter({MEMORY_MIB: memory_mib, CORES_MILLI: cores_milli(cores), SLOTS: slots})
            uses.setdefault(id, []).append((life, use))
    return {id: at_once(each) for id, each in uses.items()}


def _grant(text: str) -> Grant:
    id, _, memory_mib, cores, *_ = (field.strip() for field in text.split(","))
    grant = Grant(id, int(memory_mib), int(cores))
    fits = 0 <= grant.memory_mib <= MAX_NUMBER and 0 <= grant.cores <= 100
    if not (fits and 0 < len(id) <= 253 and id.isprintable()):
        raise ValueError(text)
    return grant
