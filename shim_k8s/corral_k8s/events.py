"""Kubernetes events, which wait behind binds."""

import asyncio
import logging
import secrets
import socket
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.backlog import Backlog
from corral_k8s.patience import at_most

log = logging.getLogger(__name__)

MAX_WAITING = 200_000
_AT_ONCE = 8
_LAST_EVENTS_S = 5
_MAX_NOTE_BYTES = 1024
# The object has gone with its namespace, or an earlier try got through.
_HARMLESS = (404, 409)


class Subject(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str


class _Event(NamedTuple):
    subject: Subject
    reason: str
    note: str
    warning: bool
    action: str


class Events:
    def __init__(self, client: Client) -> None:
        self.backlog: Backlog[_Event] = Backlog()
        self.wanted: Callable[[Subject], bool] | None = None
        self._client = client
        self._times: dict[_Event, float] = {}
        self._instance = f"corral-{socket.gethostname()}"[:128]
        self._complaint = ""

    def post(
        self,
        subject: Subject,
        reason: str,
        note: str,
        *,
        warning: bool = False,
        action: str = "Scheduling",
    ) -> None:
        """Merges with an equal event that is still waiting."""
        if self.wanted and not self.wanted(subject):
            return
        # Half of the room is kept for the one event that every pod is promised.
        if len(self.backlog) >= (MAX_WAITING if reason == "Scheduled" else MAX_WAITING // 2):
            self._complain("too many are waiting")
            return
        event = _Event(subject, reason, note, warning, action)
        self._times[event] = time.time()
        self.backlog.add(event)

    def drop_all(self) -> None:
        self.backlog.clear()
        self._times.clear()

    async def run(self) -> None:
        """Outlives its cancellation a little, so that the last binds get their events."""
        writer = asyncio.create_task(self.backlog.serve(self._write, _AT_ONCE))
        try:
            await asyncio.shield(writer)
        except asyncio.CancelledError:
            await at_most(_LAST_EVENTS_S, self.backlog.idle.wait())
            raise
        finally:
            writer.cancel()
            await asyncio.wait([writer])

    async def _write(self, event: _Event) -> None:
        subject = event.subject
        when = datetime.fromtimestamp(self._times.pop(event, time.time()), UTC)
        body = {
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": f"{subject.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"},
            "eventTime": f"{when:%Y-%m-%dT%H:%M:%S.%f}Z",
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "action": event.action,
            "note": event.note.encode()[:_MAX_NOTE_BYTES].decode(errors="ignore"),
            "reportingController": "corral",
            "reportingInstance": self._instance,
            "regarding": {"apiVersion": "v1", **subject._asdict()},
        }
        path = f"/apis/events.k8s.io/v1/namespaces/{subject.namespace or 'default'}/events"
        while True:
            try:
                await self._client.request("POST", path, body)
            except UnreachableError:
                await asyncio.sleep(1)
                continue
            except ApiError as error:
                if error.status not in _HARMLESS and "being terminated" not in error.message:
                    self._complain(f"the API server answers {error.status}", error.message)
            return

    def _complain(self, cause: str, detail: str = "") -> None:
        if cause != self._complaint:
            self._complaint = cause
            log.warning("dropping events, because %s. %s", cause, detail)
