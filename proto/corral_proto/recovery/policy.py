"""What a job wants done when a fault hits it."""

from enum import Enum

import msgspec

# For a gang that is never to be given up: ten years.
_NEVER_S = 10 * 365 * 86_400
# Beyond the time to stop, for a controller to make the members again and for them to be placed.
RETURN_S = 300


class Mode(Enum):
    OFF = "off"
    GRACE = "grace"  # Members are asked to stop, and forced only later.
    FORCE = "force"


class Scope(Enum):
    JOB = "job"
    POD = "pod"  # The faulty members, and more if they cannot be replaced.
    PROCESS = "process"  # The faulty members, however long the rest have to wait.


class Policy(msgspec.Struct, frozen=True):
    """The defaults are those of an ordinary gang."""

    mode: Mode = Mode.GRACE
    scope: Scope = Scope.POD
    # Restarts for members that fail by themselves. Those for hardware are not counted.
    retries: int = 0
    on_mild: Mode = Mode.OFF
    force_after_s: float = 60
    # It forces only a member that is leaving already, and has had its own time to stop. It leaves
    # failed members to their controller unless there are retries.
    cautious: bool = True
    hold_s: float = 0
    # A fault on rank 0 restarts the whole job.
    led: bool = False
    # How long replacements may go unplaced before all restart. 0 leaves it to the core's mending.
    escalate_s: float = 0
    # If set, the damaged chunks of so many ranks restart first, after half of that time.
    chunk: int = 0

    @property
    def mend_timeout_s(self) -> int:
        """For the core, which must not give up on a gang before recovery has. 0 for the queue's."""
        if self.mode is Mode.OFF or self.scope is Scope.JOB:
            return 0
        if self.scope is Scope.PROCESS:
            return _NEVER_S
        stages = 2 if self.chunk else 1
        return int(stages * self.force_after_s + RETURN_S) if self.escalate_s else 0
