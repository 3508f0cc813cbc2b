"""What the webhook knows of the cluster: its rules, the namespaces and the PriorityClasses."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NoReturn, TypeVar

import msgspec

from corral_k8s.admission.config_maps import keys_of
from corral_k8s.admission.rules import CAUTIOUS, ENABLE, GENERATE_IDS, read_rules
from corral_k8s.api import ApiError, Client, Informer, UnreachableError
from corral_k8s.bugs import contained
from corral_k8s.contract import ALLOW_PREEMPTION
from corral_k8s.objects import ConfigMap, Namespace, PriorityClass
from corral_k8s.settings import CONFIG_MAPS, BadConfigError

log = logging.getLogger(__name__)

T = TypeVar("T", ConfigMap, Namespace, PriorityClass)

_READ_S = 2  # Well within the time that the API server gives a review.
_NAMESPACES = "/api/v1/namespaces"
_CLASSES = "/apis/scheduling.k8s.io/v1/priorityclasses"
_NO_ANSWER = (ApiError, UnreachableError, TimeoutError, msgspec.DecodeError)


class _ByName(Generic[T]):
    def __init__(self, changed: Callable[[], None] = lambda: None) -> None:
        self.items: dict[str, T] = {}
        self._names: dict[str, str] = {}
        self._changed = changed

    def put(self, item: T) -> None:
        self._names[item.metadata.uid] = item.metadata.name
        self.items[item.metadata.name] = item
        self._changed()

    def delete(self, uid: str) -> None:
        self.items.pop(self._names.pop(uid, ""), None)
        self._changed()


class Facts:
    def __init__(self, client: Client, namespace: str, on_service: Callable[[str], None]) -> None:
        self.rules = CAUTIOUS
        self.protected_classes: set[str] = set()
        self.ready = asyncio.Event()
        self._client = client
        self._on_service = on_service
        self._maps_path = f"{_NAMESPACES}/{namespace}/configmaps"
        self._changed = asyncio.Event()
        self._maps = _ByName[ConfigMap](self._changed.set)
        self._namespaces = _ByName[Namespace]()
        self._classes = _ByName[PriorityClass](self._find_protected)

    async def run(self) -> NoReturn:
        client, maps, spaces, classes = self._client, self._maps, self._namespaces, self._classes
        informers: list[Informer[Any]] = [
            Informer(client, _NAMESPACES, Namespace, self._put_namespace, spaces.delete),
            Informer(client, _CLASSES, PriorityClass, classes.put, classes.delete),
            *(
                Informer(
                    client,
                    self._maps_path,
                    ConfigMap,
                    maps.put,
                    maps.delete,
                    field_selector=f"metadata.name={name}",
                )
                for name in CONFIG_MAPS
            ),
        ]
        async with asyncio.TaskGroup() as tasks:
            for informer in informers:
                tasks.create_task(informer.run())
            for informer in informers:
                await informer.synced.wait()
            while True:
                self._changed.clear()
                if self.rules.hot_refresh:
                    with contained("read the settings"):
                        await self._load()
                else:
                    log.info("a config change waits for a restart, as hot refresh is off")
                self.ready.set()
                await self._changed.wait()

    async def namespace_annotations(self, name: str) -> dict[str, str]:
        """A namespace's first pod may come before the watch's news of it."""
        namespace = self._namespaces.items.get(name)
        if namespace is None and name:
            with suppress(*_NO_ANSWER):
                namespace = await self._read(f"{_NAMESPACES}/{name}", Namespace)
        return namespace.metadata.annotations if namespace else {}

    async def config_maps(self) -> dict[str, ConfigMap]:
        """Read anew, since the two are often applied together."""
        maps = dict(self._maps.items)
        with suppress(*_NO_ANSWER):
            for name in CONFIG_MAPS:
                if found := await self._read(f"{self._maps_path}/{name}", ConfigMap):
                    maps[name] = found
                else:
                    maps.pop(name, None)
        return maps

    async def _read(self, path: str, kind: type[T]) -> T | None:
        async with asyncio.timeout(_READ_S):
            return await self._client.get(path, kind)

    async def _load(self) -> None:
        warnings: list[str] = []
        maps = dict(self._maps.items)
        try:
            self.rules = await asyncio.to_thread(lambda: read_rules(keys_of(maps), warnings))
        except BadConfigError as error:
            outcome = "no pod is routed" if self.rules is CAUTIOUS else "the old ones stay"
            log.warning("the settings are refused, so %s: %s", outcome, error)
            return
        for warning in warnings:
            log.warning("%s", warning)
        self._on_service(self.rules.service)
        log.info("read the settings")

    def _put_namespace(self, namespace: Namespace) -> None:
        meta = namespace.metadata
        ours = {key: text for key in (ENABLE, GENERATE_IDS) if (text := meta.annotations.get(key))}
        self._namespaces.put(Namespace(msgspec.structs.replace(meta, labels={}, annotations=ours)))

    def _find_protected(self) -> None:
        self.protected_classes = {
            name
            for name, each in self._classes.items.items()
            if each.metadata.annotations.get(ALLOW_PREEMPTION) == "false"
        }
