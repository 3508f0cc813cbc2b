"""Estimated starts, and what then really happens."""

import random

import pytest

from corral_core.planner.estimates import forecast
from corral_core.server.queries import views
from corral_core.snapshot.save import save_partition
from corral_proto import rules as wire
from tests.scenarios.cluster import SECOND, START_S, config, leaf, q, rules, size, slots
from tests.support.batch_histories import batch_history
from tests.support.stepping import partition_of, started


async def real_starts(c):
    """Lets everything run to its limit. Returns when each waiting application starts."""
    partition, starts = c.scheduler.tenants["mock"].partition(""), {}
    waiting = {app for app, _ in c.pending}
    while c.pending and partition.endings:
        end_ns, ending = next(iter(partition.endings))
        ending = list(ending)
        for each in (await c.after((end_ns - c.clock()) / SECOND - 0.5)).allocated:
            starts.setdefault(each.application, "between two ends")
        c.clock.now_ns = end_ns
        for each in ending:
            c.release(each.app_id, each.key)
        for each in (await c.sync()).allocated:
            starts.setdefault(each.application, c.elapsed)
    return {app: starts.get(app) for app in waiting}


def singles(*limits, **options):
    return [(1, None, {"limit": limit} | options) for limit in limits]


def gang(count, limit, amount=1):
    return [(amount, count, {"limit": limit, "min_members": count})]


USER_MAX = config(limits=[{"users": ["*"], "maxresources": size(2)}])

# n1 is busy until 100 s and n2 until 200 s. The config, the nodes' size, the jobs, their starts.
ESTIMATES = {
    "jobs follow each other": (config(), 1, singles(50, 500, 10, 10), [100, 150, 200, 210]),
    "priority comes first": (config(), 1, singles(50) + singles(20, priority=1), [120, 100]),
    "a gang waits for all its room": (config(), 1, gang(2, 50) + singles(500), [200, 250]),
    "short work passes it": (config(), 1, gang(2, 50) + singles(101, 100), [200, 250, 100]),
    "so the next gang can come later": (
        config(),
        1,
        gang(2, 50) + gang(2, 50) + singles(100),
        [200, 250, 100],
    ),
    "all of a count is ahead": (config(), 1, [(1, 3, {"limit": 500}), *singles(9)], [100, 700]),
    "scraps on two nodes are no room": (
        config(),
        3,
        [(2, None, {"limit": 500})] * 3,
        [100, 200, 600],
    ),
    "a required node": (config(), 1, singles(50, 50, needs="n2", priority=-1), [200, 250]),
    "a selector": (config(), 1, singles(50, 50, selector={"name": "n2"}), [200, 250]),
    "a queue's maximum": (config(q("a", max=2)), 2, singles(500, 500, 5), [200, 200, 700]),
    "a user's limit": (USER_MAX, 2, singles(500, 500, 5), [200, 200, 700]),
    "quota that a gang holds": (config(q("a", max=2)), 1, gang(2, 50) + singles(500), [200, 250]),
    "maxapplications": (config(q("a", maxapplications=1)), 1, singles(50, 50), [200, 250]),
    "queues take turns": (
        config(q("a"), q("b"), q("c")),
        1,
        singles(500, 500, queue="b") + singles(500, queue="c"),
        [100, 600, 200],
    ),
    "work without a limit has a start, and leaves none to others": (
        config(),
        1,
        singles(None, None, 10),
        [100, 200, None],
    ),
    "work that never fits has none, and delays no one": (
        config(),
        1,
        [(2, None, {"limit": 5}), *gang(3, 5), *singles(10)],
        [None, None, 100],
    ),
    "nor has a gang that lacks asks": (config(), 1, singles(5, min_members=2), [None]),
}


async def busy(start, text=None, amount=1):
    c = await start(text)
    for name, limit in {"n1": 100, "n2": 200}.items():
        c.add_node(name, size(amount), attributes={"name": name})
        c.job(f"on-{name}", amount, on=name, limit=limit)
    return c


