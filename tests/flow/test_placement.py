"""What a round places, and where."""

from collections import Counter
from itertools import product
from random import Random

import pytest

from corral_core.cost_models import MODELS
from corral_core.server.queries.flow_views import dimacs
from corral_proto import rules as wire
from tests.flow.conftest import flow_config, flow_of, on
from tests.scenarios.cluster import q, rules, size
from tests.support.hardware import ONE_GROUP, chips, pick, request
from tests.support.solvers import least_cost


async def started(cluster, within=0):
    """How many allocations each application gets on each node, as in {"a@x": 2}."""
    outcome = await cluster.after(within)
    assert outcome.rejected == []
    return Counter(f"{each.application}@{each.node}" for each in outcome.allocated)


@pytest.mark.parametrize("model", [*MODELS, "off"])
async def test_work_that_can_go_anywhere_leaves_scarce_nodes_to_work_that_cannot(start, model):
    cluster = await start(flow_config(model), x=2, y=2, z=2)
    cluster.job("any", 1, 2)
    cluster.job("some", 1, 2, **on("xy"))
    cluster.job("one", 1, 2, **on("x"))
    placed = await started(cluster)
    if model == "off":
        assert placed.total() < 6
    else:
        assert placed == {"any@z": 2, "some@y": 2, "one@x": 2}


async def contest(cluster, waited_s, old, young):
    """Who gets the one slot of x, which opens when both wait. The later one is first in line."""
    cluster.app("young")
    cluster.drain_node("x")
    cluster.job("old", 1, **old)
    await cluster.after(waited_s)
    cluster.ask("young", "young", size(1), **young)
    cluster.undrain_node("x")
    return " ".join(await cluster.placed())


@pytest.mark.parametrize(("model", "waited_s"), list(product(MODELS, [1e-6, 60])))
async def test_the_oldest_task_wins_a_contested_slot(start, model, waited_s):
    cluster = await start(flow_config(model), x=1, idle=9)
    assert await contest(cluster, waited_s, on("x"), on("xy")) == "old"


# The model, the seconds that a job has waited when one of a priority higher comes, and who wins.
CONTESTS = {
    "fcfs goes by age alone": ("fcfs", 1, "old"),
    "so does best fit": ("bestfit", 1, "old"),
    "pengcheng puts priority first": ("pengcheng", 4095, "young"),
    "until waiting outweighs it": ("pengcheng", 4097, "old"),
    "as does backlog": ("backlog", 5, "young"),
}


@pytest.mark.parametrize(("model", "waited_s", "winner"), **rules(CONTESTS))
async def test_waiting_costs(start, model, waited_s, winner):
    cluster = await start(flow_config(model), x=1, idle=9)
    # Past a priority of 64, where the original underflows.
    old, young = on("x") | {"priority": 100}, on("xy") | {"priority": 101}
    assert await contest(cluster, waited_s, old, young) == winner


async def test_waiting_costs_rise_only_at_each_refresh(start):
    cluster = await start(flow_config("pengcheng", props={"corral.flow.refresh": "1h"}), x=1, z=9)
    assert await contest(cluster, 5000, on("x"), on("xy") | {"priority": 1}) == "young"


@pytest.mark.parametrize("model", ["bestfit", "pengcheng"])
async def test_the_tightest_node_goes_first_and_room_is_deducted(start, model):
    gpus = {name: {"gpu": n, "vcore": "64"} for name, n in (("a", 8), ("b", 3), ("c", 2))}
    cluster = await start(flow_config(model), **gpus)
    cluster.job("pair", {"gpu": 2}, 2)
    cluster.job("no-gpu", 1, **on("a"))  # The original divides by zero.
    assert await started(cluster) == {"pair@c": 1, "pair@b": 1, "no-gpu@a": 1}
    cluster.job("more", {"gpu": 2}, 5)
    assert await started(cluster) == {"more@a": 4}


async def test_backlog_keeps_a_node_for_what_has_lately_needed_it(start):
    cluster = await start(flow_config("backlog"), x=8, y=8)
    cluster.job("picky", 1, 4, **on("x"))
    await cluster.sync()
    cluster.remove_application("picky")
    await cluster.sync()
    cluster.job("any", 1, 6)
    assert await started(cluster) == {"any@y": 6}


@pytest.mark.parametrize(("policy", "counts"), [("fair", [2, 2, 2]), ("binpacking", [4, 2])])
async def test_equal_nodes_follow_the_node_sorting_policy(start, policy, counts):
    cluster = await start(flow_config(nodesortpolicy={"type": policy}), x=4, y=4, z=4)
    cluster.job("job", 1, 6)
    assert list((await started(cluster)).values()) == counts


async def test_large_tasks_go_first_into_what_the_batch_shares(start):
    cluster = await start(x=4, y=1)
    cluster.job("small", 1)
    cluster.job("large", 4)
    assert await started(cluster) == {"small@y": 1, "large@x": 1}


@pytest.mark.parametrize("model", MODELS)
async def test_a_task_that_the_answer_splits_goes_where_there_is_room_to_spare(start, model):
    cluster = await start(flow_config(model), x=8, y=8)
    cluster.job("large", 4, 2)
    cluster.job("picky", 1, **on("x"))
    assert (await started(cluster)).total() == 3


