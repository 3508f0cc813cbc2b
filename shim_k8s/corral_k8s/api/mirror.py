"""A copy of one kind of object, from which an informer can start without a list."""

import asyncio
from typing import Generic

from corral_k8s.api.client import Client
from corral_k8s.api.informer import Informer, Listing, T


class Mirror(Generic[T]):
    def __init__(self, client: Client, path: str, kind: type[T], field_selector: str = "") -> None:
        self._items: dict[str, T] = {}
        self.informer = Informer(
            client, path, kind, self._put, self._delete, field_selector=field_selector
        )
        self._running = asyncio.create_task(self.informer.run())

    def __len__(self) -> int:
        return len(self._items)

    async def stop(self) -> None:
        self._running.cancel()
        await asyncio.wait([self._running])

    async def hand_over(self, *, catch_up: bool) -> Listing[T] | None:
        """With `catch_up`, it has all that was written before this call. None if it cannot say."""
        await self.stop()
        if catch_up:
            await self.informer.catch_up()
        items, self._items = list(self._items.values()), {}
        return Listing(items, self.informer.version) if self.informer.version else None

    def _put(self, item: T) -> None:
        self._items[item.metadata.uid] = item

    def _delete(self, uid: str) -> None:
        self._items.pop(uid, None)
