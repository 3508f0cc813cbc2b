import gc
import random
import tracemalloc
import weakref
from dataclasses import dataclass

import pytest

from corral_proto.predicates import PASS, PredicateCache, Stats, Verdict


@dataclass(frozen=True)
class Has:
    key: str
    value: object

    def __call__(self, node):
        return PASS if node.get(self.key) == self.value else Verdict(f"lack {self.key}")


@dataclass(frozen=True)
class Score:
    """Raises on a node without the key."""

    key: str

    def __call__(self, node):
        return Verdict(score=node[self.key])


class Receiver:
    """Rebuilds the classes from messages, as predicates.proto tells a core to."""

    def __init__(self):
        self.classes = {}

    def apply(self, changes):
        for change in changes:
            part = change.predicate_class
            if part.drop:
                del self.classes[part.id]
                continue
            if part.HasField("otherwise"):
                self.classes[part.id] = (plain(part.otherwise), {})
            for nodes in part.nodes:
                self.classes[part.id][1].update(dict.fromkeys(nodes.node_ids, plain(nodes.verdict)))

    def remove_node(self, node_id):
        for _, listed in self.classes.values():
            listed.pop(node_id, None)

    def verdict(self, class_id, node_id):
        otherwise, listed = self.classes[class_id]
        return listed.get(node_id, otherwise)


def plain(verdict):
    return Verdict(verdict.refusal, verdict.score)


def listed(changes):
    return [
        (change.predicate_class.id, node_id, plain(nodes.verdict))
        for change in changes
        for nodes in change.predicate_class.nodes
        for node_id in nodes.node_ids
    ]


def cluster(size):
    cache = PredicateCache()
    for index in range(size):
        cache.set_node(f"n{index}", {"zone": index % 4, "rank": index})
    return cache


def test_no_filters_make_no_class():
    cache = cluster(4)
    assert cache.acquire(()) == 0
    cache.release(0)
    assert (cache.verdict(0, "n0"), cache.flush(), cache.stats) == (PASS, [], Stats())


def test_classes_share_the_evaluations_of_a_filter():
    cache = cluster(8)
    first = cache.acquire((Has("zone", 1),))
    assert cache.acquire((Has("zone", 1),)) == first
    second = cache.acquire((Has("zone", 1), Score("rank")))
    assert cache.verdict(second, "n5") == Verdict(score=5)
    assert cache.stats == Stats(hits=1, misses=2, evaluations=16)


def test_the_commonest_verdict_is_not_listed():
    cache = cluster(8)
    class_id = cache.acquire((Has("zone", 1),))
    changes = cache.flush()
    assert plain(changes[0].predicate_class.otherwise) == Verdict("lack zone")
    assert listed(changes) == [(class_id, "n1", PASS), (class_id, "n5", PASS)]


NODE_CHANGES = {
    "the same again": ([{"zone": 0, "rank": 0}], 0, []),
    "what no filter reads": ([{"zone": 0, "rank": 9}], 2, []),
    "what one filter minds": ([{"zone": 1}], 2, [(1, "n0", PASS)]),
    "there and back": ([{"zone": 1}, {"zone": 0}], 4, []),
}


@pytest.mark.parametrize(("states", "cost", "sent"), NODE_CHANGES.values(), ids=list(NODE_CHANGES))
def test_a_node_change_costs_that_node_only(states, cost, sent):
    cache = cluster(8)
    cache.acquire((Has("zone", 1),))
    cache.acquire((Has("zone", 2),))
    cache.flush()
    for state in states:
        cache.set_node("n0", state)
    changes = cache.flush()
    assert (cache.stats.evaluations - 16, listed(changes), len(changes)) == (cost, sent, len(sent))


def test_a_class_that_comes_and_goes_between_flushes_sends_nothing():
    cache = cluster(4)
    cache.release(cache.acquire((Has("zone", 1),)))
    assert cache.flush() == []


def test_a_class_that_goes_and_comes_between_flushes_is_kept():
    cache = cluster(4)
    class_id = cache.acquire((Has("zone", 1),))
    cache.flush()
    cache.release(class_id)
    assert cache.acquire((Has("zone", 1),)) == class_id
    assert (cache.flush(), cache.stats.evaluations) == ([], 4)


@pytest.mark.parametrize("only_node", ["", "n1"])
def test_an_unused_class_is_dropped_and_its_filters_are_freed(only_node):
    cache, filter_ = cluster(4), Has("zone", 1)
    class_id = cache.acquire((filter_,), only_node)
    cache.flush()
    cache.set_node("n1", {})
    cache.release(class_id)
    assert [(c.predicate_class.id, c.predicate_class.drop) for c in cache.flush()] == [(1, True)]
    alive = weakref.ref(filter_)
    del filter_
    assert alive() is None
    with pytest.raises(ValueError, match="more often"):
        cache.release(class_id)
    assert cache.acquire((Has("zone", 1),), only_node) != class_id


