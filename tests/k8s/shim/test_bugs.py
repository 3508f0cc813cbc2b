"""An exception in a part of the shim that runs for a whole term ends neither it nor the process."""

import asyncio
import pkgutil

import pytest

from corral_core.server.engine import StreamError
from corral_k8s import bugs, shim
from corral_k8s.chargeback.store import ChargeStore
from corral_k8s.cluster import Cluster
from corral_k8s.events import Events
from corral_k8s.failover.terms import Replica
from corral_k8s.families import FAMILIES
from corral_k8s.hardware.family import Family
from corral_k8s.recovery.store import Store
from corral_k8s.settings import Settings
from corral_k8s.status import Status
from corral_k8s.usage import UsageStore
from corral_proto.recovery import Limits, Machine
from tests.k8s.shim.batch import job, leaf, queues
from tests.k8s.shim.test_brakes import brake, stored
from tests.k8s.shim.world import CONFIG_MAPS

pytestmark = pytest.mark.usefixtures("containing")

BLAME = "Corral has failed on it with ZeroDivisionError"
LEASE = "/apis/coordination.k8s.io/v1/namespaces/default/leases/bugs"


@pytest.fixture
def plant(monkeypatch):
    """Has a function of the shim fail, so many times, on arguments that mention `on`."""
    monkeypatch.setattr(bugs, "FIRST_REST_S", 0.01)

    def plant(where, times=1, on=""):
        path, _, name = where.rpartition(".")
        owner = pkgutil.resolve_name(f"corral_k8s.{path}")
        sound, failures = getattr(owner, name), []

        def buggy(*arguments):
            if len(failures) < times and (not on or on in repr(arguments)):
                failures.append(where)
                raise ZeroDivisionError
            return sound(*arguments)

        monkeypatch.setattr(owner, name, buggy)

    return plant


async def end(batch):
    """Raises if the shim has ended by itself."""
    await batch.stop()
    assert "ZeroDivisionError" in batch.caplog.text
    batch.caplog.clear()


def counted():
    (metric,) = [each for each in Status().metrics() if each.name == "corral_shim_faults"]
    return metric.samples[0].value


async def test_the_rest_doubles_up_to_a_limit_and_each_failure_is_counted(monkeypatch):
    rests, before = [], counted()

    async def rest(seconds):
        rests.append(seconds)

    async def loop():
        if len(rests) < 8:
            raise ZeroDivisionError

    monkeypatch.setattr(asyncio, "sleep", rest)
    await bugs.keep_going("count", loop)
    assert rests == [0.5, 1, 2, 4, 8, 16, 30, 30]
    assert counted() == before + 8


# Where it fails, and how often. The last two take a new term.
PARTS = {
    "last_config.LastConfig.load": 1,
    "last_config.LastConfig._pack": 2,
    "brakes.store.BrakeStore._follow": 2,
    "usage.UsageStore.load": 1,
    "chargeback.store.ChargeStore.load": 1,
    "recovery.store.Store.load": 1,
    "watches.fresh_version": 1,
    "api.informer.Informer._watch": 2,
    "changes.start_afresh": 2,
    "changes.next_batch": 2,
    "dra.family.Dra.start": 2,
    "binder.Binder.run": 2,
}


@pytest.mark.slow
@pytest.mark.parametrize("where", PARTS)
async def test_scheduling_goes_on(batch, plant, where):
    times, before = PARTS[where], counted()
    plant(where, times)
    await batch.add_nodes(1)
    await batch.start()
    await batch.add(job("x"))
    await batch.bound("x")
    await batch.kube.wait_until(lambda: batch.kube.get(f"{CONFIG_MAPS}/corral-last-config"))
    await batch.kube.wait_until(lambda: counted() == before + times)
    await end(batch)


class Unreadable:
    """An API client that has a bug in reading, and notes what it is asked to write."""

    def __init__(self):
        self.writes = []

    async def request(self, method, path, *_, **__):
        if method == "GET":
            raise ZeroDivisionError
        self.writes.append(path)


