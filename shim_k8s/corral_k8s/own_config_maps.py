"""Reading and writing the ConfigMaps in which the shim keeps what the core cannot."""

import asyncio
import logging
from typing import Any

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.objects import ConfigMap

log = logging.getLogger(__name__)

_RETRY_READ_S = 1


class _List(msgspec.Struct):
    items: list[ConfigMap]


class OwnConfigMap:
    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self._client = client
        self._path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._name = name

    async def read(self, *, insist: bool = False) -> ConfigMap:
        """Empty if there is none or, unless it is to `insist`, if it may not be read.

        A list needs no right that following the config does not.
        """
        params = {"fieldSelector": f"metadata.name={self._name}"}
        while True:
            try:
                reply = await self._client.request("GET", self._path, params=params)
                items = msgspec.json.decode(reply, type=_List).items
            except (ApiError, UnreachableError, msgspec.DecodeError) as error:
                log.warning("could not read ConfigMap %s: %s", self._name, error)
                if not insist and isinstance(error, ApiError) and error.status in (403, 404):
                    return ConfigMap()
                await asyncio.sleep(_RETRY_READ_S)
            else:
                return items[0] if items else ConfigMap()

    async def write(self, content: dict[str, Any]) -> None:
        """Server-side apply creates it too, under a rule that can be limited to this one name."""
        await self._client.request(
            "PATCH",
            f"{self._path}/{self._name}",
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self._name}, **content},
            content_type="application/apply-patch+yaml",
            params={"fieldManager": "corral", "force": "true"},
        )
