"""A copy of the last good config, for a restart that finds a bad one."""

import asyncio
import base64
import gzip
import logging
from collections.abc import Callable
from typing import Literal, NoReturn

import msgspec

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.own_config_maps import OwnConfigMap
from corral_k8s.settings import BadConfigError, overlay, queue_config, read_settings
from corral_proto.json_text import decode

log = logging.getLogger(__name__)

NAME = "corral-last-config"
KEY = "config.json"
MAX_PACKED_BYTES = 1000 << 10
_RETRY_S = 10

# Given a valid queue config, the same without what looks like a secret. It runs in a thread.
Redact = Callable[[str], str]


class _Copy(msgspec.Struct):
    version: Literal[1]
    keys: dict[str, str]


class LastConfig:
    def __init__(self, client: Client, namespace: str, redact: Redact) -> None:
        self.keys: dict[str, str] | None = None  # Those in use, of both ConfigMaps.
        self._config_map = OwnConfigMap(client, namespace, NAME)
        self._redact = redact
        self._changed = asyncio.Event()

    async def load(self) -> None:
        try:
            if text := overlay([await self._config_map.read()]).get(KEY):
                self.keys = decode(text, _Copy).keys
        except (BadConfigError, ValueError) as error:
            log.warning("the copy of the config in ConfigMap %s is ignored: %s", NAME, error)

    def keep(self, keys: dict[str, str]) -> None:
        if keys != self.keys:
            self.keys = keys
            self._changed.set()

    async def run(self) -> NoReturn:
        complaint = ""
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                await self._write(self.keys or {})
            except (ApiError, UnreachableError) as error:
                if str(error) != complaint:
                    complaint = str(error)
                    log.warning("a restart could not fall back on this config: %s", error)
                self._changed.set()
                await asyncio.sleep(_RETRY_S)
            except Exception:
                self._changed.set()  # For when it is run again.
                raise

    async def _write(self, keys: dict[str, str]) -> None:
        packed = await asyncio.to_thread(self._pack, keys)
        content = {f"{KEY}.gz": base64.b64encode(packed).decode()}
        if len(packed) > MAX_PACKED_BYTES:
            log.warning("this config is too large to keep a copy of in ConfigMap %s", NAME)
            content = {}  # Waiting for a good one is better than going back to an outdated one.
        await self._config_map.write({"binaryData": content})

    def _pack(self, keys: dict[str, str]) -> bytes:
        name, queues = queue_config(keys, read_settings(keys, []).policy_group, [])
        keys = keys | {name: self._redact(queues)}
        return gzip.compress(msgspec.json.encode(_Copy(1, keys)))
