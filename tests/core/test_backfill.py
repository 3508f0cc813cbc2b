"""While run-time limits are kept, work that holds room starts by the time that it was given."""

import random
from collections import Counter

import pytest

from corral_core import messages as m
from tests.support import facts, invariants
from tests.support.driver import Driver, app, ask, config_of, node, queue, traits
from tests.support.histories import SECOND

JOBS = 30


class Cluster:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.queues = rng.choice(["a", "a", "ab"])
        self.sizes = [rng.choice([4, 8]) for _ in range(rng.randint(1, 5))]
        self.most = rng.choice([None, None, rng.randint(4, sum(self.sizes))])
        # Of several that hold a maximum's quota, only the first can be sure of it.
        properties = {
            "corral.reservation.jobs": "1" if self.most else rng.choice(["1", "1", "3"]),
            "corral.reservation.quota": "enabled",
        }
        limits = {"max": self.most} if self.most else {}
        self.driver = Driver(config=config_of(*(queue(q, properties, **limits) for q in "ab")))
        self.driver.run(*(node(f"n{i}", memory=n, vcore=8) for i, n in enumerate(self.sizes)))
        self.unlimited, self.early = rng.choice([0, 0, 0.2]), rng.choice([0, 0.5, 1])
        self.events = []  # When, and what.
        self.promised = {}  # By application: its hold, and the first start that it was given.
        self.counts = Counter()
        now_s = self.now_s()
        for i in range(JOBS):
            now_s += rng.choice([0, 1, 3, 10, 30])
            self.events += [(now_s, item) for item in self.job(f"job{i}")]

    def now_s(self):
        return self.driver.now_ns // SECOND

    def job(self, id):
        rng = self.rng
        limit_s = None if rng.random() < self.unlimited else rng.choice([5, 20, 60, 200])
        counts = rng.choice([[1], [1], [2], [4], [1, 2]])
        members = sum(counts) if counts != [1] else 0
        yield app(id, rng.choice(self.queues), members)
        for i, count in enumerate(counts):
            need = {"memory": rng.choice([1, 1, 2, 4]), "vcore": rng.choice([1, 2, 5])}
            yield ask(id, f"k{i}", count, traits=traits(limit_s=limit_s), **need)

    def advance(self):
        driver = self.driver
        timer_s = -(-(driver.core.next_timer_ns() or 2**63) // SECOND)
        now_s = min(timer_s, *(time_s for time_s, _ in self.events))
        inputs = [item for time_s, item in self.events if time_s == now_s]
        self.events = [event for event in self.events if event[0] > now_s]
        placed = driver.run(*inputs, after_s=now_s - self.now_s())
        for id, end_ns in {each.app_id: each.end_ns for each in placed}.items():
            most_s = end_ns // SECOND - now_s if end_ns else 100
            run_s = self.rng.randint(1, most_s) if self.rng.random() < self.early else most_s
            self.events.append((now_s + run_s, m.RemoveApplication("", id)))
            self.counts["kept" if self.promised.pop(id, None) else "others"] += 1
        self.check_promises({driver.partition.apps[each.app_id] for each in placed})

    def check_promises(self, started):
        holds = facts.holds(self.driver.partition)
        for id, (hold, start_ns) in list(self.promised.items()):
            assert start_ns > self.driver.now_ns, f"{id} should have started"
            rivals = started | {other.app for other in holds if other.seq > hold.seq}
            older = [
                rival
                for rival in rivals
                if rival.seq < hold.app.seq and (rival.queue is hold.app.queue or rival.quorum)
            ]
            passed = hold.start_ns != start_ns and not started.isdisjoint(older)
            if passed or (older and hold not in holds):
                del self.promised[id]  # It has given way, as it must.
        for hold in holds:
            if hold.start_ns and hold.needs:
                self.promised.setdefault(hold.app.id, (hold, hold.start_ns))


def run_cluster(seed):
    cluster = Cluster(seed)
    while cluster.events:
        cluster.advance()
    invariants.check(cluster.driver.core)
    assert not facts.holds(cluster.driver.partition)
    return cluster.counts


@pytest.mark.parametrize("seed", range(4))
def test_no_holder_is_delayed(seed):
    run_cluster(seed)


@pytest.mark.parametrize("seed", [40156, 40245, 40258, 41931])
def test_a_gang_of_mixed_shapes_does_not_plan_its_way_to_a_later_start(seed):
    run_cluster(seed)


@pytest.mark.slow
def test_no_holder_is_delayed_in_many_histories():
    assert sum(map(run_cluster, range(100, 160)), Counter())["kept"] > 200
