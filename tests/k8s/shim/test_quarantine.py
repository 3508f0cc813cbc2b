"""A bug that the shim meets on one pod or node sets that one aside, and the rest go on."""

import asyncio
import pkgutil
from contextlib import asynccontextmanager, nullcontext

import pytest

from corral_core.server import Core
from corral_k8s import bugs, changes, intake, quarantine
from corral_k8s.backlog import Backlog
from corral_k8s.binder import Binder
from corral_k8s.families import FAMILIES
from corral_k8s.hardware.family import Family
from corral_k8s.preemption.evictor import Evictor
from corral_k8s.records import Removal
from corral_proto import devices, si
from tests.k8s.control_plane import fake_node
from tests.k8s.gpu_sharing.offline import Offline
from tests.k8s.shim import world

pytestmark = pytest.mark.usefixtures("containing")

WHY = "it is set aside, as Corral has failed on it with ZeroDivisionError"


def pod(name, cpu="100m", **rest):
    return world.pod(name, cpu, {"applicationId": name}, **rest)


class Vendor(Family):
    def follows(self, pod):
        return True

    def put_node(self, node):
        self.cluster.hardware.touch_node(node.metadata.name)

    def describe(self, name, offer):
        offer.attributes["seen"] = "true"
        offer.devices += [devices.Device(id="0")] * name.startswith("gpu")

    def needs_preparing(self, record):
        return True

    def binding(self, record):
        return nullcontext({})


def is_bad(thing):
    for part in "record", "metadata", "name":
        thing = getattr(thing, part, thing)
    return isinstance(thing, str) and thing.endswith("bad")


@pytest.fixture
def plant(monkeypatch):
    """Has a hook of the vendor, or a function of the shim, fail on whatever is named `bad`."""

    def plant(where):
        path, _, name = where.rpartition(".")
        owner = pkgutil.resolve_name(f"corral_k8s.{path}") if path else Vendor
        sound = getattr(owner, name)

        def buggy(*arguments):
            return 1 / 0 if any(map(is_bad, arguments)) else sound(*arguments)

        monkeypatch.setattr(owner, name, buggy)

    return plant


class Site(Offline):
    """With the real binder."""

    def families(self):
        return (Vendor(self.cluster, self),)

    async def carry_out(self):
        binder = Binder(self, self.cluster)
        async with binder._aside:
            await binder._carry_out(self.decisions.pop(0))

    async def request(self, method, path, body=None, **_):
        if path.endswith("/binding"):
            bound = self.pods[body["metadata"]["name"]]
            bound["spec"]["nodeName"] = body["target"]["name"]
            self.put_pods(bound)
        return b"{}"

    async def rest(self):
        for record in list(self.cluster.quarantine.stays):
            self.cluster.quarantine.lift(record)
        return await self.settle()


@asynccontextmanager
async def site_with(nodes, *pods):
    """Each node has 32 CPUs."""
    async with Core(reservations=False) as core:
        site = Site(core)
        site.nodes = {name: fake_node(name) for name in nodes}
        site.pods = {each["metadata"]["name"]: each for each in pods}
        await site.restart()
        yield site


ON_INTAKE = [
    "follows",
    "amounts",
    "put_pod",
    "demands",
    "intake.pods.demand_of",
    "contract.identify",
    "volumes.Volumes.put_pod",
    "fill_ask",
    "asks.add_application",
]
ON_THE_WAY_TO_A_BIND = [
    "obstacle",
    "applications.compare",
    "assume",
    "needs_preparing",
    "prepare",
    "binding",
    "bind_requests.BindRequest.post",
]


@pytest.mark.parametrize("where", ON_INTAKE + ON_THE_WAY_TO_A_BIND)
async def test_a_waiting_pod_takes_no_room_and_is_tried_again(where, plant, monkeypatch, caplog):
    plant(where)
    async with site_with("ab", pod("bad", "32"), pod("x", "32"), pod("y", "32")) as site:
        assert set(await site.settle()) == set(await site.rest()) == {"x", "y"}
        site.delete("y")
        assert set(await site.settle()) == set(await site.rest()) == {"x"}
        assert site.record("bad").reason == ("SchedulerError", WHY)
        assert (site.events().count(WHY), caplog.text.count("default/bad is set aside")) == (1, 1)
        monkeypatch.undo()
        assert set(await site.rest()) == {"x", "bad"}


@pytest.mark.parametrize("where", ON_INTAKE)
async def test_a_running_pod_keeps_its_room_and_no_more(where, plant):
    plant(where)
    async with site_with("a", pod("bad", "20", nodeName="a"), pod("x", "20"), pod("y")) as site:
        assert set(await site.settle()) == set(await site.rest()) == {"bad", "y"}
        assert site.cluster.quarantine.why(site.record("bad")) == WHY
        site.delete("bad")
        assert set(await site.settle()) == {"x", "y"}
        assert not site.cluster.quarantine.stays


