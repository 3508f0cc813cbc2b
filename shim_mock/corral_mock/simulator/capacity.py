"""What a cluster could hold if it were empty."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from corral_mock.traces.model import MAX_MEMBERS, Job, Node


class Capacity:
    def __init__(self, nodes: Sequence[Node]) -> None:
        kinds = Counter(tuple(node.resources.items()) for node in nodes)
        self.total: Counter[str] = Counter()
        for node in nodes:
            self.total.update(node.resources)
        # For each kind of node: how many there are, and what one of them has.
        self._counts = np.array(list(kinds.values()), dtype=np.int64)
        self._columns = {name: np.zeros(len(kinds), dtype=np.int64) for name in self.total}
        for index, kind in enumerate(kinds):
            for resource, amount in kind:
                self._columns[resource][index] = amount
        self._room: dict[tuple[tuple[str, int], ...], int] = {}

    def why_too_large(self, job: Job) -> str | None:
        """None if the job could run here."""
        shape = tuple(job.resources.items())
        if shape not in self._room:
            self._room[shape] = self._members_fitting(shape)
        room = self._room[shape]
        if job.members <= room:
            return None
        if room:
            return f"more members than the {room:,} of that size that the empty cluster holds"
        for resource, amount in shape:
            if not self.total[resource]:
                return f"no node has any {resource}"
            if amount > self._columns[resource].max():
                return f"a member needs more {resource} than the largest node has"
        return f"no one node has enough of {' and '.join(job.resources)} together"

    def _members_fitting(self, shape: tuple[tuple[str, int], ...]) -> int:
        each = np.full(len(self._counts), MAX_MEMBERS, dtype=np.int64)
        for resource, amount in shape:
            if amount > 0:
                np.minimum(each, self._columns.get(resource, 0) // amount, out=each)
        return int(each @ self._counts)
