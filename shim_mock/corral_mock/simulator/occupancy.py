"""What each node has left, and how much of that the trace's jobs could not use."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from corral_mock.outcome import Allocation
from corral_mock.simulator.gpus import gpus_of, gpus_wanted
from corral_mock.traces.model import GPU_MILLI, WHOLE_GPU, Job, Node

SHAPES = 32


def scarcest(nodes: Sequence[Node], jobs: Sequence[Job]) -> str:
    """The resource that fragmentation is about: an accelerator if jobs ask for one."""
    offered = {name for node in nodes for name in node.resources}
    asked = Counter(name for job in jobs for name in job.resources if name in offered)
    devices = [name for name, _ in asked.most_common() if "gpu" in name or "/" in name]
    return next(iter(devices or ({"vcore"} & asked.keys()) or asked), min(offered))


class Occupancy:
    def __init__(self, nodes: Sequence[Node], jobs: Sequence[Job]) -> None:
        self.resource = scarcest(nodes, jobs)
        self._rows = {node.id: row for row, node in enumerate(nodes)}
        self._free = {
            name: np.array([node.resources.get(name, 0) for node in nodes], dtype=np.int64)
            for name in {name for node in nodes for name in node.resources}
        }
        self._capacity = float(self._free[self.resource].sum(dtype=np.float64))
        counts = np.array([gpus_of(node) for node in nodes])
        # What is left of each GPU, a row for each position in a node.
        self._gpus = (np.arange(counts.max())[:, None] < counts).astype(np.int16) * WHOLE_GPU
        self._models = np.array([node.gpu_model for node in nodes])
        self._mix = self._commonest(jobs)
        self._stranded: float | None = None

    def book(self, allocation: Allocation, sign: int) -> None:
        row, self._stranded = self._rows[allocation.node], None
        for name, amount in allocation.resources.items():
            self._free[name][row] -= sign * amount
        for use in allocation.seat.devices if allocation.seat else ():
            self._gpus[int(use.device_id), row] -= sign * (sum(use.slice.values()) or WHOLE_GPU)

    def stranded(self) -> float:
        """The share of the resource that is free, yet of no use to a job drawn from the mix."""
        if self._stranded is None:
            free, lost = self._free[self.resource], 0.0
            for job, weight, could in self._mix:
                unusable = free * ~self._fits(job)
                if share := gpus_wanted(job)[1]:
                    scraps = (self._gpus * (self._gpus < share)).sum(axis=0)
                    unusable = np.maximum(unusable, scraps)
                lost += weight * float(unusable[could].sum(dtype=np.float64))
            self._stranded = lost / self._capacity
        return self._stranded

    def _commonest(self, jobs: Sequence[Job]) -> list[tuple[Job, float, np.ndarray]]:
        """One job of each shape, its share of the jobs, and the nodes that it fits when empty."""
        counts: Counter[object] = Counter()
        examples: dict[object, Job] = {}
        for job in jobs:
            if self.resource in job.resources and job.resources.keys() <= self._free.keys():
                shape = tuple(job.resources.items()), job.gpus, job.gpu_models
                counts[shape] += 1
                examples.setdefault(shape, job)
        common = [(examples[shape], count) for shape, count in counts.most_common(SHAPES)]
        total = sum(count for _, count in common)
        return [(job, count / total, self._fits(job) & self._suits(job)) for job, count in common]

    def _suits(self, job: Job) -> np.ndarray | bool:
        return np.isin(self._models, job.gpu_models) if job.gpu_models else True

    def _fits(self, job: Job) -> np.ndarray:
        fits = np.ones(len(self._rows), dtype=bool)
        for name, amount in job.resources.items():
            fits &= self._free[name] >= amount
        if GPU_MILLI in job.resources:
            count, share = gpus_wanted(job)
            fits &= (self._gpus >= share).sum(axis=0) >= count
        return fits
