"""Faults on the mock, with a real core. Each holds across a replay too."""

import pytest
from msgspec.structs import replace

from corral_core.server import Core
from corral_mock import ResourceManager
from corral_mock.simulator import VirtualClock
from corral_proto import devices, topology
from corral_proto.recovery import Mode, Policy, Scope

S = 10**9
ONE = {"vcore": 1000}
CHIP = devices.DeviceRequest(
    alternatives=[devices.Alternative(selections=[devices.Selection(count=1)])]
)
# What Ascend's labels come to.
GRACE = Policy(
    Mode.GRACE, Scope.JOB, 0, Mode.GRACE, 900, cautious=False, hold_s=1200, led=True, escalate_s=12
)
BY_POD = replace(GRACE, scope=Scope.POD)
FORCE = replace(GRACE, mode=Mode.FORCE)


class Site:
    def __init__(self, rm, clock, replays):
        self.rm, self.clock, self.replays = rm, clock, replays

    def add_nodes(self, *names):
        """A name is a rack's letter and a slot."""
        for name in names:
            attributes = {"rack": name[0], "slot": name[1]}
            self.rm.add_node(name, ONE, attributes=attributes, devices=[devices.Device(id="chip")])

    async def start(self, policy, size, **options):
        self.rm.add_application("job", min_members=size)
        self.rm.set_recovery("job", policy)
        for rank in range(size):
            self.rm.ask("job", f"w{rank}", ONE, devices=CHIP, rank=rank, **options)
        await self.after()
        assert len(self.nodes) == size
        return self.nodes

    async def after(self, seconds=0):
        assert (await self.rm.sync()).rejected == []
        if self.replays:
            assert (await self.rm.reconnect()).rejected == []
        self.clock.advance(self.clock() + seconds * S)
        outcome = await self.rm.sync()
        assert outcome.rejected == []
        return outcome

    def break_chip(self, node):
        self.rm.set_devices(node, [devices.Device(id="chip", state=devices.Device.UNHEALTHY)])

    def add_rival(self):
        self.rm.add_application("rival")
        self.rm.ask("rival", "r", ONE, count=8)

    @property
    def nodes(self):
        return {key: each.node for (app, key), each in self.rm.allocations.items() if app == "job"}

    @property
    def rivals(self):
        return {each.node for (app, _), each in self.rm.allocations.items() if app == "rival"}

    @property
    def leaving(self):
        return sorted(key for _, key in self.rm.leaving)


@pytest.fixture(params=["connected", "replayed"])
async def site(request):
    clock = VirtualClock()
    async with Core(clock=clock) as core, ResourceManager(core.connect, clock=clock) as rm:
        yield Site(rm, clock, request.param == "replayed")


@pytest.mark.parametrize(("rank", "evicted"), [(2, ["w2"]), (0, ["w0", "w1", "w2"])])
async def test_example_18_a_chip_fails_under_pod_rescheduling(site, rank, evicted):
    site.add_nodes("a0", "a1", "a2", "a3")
    before = await site.start(BY_POD, 3)
    site.break_chip(before[f"w{rank}"])
    await site.after()
    assert site.leaving == evicted
    site.rm.confirm()
    await site.after()
    assert set(site.nodes.values()) == {"a0", "a1", "a2", "a3"} - {before[f"w{rank}"]}
    assert not site.rm.recovering


async def test_example_19_only_the_first_failure_restarts_the_job(site):
    site.add_nodes("a0", "a1")
    await site.start(replace(FORCE, retries=1), 2)
    site.rm.crash("job", "w1")
    assert sorted(each.key for each in (await site.rm.sync()).allocated) == ["w0", "w1"]
    await site.after()
    site.rm.crash("job", "w1")
    await site.after(60)
    assert list(site.nodes) == ["w0"]
    assert not site.rm.pending


async def test_an_ordinary_gang_waits_out_a_short_spell_and_is_mended_after_a_long_one(site):
    site.add_nodes("a0", "a1", "a2")
    before = await site.start(Policy(), 2)
    site.rm.set_ready(before["w1"], False)
    await site.after(59)
    site.rm.set_ready(before["w1"], True)
    await site.after(600)
    assert site.nodes == before

    site.rm.set_ready(before["w1"], False)
    assert (await site.after()).next_timer_ns == site.clock() + 60 * S
    await site.after(60)
    assert site.leaving == ["w1"]
    site.add_rival()
    await site.after(60)  # Its node confirms nothing, so it is forced.
    assert site.nodes == {"w0": before["w0"], "w1": "a2"}


