"""Writes a pod's choice of volumes, and waits until its claims are bound."""

import asyncio
from typing import TypeVar
from urllib.parse import quote

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.volumes.claims import Choice
from corral_k8s.volumes.objects import (
    BOUND_BY_CONTROLLER,
    SELECTED_NODE,
    Claim,
    PersistentVolume,
    Stored,
)
from corral_k8s.volumes.places import Reach, admits, volume_place
from corral_k8s.volumes.store import Store

T = TypeVar("T", bound=Stored)

# How often a write is tried when others keep changing the object in ways that do not matter.
MAX_CONFLICTS = 8


class VolumeBindError(Exception):
    """The pod's claims were not bound. Forget the pod's choice and schedule it again."""


class Binding:
    """One pod's choices, from `assume` until they are bound or forgotten.

    Every write names the version that was judged fit. So whatever this process believes, and
    whoever else schedules, no volume is given to a second claim.
    """

    def __init__(self, store: Store, reach: Reach, node: str, choices: list[Choice]) -> None:
        self.choices = choices
        self.node = node
        self.provisioner_gave_up = False
        self._store = store
        self._reach = reach
        self._changed = asyncio.Event()
        self._abandoned = False
        # The (path, version) that each write was based on. The watch may still show it.
        self._outdated: set[tuple[str, str]] = set()

    def invalidate(self) -> None:
        self._changed.set()

    def abandon(self) -> None:
        self._abandoned = True
        self._changed.set()

    async def run(self, client: Client, timeout_s: float) -> None:
        try:
            async with asyncio.timeout(timeout_s):
                # Volumes first: they are what others compete for.
                for choice in sorted(self.choices, key=lambda each: each.volume is None):
                    await self._write(client, choice)
                await self._wait(client)
        except TimeoutError:
            late = [each for each in self.choices if self._bound_volume(each) is None]
            names = ", ".join(each.claim.metadata.name for each in late or self.choices)
            raise VolumeBindError(f"not bound after {timeout_s:g} s: claim {names}") from None
        except (ApiError, UnreachableError, msgspec.DecodeError) as error:
            raise VolumeBindError(f"cannot bind claims: {error}") from error
        finally:
            self._store.dependencies.drop(self)

    async def _write(self, client: Client, choice: Choice) -> None:
        target: Claim | PersistentVolume = choice.volume or choice.claim
        for _ in range(MAX_CONFLICTS):
            self._check_wanted()
            if isinstance(target, Claim):
                patch = self._claim_patch(target)
            else:
                patch = self._volume_patch(choice, target)
            if patch is None:
                return
            self._outdated.add(_version(target))
            try:
                await client.request(
                    "PATCH", _path(target), patch, content_type="application/merge-patch+json"
                )
                return
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
            # Someone else's write, or our own whose reply was lost.
            target = await _fetch(client, target)
        raise VolumeBindError(f"{_title(target)} keeps changing")

    def _claim_patch(self, claim: Claim) -> dict[str, object] | None:
        if claim.selected_node == self.node or claim.spec.volume_name:
            return None
        if claim.selected_node is not None:
            raise VolumeBindError(f"{_title(claim)} is being provisioned on {claim.selected_node}")
        _check_alive(claim)
        return {"metadata": _annotated(claim, SELECTED_NODE, self.node)}

    def _volume_patch(self, choice: Choice, volume: PersistentVolume) -> dict[str, object] | None:
        if volume.is_for(choice.claim):
            return None
        if volume.claim_key:
            raise VolumeBindError(f"{_title(volume)} was taken by another claim")
        if not (volume.free and choice.wish.suits(volume) and self._reaches(volume)):
            raise VolumeBindError(f"{_title(volume)} no longer suits {_title(choice.claim)}")
        meta = choice.claim.metadata
        reference = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
        reference |= {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
        return {
            "metadata": _annotated(volume, BOUND_BY_CONTROLLER, "yes"),
            "spec": {"claimRef": reference},
        }

    async def _wait(self, client: Client) -> None:
        while True:
            self._changed.clear()
            with self._store.dependencies.recording(self):
                self._check_wanted()
                waiting = [each for each in self.choices if not self._is_bound(each)]
                doubted = [each for each in waiting if self._in_doubt(each)]
            if not waiting:
                return
            for choice in doubted:
                await self._confirm(client, choice)
            await self._changed.wait()

    def _is_bound(self, choice: Choice) -> bool:
        claim = self._store.claims.get(choice.claim.key)
        if claim is None or claim.metadata.uid != choice.claim.metadata.uid:
            raise VolumeBindError(f"{_title(choice.claim)} was deleted")
        _check_alive(claim)
        volume = self._bound_volume(choice)
        if volume is not None and not self._reaches(volume):
            raise VolumeBindError(f"{_title(claim)} got {_title(volume)}, out of the node's reach")
        return volume is not None

    def _bound_volume(self, choice: Choice) -> PersistentVolume | None:
        claim = self._store.claims.get(choice.claim.key)
        if claim is None or not claim.bound:
            return None
        # Until the volume's own event has come, it must not look free again.
        volume = self._store.volumes.get(claim.spec.volume_name)
        return volume if volume is not None and volume.is_for(claim) else None

    def _in_doubt(self, choice: Choice) -> bool:
        """Whether the watch shows our write undone. It may be behind, so this is no proof."""
        seen: Claim | PersistentVolume | None
        if choice.volume is None:
            seen = self._store.claims.get(choice.claim.key)
        else:
            seen = self._store.volumes.get(choice.volume.key)
        if seen is None:
            return True
        return not self._stands(choice, seen) and _version(seen) not in self._outdated

    def _stands(self, choice: Choice, target: Claim | PersistentVolume) -> bool:
        if isinstance(target, Claim):
            return target.selected_node == self.node or bool(target.spec.volume_name)
        return target.is_for(choice.claim)

    async def _confirm(self, client: Client, choice: Choice) -> None:
        target: Claim | PersistentVolume = choice.volume or choice.claim
        if self._stands(choice, await _fetch(client, target)):
            return
        if choice.volume is None:
            self.provisioner_gave_up = True
            raise VolumeBindError(f"the provisioner gave up on {_title(target)} on {self.node}")
        raise VolumeBindError(f"{_title(target)} is no longer kept for {_title(choice.claim)}")

    def _reaches(self, volume: PersistentVolume) -> bool:
        labels = self._reach.labels.get(self.node)
        return labels is not None and admits(volume_place(volume), labels)

    def _check_wanted(self) -> None:
        self._store.dependencies.read("node", self.node)
        if self._abandoned:
            raise VolumeBindError("the pod no longer waits for its volumes")
        if self.node not in self._reach.labels:
            raise VolumeBindError(f"node {self.node} was removed")


async def _fetch(client: Client, known: T) -> T:
    """The object as it is now, if it is still the same object."""
    try:
        fresh = msgspec.json.decode(await client.request("GET", _path(known)), type=type(known))
    except ApiError as error:
        if error.status != 404:
            raise
        raise VolumeBindError(f"{_title(known)} was deleted") from None
    if fresh.metadata.uid != known.metadata.uid:
        raise VolumeBindError(f"{_title(known)} was deleted")
    return fresh


def _check_alive(claim: Claim) -> None:
    if claim.metadata.deletion_timestamp is not None:
        raise VolumeBindError(f"{_title(claim)} is being deleted")


def _annotated(target: Stored, key: str, value: str) -> dict[str, object]:
    return {"resourceVersion": target.metadata.resource_version, "annotations": {key: value}}


def _version(target: Stored) -> tuple[str, str]:
    return _path(target), target.metadata.resource_version


def _path(target: Stored) -> str:
    meta = target.metadata
    if isinstance(target, Claim):
        return f"/api/v1/namespaces/{meta.namespace}/persistentvolumeclaims/{meta.name}"
    return f"/api/v1/persistentvolumes/{quote(meta.name, safe='')}"


def _title(target: Stored) -> str:
    return f"{'claim' if isinstance(target, Claim) else 'volume'} {target.metadata.name}"
