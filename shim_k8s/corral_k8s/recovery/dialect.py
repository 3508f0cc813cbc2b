"""How a vendor's jobs state their policy, and what its components want to be told."""

from abc import abstractmethod
from collections.abc import Callable

from corral_k8s.gangs.kinds import Group
from corral_k8s.hardware.family import Family
from corral_k8s.objects import Pod
from corral_k8s.recovery.jobs import Job, Standing, Traits
from corral_proto.recovery import Actions, Machine, Member, Policy


class Dialect(Family):
    """A family that Recovery consults. It decides nothing, and stops no pod."""

    @abstractmethod
    def read(self, pod: Pod, group: Group | None) -> Traits | None:
        """None unless the pod makes its job one of this dialect's."""

    @abstractmethod
    def policy_of(self, job: Job, group: Group | None, warnings: list[str]) -> Policy | None:
        """None if the job states none. It then has no recovery, unless its annotations ask."""

    @abstractmethod
    def inherited_retries(self, job: Job, group: Group | None) -> int | None:
        """How many an earlier scheduler had left it, if its records say. Answered only once."""

    @abstractmethod
    def slot_of(self, node: str) -> int | None:
        """Its slot in a row, even if it has just gone."""

    @abstractmethod
    def reviewed(
        self,
        machine: Machine,
        job: Job,
        standing: Standing,
        members: Callable[[], list[Member]],
        actions: Actions,
        now_s: float,
    ) -> None:
        """Called after each change of the job."""

    @abstractmethod
    async def before_stopping(self, job: Job) -> None:
        """Writes what its pods must be able to read when they are told to stop."""
