"""Builders for Ascend's nodes, jobs and ConfigMaps, and a stand-in for its device plugin."""

import asyncio
import hashlib
import json
from contextlib import asynccontextmanager, suppress
from itertools import count

from corral_k8s.api import ApiError
from tests.k8s.control_plane import fake_node
from tests.k8s.shim.world import PODS, pod

A910, A310, A310P = (f"huawei.com/Ascend{each}" for each in ("910", "310", "310P"))
CORES, REAL = "huawei.com/npu-core", "huawei.com/AscendReal"
CONFIGURATION = "ascend.kubectl.kubernetes.io/ascend-910-configuration"
TIME, RANK, NEVER = "predicate-time", "hccl/rankIndex", str(2**64 - 1)
PER_NODE = {"ascend.useClusterInfoManager": "false"}
B = {"ring-controller.atlas": "ascend-910b"}

_times = count(1_700_000_000)


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def coded(key, inner, **rest):
    code = hashlib.sha256(compact(inner).encode()).hexdigest()
    return compact({key: inner, **rest, "CheckCode": code})


def listed(resource, numbers):
    return ",".join(f"{resource.partition('/')[2]}-{number}" for number in numbers)


def config_map(namespace, name, **data):
    return {"metadata": {"namespace": namespace, "name": name}, "data": data}


def npu_node(name, chips=8, kind="", resource=A910, address="", labels=None, base=False):
    node = fake_node(name)
    meta, status = node["metadata"], node["status"]
    meta["labels"] |= ({"accelerator-type": kind} if kind else {}) | (labels or {})
    status["allocatable"][resource] = str(chips)
    status["addresses"] = [{"type": "InternalIP", "address": address}] if address else []
    if base:
        infos = {f"Ascend910-{n}": {"IP": f"10.9.0.{n}", "SuperDeviceID": 7} for n in range(chips)}
        meta["annotations"] = {"baseDeviceInfos": compact(infos)}
    return node


def sliced_node(name, chips=1, cores=8, chip="Ascend310P", model=""):
    labels = {"accelerator": f"huawei-{chip}", "servertype": f"{chip}-{cores}"}
    labels |= {"node.kubernetes.io/npu.chip.name": model} if model else {}
    return npu_node(name, chips * cores, resource=CORES, labels=labels)


def device_info(free, resource=A910, unhealthy=(), network=(), sub_healthy=(), time=None):
    faults = [
        {"fault_type": "CardUnhealthy", "npu_name": listed(resource, [n]), "fault_handling": level}
        for numbers, level in ((unhealthy, "SeparateNPU"), (sub_healthy, "SubHealthFault"))
        for n in numbers
    ]
    lists = {
        resource: listed(resource, free),
        f"{resource}-Fault": compact(faults),
        f"{resource}-NetworkUnhealthy": listed(resource, network),
        f"{resource}-Unhealthy": listed(resource, unhealthy),
    }
    return {"DeviceList": lists, "UpdateTime": time or next(_times)}


def report(node, free, resource=A910, super_pod=-2, switch="", **options):
    """The device plugin's ConfigMap."""
    info = device_info(free, resource, **options)
    data = {"DeviceInfoCfg": coded("DeviceInfo", info, SuperPodID=super_pod, ServerIndex=-2)}
    if switch:
        data["SwitchInfoCfg"] = compact({"UpdateTime": next(_times), "NodeStatus": switch})
    return config_map("kube-system", f"mindx-dl-deviceinfo-{node}", **data)


def noded(node, status):
    info = coded("NodeInfo", {"FaultDevList": [], "NodeStatus": status})
    return config_map("mindx-dl", f"mindx-dl-nodeinfo-{node}", NodeInfo=info)


def shard(topic, index, **entries):
    """ClusterD's."""
    name = f"cluster-info-{topic}-{index}"
    text = compact({f"mindx-dl-{topic}info-{node}": each for node, each in entries.items()})
    return config_map("mindx-dl", name, **{name: text if entries else ""})


def address_of(tor, slot):
    return f"10.0.{tor}.{slot + 1}"


