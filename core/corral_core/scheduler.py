"""Inputs in, effects out: the only way to change the core's state.

It does no I/O and reads no clock, so the same calls always give the same effects.
"""

from collections import deque
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple

from corral_core.config import parse_config
from corral_core.config.model import Config
from corral_core.intake.checks import InvalidInputError, check_at_most, check_name
from corral_core.intake.tenant import Tenant
from corral_core.messages import Brake, Effect, Input
from corral_core.objects.flow import Failure, Problem
from corral_core.objects.nodes.columns import Column
from corral_core.objects.partition import Partition
from corral_core.objects.timers import NEVER
from corral_core.planner import cycle, faults
from corral_core.planner.flow import rounds
from corral_core.snapshot import format as saved
from corral_core.snapshot.load import load_partition
from corral_core.snapshot.save import save_partition

MAX_RESOURCE_MANAGERS = 1000


class StaleEpochError(InvalidInputError):
    """A newer leader of this resource manager has registered."""


class BrokenTenantError(Exception):
    """A fault of ours has left this resource manager's state in doubt. The others are sound."""

    def __init__(self, rm_id: str) -> None:
        super().__init__(rm_id)
        self.rm_id = rm_id


class Caught(NamedTuple):
    """An exception in planning."""

    rm_id: str
    partition: str
    app_id: str  # Of the application that it has set aside, if any.
    error: Exception


