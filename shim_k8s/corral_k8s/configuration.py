"""Following the ConfigMaps, and keeping the last good config."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NoReturn

from corral_k8s.api import Client, Informer
from corral_k8s.bugs import blame, contained, keep_going, report
from corral_k8s.events import Events, Subject
from corral_k8s.hardware.family import Family
from corral_k8s.last_config import LastConfig, Redact
from corral_k8s.objects import ConfigMap
from corral_k8s.settings import (
    CONFIG_MAPS,
    BadConfigError,
    Settings,
    keys_in_use,
    overlay,
    queue_config,
    read_settings,
)

log = logging.getLogger(__name__)

_NO_CONFIG = (
    "no queue config in namespace %s: no ConfigMap %s has %r. Unless the core has a --config, "
    "each namespace gets a queue with no quota. Is --namespace right?"
)

# Given a queue config's text and name, what is wrong with it, or "". It runs in a thread.
ConfigCheck = Callable[[str, str], str]


class Configuration:
    def __init__(
        self,
        client: Client,
        namespace: str,
        events: Events,
        check: ConfigCheck,
        redact: Redact,
        families: Iterable[type[Family]],
    ) -> None:
        self.settings = Settings()
        self.queues = ""  # Empty for the core's own.
        self.loaded = asyncio.Event()
        self.on_change: Callable[[], None] | None = None
        self._accepted: str | None = None
        self._keys: dict[str, str] = {}  # Those that `settings` and `queues` were read from.
        self._last = LastConfig(client, namespace, redact)
        self._namespace = namespace
        self._events = events
        self._check = check
        self._prefixes = tuple(family.SETTINGS for family in families if family.SETTINGS)
        self._maps: dict[str, ConfigMap] = {}  # By UID.
        self._changed = asyncio.Event()
        path = f"/api/v1/namespaces/{namespace}/configmaps"
        self._informers = [
            Informer(
                client,
                path,
                ConfigMap,
                self._put,
                self._delete,
                field_selector=f"metadata.name={name}",
            )
            for name in CONFIG_MAPS
        ]

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as tasks:
            for informer in self._informers:
                tasks.create_task(informer.run())
            with contained("read the last good config"):
                await self._last.load()
            tasks.create_task(keep_going("keep a copy of the config", self._last.run))
            for informer in self._informers:
                await informer.synced.wait()
            while True:
                self._changed.clear()
                if self.settings.hot_refresh:
                    await self._load()
                else:
                    log.info("a config change waits for a restart, as hot refresh is off")
                await self._changed.wait()

    def answered(self, queues: str, error: str) -> None:
        """The core has the last word, since one of another version may be stricter."""
        if not error:
            self._accepted = queues
            self._keep_if_accepted()
            return
        self.warn(f"the core refuses the config, so the old one stays: {error}")
        if self.queues == queues:
            self.queues = self._accepted or ""
            self._keys = self._last.keys or {}

    def _keep_if_accepted(self) -> None:
        if self.queues == self._accepted:
            self._last.keep(self._keys)

    def _put(self, config_map: ConfigMap) -> None:
        self._maps[config_map.metadata.uid] = config_map
        self._changed.set()

    def _delete(self, uid: str) -> None:
        self._maps.pop(uid, None)
        self._changed.set()

    def _in_order(self) -> list[ConfigMap]:
        return sorted(self._maps.values(), key=lambda each: CONFIG_MAPS.index(each.metadata.name))

    async def _load(self) -> None:
        if fault := await self._try(lambda: overlay(self._in_order())):
            outcome = "the old one stays" if self.loaded.is_set() else await self._fall_back()
            self.warn(f"the config is refused, so {outcome}: {fault}")

    async def _fall_back(self) -> str:
        # This release may be stricter than the last.
        if (keys := self._last.keys) is None or await self._try(keys.copy):
            return "scheduling waits for a good one"
        return "the last good one is used"

    async def _try(self, read_keys: Callable[[], dict[str, str]]) -> str:
        """Adopts them, or says why not."""
        try:
            await self._adopt(read_keys())
        except BadConfigError as error:
            return str(error)
        except Exception as error:
            report("read the config", error)
            return blame(error)
        return ""

    async def _adopt(self, keys: dict[str, str]) -> None:
        """Raises BadConfigError."""
        running = self.loaded.is_set()
        warnings: list[str] = []
        settings = read_settings(keys, warnings, self._prefixes)
        group = (self.settings if running else settings).policy_group
        misnamed: list[str] = []
        name, queues = queue_config(keys, group, misnamed)
        if misnamed and (self.queues if running else (self._last.keys or {}).get(name)):
            raise BadConfigError(misnamed[0])  # A slip in a file's name must not lift all quotas.
        if queues != self.queues and (error := await asyncio.to_thread(self._check, queues, name)):
            raise BadConfigError(error)
        in_use = keys_in_use(keys, group, self._prefixes)
        for warning in warnings + misnamed:
            self.warn(warning)
        self.settings = replace(
            self.settings if running else settings, hot_refresh=settings.hot_refresh
        )
        if self.settings != settings:
            log.warning("a changed setting in the ConfigMaps waits for a restart")
        if not queues.strip() and (self.queues or not running):
            log.warning(_NO_CONFIG, self._namespace, " or ".join(CONFIG_MAPS), name)
        self.queues, self._keys = queues, in_use
        self._keep_if_accepted()
        self.loaded.set()
        if self.on_change:
            self.on_change()

    def warn(self, message: str) -> None:
        log.warning("%s", message)
        for config_map in self._in_order()[-1:]:
            meta = config_map.metadata
            subject = Subject("ConfigMap", meta.namespace, meta.name, meta.uid)
            self._events.post(subject, "InvalidConfig", message, warning=True)
