"""The ConfigMap `vcjob-fault-npu-cm`: the faulty nodes, and the retries that jobs have left."""

import logging

import msgspec

from corral_k8s.ascend import names
from corral_k8s.ascend.check_code import go_json
from corral_k8s.ascend.reports import DeviceReport
from corral_k8s.typed_text import trimmed
from corral_proto.json_text import decode

log = logging.getLogger(__name__)

NAMESPACE, NAME = "volcano-system", "vcjob-fault-npu-cm"
_NODES, _RETRIES = "fault-node", "remain-retry-times"
_NETWORK_UNHEALTHY = "CardNetworkUnhealthy"
_MOST_NODE_BYTES = 800 << 10


class _ChipFault(msgspec.Struct):
    """In another order than the device plugin's."""

    fault_type: str
    npu_name: str
    fault_level: str
    fault_handling: str
    large_model_fault_level: str
    fault_code: str


class _Node(msgspec.Struct, rename="pascal"):
    fault_device_list: list[_ChipFault]
    node_name: str
    unhealthy: list[str] | None = msgspec.field(name="UnhealthyNPU")
    network_unhealthy: list[str] | None = msgspec.field(name="NetworkUnhealthyNPU")
    noded: bool = msgspec.field(name="NodeDEnable")
    node_health_state: str
    update_time: int


class Retries(msgspec.Struct):
    owner: str = msgspec.field(name="UUID")
    left: int = msgspec.field(name="Times")


class Ledger:
    def __init__(self) -> None:
        self.nodes: dict[str, _Node] = {}
        self.retries: dict[str, Retries] = {}  # By "namespace/podgroup".
        self.inherited: dict[str, Retries] = {}  # Perhaps from Volcano's own scheduler.

    def load(self, data: dict[str, str]) -> None:
        try:
            self.inherited = decode(trimmed(data.get(_RETRIES, "")) or "{}", dict[str, Retries])
        except ValueError as error:
            log.warning("%s of ConfigMap %s/%s is ignored: %s", _RETRIES, NAMESPACE, NAME, error)

    def put_node(
        self, name: str, report: DeviceReport | None, *, failed: bool, noded: bool, now_s: float
    ) -> None:
        report = report or DeviceReport("")
        if not (failed or report.unhealthy or report.network_unhealthy):
            self.nodes.pop(name, None)
            return
        card = names.CARD_UNHEALTHY if report.unhealthy else _NETWORK_UNHEALTHY
        old = self.nodes.get(name)
        node = self.nodes[name] = _Node(
            [_ChipFault(**msgspec.structs.asdict(fault)) for fault in report.faults],
            name,
            report.ids(report.unhealthy) or None,
            report.ids(report.network_unhealthy) or None,
            noded,
            names.NODE_UNHEALTHY if failed else card,
            old.update_time if old else 0,
        )
        if node != old:
            node.update_time = int(now_s)

    def render(self) -> dict[str, str]:
        nodes = [self.nodes[name] for name in sorted(self.nodes)]
        if len(go_json(nodes)) > _MOST_NODE_BYTES:
            nodes = [msgspec.structs.replace(each, fault_device_list=[]) for each in nodes]
        while len(text := go_json(nodes)) > _MOST_NODE_BYTES:
            del nodes[len(nodes) * 9 // 10 :]
        return {
            _NODES: text if nodes else "",
            _RETRIES: go_json(self.retries) if self.retries else "",
        }
