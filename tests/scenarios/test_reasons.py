"""Every waiting ask has a reason: a kind, numbers and a sentence."""

import pytest

from corral_proto import query
from tests.scenarios.cluster import SECOND, START_S, config, q, rules, size


def reason(kind, message, *shortfalls, counts=(), **fields):
    """A shortfall is (resource, needed, free, limit), and a count (cause, resource, nodes)."""
    return query.Reason(
        kind=kind,
        message=message,
        shortfalls=[
            query.Shortfall(resource=name, needed=needed, free=free, limit=limit)
            for name, needed, free, limit in shortfalls
        ],
        node_counts=[query.NodeCount(cause=c, resource=r, nodes=n) for c, r, n in counts],
        **fields,
    )


def limited(*limits):
    return config(q("a", limits=limits))


OVER = ("vcore", 2000, 1000, 3000)
NO_SLOT = ("applications", 1, 0, 1)

# n1 and n2 have 4 cores each. Sue, of group dev, runs 2 on n1 as "first", and x is hers too.
REASONS = {
    "the max of a parent is named with its queue": (
        config(q("a", q("b"), max=3)),
        {"amount": 2, "queue": "a.b"},
        reason(
            "QUEUE_MAX",
            "over the limit of queue root.a: needs 2 vcore, 1 of 3 free",
            OVER,
            queue="root.a",
        ),
    ),
    "a user's limit": (
        limited({"users": ["*"], "maxresources": size(3)}),
        {"amount": 2},
        reason(
            "USER_MAX",
            "over the limit of user sue in root.a: needs 2 vcore, 1 of 3 free",
            OVER,
            queue="root.a",
            subject="sue",
        ),
    ),
    "a group's limit": (
        limited({"groups": ["dev"], "maxresources": size(3)}),
        {"amount": 2},
        reason(
            "GROUP_MAX",
            "over the limit of group dev in root.a: needs 2 vcore, 1 of 3 free",
            OVER,
            queue="root.a",
            subject="dev",
        ),
    ),
    "a gang's quota is for all its members": (
        config(q("a", max=3)),
        {"count": 2, "min_members": 2},
        reason(
            "QUEUE_MAX",
            "over the limit of queue root.a: needs 2 vcore, 1 of 3 free",
            OVER,
            queue="root.a",
        ),
    ),
    "a queue's maxapplications": (
        config(q("a", maxapplications=1)),
        {},
        reason(
            "QUEUE_MAX_APPLICATIONS",
            "at the limit of queue root.a: 1 running at a time",
            NO_SLOT,
            queue="root.a",
        ),
    ),
    "a user's maxapplications": (
        limited({"users": ["sue"], "maxapplications": 1}),
        {},
        reason(
            "USER_MAX_APPLICATIONS",
            "at the limit of user sue in root.a: 1 running at a time",
            NO_SLOT,
            queue="root.a",
            subject="sue",
        ),
    ),
    "the maxapplications of the pool of groups": (
        limited({"groups": ["ops", "*"], "maxapplications": 1}),
        {},
        reason(
            "GROUP_MAX_APPLICATIONS",
            "at the limit of all other groups in root.a: 1 running at a time",
            NO_SLOT,
            queue="root.a",
            subject="*",
        ),
    ),
    "another application is starting": (
        config(q("a", props={"application.sort.policy": "stateaware"})),
        {},
        reason(
            "STATE_AWARE",
            "queue root.a starts 1 application at a time, and first is ahead",
            NO_SLOT,
            queue="root.a",
            subject="first",
        ),
    ),
    "larger than any node": (
        config(),
        {"amount": {"vcore": "4500m"}},
        reason(
            "NO_NODE",
            "0 of 2 nodes fit: 2 short of vcore (needs 4500m, the largest has 4)",
            ("vcore", 4500, 4000, 4000),
            nodes=2,
            counts=[("lacks", "vcore", 2)],
        ),
    ),
    "a node is counted under each resource that it lacks": (
        config(),
        {"amount": {"vcore": "3", "memory": "1536Mi"}},
        reason(
            "NO_NODE",
            "0 of 2 nodes fit: 2 short of memory (needs 1.5Gi, the largest has 0), "
            "1 short of vcore (needs 3, at most 4 free)",
            ("memory", 1536 * 2**20, 0, 0),
            ("vcore", 3000, 4000, 4000),
            nodes=2,
            counts=[("lacks", "memory", 2), ("lacks", "vcore", 1)],
        ),
    ),
    "the required node is full": (
        config(),
        {"amount": 3, "needs": "n1", "priority": -1},
        reason(
            "REQUIRED_NODE",
            "its required node n1 lacks room: needs 3 vcore, 2 of 4 free; "
            "nothing is evicted for it: evicting all that it may would not make room",
            ("vcore", 3000, 2000, 4000),
            preemption="evicting all that it may would not make room",
            subject="n1",
            nodes=1,
        ),
    ),
    "work is leaving the required node": (
        config(),
        {"amount": 3, "needs": "n1"},
        reason(
            "VICTIMS_LEAVING",
            "room is held for it, and evicted work has yet to leave: 1 on its nodes",
            ("allocations", 1, 0, 0),
            until_ns=(START_S + 600) * SECOND,
        ),
    ),
    "the required node is unknown": (
        config(),
        {"needs": "n9"},
        reason(
            "REQUIRED_NODE", "its required node n9 is unknown", ("vcore", 1000, 0, 0), subject="n9"
        ),
    ),
    "a gang lacks asks": (
        config(),
        {"count": 2, "min_members": 3},
        reason(
            "GANG_INCOMPLETE",
            "the gang needs 3 members, and 2 have been asked for",
            ("members", 3, 2, 0),
        ),
    ),
    "a gang lacks room": (
        config(),
        {"amount": 3, "count": 2, "min_members": 2},
        reason(
            "GANG_NO_ROOM",
            "room for 1 of the gang's 2 members; for the next, "
            "0 of 2 nodes fit: 2 short of vcore (needs 3, at most 2 free)",
            ("members", 2, 1, 0),
            ("vcore", 3000, 2000, 4000),
            nodes=2,
            counts=[("lacks", "vcore", 2)],
        ),
    ),
}


