"""What a cluster could hold if it were empty."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from corral_mock.simulator.gpus import gpus_wanted
from corral_mock.traces.model import GPU_MILLI, MAX_MEMBERS, WHOLE_GPU, Job, Node

_Shape = tuple[tuple[str, int], ...]


class Capacity:
    def __init__(self, nodes: Sequence[Node]) -> None:
        kinds = Counter((node.gpu_model, tuple(node.resources.items())) for node in nodes)
        self.total: Counter[str] = Counter()
        for node in nodes:
            self.total.update(node.resources)
        # For each kind of node: how many there are, and what one of them has.
        self._counts = np.array(list(kinds.values()), dtype=np.int64)
        self._models = np.array([model for model, _ in kinds], dtype=str)
        self._columns = {name: np.zeros(len(kinds), dtype=np.int64) for name in self.total}
        for index, (_, amounts) in enumerate(kinds):
            for resource, amount in amounts:
                self._columns[resource][index] = amount
        self._room: dict[tuple[_Shape, tuple[str, ...], tuple[int, int]], int] = {}

    def why_too_large(self, job: Job) -> str | None:
        """None if the job could run here."""
        shape = tuple(job.resources.items())
        gpus = gpus_wanted(job)
        key = (shape, job.gpu_models, gpus)
        if key not in self._room:
            self._room[key] = self._members_fitting(*key)
        room = self._room[key]
        if job.members <= room:
            return None
        if room:
            return f"more members than the {room:,} of that size that the empty cluster holds"
        if job.gpu_models and self._members_fitting(shape, (), gpus):
            models = " or ".join(job.gpu_models)
            if self._members_fitting((), job.gpu_models, (0, 0)):
                return f"no node of model {models} is large enough"
            return f"no node has model {models}"
        for resource, amount in shape:
            if not self.total[resource]:
                return f"no node has any {resource}"
            if amount > self._columns[resource].max():
                return f"a member needs more {resource} than the largest node has"
        if not self._members_fitting((), (), gpus):
            return "a member needs more GPUs than the largest node has"
        return f"no one node has enough of {' and '.join(job.resources)} together"

    def _members_fitting(
        self, shape: _Shape, models: tuple[str, ...], gpus: tuple[int, int]
    ) -> int:
        each = np.full(len(self._counts), MAX_MEMBERS, dtype=np.int64)
        for resource, amount in shape:
            if amount > 0:
                np.minimum(each, self._columns.get(resource, 0) // amount, out=each)
        count, share = gpus
        if count:
            has = self._columns.get(GPU_MILLI, np.zeros_like(each)) // WHOLE_GPU
            np.minimum(each, (has >= count) * has * (WHOLE_GPU // share) // count, out=each)
        if models:
            each *= np.isin(self._models, models)
        return int(each @ self._counts)
