"""ResourceClaims as the API server has them, with what the shim is about to write on top."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from corral_k8s.dra.objects import API, FINALIZER, MAX_CONSUMERS, Allocation, ResourceClaim


@dataclass(slots=True, eq=False)
class Claim:
    """There is one for each name that exists, or that a pod uses."""

    namespace: str  # Empty for a placeholder's, which the server knows nothing of.
    name: str
    seen: ResourceClaim | None = None
    watched: int = 0  # The version that the watch has reached. A write's reply may be ahead.
    planned: Allocation | None = None  # Until the server has an allocation.
    ours: bool = False  # The allocation is to go with the last reservation that is undone.
    # All by the pod's UID.
    pods: dict[str, str] = field(default_factory=dict)  # Its node, or "" if it waits.
    payer: str = ""  # Of those with a node, the one whose quota its devices count against.
    assumed: set[str] = field(default_factory=set)  # Placed, and not yet seen to be bound.
    written: set[str] = field(default_factory=set)  # Of those, the server may have heard of these.
    undoing: set[str] = field(default_factory=set)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # As of the last `Claims.settle`.
    held: tuple[str, ...] = ()
    booked_on: str = ""
    standing: object = None

    @property
    def path(self) -> str:
        return f"{API}/namespaces/{self.namespace}/resourceclaims/{self.name}"

    @property
    def allocation(self) -> Allocation | None:
        return (self.seen and self.seen.status.allocation) or self.planned

    @property
    def protected(self) -> bool:
        return self.seen is not None and FINALIZER in self.seen.metadata.finalizers

    def consumers(self) -> set[str]:
        reserved = self.seen.status.reserved_for if self.seen else ()
        return {each.uid for each in reserved} | self.assumed

    def is_reserved_for(self, uid: str) -> bool:
        """On the server."""
        return bool(self.seen and any(each.uid == uid for each in self.seen.status.reserved_for))

    def place(self, uid: str, node: str | None) -> None:
        """With None, the pod no longer uses it."""
        if node is None:
            del self.pods[uid]
        else:
            self.pods[uid] = node
        if node:
            self.payer = self.payer or uid
        elif self.payer == uid:
            self.payer = next((other for other, where in self.pods.items() if where), "")

    def obstacle(self, uid: str) -> str:
        """Why a waiting pod cannot use it, in words that follow its name."""
        if self.seen is None:
            return "does not exist"
        if self.seen.metadata.deletion_timestamp:
            return "is being deleted"
        consumers = self.consumers()
        if self.undoing and (uid in self.undoing or consumers <= self.undoing):
            return "is being freed, so that the pod can be placed afresh"
        if len(consumers) >= MAX_CONSUMERS and uid not in consumers:
            return f"is reserved for {MAX_CONSUMERS} pods, and can take no more"
        return ""


class Claims:
    def __init__(
        self, touch: Callable[[Iterable[str]], None], review: Callable[[Iterable[str]], None]
    ) -> None:
        """`touch` hears of devices whose state may have changed, and `review` of such pods."""
        self.owners: dict[str, tuple[Claim, ...]] = {}  # By device id. Several only by a fault.
        self._by_name: dict[tuple[str, str], Claim] = {}
        self._by_uid: dict[str, Claim] = {}
        self._news: dict[Claim, asyncio.Event] = {}
        self._touch = touch
        self._review = review

    def named(self, namespace: str, name: str) -> Claim:
        key = namespace, name
        return self._by_name.get(key) or self._by_name.setdefault(key, Claim(namespace, name))

    def put(self, item: ResourceClaim) -> None:
        """From the watch, which can be behind the reply to a write."""
        claim = self._by_uid[item.metadata.uid] = self.named(
            item.metadata.namespace, item.metadata.name
        )
        restored = version(item) < claim.watched  # As etcd is from a backup.
        claim.watched = version(item)
        if claim.seen is None or restored or version(item) >= version(claim.seen):
            claim.seen = item
        self._tell(claim)

    def learn(self, claim: Claim, item: ResourceClaim) -> None:
        """From a reply, which can be behind the watch."""
        seen = claim.seen
        if seen and seen.metadata.uid == item.metadata.uid and version(item) > version(seen):
            claim.seen = item
            self.settle(claim)

    def delete(self, uid: str) -> None:
        if claim := self._by_uid.pop(uid, None):
            claim.seen = claim.planned = None
            self._tell(claim)

    async def caught_up(self, claim: Claim) -> None:
        """Returns once the watch has shown the claim as it is known, and so all earlier writes."""
        target = version(claim.seen) if claim.seen else 0
        while claim.seen and claim.watched < target:
            await self._news.setdefault(claim, asyncio.Event()).wait()

    def rival(self, claim: Claim) -> str:
        """Names a device of the claim that another claim has too, if there is one."""
        for result in claim.allocation.devices.results if claim.allocation else ():
            owners = () if result.admin_access or result.share_id else self.owners[result.id]
            for other in owners:
                if other is not claim and other.namespace and other.planned is None:
                    return f"device {result.id} has been given to another claim as well"
        return ""

    def is_taken(self, id: str, node: str) -> bool:
        """Whether it is in use in a way that the core's bookings on the node do not show."""
        return any(claim.booked_on != node for claim in self.owners.get(id, ()))

    def settle(self, claim: Claim) -> None:
        """Call this after any change to a claim."""
        seen = claim.seen
        if (seen and seen.status.allocation) or not (claim.assumed or claim.undoing):
            claim.planned = None
        allocation, consumers = claim.allocation, claim.consumers()
        claim.ours &= bool(allocation or claim.undoing)
        results = allocation.devices.results if allocation else ()
        held = tuple(dict.fromkeys(each.id for each in results if not each.admin_access))
        # If the pods of one node are all that keeps it allocated, they book its devices there.
        # So the core knows that evicting them frees those.
        nodes = {claim.pods.get(uid, "") for uid in consumers}
        booked_on = nodes.pop() if len(nodes) == 1 and (claim.protected or claim.planned) else ""
        if (held, booked_on) != (claim.held, claim.booked_on):
            self._touch({*held, *claim.held})
            self._hold(claim, held)
            claim.booked_on = booked_on
        key = claim.namespace, claim.name
        if not (seen or claim.pods or claim.undoing) and self._by_name.get(key) is claim:
            del self._by_name[key]
        standing = (
            seen and (seen.metadata.uid, seen.metadata.owner_references),
            allocation and (results, allocation.node_selector),
            claim.obstacle(""),
            claim.payer,
            frozenset(claim.undoing),
            consumers if len(consumers) >= MAX_CONSUMERS else None,
        )
        before, claim.standing = claim.standing, standing
        self._review(list(claim.pods) if standing != before else ())

    def _hold(self, claim: Claim, held: tuple[str, ...]) -> None:
        for id in claim.held:
            if others := tuple(each for each in self.owners.pop(id) if each is not claim):
                self.owners[id] = others
        for id in held:
            self.owners[id] = (*self.owners.get(id, ()), claim)
        claim.held = held

    def _tell(self, claim: Claim) -> None:
        self.settle(claim)
        if news := self._news.pop(claim, None):
            news.set()


def version(item: ResourceClaim) -> int:
    return int(item.metadata.resource_version or 0)