@pytest.mark.parametrize(("text", "job", "want"), **rules(REASONS))
async def test_reasons(start, text, job, want):
    c = await start(text, n1=4, n2=4)
    c.job("first", 2, on="n1", user="sue", groups=["dev"], queue=job.get("queue", "a"))
    c.job("x", user="sue", groups=["dev"], **job)
    assert await c.placed() == []
    assert await c.why("x") == want
    assert (await c.applications())["x"].reason == want


async def test_no_nodes_at_all(start):
    c = await start()
    c.job("x")
    await c.sync()
    want = reason("NO_NODE", "the partition has no nodes", ("vcore", 1000, 0, 0))
    assert await c.why("x") == want


async def test_draining_and_reserved_nodes_are_counted_apart(start):
    c = await start(n1=4, n2=1, n3=9)
    c.drain_node("n3")
    c.job("first", 1, on="n1")
    c.job("big", 4)
    await c.after(3)
    c.job("x", 2)
    await c.sync()
    assert await c.why("x") == reason(
        "NO_NODE",
        "0 of 3 nodes fit: 1 draining, 1 reserved, 1 short of vcore (needs 2, at most 1 free)",
        ("vcore", 2000, 1000, 9000),
        nodes=3,
        counts=[("draining", "", 1), ("reserved", "", 1), ("lacks", "vcore", 1)],
    )


async def test_backoff_says_when_it_ends(start):
    c = await start(config(q("a", props={"application.unschedasks.backoff": "1"})), n1=4, n2=4)
    c.job("x", 5)
    c.ask("x", "small", size(1))
    await c.after(7)
    assert await c.why("small") == reason(
        "BACKOFF",
        "its first asks found no node, so root.a backs it off until 2023-11-14 22:13:50 UTC",
        queue="root.a",
        until_ns=(START_S + 30) * SECOND,
    )


async def test_what_fits_waits_for_its_resource_manager_or_its_turn(start):
    c = await start(n1=4)
    await c.sync()
    c.scheduler.set_synced("mock", False)
    c.job("x")
    assert await c.placed() == []
    assert await c.why("x") == reason(
        "RESOURCE_MANAGER",
        "resource manager mock is disconnected, replaying, or not reading replies",
        subject="mock",
    )
    c.scheduler.set_synced("mock", True)
    assert await c.why("x") == reason("IN_LINE", "nothing is in the way; its turn is coming")


async def test_the_reason_follows_the_cluster(start):
    c = await start(config(q("a", max=1)), n1=1, n2=1)
    c.job("x", 2)
    await c.sync()
    assert (await c.why("x")).kind == query.Reason.QUEUE_MAX
    await c.reload(config())
    assert (await c.why("x")).kind == query.Reason.NO_NODE


async def test_one_listing_tells_four_blocked_jobs_apart(start):
    c = await start(config(q("p", q("b"), max=1), q("a")), reservations=False, n1=4, n2=4)
    c.running("r", "n1 n2", 2)
    c.job("quota", 2, queue="p.b")
    c.job("selector", selector={"zone": "east"})
    c.job("fragmentation", 3)
    c.job("members", 1, 2, min_members=3)
    assert await c.placed() == []
    said = {name: app.reason.message for name, app in (await c.applications()).items()}
    assert "root.p: needs 2 vcore, 1 of 1 free" in said["quota"]
    assert "zone" in said["selector"]
    assert "2 short of vcore (needs 3, at most 2 free)" in said["fragmentation"]
    assert "needs 3 members, and 2 have been asked for" in said["members"]
