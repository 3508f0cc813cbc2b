import random

import pytest

from tests.k8s.volumes import builders as b
from tests.k8s.volumes.cases import CASES, FAST, GOING, LOCAL, NODES
from tests.k8s.volumes.world import World


@pytest.mark.parametrize(("objects", "volumes", "want"), CASES.values(), ids=list(CASES))
def test_nodes_that_fit_whatever_the_order_of_arrival(objects, volumes, want):
    everything = [*NODES, *objects, b.pod("p", *volumes)]
    for seed in range(4):
        world = World()
        for each in random.Random(seed).sample(everything, len(everything)):
            world.put(each)
            world.news()
        assert world.fitting("p") == set(want)
        for name in want:
            assert world.place("p", name) == ""
            world.take_back("p")
        assert world.fitting("p") == set(want)


def owned_by(uid, controller=True):
    return b.claim(
        "p-v0", 1, "fast", meta={"ownerReferences": [{"uid": uid, "controller": controller}]}
    )


REASONS = {
    "missing": ([], "x", "claim x does not exist"),
    "deleted": ([b.claim("x", meta=GOING)], "x", "claim x is being deleted"),
    "no class": (
        [b.claim("x")],
        "x",
        "claim x is not bound yet, and its storage class local does not exist",
    ),
    "no volume": ([LOCAL, b.claim("x")], "x", "lack a free volume of class local"),
    "a volume elsewhere": (
        [LOCAL, b.claim("x"), b.volume("v", on="b")],
        "x",
        "lack a free volume of class local",
    ),
    "bound elsewhere": (b.bound("x", on="b"), "x", "do not match a volume's node affinity"),
    "full": ([b.csi_node("a", 0), *b.bound("x")], "x", "cannot attach more volumes of csi.test"),
    "ephemeral, not made": ([FAST], b.ephemeral(), "claim p-v0 has not been created yet"),
    "ephemeral, an earlier pod's": (
        [FAST, owned_by("earlier")],
        b.ephemeral(),
        "claim p-v0 was not created for this pod",
    ),
    "ephemeral, not controlled": (
        [FAST, owned_by("p", controller=False)],
        b.ephemeral(),
        "claim p-v0 was not created for this pod",
    ),
    "ephemeral, its own": ([FAST, owned_by("p")], b.ephemeral(), ""),
}


@pytest.mark.parametrize(("objects", "volume", "want"), REASONS.values(), ids=list(REASONS))
def test_reasons(objects, volume, want):
    assert World(*NODES, *objects, b.pod("p", volume)).predicates.refusal("p", "a") == want


def test_a_claim_mounted_twice_needs_one_volume():
    world = World(*NODES, LOCAL, b.claim("x"), b.volume("v", on="a"), b.pod("p", "x", "x"))
    assert world.fitting("p") == {"a"}
