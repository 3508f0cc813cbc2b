"""A small GPU cluster with something of everything."""

from contextlib import asynccontextmanager

from corral_proto import devices
from tests.http.site import serving
from tests.scenarios.cluster import config, q

GPU = "example.com/gpu"


def queues(most=8, a="a"):
    return config(q("ml", q(a, max={GPU: most}, guaranteed={GPU: 4}), q("b")), q("web"))


def add_node(rm, id, rack, broken=None, **options):
    gpus = [devices.Device(id=f"g{number}") for number in range(4)]
    if broken is not None:
        gpus[broken].state = devices.Device.UNHEALTHY
    attributes = {"example.com/rack": rack, **options.pop("attributes", {})}
    rm.add_node(id, {GPU: 4, "vcore": "16"}, attributes=attributes, devices=gpus, **options)


def submit(rm, id, queue, members, gpus, user="ann", **options):
    rm.add_application(id, queue=queue, user=user, min_members=members)
    whole = devices.Alternative(selections=[devices.Selection(count=gpus)])
    request = devices.DeviceRequest(alternatives=[whole])
    rm.ask(id, f"{id}-w", {GPU: gpus}, members, devices=request, **options)


@asynccontextmanager
async def busy():
    """`train` fills r2. `next` holds r2 for when that ends, and `giant` exceeds its queue."""
    async with serving(queues()) as site:
        rm = site.rm
        add_node(rm, "n1", "r2")
        add_node(rm, "n2", "r2")
        submit(rm, "train", "root.ml.b", 2, 4, user="bob", run_limit_s=600, bid=3)
        await rm.sync()
        add_node(rm, "n3", "r10", broken=1)
        add_node(rm, "n4", "r10", draining=True, attributes={"ready": "false"})
        for id, queue, members in (("giant", "root.ml.a", 3), ("next", "root.web", 2)):
            site.clock.now_ns += 10**9
            submit(rm, id, queue, members, 4)
            await rm.sync()
        site.clock.now_ns += 3 * 10**9
        await rm.sync()
        yield site
