"""What a pod's containers ask of GPUs, and which GPUs its annotations allow."""

import math
from collections import Counter
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from corral_k8s.gpu_sharing.register import MAX_GPUS, MAX_NUMBER, MIG, MODES, Gpu, words
from corral_k8s.objects import Container, Pod, Quantity
from corral_k8s.quantities import parse_quantity
from corral_k8s.typed_text import trimmed, truth

GPU = "nvidia.com/gpu"
MEMORY = "nvidia.com/gpumem"
PERCENT = "nvidia.com/gpumem-percentage"
CORES = "nvidia.com/gpucores"
# No node lists these. The last is only a message to HAMi's webhook.
UNLISTED = frozenset({MEMORY, PERCENT, CORES, "nvidia.com/priority"})
RESOURCES = UNLISTED | {GPU}

MAX_CONTAINERS = 32

_NUMA_BIND = "nvidia.com/numa-bind"
_MODE = "nvidia.com/vgpu-mode"
_GPU_POLICY = "hami.io/gpu-scheduler-policy"
_NODE_POLICY = "hami.io/node-scheduler-policy"
_LISTS = ("use-gputype", "nouse-gputype", "use-gpuuuid", "nouse-gpuuuid")


class Life(Enum):
    INIT = "it runs before the main containers, and beside no other of its kind"
    SIDECAR = "it may run beside any other"
    MAIN = "it runs beside the other main containers"


class Want(NamedTuple):
    """So many different GPUs, and so much of each. Memory is in MiB or else in percent."""

    gpus: int = 0
    memory_mib: int = 0
    percent: int = 0
    cores: int = 0

    @property
    def whole(self) -> bool:
        return self.percent == self.cores == 100

    def memory_on(self, gpu: Gpu) -> int:
        return self.memory_mib or gpu.memory_mib * self.percent // 100


class Choice(NamedTuple):
    """Which GPUs will do. Words are in lower case, and an empty set says nothing."""

    models: frozenset[str] = frozenset()
    not_models: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    not_ids: frozenset[str] = frozenset()
    modes: frozenset[str] = frozenset()
    one_numa: bool = False
    alone: bool = False

    def allows_kind(self, model: str, mode: str) -> bool:
        model = model.lower()
        return (
            (not self.models or any(word in model for word in self.models))
            and not any(word in model for word in self.not_models)
            and (not self.modes or mode in self.modes)
        )

    def allows(self, gpu: Gpu) -> bool:
        id = gpu.id.lower()
        named = (not self.ids or id in self.ids) and id not in self.not_ids
        return named and self.allows_kind(gpu.model, gpu.mode)


class Wants(NamedTuple):
    # For every container, in the plugin's order: init containers first.
    containers: tuple[tuple[Life, Want], ...] = ()
    choice: Choice = Choice()
    spread: bool = False
    node_policy: str = ""

    @property
    def plain(self) -> bool:
        """Whether a node without the plugin will do."""
        whole = all(want.whole for _, want in self.containers if want.gpus)
        return whole and self.choice._replace(alone=False) == Choice()


def names_gpus(pod: Pod) -> bool:
    containers = pod.spec.init_containers + pod.spec.containers
    return any(c.resources and not RESOURCES.isdisjoint(c.resources.requests) for c in containers)


def lives(pod: Pod) -> list[Life]:
    first = [
        Life.SIDECAR if c.restart_policy == "Always" else Life.INIT
        for c in pod.spec.init_containers
    ]
    return first + [Life.MAIN] * len(pod.spec.containers)


def read_containers(pod: Pod) -> tuple[tuple[Life, Want], ...]:
    """Raises ValueError."""
    wants = [_want(each) for each in pod.spec.init_containers + pod.spec.containers]
    if sum(bool(want.gpus) for want in wants) > MAX_CONTAINERS:
        raise ValueError(f"at most {MAX_CONTAINERS} containers of a pod may ask for GPUs")
    return tuple(zip(lives(pod), wants, strict=True))


def read_wants(pod: Pod) -> Wants:
    """Raises ValueError."""
    notes, containers = pod.metadata.annotations, read_containers(pod)
    if not any(want.gpus for _, want in containers):
        return Wants()
    modes = _among(notes, _MODE, (*MODES, MIG))
    if modes == {MIG}:
        raise ValueError(f"annotation {_MODE} asks for MIG, which Corral does not support")
    policy = _among(notes, _GPU_POLICY, ("binpack", "spread", "mutex", "numa", "topology-aware"))
    node_policy = _among(notes, _NODE_POLICY, ("binpack", "spread"))
    numa = truth(trimmed(notes.get(_NUMA_BIND, "")) or "false")
    if numa is None:
        raise ValueError(f"annotation {_NUMA_BIND} must be true or false")
    models, not_models, ids, not_ids = (words(notes.get(f"nvidia.com/{k}", "")) for k in _LISTS)
    choice = Choice(models, not_models, ids, not_ids, modes, numa, "mutex" in policy)
    spread = "spread" in policy and "binpack" not in policy
    return Wants(containers, choice, spread, min(node_policy, default=""))


def is_alone(pod: Pod) -> bool:
    return "mutex" in words(pod.metadata.annotations.get(_GPU_POLICY, ""))


@lru_cache(maxsize=4096)
def totals(containers: tuple[tuple[Life, Want], ...]) -> Counter[str]:
    """Over all its GPUs. A container states what it wants of each. Do not change it."""
    return at_once(
        [
            (life, Counter({MEMORY: n * memory_mib, PERCENT: n * percent, CORES: n * cores}))
            for life, (n, memory_mib, percent, cores) in containers
        ]
    )


def at_once(uses: list[tuple[Life, Counter[str]]]) -> Counter[str]:
    """The most that is in use at any time, by Kubernetes' rule for a pod's requests."""
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for life, use in uses:
        if life is Life.INIT:
            peak |= running + use
        else:
            running += use
    return running | peak


def _want(container: Container) -> Want:
    requests = container.resources.requests if container.resources else {}
    asked = tuple([pair for pair in requests.items() if pair[0] in RESOURCES])
    try:
        return _read_want(asked)
    except ValueError as error:
        raise ValueError(f"container {container.name} {error}") from None


@lru_cache(maxsize=4096)
def _read_want(asked: tuple[tuple[str, Quantity], ...]) -> Want:
    requests = dict(asked)

    def number(name: str, most: int, unit: str) -> int:
        value = math.ceil(parse_quantity(requests[name])) if name in requests else 0
        if not 0 <= value <= most:
            raise ValueError(
                f"asks for {requests[name]} of {name}, which must be {unit} from 0 to {most}"
            )
        return value

    count = number(GPU, MAX_GPUS, "a number")
    memory_mib = number(MEMORY, MAX_NUMBER, "a plain number of MiB")
    percent = number(PERCENT, 100, "a percentage")
    cores = min(number(CORES, MAX_NUMBER, "a percentage"), 100)
    if GPU not in requests and (memory_mib or percent or cores):
        # The kubelet would never call the plugin for it.
        raise ValueError(f"asks for part of a GPU, so it needs {GPU} too")
    if not count:
        return Want()
    percent = 0 if memory_mib else percent or 100
    if CORES not in requests and percent == 100:
        cores = 100
    return Want(count, memory_mib, percent, cores)


def _among(annotations: Mapping[str, str], key: str, legal: tuple[str, ...]) -> frozenset[str]:
    found = words(annotations.get(key, ""))
    if unknown := found.difference(legal):
        raise ValueError(
            f"annotation {key} has {min(unknown)[:80]!r}, not one of {', '.join(legal)}"
        )
    return found
