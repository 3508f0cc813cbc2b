"""Reports come seconds after what they tell of, and ClusterD's come in pieces."""

import asyncio
import random

from corral_k8s.ascend import host as hosts
from corral_k8s.ascend import reports, sources
from corral_proto import devices
from tests.k8s.ascend.plugin import device_info, npu_node, npu_pod, report, shard
from tests.k8s.ascend.site import ascend_site
from tests.k8s.ascend.test_examples import ALL, LARGE, host, racks
from tests.k8s.recovery.site import faulty_site
from tests.k8s.recovery.test_ascend import CHIP, GRACE, add_rack, start

FREE = devices.Device.AVAILABLE
BY_PRIORITY = """
partitions:
  - name: default
    placementrules: [{name: tag, value: namespace, create: true}]
    queues:
      - name: root
        submitacl: "*"
        queues: [{name: default, properties: {corral.preemption.priority: enabled}}]
"""


async def test_clusterd_deals_its_nodes_out_afresh_each_time_and_that_changes_nothing(monkeypatch):
    names, chance, read = [f"n{n}" for n in range(12)], random.Random(1), []
    entries = {"device": device_info(ALL), "switch": {"NodeStatus": "UnHealthy"}}
    real = reports.read_device_entry
    monkeypatch.setattr(reports, "read_device_entry", lambda text: read.append(1) or real(text))

    def deal():
        for topic, entry in entries.items():
            chance.shuffle(names)
            yield from (shard(topic, n, **dict.fromkeys(names[n::3], entry)) for n in range(3))

    async with ascend_site(*map(npu_node, names), useClusterInfoManager="") as site:
        site.add(*deal(), npu_pod("p"))
        for each in (*deal(), *deal()):
            site.add(each)
            assert await site.chosen() == {}
        assert len(read) == len(names)


async def test_a_node_that_clusterd_has_dropped_is_forgotten_in_the_end(monkeypatch):
    monkeypatch.setattr(sources, "UNLISTED_S", 0.001)
    items = (
        shard("device", 0, a=device_info(ALL)),
        shard("switch", 0, a={"NodeStatus": "UnHealthy"}),
    )
    async with ascend_site(npu_node("a"), *items, npu_pod("p"), useClusterInfoManager="") as site:
        assert await site.chosen() == {}
        site.add(shard("switch", 0))
        async with asyncio.timeout(30):
            while not await site.chosen():
                await asyncio.sleep(0.001)


async def test_ranks_return_to_nodes_whose_chips_are_yet_to_be_listed_again():
    async with faulty_site(*racks("", "01", "01", "", width=2)) as site:
        before = await start(site, GRACE | LARGE, 4)
        add_rack(site, 0, 0, 1)
        add_rack(site, 3, 0, 1)
        for node in before.values():
            site.report(node)
        site.report("t2s1", **CHIP)
        await site.after()
        site.lags = True
        assert await site.exits() == {}
        for node in before.values():
            site.report(node)
        await site.after()
        assert (await site.nodes_of("job")).startswith("t1s0 t1s1 t")


async def test_a_preemptor_waits_for_its_victims_chips_and_takes_no_second_victim():
    async with faulty_site(*host("a", ALL), *host("b", ALL)) as site:
        site.queues = BY_PRIORITY
        await site.restart()
        site.add(npu_pod("low-0", 8), npu_pod("low-1", 8))
        for node in (await site.after()).values():
            site.report(node)
        site.add(npu_pod("high", 8, priority=1000))
        await site.after(60)
        (victim,) = site.cluster.removals
        node, site.lags = victim.node, True
        site.end(victim.subject.name, for_good=True)
        assert "high" not in await site.after(20)
        assert not site.cluster.removals
        site.report(node)
        assert (await site.after())["high"] == node


async def test_chips_that_are_never_listed_again_are_given_up_on(monkeypatch):
    monkeypatch.setattr(hosts, "RELISTING_S", 0.05)
    async with ascend_site(*racks("0", width=1), npu_pod("old", 8, labels=LARGE)) as site:
        await site.chosen()
        site.add(report("t0s0", []))
        site.delete("old")
        site.cluster.hardware.refresh()
        assert {each.state for each in site.cluster.hardware.offer("t0s0").devices} == {FREE}
        site.add(npu_pod("new", 8))
        assert await site.chosen() == {}
        site.add(*host("b", ALL))
        async with asyncio.timeout(30):
            while not (chosen := await site.chosen()):
                await asyncio.sleep(0.001)
        assert chosen == {"new": ("b", [*ALL])}
