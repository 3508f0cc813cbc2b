"""Ascend's fault rescheduling, from the plugin's reports to what its tools are told."""

import hashlib
import json

import pytest

from tests.k8s.ascend.plugin import A310, B, compact, noded, npu_pod
from tests.k8s.ascend.test_examples import ALL, LARGE, host, hosts, racks, super_pods
from tests.k8s.recovery.site import faulty_site
from tests.scenarios.cluster import rules

GRACE, FORCE = {"fault-scheduling": "grace"}, {"fault-scheduling": "force"}
BY_POD, BY_PROCESS = {"pod-rescheduling": "on"}, {"process-recover-enable": "on"}
RETRY = FORCE | {"fault-retry-times": "1"}
LEDGER, RESET = "vcjob-fault-npu-cm", "reset-config-job"
NSLB_2 = {"ascend.nslb-version": "2.0", "ascend.shared-tor-num": "2"}


def cluster(names, **options):
    return hosts(**dict.fromkeys(names, ALL), **options)


async def start(site, labels, pods=3, chips=8, **options):
    site.stored[RESET] = {"reset.json": '{"RankList":[{"RankId":1}],"RetryTime":7}'}
    site.add_job("job", pods, chips, labels=labels, **options)
    placed = await site.after()
    assert len(placed) == pods
    return placed


def stopped(site):
    """Such as "evict 0 1"."""
    ranks = sorted(name.removeprefix("job-") for _, name in site.stopped)
    return " ".join([*sorted({how for how, _ in site.stopped}), *ranks])


def reset(site):
    data = site.stored[RESET]
    assert data["checkCode"] == hashlib.sha256(data["reset.json"].encode()).hexdigest()
    return json.loads(data["reset.json"])


def exits(strategy):
    return GRACE | {"subHealthyStrategy": strategy}


CHIP, MILD = {"unhealthy": [1]}, {"sub_healthy": [1]}
# Each pod has chips 0 to 3 of a node of its own.
FAULTS = {
    "18: one rank's chip": (GRACE | BY_POD, 2, CHIP, "evict 2"),
    "18: the chip of rank 0": (GRACE | BY_POD, 0, CHIP, "evict 0 1 2"),
    "the whole job by default": (GRACE, 2, CHIP, "evict 0 1 2"),
    "force": (FORCE, 2, CHIP, "force 0 1 2"),
    "processes": (GRACE | BY_PROCESS, 2, CHIP, "evict 2"),
    "off": ({"fault-scheduling": "off"}, 2, CHIP | MILD, ""),
    "no label is off": ({}, 2, CHIP, ""),
    "a chip that it does not use": (GRACE, 2, {"unhealthy": [7], "sub_healthy": [6]}, ""),
    "a chip's network": (GRACE, 2, {"network": [1]}, ""),
    "sub-health, by default": (FORCE, 2, MILD, "evict 0 1 2"),
    "sub-health, forceExit": (exits("forceExit"), 2, MILD, "force 0 1 2"),
    "sub-health, ignore": (exits("ignore"), 2, MILD, ""),
    "sub-health, an unknown strategy": (exits("later"), 2, MILD, "evict 0 1 2"),
    "a fault goes before sub-health": (exits("forceExit"), 2, CHIP | MILD, "evict 0 1 2"),
    "a sub-healthy switch": (GRACE | BY_POD, 1, {"switch": "SubHealthy"}, "evict 1"),
    "an unhealthy switch": (FORCE | BY_POD, 1, {"switch": "UnHealthy"}, "force 1"),
    "NodeD: unhealthy": (FORCE | BY_POD, 1, "UnHealthy", "force 1"),
    "NodeD: pre-separated": (FORCE, 1, "PreSeparate", ""),
}


@pytest.mark.parametrize(("labels", "rank", "fault", "wanted"), **rules(FAULTS))
async def test_who_is_stopped_and_how(labels, rank, fault, wanted):
    items = cluster("abcd")
    for node in items[::2]:
        node["metadata"]["labels"]["nodeDEnable"] = "on"
        node["status"]["allocatable"]["pods"] = "1"
    async with faulty_site(*items) as site:
        node = (await start(site, labels, chips=4))[f"job-{rank}"]
        site.add(noded(node, fault)) if isinstance(fault, str) else site.report(node, **fault)
        await site.after(1)
        assert stopped(site) == wanted
        assert len(await site.exits()) == 3
        assert not site.recovery.machine.jobs


