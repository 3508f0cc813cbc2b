"""What the API server's objects say at one moment. Nothing here comes from Corral's code."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import yaml

from tests.k8s.dra.builders import GPUS, devices_of
from tests.k8s.gpu_sharing.hami import ALLOCATED, REGISTER
from tests.k8s.shim.batch import is_placeholder
from tests.k8s.shim.world import Y

POOL = "example.com/pool"
EPOCH = "corral.io/epoch"
GROUP = "scheduling.k8s.io/group-name"


class Change(NamedTuple):
    revision: int  # etcd's, which orders the changes of all kinds.
    seen_s: float
    kind: str
    item: dict
    deleted: bool = False


def milli(text):
    return int(text[:-1]) if text.endswith("m") else 1000 * int(text)


@dataclass(eq=False)
class Pod:
    name: str
    node: str
    pool: str
    queue: str
    job: str
    priority: int
    cpu: int
    phase: str
    leaving: bool
    disrupted: bool
    placeholder: bool
    epoch: int
    claims: list
    volumes: list
    gpu_mib: int
    held: list  # A placeholder's devices.
    raw: dict

    @classmethod
    def read(cls, raw):
        meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        labels, notes = meta.get("labels", {}), meta.get("annotations", {})
        requests = spec["containers"][0]["resources"]["requests"]
        conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
        return cls(
            name=meta["name"],
            node=spec.get("nodeName", ""),
            pool=spec.get("nodeSelector", {}).get(POOL, ""),
            queue=labels.get(Y + "queue", "").removeprefix("root."),
            job=labels.get(Y + "app-id", ""),
            priority=spec.get("priority", 0),
            cpu=milli(requests["cpu"]),
            phase=status.get("phase", "Pending"),
            leaving="deletionTimestamp" in meta,
            disrupted=conditions.get("DisruptionTarget") == "True",
            placeholder="annotations" in meta and is_placeholder(raw),
            epoch=int(notes.get(EPOCH, 0)),
            claims=[each["resourceClaimName"] for each in spec.get("resourceClaims", ())],
            volumes=[
                each["persistentVolumeClaim"]["claimName"] for each in spec.get("volumes", ())
            ],
            gpu_mib=int(requests.get("nvidia.com/gpumem", "0").replace("k", "000")),
            held=list(filter(None, notes.get("corral.io/held-devices", "").split(","))),
            raw=raw,
        )

    @property
    def notes(self):
        return self.raw["metadata"].get("annotations", {})

    @property
    def ended(self):
        return self.phase in ("Succeeded", "Failed")

    @property
    def holds_room(self):
        return bool(self.node) and not self.ended

    @property
    def waits(self):
        return not (self.node or self.ended or self.leaving)

    @property
    def charge(self):
        """Against its queue."""
        return Counter({"vcore": self.cpu, GPUS: len(self.claims) + len(self.held)})

    @property
    def share(self):
        """Its GPU and the memory that it has there, if it has been given a part of one."""
        if ALLOCATED not in self.notes:
            return None
        id, _, mib, *_ = self.notes[ALLOCATED].split(",")
        return id, int(mib)


class Queue(NamedTuple):
    most: dict
    holds_room: bool


@dataclass
class Facts:
    objects: dict = field(default_factory=lambda: defaultdict(dict))  # By kind, and then by name.
    pods: dict = field(default_factory=dict)  # Corral's.
    queues: dict = field(default_factory=dict)
    mend_s: float = 0

    def apply(self, change):
        name, item = change.item["metadata"]["name"], change.item
        if change.deleted:
            self.objects[change.kind].pop(name, None)
            if change.kind == "pods":
                self.pods.pop(name, None)
            return
        self.objects[change.kind][name] = item
        if change.kind == "pods" and item["spec"]["schedulerName"] == "corral":
            self.pods[name] = Pod.read(item)
        elif (change.kind, name) == ("configmaps", "yunikorn-configs"):
            self._read_queues(item["data"]["queues.yaml"])

    def _read_queues(self, text):
        (root,) = yaml.safe_load(text)["partitions"][0]["queues"]
        self.mend_s = int(root["properties"]["corral.gang.mend.timeout"].removesuffix("s"))
        for leaf in root["queues"]:
            most = leaf["resources"].get("max", {})
            most = {k: milli(str(v)) if k == "vcore" else int(v) for k, v in most.items()}
            holds_room = leaf["properties"].get("corral.reservation.jobs") != "0"
            self.queues[leaf["name"]] = Queue(most, holds_room)

    @property
    def epoch(self):
        """That of the latest leader."""
        lease = self.objects["leases"].get("corral")
        return int(lease["metadata"]["annotations"][EPOCH]) if lease else 0

    def placed(self):
        return [pod for pod in self.pods.values() if pod.holds_room]

    def jobs(self):
        """The real pods of each."""
        found = defaultdict(list)
        for pod in self.pods.values():
            if not pod.placeholder:
                found[pod.job].append(pod)
        return found

    def minimum(self, pod):
        if group := self.objects["podgroups"].get(pod.notes.get(GROUP)):
            return group["spec"]["minMember"]
        groups = json.loads(pod.notes.get(Y + "task-groups", "[]"))
        return sum(each["minMember"] for each in groups) or 1

    def present(self, members):
        """How many count towards their gang's minimum."""
        return sum(p.phase == "Succeeded" or (p.holds_room and not p.leaving) for p in members)

    def nodes(self, pool):
        nodes = self.objects["nodes"].items()
        return [name for name, node in nodes if node["metadata"]["labels"][POOL] == pool]

    def cpu_of(self, node):
        return milli(self.objects["nodes"][node]["status"]["allocatable"]["cpu"])

    def gpus_of(self, node):
        """The memory of each that can be shared."""
        text = self.objects["nodes"][node]["metadata"].get("annotations", {}).get(REGISTER, "[]")
        return {each["id"]: each["devmem"] for each in json.loads(text)}

    def devices_on(self, node):
        slices = [each["spec"] for each in self.objects["resourceslices"].values()]
        return [
            f"{each['pool']['name']}/{device['name']}"
            for each in slices
            if each["nodeName"] == node
            for device in each["devices"]
        ]

    def devices_of(self, pod):
        claims = (self.objects["resourceclaims"].get(name) for name in pod.claims)
        given = [id for claim in claims if claim for id in devices_of(claim)]
        return given + [id.partition("/")[2] for id in pod.held]

    def volumes(self):
        """The node of each, and the claim that it is kept for, or ""."""
        for volume in self.objects["persistentvolumes"].values():
            spec = volume["spec"]
            (term,) = spec["nodeAffinity"]["required"]["nodeSelectorTerms"]
            yield term["matchExpressions"][0]["values"][0], spec.get("claimRef", {}).get("name", "")
