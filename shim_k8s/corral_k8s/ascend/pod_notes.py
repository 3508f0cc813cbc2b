"""The annotations by which the scheduler and the device plugin tell each other of a pod's chips."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec

from corral_k8s.ascend import names, reports, vnpu
from corral_k8s.ascend.check_code import go_json
from corral_k8s.ascend.host import Holding, Host
from corral_k8s.ascend.reports import Mounted, chip_id
from corral_k8s.ascend.wishes import Wish
from corral_proto import topology
from corral_proto.json_text import decode

Marks = tuple["topology.Mark.ValueType", ...]

_CORES = re.compile(r"(\d{1,3}(?:,\d{1,3})*)(?:-(\w+))?", re.ASCII)
_TOR_STATES = {"1": topology.SHARED, "2": topology.EXCLUSIVE}


class _Base(msgspec.Struct):
    ip: str = msgspec.field(default="", name="IP")
    super_device_id: int = msgspec.field(default=0, name="SuperDeviceID")


class _Device(msgspec.Struct):
    device_id: str
    device_ip: str
    super_device_id: str


class _Instance(msgspec.Struct):
    pod_name: str
    server_id: str
    super_pod_id: int
    devices: list[_Device]


def mounted(annotations: Mapping[str, str], key: str = names.REAL) -> list[Mounted]:
    try:
        return reports.read_mounted(annotations.get(key, ""))
    except ValueError:
        return []


def read_holding(annotations: Mapping[str, str], wish: Wish) -> Holding:
    """Of a bound pod. What is mounted counts for more than what was chosen."""
    real = mounted(annotations)
    chips, template = [each.number for each in real], None
    if wish.chip:
        chips = chips or [each.number for each in mounted(annotations, wish.resource)]
    elif chosen := _CORES.fullmatch(annotations.get(names.CORES, "")):
        chips = chips or [int(each) for each in chosen[1].split(",")]
        template = vnpu.TEMPLATES.get(chosen[2] or "")
    numbers = tuple(dict.fromkeys(each for each in chips if each < names.MAX_CHIPS))
    amount, vgroup = wish.amount if wish.chip else 0, real[0].vgroup if real else None
    if len(numbers) < amount and not real:
        numbers = ()  # The device plugin will not go by it.
    return Holding(numbers, amount, template, vgroup, bound=True, confirmed=bool(real))


def read_marks(annotations: Mapping[str, str]) -> Marks:
    state = _TOR_STATES.get(annotations.get(names.IS_SHARED_TOR, ""))
    degraded = state == topology.SHARED and annotations.get(names.IS_HEALTHY) == "1"
    return () if state is None else (state, topology.DEGRADED) if degraded else (state,)


def of_marks(marks: Marks, tor: str) -> dict[str, str]:
    state = next((text for text, mark in _TOR_STATES.items() if mark in marks), "0")
    found = {names.IS_SHARED_TOR: state, names.IS_HEALTHY: str(int(topology.DEGRADED in marks))}
    return found | ({names.SHARED_TOR_IP: tor} if topology.SHARED in marks else {})


def of_chips(host: Host, pod_name: str, wish: Wish, holding: Holding) -> dict[str, str]:
    if not wish.chip:
        suffix = f"-{holding.template.name}" if holding.template else ""
        return {names.CORES: ",".join(map(str, holding.chips)) + suffix}
    listed = ",".join(chip_id(wish.chip, number) for number in holding.chips)
    found = {wish.resource: listed}
    # The plugin passes over a pod that has the first of these, so it gets both or neither.
    with suppress(ValueError, KeyError):
        configuration = _configuration(host, pod_name, wish.chip, holding.chips)
        found |= {names.REAL: listed, names.CONFIGURATION: configuration}
    return found


def _configuration(host: Host, pod_name: str, chip: str, chips: Sequence[int]) -> str:
    facts, report = host.facts, host.report
    if not (facts and report and len(chips) == facts.allocatable):
        raise ValueError("only for a whole node")
    bases = decode(facts.base_devices, dict[str, _Base])
    if len(bases) != len(chips):
        raise ValueError("some chips are out of use")
    devices = [
        _Device(str(number), base.ip, str(base.super_device_id))
        for number in sorted(chips)
        for base in [bases[chip_id(chip, number)]]
    ]
    return go_json(_Instance(pod_name, facts.address, report.super_pod, devices))
