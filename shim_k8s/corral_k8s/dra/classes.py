"""DeviceClasses, and telling pods that ask for one as an extended resource that they cannot."""

from corral_k8s.cluster import Cluster
from corral_k8s.dra import quotas
from corral_k8s.dra.objects import ClassSpec, DeviceClass, alpha
from corral_k8s.objects import Pod

_IMPLICIT = "deviceclass.resource.kubernetes.io/"


class Classes:
    def __init__(self, cluster: Cluster) -> None:
        self.specs: dict[str, ClassSpec] = {}
        # What each node offers. A deleted class stays, since pods may still be counted under it.
        self.capacity: dict[str, int] = {}
        self._names: dict[str, str] = {}  # By UID.
        self._resources: dict[str, str] = {}  # The class that each stands for.
        self._on_nodes: dict[str, bool] = {}
        self._cluster = cluster

    def put(self, item: DeviceClass) -> None:
        self._names[item.metadata.uid] = item.metadata.name
        self.specs[item.metadata.name] = item.spec
        self._index()
        if (resource := item.metadata.name + quotas.SUFFIX) not in self.capacity:
            self.capacity[resource] = quotas.PLENTY
            self._cluster.hardware.defer(self._touch_nodes)

    def delete(self, uid: str) -> None:
        self.specs.pop(self._names.pop(uid, ""), None)
        self._index()

    def named(self, pod: Pod) -> list[str]:
        """The resources of a waiting pod that stand for a class."""
        containers = () if pod.spec.node_name else pod.spec.containers + pod.spec.init_containers
        requests = (each.resources.requests for each in containers if each.resources)
        return [name for each in requests for name in each if name in self._resources]

    def obstacle(self, pod: Pod) -> str:
        for name in self.named(pod):
            if name not in self._on_nodes:  # A device plugin may offer the same name.
                nodes = self._cluster.nodes.values()
                self._on_nodes[name] = any(node.capacity.get(name) for node in nodes)
            if not self._on_nodes[name]:
                how = alpha(f"DeviceClass {self._resources[name]} as an extended resource")
                return f"no node has {name}, and so the pod needs {how}"
        return ""

    def forget_nodes(self) -> None:
        self._on_nodes.clear()

    def _touch_nodes(self) -> None:
        for name in self._cluster.nodes:
            self._cluster.hardware.touch_node(name)

    def _index(self) -> None:
        self._resources = {
            resource: name
            for name, spec in self.specs.items()
            for resource in (_IMPLICIT + name, spec.extended_resource_name)
        }
