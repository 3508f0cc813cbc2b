"""The shim, its binder and a real core, with dicts for the API server and its claim controller."""

import asyncio
import copy
from collections import deque
from contextlib import asynccontextmanager
from itertools import count

import msgspec

from corral_core.server import Core
from corral_k8s.api import ApiError
from corral_k8s.binder import Binder
from corral_k8s.dra import Dra
from tests.k8s.dra import builders as b
from tests.k8s.gpu_sharing.offline import Offline

KINDS = ("ResourceClaim", "ResourceSlice", "DeviceClass")  # In the order of the family's watches.


class Site(Offline):
    def __init__(self, core, **options):
        super().__init__(core, **options)
        self.objects = {kind: {} for kind in KINDS}  # By name.
        self.claims = self.objects["ResourceClaim"]
        self.news = deque()  # Claims as they were written, which the watch has yet to show.
        self._versions, self._tasks = count(1), set()

    def families(self):
        dra = Dra(self.cluster, self)
        self._watches = dict(zip(KINDS, dra._informers, strict=True))
        self._binder = Binder(self, self.cluster)
        self._binder._aside = self
        self.create_task(dra._writer.run())
        self.news.clear()
        for kind in KINDS:
            for item in self.objects[kind].values():
                self._show(item)
        self.dra = dra
        return (dra,)

    def create_task(self, work):
        self._tasks.add(task := asyncio.create_task(work))
        return task

    async def stop(self):
        tasks, self._tasks = self._tasks, set()
        for task in tasks:
            task.cancel()
        for outcome in await asyncio.gather(*tasks, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def restart(self):
        await self.stop()
        await super().restart()

    def add(self, *items):
        for item in items:
            if item["kind"] in KINDS:
                self.write(item)
                self.watch()
            else:
                (self.put_pods if item["kind"] == "Pod" else self.put_nodes)(item)

    def write(self, item):
        meta = item["metadata"]
        meta.setdefault("uid", meta["name"])
        meta.update(namespace="default", resourceVersion=str(next(self._versions)))
        item.setdefault("status", {})
        self.objects[item["kind"]][meta["name"]] = item
        if item["kind"] == "ResourceClaim":
            self.news.append(copy.deepcopy(item))
        else:
            self._show(item)

    def watch(self, most=None):
        for _ in range(len(self.news))[:most]:
            self._show(self.news.popleft())

    def _show(self, item):
        watch = self._watches[item["kind"]]
        watch._on_put(watch._decode(msgspec.json.encode(item)))

    def control(self):
        """Takes pods that have gone off their claims, and frees a claim with its last pod."""
        alive = {pod["metadata"]["uid"] for pod in self.pods.values()}
        for claim in self.claims.values():
            reserved = claim["status"].get("reservedFor", [])
            kept = [each for each in reserved if each["uid"] in alive or "apiGroup" in each]
            if kept != reserved:
                claim["status"] = claim["status"] | {"reservedFor": kept} if kept else {}
                claim["metadata"]["finalizers"] = [b.FINALIZER] * bool(kept)
                self.write(claim)

    def drops(self, path):
        return False

    async def request(self, method, path, body=None, **_):
        plural, name, *_ = path.partition("/default/")[2].split("/")
        item = (self.pods if plural == "pods" else self.claims).get(name)
        if item is None:
            raise ApiError(404, "NotFound", name)
        body = msgspec.json.decode(msgspec.json.encode(body))
        if method == "POST":
            item["metadata"]["annotations"] |= body["metadata"].get("annotations", {})
            item["spec"]["nodeName"] = body["target"]["name"]
            self.put_pods(item)
        elif method == "PATCH":
            if body[0]["value"] != item["metadata"]["resourceVersion"]:
                raise ApiError(409, "Conflict", name)
            for change in body:
                _, *parents, key = change["path"].split("/")
                (item[parents[0]] if parents else item)[key] = change["value"]
            self.write(item)
        return msgspec.json.encode(item)

    async def carry_out(self):
        self.create_task(self._binder._carry_out(self.decisions.pop(0)))

    async def settle(self):
        assert await self.run(2000), "the shim and the core keep correcting each other"
        return self.placements()

    async def run(self, rounds):
        """Whether it has come to rest."""
        quiet = 0
        for _ in range(rounds):
            self.control()
            busy = self.news or self.decisions or self.cluster.changed.is_set()
            self.watch()
            await self.exchange()
            while self.decisions:
                await self.carry_out()
            await asyncio.sleep(0)
            busy = busy or sum(not task.done() for task in self._tasks) > 1
            if (quiet := 0 if busy else quiet + 1) > 20:
                return True
        return False

    def given(self):
        return {name: ids for name, claim in self.claims.items() if (ids := b.devices_of(claim))}


@asynccontextmanager
async def offline(*items, kind=Site, **options):
    async with Core(reservations=False) as core:
        site = kind(core, **options)
        await site.restart()
        try:
            site.add(b.device_class(), *items)
            yield site
        finally:
            await site.stop()
