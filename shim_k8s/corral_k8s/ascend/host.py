"""One node's chips: who holds which, and how the core is to see them."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count, islice
from typing import NamedTuple

from corral_k8s.ascend import chips, names, vnpu
from corral_k8s.ascend.reports import DeviceReport, chip_id
from corral_k8s.objects import Node
from corral_k8s.records import PodRecord
from corral_proto.corral.v1.devices_pb2 import Device

# How long the plugin may take to list a chip that its pod has left. It usually reports every 5 s.
RELISTING_S = 20

_CORES_PER_CHIP = re.compile(r"\w+-(\d{1,3})(-dual)?", re.ASCII | re.IGNORECASE)
_NO_REPORT = DeviceReport("")


class Holding(NamedTuple):
    """What one pod has. With no chips, it does not say which."""

    chips: tuple[int, ...] = ()
    amount: int = 0  # The whole chips that Kubernetes counts for it.
    template: vnpu.Template | None = None
    vgroup: int | None = None
    bound: bool = False
    confirmed: bool = False  # The device plugin has said what it mounted.


class Facts(NamedTuple):
    """What the node's own object says."""

    chip: str = ""
    allocatable: int = 0  # Whole chips.
    kind: str = chips.MODULE
    model: str = ""  # A key of `vnpu.MODELS`, if it has one.
    cores: int = 0  # Of each chip, if they are sliced on demand.
    address: str = ""
    base_devices: str = ""
    obeys_noded: bool = False
    ready: bool = True


def read_facts(node: Node, allocatable: dict[str, int]) -> Facts:
    labels, status = node.metadata.labels, node.status
    whole = {each: allocatable.get(names.VENDOR + each, 0) for each in names.CHIPS}
    labelled = labels.get(names.ACCELERATOR, "").lower().removeprefix("huawei-")
    chip = max(names.CHIPS, key=lambda each: (whole[each], each.lower() == labelled))
    model = "310P" if chip == names.ASCEND_310P else labels.get(names.CHIP_NAME, "").upper()
    model, cores = model if model in vnpu.MODELS else "", 0
    if allocatable.get(names.CORES):
        found = _CORES_PER_CHIP.fullmatch(labels.get(names.SERVER_TYPE, ""))
        cores = int(found[1]) if found else vnpu.MODELS[model].cores if model else 0
    return Facts(
        chip,
        allocatable[names.CORES] // cores if cores else whole[chip],
        labels.get(names.KIND, chips.MODULE),
        model,
        cores,
        next((each.address for each in status.addresses if each.type == "InternalIP"), ""),
        node.metadata.annotations.get(names.BASE_DEVICES, ""),
        labels.get(names.NODED, "").lower() == "on",
        all(each.status == "True" for each in status.conditions if each.type == "Ready"),
    )