def test_only_node_evaluates_one_node():
    cache = cluster(8)
    class_id = cache.acquire((Has("zone", 1),), only_node="n1")
    cache.acquire((Has("zone", 1), Score("rank")), only_node="n1")
    cache.set_node("n2", {})
    assert cache.verdict(class_id, "n1") == PASS
    assert cache.verdict(class_id, "n5") == Verdict("are not the required node")
    assert cache.stats.evaluations == 2


def test_a_filter_that_raises_refuses_that_node():
    cache = cluster(2)
    cache.set_node("odd", {})
    class_id = cache.acquire((Score("rank"),))
    assert cache.verdict(class_id, "n1") == Verdict(score=1)
    refusal = "could not be checked, as Score raised KeyError('rank')"
    assert cache.verdict(class_id, "odd") == Verdict(refusal)


def test_large_classes_are_split_and_extremes_are_clipped():
    cache, core = cluster(2500), Receiver()
    cache.set_node("huge", {"rank": 2**40})
    scored, wordy = cache.acquire((Score("rank"),)), cache.acquire((Has("x" * 5000, 1),))
    changes = cache.flush()
    core.apply(changes)
    assert [len(listed([change])) for change in changes] == [1000, 1000, 500, 0]
    assert [core.verdict(scored, f"n{index}").score for index in range(2500)] == list(range(2500))
    assert core.verdict(scored, "huge").score == 2**31 - 1
    assert len(core.verdict(wordy, "huge").refusal) == 1000


def test_a_class_made_before_the_nodes_does_not_list_them_all_for_ever():
    cache, core = PredicateCache(), Receiver()
    class_id = cache.acquire((Has("rank", 7),))
    for index in range(500):
        core.apply(cache.flush())
        cache.set_node(f"n{index}", {"rank": index})
    assert core.classes[class_id] == (Verdict("lack rank"), {"n7": PASS})


def test_a_node_may_go_through_any_number_of_verdicts():
    cache = cluster(3)
    class_id = cache.acquire((Score("rank"),))
    for rank in range(1000):
        cache.set_node("n1", {"rank": rank})
        assert [cache.verdict(class_id, f"n{index}").score for index in range(3)] == [0, rank, 2]


@pytest.mark.slow
def test_thousands_of_classes_take_little_memory():
    cache = cluster(5000)
    gc.collect()
    tracemalloc.start()
    try:
        for index in range(2000):
            cache.acquire((Has("rank", index % 40), Has("zone", index // 40)))
            cache.acquire((Has("name", index),), only_node=f"n{index}")
        used_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert cache.stats.evaluations == 90 * 5000 + 2000
    assert used_bytes < 5_000_000  # One pointer for each class and node would be 160 MB.


def uncached(filters, only_node, node_id, node):
    if only_node not in ("", node_id):
        return Verdict("are not the required node")
    score = 0
    for filter_ in filters:
        if isinstance(filter_, Score) and filter_.key not in node:
            return Verdict(f"could not be checked, as Score raised KeyError('{filter_.key}')")
        if filter_(node).refusal:
            return filter_(node)
        score += filter_(node).score
    return Verdict(score=score)


@pytest.mark.parametrize("seed", range(30))
def test_cached_and_sent_answers_equal_uncached_ones_under_churn(seed):
    rng = random.Random(seed)
    names = [f"n{index}" for index in range(rng.choice([2, 8, 40]))]
    choices = [Has(key, value) for key in "ab" for value in range(2)] + [Score("b"), Score("c")]
    cache, core, nodes, held = PredicateCache(), Receiver(), {}, []
    untold_removals = set()
    for _ in range(800):
        name, roll = rng.choice(names), rng.random()
        if roll < 0.5:
            nodes[name] = {key: rng.randrange(2) for key in "abc" if rng.random() < 0.9}
            cache.set_node(name, nodes[name])
        elif roll < 0.6:
            nodes.pop(name, None)
            cache.remove_node(name)
            untold_removals.add(name)
        elif roll < 0.7:
            key = tuple(rng.choices(choices, k=rng.randint(1, 3))), rng.choice(["", "", name])
            held.append((cache.acquire(*key), key))
        elif roll < 0.8 and held:
            cache.release(held.pop(rng.randrange(len(held)))[0])
        elif roll < 0.805:
            core, untold_removals = Receiver(), set()
            core.apply(cache.replay())
        elif roll > 0.9:
            for name in sorted(untold_removals):
                # A shim may skip the removal of a node that is back already.
                if name not in nodes or rng.random() < 0.5:
                    core.remove_node(name)
            untold_removals.clear()
            core.apply(cache.flush())
            assert set(core.classes) == {class_id for class_id, _ in held}
            for class_id, key in held:
                want = {name: uncached(*key, name, node) for name, node in nodes.items()}
                assert {name: cache.verdict(class_id, name) for name in nodes} == want
                assert {name: core.verdict(class_id, name) for name in nodes} == want
