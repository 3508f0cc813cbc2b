"""Sets, ranks and domains, from a real core and no API server."""

import json

import msgspec
import pytest

from corral_k8s.objects import Meta
from corral_k8s.topology.levels import TopologyObject
from corral_k8s.topology.places import Place, place_of
from corral_k8s.topology.ranks import Numbering
from tests.k8s.gpu_sharing.offline import offline
from tests.k8s.shim.batch import job, members, names, task_group, tasks
from tests.k8s.shim.world import pod
from tests.k8s.topology.racks import (
    BLOCK,
    HOST,
    INDEX,
    LEVELS,
    RACK,
    K,
    grouped,
    preferred,
    racks,
    racks_of,
    required,
    slices,
)

SIZES = {"a1": 1, "a2": 3, "b1": 2, "b2": 2, "b3": 4}
KUBEFLOW, JOBSET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
LAYERS = K + "podset-slice-required-topology-constraints"
LWS = "leaderworkerset.sigs.k8s.io/"


def role(name, count, annotations=None, indexed=True):
    pods = members("g", count, annotations=annotations)
    for n, each in enumerate(pods):
        index = {KUBEFLOW + "replica-index": str(n)} if indexed else {}
        labels = {KUBEFLOW + "replica-type": name, **index}
        each["metadata"] |= {"name": f"{name}{n}", "labels": labels}
    return pods


def workers(count, annotations=None):
    return role("worker", count, annotations)


def tier(number, mode="hard"):
    return {"networkTopology": {"mode": mode, "highestTierAllowed": number}}


# The pods, their PodGroup's annotations and spec, and the racks of the pods in order.
GANGS = {
    "the tightest rack": (workers(3, required(RACK)), {}, {}, "a2 a2 a2"),
    "typed with spaces": (workers(3, required(f"\ufeff {RACK}\r\n")), {}, {}, "a2 a2 a2"),
    "no rack is enough": (workers(5, required(RACK)), {}, {}, ""),
    "a wish falls back on the block": (workers(6, preferred(RACK)), {}, {}, "b3 b3 b3 b3 b1 b1"),
    "slices": (workers(4, required(BLOCK) | slices(RACK, 2)), {}, {}, "b3 b3 b3 b3"),
    "slices as a list": (
        workers(6, {LAYERS: json.dumps([{"topology": RACK, "size": 3}])}),
        {},
        {},
        "a2 a2 a2 b3 b3 b3",
    ),
    "each role is a set": (
        role("ps", 3, required(RACK)) + workers(4, required(RACK)),
        {},
        {},
        "a2 a2 a2 b3 b3 b3 b3",
    ),
    "unless they are grouped": (
        role("master", 1, required(RACK) | grouped("x"))
        + workers(3, required(RACK) | grouped("x")),
        {},
        {},
        "b3 b3 b3 b3",
    ),
    "a PodGroup speaks for all roles": (
        role("master", 1) + workers(3),
        required(RACK),
        {},
        "b3 b3 b3 b3",
    ),
    "a leader is in the first slice": (
        role("master", 1) + workers(5),
        slices(RACK, 3),
        {},
        "a2 a2 a2 b3 b3 b3",
    ),
    "a pod's demand beats its group's wish": (workers(5, required(RACK)), preferred(BLOCK), {}, ""),
    "Volcano's tiers count outwards": (workers(4), {}, tier(2), "a2 a2 a2 a1"),
    "a hard tier": (workers(5), {}, tier(1), ""),
    "a soft one": (workers(6), {}, tier(1, "soft"), "b3 b3 b3 b3 b1 b1"),
    "a tier by name": (
        workers(4),
        {},
        {"networkTopology": {"highestTierName": RACK}},
        "b3 b3 b3 b3",
    ),
    "Kubernetes' constraint": (
        workers(3),
        {},
        {"schedulingConstraints": {"topology": [{"key": RACK}]}},
        "a2 a2 a2",
    ),
}


@pytest.mark.parametrize(("pods", "annotations", "spec", "want"), GANGS.values(), ids=list(GANGS))
async def test_gangs(pods, annotations, spec, want):
    async with offline(*racks(**SIZES), settings=LEVELS) as site:
        site.put_pods(*reversed(pods))
        site.put_group("g", annotations, minMember=len(pods), **spec)
        assert " ".join(racks_of(await site.settle(), names(pods))).strip() == want
        assert want or all(site.record(name).sent == "" for name in names(pods))


