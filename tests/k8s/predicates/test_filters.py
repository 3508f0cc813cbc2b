"""Each case: nodes, placed pods, a waiting pod, and the nodes where the core may put it."""

import pytest

from tests.k8s.predicates.builders import (
    HOST,
    apart,
    container,
    expressions,
    named,
    near,
    node,
    node_affinity,
    pod,
    port,
    requirement,
    spread,
    taint,
    term,
)

WEB, DB = {"app": "web"}, {"app": "db"}
TERMINATING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
NAMESPACES = {"default": {"team": "x"}, "other": {"team": "y"}}
# a and b share a zone, c has its own, and d has none.
ZONES = [node("a", {"zone": "1"}), node("b", {"zone": "1"}), node("c", {"zone": "2"}), node("d")]
TAINTED = [
    node("a", taints=[taint("gpu", "yes")]),
    node("b", taints=[taint("gpu", "no", "NoExecute")]),
    node("c", taints=[taint("gpu", "yes", "PreferNoSchedule")]),
    node("d", unschedulable=True),
]
SIZES = [node("a", {"n": "010"}), node("b", {"n": "1_0"}), node("c", {"n": ""}), node("d")]


def tolerating(**toleration):
    return pod(tolerations=[toleration])


def requiring(*terms):
    return pod(affinity=node_affinity(*terms))


def where(*words):
    return expressions(requirement(*words))


def listening(on="", **fields):
    return pod(on=on, containers=[container(ports=[port(80, **fields)])])


def asking(on="", **requests):
    return pod(on=on, containers=[container(requests)])


def spreading(labels=WEB, selector=WEB, spec=None, **fields):
    constraints = [spread("zone", selector, **fields)]
    return pod(labels, topologySpreadConstraints=constraints, **spec or {})


def init(**fields):
    return pod(initContainers=[container(name="init", ports=[port(80)], **fields)])


NODE_CASES = {
    "hard taints and a cordon keep a plain pod off": (TAINTED, pod(), "c"),
    "Equal is the default operator": (TAINTED, tolerating(key="gpu", value="yes"), "ac"),
    "Exists takes any value and effect": (TAINTED, tolerating(key="gpu", operator="Exists"), "abc"),
    "an effect must be equal": (TAINTED, tolerating(operator="Exists", effect="NoExecute"), "bc"),
    "an empty key tolerates everything": (TAINTED, tolerating(operator="Exists"), "abcd"),
    "a cordon can be tolerated": (
        TAINTED,
        tolerating(key="node.kubernetes.io/unschedulable", effect="NoSchedule"),
        "cd",
    ),
    "an empty selector value needs the label": (SIZES, pod(nodeSelector={"n": ""}), "c"),
    "NotIn passes without the key": (SIZES, requiring(where("n", "NotIn", "010")), "bcd"),
    "Exists": (SIZES, requiring(where("n", "Exists")), "abc"),
    "DoesNotExist": (SIZES, requiring(where("n", "DoesNotExist")), "d"),
    "010 is ten and 1_0 is no number": (SIZES, requiring(where("n", "Gt", "9")), "a"),
    "Lt is strict": (SIZES, requiring(where("n", "Lt", "10")), ""),
    "a number is at most 64 bits": (SIZES, requiring(where("n", "Lt", str(2**63))), ""),
    "a bad number fails only its term": (
        SIZES,
        requiring(where("n", "Gt", "x"), where("n", "In", "")),
        "c",
    ),
    "an empty term matches nothing": (SIZES, requiring({}), ""),
    "fields and expressions must both hold": (
        SIZES,
        requiring(
            where("n", "Exists") | {"matchFields": [requirement("metadata.name", "NotIn", "a")]}
        ),
        "bc",
    ),
    "the selector and the affinity must both hold": (
        ZONES,
        pod(nodeSelector={"zone": "1"}, affinity=node_affinity(where(HOST, "In", "b", "c"))),
        "b",
    ),
}