@pytest.mark.parametrize("resource", ["huawei.com/Ascend910", A310])
async def test_19_only_the_first_failure_restarts_the_job_even_after_a_restart(resource):
    async with faulty_site(*cluster("ab", resource=resource)) as site:
        await start(site, RETRY, 2, resource=resource)
        assert json.loads(site.stored[LEDGER]["remain-retry-times"])["default/job"]["Times"] == 1
        site.crash("job-1")
        assert len(await site.after()) == 2
        left = site.stored.pop(LEDGER)["remain-retry-times"]
        assert left == '{"default/job":{"UUID":"job","Times":0}}'
        await site.restart()
        site.crash("job-1")
        await site.after(60)
        assert stopped(site) == "force 0 1"
        assert [note for note in site.events() if "used all its retries" in note]


@pytest.mark.parametrize(("owner", "wanted"), [("job", ""), ("an earlier job", "force 0 1")])
async def test_the_retries_that_volcano_has_spent_stay_spent(owner, wanted):
    async with faulty_site(*cluster("ab")) as site:
        await start(site, RETRY, 2)
        left = {"default/job": {"UUID": owner, "Times": 0}}
        site.stored[LEDGER] = {"remain-retry-times": compact(left)}
        await site.restart()
        site.crash("job-1")
        await site.after()
        assert stopped(site) == wanted


async def test_a_pod_that_dies_of_its_chip_spends_no_retry():
    async with faulty_site(*cluster("abc")) as site:
        before = await start(site, RETRY, 2)
        site.report(before["job-1"], **CHIP)
        site.crash("job-1")
        assert "c" in (await site.after()).values()
        assert '"Times":1' in site.stored[LEDGER]["remain-retry-times"]


async def test_grace_ends_on_time_through_a_restart_and_no_successor_starts_early():
    async with faulty_site(*cluster("abcde"), settings={"ascend.grace-over-time": "30"}) as site:
        before = await start(site, GRACE, 2)
        site.report(before["job-1"], **CHIP)
        await site.after(10)
        assert list(await site.exits("job-0")) == ["job-1"]
        await site.restart()
        assert list(await site.after(19)) == ["job-1"]
        assert len(await site.after(1)) == 2
        assert site.stopped[2:] == [("force", "job-1")]


@pytest.mark.parametrize("elastic", [{}, {"elastic-scheduling": "on"}])
@pytest.mark.parametrize("remakes", [True, False])
async def test_nodes_are_held_through_a_restart_until_the_time_is_up(elastic, remakes):
    async with faulty_site(*cluster("ab")) as site:
        before = await start(site, FORCE | elastic, 2)
        site.add(npu_pod("rival", 8), npu_pod("chipless", 0))
        site.remakes = remakes
        site.report(before["job-1"], **CHIP)
        await site.after(600)
        await site.restart()
        assert set(await site.after(599)) == {"chipless", *["rival"] * bool(elastic)}
        assert (await site.after(1))["rival"] == before["job-0"]


async def test_a_faulty_node_is_the_last_choice():
    async with faulty_site(*cluster("ab")) as site:
        before = await start(site, RETRY | {"fault-retry-times": "2"}, 1)
        site.crash("job-0")
        moved = await site.after()
        assert moved != before
        site.remove_node(before["job-0"])
        site.crash("job-0")
        assert await site.after() == moved


@pytest.mark.parametrize(("scope", "wanted"), [(BY_POD, "force 0 1 2"), (BY_PROCESS, "force 2")])
async def test_a_replacement_without_a_place_restarts_the_job_after_12_seconds(scope, wanted):
    async with faulty_site(*cluster("abc")) as site:
        site.report((await start(site, FORCE | scope))["job-2"], **CHIP)
        await site.after(11)
        assert stopped(site) == "force 2"
        await site.after(1)
        assert stopped(site) == wanted
        await site.after(86_400)
        assert not site.cluster.doomed


