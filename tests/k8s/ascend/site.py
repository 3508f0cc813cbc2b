"""The shim with Ascend's family and a real core, with dicts in place of the API server."""

from contextlib import asynccontextmanager

import msgspec

from corral_core.server import Core
from corral_core.server.queries.query_service import QueryService
from corral_k8s.ascend import Ascend
from corral_k8s.objects import ConfigMap
from corral_proto import query
from tests.k8s.ascend.plugin import PER_NODE, chips_of, npu_job
from tests.k8s.gpu_sharing.offline import Offline
from tests.support.invariants import check


class Site(Offline):
    def __init__(self, core, settings):
        super().__init__(core, PER_NODE | settings)
        self.config_maps = {}

    def families(self):
        self.ascend = Ascend(self.cluster, self)
        self.preparing = []  # Decisions that wait for the plugin's list.
        self.apply(*self.config_maps.values())
        return (self.ascend,)

    async def bind_all(self, members):
        if any(map(self.ascend.needs_preparing, members)):
            self.preparing.append(members)
        else:
            await super().bind_all([each for each in members if not each.gone])

    async def settle(self):
        waiting, self.preparing = self.preparing, []
        for members in waiting:
            await self.bind_all(members)
        return await super().settle()

    def apply(self, *config_maps):
        for each in config_maps:
            name = each["metadata"]["uid"] = each["metadata"]["name"]
            self.config_maps[name] = each
            self.ascend.sources.put(msgspec.convert(each, ConfigMap))

    def add(self, *items):
        """Nodes, ConfigMaps and pods."""
        for item in items:
            put = self.apply if "data" in item else self.put_pods
            (self.put_nodes if "status" in item else put)(item)

    def add_job(self, name, pods, chips=8, notes=None, least=None, **options):
        self.put_group(name, notes, minMember=least or pods)
        self.put_pods(*npu_job(name, pods, chips, **options))

    def notes(self, name):
        return self.pods[name]["metadata"]["annotations"]

    async def chosen(self):
        """Each bound pod's node and chips."""
        placements = await self.settle()
        check(self.core.engine.scheduler)
        return {name: (node, chips_of(self.pods[name])) for name, node in placements.items()}

    async def nodes_of(self, job):
        """In the order of the ranks."""
        found = {name: node for name, (node, _) in (await self.chosen()).items()}
        ranks = sorted(int(n.rpartition("-")[2]) for n in found if n.startswith(f"{job}-"))
        return " ".join(found[f"{job}-{rank}"] for rank in ranks)

    async def why(self, name):
        request = query.WhyRequest(name=f"default/{name}")
        answer = await QueryService(self.core.engine).Why(request, None)
        return str(answer)


@asynccontextmanager
async def ascend_site(*items, **settings):
    async with Core(reservations=False) as core:
        site = Site(core, {f"ascend.{k.replace('_', '-')}": v for k, v in settings.items()})
        await site.restart()
        site.add(*items)
        yield site
