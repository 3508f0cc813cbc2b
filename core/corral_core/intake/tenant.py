"""A resource manager and its partitions, and sending each of its inputs to the right one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from corral_core.config.model import Config, PartitionConfig
from corral_core.intake import (
    applications,
    asks,
    brakes,
    charges,
    devices,
    nodes,
    predicates,
    rejections,
    releases,
)
from corral_core.intake.checks import InvalidInputError, quote
from corral_core.messages import (
    AddApplication,
    Brake,
    ChangeBudget,
    ChangeClass,
    ChangeCount,
    ChangeGang,
    ChangeNode,
    Charges,
    Effect,
    EndedWork,
    Input,
    PutAsk,
    RefuseEviction,
    Release,
    RemoveApplication,
    RetryApplication,
    SetAttributes,
    SetBrakes,
    SetDevices,
    Usage,
)
from corral_core.objects import lifecycle
from corral_core.objects.journal import Journal
from corral_core.objects.partition import Partition
from corral_core.objects.states import Event, State
from corral_core.planner import backoff

_HANDLERS: dict[type, Callable[[Partition, Any], None]] = {
    ChangeNode: nodes.change_node,
    SetAttributes: predicates.set_attributes,
    SetDevices: devices.set_devices,
    ChangeClass: predicates.change_class,
    AddApplication: applications.add_application,
    RemoveApplication: applications.remove_application,
    ChangeGang: applications.change_gang,
    PutAsk: asks.put_ask,
    ChangeCount: asks.change_count,
    Release: releases.release,
    RefuseEviction: releases.refuse_eviction,
    ChangeBudget: releases.change_budget,
    Usage: applications.restore_usage,
    Charges: charges.restore,
    EndedWork: charges.charge_ended_work,
    RetryApplication: brakes.retry,
}


class Tenant:
    """All that the core knows of one resource manager."""

    def __init__(self, rm_id: str, epoch: int, seed: int, reservations: bool) -> None:
        self.rm_id = rm_id
        self.epoch = epoch
        self.synced = False  # Nothing is decided for it until this is set.
        self.own_config: Config | None = None  # None if it follows the core's.
        self.checksum = ""
        self.partitions: dict[str, Partition] = {}  # By name in lower case.
        self.effects: list[Effect] = []
        self.journal = Journal()
        self.brakes: tuple[Brake, ...] = ()  # Those of operators.
        # By partition. They outlast one, which a registration without its config would remove.
        self._faults: defaultdict[str, dict[str, Brake]] = defaultdict(dict)
        self._seed = seed
        self._reservations = reservations

    def partition(self, name: str) -> Partition | None:
        return self.partitions.get(self._bare(name).lower())

    def set_synced(self, now_ns: int, synced: bool) -> None:
        self.synced = synced
        for partition in self.partitions.values():
            if synced:
                partition.meter.run(partition.seq)
            else:
                partition.meter.stop(now_ns)

    def take_over_books(self, now_ns: int, earlier: "Tenant") -> None:
        for name, partition in earlier.partitions.items():
            if name in self.partitions:
                self.partitions[name].meter.carry_on(partition.meter.read(now_ns))

    def take_over_brakes(self, now_ns: int, earlier: "Tenant") -> None:
        self.set_brakes(now_ns, earlier.brakes)
        for name, faults in earlier._faults.items():
            self._faults[name] |= {id: f for id, f in faults.items() if now_ns < f.until_ns}

    def set_brakes(self, now_ns: int, switches: tuple[Brake, ...]) -> None:
        if switches != self.brakes:
            self.brakes = switches
            for partition in self.partitions.values():
                partition.set_time(now_ns)
                brakes.adopt(partition, switches)

    def apply(self, now_ns: int, inputs: Iterable[Input]) -> None:
        name, partition = None, None
        for item in inputs:
            if item.partition != name:
                name, partition = item.partition, self.partition(item.partition)
                if partition:
                    partition.set_time(now_ns)
            try:
                if type(item) is SetBrakes:
                    self.set_brakes(now_ns, item.brakes)
                elif partition:
                    _HANDLERS[type(item)](partition, item)
                elif not rejections.may_be_a_repeat(item):
                    raise InvalidInputError(f"partition {quote(self._bare(name))} is unknown")
            except InvalidInputError as error:
                where = partition.name if partition else self._bare(name)
                rejection = rejections.reply(where, item, str(error))
                self.effects.append(rejection)
                rejections.note(self.journal, item, rejection)
        for partition in self.partitions.values():
            partition.meter.settle()

    def configure(self, now_ns: int, config: Config) -> None:
        """A valid config always applies, so there is no halfway state to guard against."""
        if config.checksum == self.checksum:
            return
        self.checksum = config.checksum
        old, self.partitions = self.partitions, {}
        for entry in map(self._with_overrides, config.partitions):
            partition = old.pop(entry.name.lower(), None)
            if partition is None:
                partition = Partition(entry, self._seed, self.effects, self.journal, now_ns)
                partition.brakes.faults = self._faults[entry.name.lower()]
                brakes.adopt(partition, self.brakes)
                if self.synced:
                    partition.meter.run(0)
            else:
                partition.set_time(now_ns)
                _reconfigure(partition, entry)
            self.partitions[entry.name.lower()] = partition
        for partition in old.values():
            partition.now_ns = now_ns
            for app in list(partition.apps.values()):
                lifecycle.fail(partition, app, "PartitionRemoved")

    def _with_overrides(self, config: PartitionConfig) -> PartitionConfig:
        if self._reservations:
            return config
        return replace(config, settings=replace(config.settings, reservation_delay_ns=None))

    def _bare(self, name: str) -> str:
        return name.removeprefix(f"[{self.rm_id}]") or "default"


def _reconfigure(partition: Partition, config: PartitionConfig) -> None:
    if config == partition.config:
        return
    partition.configure(config)
    for app in partition.apps.values():
        if app.state is State.STARTING and not app.queue.state_aware:
            lifecycle.move(partition, app, Event.RUN)
        if app.backing_off and not app.queue.settings.backoff_asks:
            backoff.end(partition, app)
