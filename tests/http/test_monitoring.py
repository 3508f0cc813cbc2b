"""Health checks, metrics, and the board and alerts that use them."""

import json
import re
from pathlib import Path

import aiohttp
import pytest
import yaml

from corral_core.server.http import listen_http
from corral_core.server.recording.format import Destination
from corral_k8s.status import Status
from tests.http.site import samples, serving
from tests.scenarios.cluster import config, q

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples" / "monitoring"


def _node(partition):
    return partition.nodes.by_id["n1"]


DAMAGE = {
    "capacity": lambda p: p.nodes.capacity.update(vcore=1),
    "node_totals": lambda p: _node(p).free.update(vcore=1),
    "queue_totals": lambda p: p.queues.root.quota.used.update(vcore=1),
    "negative_queues queue_totals": lambda p: p.queues.root.quota.used.update(vcore=-1),
    "application_totals": lambda p: setattr(p.apps["x"], "waiting", 3),
    "application_totals node_orphans": lambda p: p.apps["x"].allocations.clear(),
    "application_orphans node_totals": lambda p: _node(p).allocations.clear(),
}


async def faults(site):
    report = await site.get("/ws/v1/scheduler/healthcheck")
    found = re.findall(r'faults\{check="(\w+)"\} [1-9]', await site.get("/metrics"))
    assert report["Healthy"] == (not found)
    assert sum(not check["Succeeded"] for check in report["HealthChecks"]) == len(found)
    return " ".join(sorted(found))


@pytest.mark.parametrize("want", DAMAGE)
async def test_health_checks_recount(site, want):
    site.rm.add_node("n1", {"vcore": "4"})
    site.rm.job("x", 2)
    await site.rm.sync()
    assert await faults(site) == ""
    DAMAGE[want](site.rm.scheduler.tenants["mock"].partitions["default"])
    assert await faults(site) == want
    site.rm.checked = False


async def test_health_returns_when_the_cause_has_gone(site):
    site.rm.add_node("n1", {"vcore": "4"})
    site.rm.add_node("n2", {"vcore": "4"}, partition="nowhere")
    site.rm.add_foreign("big", "n1", {"vcore": "5"})
    await site.rm.sync()
    assert await faults(site) == "failed_nodes overfull_nodes"
    assert await site.get("/healthz") == await site.get("/readyz") == "ok\n"
    site.rm.release("", "big")
    await site.rm.after(601)
    assert await faults(site) == ""


@pytest.mark.parametrize(("size_bytes", "want"), [(2**20, 0), (10, 1)])
async def test_a_recording_that_has_stopped_shows(tmp_path, size_bytes, want):
    async with serving(record=Destination(tmp_path, 2**20)) as site:
        files = site.core.recorder.files
        files._size_bytes = size_bytes
        site.rm.add_node("n1", {"vcore": "4"})
        await site.rm.sync()
        files.close()
        assert (await site.metrics())["corral_recording_stopped"] == want


async def test_a_shim_alone_has_probes_and_its_own_metrics():
    status = Status()
    async with (
        listen_http(None, "127.0.0.1:0", status) as address,
        aiohttp.ClientSession(f"http://{address}") as client,
    ):
        paths = "/healthz", "/readyz", "/ws/v1/partitions"
        assert [(await client.head(path)).status for path in paths] == [200, 503, 404]
        status.informed = True
        assert (await client.head("/readyz")).status == 200
        assert samples(await (await client.get("/metrics")).text())["corral_leader"] == 0


