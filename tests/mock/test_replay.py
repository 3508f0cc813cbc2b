"""What a replay says, given events that a script chooses. test_evictions.py has a real core."""

import asyncio

import pytest

from corral_mock import ResourceManager
from corral_mock.simulator import VirtualClock
from corral_proto import pb, si

S = 10**9
ONE = {"vcore": 1000}


class ScriptedCore:
    """Accepts everything and decides nothing, but sends what is put in `events`."""

    def __init__(self):
        self.changes, self.events = [], []
        self._updates = asyncio.Queue()

    async def connect(self):
        self.changes = []
        return self

    async def send(self, request):
        update, self.events = pb.Update(events=self.events), []
        self.changes += request.changes
        for change in request.changes:
            if change.ask.allocation.nodeID:
                update.events.add(allocated=change.ask.allocation)
            elif change.HasField("barrier"):
                update.events.add(settled=pb.Settled(id=change.barrier.id))
        self._updates.put_nowait(update)

    async def receive(self):
        return await self._updates.get()

    async def close(self):
        pass

    def allocate(self, key, node="n"):
        allocation = si.Allocation(applicationID="app", allocationKey=key, nodeID=node)
        self.events.append(pb.Event(allocated=allocation))

    def release(self, key, cause=si.PREEMPTED_BY_SCHEDULER):
        release = si.AllocationRelease(
            applicationID="app", allocationKey=key, terminationType=cause
        )
        self.events.append(pb.Event(released=release))

    def sent(self, kind):
        return [getattr(change, kind) for change in self.changes if change.HasField(kind)]


@pytest.fixture
def core():
    return ScriptedCore()


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
async def rm(core, clock):
    async with ResourceManager(core.connect, clock=clock) as manager:
        for node in "nm":
            manager.add_node(node, ONE)
        yield manager


async def test_times_are_replayed_as_they_were(rm, core, clock):
    start_s = clock() // S
    rm.add_application("app")
    rm.ask("app", "k", ONE, run_limit_s=60)
    clock.advance(clock() + 5 * S)
    core.allocate("k")
    await rm.sync()
    clock.advance(clock() + 5 * S)
    rm.checkpoint("app", "k")
    clock.advance(clock() + 5 * S)
    await rm.reconnect()
    assert dict(core.sent("ask")[0].allocation.allocationTags) == {
        "creationTime": str(start_s),
        "corral.io/started": str(start_s + 5),
        "corral.io/checkpoint": str(start_s + 10),
        "corral.io/run-limit": "60",
    }


async def test_a_leaving_attempt_is_replayed_ahead_of_the_next(rm, core):
    rm.add_application("app")
    rm.ask("app", "k", ONE, node="n", budgets=[7])
    rm.set_budget(7, 2)
    await rm.sync()
    core.release("k")
    await rm.sync()
    rm.ask("app", "k", ONE)
    await rm.reconnect()
    assert [ask.disruption.leaving for ask in core.sent("ask")] == [True, False]
    assert [budget.allowed for budget in core.sent("budget")] == [1]
    assert (list(rm.leaving), rm.allocations, rm.pending) == ([("app", "k")], {}, {("app", "k"): 1})
    with pytest.raises(ValueError, match="asked for again"):
        rm.refuse_eviction("app", "k")


async def test_the_loss_of_an_old_attempts_node_spares_the_new_one(rm, core):
    rm.add_application("app")
    rm.ask("app", "k", ONE, node="n")
    await rm.sync()
    core.release("k")
    await rm.sync()
    rm.ask("app", "k", ONE)
    core.allocate("k", "m")
    await rm.sync()
    rm.fail_node("n")
    core.release("k", si.STOPPED_BY_RM)
    await rm.sync()
    assert (rm.leaving, rm.allocations["app", "k"].node) == ({}, "m")


async def test_an_allocation_uses_up_one_nomination(rm, core):
    rm.add_application("app")
    rm.ask("app", "w", ONE, 2)
    nomination = pb.Nomination(ask_key="w", node_ids=["n", "m"], preemption_rounds=2)
    core.events.append(pb.Event(nominated=pb.Nominated(application_id="app", asks=[nomination])))
    core.allocate("w#0", "m")
    await rm.sync()
    await rm.reconnect()
    assert rm.nominated == {("app", "w"): ["n"]}
    assert core.sent("ask")[1].disruption == pb.Disruption(
        nominated_nodes=["n"], preemption_rounds=2
    )


SHORT = {
    "an extra ends": (lambda rm: rm.release("app", "w1"), False),
    "a needed role ends": (lambda rm: rm.release("app", "head"), True),
    "it ends well": (lambda rm: rm.release("app", "head", succeeded=True), False),
    "a node with two fails": (lambda rm: rm.fail_node("m"), True),
    "the minimum rises": (lambda rm: rm.set_min_members("app", 4), True),
    "all end": (lambda rm: rm.release("app"), False),
}


@pytest.mark.parametrize(("change", "is_short"), SHORT.values(), ids=list(SHORT))
async def test_a_replay_says_since_when_a_gang_is_short(rm, core, clock, change, is_short):
    rm.add_application("app", min_members=2, role_minimums={"head": 1})
    rm.ask("app", "head", ONE, node="n", task_group="head")
    for key in ("w1", "w2"):
        rm.ask("app", key, ONE, node="m", task_group="worker")
    clock.advance(changed_ns := clock() + S)
    change(rm)
    clock.advance(clock() + S)
    await rm.reconnect()
    assert core.sent("application")[0].terms.short_since_ns == (changed_ns if is_short else 0)


async def test_only_the_last_usage_is_replayed(rm, core):
    core.events += [pb.Event(usage=pb.Usage(partition="default", time_ns=n)) for n in (1, 2)]
    await rm.sync()
    await rm.reconnect()
    assert [usage.time_ns for usage in core.sent("usage")] == [2]
