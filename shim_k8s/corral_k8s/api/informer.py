"""Lists one kind of object, then follows its changes for ever."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from typing import Generic, NamedTuple, Protocol, TypeVar

import msgspec

from corral_k8s.api import backoff
from corral_k8s.api.client import Client
from corral_k8s.api.errors import ApiError, UnreachableError, parse_failure
from corral_k8s.bugs import keep_going, report

PAGE_SIZE = 5000  # For each page, etcd counts all the keys that are left.
WATCH_S = (300, 600)
WATCH_GRACE_S = 30
# A bookmark comes each minute. TCP's probes reach only as far as the load balancer.
SILENT_WATCH_S = 75.0
HEALTHY_WATCH_S = 1.0
RECHECK_S = {403: 60.0, 404: 10.0}  # For an optional kind. Each 403 is a line in an audit log.
QUICK_RECHECKS = 6
YIELD_EVERY_S = 0.01

_TELL_EVERY = 10
_CATCH_UP_S = 1
_CATCH_UP_EVENTS = 2000
_UNDECODABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

log = logging.getLogger(__name__)


class _Identified(Protocol):
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class _Resource(Protocol):
    @property
    def metadata(self) -> _Identified: ...


T = TypeVar("T", bound=_Resource)


class Listing(NamedTuple, Generic[T]):
    items: list[T]
    version: str


class _Meta(msgspec.Struct, rename="camel", gc=False):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Header(msgspec.Struct, gc=False):
    metadata: _Meta


class _Page(msgspec.Struct, gc=False):
    metadata: _Meta
    items: list[msgspec.Raw] | None


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


_decode_header = msgspec.json.Decoder(_Header).decode
_decode_page = msgspec.json.Decoder(_Page).decode
_decode_event = msgspec.json.Decoder(_Event).decode


def not_older_than(version: str) -> dict[str, str]:
    """Lets the server answer a list from its cache, once that has reached this version."""
    return {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}


class Informer(Generic[T]):
    """Calls `on_put` with each new or changed object, and `on_delete` with each uid that goes.

    It keeps no objects. One that cannot be decoded, or whose callback raises, is logged and holds
    up no other. An `optional` kind that is not served, or not permitted, counts as synced.
    `fallbacks` are other versions of the kind, of which the first that is served becomes `path`.
    `known` can stand in for the first list, or `fresh` name a version that is new enough for it.
    """

    def __init__(
        self,
        client: Client,
        path: str,
        kind: type[T],
        on_put: Callable[[T], None],
        on_delete: Callable[[str], None],
        *,
        field_selector: str = "",
        label_selector: str = "",
        optional: bool = False,
        fallbacks: Sequence[str] = (),
        known: Awaitable[Listing[T] | None] | None = None,
        fresh: str = "",
    ) -> None:
        self.path = path
        self.synced = asyncio.Event()  # Set once the first whole list has been delivered.
        self._client = client
        self._decode = msgspec.json.Decoder(kind).decode
        self._on_put = on_put
        self._on_delete = on_delete
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._filter = {name: value for name, value in selectors.items() if value}
        self._known = known
        self._fresh = fresh
        self._optional = optional
        self._paths = (path, *fallbacks)
        self.absent = 0  # 403 or 404, while the server says that of an optional kind.
        self._versions: dict[str, str] = {}  # By uid, for what `on_put` was given.
        self._resume_from = ""  # Empty when a list is due.
        self._yield_at = 0.0

    @property
    def version(self) -> str:
        """That of all it has delivered. Empty if that is no whole state."""
        return self._resume_from

    async def catch_up(self) -> None:
        """While it is not running. A new watch is sent all that was missed before anything else."""
        try:
            if self._resume_from:
                async with asyncio.timeout(2 * _CATCH_UP_S + 1):
                    # A watch is served from a cache that may lag. A list waits for that cache.
                    params = self._filter | {"limit": "1"}
                    await self._client.request("GET", self.path, params=params, retry=False)
                    if await self._watch(_CATCH_UP_S) > _CATCH_UP_EVENTS:  # There may be more.
                        self._resume_from = ""
        except (ApiError, UnreachableError, TimeoutError, *_UNDECODABLE):
            self._resume_from = ""

    async def run(self) -> None:
        if self._known and (listing := await self._known):
            listing.items.reverse()
            while listing.items:
                self._put(listing.items.pop())
                await self._share_the_loop()
            self._resume_from = listing.version
            self.synced.set()
        await keep_going(f"watch {self.path}", self._follow)

    async def _follow(self) -> None:
        failures = 0
        while True:
            error: Exception | None = None
            watching_since = None
            try:
                if not self._resume_from:
                    await self._find_and_list()
                watching_since = time.monotonic()
                await self._watch(random.randint(*WATCH_S))
            except (ApiError, UnreachableError, *_UNDECODABLE) as failure:
                error = failure
            except Exception:
                self._resume_from = ""  # A watch would bring the same event again.
                raise
            # Even a watch that ends cleanly must not be reopened in a tight loop.
            if watching_since and time.monotonic() - watching_since >= HEALTHY_WATCH_S:
                failures = 0
            failures += 1
            if error:
                self._recover(error, failures)
            # Not at once: a server that is starting up forbids everything for a moment.
            if self.absent and failures > QUICK_RECHECKS:
                await asyncio.sleep(RECHECK_S[self.absent])
            else:
                await asyncio.sleep(backoff.delay_s(failures, error))

    def _recover(self, error: Exception, failures: int) -> None:
        """Report a failure, and decide whether the watch can resume or a list is due."""
        status = error.status if isinstance(error, ApiError) else 0
        # 504 is how the server says that our version lies in its future.
        if not isinstance(error, UnreachableError) and status not in (401, 429, 502, 503):
            self._resume_from = ""
        if self._optional and status in RECHECK_S:
            if not self.absent and status == 404:
                log.info("going on without %s, which is optional and not installed", self.path)
            elif not self.absent:
                log.warning("going on without %s: %s", self.path, error)
            self.absent = status
            for uid in list(self._versions) if status == 404 else ():
                self._delete(uid)
            self.synced.set()
        else:
            # An outage is told when it begins, and then only now and again.
            level = logging.INFO if status == 410 else logging.WARNING
            level = level if failures % _TELL_EVERY == 1 else logging.DEBUG
            log.log(level, "watching %s failed, trying again: %s", self.path, error)
            if self._optional and status and failures >= QUICK_RECHECKS:
                self.synced.set()  # Someone's broken extension must not stop all scheduling.

    async def _find_and_list(self) -> None:
        for path in self._paths:
            self.path = path
            try:
                await self._list()
            except ApiError as error:
                if error.status != 404 or path == self._paths[-1]:
                    raise
            else:
                return

    async def _list(self) -> None:
        gone = set(self._versions)
        newcomers: list[T] = []
        async with aclosing(self._pages()) as pages:
            async for page in pages:
                for raw in page.items or ():
                    item, meta = self._read(raw)
                    gone.discard(meta.uid)
                    if item is not None and gone and meta.uid not in self._versions:
                        # It may have taken the name of one that is gone, which must leave first.
                        newcomers.append(item)
                    elif item is not None:
                        self._put(item)
                    await self._share_the_loop()
                version = page.metadata.resource_version
        for uid in sorted(gone):
            self._delete(uid)
            await self._share_the_loop()
        for item in newcomers:
            self._put(item)
            await self._share_the_loop()
        self._resume_from = version
        self.absent = 0
        self.synced.set()

    async def _pages(self) -> AsyncGenerator[_Page, None]:
        """The server prepares each page while the one before it is worked through."""

        def fetch(token: str) -> asyncio.Task[bytes]:
            params = {**self._filter, "limit": str(PAGE_SIZE)}
            if token:
                params["continue"] = token
            elif self._fresh:
                params |= not_older_than(self._fresh)
                self._fresh = ""  # By the next try it is old.
            # A list that is under way is worth retrying; before that, `run` does it and says why.
            request = self._client.request("GET", self.path, params=params, retry=bool(token))
            return asyncio.create_task(request)

        coming = fetch("")
        try:
            while (page := _decode_page(await coming)).metadata.next_page:
                coming = fetch(page.metadata.next_page)
                yield page
            yield page
        finally:
            coming.cancel()
            await asyncio.gather(coming, return_exceptions=True)

    async def _watch(self, timeout_s: int) -> int:
        """Returns the number of events."""
        params = self._filter | {
            "watch": "true",
            "resourceVersion": self._resume_from,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(timeout_s),
        }
        stream = self._client.stream(self.path, params, timeout_s + WATCH_GRACE_S, SILENT_WATCH_S)
        events = 0
        async with aclosing(stream):
            async for lines in stream:
                events += len(lines)
                for line in lines:
                    if line and not line.isspace():
                        self._apply(_decode_event(line))
                    await self._share_the_loop()
        return events

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise parse_failure(bytes(event.object))
        if event.type in ("ADDED", "MODIFIED"):
            item, meta = self._read(event.object)
            if item is not None:
                self._put(item)
        else:
            meta = _decode_header(event.object).metadata
            if event.type == "DELETED":
                self._delete(meta.uid)
        self._resume_from = meta.resource_version or self._resume_from

    def _read(self, raw: msgspec.Raw) -> tuple[T | None, _Identified]:
        try:
            item = self._decode(raw)
        except Exception as error:
            if not isinstance(error, _UNDECODABLE):
                report(f"decode an object of {self.path}", error)
            try:
                meta = _decode_header(raw).metadata
            except _UNDECODABLE:
                meta = _Meta()
            name = f"{meta.namespace}/{meta.name}".lstrip("/")
            log.error("cannot read %r in %s, so it stays as it was: %s", name, self.path, error)
            return None, meta
        return item, item.metadata

    def _put(self, item: T) -> None:
        uid, version = item.metadata.uid, item.metadata.resource_version
        if version and self._versions.get(uid) == version:
            return
        self._versions[uid] = version
        try:
            self._on_put(item)
        except Exception as error:
            self._versions[uid] = ""  # The next list offers it again.
            report(f"take in {uid!r} of {self.path}", error)

    def _delete(self, uid: str) -> None:
        if self._versions.pop(uid, None) is not None:
            try:
                self._on_delete(uid)
            except Exception as error:
                report(f"remove {uid!r} of {self.path}", error)

    async def _share_the_loop(self) -> None:
        if time.monotonic() >= self._yield_at:
            await asyncio.sleep(0)
            self._yield_at = time.monotonic() + YIELD_EVERY_S
