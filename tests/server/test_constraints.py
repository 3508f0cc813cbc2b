"""Classes, counter rules, and reports of why asks wait, over corral.v1."""

import asyncio

import pytest

from corral_proto import pb, query, rules, si
from tests.scenarios.cluster import config, q
from tests.server.clients import CONFIG, PATIENCE_S, app, ask, node, register, release, serving
from tests.support.invariants import check

Rule = rules.Rule
NODES = [
    node("a1", 4, attributes={"zone": "a", "disks": "2"}),
    node("a2", 4, attributes={"zone": "a", "disks": "1"}),
    node("b1", 4, attributes={"zone": "b", "disks": "0"}),
]
NO_ZONE = node("z0", 4)


def wish(key, *conditions, count=None, size=1, class_id=0, groups=(1,), items=(), **fields):
    memberships = [rules.Membership(group=group, items=items) for group in groups]
    constraints = rules.Constraints(class_id=class_id, rules=conditions, memberships=memberships)
    return pb.Ask(allocation=ask(key, size, **fields), count=count, constraints=constraints)


def zone(kind, **fields):
    return Rule(kind=kind, group=1, key="zone", **fields)


def verdicts(id, otherwise=None, **nodes):
    def verdict(value):
        return (
            rules.Verdict(score=value) if isinstance(value, int) else rules.Verdict(refusal=value)
        )

    listed = [rules.NodeVerdicts(verdict=verdict(v), node_ids=[n]) for n, v in nodes.items()]
    default = None if otherwise is None else verdict(otherwise)
    return rules.ClassChange(id=id, otherwise=default, nodes=listed)


def placed(events):
    singles = [event.allocated for event in events if event.HasField("allocated")]
    members = [member for event in events for member in event.gang_allocated.members]
    return " ".join(allocation.nodeID for allocation in singles + members)


async def cluster(server, text=CONFIG, report=False):
    registration = register(text=text)
    registration.report_waiting = report
    stream = await server.stream(registration)
    await stream.settle(*NODES, app("x"), pb.Synced())
    return stream


ALONE = Rule(kind="AT_MOST", group=1, scope="NODE", refusal="have its twin")
DISKS = Rule(kind="DISTINCT_ITEMS", group=1, key="disks")
PLACEMENTS = {
    "a class refuses": ([verdicts(1, "no", b1=""), wish("k", class_id=1, count=9)], "b1 b1 b1 b1"),
    "a score beats the policy": ([verdicts(1, 0, a2=5), wish("k", class_id=1, count=2)], "a2 a2"),
    "an unknown class passes no node": ([wish("k", class_id=7)], ""),
    "a verdict can precede its node": (
        [verdicts(1, "no", z0=""), NO_ZONE, wish("k", class_id=1)],
        "z0",
    ),
    "one a node, inside a batch": ([wish("k", ALONE, count=9)], "a1 a2 b1"),
    "one a zone; no zone passes": ([NO_ZONE, wish("k", zone("AT_MOST"), count=4)], "a1 b1 z0 z0"),
    "one in the partition": ([wish("k", Rule(kind=1, group=1, scope="PARTITION"), count=2)], "a1"),
    "the first goes anywhere, the rest follow": (
        [NO_ZONE, wish("k", zone("AT_LEAST_ONE"), count=3)],
        "a1 a2 a1",
    ),
    "a follower is woken by its leader": (
        [wish("follower", zone("AT_LEAST_ONE"), groups=()), wish("leader")],
        "a1 a2",
    ),
    "skew keeps zones level": ([wish("k", zone("SKEW", limit=1), count=4)], "a1 b1 a2 b1"),
    "a full zone holds the others back": (
        [
            wish("k", zone("SKEW", limit=1), size=4, count=9),
            node("a3", 4, attributes={"zone": "a"}),
        ],
        "a1 b1 a2",
    ),
    "too few domains count as empty": (
        [wish("k", zone("SKEW", limit=1, min_domains=3), count=9)],
        "a1 b1",
    ),
    "only eligible nodes make domains": (
        [
            verdicts(1, "", b1="no"),
            wish("k", zone("SKEW", limit=1, eligible_class=1), class_id=1, count=3),
        ],
        "a1 a2 a1",
    ),
    "items are limited": ([wish(k, DISKS, items=[k]) for k in "pqrs"], "a1 a2 a1"),
    "a shared item is free": ([wish("k", DISKS, items=["p", "q"], count=2)], "a1 a1"),
    "a weight attracts": ([wish("k", zone("PREFER", weight=1), count=3)], "a1 a2 a1"),
    "a weight repels": ([wish("k", zone("PREFER", weight=-1), count=2)], "a1 b1"),
    "a gang's members see each other": (
        [pb.GangChange(application_id="x", min_members=4), wish("k", ALONE, count=4)],
        "",
    ),
    "foreign work counts, even with no resources": (
        [
            wish("other", size=0, nodeID="a1", allocationTags={"foreign": "default"}),
            wish("k", zone("AT_MOST"), count=2),
        ],
        "b1",
    ),
}