async def test_what_the_metrics_count():
    async with serving(config(q("a", guaranteed=4), q("b-1"), q("b_1", max=1))) as site:
        rm = site.rm
        rm.add_node("n1", {"vcore": "4"})
        rm.add_node("n2", {"memory": "10"})
        rm.add_node("n3", {"memory": "32"})
        rm.add_foreign("agent", "n3", {"memory": "2"})
        rm.job("victim", 4, queue="b-1")
        await rm.after(10)
        rm.checkpoint("victim", "victim")
        rm.job("owner", 4)
        rm.job("capped", 2, 3, queue="b_1")
        rm.app("nowhere", queue="absent")
        await rm.after(30)
        rm.confirm()
        await rm.after(10)
        found = await site.metrics()
    want = {
        "yunikorn_scheduler_container_allocation_attempt_total{state=allocated}": 2,
        "yunikorn_scheduler_container_allocation_attempt_total{state=released}": 1,
        "yunikorn_scheduler_application_submission_total{result=new}": 4,
        "yunikorn_scheduler_application_submission_total{result=accepted}": 3,
        "yunikorn_scheduler_application_submission_total{result=rejected}": 1,
        "yunikorn_scheduler_application_total{state=running}": 1,
        "yunikorn_scheduler_node{state=active}": 3,
        "yunikorn_scheduler_vcore_node_usage_total{range=(90%,100%]}": 1,
        "yunikorn_scheduler_memory_node_usage_total{range=[0,10%]}": 2,
        "yunikorn_scheduler_scheduling_latency_milliseconds_count": 2,
        "yunikorn_scheduler_trypreemption_latency_milliseconds_count": 1,
        "yunikorn_queue_app{queue=root.b_1,state=accepted}": 1,
        "yunikorn_queue_resource{queue=root.a,resource=vcore,state=guaranteed}": 4000,
        "yunikorn_queue_resource{queue=root,resource=vcore,state=pending}": 6000,
        "yunikorn_root_b_1_queue_container_total{state=released}": 1,  # As the parser names it.
        "corral_wait_seconds_sum{queue=root.a}": 30,
        "corral_wait_seconds_bucket{le=15,queue=root.a}": 0,
        "corral_wait_seconds_bucket{le=60,queue=root.a}": 1,
        "corral_pending_asks{queue=root.b_1,reason=queue_max}": 3,
        "corral_pending_applications{queue=root.b_1,reason=queue_max}": 1,
        "corral_longest_wait_seconds{queue=root.b_1}": 40,
        "corral_evictions_total{cause=preemption,queue=root.b-1}": 1,
        "corral_lost_work_resource_seconds_total{queue=root.b-1,resource=vcore}": 4000 * 30,
        "corral_free_resource{resource=memory}": 40,
        "corral_fragmentation_ratio{resource=memory}": 0.75,
        "corral_resource_managers{state=scheduling}": 1,
    }
    assert {name: found.get(name) for name in want} == want
    (eviction,) = site.core.engine.observer.evictions
    assert (eviction.allocation.key, eviction.cause) == ("victim", "preemption")


async def test_no_label_grows_with_the_number_of_jobs(site):
    async def series_after(indexes):
        for n in indexes:
            site.rm.job(f"runs{n}", 1, user=f"user{n}")
            site.rm.job(f"waits{n}", {f"odd{n:03}": "1"})
            site.rm.app(f"rejected{n}", queue=f"absent{n}")
        await site.rm.sync()
        return (await site.metrics()).keys()

    site.rm.add_node("n1", {"vcore": "100"})
    assert await series_after(range(20)) == await series_after(range(20, 60))


def expressions(value):
    if isinstance(value, dict):
        yield from [value["expr"]] if "expr" in value else ()
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from expressions(item)


async def test_the_board_the_alerts_and_the_manual_name_what_exists():
    props = {"corral.flow": "fcfs", "corral.market": "enabled", "corral.market.cutoff": "0.25"}
    props["corral.market.shape.all"] = "resources=vcore=4"
    async with serving(config(q("a"), q("b", guaranteed=1), root={"props": props})) as site:
        site.rm.add_node("n1", {"vcore": "4"})
        site.rm.job("runs", 2, bid=3)
        site.rm.job("waits", 8)
        await site.rm.sync()
        found = await site.metrics()
    assert found["corral_spot_price{partition=default,rm=mock}"] == 3
    assert found["corral_indicative_price{partition=default,rm=mock,shape=all}"] == 3
    assert found["corral_flow_tasks_total{partition=default,rm=mock,stage=placed}"] == 1
    series = [*found, *(sample.name for each in Status().metrics() for sample in each.samples)]
    names = {each.partition("{")[0] for each in series}

    board = json.loads((EXAMPLES / "grafana.json").read_text())
    alerts = yaml.safe_load((EXAMPLES / "alerts.yaml").read_text())
    used = list(expressions([board, alerts]))
    assert len(used) > 25
    for expression in used:
        named = re.findall(r"\b((?:corral|yunikorn|process)_\w+)(?:\{(.*?)\})?", expression)
        assert named, expression
        for name, selector in named:
            assert name in names, expression
            for label, operator, value in re.findall(r'(\w+)(=~?|!=)"(.*?)"', selector):
                value = value if operator == "=" and "$" not in value else ""
                assert any(re.match(rf"{name}\b.*[{{,]{label}={value}", s) for s in series), name

    manual = (ROOT / "docs" / "monitoring.md").read_text()
    ours = {re.sub(r"_(bucket|sum|count)$", "", n) for n in names if n.startswith("corral_")}
    assert ours == set(re.findall(r"`(corral_\w+)`", manual))