def tor_map(tors, width=4, **more):
    servers = [
        {
            "tor_id": tor,
            "tor_ip": address_of(tor, 253),
            "server": [{"server_ip": address_of(tor, n), "slice_id": n} for n in range(width)],
        }
        for tor in range(tors)
    ]
    info = compact({"version": "1.0", "tor_count": width, "server_list": servers})
    return config_map("kube-system", "basic-tor-node-cm", tor_info=info, **more)


def npu_pod(name, chips=1, resource=A910, kind="", labels=None, annotations=None, **spec):
    made = pod(name, labels=dict(labels or {}), annotations=dict(annotations or {}), **spec)
    resources = made["spec"]["containers"][0]["resources"]
    if chips:
        resources["requests"][resource] = str(chips)
        resources["limits"] = {resource: str(chips)}
    if kind:
        made["spec"]["nodeSelector"] = {"accelerator-type": kind}
    return made


def npu_job(name, pods, chips=8, **options):
    """The pods of a PodGroup, with the ranks that the operator gives."""
    return [
        npu_pod(
            f"{name}-{rank}",
            chips,
            annotations={"scheduling.k8s.io/group-name": name, RANK: str(rank)},
            **options,
        )
        for rank in range(pods)
    ]


def chips_of(each):
    """The ids that the scheduler chose, or for a slice its annotation."""
    notes = each["metadata"].get("annotations", {})
    if text := notes.get(A910) or notes.get(A310) or notes.get(A310P):
        return [int(name.rpartition("-")[2]) for name in text.split(",")]
    return notes.get(CORES)


async def apply(kube, *config_maps):
    for each in config_maps:
        namespace, name = each["metadata"]["namespace"], each["metadata"]["name"]
        if not await kube.get(f"/api/v1/namespaces/{namespace}"):
            await kube.create("/api/v1/namespaces", {"metadata": {"name": namespace}})
        collection = f"/api/v1/namespaces/{namespace}/configmaps"
        if await kube.get(f"{collection}/{name}"):
            await kube.client.request("PUT", f"{collection}/{name}", each)
        else:
            await kube.create(collection, each)


class Plugin:
    """Mounts the chips of one node's pods, the earliest predicate-time first, and says so."""

    def __init__(self, kube, node, chips=8, resource=A910, **options):
        self.kube, self.node, self.chips, self.resource = kube, node, range(chips), resource
        self.options = options  # Those of `report`, which a test may change.
        self.mounted = {}  # By pod, in the order of mounting.
        self._said = None

    async def look(self):
        pods = await self.kube.list(PODS, fieldSelector=f"spec.nodeName={self.node}")
        pods = [each for each in pods if each["status"]["phase"] in ("Pending", "Running")]
        self.mounted = {
            name: chips
            for name, chips in self.mounted.items()
            if name in {each["metadata"]["name"] for each in pods}
        }
        new = [p for p in pods if p["metadata"].get("annotations", {}).get(TIME, NEVER) != NEVER]
        for each in sorted(new, key=lambda each: int(each["metadata"]["annotations"][TIME])):
            await self._mount(each)
        used = {n for chips in self.mounted.values() for n in chips}
        free = [n for n in self.chips if n not in {*used, *self.options.get("unhealthy", ())}]
        if self._said != (free, self.options):
            await apply(self.kube, report(self.node, free, self.resource, **self.options))
            self._said = free, dict(self.options)

    async def _mount(self, each):
        name, chips, template = each["metadata"]["name"], chips_of(each), ""
        if isinstance(chips, str):
            ids, _, template = chips.partition("-")
            chips = [int(n) for n in ids.split(",")]
        real = listed(self.resource, chips)
        if template:
            real = real.replace("-", f"-{int(template[3:5])}c-100-") + f"_{len(self.mounted) % 4}"
        else:
            assert not {n for held in self.mounted.values() for n in held} & set(chips), name
        with suppress(ApiError):  # It has been deleted.
            notes = {TIME: NEVER, REAL: real}
            await self.kube.patch(f"{PODS}/{name}", {"metadata": {"annotations": notes}})
            self.mounted[name] = chips

    @asynccontextmanager
    async def running(self):
        async def run():
            while True:
                await self.look()
                await asyncio.sleep(0.05)

        await self.look()
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(run())
            yield self
            task.cancel()
