"""Replies that wait for a stream, and the bounds that keep a slow reader from filling memory."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from itertools import groupby, islice
from typing import Generic, TypeVar

from google.protobuf.message import Message

from corral_core.server.encode import Reply

M = TypeVar("M", bound=Message)

PAUSE_AT = 50_000  # Waiting replies at which nothing more is placed for this resource manager.
STOP_READING_AT = 500_000  # And at which its requests are left unread.
_BATCH = 1000
_BATCH_BYTES = 3 * 2**20  # gRPC clients accept 4 MiB unless told otherwise.


class Outbox(Generic[M]):
    """Replies are encoded as they leave, so a reader that is behind gets larger batches."""

    def __init__(
        self,
        encode: Callable[[Iterable[Reply]], M],
        on_drained: Callable[[], None],
        *,
        ordered: bool,
    ) -> None:
        self.replies: deque[Reply] = deque()
        self._encode = encode
        self._on_drained = on_drained
        # An si.v1 response has a list per kind, so only one kind at a time keeps the order.
        self._mix_kinds = ordered
        self._changed: asyncio.Future[None] | None = None

    def notify(self) -> None:
        if self._changed:
            self._changed.set_result(None)
            self._changed = None

    async def changed(self) -> None:
        """Returns at the next `notify`."""
        self._changed = self._changed or asyncio.get_running_loop().create_future()
        await asyncio.shield(self._changed)

    def take(self) -> M:
        """The next message. There must be replies."""
        replies, waiting = self.replies, len(self.replies)
        head: Iterable[Reply] = islice(replies, _BATCH)
        if not self._mix_kinds:
            _, head = next(groupby(head, type))
        batch = list(head)
        message = self._encode(batch)
        while len(batch) > 1 and message.ByteSize() > _BATCH_BYTES:
            del batch[len(batch) // 2 :]
            message = self._encode(batch)
        for _ in batch:
            replies.popleft()
        if waiting >= PAUSE_AT:
            self._on_drained()
            self.notify()
        return message

    def clear(self) -> None:
        self.replies.clear()
        self.notify()

    async def wait_for_room(self) -> None:
        while len(self.replies) >= STOP_READING_AT:
            await self.changed()
