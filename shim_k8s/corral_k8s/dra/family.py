"""The hooks for pods with resource claims. Without such pods they only keep three watches."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from corral_k8s.api import Client, Informer
from corral_k8s.cluster import Cluster
from corral_k8s.dra import allocations, offers, placeholders, plans, quotas
from corral_k8s.dra.claims import Claim, Claims
from corral_k8s.dra.classes import Classes
from corral_k8s.dra.loans import Loans
from corral_k8s.dra.objects import API, Consumer, DeviceClass, ResourceClaim, ResourceSlice
from corral_k8s.dra.pools import Pools
from corral_k8s.dra.sieves import Sieves
from corral_k8s.dra.sweep import Sweep
from corral_k8s.dra.users import User, Users
from corral_k8s.dra.writer import Writer
from corral_k8s.hardware.family import Amounts, Family, Offer, PrepareError
from corral_k8s.hardware.hub import Binding
from corral_k8s.objects import Node, Pod
from corral_k8s.predicates.demands import Demands
from corral_k8s.predicates.selectors import node_selector_matches
from corral_k8s.records import UNSCHEDULABLE, AppRecord, PodRecord
from corral_proto import pb

RECHECK_S = 2.0


class Dra(Family):
    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._pools = Pools()
        self._classes = Classes(cluster)
        self._sweep = Sweep(cluster)
        self._loans = Loans(cluster, self._sweep)
        self._sieves = Sieves(self._pools, self._sweep.now, self._review)
        self._claims = Claims(self._touch_devices, self._review)
        self._users = Users(cluster, self._claims, self._sieves, self._classes)
        self._writer = Writer(client, self._claims)
        # Pods whose obstacle can go without any news of them or their claims.
        self._barred: dict[PodRecord, None] = {}
        self._suspects: set[User] = set()
        self._timer: asyncio.TimerHandle | None = None
        kinds: tuple[tuple[str, Any, Any, Any], ...] = (
            ("resourceclaims", ResourceClaim, self._claims.put, self._claims.delete),
            ("resourceslices", ResourceSlice, self._put_slice, self._delete_slice),
            ("deviceclasses", DeviceClass, self._put_class, self._delete_class),
        )
        self._informers = [
            Informer(client, f"{API}/{plural}", *rest, optional=True) for plural, *rest in kinds
        ]

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        tasks.create_task(self._writer.run())
        for informer in self._informers:
            tasks.create_task(informer.run())
        for informer in self._informers:
            await informer.synced.wait()

    def synced(self) -> None:
        self._sieves.finish()

    # Slices and classes

    def _put_slice(self, item: ResourceSlice) -> None:
        self._sieves.apply(self._pools.put(item))

    def _delete_slice(self, uid: str) -> None:
        self._sieves.apply(self._pools.delete(uid))

    def _put_class(self, item: DeviceClass) -> None:
        self._classes.put(item)
        self._review(list(self._users.all))

    def _delete_class(self, uid: str) -> None:
        self._classes.delete(uid)
        self._review(list(self._users.all))

    def _review(self, uids: Iterable[str]) -> None:
        self._users.review(uids)
        self._arm()

    # Nodes

    def put_node(self, node: Node) -> None:
        if self._classes.capacity:
            meta, known = node.metadata, self.cluster.nodes[node.metadata.name]
            if (meta.uid, meta.labels) != (known.uid, known.labels):
                self.cluster.hardware.touch_node(meta.name)

    def describe(self, name: str, offer: Offer) -> None:
        offer.capacity |= self._classes.capacity
        if sieves := self._sieves.all.values():
            slices = list(self._pools.at(self.cluster.nodes[name]))
            room = offers.MAX_DEVICES - len(offer.devices)
            lent = self._loans.nodes
            offer.devices += offers.describe(name, slices, sieves, self._claims, lent, room)

    def _touch_devices(self, ids: Iterable[str]) -> None:
        if self._sieves.all:
            known = self._pools.devices
            self._sweep.soon({known[id].reach for id in ids if id in known})

    # Pods

    def follows(self, pod: Pod) -> bool:
        return bool(
            pod.spec.resource_claims
            or placeholders.requests_of(pod)
            or (self._classes.specs and self._classes.named(pod))
        )

    def amounts(self, pod: Pod, amounts: Amounts) -> Amounts:
        user = self._users.all.get(pod.metadata.uid)
        return quotas.replacing(amounts, user.outlook.counted) if user and user.pays else amounts

    def put_pod(self, record: PodRecord, pod: Pod) -> None:
        user = self._users.all.get(record.uid)
        if user and user.assumed and pod.spec.node_name:
            self._drop_assumption(user, undo=pod.spec.node_name != user.node)
        self._users.put(record, pod)
        self._arm()

    def remove_pod(self, record: PodRecord) -> None:
        self._barred.pop(record, None)
        if user := self._users.all.get(record.uid):
            self._drop_assumption(user, undo=True)
            self._users.remove(user)

    def group_changed(self, record: PodRecord) -> None:
        if record.pod:
            self._users.put(record, record.pod)

    def obstacle(self, record: PodRecord) -> str:
        pod = record.pod
        if pod and (bar := self._unreadable(pod) or self._classes.obstacle(pod)):
            self._barred[record] = None
            self._arm()
            return bar
        return self._users.all[record.uid].outlook.obstacle

    def demands(self, record: PodRecord) -> Demands | None:
        user = self._users.all.get(record.uid)
        return user.demands() if user else None

    def fill_ask(self, record: PodRecord, ask: pb.Ask) -> None:
        user = self._users.all[record.uid]
        outlook = user.outlook
        if record.node and user.claims:
            ask.seat.SetInParent()  # Even with no devices it replaces what the core has booked.
            for id in outlook.devices:
                ask.seat.devices.add(device_id=id)
        elif outlook.plan and outlook.plan.requests:
            heeds = record.app in self._loans.heeding
            ask.constraints.devices.CopyFrom(plans.request_for(outlook.plan, outlook.aside, heeds))

    def devices_of(self, record: PodRecord) -> Sequence[str]:
        user = self._users.all.get(record.uid)
        return user.outlook.devices if user else ()

    def clash(self, record: PodRecord, others: Sequence[PodRecord]) -> str:
        user, node = self._users.all[record.uid], self.cluster.predicates.node_view(record.node)
        for claim in user.claims:
            # We may have freed it, or allocated it elsewhere, while the pod seemed to wait.
            selector = claim.allocation.node_selector if claim.allocation else None
            kept = claim.is_reserved_for(record.uid) and record.uid not in claim.undoing
            if not kept or (
                selector and not node_selector_matches(selector, node.name, node.labels)
            ):
                return f"claim {claim.name} is no longer reserved for it there"
            for id in claim.held:
                if len(self._claims.owners[id]) > 1:
                    return f"its device {id} has been given to another claim as well"
        return ""

    def _unreadable(self, pod: Pod) -> str:
        for informer in self._informers if pod.spec.resource_claims else ():
            if informer.absent == 403:
                plural = informer.path.rpartition("/")[2]
                return f"it has resource claims, and Corral may not list and watch {plural}"
            if informer.absent:
                return "it has resource claims, and the cluster does not serve resource.k8s.io/v1"
        return ""

    # What no event announces

    def _arm(self) -> None:
        if self._timer is None and (self._barred or self._users.pinned):
            self._timer = asyncio.get_running_loop().call_later(RECHECK_S, self._recheck)

    def _recheck(self) -> None:
        self._timer = None
        self._classes.forget_nodes()
        barred, self._barred = self._barred, {}
        for record in barred:
            if record.waiting and self.obstacle(record) != record.obstacle:
                self.cluster.touch(record)
        # Twice in a row, so that the reason is not from before the claim was allocated.
        stuck = {user for user in self._users.pinned if user.record.waiting and user.record.reason}
        for user in stuck & self._suspects:
            for claim in user.claims:
                self._free_if_idle(claim, user.record)
        self._suspects = stuck
        self._arm()

    def _free_if_idle(self, claim: Claim, record: PodRecord) -> None:
        """A scheduler that stopped between allocating and binding must not tie a pod for ever."""
        if not (claim.allocation and claim.protected) or claim.undoing or claim.assumed:
            return
        consumers = claim.consumers()
        if consumers:
            idle = all(claim.pods.get(uid) == "" for uid in consumers)
        else:
            unplaceable = record.reason is not None and record.reason.kind == UNSCHEDULABLE
            idle = unplaceable and claim.allocation.node_selector is not None
        if idle and not any(claim.pods.values()):
            claim.ours = True
            self._writer.undo(claim, record.uid, *consumers)
            self._claims.settle(claim)

    # Carrying out a decision

    def assume(self, record: PodRecord, node: str, seat: pb.Seat) -> str:
        user = self._users.all[record.uid]
        plan, claims = user.outlook.plan, user.outlook.open
        if plan is None or user.outlook.follows:
            return "the pod that it shares a claim with has not been placed"
        way = plan.ways[min(seat.alternative, len(plan.ways) - 1)]
        slices = list(self._pools.at(self.cluster.nodes[node]))
        picks = allocations.confirm(way, seat, slices, self._sieves.all, self._claims.owners)
        if picks is None:
            self.cluster.hardware.touch_node(node)  # The sweep may not have got there yet.
            self._lend_to_gang(record.app)
            return "those that were chosen for its claims have been taken, or have changed"
        for position, claim in enumerate(claims):
            assert claim.seen
            claim.planned = allocations.allocation_for(
                claim.seen, position, way, picks, self._classes.specs
            )
        for claim in user.claims:
            assert claim.seen
            assert claim.allocation
            claim.assumed.add(record.uid)
            user.assumed[claim] = claim.seen.metadata.uid, claim.allocation
        self._users.place(user, node)
        return ""

    def _lend_to_gang(self, app: AppRecord | None) -> None:
        """The shared devices that its earlier members have just taken."""
        if not (app and app.gang):
            return
        users = (self._users.all.get(record.uid) for record in app.pods)
        taken = {
            device: user.node
            for user in users
            if user and user.assumed
            for id in user.outlook.devices
            if (device := self._pools.devices.get(id)) and not device.reach.node
        }
        if taken:
            self._loans.lend(app, taken)

    def forget(self, record: PodRecord) -> None:
        if (user := self._users.all.get(record.uid)) and user.node:
            self._drop_assumption(user, undo=True)
            self._users.place(user, "")
            self._arm()

    def _drop_assumption(self, user: User, *, undo: bool) -> None:
        uid, assumed, user.assumed = user.record.uid, user.assumed, {}
        for claim in assumed:
            if undo and (uid in claim.written or claim.ours or claim.is_reserved_for(uid)):
                self._writer.undo(claim, uid)
            claim.assumed.discard(uid)
            claim.written.discard(uid)
            if not (claim.assumed or claim.undoing):
                claim.planned = None

    def needs_preparing(self, record: PodRecord) -> bool:
        user = self._users.all.get(record.uid)
        return bool(user and user.assumed and not user.stand_in)

    async def prepare(self, record: PodRecord) -> None:
        user = self._users.all[record.uid]
        assumed, pod = user.assumed, Consumer("", "pods", record.subject.name, record.uid)
        for claim in assumed:
            await self._writer.reserve(claim, pod, lambda: self._check(user, assumed))

    def binding(self, record: PodRecord) -> Binding | None:
        user = self._users.all.get(record.uid)
        return self._checked(user) if user and user.assumed else None

    @asynccontextmanager
    async def _checked(self, user: User) -> AsyncIterator[dict[str, str]]:
        """Its volumes, or its gang, may have taken minutes since its claims were written."""
        self._check(user, user.assumed)
        annotations: dict[str, str] = {}
        for claim, (_, allocation) in user.assumed.items():
            if claim is user.stand_in:
                annotations = placeholders.annotations(allocation)
            elif not claim.is_reserved_for(user.record.uid):
                raise PrepareError(f"claim {claim.name} is no longer reserved for it")
        yield annotations

    def _check(self, user: User, assumed: object) -> None:
        if user.assumed is not assumed:
            raise PrepareError("the pod has changed")
        for claim, (uid, allocation) in user.assumed.items():
            meta, results = claim.seen.metadata if claim.seen else None, allocation.devices.results
            if meta is None or meta.uid != uid or meta.deletion_timestamp:
                raise PrepareError(f"claim {claim.name} has been deleted")
            if claim.allocation is None or claim.allocation.devices.results != results:
                raise PrepareError(f"someone else has allocated or freed claim {claim.name}")
            if rival := self._claims.rival(claim):
                raise PrepareError(rival)
            for result in results if claim.planned else ():
                if result.id not in self._pools.devices:
                    raise PrepareError(f"device {result.id} is gone")
