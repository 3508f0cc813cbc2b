"""What a trace holds, whatever its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from msgspec import Struct

SECOND_NS = 10**9
# A slot is one vcore, so that the quotas in an ordinary queues.yaml apply to it.
SLOT: Mapping[str, int] = {"vcore": 1000}
GPU_MILLI = "gpu_milli"
WHOLE_GPU = 1000

MAX_JOBS = 5_000_000
MAX_NODES = 200_000
MAX_MEMBERS = 1_000_000
MAX_GPUS = 1024  # Of one node.


class TraceError(ValueError):
    """The file as a whole cannot be used. The message names it."""


class BadRowError(ValueError):
    """One row cannot be used. Whoever catches it knows the file and line."""


class Job(Struct, frozen=True, gc=False):
    id: str
    submit_ns: int
    # Known to the simulator alone. A scheduler that knew it would be cheating.
    run_ns: int
    # Of each member, in wire units.
    resources: Mapping[str, int]
    members: int = 1
    gang: bool = True
    queue: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()
    priority: int = 0
    # The models that will do. Empty if any will.
    gpu_models: tuple[str, ...] = ()
    # The time that its owner requested, which is all that the core is told. It may be too short.
    limit_s: int | None = None
    # How many GPUs a member's GPU_MILLI is spread over. 0 for as few as hold it.
    gpus: int = 0


class Node(Struct, frozen=True, gc=False):
    id: str
    resources: Mapping[str, int]
    gpu_model: str = ""


Item = TypeVar("Item", Job, Node)


@dataclass
class Trace(Generic[Item]):
    items: list[Item] = field(default_factory=list)
    # How many rows were skipped, and the first of them as "file:line: cause".
    skipped: int = 0
    problems: list[str] = field(default_factory=list)
    # False for a list of jobs that says nothing of when they ran.
    timed: bool = True
    # What was left out or assumed, though no row is at fault.
    notes: list[str] = field(default_factory=list)
