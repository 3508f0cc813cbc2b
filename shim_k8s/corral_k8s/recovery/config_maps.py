"""ConfigMaps that the shim writes, and that only say what it holds in memory."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.objects import ConfigMap

log = logging.getLogger(__name__)

_RETRY_READ_S = 1
_RETRY_WRITE_S = 10
_PAUSE_S = 0.2


class _List(msgspec.Struct):
    items: list[ConfigMap]


class Mirror:
    """`render` gives the keys to write. Other keys are left as they are."""

    def __init__(
        self, client: Client, namespace: str, name: str, render: Callable[[], dict[str, str]]
    ) -> None:
        self.name = f"{namespace}/{name}"
        self.left_alone = False  # It holds what could not be read, and a write would lose that.
        self._client = client
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"
        self._own_name = name
        self._render = render
        self._written: dict[str, str] = {}
        self._stale = asyncio.Event()
        self._turn = asyncio.Lock()
        self._complaint = ""

    async def read(self) -> dict[str, str]:
        """Empty if there is none, or it may not be read."""
        params = {"fieldSelector": f"metadata.name={self._own_name}"}
        while True:
            try:
                reply = await self._client.request("GET", self._collection, params=params)
                items = msgspec.json.decode(reply, type=_List).items
            except (ApiError, UnreachableError, msgspec.DecodeError) as error:
                self._complain("read", error)
                if isinstance(error, ApiError) and error.status in (403, 404):
                    return {}
                await asyncio.sleep(_RETRY_READ_S)
            else:
                self._written = items[0].data if items else {}
                return self._written

    def touch(self) -> None:
        self._stale.set()

    async def run(self) -> NoReturn:
        while True:
            await self._stale.wait()
            await self.flush()
            await asyncio.sleep(_PAUSE_S)

    async def flush(self) -> None:
        """Returns once what has been touched so far is written, or has failed to be."""
        async with self._turn:
            if not self._stale.is_set():
                return
            self._stale.clear()
            data = {} if self.left_alone else self._render()
            if data.items() <= self._written.items():
                return
            body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self._own_name}}
            self._written = {}
            try:
                # Server-side apply creates it too, under a rule that can be limited to one name.
                await self._client.request(
                    "PATCH",
                    f"{self._collection}/{self._own_name}",
                    body | {"data": data},
                    content_type="application/apply-patch+yaml",
                    params={"fieldManager": "corral", "force": "true"},
                )
            except (ApiError, UnreachableError) as error:
                self._complain("write", error)
                asyncio.get_running_loop().call_later(_RETRY_WRITE_S, self.touch)
            else:
                self._written, self._complaint = data, ""

    def _complain(self, verb: str, error: Exception) -> None:
        complaint = f"could not {verb} ConfigMap {self.name}: {error}"
        if complaint != self._complaint:
            self._complaint = complaint
            log.warning("%s", complaint)
