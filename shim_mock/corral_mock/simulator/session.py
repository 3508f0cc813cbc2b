"""What every experiment starts from: a clock, a core, and a cluster of nodes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from msgspec.structs import replace

from corral_mock.manager import ResourceManager
from corral_mock.outcome import Outcome
from corral_mock.simulator.gpus import Requests, devices, gpus_of
from corral_mock.simulator.timeline import Timeline
from corral_mock.traces.model import MAX_GPUS, SECOND_NS, Job, Node
from corral_proto.connection import Connector

# Any date would do, except zero, which the protocol reads as "not set".
START_NS = 1_000_000_000 * SECOND_NS
_END_NS = 2**63 - 1 - 3650 * 86_400 * SECOND_NS
_DEFAULT_USER = "nobody"
_MODEL = "model"


class SimulationError(ValueError):
    """The experiment cannot be run on these jobs and nodes."""


class VirtualClock:
    """Give it to the core as its clock. Only the simulator moves it."""

    def __init__(self) -> None:
        self._now_ns = START_NS

    def __call__(self) -> int:
        return self._now_ns

    def advance(self, time_ns: int) -> None:
        if time_ns > _END_NS:
            raise SimulationError("the jobs would take more than 250 years")
        self._now_ns = max(self._now_ns, time_ns)


@dataclass(frozen=True)
class Setup:
    # To a new core that reads `clock`.
    connector: Connector
    clock: VirtualClock
    nodes: Sequence[Node]
    # Asks the core why an application is waiting.
    explain: Callable[[str], Awaitable[str]] | None = None
    # Told how many jobs have been dealt with, and how many there are.
    progress: Callable[[int, int], None] = lambda done, total: None
    # A new one, which the experiment fills in.
    timeline: Timeline | None = None


@asynccontextmanager
async def cluster(setup: Setup) -> AsyncIterator[ResourceManager]:
    manager = ResourceManager(setup.connector, "simulator", clock=setup.clock, keep_charges=False)
    async with manager:
        for node in setup.nodes:
            if gpus_of(node) > MAX_GPUS:
                raise SimulationError(f"node {node.id} has more than {MAX_GPUS:,} GPUs")
            attributes = {_MODEL: node.gpu_model} if node.gpu_model else None
            manager.add_node(node.id, node.resources, attributes=attributes, devices=devices(node))
        if rejected := (await manager.sync()).rejected:
            raise SimulationError(f"node {rejected[0].name} was rejected: {rejected[0].reason}")
        yield manager


def enforceable(nodes: Sequence[Node], jobs: Sequence[Job]) -> Sequence[Job]:
    """The jobs, less their GPU models if no node names one. The report then has a note."""
    if any(node.gpu_model for node in nodes):
        return jobs
    return [replace(job, gpu_models=()) if job.gpu_models else job for job in jobs]


def add_application(
    manager: ResourceManager, job: Job, tags: Mapping[str, str] | None = None
) -> None:
    manager.add_application(
        job.id,
        queue=job.queue,
        user=job.user or _DEFAULT_USER,
        groups=job.groups,
        tags={"namespace": job.queue or "default", **(tags or {})},
        min_members=job.members if job.gang else 0,
    )


def ask(manager: ResourceManager, job: Job, requests: Requests, *, may_preempt: bool) -> None:
    """Tells the core all that it may know of a job's members, which leaves out the run time."""
    request = requests.of(job)
    manager.ask(
        job.id,
        job.id,
        job.resources,
        job.members if job.gang or job.members > 1 else None,
        priority=job.priority,
        selector={_MODEL: job.gpu_models} if job.gpu_models and not request else None,
        devices=request,
        may_preempt=may_preempt,
        run_limit_s=job.limit_s,
    )


def is_placed(manager: ResourceManager, job_id: str) -> bool:
    return (job_id, job_id) not in manager.pending


def rejections(outcome: Outcome) -> dict[str, str]:
    """Each rejected job's first reason. Its ask is rejected too, but only as a consequence."""
    reasons: dict[str, str] = {}
    for rejection in outcome.rejected:
        if not rejection.application:
            raise SimulationError(f"the core rejected a change: {rejection.reason}")
        reasons.setdefault(rejection.application, rejection.reason)
    return reasons