PLACEMENT_CASES = {
    "a request must fit what is left": ([asking("a", cpu="3.5")], asking(cpu="501m"), "bcd"),
    "asking no CPU fits an overcommitted node": ([asking("a", cpu="9")], pod(), "abcd"),
    "a resource that the node lacks is zero": ([], asking(**{"example.com/chip": "1"}), ""),
    # Host ports.
    "a port is held once": ([listening("a")], listening(protocol="TCP"), "bcd"),
    "protocols do not clash": ([listening("a")], listening(protocol="UDP"), "abcd"),
    "an address clashes with itself and the wildcard": (
        [listening("a"), listening("b", hostIP="10.0.0.1"), listening("c", hostIP="10.0.0.2")],
        listening(hostIP="10.0.0.1"),
        "cd",
    ),
    "the wildcard clashes with any address": ([listening("a", hostIP="::")], listening(), "bcd"),
    ":: is no wildcard": ([listening("a", hostIP="::")], listening(hostIP="10.0.0.1"), "abcd"),
    "a sidecar's port counts": ([listening("a")], init(restartPolicy="Always"), "bcd"),
    "a plain init container's does not": ([listening("a")], init(), "abcd"),
    # Spread.
    "a node without the key fails": ([], spreading(), "abc"),
    "the pod counts itself": ([pod(WEB, on="a")], spreading(), "c"),
    "unless its selector misses it": ([pod(WEB, on="a")], spreading(DB), "abc"),
    "a larger skew": ([pod(WEB, on="a")], spreading(maxSkew=2), "abc"),
    "the lowest count rises": ([pod(WEB, on="a"), pod(WEB, on="c")], spreading(), "abc"),
    "too few domains keep it at zero": (
        [pod(WEB, on="a"), pod(WEB, on="c")],
        spreading(minDomains=3),
        "",
    ),
    "spread leaves out terminating pods": (
        [pod(WEB, on="a", meta=TERMINATING)],
        spreading(),
        "abc",
    ),
    "spread leaves out other namespaces": (
        [pod(WEB, on="a", namespace="other")],
        spreading(),
        "abc",
    ),
    "an empty selector counts none": ([pod(WEB, on="a")], spreading(selector={}), "abc"),
    "an absent selector counts none": ([pod(WEB, on="a")], spreading(selector=None), "abc"),
    "a full, empty domain blocks the others": (
        [pod(WEB, on="a"), asking("c", cpu="4")],
        spreading(spec={"containers": [container({"cpu": "1"})]}),
        "",
    ),
    "the pod's node selection narrows the domains": (
        [pod(WEB, on="a")],
        spreading(spec={"nodeSelector": {"zone": "1"}}),
        "ab",
    ),
    "unless the policy is Ignore": (
        [pod(WEB, on="a")],
        spreading(spec={"nodeSelector": {"zone": "1"}}, nodeAffinityPolicy="Ignore"),
        "",
    ),
    "matchLabelKeys narrows to the pod's own value": (
        [pod(WEB | {"hash": "old"}, on="a"), pod(WEB | {"hash": "new"}, on="c")],
        spreading(WEB | {"hash": "new"}, matchLabelKeys=["hash", "absent"]),
        "ab",
    ),
    "a node needs the keys of all hard constraints to count": (
        [pod(WEB, on="a"), pod(WEB, on="b"), pod(WEB, on="c")],
        pod(WEB, topologySpreadConstraints=[spread(HOST, WEB), spread("zone", WEB, maxSkew=5)]),
        "abc",
    ),
    "ScheduleAnyway refuses nothing": (
        [pod(WEB, on="a")],
        spreading(whenUnsatisfiable="ScheduleAnyway"),
        "abcd",
    ),
    # Affinity.
    "affinity takes the domain": ([pod(DB, on="a")], pod(affinity=near(term("zone", DB))), "ab"),
    "affinity counts terminating pods": (
        [pod(DB, on="c", meta=TERMINATING)],
        pod(affinity=near(term("zone", DB))),
        "c",
    ),
    "one pod must match all the terms": (
        [pod(DB, on="a"), pod({"tier": "1"}, on="a"), pod(DB | {"tier": "1"}, on="c")],
        pod(affinity=near(term("zone", DB), term(HOST, {"tier": "1"}))),
        "c",
    ),
    "the first pod needs only the key": ([], pod(DB, affinity=near(term("zone", DB))), "abc"),
    "if it matches its own terms": ([], pod(WEB, affinity=near(term("zone", DB))), ""),
    "a match outside every domain leaves it first": (
        [pod(DB, on="d")],
        pod(DB, affinity=near(term("zone", DB))),
        "abc",
    ),
    "an absent selector matches no pod": ([pod(on="a")], pod(affinity=near(term("zone"))), ""),
    "an empty one matches all": ([pod(on="a")], pod(affinity=near(term("zone", {}))), "ab"),
    "anti-affinity passes a node without the key": (
        [pod(DB, on="a"), pod(DB, on="d")],
        pod(affinity=apart(term("zone", DB))),
        "cd",
    ),
    "any one anti-affinity term refuses": (
        [pod(DB, on="a"), pod(WEB, on="c")],
        pod(affinity=apart(term(HOST, DB), term(HOST, WEB))),
        "bd",
    ),
    "a placed pod's anti-affinity holds": (
        [pod(on="a", affinity=apart(term("zone", WEB)))],
        pod(WEB),
        "cd",
    ),
    "in its owner's namespace": (
        [pod(on="a", namespace="other", affinity=apart(term("zone", WEB)))],
        pod(WEB),
        "abcd",
    ),
    "a placed pod's affinity does not": (
        [pod(on="a", affinity=near(term("zone", WEB)))],
        pod(WEB),
        "abcd",
    ),
}

