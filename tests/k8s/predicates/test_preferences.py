"""Each case: placed pods, a waiting pod, and the node that the core picks."""

import pytest

from tests.k8s.predicates.builders import (
    HOST,
    PREFERRED,
    container,
    expressions,
    named,
    near,
    node,
    pod,
    requirement,
    spread,
    taint,
    term,
)

WEB, DB = {"app": "web"}, {"app": "db"}
NODES = [
    node("a", {"zone": "1"}),
    node("b", {"zone": "2"}),
    node("c"),
    node("d", {"zone": "3"}, taints=[taint("spot", effect="PreferNoSchedule")]),
]
# Left to itself, the core takes the emptiest node: d, then a, c and b.
LOAD = [
    pod(on=name, containers=[container({"cpu": cpus})])
    for name, cpus in {"a": "1", "b": "3", "c": "2"}.items()
]


def liking_nodes(**weights):
    terms = [
        {"weight": weight, "preference": expressions(requirement(HOST, "In", name))}
        for name, weight in weights.items()
    ]
    return {"nodeAffinity": {PREFERRED: terms}}


def liking(labels, weight=10, kind="podAffinity"):
    return {kind: {PREFERRED: [{"weight": weight, "podAffinityTerm": term(HOST, labels)}]}}


def disliking(labels, weight=10):
    return liking(labels, weight, "podAntiAffinity")


SPREADING = pod(
    WEB, topologySpreadConstraints=[spread("zone", WEB, whenUnsatisfiable="ScheduleAnyway")]
)

CASES = {
    "a soft taint is avoided": ([], pod(), "a"),
    "unless it is tolerated": ([], pod(tolerations=[{"key": "spot"}]), "d"),
    "or nothing else will do": ([], pod(nodeSelector={"zone": "3"}), "d"),
    "the heavier node preference wins": ([], pod(affinity=liking_nodes(b=51, c=50)), "b"),
    "a soft taint outweighs node preferences": ([], pod(affinity=liking_nodes(d=100)), "a"),
    "affinity draws": ([pod(DB, on="b")], pod(affinity=liking(DB)), "b"),
    "more pods draw more": (
        [pod(DB, on="a"), pod(DB, on="b"), pod(DB, on="b")],
        pod(affinity=liking(DB)),
        "b",
    ),
    "anti-affinity repels": ([pod(DB, on="a")], pod(affinity=disliking(DB)), "c"),
    "weights add up": (
        [pod(DB, on="b"), pod(WEB, on="b"), pod(DB, on="c")],
        pod(affinity=liking(DB, 20) | disliking(WEB, 5)),
        "c",
    ),
    "a placed pod's affinity draws": ([pod(on="b", affinity=liking(WEB))], pod(WEB), "b"),
    "a placed pod's anti-affinity repels": ([pod(on="a", affinity=disliking(WEB))], pod(WEB), "c"),
    "a placed pod's required affinity draws": (
        [pod(on="b", affinity=near(term(HOST, WEB)))],
        pod(WEB),
        "b",
    ),
    "ScheduleAnyway takes the emptier domain, not a node outside": (
        [pod(WEB, on="a"), pod(WEB, on="a"), pod(WEB, on="b")],
        SPREADING,
        "b",
    ),
}


@pytest.mark.parametrize(("placed", "waiting", "want"), CASES.values(), ids=list(CASES))
async def test_choice(cluster, placed, waiting, want):
    for each in NODES:
        cluster.set_node(each)
    for index, each in enumerate(LOAD + placed):
        cluster.put_pod(named(each, f"placed-{index}"))
    uid = cluster.put_pod(named(waiting, "waiting"))
    assert await cluster.choices(uid) == [(uid, want)]
