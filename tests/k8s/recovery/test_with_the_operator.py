"""Jobs as Ascend's operator and Volcano's controller make them, and what they read back."""

import json

import pytest

from tests.k8s.ascend.plugin import A310, RANK, compact, npu_pod
from tests.k8s.ascend.test_examples import LARGE, racks
from tests.k8s.recovery.site import faulty_site
from tests.k8s.recovery.test_ascend import (
    BY_POD,
    CHIP,
    FORCE,
    GRACE,
    LEDGER,
    add_rack,
    cluster,
    start,
    stopped,
)


@pytest.mark.parametrize("restart", [False, True])
async def test_the_last_retry_shows_as_spent_only_once_the_old_pods_have_gone(restart):
    """The operator fails a job for good if it sees a failed pod while no retries are left."""

    def left():
        return json.loads(site.stored[LEDGER]["remain-retry-times"])["default/job"]["Times"]

    async with faulty_site(*cluster("ab")) as site:
        await start(site, GRACE | {"fault-retry-times": "1"}, 2)
        site.crash("job-1")
        site.recovery.review()
        await site.faults.ledger.flush()
        assert left() == 1
        await site.after()
        if restart:
            await site.restart()
            await site.after()
        assert (site.leaving, left()) == (["job-0"], 1)  # Which may yet die of its peer's end.
        assert len(await site.exits()) == 2
        assert left() == 0


async def test_a_scheduler_without_chips_shares_rank_0_but_not_its_node():
    async with faulty_site(*racks("", "01", "01", "01", width=2)) as site:
        site.add_job("job", 4, least=5, labels=FORCE | LARGE)
        notes = {"scheduling.k8s.io/group-name": "job", RANK: "0"}
        there = {"kubernetes.io/hostname": "t3s1"}
        site.add(npu_pod("scheduler", 0, labels=FORCE, annotations=notes, nodeSelector=there))
        await site.after()
        assert await site.nodes_of("job") == "t1s0 t1s1 t2s0 t2s1"
        add_rack(site, 0, 0, 1)
        site.report("t2s1", **CHIP)
        await site.after()
        assert await site.nodes_of("job") == "t1s0 t1s1 t0s0 t0s1"


async def test_a_replacement_keeps_its_slice_id_wherever_the_map_lists_it():
    tors, *rest = racks("", "01", "01", width=2)
    info = json.loads(tors["data"]["tor_info"])
    info["server_list"][0]["server"].reverse()
    tors["data"]["tor_info"] = compact(info)
    async with faulty_site(tors, *rest) as site:
        await start(site, FORCE | BY_POD | LARGE, 4)
        add_rack(site, 0, 0, 1)
        site.report("t2s1", **CHIP)
        await site.after()
        assert await site.nodes_of("job") == "t1s0 t1s1 t2s0 t0s1"


@pytest.mark.parametrize("group_first", [True, False])
async def test_a_deployment_is_rescheduled_though_its_pods_were_bound_before_it_had_a_group(
    group_first,
):
    """Volcano's controller makes the group, and then names it on pods that exist already."""
    owner = {"kind": "ReplicaSet", "name": "serve", "uid": "rs", "controller": True}
    async with faulty_site(*cluster("abc", resource=A310)) as site:
        pods = [npu_pod(f"job-{n}", 8, A310, labels=FORCE) for n in range(2)]
        for each in pods:
            each["metadata"]["ownerReferences"] = [owner]
        site.add(*pods)
        before = await site.after()
        if group_first:
            site.put_group("podgroup-rs", minMember=1)
        for name in before:
            site.notes(name)["scheduling.k8s.io/group-name"] = "podgroup-rs"
            site.put_pods(site.pods[name])
        site.put_group("podgroup-rs", minMember=1)
        assert await site.after() == before
        site.report(before["job-1"], **CHIP)
        await site.after()
        assert stopped(site) == "force 0 1"