@dataclass(slots=True, eq=False)
class Host:
    """A node that has NPUs, or that pods or reports say has."""

    facts: Facts | None = None
    report: DeviceReport | None = None
    node_status: str = ""
    switch_status: str = ""
    holders: dict[PodRecord, Holding] = field(default_factory=dict)
    order: list[int] = field(default_factory=list)  # Every chip that a report has named.
    # Those that a rank has left, with until when they are expected on the list. Meanwhile they may
    # be chosen, so that it can return to its node, but the bind waits.
    freed: dict[int, float] = field(default_factory=dict)
    last_time_ns: int = 0  # The latest predicate-time.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # To bind.
    settled: asyncio.Event = field(
        default_factory=asyncio.Event
    )  # A holding or report has changed.

    @property
    def chip(self) -> str:
        return self.report.chip if self.report else self.facts.chip if self.facts else ""

    def put_report(self, report: DeviceReport) -> None:
        """Chips keep their order for as long as the free list agrees with it."""
        self.report, free = report, set(report.free)
        if new := free.union(report.unhealthy).difference(self.order):
            self.order = sorted(new.union(self.order))
        listed = iter(report.free)
        self.order = [next(listed) if number in free else number for number in self.order]
        for number in (*report.free, *report.unhealthy):
            self.freed.pop(number, None)
        self.settled.set()

    def expect(self, chips: Iterable[int]) -> float:
        """For chips that a pod has left. Says how long they have to be listed, or else 0."""
        report = self.report or _NO_REPORT
        shared = (number for each in self.holders.values() for number in each.chips)
        left = set(chips).difference(shared, report.free, report.unhealthy)
        self.freed |= dict.fromkeys(left, time.monotonic() + RELISTING_S)
        return RELISTING_S if left else 0

    def awaits_listing(self, record: PodRecord) -> bool:
        own = self.holders.get(record)
        return bool(own and not self.freed.keys().isdisjoint(own.chips))

    def devices(self) -> list[Device]:
        facts, report = self.facts, self.report
        if not (facts and report):
            return []
        layout, tags = chips.layout_of(report.chip, facts.kind), [report.chip]
        if facts.cores:
            tags += [vnpu.size_tag((report.chip, facts.cores)), *filter(None, [facts.model])]
            tags += sorted(map(vnpu.awaits_tag, self.awaited()))
        unconfirmed = self._unconfirmed()
        return [
            _device(
                report.chip,
                number,
                layout,
                state,
                (
                    *tags,
                    *[chips.NETWORK_UNHEALTHY] * (number in report.network_unhealthy),
                    *[vnpu.UNCONFIRMED] * (number in unconfirmed),
                ),
                facts.model,
                facts.cores,
            )
            for number, state in self._states(facts, layout).items()
        ]

    def slices(self) -> dict[PodRecord, dict[str, int]]:
        """What each holder of a slice consumes. A vGroup is counted for the first that is in it."""
        model = vnpu.MODELS.get(self.facts.model) if self.facts and self.facts.cores else None
        found, groups = {}, set()
        for record, holding in self.holders.items():
            if model and holding.template:
                parts = found[record] = model.slice(holding.template)
                if holding.vgroup is not None and model.vgroups:
                    parts[vnpu.VGROUPS] = int((holding.chips, holding.vgroup) not in groups)
                    groups.add((holding.chips, holding.vgroup))
        return {record: +Counter(parts) for record, parts in found.items()}

    def awaited(self, among: Iterable[Holding] | None = None) -> set[str]:
        """The templates of the slices that have yet to be cut."""
        holdings = self.holders.values() if among is None else among
        return {each.template.name for each in holdings if each.template and not each.confirmed}

    def refusal(self, record: PodRecord, networked: bool) -> str:
        """Why the newest state does not let this holder have what it holds."""
        own, facts, report = self.holders[record], self.facts, self.report
        if not (facts and report):
            return "its chips are not known"
        others = [each for key, each in self.holders.items() if key is not record]
        usable = self._usable(facts, others)
        for number in own.chips:
            name, sharers = chip_id(report.chip, number), [e for e in others if number in e.chips]
            if number not in usable or (networked and number in report.network_unhealthy):
                return f"{name} is not free and healthy"
            if sharers and not all(each.template for each in (own, *sharers)):
                return f"{name} is in use"
            if sharers and self._overfull(facts, own.chips):
                return f"{name} has too little left"
        return ""

    def crowded(self, record: PodRecord) -> bool:
        """Whether slices of other jobs have to be cut before this holder's may be."""
        own = self.holders[record]
        others = [each for key, each in self.holders.items() if key.app is not record.app]
        if not self._unconfirmed().isdisjoint(own.chips):
            return True
        return bool(self.awaited(others) - self.awaited([own]))

    def _unconfirmed(self) -> set[int]:
        waiting = (e for e in self.holders.values() if e.template and e.bound and not e.confirmed)
        return {number for each in waiting for number in each.chips}

    def _overfull(self, facts: Facts, chip: tuple[int, ...]) -> bool:
        used: Counter[str] = Counter()
        for record, parts in self.slices().items():
            used.update(parts if self.holders[record].chips == chip else {})
        model = vnpu.MODELS.get(facts.model)
        return model is None or bool(used - Counter(model.capacity(facts.cores)))

    def _usable(self, facts: Facts, holdings: Iterable[Holding]) -> set[int]:
        """The healthy chips that are free or about to be, or whose holders are known."""
        report, holdings = self.report or _NO_REPORT, list(holdings)
        held = {number for each in holdings for number in each.chips}.difference(report.unhealthy)
        free = {*report.free, *self.freed}.difference(held, report.unhealthy)
        unplaced = [each for each in holdings if not each.chips]
        if facts.cores:
            return held if unplaced else held | free
        # If the list is longer than Kubernetes' count, some chip on it is taken or has failed.
        idle = facts.allocatable - len(held) - sum(each.amount for each in unplaced)
        return held | free if len(free) <= idle else held

    def _states(self, facts: Facts, layout: chips.Layout) -> dict[int, "Device.State.ValueType"]:
        """Also for chips that nothing names, so that rings and cards have their true sizes."""
        report = self.report or _NO_REPORT
        usable, block = self._usable(facts, self.holders.values()), layout.ring or layout.card
        states = dict.fromkeys([*self.order, *sorted(usable)], Device.TAKEN)
        states |= dict.fromkeys(usable, Device.AVAILABLE)
        states |= dict.fromkeys(report.unhealthy, Device.UNHEALTHY)
        healthy = len(states) - len(report.unhealthy)
        unnamed = max(0, min(facts.allocatable, names.MAX_CHIPS) - healthy)
        mates = {n - n % block + step for n in states for step in range(block)}
        missing = sorted(mates.union(range(layout.size)).difference(states))
        states |= dict.fromkeys(missing[:unnamed], Device.TAKEN)
        states |= dict.fromkeys(missing[unnamed:], Device.UNHEALTHY)
        more = islice((n for n in count() if n not in states), max(0, unnamed - len(missing)))
        states |= dict.fromkeys(list(more), Device.TAKEN)
        # In the free list's order, except that of equal rings or cards the lowest goes first.
        places = dict(zip(self.order, sorted(self.order), strict=True))
        span = block if layout.ring or report.chip == names.ASCEND_310 else names.MAX_CHIPS
        return {n: states[n] for n in sorted(states, key=lambda n: (n // span, places.get(n, n)))}


@lru_cache(maxsize=8192)
def _device(
    chip: str,
    number: int,
    layout: chips.Layout,
    state: "Device.State.ValueType",
    tags: tuple[str, ...],
    model: str,
    cores: int,
) -> Device:
    return Device(
        id=chip_id(chip, number),
        capacity=vnpu.MODELS[model].capacity(cores) if model and cores else {},
        tags=tags,
        groups=layout.groups(number),
        state=state,
    )