@pytest.mark.parametrize(("text", "amount", "jobs", "want"), **rules(ESTIMATES))
async def test_estimates_come_true(start, text, amount, jobs, want):
    c = await busy(start, text, amount)
    for index, (amount, count, options) in enumerate(jobs):
        c.job(f"j{index}", amount, count, **options)
    want = {f"j{index}": seconds for index, seconds in enumerate(want)}
    assert await c.placed() == []
    assert await c.estimates() == want  # Before anything is held, and then after.
    assert await c.placed(within=10) == []
    assert await c.estimates() == want
    assert await real_starts(c) == want


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("widest", [1, 5], ids=["singles", "gangs"])
async def test_estimates_are_exact_on_one_slot_nodes(start, widest, seed):
    dice = random.Random(seed)
    c = await start(leaf({"corral.reservation.jobs": "1"}), **slots(6))
    c.checked = False
    for name in slots(6):
        c.job(f"on-{name}", on=name, limit=dice.randint(20, 500))
    for index in range(15):
        count, limit = dice.randint(1, widest), dice.randint(20, 500)
        c.job(f"j{index}", 1, count, min_members=count * (count > 1), limit=limit)
    await c.after(10)
    assert await c.estimates() == await real_starts(c)


async def test_a_maintenance_window_delays_work_that_would_run_into_it(start):
    c = await busy(start)
    c.drain_node("n2")
    c.announce_maintenance("n1", START_S + 150, START_S + 400)
    for name, limit in {"long": 60, "short": 50}.items():
        c.job(name, limit=limit)
    await c.after(10)
    assert await c.estimates() == {"long": 400, "short": 100}


async def test_work_that_overruns_is_not_counted_on(start):
    c = await busy(start)
    c.job("x", limit=50)
    c.job("y", limit=50)
    await c.after(150)
    assert await c.estimates() == {"x": 200, "y": 250}
    await c.after(100)
    assert await c.estimates() == {"x": None, "y": None}


async def test_an_ask_with_rules_has_an_estimate_only_once_it_holds_room(start):
    c = await busy(start)
    c.job("x", limit=50, rules=[wire.Rule(kind="AT_MOST", group=1, scope="NODE")])
    await c.sync()
    assert await c.estimates() == {"x": None}
    await c.after(10)
    assert await c.estimates() == {"x": 100}


async def test_a_page_makes_one_forecast_which_is_free_without_limits(start, monkeypatch):
    made = []

    def spy(partition):
        made.append(forecast.forecast(partition))
        return made[-1]

    monkeypatch.setattr(views, "forecast", spy)
    c = await start(n1=1)
    for name in "xyz":
        c.job(name)
    await c.after(10)
    partition = c.scheduler.tenants["mock"].partition("")
    page = views.View("mock", partition, served=True)
    assert [page.application(app).estimated_start_ns for app in partition.apps.values()] == [0] * 3
    assert [each.steps for each in made] == [0]


async def test_a_long_queue_is_forecast_only_as_far_as_the_budget_goes(start):
    c = await busy(start)
    c.checked = False
    c.job("next", limit=10)
    c.job("many", 1, 1_000_000, limit=10)
    c.job("last", limit=10)
    await c.sync()
    assert await c.estimates() == {"next": 100, "many": 110, "last": None}


async def test_a_preemptor_is_not_told_to_wait_for_its_victims_limit(start):
    c = await busy(start, leaf({"corral.preemption.priority": "enabled"}))
    c.job("x", limit=10, priority=1)
    assert len(await c.evicted(within=30)) == 1
    assert await c.estimates() == {"x": None}


async def test_placeholders_have_an_estimate(start):
    c = await busy(start)
    c.job("g", 1, 2, placeholder_ask=size(2), task_group="t", placeholder=True)
    c.ask("g", "real", size(1), 2, task_group="t")
    await c.sync()
    assert await c.estimates() == {"g": 200}


@pytest.mark.parametrize("seed", range(4))
def test_a_forecast_of_a_random_history_changes_nothing_and_lies_ahead(seed):
    history = batch_history(seed)
    core, inputs, now_ns = started(history, history.config()), history.opening(), history.now_ns
    partition = partition_of(core)
    for _ in range(40):
        core.apply(now_ns, "rm", inputs)
        core.step(now_ns, history.rng.choice([3, 10**4]))
        before = save_partition(partition)
        starts = forecast.forecast(partition).starts
        assert all(start_ns > now_ns for start_ns in starts.values() if start_ns)
        assert save_partition(partition) == before
        now_ns, inputs = history.tick(), history.inputs_for(partition)
