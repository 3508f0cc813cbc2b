"""Writing allocations and reservations on claims, and taking them off again.

Every write names the version that it builds on, so it cannot undo another writer's.
"""

import asyncio
import logging
from collections.abc import Callable
from itertools import count
from typing import Any

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError, backoff
from corral_k8s.backlog import Backlog
from corral_k8s.dra.claims import Claim, Claims
from corral_k8s.dra.objects import FINALIZER, Consumer, ResourceClaim
from corral_k8s.hardware.family import PrepareError

log = logging.getLogger(__name__)

WATCH_WAIT_S = 30
_AT_ONCE = 32
_TRIES = 10

_decode = msgspec.json.Decoder(ResourceClaim).decode


class Writer:
    def __init__(self, client: Client, claims: Claims) -> None:
        self._client = client
        self._claims = claims
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._undone: Backlog[Claim] = Backlog()
        self._failures: dict[Claim, int] = {}

    async def run(self) -> None:
        await self._undone.serve(self._undo, _AT_ONCE)

    async def reserve(self, claim: Claim, pod: Consumer, check: Callable[[], None]) -> None:
        """Writes the planned allocation too. `check` raises PrepareError to call it off."""
        async with claim.lock, self._slots:
            for tries in count(1):
                check()
                try:
                    if await self._reserve_step(claim, pod):
                        break
                except ApiError as error:
                    if error.status != 409 or tries >= _TRIES:
                        raise
                    await self._send(claim, "GET")
                if tries > _TRIES:
                    raise PrepareError(f"claim {claim.name} does not keep what is written on it")
        # Another scheduler may have given one of the devices away just before this write.
        try:
            async with asyncio.timeout(WATCH_WAIT_S):
                await self._claims.caught_up(claim)
        except TimeoutError:
            raise PrepareError(f"the watch has not shown the write to {claim.name}") from None
        check()

    def undo(self, claim: Claim, *uids: str) -> None:
        claim.undoing.update(uids)
        self._undone.add(claim)

    async def _reserve_step(self, claim: Claim, pod: Consumer) -> bool:
        """Whether there was nothing left to write."""
        assert claim.seen
        meta, status = claim.seen.metadata, claim.seen.status
        claim.written.add(pod.uid)
        if status.allocation and claim.is_reserved_for(pod.uid):
            return True
        changes: dict[str, Any] = {"/status/reservedFor": (*status.reserved_for, pod)}
        if status.allocation is None:
            claim.ours = True
            changes["/status/allocation"] = claim.planned
            if not claim.protected:
                await self._patch(
                    claim, "", {"/metadata/finalizers": (*meta.finalizers, FINALIZER)}
                )
                return False
        await self._patch(claim, "/status", changes)
        return False

    async def _undo(self, claim: Claim) -> None:
        async with claim.lock:
            uids = set(claim.undoing)
            try:
                if uids and claim.seen and not self._client.drops(claim.path):
                    await self._send(claim, "GET")  # A write that had no reply may have landed.
                    await self._take_off(claim, uids)
            except (ApiError, UnreachableError, PrepareError) as error:
                status = error.status if isinstance(error, ApiError) else 0
                if status != 404:
                    failures = self._failures[claim] = self._failures.get(claim, 0) + 1
                    if status != 409 and failures % _TRIES == 1:
                        log.warning("could not free claim %s: %s", claim.name, error)
                    delay_s = backoff.delay_s(failures, error)
                    self._undone.add_later(claim, delay_s)
                    return
            self._failures.pop(claim, None)
            claim.undoing -= uids
            self._claims.settle(claim)

    async def _take_off(self, claim: Claim, uids: set[str]) -> None:
        if claim.seen is None:
            return
        status = claim.seen.status
        kept = tuple(each for each in status.reserved_for if each.uid not in uids)
        # As the controller would. It does nothing for a claim that we have taken the last pod off.
        emptied = claim.protected and kept != status.reserved_for
        free = (claim.ours or emptied) and not kept and not claim.assumed
        changes: dict[str, Any] = {"/status/reservedFor": kept}
        if free:
            changes = {"/status": {}}  # With what a driver has said of the devices.
        if kept != status.reserved_for or (free and status.allocation):
            await self._patch(claim, "/status", changes)
        if claim.seen and claim.protected and not (claim.seen.status.allocation or claim.assumed):
            others = [each for each in claim.seen.metadata.finalizers if each != FINALIZER]
            await self._patch(claim, "", {"/metadata/finalizers": others})

    async def _patch(self, claim: Claim, part: str, changes: dict[str, Any]) -> None:
        """Not a merge patch, which would drop the nulls in a driver's parameters."""
        assert claim.seen
        changes = {"/metadata/resourceVersion": claim.seen.metadata.resource_version, **changes}
        body = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        await self._send(claim, "PATCH", part, body)

    async def _send(self, claim: Claim, method: str, part: str = "", body: object = None) -> None:
        reply = await self._client.request(
            method, claim.path + part, body, content_type="application/json-patch+json"
        )
        try:
            self._claims.learn(claim, _decode(reply))
        except msgspec.DecodeError as error:
            raise PrepareError(f"claim {claim.name} cannot be read: {error}") from None
