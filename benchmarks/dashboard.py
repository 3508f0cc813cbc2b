"""The dashboard in Chromium, on `corral serve` with a full GPU cluster and a long queue.

A view's time runs from opening its address in a browser with an empty cache until it is painted.
Meanwhile another process checks the core's health, which has to wait whenever scheduling does.
"""

import asyncio
from collections.abc import Iterator, Mapping
from statistics import median
from typing import Any

from benchmarks import report
from benchmarks.processes import CORE, probing, serving
from benchmarks.targets import Target, under
from benchmarks.verify import BenchmarkError
from benchmarks.workloads import GPU, queue_config
from corral_mock import ResourceManager
from corral_proto import devices
from corral_proto.connection import grpc_connector
from tests.dashboard.chromium import chromium

NAME = "dashboard"
VIEW_MS = 1000
STALL_MS = 100
# How many of the 100,000 asks each application has.
LOADS = {"jobs": 20, "pods": 1}
# The address, and what shows that the view is there.
VIEWS = {
    "overview": ("overview", ".rack"),
    "queues": ("queues", ".tree tbody tr"),
    "applications": ("applications", "tbody tr"),
    "search": ("applications?search=app-7", "tbody tr"),
    "last page": ("applications?offset=999999", "tbody tr"),
    "application": ("application?id={last}", ".reason"),
    "nodes": ("nodes", ".rack"),
    "rack": ("nodes?rack=r0", ".cell"),
}
_GPUS = 8
_RACK = 40
_PAINTED = """selector => new Promise((done) => {
  const look = () => document.querySelector(selector)
    ? requestAnimationFrame(() => setTimeout(() => done(performance.now())))
    : setTimeout(look, 5);
  look();
})"""


async def _fill(rm: ResourceManager, nodes: int, apps: int, each: int) -> None:
    gpus = [devices.Device(id=f"gpu{number}") for number in range(_GPUS)]
    one = devices.Alternative(selections=[devices.Selection(count=1)])
    request = devices.DeviceRequest(alternatives=[one])
    for i in range(nodes):
        room, rack = {"vcore": "96", GPU: _GPUS}, {"rack": f"r{i // _RACK}"}
        rm.add_node(f"node-{i}", room, attributes=rack, devices=gpus)
    for i in range(apps):
        rm.add_application(f"app-{i}", queue=f"root.parent{i % 10}.leaf{i // 10 % 10}")
        size, limit_s = {"vcore": 1000 * (1 + i % 4), GPU: 1}, 3600 * (1 + i % 4)
        for k in range(each):
            rm.ask(f"app-{i}", f"app-{i}-{k}", size, devices=request, run_limit_s=limit_s)
    await rm.sync()
    if len(rm.allocations) != nodes * _GPUS:
        raise BenchmarkError(f"{len(rm.allocations)} of {nodes * _GPUS} GPUs are in use")


async def _open(browser: Any, url: str, selector: str) -> float:
    async with await browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page = await context.new_page()
        await page.goto(url, wait_until="commit")
        found = page.wait_for_selector(selector, state="attached")  # Ends it if nothing comes.
        painted_ms, _ = await asyncio.gather(page.evaluate(_PAINTED, selector), found)
        return float(painted_ms)


async def _measure(browser: Any, scale: float, each: int, views: list[str]) -> dict[str, Any]:
    nodes, apps = round(5000 * scale), round(100_000 * scale / each)
    leaves = [{"name": f"leaf{i}"} for i in range(10)]
    config = queue_config([{"name": f"parent{i}", "queues": leaves} for i in range(10)])
    async with (
        serving(CORE) as server,
        ResourceManager(grpc_connector(server.address), "bench", config) as rm,
    ):
        await _fill(rm, nodes, apps, each)
        last, times_ms = next(reversed(rm.pending))[0], {}
        async with probing(server.address) as probe:
            for name in views:
                address, selector = VIEWS[name]
                url = f"http://{server.http}/#/{address.format(last=last)}"
                visits = range(3 if scale >= 1 else 1)
                times_ms[name] = median([await _open(browser, url, selector) for _ in visits])
            await probe.tell("pause")
    sizes = {"nodes": nodes, "applications": apps, "asks": apps * each}
    return sizes | {"ms": times_ms, "health_ms": 1000 * probe.slowest_s}


async def run(scale: float) -> dict[str, Any]:
    """A run too small to measure anything only shows that this works."""
    small = scale < 0.1
    views, loads = list(VIEWS)[: 1 if small else None], list(LOADS)[: 1 if small else None]
    async with chromium() as browser:
        return {name: await _measure(browser, scale, LOADS[name], views) for name in loads}


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    for name, load in result.items():
        yield under(NAME, f"{name}: first view, ms", load["ms"]["overview"], VIEW_MS)
        yield under(NAME, f"{name}: slowest view, ms", max(load["ms"].values()), VIEW_MS)
        yield under(NAME, f"{name}: slowest health check, ms", load["health_ms"], STALL_MS)


def show(result: Mapping[str, Any]) -> None:
    loads = list(result.values())
    rows = [[view, *(report.number(each["ms"][view]) for each in loads)] for view in loads[0]["ms"]]
    titles = [f"{each['applications']:,} APPLICATIONS, MS" for each in loads]
    report.table(["DASHBOARD", *titles], rows, range(1, 1 + len(loads)))
    print(
        f"{loads[0]['nodes']:,} nodes of {_GPUS} GPUs, 100 leaf queues and {loads[0]['asks']:,}"
        " asks, from an empty cache to the painted view.\n"
    )
