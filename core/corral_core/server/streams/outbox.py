"""Replies that wait for a stream, and the bounds that keep a slow reader from filling memory."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Generic, TypeVar

from corral_core.messages import GangAllocated
from corral_core.server.codec.encode import Reply

M = TypeVar("M")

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
        size_of: Callable[[M], int] | None,
    ) -> None:
        self.replies: deque[Reply] = deque()
        self._members = 0  # Of the gangs among the replies, since each weighs as much as a reply.
        self._encode = encode
        self._size_of = size_of  # In bytes. None if a message may have any size.
        self._on_drained = on_drained
        # An si.v1 response has a list per kind, so only one kind at a time keeps the order.
        self._mix_kinds = ordered
        self._waiters: list[asyncio.Future[None]] = []

    def size(self) -> int:
        return len(self.replies) + self._members

    def add(self, replies: Sequence[Reply]) -> None:
        self.replies.extend(replies)
        self._members += _members(replies)
        self.notify()

    def notify(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).done():
                waiter.set_result(None)

    async def changed(self) -> None:
        """Returns at the next `notify`."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters = [*(other for other in self._waiters if not other.done()), waiter]
        await waiter

    def take(self) -> M:
        """The next message. There must be replies."""
        replies, waiting = self.replies, self.size()
        head: Iterable[Reply] = islice(replies, _BATCH)
        if not self._mix_kinds:
            _, head = next(groupby(head, type))
        batch = list(_within_weight(head) if self._members and waiting > _BATCH else head)
        message = self._encode(batch)
        while self._size_of and len(batch) > 1 and self._size_of(message) > _BATCH_BYTES:
            del batch[len(batch) // 2 :]
            message = self._encode(batch)
        if len(batch) == len(replies):
            replies.clear()
            self._members = 0
        else:
            for _ in batch:
                replies.popleft()
            self._members -= self._members and _members(batch)
        if waiting >= PAUSE_AT:
            self._on_drained()
            self.notify()
        return message

    def clear(self) -> None:
        self.replies.clear()
        self._members = 0
        self.notify()

    async def wait_for_room(self) -> None:
        while self.size() >= STOP_READING_AT:
            await self.changed()


def _members(replies: Iterable[Reply]) -> int:
    return sum([len(reply.members) for reply in replies if type(reply) is GangAllocated])


def _within_weight(replies: Iterable[Reply]) -> Iterator[Reply]:
    weight = 0
    for reply in replies:
        yield reply
        weight += len(reply.members) if type(reply) is GangAllocated else 1
        if weight >= _BATCH:
            return
