"""The nodes and pods of each workload."""

from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

NAMES = ("plain", "constrained", "restart")
SCHEDULER_NAME = "corral"
ZONES = 5
NODE_MILLICPU, NODE_PODS = 32_000, 110
PENDING_MILLICPU, RUNNING_MILLICPU = 100, 1000
RUNNING_PER_NODE = 28
_SINCE = "2025-01-01T00:00:00Z"


@dataclass(frozen=True)
class Workload:
    name: str
    nodes: int
    pending: int
    running: int
    per_application: int

    @property
    def constrained(self) -> bool:
        return self.name == "constrained"


def workload(name: str, scale: float) -> Workload:
    nodes = ZONES * round(1000 * scale)
    per_application = min(100, nodes)  # Anti-affinity needs a node for each.
    if name == "restart":
        return Workload(name, nodes, per_application, RUNNING_PER_NODE * nodes, per_application)
    return Workload(name, nodes, nodes, 0, per_application)


def named(kind: str, index: int) -> str:
    """All of one length, which copying stored objects depends on."""
    return f"{kind}-{index:08}"


def index_of(name: str) -> int:
    return int(name.rpartition("-")[2])


def pending_pod(constrained: bool) -> Json:
    labels = {"applicationId": named("new", 0)}
    requests = {"cpu": f"{PENDING_MILLICPU}m", "memory": "64Mi"}
    spec: Json = {
        "schedulerName": SCHEDULER_NAME,
        "containers": [{"name": "main", "image": "none", "resources": {"requests": requests}}],
    }
    if constrained:
        peers = {"labelSelector": {"matchLabels": labels}}
        apart = [peers | {"topologyKey": "kubernetes.io/hostname"}]
        spread = {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
        spec["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}
        }
        spec["topologySpreadConstraints"] = [
            peers | spread | {"topologyKey": "topology.kubernetes.io/zone"}
        ]
    return {"metadata": {"name": named("pod", 0), "labels": labels}, "spec": spec}


def running_pod() -> tuple[Json, Json]:
    """A pod and its status, of the size that real ones have: about 5 KB as JSON."""
    image = "registry.example/team/worker:1.2.3"
    amounts = {"cpu": f"{RUNNING_MILLICPU}m", "memory": "2Gi"}
    token = {"serviceAccountToken": {"path": "token", "expirationSeconds": 3600}}
    container = {
        "name": "main",
        "image": image,
        "args": ["--role=worker", "--config=/etc/worker/config.yaml"],
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(8)],
        "resources": {"requests": amounts, "limits": amounts},
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080}},
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/token"}],
    }
    pod = {
        "metadata": {"name": named("pod", 0), "labels": {"applicationId": named("old", 0)}},
        "spec": {
            "schedulerName": SCHEDULER_NAME,
            "nodeName": named("node", 0),
            "serviceAccountName": "default",
            "containers": [container],
            "volumes": [{"name": "token", "projected": {"sources": [token]}}],
        },
    }
    reached = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
    running = {
        "name": "main",
        "ready": True,
        "image": image,
        "imageID": f"{image}@sha256:{'a' * 64}",
        "containerID": f"containerd://{'b' * 64}",
        "state": {"running": {"startedAt": _SINCE}},
    }
    status = {
        "phase": "Running",
        "startTime": _SINCE,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": _SINCE} for kind in reached
        ],
        "containerStatuses": [running],
    }
    return pod, status