class Scheduler:
    def __init__(
        self, config: Config | None = None, *, seed: int = 0, reservations: bool = True
    ) -> None:
        self.tenants: dict[str, Tenant] = {}  # For reading only.
        self.now_ns = 0
        self.problems: list[Problem] = []  # Whoever takes one from here owes `solved` a call.
        self.caught: deque[Caught] = deque(maxlen=100)  # For whoever logs them to take.
        self._config = config or parse_config("")
        self._journalling = False
        self._seed = seed % 2**64
        self._reservations = reservations
        self._next = 0  # The partition that the next step starts with.

    # Inputs

    def register(
        self, now_ns: int, rm_id: str, config: Config | None = None, epoch: int = 0
    ) -> None:
        """Starts the resource manager afresh, unsynced. A refusal raises, and changes nothing."""
        check_name("resource manager id", rm_id)
        known = self.tenants.get(rm_id)
        if known and epoch < known.epoch:
            raise StaleEpochError(f"epoch {epoch} is older than {known.epoch}, which is registered")
        if not known:
            count = len(self.tenants) + 1
            check_at_most("the number of resource managers", count, MAX_RESOURCE_MANAGERS)
        self.tenants[rm_id] = Tenant(rm_id, epoch, self._seed, self._reservations)
        self.tenants[rm_id].journal.open = self._journalling
        self.reconfigure(now_ns, rm_id, config)
        if known:
            # Brakes first, since the books of a tenant that is broken may not be readable.
            self.tenants[rm_id].take_over_brakes(self.now_ns, known)
            self.tenants[rm_id].take_over_books(self.now_ns, known)

    def set_synced(self, rm_id: str, synced: bool) -> None:
        self.tenants[rm_id].set_synced(self.now_ns, synced)

    def reconfigure(self, now_ns: int, rm_id: str, config: Config | None) -> None:
        """With None, the resource manager follows the core's config."""
        tenant = self.tenants[rm_id]
        tenant.own_config = config
        tenant.configure(self._advance(now_ns), config or self._config)

    def config_of(self, rm_id: str) -> Config:
        return self.tenants[rm_id].own_config or self._config

    def set_config(self, now_ns: int, config: Config) -> None:
        """The config of resource managers that bring none."""
        self._config = config
        for tenant in self.tenants.values():
            self.reconfigure(now_ns, tenant.rm_id, tenant.own_config)

    def apply(self, now_ns: int, rm_id: str, inputs: Iterable[Input]) -> None:
        self.tenants[rm_id].apply(self._advance(now_ns), inputs)

    def solved(self, now_ns: int, problem: Problem, flows: Column | Failure) -> None:
        """An answer for a round that has been abandoned is ignored."""
        if partition := self.tenants[problem.rm_id].partition(problem.partition):
            partition.set_time(self._advance(now_ns))
            try:
                rounds.answer(partition, problem.network, flows)
            except Exception as error:
                partition.incidents.stray_ns = 0  # An answer changes nothing but its round.
                faults.contain(partition, error)
                self._take_caught(problem.rm_id, partition)

    def step(self, now_ns: int, budget: int, paused: Container[str] = ()) -> bool:
        """Fires timers and decides, for about `budget` steps. True if there may be more to do.

        The budget changes how far it gets, never what it decides. Time passes for paused
        resource managers, but nothing is placed for them.
        """
        now_ns = self._advance(now_ns)
        work = [(tenant, p) for tenant in self.tenants.values() for p in tenant.partitions.values()]
        for _ in work:
            # Partitions take turns at being first, so that a busy one cannot starve the rest.
            self._next = (self._next + 1) % len(work)
            tenant, partition = work[self._next]
            partition.set_time(now_ns)
            try:
                budget = cycle.fire_timers(partition, budget)
                if tenant.synced and tenant.rm_id not in paused:
                    budget = cycle.take_turns(partition, budget)
            except Exception as error:
                raise BrokenTenantError(tenant.rm_id) from error
            finally:
                if partition.incidents.caught:
                    self._take_caught(tenant.rm_id, partition)
            if (flow := partition.flow) and flow.unsent:
                deadline_ns = partition.config.settings.flow_deadline_ns
                self.problems.append(
                    Problem(tenant.rm_id, partition.name, flow.unsent, deadline_ns)
                )
                flow.unsent = None
            if budget <= 0:
                return True
        return False

    # Outputs

    def take_effects(self, rm_id: str) -> list[Effect]:
        pending = self.tenants[rm_id].effects
        effects = pending.copy()
        pending.clear()
        return effects

    @property
    def config(self) -> Config:
        """That of resource managers that bring none."""
        return self._config

    def open_journals(self) -> None:
        """From now on each tenant notes what happens. It changes no decision."""
        self._journalling = True
        for tenant in self.tenants.values():
            tenant.journal.open = True

    def next_timer_ns(self, paused: Container[str] = ()) -> int | None:
        due_ns = NEVER
        for tenant in self.tenants.values():
            for partition in tenant.partitions.values():
                due_ns = partition.timers.before(due_ns)
                if tenant.synced and tenant.rm_id not in paused:
                    due_ns = partition.chores.before(due_ns)
        return due_ns if due_ns < NEVER else None

    def settled(self, rm_id: str) -> bool:
        """Whether a step at the present time would have nothing to do for it."""
        tenant = self.tenants[rm_id]
        for partition in tenant.partitions.values():
            due_ns = partition.timers.next_ns()
            if due_ns is not None and due_ns <= self.now_ns:
                return False
            if tenant.synced and cycle.has_work(partition, self.now_ns):
                return False
        return True

    # Snapshots

    def snapshot(self) -> bytes:
        """All state, apart from effects not yet taken, and chargeback.

        Who sleeps is not saved. So that the original and a restored copy spend their budgets
        alike, this wakes everything here too.
        """
        for partition in self._partitions():
            partition.rebuild()
        tenants = [
            saved.Tenant(
                tenant.rm_id,
                tenant.epoch,
                tenant.synced,
                tenant.own_config.text if tenant.own_config else None,
                [save_partition(partition) for partition in tenant.partitions.values()],
                saved.recast(tenant.brakes, list[saved.Brake]),
            )
            for tenant in self.tenants.values()
        ]
        return saved.encode(
            saved.Core(
                self.now_ns, self._seed, self._reservations, self._config.text, self._next, tenants
            )
        )

    @classmethod
    def restore(cls, data: bytes) -> "Scheduler":
        """Raises SnapshotError if the data is damaged, or from a later release."""
        with saved.reading():
            core = saved.decode(data)
            scheduler = cls(
                parse_config(core.config), seed=core.seed, reservations=core.reservations
            )
            scheduler._next = core.next_partition
            for record in core.tenants:
                config = None if record.config is None else parse_config(record.config)
                scheduler.register(core.now_ns, record.rm_id, config, record.epoch)
                tenant = scheduler.tenants[record.rm_id]
                tenant.set_synced(core.now_ns, record.synced)
                tenant.set_brakes(core.now_ns, saved.recast(record.brakes, tuple[Brake, ...]))
                for partition, state in zip(
                    tenant.partitions.values(), record.partitions, strict=True
                ):
                    load_partition(partition, state)
            scheduler.now_ns = core.now_ns
        return scheduler

    def _take_caught(self, rm_id: str, partition: Partition) -> None:
        caught = partition.incidents.caught
        self.caught += [Caught(rm_id, partition.name, *each) for each in caught]
        caught.clear()

    def _partitions(self) -> Iterator[Partition]:
        for tenant in self.tenants.values():
            yield from tenant.partitions.values()

    def _advance(self, now_ns: int) -> int:
        """Time never runs backwards here, whatever the caller's clock does."""
        self.now_ns = max(self.now_ns, now_ns)
        return self.now_ns
