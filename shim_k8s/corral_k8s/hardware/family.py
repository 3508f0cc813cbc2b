"""What one kind of hardware may add to nodes, asks and binds. Each hook does nothing by default."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from corral_k8s.api import Client
from corral_k8s.objects import Node, Pod
from corral_k8s.predicates.demands import Demands
from corral_proto import devices, pb
from corral_proto.recovery import Fault as Fault

if TYPE_CHECKING:
    from corral_k8s.cluster import Cluster
    from corral_k8s.records import PodRecord

Amounts = tuple[tuple[str, int], ...]


@dataclass(slots=True)
class Offer:
    """What a node has beyond its labels and allocatable resources."""

    devices: list[devices.Device] = field(default_factory=list)
    # The core and the filters see these as labels.
    attributes: dict[str, str] = field(default_factory=dict)
    capacity: dict[str, int] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)


class Invalid(str):
    """An obstacle that makes the pod Unschedulable until its job is changed."""


class Passing(str):
    """An obstacle that will go by itself, and needs no warning."""


class PrepareError(Exception):
    """The pod is not bound after all. The text says why."""


class Family:
    """Hooks that take a record are called only for the pods that the family follows.

    When something that a hook reads has changed, the family says so with `hardware.touch_node` or
    `hardware.touch_pod`. Families are called in the order in which they were installed. A hook
    that raises has its pod or node set aside.
    """

    # The ConfigMaps' keys that begin with this, in any letter case, are in `settings.hardware`.
    SETTINGS: ClassVar[str] = ""

    def __init__(self, cluster: Cluster, client: Client) -> None:
        self.cluster = cluster
        self.client = client

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Called once nodes and groups are known. Pods are listed only after it has returned."""

    def synced(self) -> None:
        """All pods are known, and the core has yet to be told of anything."""

    # Nodes

    def put_node(self, node: Node) -> None:
        """For every change of every node, heartbeats included."""

    def remove_node(self, name: str) -> None:
        pass

    def describe(self, name: str, offer: Offer) -> None:
        """Adds to the offer of a node that some family has touched."""

    def offer_changed(self, name: str, offer: Offer) -> None:
        """The offer that all families have made together is not what it was."""

    # Pods

    def follows(self, pod: Pod) -> bool:
        """Asked at each change of each pod, of ours or not, until it says yes. Must be quick."""
        return False

    def amounts(self, pod: Pod, amounts: Amounts) -> Amounts:
        """What a pod that it follows counts as asking for, sorted by name."""
        return amounts

    def put_pod(self, record: PodRecord, pod: Pod) -> None:
        """The record has its node and application by now."""

    def remove_pod(self, record: PodRecord) -> None:
        """The record still has its node and application."""

    def group_changed(self, record: PodRecord) -> None:
        """The PodGroup that it names has come, or has other labels or annotations."""

    def put_finished_pod(self, pod: Pod) -> None:
        """For every finished pod of ours, once there is a gang."""

    def remove_finished_pod(self, uid: str) -> None:
        pass

    def obstacle(self, record: PodRecord) -> str:
        """Why a waiting pod may not be asked for."""
        return ""

    def unsupported(self, pod: Pod) -> str:
        """For a dry run: what would keep a pod like this one waiting for ever."""
        return ""

    def demands(self, record: PodRecord) -> Demands | None:
        """Its filters, rules and groups, on top of those of its spec."""
        return None

    def fill_ask(self, record: PodRecord, ask: pb.Ask) -> None:
        """Adds a device request, topology and rank or, if `record.node` is set, to its seat."""

    def devices_of(self, record: PodRecord) -> Sequence[str]:
        """The ids of the devices that a bound pod uses."""
        return ()

    def clash(self, record: PodRecord, others: Sequence[PodRecord]) -> str:
        """Why a pod that a former leader has bound cannot have its devices, beside these others."""
        own = set(self.devices_of(record))
        for other in others if own else ():
            if shared := own.intersection(self.devices_of(other)):
                return f"its device {min(shared)} has been given to {other.name} as well"
        return ""

    # Carrying out a decision

    def assume(self, record: PodRecord, node: str, seat: pb.Seat) -> str:
        """Takes what the seat names, or says why the newest state refuses that."""
        return ""

    def forget(self, record: PodRecord) -> None:
        """The pod is not bound after all. It may never have been assumed."""

    def needs_preparing(self, record: PodRecord) -> bool:
        return False

    async def prepare(self, record: PodRecord) -> None:
        """Writes what must be written before any of its gang is bound. Raises PrepareError."""

    def binding(self, record: PodRecord) -> AbstractAsyncContextManager[dict[str, str]] | None:
        """A context around the bind and its retries, which gives the annotations to bind with.

        Entering may wait, or raise PrepareError. Afterwards `record.pod` is None if it was bound.
        """
        return None