BAD = {
    "two at once": (required(RACK) | preferred(BLOCK), {}, "only one of"),
    "no label": (required("the rack"), {}, "must be the key of a node label"),
    "a flag": ({K + "podset-unconstrained-topology": "yes"}, {}, "true or false"),
    "half of a slice": ({K + "podset-slice-size": "2"}, {}, "need each other"),
    "an empty slice": (slices(RACK, 0), {}, "from 1 to 100000"),
    "a long size": (slices(RACK, "9" * 5000), {}, "from 1 to 100000"),
    "slices outside the set": (required(RACK) | slices(BLOCK, 2), {}, f"must be one of {RACK}"),
    "layers": ({LAYERS: "[" * 9999}, {}, "one layer"),
    "a group with no level": (grouped("x"), {}, "podset-group-name needs"),
    "no index": (required(RACK) | {K + "pod-group-pod-index-label": "n"}, {}, "names label 'n'"),
    "an offset": (required(RACK) | {K + "pod-index-offset": "-1"}, {}, "a number from 0"),
    "a tier": ({}, tier(3), f"1 is {RACK}, 2 is {BLOCK}"),
    "against its group": (required(RACK), tier(2), "require different topologies"),
}


@pytest.mark.parametrize(("annotations", "spec", "words"), BAD.values(), ids=list(BAD))
async def test_a_bad_request_waits_with_a_reason_until_it_is_mended(annotations, spec, words):
    async with offline(*racks(a1=2), settings=LEVELS) as site:
        site.put_group("g", minMember=1, **spec)
        site.put_pods(*workers(1, annotations), pod("other"))
        assert set(await site.settle()) == {"other"}
        assert words in site.reason("worker0")
        (mended,) = workers(1)
        mended["metadata"]["uid"] = site.record("worker0").uid
        site.put_pods(mended)
        site.put_group("g", minMember=1)
        assert "worker0" in await site.settle()


async def test_the_pods_of_a_set_must_agree():
    async with offline(*racks(a1=3), settings=LEVELS) as site:
        site.put_group("g", minMember=2)
        site.put_pods(*workers(2, required(RACK)), workers(3, required(BLOCK))[2])
        assert not await site.settle()
        assert "must all ask for one topology" in site.reason("worker0")
        site.delete("worker2")
        assert len(await site.settle()) == 2


@pytest.mark.parametrize("indexed", [True, False])
async def test_a_replacement_joins_its_slice_after_a_restart(indexed):
    def gang():
        return role("w", 4, required(BLOCK) | slices(RACK, 2), indexed)

    async with offline(*racks(a1=2, a2=2), settings=LEVELS) as site:
        site.put_group("g", minMember=4)
        site.put_pods(*gang())
        before = await site.settle()
        site.put_nodes(*racks(a3=1, b1=4))
        for number in range(4):
            name = f"w{number}"
            site.delete(name)
            await site.restart()
            site.put_pods(gang()[number])
            assert await site.settle() == before


async def test_pods_in_no_gang_keep_to_their_workloads_domain():
    def replicas(owner, count):
        pods = [pod(f"{owner}{n}", "1", annotations=required(RACK)) for n in range(count)]
        reference = {"kind": "Job", "name": owner, "controller": True}
        for each in pods:
            each["metadata"]["ownerReferences"] = [reference]
        return pods

    async with offline(*racks(a1=2, a2=2)) as site:  # A level that no tree lists.
        site.put_pods(*replicas("x", 1))
        await site.settle()
        await site.restart()
        site.put_pods(*replicas("x", 3)[1:], job("s", annotations=slices(RACK, 2)))
        await site.settle()
        site.put_pods(*replicas("y", 2))
        found = racks_of(await site.settle(), ["x0", "x1", "x2", "y0", "y1"])
        assert found == ["a1", "a1", "", "a2", "a2"]
        assert "only for a gang" in site.reason("s")


async def test_a_pod_that_kueue_has_placed_is_left_to_its_node_selector():
    async with offline(*racks(a1=1, a2=1)) as site:
        notes = required(RACK) | {K + "workload": "w"}
        site.put_pods(
            *(job(n, app="x", annotations=notes, nodeSelector={RACK: n}) for n in ("a1", "a2"))
        )
        assert len(await site.settle()) == 2


X = required(RACK) | grouped("x")
# The first pod's annotations, the workers' in the definition and on a pod if there is one, and
# what the workers' placeholders get.
PLACEHOLDERS = {
    "the definition comes first": (X, preferred(BLOCK), required(BLOCK), preferred(BLOCK)),
    "then a pod of their own": (X, {}, required(BLOCK), required(BLOCK)),
    "with none, the first pod": (required(RACK), {}, None, required(RACK)),
    "a pod that says nothing is free": (required(RACK), {}, {}, {}),
    "unless the first names a group": (X, {}, {}, X),
}


