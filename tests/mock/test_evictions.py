"""Gangs, placeholders and evictions on a real core. Most also hold across a replay."""

import random
from collections import Counter

import pytest

from corral_core.server import Core
from corral_core.server.queries.query_service import QueryService
from corral_mock import ResourceManager
from corral_mock.simulator import VirtualClock
from corral_proto import query

S = 10**9
ONE, TWO = {"vcore": 1000}, {"vcore": 2000}
CONFIG = """
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {preemption.delay: 10s}
        queues:
          - name: default
          - name: owner
            resources: {guaranteed: {vcore: 2}}
"""


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
async def core(clock):
    async with Core(clock=clock) as core:
        yield core


@pytest.fixture
async def rm(core, clock):
    """Two nodes of one core."""
    async with ResourceManager(core.connect, config=CONFIG, clock=clock) as manager:
        for node in "nm":
            manager.add_node(node, ONE)
        yield manager


@pytest.fixture(params=["connected", "replayed"])
def after(request, rm, clock):
    """Sends the changes, with or without a replay, and lets so many seconds pass."""

    async def after(seconds=0):
        assert (await rm.sync()).rejected == []
        if request.param == "replayed":
            assert (await rm.reconnect()).rejected == []
        clock.advance(clock() + seconds * S)
        assert (await rm.sync()).rejected == []

    return after


def keys(names):
    return sorted(key for _, key in names)


def borrow(rm, **options):
    """`a` and `b` fill the cluster."""
    rm.add_application("borrower")
    for key, node in (("a", "n"), ("b", "m")):
        rm.ask("borrower", key, ONE, node=node, **options.get(key, {}))


def claim(rm, count=None, **options):
    rm.add_application("owner", queue="root.owner")
    rm.ask("owner", "new", ONE, count, **options)


async def test_a_victim_keeps_its_room_until_confirmed(rm, after):
    borrow(rm, b={"preemptible": False})
    claim(rm)
    await after(10)
    rm.ask("borrower", "a", ONE)
    await after(20)
    assert rm.leaving["borrower", "a"].cause == "PREEMPTED_BY_SCHEDULER"
    assert (keys(rm.allocations), rm.nominated) == (["b"], {("owner", "new"): ["n"]})
    rm.confirm("borrower", "a")
    await after()
    assert (keys(rm.allocations), keys(rm.pending)) == (["b", "new"], ["a"])
    assert rm.leaving == rm.nominated == {}


async def test_a_late_confirmation_frees_only_the_old_attempt(rm, after):
    borrow(rm, b={"preemptible": False})
    claim(rm)
    await after(10)
    rm.ask("borrower", "a", {"disk": 1})
    rm.add_node("spare", {"disk": 1})
    await after()
    assert (keys(rm.leaving), rm.allocations["borrower", "a"].node) == (["a"], "spare")
    await after()
    rm.confirm()
    await after()
    assert keys(rm.allocations) == ["a", "b", "new"]


async def test_an_ask_may_forgo_preemption(rm, after):
    borrow(rm)
    claim(rm, may_preempt=False)
    await after(60)
    assert (rm.leaving, keys(rm.pending)) == ({}, ["new"])


# The protocol has no way to replay a refusal.
@pytest.mark.parametrize("after", ["connected"], indirect=True)
async def test_a_refused_victim_runs_on(rm, after):
    borrow(rm)
    claim(rm)
    await after(10)
    [(_, first)] = rm.leaving
    rm.refuse_eviction("borrower", first)
    await after(10)
    assert (keys(rm.allocations), len(rm.leaving)) == ([first], 1)
    with pytest.raises(ValueError, match="not being evicted"):
        rm.refuse_eviction("borrower", first)


async def test_a_budget_is_spent_once(rm, after):
    borrow(rm, a={"budgets": [1]}, b={"budgets": [1]})
    rm.set_budget(1, 1)
    claim(rm, 2)
    for _ in range(3):
        await after(10)
        rm.confirm()
    assert keys(rm.pending) == ["new"]
    rm.set_budget(1, 1)
    await after(20)
    assert len(rm.leaving) == 1


@pytest.mark.parametrize("saved", "ab")
async def test_the_victim_has_the_latest_checkpoint(rm, after, saved):
    borrow(rm)
    await after(100)
    rm.checkpoint("borrower", saved)
    claim(rm)
    await after(10)
    assert keys(rm.leaving) == [saved]


async def test_a_placeholder_is_swapped_once_confirmed(rm, after):
    rm.add_application("app", placeholder_ask=TWO)
    rm.ask("app", "held", ONE, 2, task_group="workers", placeholder=True)
    await after()
    rm.ask("app", "real", ONE, task_group="workers")
    await after()
    assert [release.cause for release in rm.leaving.values()] == ["PLACEHOLDER_REPLACED"]
    assert keys(rm.pending) == ["real"]
    rm.confirm("app")
    await after()
    assert (len(rm.allocations), rm.pending, rm.leaving) == (2, {}, {})


