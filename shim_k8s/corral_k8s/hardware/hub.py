"""Calling the families of hardware, for the nodes and pods that concern them."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from corral_k8s.bugs import contained
from corral_k8s.hardware.family import Amounts, Family, Offer
from corral_k8s.objects import Node, Pod
from corral_k8s.records import NodeRecord, PodRecord
from corral_proto import pb

if TYPE_CHECKING:
    from corral_k8s.cluster import Cluster

log = logging.getLogger(__name__)

NO_OFFER = Offer()

Binding = AbstractAsyncContextManager[dict[str, str]]


class Hardware:
    def __init__(self, cluster: Cluster) -> None:
        self.families: tuple[Family, ...] = ()
        self.warn_of_setting: Callable[[str], None] = log.warning
        self.seats: dict[PodRecord, pb.Seat] = {}  # The core's choices that are yet to be assumed.
        self._cluster = cluster
        self._offers: dict[str, Offer] = {}
        self._stale: dict[str, None] = {}
        self._deferred: dict[Callable[[], None], None] = {}

    def defer(self, work: Callable[[], None]) -> None:
        """Has it done once, before the next batch is made or decision is checked."""
        self._deferred[work] = None
        self._cluster.changed.set()

    # Nodes

    def put_node(self, node: Node) -> None:
        for family in self.families:
            family.put_node(node)

    def remove_node(self, name: str) -> None:
        self._offers.pop(name, None)
        for family in self.families:
            family.remove_node(name)

    def touch_node(self, name: str) -> None:
        """Has its offer made again. A node that does not exist is passed over."""
        self._stale[name] = None
        self._cluster.changed.set()

    def offer(self, name: str) -> Offer:
        """As of the last `refresh`."""
        return self._offers.get(name, NO_OFFER)

    def refresh(self) -> None:
        while self._deferred:
            with contained("bring the hardware up to date"):
                self._deferred.popitem()[0]()
        while self._stale:
            node = self._cluster.nodes.get(self._stale.popitem()[0])
            if node and node.uid:
                try:
                    self._make_offer(node)
                except Exception:
                    self._cluster.quarantine.add(node)

    def _make_offer(self, node: NodeRecord) -> None:
        offer = Offer()
        for family in self.families:
            family.describe(node.name, offer)
        if offer != self.offer(node.name):
            self._offers[node.name] = offer
            node.capacity = node.allocatable | offer.capacity
            self._cluster.touch_node(node)
            self._cluster.predicates.relabel(node.name, node.labels | offer.attributes)
            for family in self.families:
                family.offer_changed(node.name, offer)

    # Pods

    def following(self, pod: Pod, known: tuple[Family, ...]) -> tuple[Family, ...]:
        found = tuple([each for each in self.families if each in known or each.follows(pod)])
        return known if found == known else found

    def amounts(self, families: tuple[Family, ...], pod: Pod, amounts: Amounts) -> Amounts:
        for family in families:
            amounts = family.amounts(pod, amounts)
        return amounts

    def put_pod(self, record: PodRecord, pod: Pod) -> None:
        for family in record.families:
            family.put_pod(record, pod)
        self._follow_demands(record)

    def remove_pod(self, record: PodRecord) -> None:
        self.seats.pop(record, None)
        for family in record.families:
            family.remove_pod(record)

    def touch_pod(self, record: PodRecord) -> None:
        """Has its obstacle, demands and ask worked out again."""
        if not record.gone:
            self._follow_demands(record)
            self._cluster.touch(record)

    def set_amounts(self, record: PodRecord, amounts: Amounts) -> None:
        """For when `Family.amounts` has a new answer, though the pod has not changed."""
        if not record.gone:
            self._cluster.set_demand(record, record.demand._replace(amounts=amounts))

    def obstacle(self, record: PodRecord) -> str:
        return next(filter(None, (each.obstacle(record) for each in record.families)), "")

    def fill_ask(self, record: PodRecord, ask: pb.Ask) -> None:
        for family in record.families:
            family.fill_ask(record, ask)
        if record.decided and not record.node and record in self.seats:
            ask.seat.CopyFrom(self.seats[record])

    def devices_of(self, record: PodRecord) -> list[str]:
        return [id for family in record.families for id in family.devices_of(record)]

    # Carrying out a decision

    def assume(self, record: PodRecord, node: str) -> str:
        seat = self.seats.pop(record, None) or pb.Seat()
        for family in record.families:
            if refusal := family.assume(record, node, seat):
                self.forget(record)
                return refusal
        return ""

    def forget(self, record: PodRecord) -> None:
        self.seats.pop(record, None)
        for family in record.families:
            family.forget(record)

    def preparers(self, record: PodRecord) -> list[Family]:
        return [family for family in record.families if family.needs_preparing(record)]

    def binding(self, record: PodRecord) -> Binding | None:
        """None if the pod is bound as any other."""
        contexts = [each for family in record.families if (each := family.binding(record))]
        return _nested(contexts) if contexts else None

    def _follow_demands(self, record: PodRecord) -> None:
        found = [each for family in record.families if (each := family.demands(record))]
        self._cluster.predicates.set_extra_demands(record.uid, tuple(found))


@asynccontextmanager
async def _nested(contexts: list[Binding]) -> AsyncIterator[dict[str, str]]:
    async with AsyncExitStack() as stack:
        annotations: dict[str, str] = {}
        for context in contexts:
            annotations |= await stack.enter_async_context(context)
        yield annotations
