"""Volumes and predicates fed straight from dicts, with no server."""

import msgspec

from corral_k8s.objects import Node, Pod
from corral_k8s.predicates import Predicates
from corral_k8s.volumes import Volumes, objects

TABLES = {
    "PersistentVolumeClaim": ("claims", objects.Claim),
    "PersistentVolume": ("volumes", objects.PersistentVolume),
    "StorageClass": ("classes", objects.StorageClass),
    "CSINode": ("csi_nodes", objects.CsiNode),
    "CSIDriver": ("drivers", objects.CsiDriver),
    "CSIStorageCapacity": ("capacities", objects.StorageCapacity),
    "VolumeAttachment": ("attachments", objects.VolumeAttachment),
}


class World:
    """An object's UID is its name, unless it has one."""

    def __init__(self, *objects):
        self.volumes = Volumes()
        self.predicates = Predicates(self.volumes)
        self.nodes = set()
        self.pods = {}
        self.put(*objects)

    def put(self, *objects):
        for each in objects:
            name = each["metadata"]["name"]
            each = each | {"metadata": {"uid": name} | each["metadata"]}
            if each["kind"] == "Node":
                self.nodes.add(name)
                self.predicates.set_node(msgspec.convert(each, Node))
            elif each["kind"] == "Pod":
                self.pods[name] = pod = msgspec.convert(each, Pod)
                self.predicates.put_pod(pod, pod.spec.node_name)
            else:
                table, kind = TABLES[each["kind"]]
                getattr(self.volumes.store, table).put(msgspec.convert(each, kind))

    def delete(self, kind, name):
        if kind == "Node":
            self.nodes.discard(name)
            self.predicates.remove_node(name)
        elif kind == "Pod":
            self.pods.pop(name, None)
            self.predicates.remove_pod(name)
        else:
            getattr(self.volumes.store, TABLES[kind][0]).delete(name)

    def fitting(self, pod):
        return {name for name in self.nodes if not self.predicates.refusal(pod, name)}

    def place(self, pod, node):
        """As the shim does. Returns the refusal, if there is one."""
        view = self.predicates.node_view(node)
        refusal = self.predicates.refusal(pod, node) or self.volumes.assume(pod, view)
        if not refusal:
            self.predicates.put_pod(self.pods[pod], node)
        return refusal

    def take_back(self, pod):
        self.volumes.forget(pod)
        self.predicates.put_pod(self.pods[pod], "")

    def news(self):
        """The pods and the nodes that have to be sent to the core again."""
        return self.predicates.take_changed(), self.volumes.take_changed_nodes()
