"""What the device plugin, NodeD and ClusterD say of a node. Each reader raises ValueError."""

import re
from typing import Annotated, NamedTuple

import msgspec

from corral_k8s.ascend import names
from corral_k8s.ascend.check_code import check_code
from corral_proto.json_text import decode

UNHEALTHY, PRE_SEPARATE, SUB_HEALTHY = "UnHealthy", "PreSeparate", "SubHealthy"

_CHIP = re.compile(r"(Ascend[0-9A-Z]+)-(\d{1,3})", re.ASCII)
# Type, id of the vNPU, chip and, on a 310P, vGroup.
_SLICE = re.compile(r"(Ascend[0-9A-Z]+)-\d+c[.\w]*-\d+-(\d{1,3})(?:_(\d{1,3}))?", re.ASCII)


class ChipFault(msgspec.Struct, frozen=True):
    fault_type: str = ""
    npu_name: str = ""
    large_model_fault_level: str = ""
    fault_level: str = ""
    fault_handling: str = ""
    fault_code: str = ""


class DeviceReport(NamedTuple):
    """Chips go by their physical ids."""

    chip: str  # Such as "Ascend910".
    free: tuple[int, ...] = ()  # Healthy and unused, in the plugin's order.
    unhealthy: tuple[int, ...] = ()
    network_unhealthy: tuple[int, ...] = ()
    sub_healthy: tuple[int, ...] = ()
    faults: tuple[ChipFault, ...] = ()
    super_pod: int = -1
    update_time: int = 0

    def ids(self, chips: tuple[int, ...]) -> list[str]:
        return [chip_id(self.chip, number) for number in chips]


class StatusReport(NamedTuple):
    """From NodeD, or of an A3's switch."""

    status: str = ""
    update_time: int = 0


class Mounted(NamedTuple):
    chip: str
    number: int
    sliced: bool = False
    vgroup: int | None = None


class _Go(msgspec.Struct, rename="pascal"):
    """Fields are in the order of upstream's, on which check codes depend."""


_Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]


class _DeviceInfo(_Go):
    device_list: dict[str, str] | None = None
    update_time: _Int64 = 0


class _DeviceEntry(_DeviceInfo):
    super_pod: _Int64 = msgspec.field(default=0, name="SuperPodID")


class _DeviceFile(_Go):
    device_info: _DeviceInfo
    super_pod: _Int64 = msgspec.field(default=0, name="SuperPodID")
    check_code: str = ""


class _FaultyPart(_Go):
    device_type: str = ""
    device_id: _Int64 = 0
    fault_code: list[str] | None = None
    fault_level: str = ""


class _NodeInfo(_Go):
    fault_dev_list: list[_FaultyPart | None] | None = None
    node_status: str = ""


class _NodeFile(_Go):
    node_info: _NodeInfo
    check_code: str = ""


class _Status(_Go):
    node_status: str = ""
    update_time: _Int64 = 0


def chip_id(chip: str, number: int) -> str:
    return f"{chip}-{number}"


def read_devices(text: str) -> DeviceReport:
    """The plugin's DeviceInfoCfg."""
    file = decode(text, _DeviceFile)
    _verify(file.device_info, file.check_code)
    return _device_report(file.device_info, file.super_pod)


def read_device_entry(text: str) -> DeviceReport:
    """One node of ClusterD's."""
    entry = decode(text, _DeviceEntry)
    return _device_report(entry, entry.super_pod)


def read_node(text: str) -> StatusReport:
    """NodeD's NodeInfo."""
    file = decode(text, _NodeFile)
    _verify(file.node_info, file.check_code)
    return StatusReport(file.node_info.node_status)


def read_status(text: str) -> StatusReport:
    """The plugin's SwitchInfoCfg, or one node or switch of ClusterD's."""
    status = decode(text, _Status)
    return StatusReport(status.node_status, status.update_time)


def read_shard(text: str) -> dict[str, str]:
    """Each entry's text, so that a bad one spoils no other."""
    entries = decode(text, dict[str, msgspec.Raw]) if text.strip() not in ("", "null") else {}
    return {name: bytes(raw).decode() for name, raw in entries.items()}


def read_mounted(text: str) -> list[Mounted]:
    """A list such as "Ascend910-0,Ascend910-1" or "Ascend310P-2c-148-3_1"."""
    found = []
    for name in filter(None, map(str.strip, text.split(","))):
        if whole := _CHIP.fullmatch(name):
            found.append(Mounted(whole[1], int(whole[2])))
        elif part := _SLICE.fullmatch(name):
            found.append(Mounted(part[1], int(part[2]), True, int(part[3]) if part[3] else None))
        if not (whole or part) or found[-1].number >= names.MAX_CHIPS:
            example = f"Ascend910-0, with an id below {names.MAX_CHIPS}"
            raise ValueError(f"{name[:64]!r} is not the name of a chip, such as {example}")
    return found


def _verify(value: object, code: str) -> None:
    if code != check_code(value):
        raise ValueError("its CheckCode does not match" if code else "it has no CheckCode")


def _device_report(info: _DeviceInfo, super_pod: int) -> DeviceReport:
    lists = info.device_list or {}
    present = [each for each in names.CHIPS if names.VENDOR + each in lists]
    if not present:
        keys = ", ".join(names.VENDOR + each for each in names.CHIPS)
        raise ValueError(f"its DeviceList has none of {keys}")
    chip = next((each for each in present if lists[names.VENDOR + each]), present[0])

    def numbers(text: str, slices: bool = True) -> tuple[int, ...]:
        found = [each for each in read_mounted(text) if slices or not each.sliced]
        return tuple(dict.fromkeys(each.number for each in found if each.chip == chip))

    def listed(suffix: str) -> str:
        return lists.get(names.VENDOR + chip + suffix, "")

    try:
        faults = decode(listed("-Fault") or "[]", tuple[ChipFault, ...] | None) or ()  # type: ignore[arg-type]
    except ValueError as error:
        raise ValueError(f"its {chip}-Fault is no list of faults: {error}") from None
    mild = [each.npu_name for each in faults if _level(each) == names.SUB_HEALTH]
    return DeviceReport(
        chip,
        numbers(listed(""), slices=False),
        numbers(listed("-Unhealthy")),
        numbers(listed("-NetworkUnhealthy")),
        numbers(",".join(mild)),
        faults,
        super_pod,
        info.update_time,
    )


def _level(fault: ChipFault) -> str:
    return fault.fault_handling or fault.fault_level
