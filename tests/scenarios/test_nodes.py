"""Which node is chosen, and nodes that change or leave."""

import pytest

from tests.scenarios.cluster import config, q, rules, size

ROUND_ROBIN = config(root={"props": {"corral.node.iterator": "roundrobin"}})


def policy(kind, **weights):
    return config(nodesortpolicy={"type": kind, "resourceweights": weights})


# Both nodes have (10, 100). n1 uses (8, 20) and n2 (2, 60).
SCORES = {
    "the default is fair": (config(), "n2"),
    "fair picks the least used": (policy("fair"), "n2"),
    "binpacking picks the most used": (policy("binpacking"), "n1"),
    "weights shift fair": (policy("fair", vcore=1, memory=3), "n1"),
    "weights shift binpacking": (policy("binpacking", vcore=1, memory=3), "n2"),
    "a type without a weight does not count": (policy("fair", memory=1), "n1"),
    "with no weighted type the id decides": (policy("fair", gpu=1), "n1"),
}


@pytest.mark.parametrize("foreign", [False, True], ids=["ours", "foreign"])
@pytest.mark.parametrize(("text", "want"), **rules(SCORES))
async def test_node_scores(start, text, want, foreign):
    c = await start(text, n2=(10, 100), n1=(10, 100))
    for node, used in {"n1": (8, 20), "n2": (2, 60)}.items():
        if foreign:
            c.add_foreign(node, node, size(used))
        else:
            c.job(node, used, on=node)
    c.job("x", (1, 1))
    assert await c.placements() == {"x": want}


RUNS = {
    "fair spreads, and ties go by id": ("fair", {"c": 2, "a": 2, "b": 2}, "abcab"),
    "fair goes by the part that is used": ("fair", {"a": 2, "b": 7}, "abbbb"),
    "binpacking fills one node at a time": ("binpacking", {"c": 2, "a": 2, "b": 2}, "aabbc"),
    "a node without the type is passed over": ("fair", {"a": (None, 9), "b": 9}, "bbbbb"),
    "scraps on different nodes do not add up": ("fair", {n: {"vcore": 1500} for n in "ab"}, "ab"),
}


@pytest.mark.parametrize(("kind", "nodes", "want"), **rules(RUNS))
async def test_a_run_of_asks(start, kind, nodes, want):
    c = await start(policy(kind), **nodes)
    c.job("x", 1, 5)
    assert "".join((await c.placements()).values()) == want


async def test_the_policy_can_be_swapped_live(start):
    c = await start(n1=4, n2=4)
    c.job("x", on="n2")
    await c.reload(policy("binpacking"))
    c.job("y")
    assert await c.placements() == {"y": "n2"}


async def test_round_robin_starts_where_the_seed_says(start):
    async def first_node(seed):
        c = await start(ROUND_ROBIN, seed=seed, **dict.fromkeys("abcd", 1))
        c.job("x")
        return (await c.placements())["x"]

    firsts = [await first_node(seed) for seed in range(24)]
    assert set(firsts) == set("abcd")
    assert [await first_node(seed) for seed in range(6)] == firsts[:6]


@pytest.mark.parametrize("seed", range(4))
async def test_round_robin_wraps_round_to_every_node(start, seed):
    c = await start(ROUND_ROBIN, seed=seed, **dict.fromkeys("abcdef", 1))
    c.drain_node("c")
    c.job("x", 1, 9)
    assert sorted((await c.placements()).values()) == list("abdef")


async def test_a_draining_node_keeps_its_work_and_takes_no_more(start):
    c = await start(n1=4)
    c.job("x")
    await c.sync()
    c.drain_node("n1")
    c.drain_node("n1")
    c.job("y")
    assert await c.placed(within=60) == []
    assert list(c.allocations) == [("x", "x")]
    c.undrain_node("n1")
    c.undrain_node("n1")
    assert await c.placed() == ["y"]


async def test_a_node_that_shrinks_evicts_nothing(start):
    c = await start(n1=3)
    c.job("x", 1, 4)
    await c.sync()
    c.update_node("n1", size(1))
    assert (await c.sync()).released == []
    assert (await c.nodes())["n1"].available == {"vcore": -2000}
    c.update_node("n1", size(4))
    assert await c.placed() == ["x#3"]


async def test_a_removed_node_gives_back_its_work_and_quota(start):
    c = await start(config(q("a", max=2)), n1=4)
    c.job("x", 1, 3)
    c.add_foreign("theirs", "n1", size(1))
    await c.sync()
    c.add_node("n2", size(1))
    c.remove_node("n1")
    outcome = await c.sync()
    released = [(r.key, r.cause) for r in outcome.released if r.application]
    assert released == [("x#0", "STOPPED_BY_RM"), ("x#1", "STOPPED_BY_RM")]
    assert [(a.key, a.node) for a in outcome.allocated] == [("x#2", "n2")]
    assert (await c.queues())["root"].max == {"vcore": 1000}
    c.add_node("n1", size(4))
    await c.sync()
    assert (await c.nodes())["n1"].available == {"vcore": 4000}


async def test_ready_does_not_affect_scheduling(start):
    c = await start()
    c.add_node("n1", size(1), attributes={"ready": "false"})
    c.job("x")
    assert await c.placed() == ["x"]
    assert not (await c.nodes())["n1"].ready


async def test_a_required_node_is_used_even_if_it_drains(start):
    c = await start(n1=4, n2=4)
    c.drain_node("n2")
    c.job("x", needs="n2")
    assert await c.placements() == {"x": "n2"}


async def test_an_ask_waits_for_a_required_node_that_is_unknown(start):
    c = await start(n1=4)
    c.job("x", needs="n2")
    assert await c.placed(within=60) == []
    c.add_node("n2", size(1))
    assert await c.placements() == {"x": "n2"}


async def test_a_required_node_is_no_way_round_quota(start):
    c = await start(config(q("a", max=1)), n1=4)
    c.job("x", 2, needs="n1")
    assert await c.reserved(after=60) == {}