@pytest.mark.parametrize("model", ["off", "fcfs"])
async def test_the_queue_tree_shares_a_full_cluster_as_ever(start, model):
    queues = q("a"), q("b"), q("capped", max=10)
    cluster = await start(flow_config(model, *queues), x=70)
    for name, nodes in ("a", "x"), ("b", "xy"), ("capped", "xz"):
        cluster.job(name, 1, 100, queue=name, **on(nodes))
    assert await started(cluster) == {"a@x": 33, "b@x": 32, "capped@x": 5}


async def test_those_behind_a_full_batch_get_what_it_cannot_use(start):
    cluster = await start(x=1, y=1, z=1)
    for name, nodes in ("a", "yz"), ("b", "x"), ("c", "xq"), ("d", "y"):
        cluster.job(name, 1, **on(nodes))
    assert await started(cluster) == {"a@z": 1, "b@x": 1, "d@y": 1}


async def test_a_limit_on_running_applications_holds(start):
    cluster = await start(flow_config("fcfs", q("a", maxapplications=2)), x=9)
    for name in "abc":
        cluster.job(name, 1, 2)
    assert await started(cluster) == {"a@x": 2, "b@x": 2}


async def test_a_gang_of_mixed_sizes_starts_on_its_planned_nodes(start):
    cluster = await start(x=3, y=3)
    cluster.app("gang", min_members=2)
    cluster.ask("gang", "large", size(2))
    cluster.ask("gang", "small", size(1))
    cluster.job("picky", 1, 3, **on("x"))
    assert await started(cluster) == {"gang@y": 2, "picky@x": 3}


async def test_of_two_gangs_one_starts_whole_and_the_rest_of_the_room_is_used(start):
    cluster = await start(x=2, y=2, z=1, idle=9)
    cluster.gang("first", 1, 3, **on("xy"))
    cluster.gang("second", 1, 3, **on("xyz"))
    cluster.job("single", 1, 5, **on("xyzq"))
    placed = Counter(name.partition("@")[0] for name in (await started(cluster)).elements())
    assert placed == {"first": 3, "single": 2}


async def test_work_with_rules_keeps_its_place_in_the_batch(start):
    apart = {"rules": [wire.Rule(kind="AT_MOST", group=1, scope="NODE")], "memberships": [1]}
    cluster = await start(x=2, y=2)
    cluster.job("first", 1, **on("x"))
    cluster.job("apart", 1, 3, **apart)
    cluster.job("last", 1, 4)
    assert await started(cluster) == {"first@x": 1, "apart@x": 1, "apart@y": 1, "last@y": 1}


async def test_devices_are_fitted_one_by_one(start):
    cluster = await start()
    for name, picture in ("x", ".t t."), ("y", ".. .t"):
        cluster.add_node(name, size(8), devices=chips(picture))
    cluster.job("pair", 1, 2, devices=request(pick(2, ONE_GROUP)))
    cluster.job("chip", 1, 3, devices=request(pick(1)))
    assert await started(cluster) == {"pair@y": 1, "chip@x": 2, "chip@y": 1}


async def test_eviction_comes_last(start):
    props = {"corral.preemption.priority": "enabled", "preemption.delay": "1s"}
    cluster = await start(flow_config("pengcheng", props=props), x=1, y=1)
    cluster.running("low", "x")
    cluster.job("high", 1, 2, priority=9, may_preempt=True)
    assert await started(cluster) == {"high@y": 1}
    assert await cluster.evicted(within=2) == ["low1"]


async def test_the_graph_does_not_grow_with_tasks_or_like_nodes(start):
    sizes = []
    for nodes in 3, 300:
        cluster = await start(**{f"n{index}": 100 for index in range(nodes)})
        cluster.checked = False
        cluster.running("old", "n0")
        cluster.job("job", 1, 90 * nodes)
        assert (await started(cluster)).total() == 90 * nodes
        flow = flow_of(cluster)
        assert flow.counts.rounds == 1
        sizes.append(len(flow.last.supplies))
        assert len(flow.last.costs) <= 64 + 4  # Tiers, and the rest.
        assert flow.last.supplies[flow.last.names.index("running")] == 1
    assert sizes == [5, 5]


async def test_a_release_wakes_no_more_of_a_backlog_than_fits(start):
    cluster = await start(x=2, idle=500)
    for index in range(200):
        cluster.job(f"job{index}", 1, **on("x"))
    assert len(await cluster.placed()) == 2
    cluster.release("job0", "job0")
    assert await cluster.placed() == ["job2"]
    assert flow_of(cluster).counts.offered == 3


def _best(rooms, tasks):
    """Brute force: which tasks run, if no older one waits for the sake of younger ones."""
    fitting = (
        nodes
        for nodes in product(*[[*allowed, None] for allowed in tasks])
        if all(nodes.count(name) <= room for name, room in rooms.items())
    )
    return max([node is not None for node in nodes] for nodes in fitting)


@pytest.mark.parametrize("model", MODELS)
async def test_small_cases_equal_brute_force_and_an_independent_solver(start, model):
    for seed in range(20):
        rng = Random(f"{model} {seed}")
        rooms = {name: rng.randint(1, 2) for name in "wxyz"}
        tasks = [rng.sample("wxyz", rng.randint(1, 2)) for _ in range(7)]
        cluster = await start(flow_config(model), **rooms)
        for index, nodes in enumerate(tasks):
            cluster.job(f"t{index}", 1, **on(nodes))
        placed = await cluster.placed()
        assert [f"t{index}" in placed for index in range(7)] == _best(rooms, tasks), seed
        for network, flows in cluster.solver.solved:
            assert network.costs @ flows == least_cost("".join(dimacs(network)))