@pytest.mark.parametrize("case", PLACEHOLDERS.values(), ids=list(PLACEHOLDERS))
async def test_placeholders_take_a_topology(case):
    first, defined, own, want = case
    groups = task_group("d", 1), task_group("w", 2, annotations=defined)
    async with offline(*racks(a1=3)) as site:
        site.put_pods(*tasks("job", "d", 1, *groups, annotations=first))
        site.put_pods(*tasks("job", "w", int(own is not None), annotations=own))
        await site.exchange()
        assert site.cluster.apps["job"].gang.reservation.groups["w"].annotations == want


TREES = {
    "the setting comes first": (f"{BLOCK}\r\n{RACK}", [[RACK, HOST]], [BLOCK, RACK], ""),
    "then Kueue's": (BLOCK, [["zone", RACK, HOST], ["other"]], ["zone", RACK, HOST], ""),
    "of several, what they share": (
        "",
        [["zone", RACK, HOST], [BLOCK, RACK, HOST]],
        [RACK, HOST],
        "",
    ),
    "a level twice": (f"{RACK},{RACK}", [], [RACK], "a level twice"),
    "the wrong way round": (f"{HOST},{RACK}", [[RACK, RACK]], [RACK], "must be the last"),
}


@pytest.mark.parametrize(("setting", "kueues", "want", "warning"), TREES.values(), ids=list(TREES))
async def test_trees(setting, kueues, want, warning):
    async with offline(settings={"topology.levels": setting}) as site:
        site.put_pods(pod("p", annotations=required(RACK)))
        for n, labels in enumerate(kueues):
            item = {
                "metadata": {"uid": str(n)},
                "spec": {"levels": [{"nodeLabel": x} for x in labels]},
            }
            site.topology.put_tree(msgspec.convert(item, TopologyObject))
        await site.settle()
        *_, last = (each.ask for each in site.sent if each.HasField("ask"))
        assert last.constraints.topology.levels == want
        assert [warning in each for each in site.warnings] == [True] * bool(warning)


PLACES = {
    "a Job": ({INDEX: "3"}, {}, Place(number=3)),
    "an old Job": ({}, {INDEX: "3"}, Place(number=3)),
    "a JobSet": (
        {
            JOBSET + "jobset-name": "s",
            JOBSET + "replicatedjob-name": "w",
            JOBSET + "job-index": "2",
            INDEX: "1",
        },
        {},
        Place("s", "w", 1, 2),
    ),
    "an MPIJob": (
        {
            KUBEFLOW + "job-name": "j",
            KUBEFLOW + "job-role": "worker",
            KUBEFLOW + "replica-index": "1",
        },
        {K + "pod-index-offset": "1"},
        Place("j", "worker", 0),
    ),
    "a LeaderWorkerSet": (
        {
            LWS + "name": "l",
            LWS + "group-index": "4",
            LWS + "worker-index": "2",
            "apps.kubernetes.io/pod-index": "9",
        },
        {},
        Place("l/4", "", 2, overall=True),
    ),
    "a Volcano Job": (
        {"volcano.sh/task-spec": "t", "volcano.sh/task-index": "5"},
        {},
        Place("", "t", 5),
    ),
    "a label of its own": (
        {"n": "7"},
        {K + "pod-group-pod-index-label": "n"},
        Place(number=7, overall=True),
    ),
    "an index that is no number": ({INDEX: "first"}, {}, Place()),
}


@pytest.mark.parametrize(("labels", "annotations", "want"), PLACES.values(), ids=list(PLACES))
def test_places(labels, annotations, want):
    assert place_of(Meta(labels=labels, annotations=annotations)) == want


@pytest.mark.parametrize(
    ("jobs", "size", "chunk"), [(4, 4, 8), (3, 6, 3), (2, 512, 0), (2, 512, 16)]
)
def test_a_jobsets_ranks_keep_their_order_and_slices_and_seldom_move(jobs, size, chunk):
    numbering = Numbering(chunk)
    places = [Place("s", "w", n, job) for n in range(size) for job in range(jobs)]
    assert sum(map(numbering.add, places)) <= chunk + 16
    ranks = [numbering.rank(each) for each in sorted(places, key=lambda p: (p.job, p.number))]
    assert ranks == list(range(jobs * size))