async def test_one_of_a_count_that_is_placed_before_a_resize_keeps_its_size(rm, after):
    rm.add_application("app", placeholder_ask=ONE)
    rm.ask("app", "held", ONE, task_group="workers", placeholder=True)
    rm.ask("app", "real", ONE, 1, task_group="workers")
    await after()
    rm.confirm("app")
    rm.resize("app", "real", {"vcore": "3"})
    await rm.sync()
    assert [each.resources for each in rm.allocations.values()] == [{"vcore": 1000}]
    assert rm.pending == {("app", "real"): 1}  # As in the core, which was sent the count again.


@pytest.mark.parametrize(("hard", "running"), [(True, []), (False, ["real"])])
async def test_placeholders_time_out(rm, after, hard, running):
    rm.add_application("app", placeholder_ask={"vcore": "3"}, placeholder_timeout_s=60, hard=hard)
    rm.ask("app", "held", ONE, 3, task_group="workers", placeholder=True)
    rm.ask("app", "real", ONE, task_group="workers")
    await after(59)
    assert keys(rm.pending) == ["held", "real"]
    await after(1)
    assert (rm.pending, keys(rm.allocations)) == ({}, running)
    assert (rm.states["app"] == "Failed") == hard


@pytest.mark.parametrize(("succeeded", "evicted"), [(True, []), (False, ["w#1"])])
async def test_a_short_gang_is_released_in_its_time(rm, after, succeeded, evicted):
    rm.add_application("gang", min_members=2, role_minimums={"worker": 2}, mend_timeout_s=60)
    rm.ask("gang", "w", ONE, 2, task_group="worker")
    await after()
    rm.release("gang", "w#0", succeeded=succeeded)
    await after(59)
    assert rm.leaving == {}
    await after(1)
    assert keys(rm.leaving) == evicted


@pytest.mark.parametrize(("cores", "running"), [("2", ["driver"]), ("3", [])])
async def test_a_driver_needs_room_for_its_declared_minimum(rm, after, cores, running):
    rm.add_application("app", min_members=1, min_resources={"vcore": cores})
    rm.ask("app", "driver", ONE)
    await after()
    assert keys(rm.allocations) == running


async def test_a_node_takes_only_what_ends_before_its_maintenance(rm, after, clock):
    for node in "nm":
        rm.announce_maintenance(node, clock() // S + 100, clock() // S + 200)
    rm.add_application("app")
    rm.ask("app", "short", ONE, run_limit_s=100)
    rm.ask("app", "long", ONE, run_limit_s=101)
    await after(199)
    assert keys(rm.allocations) == ["short"]
    await after(1)
    assert keys(rm.allocations) == ["long", "short"]


def random_change(rm, rng):
    # Few keys, so that they are often used again while their last attempt is leaving.
    application = rng.choice(["borrower", "borrower", "gang", "owner"])
    name = (application, f"{application}{rng.randrange(3)}")
    match rng.randrange(10):
        case 0 | 1 | 2 | 3 if name not in rm.allocations:
            rm.ask(*name, ONE)
        case 4:
            rm.release(*name)
        case 5 if rm.leaving:
            rm.confirm(*rng.choice(list(rm.leaving)))
        case 6 if name in rm.leaving and name not in rm.allocations | rm.pending:
            rm.refuse_eviction(*name)
        case 7 if rng.random() < 0.3:
            node = rng.choice("nm")
            rm.fail_node(node)
            rm.add_node(node, TWO)


@pytest.mark.parametrize("seed", range(5))
async def test_the_record_and_the_core_agree_on_what_takes_room(core, rm, clock, seed):
    rng, evictions = random.Random(seed), 0
    await rm.reconfigure(CONFIG.replace("10s", "10s, corral.completing.timeout: 24h"))
    for node in "nm":
        rm.update_node(node, TWO)
    rm.add_application("borrower")
    rm.add_application("gang", min_members=2, mend_timeout_s=20)
    rm.add_application("owner", queue="root.owner")
    for _ in range(150):
        if rng.random() < 0.1:
            await rm.disconnect()
        for _ in range(rng.randint(1, 3)):
            random_change(rm, rng)
        outcomes = [await (rm.sync() if rm.connected else rm.reconnect())]
        clock.advance(clock() + rng.choice([0, 1, 10]) * S)
        outcomes.append(await rm.sync())
        for outcome in outcomes:
            assert outcome.rejected == []
            evictions += sum(each.cause == "PREEMPTED_BY_SCHEDULER" for each in outcome.released)
        work = [*rm.allocations.values(), *(departure for _, departure in rm._record.leaving)]
        nodes = (await QueryService(core.engine).ListNodes(query.ListRequest(), None)).nodes
        booked = Counter({node.node_id: node.allocated.get("vcore", 0) // 1000 for node in nodes})
        assert Counter(each.node for each in work) == booked
    assert evictions
