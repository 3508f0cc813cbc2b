from fractions import Fraction

import msgspec
import pytest

from corral_k8s.objects import Node, Pod
from corral_k8s.quantities import allocatable, parse_quantity, pod_request
from tests.k8s.predicates.builders import container, node

SPELLINGS = {
    ".5": Fraction(1, 2),
    "5.": 5,
    "+1": 1,
    "-2k": -2000,
    "1n": Fraction(1, 10**9),
    "1u": Fraction(1, 10**6),
    "1126400m": Fraction(11264, 10),
    "1.1Ki": Fraction(11264, 10),
    "3Gi": 3 * 2**30,
    "1E": 10**18,
    "1E3": 1000,
    "12e-1": Fraction(6, 5),
    "9Ei": 2**63 - 1,
    "1e999999999999": 2**63 - 1,
    7: 7,
    0.1: Fraction(1, 10),
}


@pytest.mark.parametrize(("quantity", "want"), SPELLINGS.items())
def test_spelling(quantity, want):
    assert parse_quantity(quantity) == want


@pytest.mark.parametrize("text", ["", ".", "1K", "1ki", "1e3m", "1_0", " 1", "1\n", "٣", "9" * 200])
def test_bad_spelling(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


def cpu(amount, name="main", **fields):
    return container({"cpu": amount}, name, **fields)


def sidecar(amount):
    return cpu(amount, "sidecar", restartPolicy="Always")


def resizing(running, allocated, reason="Deferred", name="main"):
    status = {"name": name, "resources": {"requests": {"cpu": running}}}
    status["allocatedResources"] = {"cpu": allocated}
    field = "containerStatuses" if name == "main" else "initContainerStatuses"
    return {field: [status], "conditions": [{"type": "PodResizePending", "reason": reason}]}


# Fields of a spec whose one container asks for 1 CPU, the status, and the request besides `pods`.
REQUESTS = {
    "zero is left out": ({"containers": [cpu("0")]}, {}, {}),
    "sums are rounded up, not their parts": (
        {"containers": [container({"memory": "0.4", "cpu": "400u"}, name) for name in "abc"]},
        {},
        {"memory": 2, "vcore": 2},
    ),
    "the largest init container, by resource": (
        {"initContainers": [cpu("3", "a"), container({"cpu": "2", "memory": "5"}, "b")]},
        {},
        {"vcore": 3000, "memory": 5},
    ),
    "a sidecar runs beside the containers": (
        {"initContainers": [sidecar("2")]},
        {},
        {"vcore": 3000},
    ),
    "and beside later init containers": (
        {"initContainers": [sidecar("2"), cpu("4", "init")]},
        {},
        {"vcore": 6000},
    ),
    "but not earlier ones": (
        {"initContainers": [cpu("4", "init"), sidecar("2")]},
        {},
        {"vcore": 4000},
    ),
    "pod-level requests replace those that they name": (
        {"resources": {"requests": {"memory": "1Ki", "hugepages-2Mi": "2Mi", "a.io/b": "1"}}},
        {},
        {"vcore": 1000, "memory": 1024, "hugepages-2Mi": 2**21},
    ),
    "overhead comes on top": (
        {"resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "250m"}},
        {},
        {"vcore": 2250},
    ),
    "a sum is capped": (
        {"containers": [container({"memory": "7Ei"}, name) for name in "ab"]},
        {},
        {"memory": 2**63 - 1},
    ),
    "shrinking holds the old size": ({}, resizing("2", "1"), {"vcore": 2000}),
    "what is allocated counts": ({}, resizing("1", "3"), {"vcore": 3000}),
    "growing holds the new size": ({}, resizing("0.5", "0.5"), {"vcore": 1000}),
    "unless that is infeasible": ({}, resizing("0.5", "0.5", "Infeasible"), {"vcore": 500}),
    "a sidecar can be resized": (
        {"initContainers": [sidecar("1")]},
        resizing("2", "1", name="sidecar"),
        {"vcore": 3000},
    ),
}


@pytest.mark.parametrize(("spec", "status", "want"), REQUESTS.values(), ids=list(REQUESTS))
def test_pod_request(spec, status, want):
    pod = msgspec.convert({"spec": {"containers": [cpu("1")]} | spec, "status": status}, Pod)
    assert pod_request(pod) == want | {"pods": 1}


def test_allocatable():
    manifest = node("a", room={"cpu": "3920m", "nvidia.com/gpu": "0"})
    want = {"vcore": 3920, "memory": 8 * 2**30, "pods": 110, "nvidia.com/gpu": 0}
    assert allocatable(msgspec.convert(manifest, Node)) == want