async def test_what_is_written_of_a_fault():
    async with faulty_site(*cluster("abcd")) as site:
        node = (await start(site, GRACE | BY_POD))["job-2"]
        assert (reset(site)["RankList"], reset(site)["RetryTime"]) == ([], 0)
        site.report(node, **CHIP)
        await site.after()
        assert site.group_notes == {"job-2": node}
        (entry,) = json.loads(site.stored[LEDGER]["fault-node"])
        assert [each["npu_name"] for each in entry.pop("FaultDeviceList")] == ["Ascend910-1"]
        assert entry.pop("UpdateTime")
        assert entry == {
            "NodeName": node,
            "UnhealthyNPU": ["Ascend910-1"],
            "NetworkUnhealthyNPU": None,
            "NodeDEnable": False,
            "NodeHealthState": "CardUnhealthy",
        }
        await site.restart()
        spare = (await site.exits())["job-2"]
        assert (reset(site)["RetryTime"], site.stored[RESET]["restartType"]) == (1, "podReschedule")
        assert site.group_notes == {}

        site.report(node, unhealthy=[])
        site.set_ready(False, spare)
        await site.after(60)
        (entry,) = json.loads(site.stored[LEDGER]["fault-node"])
        assert (entry["NodeName"], entry["NodeHealthState"]) == (spare, "NodeUnhealthy")
        text = site.stored["job-reschedule-reason"]["recent-reschedule-records"]
        job = json.loads(text)["default/job"]
        assert job["TotalRescheduleTimes"] == 2
        assert [each["ReasonOfTask"] for each in job["RescheduleRecords"]] == [
            [{"RescheduleReason": cause, "PodName": "job-2", "NodeName": on, "NodeRankIndex": "2"}]
            for cause, on in (("NodeUnhealthy", spare), ("CardUnhealthy", node))
        ]
        site.set_ready(True, spare)
        await site.exits()
        assert site.stored[LEDGER] == {"fault-node": "", "remain-retry-times": ""}
        assert reset(site)["RetryTime"] == 2


async def test_a_graceful_exit_is_announced_before_the_eviction_and_withdrawn_once_placed():
    async with faulty_site(*cluster("abc")) as site:
        node = (await start(site, GRACE, 2))["job-1"]
        site.report(node, **MILD)
        stop, seen = site._stop, []
        site._stop = lambda *args: (seen.append(reset(site)["GracefulExit"]), stop(*args))
        await site.after()
        assert seen == [1, 1]
        await site.restart()
        assert node not in (await site.exits()).values()
        assert (reset(site)["GracefulExit"], reset(site)["RetryTime"]) == (0, 7)


def add_rack(site, tor, *slots):
    for slot in slots:
        site.report(f"t{tor}s{slot}")


async def test_an_intact_row_returns_and_the_damaged_one_moves():
    async with faulty_site(*racks("", "01", "01", width=2)) as site:
        await start(site, GRACE | LARGE, 4)
        assert await site.nodes_of("job") == "t1s0 t1s1 t2s0 t2s1"
        add_rack(site, 0, 0, 1)
        site.report("t2s1", **CHIP)
        await site.after()
        ranks = json.loads(site.group_notes["fault-job-delete"])
        assert ranks[2:] == [
            {"NodeName": "t2s0", "RankIndex": "2", "IsFault": False},
            {"NodeName": "t2s1", "RankIndex": "3", "IsFault": True},
        ]
        await site.restart()
        await site.exits()
        assert await site.nodes_of("job") == "t1s0 t1s1 t0s0 t0s1"


async def test_a_replacement_takes_the_same_slice_even_if_its_node_has_gone():
    async with faulty_site(*racks("", "01", "01", width=2)) as site:
        await start(site, FORCE | BY_POD | LARGE, 4)
        add_rack(site, 0, 0, 1)
        site.remove_node("t2s1")
        await site.after()
        assert await site.nodes_of("job") == "t1s0 t1s1 t2s0 t0s1"


async def test_under_nslb_2_healthy_ranks_return_and_a_spare_of_its_own_tor_steps_in():
    async with faulty_site(*racks("0123", "012"), settings=NSLB_2) as site:
        await start(site, FORCE | LARGE, 6)
        assert await site.nodes_of("job") == "t0s0 t0s1 t0s2 t0s3 t1s0 t1s1"
        site.report("t0s1", **CHIP)
        await site.after()
        assert await site.nodes_of("job") == "t0s0 t1s2 t0s2 t0s3 t1s0 t1s1"


@pytest.mark.parametrize("spare", [True, False])
async def test_a_block_is_mended_in_its_super_pod_or_moves_after_6_seconds(spare):
    async with faulty_site(*super_pods(2, 2)) as site:
        before = await start(site, FORCE | BY_POD | B, 4, 16, notes={"sp-block": "32"})
        for name, pod in [("x", 7), ("y", 7), *[("z", int(before["job-3"][1]))] * spare]:
            site.add(*host(name, range(16), 16, super_pod=pod))
        site.report(before["job-3"], **CHIP)
        await site.after(5)
        assert stopped(site) == "force 3"
        moved = {"job-3": "z"} if spare else {"job-2": "x", "job-3": "y"}
        assert await site.after(1) == before | moved
