"""A stand-in for what Cluster Autoscaler and Karpenter have in common, with one pool of nodes.

It knows only what the API server does, so it cannot see the core's holds. It is hastier than
either: it buys on every change of a pod, so a mark that was wrong for a moment costs a node.
"""

from tests.k8s.control_plane import fake_node
from tests.k8s.producers.site import amounts, node_of, reason_of, requested
from tests.k8s.shim.world import NODES

GPU = "nvidia.com/gpu"
STARTING = {"key": "startup-taint.cluster-autoscaler.kubernetes.io/driver", "effect": "NoSchedule"}


class Autoscaler:
    def __init__(self, site, size, others=()):
        """`size` is what a ready node of the pool has. `others` gives the sizes of the rest."""
        self.bought = []  # Every node that was ever ordered.
        self.removed = []
        self._site, self._kube, self._size, self._others = site, site.kube, size, dict(others)
        self._ready = []
        self._unneeded = set()
        site.listeners.append(self._scale_up)
        self._scale_up()

    async def deliver(self):
        """Boots the next node. It registers tainted, and its GPUs come after the taint has gone."""
        await self._site.until(self._upcoming)
        name = self._upcoming()[0]
        node = fake_node(name) | {"spec": {"taints": [STARTING]}}
        node["status"]["allocatable"] |= {key: self._size[key] for key in self._size.keys() - {GPU}}
        await self._kube.create(NODES, node)
        await self._core_sees(name, lambda seen: True)
        await self._kube.patch(f"{NODES}/{name}", {"spec": {"taints": None}})
        if GPU in self._size:
            gpus = {GPU: self._size[GPU]}
            status = {"status": {"capacity": gpus, "allocatable": gpus}}
            await self._kube.patch(f"{NODES}/{name}/status", status)
            await self._core_sees(name, lambda seen: seen.capacity.get(GPU))
        self._ready.append(name)

    async def scale_down(self):
        """Removes the ready nodes that were empty at the last call too.

        A node is not empty if a pod that waits for a node would fit on it.
        """
        free, _ = self._pack()
        unneeded = {name for name in self._ready if free[name] == amounts(self._size)}
        for name in unneeded & self._unneeded:
            self._ready.remove(name)
            self.removed.append(name)
            await self._kube.delete(f"{NODES}/{name}")
        self._unneeded = unneeded

    def _upcoming(self):
        return [name for name in self.bought if name not in self._ready + self.removed]

    def _scale_up(self):
        while any(request <= amounts(self._size) for request in self._pack()[1]):
            self.bought.append(f"bought-{len(self.bought)}")

    def _pack(self):
        """Each node's free room with the marked pods packed in, and the requests that found none.

        A node that is on order or starting counts as what it will be.
        """
        sizes = self._others | dict.fromkeys(self._ready + self._upcoming(), self._size)
        free = {name: amounts(size) for name, size in sizes.items()}
        marked, left = [], []
        for pod in self._site.pods.values():
            if node := node_of(pod) or pod["status"].get("nominatedNodeName"):
                free[node] -= requested(pod)
            elif reason_of(pod) == "Unschedulable" and "deletionTimestamp" not in pod["metadata"]:
                marked.append(requested(pod))
        for request in marked:
            if node := next((name for name in free if request <= free[name]), None):
                free[node] -= request
            else:
                left.append(request)
        return free, left

    async def _core_sees(self, name, condition):
        """Real stages are seconds or minutes apart, so the core decides between any two."""

        async def seen():
            nodes = await self._site.core_nodes()
            return name in nodes and condition(nodes[name])

        await self._site.until(seen)
