"""A restored core makes the same later decisions."""

import json
import os
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from corral_core import messages as m
from corral_core.scheduler import Scheduler
from corral_core.snapshot.format import SnapshotError
from tests.support import invariants
from tests.support.batch_histories import batch_history

REPOSITORY = Path(__file__).parents[2]
VERSION_1 = Path(__file__).with_name("snapshot-v1.json")


def started(history):
    core = Scheduler(history.config(), seed=7)
    for rm_id, config in (("own", history.config()), ("shared", None)):
        core.register(history.now_ns, rm_id, config)
        core.set_synced(rm_id, True)
        core.apply(history.now_ns, rm_id, history.opening())
        core.take_effects(rm_id)
    return core


def play(history, cores, rounds):
    """Gives the cores the same inputs and small budgets, and returns each one's effects."""
    effects = [[] for _ in cores]
    for _ in range(rounds):
        now_ns, rm_id = history.tick(), history.rng.choice(["own", "shared"])
        inputs = history.inputs_for(cores[0].tenants[rm_id].partition(""))
        config = history.config() if history.maybe(0.03) else None
        budget = history.rng.choice([1, 4, 20, 1000])
        for core, seen in zip(cores, effects, strict=True):
            if config:
                core.set_config(now_ns, config)
            core.apply(now_ns, rm_id, inputs)
            core.step(now_ns, budget)
            seen += core.take_effects("own") + core.take_effects("shared")
    return effects


def fork(seed):
    history = batch_history(seed)
    core = started(history)
    for _ in range(3):
        play(history, [core], 25)
        data = core.snapshot()
        copy = Scheduler.restore(data)
        assert copy.snapshot() == data
        invariants.check(copy)
        original, restored = play(history, [core, copy], 25)
        assert original == restored
        assert core.snapshot() == copy.snapshot()


@pytest.mark.parametrize("seed", range(2))
def test_a_restored_core_goes_the_same_way(seed):
    fork(seed)


@pytest.mark.slow
def test_a_restored_core_goes_the_same_way_in_many_histories():
    for seed in range(100, 108):
        fork(seed)


def test_a_window_that_is_over_but_not_yet_lifted_is_restored_so():
    """Lifting it takes a step, so a copy without it would be a step ahead."""
    core, over_ns = Scheduler(), 20 * 10**9
    core.register(1, "rm")
    attributes = {m.MAINTENANCE_ATTRIBUTE: "10-20"}
    core.apply(1, "rm", [m.ChangeNode("", "n1", m.NodeAction.CREATE, (("vcore", 1),), attributes)])
    core.apply(over_ns, "rm", [])
    copy = Scheduler.restore(core.snapshot())
    assert [each.settled("rm") for each in (core, copy)] == [False, False]
    core.step(over_ns, 10)
    assert Scheduler.restore(core.snapshot()).settled("rm")


def digest():
    """Of all that several histories decide, each restored from a snapshot half way."""
    total = sha256()
    for seed in range(6):
        history = batch_history(seed)
        core = started(history)
        total.update(repr(play(history, [core], 40)).encode())
        core = Scheduler.restore(core.snapshot())
        total.update(repr(play(history, [core], 40)).encode() + core.snapshot())
    return total.hexdigest()


@pytest.mark.slow
@pytest.mark.parametrize("hash_seed", ["1", "2"])
def test_decisions_do_not_depend_on_the_hash_seed(hash_seed):
    script = "from tests.core.test_snapshot import digest; print(digest())"
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=REPOSITORY, env=environment, text=True
    )
    assert output.strip() == digest()


def leaves(value, path=()):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield from leaves(inner, (*path, key))


def test_version_1_opens_whole():
    """The file stands for what users have stored. It is never regenerated."""
    data = VERSION_1.read_bytes()
    core = Scheduler.restore(data)
    invariants.check(core)
    old, new = (dict(leaves(json.loads(text))) for text in (data, core.snapshot()))
    # A hold now lists its nodes, each with its amounts.
    [(path, node_id)] = old.items() - new.items()
    assert path[-3:] == ("holds", 0, "node_id")
    assert new[*path[:-1], "nodes", 0, 0] == node_id

    core.apply(core.now_ns, "rm", [m.Release("", "web", "server")])
    core.step(core.now_ns, 100)
    placed = [e for e in core.take_effects("rm") if isinstance(e, m.Allocation)]
    assert [(a.app_id, a.key, a.node_id) for a in placed] == [("batch", "worker#1", "n1")]


DAMAGE = {
    "empty": (lambda data: b"", "damaged"),
    "cut short": (lambda data: data[:-40], "damaged"),
    "another format": (lambda data: data.replace(b"corral-snapshot", b"x"), "not a Corral"),
    "a later version": (lambda data: data.replace(b'"version": 1', b'"version": 2'), "later"),
    "a missing node": (lambda data: data.replace(b'"id": "n1"', b'"id": "n9"'), "damaged"),
}


@pytest.mark.parametrize(("damage", "message"), DAMAGE.values(), ids=list(DAMAGE))
def test_a_bad_snapshot_is_refused(damage, message):
    with pytest.raises(SnapshotError, match=message):
        Scheduler.restore(damage(VERSION_1.read_bytes()))