@pytest.mark.parametrize("read_first", [True, False])
async def test_what_it_has_failed_to_read_is_not_written_over(read_first):
    client, cluster = Unreadable(), Cluster(frozenset({"corral"}), Settings(), Events(client=None))
    usage, charges = (kind(client, cluster, "default") for kind in (UsageStore, ChargeStore))
    recoveries = Store(client, "default", Machine(Limits()))
    for store in (usage, charges, recoveries) if read_first else ():
        with pytest.raises(ZeroDivisionError):
            await store.load()
    cluster.usage_changed.set()
    writing = asyncio.create_task(usage.run())
    await asyncio.sleep(0)
    await charges._write()
    recoveries.touch()
    await recoveries.flush()
    writing.cancel()
    await asyncio.wait([writing])
    assert len(client.writes) == (0 if read_first else 3)


@pytest.mark.slow
async def test_a_config_that_it_fails_on_is_refused_also_after_a_restart(batch, plant):
    plant("configuration.read_settings", times=1000, on="poison")
    await batch.configure(queues(leaf("good")))
    await batch.add_nodes(3)
    await batch.start()
    await batch.kube.wait_until(lambda: batch.kube.get(f"{CONFIG_MAPS}/corral-last-config"))
    await batch.configure(queues(leaf("poison")))
    await batch.event("yunikorn-configs", "InvalidConfig", f"the old one stays: {BLAME}")
    await batch.add(job("x", "good"))
    await batch.bound("x")
    await batch.start()
    await batch.event("yunikorn-configs", "InvalidConfig", f"the last good one is used: {BLAME}")
    await batch.add(job("y", "good"))
    await batch.bound("y")
    await batch.configure(queues(leaf("good"), leaf("mended")))
    await batch.kube.wait_until(lambda: "the new queue config is in force" in batch.caplog.messages)
    await batch.add(job("z", "mended"))
    await batch.bound("z")
    await end(batch)


@pytest.mark.slow
async def test_only_the_family_that_fails_on_its_settings_goes_without(batch):
    seen = []

    class Vendor(Family):
        SETTINGS = "vendor."

        def __init__(self, cluster, client):
            super().__init__(cluster, client)
            settings = dict(cluster.settings.hardware)
            seen.append((1 / int(settings.get("vendor.share", 1)), settings))

    await batch.configure({"vendor.share": "0", "ascend.nslb-version": "1.0"})
    await batch.start(families=(*FAMILIES, Vendor))
    await batch.event("yunikorn-configs", "InvalidConfig", f"vendor.* are ignored: {BLAME}")
    assert seen == [(1, {"ascend.nslb-version": "1.0"})]
    await end(batch)


@pytest.mark.slow
async def test_a_brake_that_it_fails_to_store_is_refused_and_to_read_stops_evictions(batch, plant):
    status = Status()
    plant("brakes.format.encode")
    await batch.configure(queues(leaf("slow")))
    await batch.start(status=status)
    with pytest.raises(StreamError, match=BLAME):
        await brake(batch, "queue", "root.slow")
    await brake(batch, "queue", "root.slow")
    assert await stored(batch) == ["queue"]
    assert not status.cluster.brakes.stop_evictions
    plant("brakes.format.decode", times=1000)
    await batch.start(status=status)
    await batch.event("corral-brakes", "InvalidBrakes", BLAME)
    assert status.cluster.brakes.stop_evictions
    with pytest.raises(StreamError, match="left alone"):
        await brake(batch, "queue", "root.slow", off=True)
    assert await stored(batch) == ["queue"]
    await end(batch)


@pytest.mark.slow
async def test_a_leader_whose_term_fails_hands_over_and_stands_by(batch, plant, monkeypatch):
    monkeypatch.setattr("corral_k8s.failover.lease._RELEASE_S", 60)
    plant("binder.Binder.run")
    losses, clients, serve_terms = [], [], shim.serve_terms
    monkeypatch.setattr(
        shim, "serve_terms", lambda *given: clients.append(given[0]) or serve_terms(*given)
    )

    def lost():
        losses.append(clients[0].may_write())

    await batch.add_nodes(1)
    await batch.add(job("x"))
    await batch.start(replica=Replica("bugs", 600), on_lease_lost=lost)
    await batch.bound("x")
    assert losses == [False], "it may write no more, until it leads again"
    assert batch.caplog.messages.count("handed over lease bugs") == 1
    await end(batch)
    await batch.kube.delete(LEASE)
