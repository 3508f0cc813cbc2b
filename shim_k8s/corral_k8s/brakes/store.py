"""Keeping the brakes in a ConfigMap. What it holds is in force, whoever wrote it."""

import asyncio
import logging
from typing import NoReturn

from corral_k8s.api import ApiError, Client, Informer, UnreachableError
from corral_k8s.brakes import format
from corral_k8s.bugs import blame, keep_going, report
from corral_k8s.cluster import Cluster
from corral_k8s.events import Subject
from corral_k8s.objects import ConfigMap
from corral_k8s.own_config_maps import OwnConfigMap
from corral_proto import brakes
from corral_proto.brake_rules import MAX_BRAKES, MAX_NOTE_CHARS, changed, tidied

log = logging.getLogger(__name__)

NAME = "corral-brakes"
KEY = "brakes.json"


class BrakeStore:
    def __init__(self, client: Client, cluster: Cluster, namespace: str) -> None:
        self._cluster = cluster
        self._config_map = OwnConfigMap(client, namespace, NAME)
        self._data: dict[str, str] | None = {}  # None if it is not known.
        self._newer = ""  # Why it must not be written over.
        path, selector = f"/api/v1/namespaces/{namespace}/configmaps", f"metadata.name={NAME}"
        # News may be older than our last write, so it is only a reason to read again.
        self._informer = Informer(
            client, path, ConfigMap, self._stirred, self._stirred, field_selector=selector
        )

    async def load(self) -> None:
        config_map = ConfigMap()
        try:
            # A Role that is being replaced must not pass for the release of all brakes.
            config_map = await self._config_map.read(insist=True)
            if config_map.data == self._data:
                return
            self._data, self._newer = config_map.data, ""
            if config_map.data and KEY not in config_map.data:
                raise ValueError(f"it lacks the key {KEY}")
            found = format.decode(config_map.data.get(KEY, ""))
        except ValueError as error:
            self._newer = str(error) if isinstance(error, format.NewerFormatError) else ""
            found = self._to_be_safe(config_map, str(error))
        except Exception as error:
            report("read the brakes", error)
            self._data = None
            found = self._to_be_safe(config_map, blame(error))
        log.info("%d brakes are on, by ConfigMap %s", len(found), NAME)
        self._cluster.brakes.adopt(found)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._informer.run())
            await keep_going("follow the brakes", self._follow)

    async def _follow(self) -> NoReturn:
        state = self._cluster.brakes
        while True:
            request, before = await state.requests.get(), state.on
            await self.load()
            if request:
                self._cluster.notify(state.as_change(request.id, await self._store(request)))
            elif state.on != before:
                self._cluster.notify(state.as_change())

    def _stirred(self, _: object) -> None:
        self._cluster.brakes.requests.put_nowait(None)

    async def _store(self, request: brakes.StoreBrake) -> str:
        """Returns why it could not."""
        state, off = self._cluster.brakes, request.off
        if self._newer:
            return f"ConfigMap {NAME} is left alone, as {self._newer}"
        if self._data is None:
            return f"ConfigMap {NAME} is left alone, as Corral has failed to read it"
        try:
            wanted = changed(state.on, tidied(request.brake, off=off), off=off)
            if wanted != state.on:
                text = format.encode(wanted)
                await self._config_map.write({"data": {KEY: text}})
                self._data = {KEY: text}
                state.adopt(format.decode(text))
        except (ValueError, ApiError, UnreachableError) as error:
            log.warning("a brake could not be stored in ConfigMap %s: %s", NAME, error)
            return f"writing ConfigMap {NAME}: {error}"
        except Exception as error:
            report("store a brake", error)
            return f"writing ConfigMap {NAME}: {blame(error)}"
        return ""

    def _to_be_safe(self, config_map: ConfigMap, cause: str) -> list[brakes.Brake]:
        """It may have stopped evictions, and those cannot be undone."""
        note = f"ConfigMap {NAME} cannot be read: {cause}"[:MAX_NOTE_CHARS]
        log.error("evictions are stopped, as %s", note)
        subject = Subject("ConfigMap", self._cluster.namespace, NAME, config_map.metadata.uid)
        self._cluster.events.post(subject, "InvalidBrakes", note, warning=True)
        stop = tidied(brakes.Brake(kind=brakes.Brake.EVICTIONS, note=note))
        others = [each for each in self._cluster.brakes.on if each.kind != each.EVICTIONS]
        return [stop, *others][:MAX_BRAKES]
