"""What a change costs, and that cached answers equal fresh ones."""

import random

import pytest

from corral_k8s.volumes import rooms
from tests.k8s.volumes import builders as b
from tests.k8s.volumes.cases import FAST, LOCAL, NODES, WEST, random_case
from tests.k8s.volumes.world import World


def waiting(count, gib=lambda index: 1, storage_class="local"):
    for index in range(count):
        yield b.claim(f"x{index}", gib(index), storage_class)
        yield b.pod(f"p{index}", f"x{index}")


def test_claims_that_mean_the_same_share_a_class():
    zonal = b.affinity(b.ZONE, "east")
    world = World(*NODES, *b.bound("x", nodeAffinity=zonal), *b.bound("y", nodeAffinity=zonal))
    world.put(WEST, *waiting(2, lambda index: index + 1, "fast"), b.pod("p", "x"), b.pod("q", "y"))
    p, q, p0, p1 = (world.predicates.constraints(uid).class_id for uid in ("p", "q", "p0", "p1"))
    assert 0 != p == q != p0 == p1 != 0


def test_a_change_reaches_only_the_pods_and_nodes_that_it_affects():
    world = World(*NODES, FAST, *b.bound("x"), *b.bound("y"), b.pod("p", "x"), b.pod("q", "y"))
    world.put(b.claim("z", 1, "fast"), b.pod("r", "z"), b.pod("plain"))
    world.news()
    steps = [
        (b.bound("x", on="a")[1], {"p"}, set()),
        (b.bound("y", meta={"labels": {"team": "blue"}})[1], set(), set()),
        (WEST, {"r"}, set()),
        (b.csi_node("b", 3), set(), {"b"}),
        (b.csi_node("b", 3), set(), set()),
        (b.attachment("pv-x", "c"), set(), {"c"}),
        (b.node("a", "east"), set(), set()),
    ]
    for change, pods, nodes in steps:
        world.put(change)
        assert world.news() == (pods, nodes), change


@pytest.mark.parametrize("count", [30, 300])
def test_taking_a_local_volume_changes_one_node_and_no_pod(count):
    names = [f"n{index}" for index in range(count)]
    world = World(LOCAL, *map(b.node, names), *(b.volume(f"v-{n}", 1000, n) for n in names))
    world.put(*waiting(count, gib=lambda index: index + 1))
    world.news()
    evaluations = world.predicates.stats.evaluations
    for index, name in enumerate(names):
        assert world.place(f"p{index}", name) == ""
        assert world.news() == (set(), {name})
        assert len(world.volumes.node_attributes(name)) == 1
        if index + 1 < count:
            assert world.place(f"p{index + 1}", name) == "lack a free volume of class local"
    assert world.predicates.stats.evaluations == evaluations <= 3 * count


def test_shared_volumes_change_nodes_only_as_they_run_out():
    world = World(*NODES, LOCAL, *(b.volume(f"v{index}") for index in range(100)), *waiting(101))
    world.news()
    rounds = 0
    for index in range(100):
        assert world.place(f"p{index}", "a") == ""
        rounds += "b" in world.news()[1]
    assert rounds == rooms.PLENTY
    assert world.fitting("p100") == set()
    world.take_back("p0")
    assert world.fitting("p100") == {"a", "b", "c"}


def test_claims_that_each_select_a_volume_add_few_attributes():
    world = World(*NODES, LOCAL)
    for index in range(3 * rooms.MAX_COUNTED):
        labels = {"for": f"x{index}"}
        world.put(b.volume(f"v{index}", on="abc"[index % 3], meta={"labels": labels}))
        world.put(b.claim(f"x{index}", selector={"matchLabels": labels}))
        world.put(b.pod(f"p{index}", f"x{index}"))
    assert len(world.volumes.node_attributes("a")) == rooms.MAX_COUNTED
    world.news()
    world.delete("PersistentVolume", "v95")
    assert world.news() == ({"p95"}, set())
    assert [world.fitting(f"p{index}") for index in (0, 94, 95)] == [{"a"}, {"b"}, set()]


@pytest.mark.parametrize("objects", [[LOCAL, b.volume("v", on="a"), b.volume("w", on="b")], [FAST]])
def test_pods_that_share_an_unbound_claim_follow_the_first(objects):
    name = objects[0]["metadata"]["name"]
    world = World(*NODES, *objects, b.claim("x", 1, name), b.pod("p", "x"), b.pod("q", "x"))
    world.put(b.pod("r", "x"))
    before = world.fitting("r")
    assert world.place("p", "b") == world.place("q", "b") == ""
    world.take_back("p")
    assert world.fitting("r") == {"b"}
    world.delete("Pod", "q")
    assert world.fitting("r") == before


@pytest.mark.parametrize("seed", range(12))
def test_cached_answers_equal_fresh_ones_under_churn(seed, monkeypatch):
    monkeypatch.setattr(rooms, "PLENTY", 2)
    monkeypatch.setattr(rooms, "MAX_COUNTED", 2)
    rng, world, live = random.Random(seed), World(), {}
    for _ in range(12):
        objects, used = random_case(rng)
        objects += [b.node(name, rng.choice(["east", "west", None])) for name in "abc"]
        for each in [*rng.sample(objects, 12), b.pod(f"p-{'-'.join(used)}", *used)]:
            live[each["kind"], each["metadata"]["name"]] = each
            world.put(each)
        for key in rng.sample(sorted(live), 2):
            del live[key]
            world.delete(*key)
        pods = [uid for uid, pod in world.pods.items() if not pod.spec.node_name]
        for uid in pods:
            if fitting := sorted(world.fitting(uid)):
                assert world.place(uid, rng.choice(fitting)) == ""
                world.news()
                world.take_back(uid)
                break
        fresh = World(*live.values())
        assert {uid: world.fitting(uid) for uid in pods} == {u: fresh.fitting(u) for u in pods}

    for uid in list(world.pods):
        world.delete("Pod", uid)
    for key in live:
        world.delete(*key)
    world.news()
    assert not world.volumes.store.dependencies._readers
    assert not world.volumes._pool.reach._uses
