"""Decisions, through the shim's translation, and with the same translation sent by the mock."""

import pytest

from corral_core.server import Core
from corral_proto import pb
from tests.k8s.ascend.plugin import (
    A310,
    A310P,
    A910,
    CORES,
    REAL,
    B,
    address_of,
    npu_node,
    npu_pod,
    report,
    sliced_node,
    tor_map,
)
from tests.k8s.ascend.site import ascend_site
from tests.scenarios.cluster import Clock, Cluster, config, rules

ALL = range(8)
X8, X16 = "module-910b-8", "module-910b-16"
DUO, CARD = {"duo": "true"}, {"npu-310-strategy": "card"}
DISTRIBUTED = DUO | {"distributed": "true"}
LARGE, NORMAL = {"tor-affinity": "large-model-schema"}, {"tor-affinity": "normal-schema"}
P = {"ring-controller.atlas": "ascend-310P"}
NSLB_2 = {"nslb_version": "2.0", "shared_tor_num": "2"}


def host(name, free, chips=8, kind="", resource=A910, address="", **options):
    duo = {"infer-card-type": "card-300i-duo"} if resource == A310P else {}
    node = npu_node(name, chips, kind, resource, address, duo)
    return [node, report(name, free, resource, **options)]


def hosts(chips=8, kind="", resource=A910, super_pod=-2, **free):
    options = {"chips": chips, "kind": kind, "resource": resource, "super_pod": super_pod}
    return [item for name, ids in free.items() for item in host(name, ids, **options)]


def sliced(name, free, *running, chips=2, **options):
    """Each running slice is a template, its chip and its vGroup."""
    pods = [
        npu_pod(
            f"{name}-old{n}",
            int(template[3:5]),
            CORES,
            labels=P,
            annotations={CORES: f"{chip}-{template}", REAL: f"Ascend310P-2c-10{n}-{chip}_{group}"},
            nodeName=name,
        )
        for n, (template, chip, group) in enumerate(running)
    ]
    resource = A910 if options else A310P
    return [sliced_node(name, chips, **options), report(name, free, resource), *pods]


def racks(*free, width=4, **more):
    """Node t1s2 has slot 2 under ToR 1."""
    made = [
        host(f"t{tor}s{slot}", ALL if str(slot) in slots else (), address=address_of(tor, slot))
        for tor, slots in enumerate(free)
        for slot in range(width)
    ]
    return [tor_map(len(free), width, **more), *(item for pair in made for item in pair)]


def super_pods(*sizes):
    made = [
        host(f"p{pod}n{n}", range(16), 16, super_pod=pod)
        for pod, size in enumerate(sizes)
        for n in range(size)
    ]
    return [item for pair in made for item in pair]


def ask(chips, resource=A910, labels=None, pods=1, **options):
    return {"pods": pods, "chips": chips, "resource": resource, "labels": labels, **options}


def a3(chips, block=None, pods=1):
    return ask(chips, labels=B, pods=pods, notes={"sp-block": str(block or chips)})


def cores(count, level="", dvpp="", family=P):
    return ask(count, CORES, family | {"vnpu-level": level, "vnpu-dvpp": dvpp})


async def on_the_mock(site):
    """The nodes and devices that a mock gets, given what the shim has described and asked for."""
    clock, cluster = Clock(), site.cluster
    async with Core(clock=clock) as core, Cluster(core, clock, config()) as mock:
        for name in site.nodes:
            offer, room = cluster.hardware.offer(name), cluster.nodes[name].capacity
            devices, attributes = offer.devices, offer.attributes | {"name": name}
            mock.add_node(name, {"pods": room["pods"]}, attributes=attributes, devices=devices)
        for record in sorted(cluster.pods.values(), key=lambda record: record.waiting):
            sent, app = pb.Ask(), record.app.identity.app_id
            cluster.hardware.fill_ask(record, sent)
            if app not in mock.states and record is next(iter(record.app.pods)):
                mock.app(app, min_members=len(record.app.pods))
            options = {"node": record.node, "seat": sent.seat}
            if record.waiting:
                suited = [n for n in site.nodes if not cluster.predicates.refusal(record.uid, n)]
                options = {"selector": {"name": suited}, "devices": sent.constraints.devices}
                options["rank"] = sent.rank if sent.HasField("rank") else None
            if sent.constraints.HasField("topology"):
                options["topology"] = sent.constraints.topology
            mock.ask(app, record.subject.name, {"pods": 1}, **options)
        outcome = await mock.sync()
        assert outcome.rejected == []
        return {each.key: each for each in outcome.allocated}