@pytest.mark.parametrize(
    ("node", "where"), [("gpu", "fill_ask"), ("a", "asks._fill_ask"), ("a", "records.pod_amounts")]
)
async def test_a_node_is_closed_while_a_pods_share_of_it_is_in_doubt(node, where, plant):
    plant(where)
    if where.endswith("pod_amounts"):
        plant("intake.pods.pod_amounts")
    async with site_with([node], pod("bad", nodeName=node), pod("x")) as site:
        assert set(await site.settle()) == set(await site.rest()) == {"bad"}
        site.delete("bad")
        assert set(await site.rest()) == {"x"}


@pytest.mark.parametrize(
    "where",
    [
        "put_node",
        "describe",
        "intake.nodes.allocatable",
        "predicates.Predicates.set_node",
        "node_changes._attributes",
        "node_changes._attach_volumes",
    ],
)
async def test_a_node_keeps_its_pods_and_gets_no_more(where, plant, monkeypatch):
    plant(where)
    pods = pod("old", nodeName="bad"), pod("x", "20"), pod("y", "20")
    async with site_with(["bad", "good"], *pods) as site:
        assert await site.settle() == await site.rest() == {"old": "bad", "x": "good"}
        assert site.record("old").sent == "bad"
        assert site.events().count(WHY) == 1
        monkeypatch.undo()
        assert (await site.rest())["y"] == "bad"


@pytest.mark.parametrize("where", ["remove_pod", "intake.pods.note_end", "membership.part"])
async def test_the_room_of_a_pod_that_has_gone_comes_free(where, plant):
    plant(where)
    async with site_with("a", pod("bad", "32", nodeName="a"), pod("x", "32")) as site:
        site.delete("bad")
        assert await site.settle() == {"x": "a"}


async def test_a_node_that_has_gone_gets_no_pod(plant):
    plant("remove_node")
    async with site_with(["bad"]) as site:
        intake.delete_node(site.cluster, "bad")
        site.put_pods(pod("x"))
        assert (await site.settle(), site.cluster.nodes) == ({}, {})


@pytest.mark.parametrize("where", ["assume", "prepare", "fill_ask", "gangs.terms.settle"])
async def test_a_gang_starts_whole_or_not_at_all(where, plant, monkeypatch):
    plant(where)
    if where == "gangs.terms.settle":
        monkeypatch.setattr("corral_k8s.gangs.terms.settle", lambda *_: 1 / 0)
    async with site_with("a") as site:
        site.put_group("gang", minMember=2)
        group = {"scheduling.k8s.io/group-name": "gang"}
        site.put_pods(*(pod(name, annotations=dict(group)) for name in ("mate", "bad")), pod("x"))
        assert set(await site.settle()) == set(await site.rest()) == {"x"}
        monkeypatch.undo()
        assert set(await site.rest()) == {"x", "mate", "bad"}


async def test_the_core_hears_that_a_victim_stays(plant):
    plant("preemption.eviction_requests.EvictionRequests.evict")
    async with site_with("a", pod("bad", nodeName="a")) as site:
        cluster, record = site.cluster, site.record("bad")
        cluster.remove(record, Removal(si.PREEMPTED_BY_SCHEDULER))
        await Evictor(site, cluster)._carry_out(record)
        assert not cluster.removals
        assert [each.eviction_refused.allocation_key for each in cluster.notices] == [record.uid]


async def test_a_backlog_goes_on_after_an_item_that_fails(caplog):
    backlog, done = Backlog(), []

    async def handle(number):
        done.append(1 / number)

    for number in 0, 1:
        backlog.add(number)
    serving = asyncio.create_task(backlog.serve(handle, 1))
    await backlog.idle.wait()
    serving.cancel()
    assert done == [1]
    assert "ZeroDivisionError" in caplog.text


async def test_a_replay_gets_past_a_pod_that_cannot_be_counted(plant):
    async with site_with("a", pod("bad", "20", nodeName="a")) as site:
        plant("cluster.Cluster.recount")
        changes.start_afresh(site.cluster)
        assert site.record("bad") in site.cluster.dirty_placed


async def test_a_loop_is_started_again_until_it_is_cancelled(monkeypatch):
    monkeypatch.setattr(bugs, "FIRST_REST_S", 0)
    starts, running = [], asyncio.Event()

    async def loop():
        starts.append(1)
        try:
            if len(starts) == 3:
                running.set()
                await asyncio.Event().wait()
        finally:
            raise ZeroDivisionError

    task = asyncio.create_task(bugs.keep_going("count", loop))
    await running.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), len(starts)) == (True, 3)


@pytest.mark.slow
async def test_the_owner_is_told_and_the_pod_comes_back_by_itself(batch, plant, monkeypatch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quarantine, "REST_S", 0.5)
        plant("fill_ask")
        await batch.add_nodes(1)
        await batch.add(pod("bad"), pod("good"))
        await batch.start(families=(*FAMILIES, Vendor))
        await batch.bound("good")
        await batch.waits("bad", "SchedulerError", WHY)
        await batch.event("bad", "SchedulerError", WHY)
        monkeypatch.undo()
        await batch.bound("bad")
    batch.caplog.clear()
