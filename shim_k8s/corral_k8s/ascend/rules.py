"""Whether a job is valid and, if so, what each of its pods asks of the core."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from corral_k8s.ascend import chips, names, tors, vnpu
from corral_k8s.ascend.chips import A3_CHIPS, in_words
from corral_k8s.ascend.job import IGNORE, JobInfo
from corral_k8s.ascend.settings import PREFIX, AscendSettings, whole_number
from corral_k8s.ascend.tors import TorMap
from corral_k8s.ascend.wishes import Wish
from corral_k8s.predicates.demands import Demands
from corral_k8s.predicates.view import NodeView
from corral_proto import topology
from corral_proto.corral.v1.devices_pb2 import DeviceRequest
from corral_proto.predicates import PASS, Verdict

# What makes a node refuse new pods, as the value of its attribute `names.STATE`.
NOT_READY, UNHEALTHY, SET_APART, UNREPORTED, SUB_HEALTHY = STATES = (
    "not ready",
    "unhealthy",
    "being set apart by NodeD",
    "not in any report of free NPUs",
    "sub-healthy",
)
_HINTS = {UNREPORTED: f" (without ClusterD, set {PREFIX}useClusterInfoManager to false)"}

_LARGE_MODEL, _NORMAL, _NO_TOR = _TOR_CLASSES = "large-model-schema", "normal-schema", "null"
_LEAST_LARGE_MODEL = 4
_910B = "ascend-910b"
_CORE_FAMILIES = {"ascend-310p": names.ASCEND_310P, _910B: names.ASCEND_910}
_MAX_BLOCK = 10**7


class Site(NamedTuple):
    """What the rules need to know of the cluster."""

    settings: AscendSettings
    tor_map: TorMap | None = None
    sizes: frozenset[vnpu.Size] = vnpu.KNOWN_SIZES


class Needs(NamedTuple):
    demands: Demands
    request: DeviceRequest | None = None
    templates: tuple[vnpu.Template | None, ...] = (None,)  # Of each alternative.
    networked: bool = False


class Plan(NamedTuple):
    several: bool = False  # It has more than one pod with NPUs.
    grouping: topology.Topology | None = None  # With no name.
    needs: Mapping[Wish, Needs] = {}


@dataclass(frozen=True, slots=True)
class _Suits:
    tolerated: tuple[str, ...]
    kind: str = ""

    def __call__(self, node: NodeView) -> Verdict:
        labels, state = node.labels, node.labels.get(names.STATE)
        if self.kind in chips.KINDS_910 and labels.get(names.KIND, chips.MODULE) != self.kind:
            return Verdict(f"are not of {names.KIND} {self.kind}")
        duo = self.kind in (chips.CHIP_DUO, chips.DISTRIBUTED_DUO)
        if duo and labels.get(names.CARD_TYPE) != names.DUO_CARD:
            return Verdict(f"lack label {names.CARD_TYPE}={names.DUO_CARD}")
        if state in STATES and state not in self.tolerated:
            return Verdict(f"are {state}{_HINTS.get(state, '')}")
        if self.kind == chips.A3 and names.SUPER_POD not in labels:
            return Verdict("are in no super pod")
        return PASS


def plan_job(site: Site, job: JobInfo, wishes: Mapping[Wish, int], pods: int, whole: bool) -> Plan:
    """For `pods` pods with NPUs, which are all there if it is `whole`. Raises ValueError."""
    if fault := next(filter(None, (wish.fault for wish in wishes)), ""):
        raise ValueError(fault)
    tor_class = job.labels.get(names.TOR_AFFINITY, _NO_TOR)
    _check(f"label {names.TOR_AFFINITY}", tor_class, _TOR_CLASSES)
    users = [wish for wish in wishes if wish.resource]
    a3 = names.SP_BLOCK in job.annotations and any(w.chip == names.ASCEND_910 for w in users)
    grouping = None
    if a3:
        grouping = _super_pods(site.settings, job, wishes, pods, whole)
    elif tor_class != _NO_TOR and users:
        grouping = _tors(site, tor_class, pods)
    tolerated = (SUB_HEALTHY,) if job.sub_health_strategy == IGNORE else ()
    needs = {}
    for wish in users:
        if wish.static:
            _check_static(site.settings, wish)
            needs[wish] = Needs(_demands(_Suits((*tolerated, UNREPORTED))))
        elif not wish.chip:
            request = _cores(_core_family(site.settings, job), wish, site.sizes)
            needs[wish] = Needs(_demands(_Suits(tolerated)), *request)
        else:
            kind = chips.A3 if a3 else _kind(job, wish)
            _check_chips(job, wish, kind, pods)
            # A block's chips reach one another without their ports.
            apart = pods > grouping.chunk if grouping and a3 else pods > 1
            networked = apart and (a3 or chips.KINDS[kind].networked)
            chosen = _chips(kind, wish, pods > 1, networked, a3 or not grouping)
            needs[wish] = Needs(_demands(_Suits(tolerated, kind)), chosen, networked=networked)
    return Plan(pods > 1, grouping, needs)


def _check(what: str, value: str, legal: tuple[str, ...]) -> None:
    if value not in legal:
        found = f"not {value[:80]!r}" if value else "and is missing"
        raise ValueError(f"{what} must be {in_words(legal)}, {found}")


def _kind(job: JobInfo, wish: Wish) -> str:
    if wish.chip == names.ASCEND_910:
        kind = wish.kind or chips.MODULE
        _check(f"node selector {names.KIND}", kind, tuple(chips.KINDS_910))
        return kind
    if wish.chip == names.ASCEND_310P and job.labels.get(names.DUO) != "true":
        return chips.PLAIN_310P
    strategy = job.labels.get(names.STRATEGY_310, "chip")
    _check(f"label {names.STRATEGY_310}", strategy, ("chip", "card"))
    if wish.chip == names.ASCEND_310:
        return chips.CARD_310 if strategy == "card" else chips.CHIP_310
    if strategy == "card":
        return chips.CARD_DUO
    return chips.DISTRIBUTED_DUO if job.labels.get(names.DISTRIBUTED) == "true" else chips.CHIP_DUO


def _check_chips(job: JobInfo, wish: Wish, name: str, pods: int) -> None:
    kind = chips.KINDS[name]
    if kind.is_910b:
        label = job.labels.get(names.RING_CONTROLLER, "")
        _check(f"on {name}, label {names.RING_CONTROLLER}", label, (_910B,))
    if wish.amount not in kind.sizes:
        raise ValueError(
            f"on {name}, a pod can have {in_words(kind.sizes)} of {wish.resource},"
            f" not {wish.amount}"
        )
    distributed = name == chips.CARD_DUO and job.labels.get(names.DISTRIBUTED) == "true"
    if pods > 1 and (kind.one_pod or distributed):
        where = chips.DISTRIBUTED_DUO if distributed else name
        raise ValueError(f"on {where}, a job can have only 1 pod with NPUs")


def _check_static(settings: AscendSettings, wish: Wish) -> None:
    if not settings.static_vnpu:
        raise ValueError(
            f"{wish.resource} needs the setting {PREFIX}presetVirtualDevice to be true;"
            f" as it is false, slices are asked for as {names.CORES}"
        )
    if wish.amount != 1:
        raise ValueError(f"a pod can have only 1 of {wish.resource}, not {wish.amount}")


def _core_family(settings: AscendSettings, job: JobInfo) -> str:
    if settings.static_vnpu:
        raise ValueError(
            f"{names.CORES} needs the setting {PREFIX}presetVirtualDevice to be false;"
            f" as it is true, slices are asked for by name, such as {names.VENDOR}Ascend310P-2c"
        )
    label = job.labels.get(names.RING_CONTROLLER, "")
    if label not in _CORE_FAMILIES:
        _check(f"with {names.CORES}, label {names.RING_CONTROLLER}", label, ("ascend-310P", _910B))
    return _CORE_FAMILIES[label]


def _tors(site: Site, tor_class: str, pods: int) -> topology.Topology:
    if (tor_map := site.tor_map) is None:
        raise ValueError(
            f"label {names.TOR_AFFINITY} needs a valid ConfigMap {names.SYSTEM}/{tors.NAME};"
            f" without one it must be {_NO_TOR}"
        )
    width, spanning = tor_map.width, topology.AT_ANY_COST
    if tor_map.single_layer and pods > width:
        raise ValueError(f"under a single layer of ToRs, a job can have at most {width} NPU pods")
    if tor_map.single_layer:
        spanning = topology.NEVER
    elif tor_class == _LARGE_MODEL:
        fills = pods < min(_LEAST_LARGE_MODEL, width)
        spanning = topology.NEVER if fills else topology.BY_THE_RULES
    found, order = topology.Topology(levels=[names.TOR]), names.TOR_SLICE
    if site.settings.nslb_version == "2.0" and not tor_map.single_layer:
        shared = site.settings.shared_tors
        sharing = topology.Sharing(width=width, spanning=spanning, shared=shared, order=order)
        found.sharing.CopyFrom(sharing)
    else:
        rows = topology.Rows(width=width, spanning=spanning, slot=names.TOR_SLOT, order=order)
        found.rows.CopyFrom(rows)
    return found


def _super_pods(
    settings: AscendSettings, job: JobInfo, wishes: Mapping[Wish, int], pods: int, whole: bool
) -> topology.Topology:
    text, what = job.annotations[names.SP_BLOCK], f"annotation {names.SP_BLOCK}"
    block, most = whole_number(text, 1, _MAX_BLOCK) or 0, settings.super_pod_size * A3_CHIPS
    if not 0 < block <= most or (block > A3_CHIPS and block % A3_CHIPS):
        raise ValueError(
            f"{what} must be 1 to {A3_CHIPS}, or a multiple of {A3_CHIPS} up to {most},"
            f" not {text[:80]!r}"
        )
    for wish in wishes:
        if wish.resource and wish.chip != names.ASCEND_910:
            raise ValueError(f"with {what}, pods can ask only for {names.VENDOR}{names.ASCEND_910}")
        if pods > 1 and wish.amount != A3_CHIPS and (wish.resource or not wish.directs):
            raise ValueError(
                f"with {what}, each of several pods must have {A3_CHIPS} chips, not {wish.amount};"
                " only one with annotation volcano.sh/task-spec=scheduler may have none"
            )
        if whole and pods == 1 and wish.amount not in (0, block):
            raise ValueError(f"{what} must be {wish.amount}, the chips of the job's only pod")
    if whole and pods > 1 and pods * A3_CHIPS % block:
        raise ValueError(f"the job's {pods * A3_CHIPS} chips must be a multiple of {what}, {block}")
    blocks = topology.Blocks(spares=settings.reserve_nodes)
    nodes = max(1, block // A3_CHIPS)
    return topology.Topology(levels=[names.SUPER_POD], chunk=nodes, blocks=blocks)


@lru_cache(maxsize=256)
def _demands(suits: _Suits) -> Demands:
    return Demands(filters=(suits,))


@lru_cache(maxsize=4096)
def _chips(kind: str, wish: Wish, several: bool, networked: bool, scored: bool) -> DeviceRequest:
    return chips.request_for(
        kind, wish.chip, wish.amount, several=several, networked=networked, scored=scored
    )


@lru_cache(maxsize=4096)
def _cores(
    chip: str, wish: Wish, sizes: frozenset[vnpu.Size]
) -> tuple[DeviceRequest, tuple[vnpu.Template | None, ...]]:
    _check(f"label {names.LEVEL}", wish.level, vnpu.LEVELS)
    _check(f"label {names.DVPP}", wish.dvpp, vnpu.DVPPS)
    return vnpu.request_for(chip, wish.amount, wish.level, wish.dvpp, sizes)