async def decide(site, **job):
    site.add_job("new", **job)
    site.cluster.hardware.refresh()
    site.cluster.predicates.flush()
    mocked = await on_the_mock(site)
    await site.restart()
    found = {name: got for name, got in (await site.chosen()).items() if name.startswith("new")}
    assert {name: each.node for name, each in mocked.items()} == {n: found[n][0] for n in found}
    for name, each in mocked.items():
        assert [use.device_id for use in each.seat.devices] == [
            *site.ascend.devices_of(site.record(name))
        ]
    return found


X16_FREE = [*range(6), *range(9, 15)]
CHIPS = {
    "1: three free in a ring beat two": (hosts(a=[0, 1], b=[4, 5, 6], c=ALL), ask(1), "b", [4]),
    "2: four beat three for a pair": (hosts(a=[0, 1, 2], b=[4, 5, 6, 7]), ask(2), "b", [4, 5]),
    "3: no ring has four": (hosts(a=[2, 3, 4, 5]), ask(4), "have no ring with 4 free", None),
    "4: health first": ([*host("a", [0], 7, unhealthy=[7]), *host("b", ALL)], ask(1), "b", [0]),
    "4: with one chip left": ([*host("a", [0], 1), *host("b", ALL)], ask(1), "b", [0]),
    "6: the fewest left": (
        hosts(8, X8, a=[1, 4, 6], b=range(5)), ask(3, kind=X8, labels=B), "a", [1, 4, 6],
    ),
    "7: linked pairs": (
        hosts(16, X16, a=X16_FREE), ask(10, kind=X16, labels=B), "a",
        [1, 9, 2, 10, 3, 11, 4, 12, 5, 13],
    ),
    "7: too few pairs": (
        hosts(16, X16, a=X16_FREE), ask(12, kind=X16, labels=B), "12 free chips in whole pairs",
        None,
    ),
    "8: a half-used card": (hosts(16, super_pod=0, a=[1, 2, 3, 6, 7]), a3(1), "a", [1]),
    "8: whole cards": (hosts(16, super_pod=0, a=[1, 2, 3, 6, 7]), a3(4), "a", [2, 3, 6, 7]),
    "9: drains cards": (
        hosts(12, resource=A310, a=[0, 1, 2, 5, 8, 9]), ask(4, A310), "a", [5, 8, 9, 0],
    ),
    "10: a card and a half": (
        hosts(6, resource=A310P, a=[0, 2, 4, 5]), ask(3, A310P, DISTRIBUTED), "a", [4, 5, 0],
    ),
    "10: not two halves": (
        hosts(6, resource=A310P, a=[0, 2, 4, 5]), ask(4, A310P, DISTRIBUTED), "whole cards", None,
    ),
    "11: downgraded": (sliced("a", [], ("vir04", 0, 0)), cores(4, "high"), "a", "0-vir04_3c"),
    "12: the whole engine": (
        sliced("a", [1], ("vir02_1c", 0, 0)), cores(4, dvpp="yes"), "a", "1-vir04_4c_dvpp",
    ),
    "equal rings, fewer free": (hosts(a=[0, 4, 5, 6, 7], b=[3, 4, 5]), ask(1), "b", [3]),
    "the free list's order": (hosts(a=[7, 5, 6, 4]), ask(2), "a", [7, 5]),
    "the wrong kind": (hosts(8, X8, a=ALL), ask(1), "not of accelerator-type module", None),
    "half": (hosts(4, "half", a=[0, 1], b=[1, 2, 3]), ask(1, kind="half"), "b", [1]),
    "card": (hosts(2, "card", a=[0, 1], b=[1]), ask(1, kind="card"), "b", [1]),
    "the tighter of two rings": (
        hosts(16, X16, a=[0, 1, 2, 3, 9, 10, 11]), ask(3, kind=X16, labels=B), "a", [9, 10, 11],
    ),
    "A3 takes the fullest node": (
        [*hosts(16, super_pod=0, a=range(16)), *hosts(16, super_pod=1, b=[4, 5], c=range(16))],
        a3(2), "b", [4, 5],
    ),
    "A3 needs a super pod": (hosts(16, a=range(16)), a3(2), "in no super pod", None),
    "a 310's best card": (
        hosts(8, resource=A310, a=ALL, b=[0, 1, 2, 3, 5, 6, 7]), ask(2, A310, CARD), "b", [5, 6],
    ),
    "a plain 310P": (hosts(8, resource=A310P, a=[1, 2, 5]), ask(3, A310P), "a", [1, 2, 5]),
    "a Duo's half-used card": (
        hosts(4, resource=A310P, a=range(4), b=[0, 1, 3]), ask(1, A310P, DUO | CARD), "b", [3],
    ),
    "one pod needs no network": (host("a", [0], network=[0]), ask(1), "a", [0]),
    "no downgrade wins": (
        [*sliced("a", [], ("vir04", 0, 0)), *sliced("b", [0, 1])], cores(4, "high"), "b", "0-vir04",
    ),
    "the fewest idle cores": (
        [*sliced("a", [0, 1]), *sliced("b", [0], ("vir01", 1, 0))], cores(2), "b", "1-vir02_1c",
    ),
    "three vGroups refuse four cores": (
        sliced("a", [], *[("vir01", 0, n) for n in range(3)]), cores(4), "no room on their", None,
    ),
    "two vGroups take four cores": (
        sliced("a", [], *[("vir01", 0, n // 2) for n in range(3)]), cores(4), "a", "0-vir04_3c",
    ),
    "no share beside the whole engine": (
        sliced("a", [], ("vir04_4c_dvpp", 0, 0)), cores(1), "no room on their", None,
    ),
    "none of the engine always fits": (
        sliced("a", [], ("vir04_4c_dvpp", 0, 0)), cores(4, dvpp="no"), "a", "0-vir04_3c_ndvpp",
    ),
    "whole chips by cores": (
        sliced("a", [1, 2], ("vir01", 0, 0), chips=3), cores(16), "a", "1,2",
    ),
    "three cores of a 910B1": (
        sliced("a", [0], cores=25, chip="Ascend910", model="910B1"), cores(3, family=B), "a",
        "0-vir03_1c_8g",
    ),
    "the template is the chip's": (
        sliced("a", [0], cores=20, chip="Ascend910", model="910B4"), cores(10, family=B), "a",
        "0-vir10_3c_16g",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("items", "job", "node", "chips"), **rules(CHIPS))
async def test_a_pod_gets(items, job, node, chips):
    async with ascend_site(*items) as site:
        found = await decide(site, **job)
        assert found == ({} if chips is None else {"new-0": (node, chips)})
        assert chips is not None or node in await site.why("new-0")


SINGLE = {"tor_level": "single_layer"}
NODES = {
    "13: the tightest ToR": (racks("0123", "012", "0", **SINGLE), {}, 2, NORMAL, "t1s0 t1s1", ""),
    "14: one row": (racks("012", "23"), {}, 4, LARGE, "t0s0 t0s1 t0s2 t1s3", ""),
    "15: one ToR and a share": (
        racks("0123", "012"), NSLB_2, 6, LARGE, "t0s0 t0s1 t0s2 t0s3 t1s0 t1s1", "222211",
    ),
    "one pod keeps to the rules too": (racks("012", "3"), {}, 1, LARGE, "t1s3", ""),
    "a fill job waits": (racks("01", "23"), {}, 3, LARGE, "", ""),
    "a large model waits for a row": (racks("01", "01"), {}, 4, LARGE, "", ""),
    "a normal job does not": (racks("01", "01"), {}, 4, NORMAL, "t0s0 t0s1 t1s0 t1s1", ""),
    "a single layer is never left": (racks("01", "23", **SINGLE), {}, 3, NORMAL, "", ""),
}  # fmt: skip


@pytest.mark.parametrize(("items", "settings", "pods", "labels", "nodes", "shared"), **rules(NODES))
async def test_a_job_goes_under(items, settings, pods, labels, nodes, shared):
    async with ascend_site(*items, **settings) as site:
        found = await decide(site, pods=pods, labels=labels)
        assert await site.nodes_of("new") == nodes
        assert "".join(site.notes(name).get("isSharedTor", "") for name in found) == shared


async def test_16_a_fill_job_joins_an_exclusive_tor_and_carries_0():
    async with ascend_site(*racks("123", "01", "0"), **NSLB_2) as site:
        site.add(report("t0s0", ALL))
        site.add_job("old", 2, labels=LARGE)
        for name, node, state in ("old-0", "t0s0", "2"), ("old-1", "t2s0", "1"):
            site.pods[name]["spec"]["nodeName"] = node
            site.notes(name).update({"isSharedTor": state, REAL: "Ascend910-0"})
        await site.restart()
        await decide(site, pods=2, labels=LARGE)
        assert await site.nodes_of("new") == "t0s1 t0s2"
        assert [site.notes("new-1")[key] for key in ("isSharedTor", "isHealthy")] == ["0", "0"]


async def test_17_blocks_come_from_the_super_pods_that_they_use_up():
    async with ascend_site(*super_pods(4, 5, 6)) as site:
        await decide(site, **a3(16, 32, pods=4))
        assert await site.nodes_of("new") == "p0n0 p0n1 p1n0 p1n1"


async def test_a_tor_carries_one_spanning_job_also_after_a_restart():
    async with ascend_site(*racks("0123", "0123", "01")) as site:
        site.add_job("first", 5, labels=LARGE)
        assert await site.nodes_of("first") == "t0s0 t0s1 t0s2 t0s3 t1s0"
        await site.restart()
        site.add_job("second", 4, labels=NORMAL)
        site.add_job("small", 3, labels=NORMAL)
        assert await site.nodes_of("second") == ""
        assert await site.nodes_of("small") == "t1s1 t1s2 t1s3"


async def test_a_job_is_placed_whole_whatever_its_minimum():
    async with ascend_site(*racks("012")) as site:
        site.add_job("job", 4, least=1, labels=LARGE)
        assert await site.nodes_of("job") == ""
        site.add(report("t0s3", ALL))
        assert await site.nodes_of("job") == "t0s0 t0s1 t0s2 t0s3"


@pytest.mark.parametrize(("block", "placed"), [(32, 2), (16, 0)])
async def test_one_block_needs_no_network(block, placed):
    items = [item for name in "ab" for item in host(name, range(16), 16, super_pod=0, network=[3])]
    async with ascend_site(*items) as site:
        site.add_job("job", **a3(16, block, pods=2))
        assert len(await site.chosen()) == placed


async def test_several_pods_need_only_equal_counts_and_a_healthy_network():
    items = [*hosts(16, X16, a=X16_FREE), *host("b", range(16), 16, X16, network=[0])]
    async with ascend_site(*items) as site:
        site.add_job("job", 2, 12, kind=X16, labels=B)
        assert sorted((await site.chosen()).values()) == [
            ("a", X16_FREE),
            ("b", [*range(1, 7), *range(8, 14)]),
        ]


INVALID = {
    "5: six of a module": (ask(6), "can have 1, 2, 4 or 8 of huawei.com/Ascend910, not 6"),
    "nine of sixteen": (ask(9, kind=X16, labels=B), "8, 10, 12, 14 or 16 of"),
    "five of a 310's card": (ask(5, A310, CARD), "can have 1 to 4 of"),
    "an unknown kind": (ask(1, kind="modul"), "must be module, half, card, module-910b-8"),
    "no ring controller": (ask(1, kind=X8), "must be ascend-910b, and is missing"),
    "two pods for inference": (ask(1, kind="card-910b-infer", labels=B, pods=2), "only 1 pod"),
    "two distributed Duo pods": (ask(1, A310P, DISTRIBUTED, pods=2), "only 1 pod"),
    "an unknown class": (ask(8, labels={"tor-affinity": "big"}), "normal-schema or null, not"),
    "no map": (ask(8, labels=LARGE), "kube-system/basic-tor-node-cm"),
    "a block of none": (a3(16, "0"), "1 to 16, or a multiple of 16 up to 768, not '0'"),
    "a block of 24": (a3(16, 24, pods=3), "not '24'"),
    "a block beyond a super pod": (a3(16, 784, pods=49), "not '784'"),
    "a block that is not the pod": (a3(4, 8), "sp-block must be 4"),
    "a block and a half": (a3(16, 32, pods=3), "48 chips must be a multiple of"),
    "several small A3 pods": (a3(8, 16, pods=2), "must have 16 chips, not 8"),
    "three cores": (cores(3), "must be 1, 2 or 4, or a multiple of 8 for whole chips, not 3"),
    "the engine with two cores": (cores(2, dvpp="yes"), "must be null/low or null/high"),
    "an unknown level": (cores(2, "top"), "vnpu-level must be low or high"),
    "a first-generation 910": (
        cores(4, family={"ring-controller.atlas": "ascend-910"}), "ascend-310P or ascend-910b",
    ),
    "a static slice": (ask(1, f"{A310P}-2c"), "presetVirtualDevice to be true"),
}  # fmt: skip


@pytest.mark.parametrize(("job", "words"), **rules(INVALID))
async def test_an_invalid_job_waits_and_is_told_what_is_legal(job, words):
    async with ascend_site(*hosts(a=ALL)) as site:
        site.add_job("bad", **job)
        site.add(npu_pod("good"))
        assert list(await site.chosen()) == ["good"]
        kind, message = site.record("bad-0").reason
        assert (kind, words in message) == ("Unschedulable", True), message


async def test_every_pod_of_a_job_is_checked_and_it_starts_once_mended():
    async with ascend_site(*hosts(a=ALL)) as site:
        site.add_job("job", 2, 1, least=3)
        link = {"scheduling.k8s.io/group-name": "job"}
        site.add(npu_pod("odd", 3, annotations=link))
        assert await site.chosen() == {}
        assert "not 3" in await site.why("job-0")
        site.delete("odd")
        site.add(npu_pod("even", 4, annotations=link))
        assert len(await site.chosen()) == 3


@pytest.mark.parametrize(("role", "placed"), [("scheduler", 3), ("worker", 0)])
async def test_only_a_scheduler_may_have_no_chips_on_a3(role, placed):
    async with ascend_site(*super_pods(2)) as site:
        site.add_job("job", **a3(16, 32, pods=2), least=3)
        notes = {"scheduling.k8s.io/group-name": "job", "volcano.sh/task-spec": role}
        site.add(npu_pod("helper", 0, annotations=notes))
        assert len(await site.chosen()) == placed