# Where a pod may go that keeps off the hosts of a in "default" and b in "other".
NAMESPACE_CASES = {
    "its own by default": ({}, "bcd"),
    "a list replaces its own": ({"namespaces": ["other"]}, "acd"),
    "so does a selector": ({"namespaceSelector": {"matchLabels": {"team": "y"}}}, "acd"),
    "an empty selector is all": ({"namespaceSelector": {}}, "cd"),
    "a selector can exclude": ({"namespaceSelector": where("team", "NotIn", "x")}, "acd"),
    "list and selector add up": (
        {"namespaces": ["default"], "namespaceSelector": {"matchLabels": {"team": "y"}}},
        "cd",
    ),
}


async def fitting(cluster, nodes, placed, waiting):
    for name, labels in NAMESPACES.items():
        cluster.set_namespace(name, labels)
    for each in nodes:
        cluster.set_node(each)
    for index, each in enumerate(placed):
        cluster.put_pod(named(each, f"placed-{index}"))
    uid = cluster.put_pod(named(waiting, "waiting"))
    found = await cluster.fits(uid)
    assert [name for name in found if cluster.predicates.refusal(uid, name)] == []
    return "".join(sorted(found))


@pytest.mark.parametrize(("nodes", "waiting", "want"), NODE_CASES.values(), ids=list(NODE_CASES))
async def test_node_filters(cluster, nodes, waiting, want):
    assert await fitting(cluster, nodes, [], waiting) == want


@pytest.mark.parametrize(
    ("placed", "waiting", "want"), PLACEMENT_CASES.values(), ids=list(PLACEMENT_CASES)
)
async def test_filters_that_read_other_pods(cluster, placed, waiting, want):
    assert await fitting(cluster, ZONES, placed, waiting) == want


@pytest.mark.parametrize(("fields", "want"), NAMESPACE_CASES.values(), ids=list(NAMESPACE_CASES))
async def test_the_namespaces_of_a_term(cluster, fields, want):
    placed = [pod(DB, on="a"), pod(DB, on="b", namespace="other")]
    waiting = pod(affinity=apart(term(HOST, DB, **fields)))
    assert await fitting(cluster, ZONES, placed, waiting) == want


@pytest.mark.parametrize(("policy", "want"), [("Ignore", ""), ("Honor", "a")])
async def test_a_tainted_domain_counts_unless_taints_are_honoured(cluster, policy, want):
    nodes = [node("a", {"zone": "1"}), node("b", {"zone": "2"}, taints=[taint("gpu")])]
    waiting = spreading(nodeTaintsPolicy=policy)
    assert await fitting(cluster, nodes, [pod(WEB, on="a")], waiting) == want
