"""Seeded histories of a cluster with devices and domains, played on the mock and a real core."""

import asyncio
from collections import Counter
from random import Random

import pytest

from corral_core.scheduler import Scheduler
from corral_core.server import Core
from corral_proto import topology as wire
from tests.scenarios.cluster import SECOND, Clock, Cluster, config, q, size
from tests.support import facts, invariants, laws
from tests.support.hardware import (
    BALANCED,
    FULLEST_GROUPS,
    ONE_GROUP,
    WHOLE_GROUPS,
    all_of,
    chips,
    pick,
    racks,
    request,
    seat,
)
from tests.support.hardware_ledger import Ledger

WIDTH, CORES, MEM = 3, 8, {"mem": 8}
PICTURES = (".. ..", ".. ..", ".. ..", "AA ..", ".! ..", ".. t.", "... ...")
REQUESTS = [
    None,
    request(pick(1)),
    request(pick(2)),
    request(pick(1, ONE_GROUP, best_free=[1, 2], weights={"rank": 4, "free": 1})),
    request(pick(2, ONE_GROUP)),
    request(pick(3, WHOLE_GROUPS)),
    request(pick(2, BALANCED)),
    request(pick(2, FULLEST_GROUPS)),
    request(pick(0, all=True)),
    request(pick(4)),
    request(pick(mem=3)),
    request(pick(thousandths=500, spread=True)),
    request(pick(2, mem=5)),
    request(pick(tags=["A"]), pick(2, excluded_tags=["A"])),
    request(all_of(pick(mem=2), pick(1), same={"ring": []})),
]


class Twins:
    """A core, and one that is restored from it. They get the same calls, and must agree."""

    def __init__(self, original):
        self.original, self.restored = original, Scheduler.restore(original.snapshot())
        self.differences = []
        invariants.check(self.restored)

    def __getattr__(self, name):
        own = getattr(self.original, name)
        if not callable(own):
            return own

        def both(*arguments, **named):
            if name == "apply":
                arguments = (*arguments[:-1], list(arguments[-1]))
            answer = own(*arguments, **named)
            other = getattr(self.restored, name)(*arguments, **named)
            if answer != other:
                self.differences.append((name, answer, other))
            return answer

        return both


