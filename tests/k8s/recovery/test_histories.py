"""Seeded faults and restarts. CORRAL_SEEDS runs more of them."""

import os
import random
from collections import Counter

import pytest

from tests.k8s.ascend.plugin import B, chips_of
from tests.k8s.ascend.test_examples import LARGE, racks, super_pods
from tests.k8s.recovery.site import faulty_site
from tests.k8s.recovery.test_ascend import BY_POD, BY_PROCESS, FORCE, GRACE, NSLB_2, cluster

SEEDS = range(int(os.environ.get("CORRAL_SEEDS", "2")))


def in_one_ring(jobs, pods):
    for each in pods.values():
        assert len({n // 4 for n in chips_of(each)}) == 1


def _tors(jobs):
    return [{node[:2] for node in ranks.values()} for ranks in jobs.values()]


def one_spanning_job_on_a_tor(jobs, pods):
    spanned = Counter(tor for tors in _tors(jobs) if len(tors) > 1 for tor in tors)
    assert max(spanned.values(), default=0) <= 1


def under_one_tor(jobs, pods):
    assert all(len(tors) <= 1 for tors in _tors(jobs))


def few_shared_tors(jobs, pods):
    exclusive = {}
    for name, each in pods.items():
        if each["metadata"]["annotations"]["isSharedTor"] == "2":
            assert exclusive.setdefault(each["spec"]["nodeName"][:2], name[:2]) == name[:2]
    for job, ranks in jobs.items():
        notes = (pods[f"{job}-{rank}"]["metadata"]["annotations"] for rank in ranks)
        assert len({each["sharedTorIp"] for each in notes if "sharedTorIp" in each}) <= 2


def blocks_in_one_super_pod(jobs, pods):
    for ranks in jobs.values():
        blocks = {(rank // 2, node[:2]) for rank, node in ranks.items()}
        assert len(blocks) == len({rank // 2 for rank in ranks})


def tors(count, **more):
    return lambda: racks(*["012"] * count, width=3, **more)


# The cluster, its settings, each job's pods and chips, their labels and annotations, and the rule.
KINDS = {
    "rings": (lambda: cluster("abc"), {}, [(3, 2), (2, 4), (3, 1)], {}, {}, in_one_ring),
    "one layer": (tors(3, tor_level="single_layer"), {}, [(2, 8)] * 2, LARGE, {}, under_one_tor),
    "NSLB 1.0": (tors(5), {}, [(4, 8), (5, 8), (2, 8)], LARGE, {}, one_spanning_job_on_a_tor),
    "NSLB 2.0": (tors(5), NSLB_2, [(4, 8), (5, 8), (2, 8)], LARGE, {}, few_shared_tors),
    "super pods": (
        lambda: super_pods(3, 3, 4),
        {},
        [(4, 16), (2, 16)],
        B,
        {"sp-block": "32"},
        blocks_in_one_super_pod,
    ),
}


async def disturb(site, chance):
    running = [name for name in site.placements() if "status" not in site.pods[name]]
    name = chance.choice(running) if running else ""
    node = site.placements().get(name) or chance.choice(sorted(site.nodes))
    match chance.choice(["chip", "mild", "down", "heal", "heal", "crash", "exit", "restart"]):
        case "chip" if name:
            site.report(node, unhealthy=chips_of(site.pods[name])[:1])
        case "mild":
            site.report(node, sub_healthy=[0])
        case "down":
            site.set_ready(False, node)
        case "heal":
            heal(site, *chance.sample(sorted(site.nodes), len(site.nodes) // 2))
        case "crash" if name and name not in site.leaving:
            site.crash(name)
            site.report(node)
        case "exit" if site.leaving:
            await site.exits(*chance.sample(site.leaving, chance.randint(1, len(site.leaving))))
        case "restart":
            await site.restart()


def heal(site, *nodes):
    site.set_ready(True, *nodes)
    for node in nodes:
        site.report(node, unhealthy=[], sub_healthy=[])


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
async def test_no_chip_is_given_twice_and_groups_hold_and_every_job_returns(kind, seed):
    items, settings, sizes, labels, notes, rule = KINDS[kind]
    chance, known = random.Random(f"{kind} {seed}"), set()

    def check():
        pods = {n: site.pods[n] for n in site.placements() if "status" not in site.pods[n]}
        jobs, used = {}, Counter()
        for name, each in pods.items():
            node, uid = each["spec"]["nodeName"], each["metadata"]["uid"]
            jobs.setdefault(name[:2], {})[int(name[3:])] = node
            used.update((node, n) for n in chips_of(each))
            if uid not in known:
                known.add(uid)
                assert not {*chips_of(each)} & {*site.health.get(node, {}).get("unhealthy", ())}
        assert max(used.values(), default=0) <= 1
        for name in site.leaving:  # They keep their chips, but are in no group any more.
            del jobs[name[:2]][int(name[3:])], pods[name]
        rule(jobs, pods)

    async with faulty_site(*items(), settings=settings) as site:
        for n, (pods, chips) in enumerate(sizes):
            policy = chance.choice([GRACE, FORCE]) | chance.choice([{}, BY_POD, BY_PROCESS])
            policy["fault-retry-times"] = "99"
            site.add_job(f"j{n}", pods, chips, notes, labels=labels | policy)
        for _ in range(40):
            await site.after(chance.choice([0, 0, 1, 7, 70]))
            check()
            await disturb(site, chance)

        heal(site, *site.nodes)
        assert site.stopped
        # Each job ends once it is whole, since a mended one can be spread too wide for the next.
        for _ in range(5):
            await site.exits()
            await site.after(1300)
            check()
            short = {n[:2] for n in site.pods if n not in site.placements() or n in site.leaving}
            site.end(*[name for name in site.pods if name[:2] not in short], for_good=True)
        # A process scope waits for one exact place, which another such job may have taken.
        labels = [each["metadata"]["labels"] for each in site.pods.values()]
        assert not labels or any(BY_PROCESS.items() <= each.items() for each in labels)
