"""VolumeBinding and VolumeZone: where a pod's claims let it go, and the volumes they get there."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from corral_k8s.predicates.view import NodeView
from corral_k8s.volumes.filters import InPlace, OnNodes, zone_filters
from corral_k8s.volumes.objects import Claim, PersistentVolume
from corral_k8s.volumes.places import EVERYWHERE, NOWHERE, volume_place
from corral_k8s.volumes.pool import Pool, Wish
from corral_k8s.volumes.store import Store
from corral_proto.predicates import Filter


class ClaimUse(NamedTuple):
    key: str
    # The pod's UID if the claim is ephemeral, and so must belong to it.
    owner: str = ""


class Choice(NamedTuple):
    claim: Claim
    wish: Wish
    # None to provision one.
    volume: PersistentVolume | None


@dataclass(slots=True)
class Survey:
    """A pod's claims, sorted by how far they have come."""

    blocked: str = ""
    filters: list[Filter[NodeView]] = field(default_factory=list)
    # Not bound yet, but the volume or the node has been chosen.
    chosen: list[Choice] = field(default_factory=list)
    # Smallest first.
    open: list[tuple[Claim, Wish]] = field(default_factory=list)


@dataclass(slots=True)
class _Reservation:
    volume: PersistentVolume | None
    node: str
    # Pods may share a claim.
    holders: int = 0


def lack(wishes: Iterable[Wish]) -> str:
    """The refusal of a node on which the wishes cannot all be met."""
    wishes = list(wishes)
    what = "a free volume" if len(wishes) == 1 else f"{len(wishes)} free volumes"
    classes = " and ".join(sorted({wish.storage_class for wish in wishes}))
    provisions = any(wish.provisioning != NOWHERE for wish in wishes)
    return f"lack {what} of class {classes}" + (" and cannot provision" if provisions else "")


class Claims:
    def __init__(self, store: Store, pool: Pool) -> None:
        self._store = store
        self._pool = pool
        # By the claim's UID: choices that the API server may not know of yet.
        self._reservations: dict[str, _Reservation] = {}

    def survey(self, uses: Iterable[ClaimUse]) -> Survey:
        survey = Survey()
        for use in uses:
            if problem := self._add(use, survey):
                return Survey(f"claim {use.key.partition('/')[2]} {problem}")
        survey.open.sort(key=lambda each: each[1].size)
        return survey

    def choose(self, survey: Survey, node: NodeView) -> list[Choice] | str:
        """A choice for each claim that is not bound, or a refusal."""
        for each in survey.filters:
            if refusal := each(node).refusal:
                return refusal
        names = self._pool.choose([wish for _, wish in survey.open], node.name, set())
        if isinstance(names, Wish):
            return lack([names])
        return survey.chosen + [
            Choice(claim, wish, self._store.volumes.get(name))
            for (claim, wish), name in zip(survey.open, names, strict=True)
        ]

    def reserve(self, choice: Choice, node: str) -> None:
        uid = choice.claim.metadata.uid
        if uid not in self._reservations:
            self._reservations[uid] = _Reservation(choice.volume, node)
            if choice.volume is not None:
                self._pool.reserve(choice.volume.key)
            self._store.dependencies.touch("claim", choice.claim.key)
        self._reservations[uid].holders += 1

    def release(self, choice: Choice) -> None:
        uid = choice.claim.metadata.uid
        reservation = self._reservations[uid]
        reservation.holders -= 1
        if not reservation.holders:
            del self._reservations[uid]
            if reservation.volume is not None:
                self._pool.unreserve(reservation.volume.key)
            self._store.dependencies.touch("claim", choice.claim.key)

    def _add(self, use: ClaimUse, survey: Survey) -> str:
        """Returns why no node can serve the claim, or ""."""
        claim = self._store.claims.get(use.key)
        if claim is None:
            return "has not been created yet" if use.owner else "does not exist"
        if claim.status.phase == "Lost":
            return f"has lost its volume {claim.spec.volume_name}"
        if claim.metadata.deletion_timestamp is not None:
            return "is being deleted"
        if not may_use(use, claim):
            return "was not created for this pod"
        if claim.bound:
            volume = self._store.volumes.get(claim.spec.volume_name)
            if volume is None:
                return f"is bound to volume {claim.spec.volume_name}, which does not exist"
            survey.filters += [*_reaching(volume), *zone_filters(volume)]
            return ""
        if claim.spec.volume_name:
            return f"is not bound to volume {claim.spec.volume_name} yet"
        if not claim.storage_class:
            return "is not bound yet, and has no storage class"
        storage_class = self._store.classes.get(claim.storage_class)
        if storage_class is None:
            return f"is not bound yet, and its storage class {claim.storage_class} does not exist"
        if storage_class.volume_binding_mode != "WaitForFirstConsumer":
            return f"is not bound yet, and its storage class {claim.storage_class} binds at once"
        self._add_waiting(claim, self._pool.wish(claim, storage_class), survey)
        return ""

    def _add_waiting(self, claim: Claim, wish: Wish, survey: Survey) -> None:
        node, volume = claim.selected_node, None
        if node is None:
            named = self._store.volumes.find(claim.key)
            volume = next((v for v in named if v.is_for(claim) and wish.could_hold(v)), None)
        reservation = self._reservations.get(claim.metadata.uid)
        if reservation is not None and node is None and volume is None:
            node, volume = reservation.node, reservation.volume
        if volume is not None:
            survey.filters += _reaching(volume)
        elif node is not None:
            survey.filters += self._provisioning_on(node, wish)
        else:
            survey.open.append((claim, wish))
            return
        survey.chosen.append(Choice(claim, wish, volume))

    def _provisioning_on(self, node: str, wish: Wish) -> list[OnNodes]:
        self._store.dependencies.read("node", node)
        if wish.needs_capacity:
            self._store.dependencies.read("capacities", wish.storage_class)
        selected = OnNodes(
            frozenset({node}), f"are not {node}, where a volume is being provisioned"
        )
        if self._pool.can_provision(wish, node):
            return [selected]
        return [selected, OnNodes(frozenset(), lack([wish]))]


def may_use(use: ClaimUse, claim: Claim) -> bool:
    owners = claim.metadata.owner_references
    return not use.owner or any(each.controller and each.uid == use.owner for each in owners)


def _reaching(volume: PersistentVolume) -> list[Filter[NodeView]]:
    place = volume_place(volume)
    return [] if place == EVERYWHERE else [InPlace(place, "do not match a volume's node affinity")]
