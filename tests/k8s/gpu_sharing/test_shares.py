"""Which GPUs each container gets, from a real core and no API server."""

import random
from itertools import chain

import pytest

from corral_k8s.gpu_sharing.register import Gpu, read_register
from corral_k8s.hardware.family import Fault
from tests.k8s.gpu_sharing.hami import (
    ALLOCATED,
    REGISTER,
    box,
    decode,
    gpu,
    overuse,
    plain_node,
    register,
    shared_node,
    user,
)
from tests.k8s.gpu_sharing.offline import offline
from tests.k8s.shim.batch import queues

A, B = gpu("A"), gpu("B")
A100 = gpu("C", 40000, type="NVIDIA A100-SXM4-40GB", numa=1)
POLICY = "hami.io/gpu-scheduler-policy"
SMALL = box(mib=1000)
SIDECAR = {"restartPolicy": "Always"}


def given(site, name):
    text = site.pods[name]["metadata"]["annotations"].get(ALLOCATED, "")
    return text.replace("NVIDIA,", "")


def one(*boxes, **options):
    return lambda name: user(name, *boxes, **options)


# The node's GPUs, and then pods in turn, each with what it gets. "" is for one that waits.
CASES = {
    "a bare count is whole GPUs": (
        [A, B],
        (one(box(2)), "A,16000,100:B,16000,100:;"),
        (one(SMALL), ""),
    ),
    "memory runs out": (
        [A],
        (one(box(mib=9000)), "A,9000,0:;"),
        (one(box(mib=7001)), ""),
        (one(box(mib="7k")), "A,7000,0:;"),
    ),
    "a percentage is rounded down": ([gpu("A", 15109)], (one(box(percent=33)), "A,4985,0:;")),
    "MiB win over a percentage": ([A], (one(box(mib=5, percent=50)), "A,5,0:;")),
    "cores alone take all the memory": ([A], (one(box(cores=30)), "A,16000,30:;")),
    "the split count": (
        [gpu("A", count=1), gpu("B", 500)],
        (one(SMALL), "A,1000,0:;"),
        (one(SMALL), ""),
    ),
    "100 cores wait for an idle GPU": (
        [A],
        (one(SMALL), "A,1000,0:;"),
        (one(box(mib=1, cores=100)), ""),
    ),
    "more than 100 cores are 100": (
        [A],
        (one(box(mib=1, cores=150)), "A,1,100:;"),
        (one(SMALL), ""),
    ),
    "nothing joins a GPU whose cores are all given": (
        [A],
        (one(box(mib=1, cores=60), box(mib=1, cores=40)), "A,1,60:;A,1,40:;"),
        (one(SMALL), ""),
    ),
    "oversubscribed cores are not exclusive": (
        [gpu("A", devcore=200)],
        (one(box(mib=1, cores=100)), "A,1,100:;"),
        (one(box(mib=1, cores=100)), "A,1,100:;"),
    ),
    "shares are packed, or spread on request": (
        [A, B],
        (one(SMALL), "A,1000,0:;"),
        (one(SMALL), "A,1000,0:;"),
        (one(SMALL, notes={POLICY: " Spread"}), "B,1000,0:;"),
    ),
    "mutex has a GPU to itself": (
        [A, B],
        (one(SMALL), "A,1000,0:;"),
        (one(SMALL, notes={POLICY: "mutex"}), "B,1000,0:;"),
        (one(box(mib=15001)), ""),
        (one(box(2, mib=1)), ""),
    ),
    "a container's GPUs are different ones": ([A], (one(box(2, mib=1)), "")),
    "containers keep their positions": (
        [A],
        (one(box(None), SMALL, box(0), init=[box(None)]), ";;A,1000,0:;;"),
    ),
    "an init container uses the main one's GPU": (
        [A],
        (
            one(box(mib=9000), init=[box(mib=10000), box(mib=8000)]),
            "A,10000,0:;A,8000,0:;A,9000,0:;",
        ),
        (one(box(mib=6001)), ""),
        (one(box(mib=6000)), "A,6000,0:;"),
    ),
    "or those of several": (
        [A, B],
        (one(box(), box(), init=[box(2)]), "A,16000,100:B,16000,100:;A,16000,100:;B,16000,100:;"),
    ),
    "but never a sidecar's": ([A], (one(box(None), init=[box() | SIDECAR, box()]), "")),
    "models match by any part of their name": (
        [A, A100],
        (one(SMALL, notes={"use-gputype": "\ufeffv100, a100\r\n"}), "C,1000,0:;"),
        (one(SMALL, notes={"nouse-gputype": "A100"}), "A,1000,0:;"),
        (one(SMALL, notes={"use-gputype": "NVIDIA", "nouse-gputype": "T4,A100"}), ""),
        (one(SMALL, notes={"use-gputype": "H100"}), ""),
    ),
    "ids": (
        [A, B, A100],
        (one(SMALL, notes={"use-gpuuuid": "X, B"}), "B,1000,0:;"),
        (one(SMALL, notes={"nouse-gpuuuid": "A,B"}), "C,1000,0:;"),
        (one(SMALL, notes={"use-gpuuuid": "X"}), ""),
    ),
    "one NUMA node": (
        [A, A100, gpu("D", numa=1)],
        (one(box(3, mib=1), notes={"numa-bind": "true"}), ""),
        (one(box(2, mib=1), notes={"numa-bind": "True"}), "D,1,0:C,1,0:;"),
    ),
    "unhealthy GPUs and those in MIG mode are not used": (
        [gpu("A", health=False), gpu("B", mode="mig"), gpu("C", mode="mps")],
        (one(SMALL, notes={"vgpu-mode": "hami-core"}), ""),
        (one(box()), "C,16000,100:;"),
        (one(SMALL), ""),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
async def test_shares(case):
    gpus, *steps = case
    async with offline(shared_node("n", *gpus)) as site:
        for number, (build, want) in enumerate(steps):
            site.put_pods(build(f"p{number}"))
            await site.settle()
            assert given(site, f"p{number}") == want
            before = site.placements()
            await site.restart()
            assert await site.settle() == before


BAD = {
    "no count": (one(box(None, mib=5)), "needs nvidia.com/gpu too"),
    "bytes": (one(box(mib="4Gi")), "a plain number of MiB"),
    "over 100 percent": (one(box(percent=101)), "a percentage from 0 to 100"),
    "too many GPUs": (one(box(257)), "from 0 to 256"),
    "too many containers": (one(*[SMALL] * 33), "at most 32 containers"),
    "MIG": (one(notes={"vgpu-mode": "mig"}), "MIG, which Corral does not support"),
    "a policy": (one(notes={POLICY: "pack"}), "not one of binpack, spread"),
    "a flag": (one(notes={"numa-bind": "yes"}), "true or false"),
    "claims": (one(SMALL, resourceClaims=[{"name": "c"}]), "only whole GPUs"),
}


async def test_bad_pods_wait_with_a_reason_and_hold_up_no_other():
    async with offline(shared_node("n", A)) as site:
        site.put_pods(*(build(name) for name, (build, _) in BAD.items()), user("good"))
        assert await site.settle() == {"good": "n"}
        for name, (_, words) in BAD.items():
            assert words in site.reason(name)


T4 = Gpu("GPU-1", 10, 15360, 100, "NVIDIA-Tesla T4", 1, True)
REGISTERS = {
    "seven fields": "GPU-1,10,15360,100,NVIDIA-Tesla T4,1,true:",
    "nine": "GPU-1,10,15360,100,NVIDIA-Tesla T4,1,true,0,hami-core:GPU-2,7,1,100,A,0,true,1,mig:",
    "typed": "\ufeff GPU-1, 10, 15360, 100, NVIDIA-Tesla T4, 1, TRUE\r\n",
    "JSON": "\ufeff" + register(gpu("GPU-1", 15360, numa=1, migProfiles=[{}])) + "\r\n",
}


@pytest.mark.parametrize("text", REGISTERS.values(), ids=list(REGISTERS))
def test_registers(text):
    assert read_register(text) == {"GPU-1": T4}


@pytest.mark.parametrize(
    "text",
    [
        "[{",
        "{}",
        '[{"x":' + "[" * 100_000,
        "A,1,2:",
        "A,ten,1,100,T4,0,true:",
        "A,1,1,100,T4,0,maybe:",
        register(A, A),
        register(gpu("A;B")),
        register(gpu("A", -1)),
        register(*(gpu(f"G{n}") for n in range(257))),
    ],
    ids=lambda text: text[:24],
)
async def test_a_bad_register_is_reported_and_the_last_good_one_stays(text):
    async with offline(shared_node("n", A)) as site:
        site.put_nodes(shared_node("n", A, **{REGISTER: text}))
        site.put_pods(user("p", SMALL))
        assert await site.settle() == {"p": "n"}
        assert f"annotation {REGISTER} is ignored" in site.events()[0]


async def test_without_the_plugin_nothing_is_added():
    async with offline(plain_node("n", 2)) as site:
        site.put_pods(user("p", box(2), notes={"use-gputype": "A100"}))
        assert await site.settle() == {"p": "n"}
        assert site.pods["p"]["metadata"]["annotations"] == {"nvidia.com/use-gputype": "A100"}
        assert not site.record("p").families
        assert not [each for each in site.sent if "devices" in str(each) or "gpucores" in str(each)]


async def test_the_plugin_comes_to_a_cluster_that_is_at_work():
    async with offline(plain_node("plain", 2), plain_node("n", 1)) as site:
        site.put_pods(user("old", nodeName="n"), user("two", box(2)))
        await site.settle()
        site.put_pods(
            user("whole"), user("share", SMALL), user("typed", notes={"use-gputype": "T4"})
        )
        assert await site.settle() == {"old": "n", "two": "plain"}
        site.put_nodes(shared_node("n", A, B))
        assert len(await site.settle()) == 2  # The old pod might be on either GPU.
        site.delete("two")
        assert await site.settle() == {"old": "n", "whole": "plain"}
        assert not given(site, "whole")
        site.delete("old")
        assert await site.settle() == {"whole": "plain", "share": "n", "typed": "n"}
        site.put_pods(user("last"), user("none"))
        assert (await site.settle())["last"] == "plain"
        assert "none" not in site.placements()


async def test_other_schedulers_shares_count_even_if_the_node_registers_later():
    theirs = {ALLOCATED: "A,NVIDIA,15000,20:;", "hami.io/vgpu-node": "n"}
    async with offline(plain_node("n", 0)) as site:
        site.put_pods(user("theirs", notes=theirs, nodeName="n", schedulerName="hami-scheduler"))
        site.put_nodes(shared_node("n", A))
        site.put_pods(user("large", box(mib=1001)), user("small", box(mib=1000, cores=80)))
        assert set(await site.settle()) == {"theirs", "small"}


CROSSINGS = {
    "falls ill": lambda site: site.put_nodes(shared_node("n", A | {"health": False}, B)),
    "is cordoned": lambda site: site.put_nodes(
        shared_node("n", A, B, **{"hami.io/device-cordon": "A"})
    ),
    "is gone": lambda site: site.put_nodes(shared_node("n", B)),
    "is taken": lambda site: site.put_pods(
        user("other", notes={ALLOCATED: "A,NVIDIA,8000,0:;"}, nodeName="n", schedulerName="other")
    ),
}


@pytest.mark.parametrize("change", CROSSINGS.values(), ids=list(CROSSINGS))
async def test_a_decision_is_refused_if_meanwhile_its_gpu(change):
    async with offline(shared_node("n", A, B)) as site:
        site.put_pods(user("p", box(mib=9000)))
        await site.exchange()
        change(site)
        assert "no longer suit it" in await site.carry_out()
        await site.settle()
        assert given(site, "p") == "B,9000,0:;"


async def test_recovery_is_told_what_is_broken_and_who_uses_it():
    async with offline(shared_node("n", A, B)) as site:
        site.put_pods(user("p", SMALL))
        await site.settle()
        site.put_nodes(shared_node("n", A | {"health": False}, B))
        await site.settle()
        assert site.cluster.hardware.offer("n").faults == [Fault("GpuUnhealthy", "A")]
        assert site.cluster.hardware.devices_of(site.record("p")) == ["A"]


@pytest.mark.parametrize(
    ("resource", "most", "each", "fitting"),
    [
        ("gpumem", 5000, box(2, mib=1000), 2),
        ("gpucores", 100, box(2, mib=1, cores=15), 3),
        ("gpucores", 250, box(), 2),
        ("gpumem-percentage", 100, box(percent=30), 3),
        ("gpu", 4, SMALL, 4),
    ],
)
async def test_a_quota_counts_all_of_a_pods_gpus(resource, most, each, fitting):
    leaf = {"name": "default", "resources": {"max": {f"nvidia.com/{resource}": most}}}
    node = shared_node("n", A, B, A100)
    async with offline(node, queues=queues(leaf)["queues.yaml"]) as site:
        for n in range(6):
            pod = user(f"p{n}", each)
            pod["metadata"]["labels"]["queue"] = "root.default"
            site.put_pods(pod)
        assert len(await site.settle()) == fitting


@pytest.mark.parametrize(("policy", "nodes"), [("binpack", 1), ("spread", 2)])
async def test_node_policies(policy, nodes):
    async with offline(shared_node("m", A), shared_node("n", B)) as site:
        notes = {"hami.io/node-scheduler-policy": policy}
        site.put_pods(user("p", SMALL, notes=notes), user("q", SMALL, notes=notes))
        assert len(set((await site.settle()).values())) == nodes


@pytest.mark.parametrize("seed", range(8))
async def test_no_share_is_given_twice(seed):
    rng = random.Random(seed)
    gpus = {
        f"{node}{n}": gpu(f"{node}{n}", rng.choice([8000, 16000]), count=3)
        for node in "xy"
        for n in range(2)
    }

    def node(name):
        return shared_node(name, *(each for id, each in gpus.items() if id[0] == name))

    def any_box():
        memory = rng.choice([{}, {"mib": 3000}, {"mib": 7000}, {"percent": 25}, {"percent": 60}])
        return box(rng.choice([1, 1, 1, 2]), cores=rng.choice([None, 0, 30, 50, 100]), **memory)

    bound = set()
    async with offline(node("x"), node("y"), plain_node("z", 1)) as site:
        for step in range(120):
            roll, id = rng.random(), rng.choice(list(gpus))
            if roll < 0.25:
                boxes = [any_box() for _ in range(rng.choice([1, 1, 2]))]
                init = [any_box()] * (rng.random() < 0.2)
                notes = rng.choice([{}, {}, {POLICY: "spread"}, {"nouse-gpuuuid": id}])
                site.put_pods(user(f"p{step}", *boxes, init=init, notes=notes))
            elif roll < 0.37 and site.pods:
                site.delete(rng.choice(list(site.pods)))
            elif roll < 0.42:
                gpus[id]["health"] = rng.random() < 0.6
                site.put_nodes(node(id[0]))
            elif roll < 0.47:  # Another scheduler, which knows nothing of our decisions.
                notes, spec = {ALLOCATED: f"{id},NVIDIA,5000,40:;"}, {"schedulerName": "other"}
                other = user(f"f{step}", box(mib=5000), notes=notes, nodeName=id[0], **spec)
                if not overuse([other, *site.pods.values()], gpus):
                    site.put_pods(other)
            elif roll < 0.5:
                await site.restart()
            elif roll < 0.75:
                await site.exchange()
            elif site.decisions:
                await site.carry_out()
            assert not overuse(site.pods.values(), gpus)
            for name in site.placements().keys() - bound:
                bound.add(name)
                notes = site.pods[name]["metadata"]["annotations"]
                for id, *_ in chain(*decode(notes.get(ALLOCATED, ""))) if name[0] == "p" else ():
                    assert gpus[id]["health"]
                    assert id != notes.get("nvidia.com/nouse-gpuuuid")
        # Nothing has leaked: with all pods gone, every GPU can be had whole.
        site.delete(*site.pods)
        site.put_pods(*(user(f"last{n}") for n in range(6)))
        assert len(await site.settle()) == 1 + sum(each["health"] for each in gpus.values())
    assert len(bound) > 4
