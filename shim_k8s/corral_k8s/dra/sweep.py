"""Having nodes described again, when something about the devices that they reach has changed."""

import asyncio
from collections.abc import Iterable, Iterator

from corral_k8s.cluster import Cluster
from corral_k8s.dra.pools import Reach

NODES_PER_TURN = 32
TURN_EVERY_S = 0.05


class Sweep:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due: set[Reach] = set()
        self._behind: list[str] = []
        self._timer: asyncio.TimerHandle | None = None

    def now(self, reaches: Iterable[Reach]) -> None:
        for name in self._nodes(reaches):
            self._cluster.hardware.touch_node(name)

    def soon(self, reaches: set[Reach]) -> None:
        """Thousands of nodes may reach one device, and must not hold up each pod that takes one.

        A decision for a node that is behind is put right, or refused, before its bind.
        """
        wide = {each for each in reaches if not each.node}
        if len(self._cluster.nodes) <= NODES_PER_TURN:
            wide.clear()
        self.now(reaches - wide)
        self._due |= wide
        self._arm()

    def _arm(self) -> None:
        if self._timer is None and (self._due or self._behind):
            self._timer = asyncio.get_running_loop().call_later(TURN_EVERY_S, self._turn)

    def _turn(self) -> None:
        self._timer = None
        if not self._behind:
            self._behind, self._due = sorted(set(self._nodes(self._due))), set()
        self.now(map(Reach, self._behind[-NODES_PER_TURN:]))
        del self._behind[-NODES_PER_TURN:]
        self._arm()

    def _nodes(self, reaches: Iterable[Reach]) -> Iterator[str]:
        nodes = self._cluster.nodes.values()
        for reach in reaches:
            yield from [reach.node] if reach.node else (n.name for n in nodes if reach.includes(n))