@pytest.mark.parametrize(("changes", "nodes"), PLACEMENTS.values(), ids=list(PLACEMENTS))
async def test_placement(changes, nodes):
    async with serving() as server:
        stream = await cluster(server)
        assert placed(await stream.settle(*changes)) == nodes
        check(server.scheduler)


RELIEF = {
    "a changed verdict": (verdicts(1, b1=""), "b1"),
    "a member leaves": (release("first"), "a1"),
    "a member changes its groups": (wish("first", groups=()), "a2"),
    "a node changes its domain": (pb.NodeAttributes(node_id="a2", attributes={"zone": "c"}), "a2"),
    "the ask changes its rules": (wish("second", class_id=1), "a2"),
}


@pytest.mark.parametrize(("change", "nodes"), RELIEF.values(), ids=list(RELIEF))
async def test_what_wakes_a_refused_ask(change, nodes):
    async with serving() as server:
        stream = await cluster(server)
        blocked = wish("second", zone("AT_MOST"), class_id=1)
        assert placed(await stream.settle(verdicts(1, "", b1="no"), wish("first"), blocked)) == "a1"
        assert placed(await stream.settle(change)) == nodes


BAD = {
    "class 0": (verdicts(0, ""), "cannot be 0"),
    "a change to an unknown class": (verdicts(9, a1="no"), "needs `otherwise`"),
    "an endless refusal": (verdicts(1, "n" * 2000), "above the limit"),
    "a rule of no kind": (wish("k", Rule(group=1)), "missing or unknown"),
    "a rule of a later release": (wish("k", Rule(kind=99)), "missing or unknown"),
    "two memberships of one group": (wish("k", groups=(1, 1)), "two memberships"),
}


@pytest.mark.parametrize(("change", "reason"), BAD.values(), ids=list(BAD))
async def test_bad_constraints_hold_up_nothing(change, reason):
    async with serving() as server:
        stream = await cluster(server)
        events = await stream.settle(change, ask("good"))
        assert reason in events[0].change_rejected.reason + events[0].allocation_rejected.reason
        assert placed(events) == "a1"


@pytest.mark.parametrize("name", ["k", "team/train-0", "train-0"])
async def test_why_counts_nodes_by_cause(name):
    async with serving() as server:
        stream = await cluster(server)
        waiting = wish("k", ALONE, class_id=1, size=2)
        waiting.name = "team/train-0"
        running = wish("twin", nodeID="a1"), ask("big", 3, nodeID="a2")
        await stream.settle(verdicts(1, "", b1="have a taint"), *running, waiting)
        answer = await server.query.Why(query.WhyRequest(name=name))
        assert answer.explanations[0].waiting[0].reason.message == (
            "0 of 3 nodes fit: 1 have a taint, 1 short of vcore (needs 2, at most 3 free), "
            "1 have its twin"
        )


async def reports(stream, keys):
    """The next report on each of so many asks."""
    found = {}
    async with asyncio.timeout(PATIENCE_S):
        while len(found) < keys:
            for event in (await stream.call.read()).events:
                report = event.waiting
                kind = query.Reason.Kind.Name(report.reason.kind)
                found |= dict.fromkeys(report.ask_keys, (kind, report.needs_node))
    return found


async def test_only_what_quota_would_admit_needs_a_node():
    async with serving() as server:
        stream = await cluster(server, config(q("a", max=12)), report=True)
        tags = {"yunikorn.apache.org/requiredNode": "gone"}
        await stream.send(
            ask("pinned", allocationTags=tags), *(ask(k, 5) for k in "pqr"), ask("s", 13)
        )
        assert await reports(stream, 5) == {
            "pinned": ("REQUIRED_NODE", False),
            "p": ("NO_NODE", True),
            "q": ("NO_NODE", True),
            "r": ("QUEUE_MAX", False),
            "s": ("QUEUE_MAX", False),
        }
        # Only what has changed is told again.
        await stream.send(release("p"))
        assert await reports(stream, 1) == {"r": ("NO_NODE", True)}


async def test_only_applications_that_may_start_need_a_node():
    async with serving() as server:
        stream = await cluster(server, config(q("a", maxapplications=1)), report=True)
        await stream.send(app("y"), ask("first", 5), ask("second", 5, applicationID="y"))
        assert await reports(stream, 2) == {
            "first": ("NO_NODE", True),
            "second": ("QUEUE_MAX_APPLICATIONS", False),
        }
        await stream.send(si.RemoveApplicationRequest(applicationID="x"))
        assert await reports(stream, 1) == {"second": ("NO_NODE", True)}