async def test_an_ordinary_gang_that_cannot_be_mended_is_left_to_the_core(site):
    site.add_nodes("a0", "a1")
    before = await site.start(Policy(), 2)
    site.rm.fail_node(before["w1"])
    await site.after(299)
    assert (site.leaving, list(site.rm.pending)) == ([], [("job", "w1")])
    await site.after(1)
    assert site.rm.leaving["job", "w0"].cause == "PREEMPTED_BY_SCHEDULER"


@pytest.mark.parametrize("spare", [True, False])
async def test_nodes_are_held_until_the_job_is_back_or_the_time_is_up(site, spare):
    site.add_nodes("a0", "a1", "a2")
    before = await site.start(FORCE, 3)
    site.add_rival()
    site.rm.fail_node(before["w1"])
    await site.after(1199)
    assert not site.nodes
    assert not site.rivals
    if spare:
        site.add_nodes("b0", "b1")
    await site.after(0 if spare else 1)
    assert (len(site.nodes), len(site.rivals)) == ((3, 1) if spare else (0, 2))


async def test_the_core_does_not_give_up_on_a_process_scope(site):
    site.add_nodes("a0", "a1")
    before = await site.start(replace(FORCE, scope=Scope.PROCESS), 2)
    site.rm.fail_node(before["w1"])
    await site.after(86_400)
    assert site.nodes == {"w0": before["w0"]}
    site.add_nodes("b0")
    await site.after()
    assert site.nodes == {"w0": before["w0"], "w1": "b0"}


async def test_intact_rows_return_and_a_damaged_one_is_placed_afresh(site):
    rows = topology.Topology(name="s", levels=["rack"], rows=topology.Rows(width=2, slot="slot"))
    site.add_nodes("c0", "c1", "d0", "d1")
    before = await site.start(FORCE, 4, topology=rows)
    site.add_nodes("a0", "a1")
    site.break_chip(before["w0"])
    await site.after()
    assert site.nodes == before | {"w0": "a0", "w1": "a1"}


async def test_a_replacement_in_a_row_takes_the_same_slot(site):
    rows = topology.Topology(name="s", levels=["rack"], rows=topology.Rows(width=3, slot="slot"))
    site.add_nodes("a0", "a1", "a2", "b0", "b1", "b2")
    before = await site.start(replace(BY_POD, mode=Mode.FORCE), 6, topology=rows)
    site.add_nodes("c0", "c1", "c2")
    for key in "w4", "w5":
        site.rm.fail_node(before[key])
    await site.after()
    assert site.nodes == before | {"w4": "c1", "w5": "c2"}


async def test_a_block_that_cannot_be_mended_moves_whole_and_the_other_stays(site):
    blocks = topology.Topology(name="s", levels=["rack"], chunk=2, blocks=topology.Blocks())
    site.add_nodes("a0", "a1", "b0", "b1")
    before = await site.start(replace(BY_POD, mode=Mode.FORCE, chunk=2), 4, topology=blocks)
    site.add_nodes("c0", "c1")
    site.break_chip(before["w3"])
    await site.after(5)
    assert sorted(site.nodes) == ["w0", "w1", "w2"]
    await site.after(1)
    assert site.nodes == before | {"w2": "c0", "w3": "c1"}


async def test_nothing_is_stopped_while_many_nodes_are_down(site):
    site.add_nodes("a0", "a1", "a2", "a3", "a4")
    before = await site.start(FORCE, 4)
    for node in before.values():
        site.rm.set_ready(node, False)
    await site.after(3600)
    assert site.rm.recovery_suspended
    for node in list(before.values())[1:]:
        site.rm.set_ready(node, True)
    await site.after(59)
    assert site.nodes == before
    await site.after(1)
    assert not site.rm.recovery_suspended
    assert set(site.nodes.values()) == {"a0", "a1", "a2", "a3", "a4"} - {before["w0"]}


async def test_members_of_a_counted_ask_move_off_a_degraded_node(site):
    site.add_nodes("a0", "a1", "a2")
    site.rm.add_application("job", min_members=2)
    site.rm.set_recovery("job", GRACE)
    site.rm.ask("job", "w", ONE, count=2)
    await site.after()
    site.rm.set_degraded("a0", True)
    await site.after()
    assert site.leaving == ["w#0", "w#1"]
    site.rm.confirm("job", "w#0")
    await site.after()
    assert not site.rm.pending  # Not until all have gone.
    site.rm.confirm()
    await site.after()
    assert sorted(site.nodes.values()) == ["a1", "a2"]
