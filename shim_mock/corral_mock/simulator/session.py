"""What every experiment starts from: a clock, a core, and a cluster of nodes."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from corral_mock.simulator.timeline import Timeline
from corral_mock.traces.model import SECOND_NS, Node
from corral_proto.connection import Connector

# Any date would do, except zero, which the protocol reads as "not set".
START_NS = 1_000_000_000 * SECOND_NS
_END_NS = 2**63 - 1 - 3650 * 86_400 * SECOND_NS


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
    # To a new core in this process, which reads `clock`.
    connector: Connector
    clock: VirtualClock
    nodes: Sequence[Node]
    # Asks the core why an application is waiting.
    explain: Callable[[str], Awaitable[str]] | None = None
    # Told how many jobs have been dealt with, and how many there are.
    progress: Callable[[int, int], None] = lambda done, total: None
    # A new one, which the experiment fills in.
    timeline: Timeline | None = None
