"""Each node's GPUs, who holds what of them, and how the core is to see them."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from corral_k8s.cluster import Cluster
from corral_k8s.events import Subject
from corral_k8s.gpu_sharing.grants import Shares, capacity_of
from corral_k8s.gpu_sharing.register import CORDON, MODES, REGISTER, Gpu, read_register, words
from corral_k8s.gpu_sharing.wants import CORES, GPU, MEMORY, PERCENT
from corral_k8s.hardware.family import Fault, Offer
from corral_k8s.objects import Node
from corral_k8s.quantities import allocatable
from corral_k8s.records import PodRecord
from corral_proto import devices

SHARING = "corral.io/shares-gpus"  # An attribute of the nodes that have the plugin.
SHARED = "hami"
NUMA = "numa"
# A node without devices fits no request. So where the kubelet chooses the GPUs, one device stands
# for them all. This is its id, its tag and its only part.
PLAIN = "gpus"

Kind = tuple[str, str]  # A model and a mode.


def kind_tag(kind: Kind) -> str:
    model, mode = kind
    return f"model={model}" if mode == MODES[0] else f"model={model},mode={mode}"


def list_tag(ids: frozenset[str]) -> str:
    return "list=" + hashlib.sha256(",".join(sorted(ids)).encode()).hexdigest()[:16]


@dataclass(slots=True, eq=False)
class Host:
    """A node that has GPUs, or pods that say so."""

    register: str | None = None  # The annotation's text. None without the plugin.
    gpus: dict[str, Gpu] = field(default_factory=dict)
    cordoned: frozenset[str] = frozenset()
    plain_gpus: int = 0
    holders: dict[PodRecord, Shares] = field(default_factory=dict)  # Empty if a pod does not say.

    @property
    def shared(self) -> bool:
        return self.register is not None

    @property
    def obscured(self) -> bool:
        """Some pod uses GPUs here, and any of them might be its own."""
        return not all(self.holders.values())

    def refusal(self, shares: Shares, holder: PodRecord) -> str:
        """Why these shares cannot be had, beside those of all the other holders."""
        others = [each for key, each in self.holders.items() if key is not holder]
        if not all(others):
            return "a pod there does not say which GPUs it uses"
        for id, share in shares.items():
            gpu = self.gpus.get(id)
            if gpu is None or not gpu.healthy or id.lower() in self.cordoned:
                return f"{id} is gone, unhealthy or cordoned"
            for part, most in capacity_of(gpu).items():
                if share[part] + sum(each[id][part] for each in others if id in each) > most:
                    return f"{id} has too little of its {part} left"
        return ""

    def describe(self, offer: Offer, list_tags: Mapping[str, set[str]]) -> None:
        if not self.shared:
            if count := self.plain_gpus:
                offer.devices.append(
                    devices.Device(id=PLAIN, tags=[PLAIN], capacity={PLAIN: count})
                )
                offer.capacity |= {PERCENT: 100 * count, CORES: 100 * count}
            return
        offer.attributes[SHARING] = "true"
        gpus, obscured = self.gpus.values(), self.obscured
        for gpu in gpus:
            id = gpu.id.lower()
            tags = [SHARED, kind_tag((gpu.model, gpu.mode)), *sorted(list_tags.get(id, ()))]
            device = devices.Device(
                id=gpu.id, capacity=capacity_of(gpu), tags=tags, groups={NUMA: str(gpu.numa)}
            )
            if not gpu.healthy:
                device.state = devices.Device.UNHEALTHY
                offer.faults.append(Fault("GpuUnhealthy", gpu.id))
            elif obscured or id in self.cordoned:
                device.state = devices.Device.TAKEN
            offer.devices.append(device)
        offer.capacity |= {
            MEMORY: sum(gpu.memory_mib for gpu in gpus),
            PERCENT: 100 * len(gpus),
            CORES: sum(gpu.cores for gpu in gpus),
        }


class Inventory:
    def __init__(self, cluster: Cluster) -> None:
        self.hosts: dict[str, Host] = {}
        self.kinds: frozenset[Kind] = frozenset()  # All that have been seen.
        # A tag for every id would make all nodes differ, so that the core could share no work.
        # So a GPU has one only for each list of a waiting pod that it is on.
        self.list_tags: dict[str, set[str]] = {}  # By id, in lower case.
        self._lists: Counter[frozenset[str]] = Counter()
        self._node_of: dict[str, str] = {}  # Likewise.
        self._cluster = cluster

    def host(self, name: str) -> Host:
        return self.hosts.get(name) or self.hosts.setdefault(name, Host())

    def put_node(self, node: Node) -> None:
        meta = node.metadata
        text, cordoned = meta.annotations.get(REGISTER), words(meta.annotations.get(CORDON, ""))
        count = allocatable(node).get(GPU, 0) if text is None else 0
        if text is None and not count and meta.name not in self.hosts:
            return
        host = self.host(meta.name)
        if (text, count, cordoned) == (host.register, host.plain_gpus, host.cordoned):
            return
        if text != host.register:
            try:
                self._register(meta.name, host, text)
            except ValueError as error:
                note = f"annotation {REGISTER} is ignored, and the GPUs stay as they were: {error}"
                subject = Subject("Node", "", meta.name, meta.uid)
                self._cluster.events.post(subject, "InvalidGpus", note, warning=True)
        host.plain_gpus, host.cordoned = count, cordoned
        self._cluster.hardware.touch_node(meta.name)

    def remove_node(self, name: str) -> None:
        if host := self.hosts.get(name):
            self._register(name, host, None)
            host.plain_gpus = 0
            if not host.holders:
                del self.hosts[name]

    def hold(self, record: PodRecord, name: str, shares: Shares) -> None:
        host = self.host(name)
        host.holders[record] = shares
        if host.shared and not shares:
            self._cluster.hardware.touch_node(name)

    def release(self, record: PodRecord, name: str) -> None:
        host = self.hosts[name]
        if not host.holders.pop(record) and host.shared:
            self._cluster.hardware.touch_node(name)
        if not (host.holders or host.shared or host.plain_gpus):
            del self.hosts[name]

    def count_list(self, ids: frozenset[str], sign: int) -> None:
        """One more waiting pod names these ids, or one fewer."""
        self._lists[ids] += sign
        if self._lists[ids] != (sign > 0):
            return
        tag = list_tag(ids)
        for id in ids:
            if tags := self.list_tags.pop(id, set()) ^ {tag}:
                self.list_tags[id] = tags
            if name := self._node_of.get(id):
                self._cluster.hardware.touch_node(name)
        if sign < 0:
            del self._lists[ids]

    def _register(self, name: str, host: Host, text: str | None) -> None:
        """Raises ValueError, after which the GPUs are as they were."""
        if host.shared != (text is not None):
            for record in host.holders:
                self._cluster.touch(record)  # Its seat is on other devices now.
        host.register = text
        gpus = read_register(text or "")
        for id in host.gpus:
            self._node_of.pop(id.lower(), None)
        host.gpus = gpus
        self._node_of |= {id.lower(): name for id in gpus}
        if new := {(gpu.model, gpu.mode) for gpu in gpus.values()} - self.kinds:
            self.kinds |= new
