"""A short, seeded form of `python -m benchmarks.fuzz`, and what the long one has found."""

import gc
import json
from itertools import islice

import pytest

from benchmarks.fuzz import harness
from benchmarks.fuzz.harness import Hang, Target, attempt, inputs
from benchmarks.fuzz.targets import TARGETS
from tests.scenarios.cluster import rules

# For about a quarter of a second each.
COUNTS = {"values": 500, "task-groups": 500, "charges": 300, "config": 200, "jobs": 300}
COUNTS |= {"nodes": 300, "recording": 40, "recording-file": 80, "snapshot": 100}
COUNTS |= {"brakes": 200, "tokens": 200, "admission": 100, "volcano": 60}
DEEP = "[" * 500_000 + "]" * 500_000  # From Python 3.14, only the size of the stack is a limit.


@pytest.fixture(autouse=True)
def _only_the_parser_s_garbage_is_collected():
    """Or its CPU time might include a full collection of all that other tests have built."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_answers_or_says_what_is_wrong(name):
    target = TARGETS[name]
    for seed in target.seeds():
        target.parse(seed)
    answers = {
        tuple(attempt(target, data)) for data in islice(inputs(target, 1), COUNTS.get(name, 30))
    }
    assert len(answers) > 2


def changed(name, old, new):
    """The first valid input that has the text, with that replaced."""
    seed = next(each for each in TARGETS[name].seeds() if old.encode() in each)
    return name, seed.replace(old.encode(), new.encode(), 1)


def stored(name, key, text):
    return "stored", json.dumps({f"own {name}": {key: text}}).encode()


FOUND = {
    "a long word in the books": (changed("charges", '"run"', f'"{"x" * 30_000}"'), "xxx"),
    "deep books": (changed("charges", "{", '{"a":' + DEEP + ","), "nested too deeply"),
    "deep usage": (stored("corral-usage", "usage.json", f'{{"a":{DEEP}}}'), "nested too deeply"),
    "a long word in a snapshot": (changed("snapshot", '"Running"', f'"{"x" * 30_000}"'), "xxx"),
    "a deep snapshot": (changed("snapshot", "{", '{"a":' + DEEP + ","), "nested too deeply"),
    "a long column": (changed("jobs", "job,", f"job,{'x' * 30_000},{'x' * 30_000},"), "twice"),
    "a long key of a ConfigMap": (
        ("config", b"{kind: ConfigMap, data: {? %b.yaml : 'partitions: 1'}}" % (b"q" * 30_000)),
        "qqq",
    ),
    "a padded quantity": (("values", b"8" + b" " * 30_000 + b"Ei"), "64 bits"),
    "an ended pod's amount": (changed("stored", '["vcore", 5]', f'["vcore", {2**63}]'), "amounts"),
}


@pytest.mark.parametrize(("case", "words"), **rules(FOUND))
def test_what_was_found(case, words):
    name, data = case
    assert words in "\n".join(attempt(TARGETS[name], data))


def spin(_):
    while True:
        pass


FAULTS = {
    "another error": (lambda data: data[1], IndexError),
    "Python's own words": (int, AssertionError),
    "a hang": (spin, Hang),
}


@pytest.mark.parametrize(("parse", "finding"), **rules(FAULTS))
def test_a_faulty_parser_is_noticed(parse, finding, monkeypatch):
    monkeypatch.setattr(harness, "HANG_S", 0.02 if parse is spin else 10)
    with pytest.raises(finding):
        attempt(Target(list, (), parse, (ValueError,)), b"x")