class Story:
    def __init__(self, seed, core, cluster):
        self.rng, self.engine, self.cluster = Random(seed), core.engine, cluster
        self.seen = Counter()
        self.asks = {}  # The arguments of each ask, by application and key.
        self.places = {
            f"n{rack}{slot}": {"block": f"b{rack // 2}", "rack": f"r{rack}", "slot": str(slot)}
            for rack in range(self.rng.randint(2, 4))
            for slot in range(WIDTH)
        } | {"odd": {"block": "b0"}}
        self.limits = self.rng.choice([[None], [None, 30, 100], [30, 100, 400]])
        self.strategies = self.rng.choice([["rows"], ["sharing"], ["", "blocks"], [""]])
        self.requests = self.rng.sample(REQUESTS, 4)
        for node in self.places:
            self.add_node(node)

    async def play(self, rounds):
        rng, cluster = self.rng, self.cluster
        acts = {
            self.single: 4, self.gang: 6, self.end: 3, self.lose_member: 2, self.victims_go: 5,
            self.device_fault: 1, self.node_fault: 1, self.foreign: 0.5, self.restart_gang: 0.5,
        }  # fmt: skip
        for _ in range(rounds):
            chosen = rng.choices(list(acts), list(acts.values()), k=rng.randint(1, 3))
            # A confirmation ends a swap at once, which the ledger would judge by later news.
            for act in sorted(chosen, key=lambda act: act == self.victims_go):
                act()
            await self.settle(cluster.sync())
            if rng.random() < 0.05:
                seats = dict(cluster.allocations)
                await self.settle(cluster.reconnect())
                assert all(cluster.allocations.get(name, a) == a for name, a in seats.items())
            if rng.random() < 0.05:
                self.engine.scheduler = Twins(cluster.scheduler)
            cluster.clock.now_ns += rng.choice([0, 0, 1, 3, 20]) * SECOND
            await self.settle(cluster.sync())
        for application in list(cluster._record.applications):
            cluster.remove_application(application)
        await cluster.sync()
        assert not facts.holds(cluster.scheduler.tenants["mock"].partition(""))

    async def settle(self, exchange):
        outcome = await exchange
        assert outcome.rejected == []
        assert not getattr(self.engine.scheduler, "differences", None)
        Ledger(self.cluster).check(outcome.allocated)
        invariants.check(self.cluster.scheduler)
        self.seen["with devices"] += sum(bool(each.devices) for each in outcome.allocated)
        self.seen["marked"] += sum(bool(a.seat and a.seat.marks) for a in outcome.allocated)

    # Work

    def application(self, **options):
        name = f"app{self.seen['applications']}"
        self.seen["applications"] += 1
        self.cluster.app(name, self.rng.choice("ab"), **options)
        return name

    def wish(self):
        rng = self.rng
        return {
            "resources": size(rng.choice([1, 1, 2, 4, CORES])),
            "devices": rng.choice(self.requests),
            "priority": rng.randrange(3),
            "run_limit_s": rng.choice(self.limits),
        }

    def ask(self, application, key, **options):
        self.asks[application, key] = options
        self.cluster.ask(application, key, **options)

    def single(self):
        application, wish = self.application(), self.wish()
        if self.rng.random() < 0.1:
            wish["required_node"] = self.rng.choice(list(self.places))
        for index in range(self.rng.randint(1, 4)):
            self.ask(application, f"{application}-{index}", **wish)

    def topology(self):
        rng, spanning = self.rng, self.rng.choice([wire.BY_THE_RULES, *wire.Spanning.values()])
        match rng.choice(self.strategies):
            case "rows":
                return racks(rows={"width": WIDTH, "slot": "slot", "spanning": spanning})
            case "sharing":
                return racks(sharing={"width": WIDTH, "shared": 1, "spanning": spanning})
            case "blocks":
                return racks(blocks={"spares": rng.randrange(2)}, chunk=rng.randint(1, 3))
        required, preferred = rng.choice(["", "block", "rack"]), rng.choice(["", "rack"])
        chunks = rng.choice([{}, {}, {"chunk": 2}, {"chunk": 2, "chunk_level": "block"}])
        return rng.choice([None, *[racks(required=required, preferred=preferred, **chunks)] * 4])

    def gang(self):
        rng, topology, count = self.rng, self.topology(), self.rng.randint(2, 5)
        plain = not (topology and topology.WhichOneof("strategy"))
        wish = self.wish() | {"topology": topology}
        if plain and rng.random() < 0.15:
            self.with_placeholders(wish, count)
            return
        least = count - (plain and rng.random() < 0.2)
        application = self.application(min_members=least, tags={"members": str(count)})
        ranked, leader = topology and rng.random() < 0.7, self.wish() if rng.random() < 0.2 else {}
        for index in range(count):
            options = wish | (leader if index == 0 else {}) | {"priority": wish["priority"]}
            self.ask(
                application, f"{application}-{index}", **options, rank=index if ranked else None
            )

    def with_placeholders(self, wish, count):
        cores = int(wish["resources"]["vcore"])
        application = self.application(placeholder_ask=size(cores * count))
        for kind in ("held", "real"):
            options = wish | {"task_group": "all", "placeholder": kind == "held"}
            self.cluster.ask(application, f"{application}-{kind}", count=count, **options)

    def ask_again(self, name, **changes):
        if name in self.asks and name[0] in self.cluster._record.applications:
            self.cluster.ask(*name, **self.asks[name] | changes)

    def any_running(self):
        return self.rng.choice([*self.cluster.allocations] or [None])

    def end(self):
        if live := list(self.cluster._record.applications):
            self.cluster.remove_application(self.rng.choice(live))

    def lose_member(self):
        if name := self.any_running():
            self.cluster.release(*name)
            self.ask_again(name)

    def victims_go(self):
        for name in list(self.cluster.leaving):
            self.cluster.confirm(*name)
            if not self.cluster._record.version(name):
                self.ask_again(name)

    def restart_gang(self):
        """All its members stop, and ask for the nodes that they had."""
        cluster, name = self.cluster, self.any_running()
        if name and self.asks.get(name, {}).get("rank") is not None:
            members = Ledger(cluster).members(name[0])
            until_s = cluster.clock.now_ns // SECOND + 30
            cluster.keep_nodes(name[0], [member.node for member in members], until_s)
            for member in members:
                cluster.release(name[0], member.key)
                rank = wire.Rank(index=member.seat.rank, home=member.node)
                self.ask_again((name[0], member.key), rank=rank)

    # Nodes

    def add_node(self, node):
        devices = chips(self.rng.choice(PICTURES), capacity=MEM)
        self.cluster.add_node(node, size(CORES), attributes=self.places[node], devices=devices)

    def device_fault(self):
        node = self.rng.choice(list(self.places))
        self.cluster.set_devices(node, chips(self.rng.choice(PICTURES), capacity=MEM))

    def node_fault(self):
        cluster, node = self.cluster, self.rng.choice(list(self.places))
        if cluster._record.nodes[node].draining:
            cluster.undrain_node(node)
        elif self.rng.random() < 0.4:
            cluster.drain_node(node)
        else:
            lost = cluster.fail_node(node)
            self.add_node(node)
            for each in lost:
                self.ask_again((each.application, each.key))

    def foreign(self):
        if self.cluster._record.foreign:
            self.cluster.release("", "foreign")
        else:
            node, parts = self.rng.choice(list(self.places)), self.rng.choice([{}, {"mem": 4}])
            self.cluster.add_foreign("foreign", node, size(1), seat=seat(1, **parts))


def _config(rng):
    props = {"corral.preemption.priority": "enabled", "preemption.delay": "2s"}
    props |= rng.choice([{}, {}, {"corral.packing": "usable", "corral.packing.domain": "rack"}])
    return config(
        q("a", guaranteed=rng.choice([None, 24])),
        q("b", max=rng.choice([None, 40])),
        root={"props": props},
        nodesortpolicy={"type": rng.choice(["fair", "binpacking"])},
    )


async def _play(seed, rounds):
    clock = Clock()
    async with Core(clock=clock) as core, Cluster(core, clock, _config(Random(~seed))) as cluster:
        cluster.checked = False
        story = Story(seed, core, cluster)
        await story.play(rounds)
    return story.seen


def play(seed, rounds=40):
    """Checks every decision and every plan to evict. Returns counts of what happened."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        plans = laws.enforce(monkeypatch)
        return asyncio.run(_play(seed, rounds)) + plans
