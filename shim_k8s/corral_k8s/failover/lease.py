"""Electing the leader by a Lease, as Kubernetes' own controllers do."""

import asyncio
import logging
import secrets
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from corral_k8s.api import ApiError, Client, Informer, UnreachableError
from corral_k8s.objects import Meta, Object
from corral_k8s.patience import at_most

log = logging.getLogger(__name__)

EPOCH = "corral.io/epoch"
# As parts of the lease's duration. The last third is the margin for writes that are on their way.
_RENEW_EVERY = 2 / 15
_WRITE_FOR = 2 / 3
_ANSWER_WITHIN = 1 / 3  # So that one request that is lost leaves time for another.
_RELEASE_S = 2


class _Spec(Object, frozen=True):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    lease_transitions: int | None = None
    acquire_time: str | None = None


class _Lease(Object, frozen=True):
    metadata: Meta
    spec: _Spec = _Spec()


def _now_s() -> float:
    """Unlike the monotonic clock, this one runs on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Election:
    """`client` must be one of its own, so that a renewal never queues behind binds."""

    def __init__(self, client: Client, namespace: str, name: str, duration_s: int) -> None:
        self.name = name
        self.epoch = 0  # Of its latest term. It rises from leader to leader.
        # A restarted container must not take itself for the one before it.
        self.identity = f"{socket.gethostname()[:200]}_{secrets.token_hex(4)}"
        self._client = client
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._duration_s = duration_s
        self._lease: _Lease | None = None
        self._seen_s = self._until_s = 0.0
        self._changed = asyncio.Event()
        self._complaint = ""

    def leads(self) -> bool:
        return _now_s() < self._until_s

    async def acquire(self) -> None:
        """Waits until it is the leader."""
        selector = f"metadata.name={self.name}"
        informer = Informer(
            self._client, self._collection, _Lease, self._see, self._miss, field_selector=selector
        )
        self._lease, self._seen_s = None, 0.0
        watching = asyncio.create_task(informer.run())
        try:
            await informer.synced.wait()
            while not await self._try_when_free():
                pass
        finally:
            watching.cancel()
            await asyncio.wait([watching])

    async def hold(self) -> None:
        """Renews the lease, and returns once it is lost."""
        pause_s = every_s = self._duration_s * _RENEW_EVERY
        while (left_s := self._until_s - _now_s()) > 0:
            try:
                async with asyncio.timeout(
                    min(left_s, pause_s + self._duration_s * _ANSWER_WITHIN)
                ):
                    await asyncio.sleep(pause_s)
                    if self.leads():
                        await self._renew()
                pause_s = every_s
            except TimeoutError:
                pause_s = 0

    async def release(self) -> None:
        """Lets a standby take over at once. Nothing may be scheduled after this."""
        led, self._until_s = self.leads(), 0.0
        if not led:
            return
        try:
            async with asyncio.timeout(_RELEASE_S):
                # A renewal that was cut short may have landed.
                await self._read()
                if self._is_mine():
                    await self._write({"holderIdentity": ""})
                    log.info("handed over lease %s", self.name)
        except (ApiError, UnreachableError, TimeoutError) as error:
            log.warning("could not hand over lease %s, so it has to expire: %s", self.name, error)

    def _see(self, lease: _Lease) -> None:
        holder = lease.spec.holder_identity
        if holder and holder not in (
            self.identity,
            self._lease and self._lease.spec.holder_identity,
        ):
            log.info("standing by, as %r holds lease %s", holder, self.name)
        # Other machines' clocks are not trusted, so a lease runs from when it was seen to change.
        self._lease, self._seen_s = lease, _now_s()
        self._changed.set()

    def _miss(self, uid: str) -> None:
        """Whoever held it may not know yet, so the wait goes on."""
        self._lease = None
        self._changed.set()

    async def _try_when_free(self) -> bool:
        self._changed.clear()
        spec = self._lease.spec if self._lease else None
        duration_s = (spec and spec.lease_duration_seconds) or self._duration_s
        free = not self._seen_s or (spec and spec.holder_identity in (None, "", self.identity))
        wait_s = 0 if free else self._seen_s + duration_s - _now_s()
        if wait_s <= 0:
            if await self._take():
                return True
            wait_s = self._duration_s * _RENEW_EVERY
        await at_most(wait_s, self._changed.wait())
        return False

    async def _take(self) -> bool:
        old, start_s = self._lease, _now_s()
        before = old.metadata.annotations.get(EPOCH, "") if old else ""
        known = int(before) if before.isdecimal() and len(before) < 19 else 0
        # The time carries it on where the Lease has been deleted.
        epoch = max(known + 1, self.epoch + 1, time.time_ns() // 10**6)
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self._duration_s,
            "leaseTransitions": (old.spec.lease_transitions or 0) + 1 if old else 0,
            "acquireTime": _stamp(),
        }
        try:
            async with asyncio.timeout(self._duration_s * _WRITE_FOR):
                await self._write(spec, {EPOCH: str(epoch)})
        except (ApiError, UnreachableError, TimeoutError) as error:
            if not isinstance(error, ApiError) or error.status != 409:
                self._complain("take", error)
            if isinstance(error, ApiError) and error.status in (404, 409):
                await self._look()
            return False
        self.epoch, self._until_s = epoch, start_s + self._duration_s * _WRITE_FOR
        log.info("leading, with lease %s as %r", self.name, self.identity)
        return True

    async def _look(self) -> None:
        """The watch may be stalled, and with an old version the Lease could never be taken."""
        old = self._lease
        with suppress(ApiError, UnreachableError, TimeoutError):
            async with asyncio.timeout(self._duration_s * _WRITE_FOR):
                await self._read()
            if self._lease != old:
                self._seen_s = _now_s()

    async def _renew(self, *, again: bool = True) -> None:
        try:
            start_s = _now_s()
            await self._write({})
            if self.leads():  # After a pause, another may have led in between.
                self._until_s = start_s + self._duration_s * _WRITE_FOR
        except (ApiError, UnreachableError) as error:
            if not isinstance(error, ApiError) or error.status not in (404, 409):
                self._complain("renew", error)
            else:
                with suppress(ApiError, UnreachableError):
                    await self._read()
                if not self._is_mine():
                    self._until_s = 0.0
                elif again:  # The last renewal landed, and only its reply was lost.
                    await self._renew(again=False)

    def _is_mine(self) -> bool:
        return self._lease is not None and self._lease.spec.holder_identity == self.identity

    async def _read(self) -> None:
        try:
            reply = await self._client.request(
                "GET", f"{self._collection}/{self.name}", retry=False
            )
        except ApiError as error:
            if error.status != 404:
                raise
            self._lease = None
        else:
            self._lease = msgspec.json.decode(reply, type=_Lease)

    async def _write(self, spec: dict[str, Any], annotations: dict[str, str] | None = None) -> None:
        """It fails with 409 if the Lease is not as it was last seen."""
        metadata: dict[str, Any] = {"name": self.name, "annotations": annotations or {}}
        body = {"metadata": metadata, "spec": spec | {"renewTime": _stamp()}}
        if self._lease:
            metadata["resourceVersion"] = self._lease.metadata.resource_version
            path, kind = f"{self._collection}/{self.name}", "application/merge-patch+json"
            reply = await self._client.request("PATCH", path, body, content_type=kind, retry=False)
        else:
            reply = await self._client.request("POST", self._collection, body, retry=False)
        self._lease, self._complaint = msgspec.json.decode(reply, type=_Lease), ""

    def _complain(self, verb: str, error: Exception) -> None:
        if (text := str(error) or "there was no answer in time") != self._complaint:
            self._complaint = text
            log.warning("could not %s lease %s: %s", verb, self.name, text)


def _stamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
