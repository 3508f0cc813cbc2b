"""In random histories: events add up to the state, and looking finds no fault and changes nothing.

The readers go a few steps at a time, while the state changes under them.
"""

import json
from collections import Counter
from itertools import islice

import pytest

from corral_core.objects.hold import Hold
from corral_core.server.engine import Engine
from corral_core.server.http.streaming import pieces
from corral_core.server.http.yunikorn import cluster
from corral_core.server.inspection.health import Check, Doctor
from corral_core.server.inspection.survey import Surveyor
from corral_proto import si
from tests.support.batch_histories import batch_history
from tests.support.stepping import partition_of, started

E = si.EventRecord


def readers(engine):
    doctor, surveyor = Doctor(engine), Surveyor(engine)
    while True:
        health = yield from doctor.examine()
        # A history does overfill its nodes, and adds some twice.
        assert health.faults.keys() <= {Check.OVERFULL_NODES, Check.FAILED_NODES}, health
        yield from surveyor.survey()
        text = b""
        for piece in pieces(cluster._dump(engine, {})):
            text += piece
            yield
        json.loads(text)


def standing(partition):
    found = Counter((E.APP, E.APP_NEW, app_id, "") for app_id in partition.apps)
    for node in partition.nodes.by_id.values():
        found.update((E.NODE, E.NODE_ALLOC, node.id, a.key) for a in node.allocations.values())
        holds = [hold for hold in node.holds if isinstance(hold, Hold)]
        names = [hold.ask.key if hold.ask else hold.app.id for hold in holds]
        found.update((E.NODE, E.NODE_RESERVATION, node.id, name) for name in names)
    return found


def play(seed, rounds):
    history = batch_history(seed)
    config = history.config()
    watched, plain = started(history, config), started(history, config)
    engine = Engine(watched, lambda: history.now_ns, None)
    engine.observer.watch()
    ring, reading, told, inputs = (
        engine.observer.events,
        readers(engine),
        Counter(),
        history.opening(),
    )
    for _ in range(rounds):
        now_ns, start = history.tick(), ring.end
        for core in (watched, plain):
            core.apply(now_ns, "rm", inputs)
            while core.step(now_ns, 3):
                if core is watched:
                    list(islice(reading, 7))
        list(islice(reading, history.rng.randrange(100)))
        assert watched.take_effects("rm") == plain.take_effects("rm")
        engine.observer.read(watched.tenants["rm"])
        for event in ring.read(start, ring.end - start):
            sign = {E.ADD: 1, E.REMOVE: -1}.get(event.eventChangeType, 0)
            if event.eventChangeDetail in (E.NODE_ALLOC, E.NODE_RESERVATION):
                told[E.NODE, event.eventChangeDetail, event.objectID, event.referenceID] += sign
            elif event.eventChangeDetail == E.QUEUE_APP:
                told[E.APP, E.APP_NEW, event.referenceID, ""] += sign
        assert told == standing(partition_of(watched))
        inputs = history.inputs_for(partition_of(watched))


def test_a_history():
    play(0, 25)


@pytest.mark.slow
def test_many_histories():
    for seed in range(1, 5):
        play(seed, 60)
