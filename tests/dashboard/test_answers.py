"""What the dashboard's own routes answer."""

import asyncio

import pytest

from corral_core.server.http.dashboard.history import History
from tests.dashboard.scenes import GPU, add_node, busy, submit
from tests.http.site import serving
from tests.scenarios.cluster import SECOND, config, q

API = "/api/v1/dashboard"


def column(answer, name):
    return [row[name] for row in answer["rows"]]


async def test_the_tree_has_each_queue_after_its_parent_with_its_limits():
    async with busy() as site:
        tree = await site.get(f"{API}/queues")
    names = "path", "depth", "allocated", "pending", "guaranteed", "max"
    assert [tuple(row[name] for name in names) for row in tree["rows"]] == [
        ("root", 0, 8, 20, None, 16),
        ("root.ml", 1, 8, 12, None, None),
        ("root.ml.a", 2, 0, 12, 4, 8),
        ("root.ml.b", 2, 8, 0, None, None),
        ("root.web", 1, 0, 8, None, None),
    ]


async def test_a_large_tree_shows_whole_levels():
    parents = [q(name, *(q(f"q{i}") for i in range(120))) for name in ("a", "a-b")]
    async with serving(config(*parents)) as site:
        assert column(await site.get(f"{API}/queues"), "path") == ["root", "root.a", "root.a-b"]
        last = await site.get(f"{API}/queues?queue=root.A&offset=9999")
    assert (last["offset"], last["total"], len(last["rows"])) == (100, 121, 21)


async def test_history_is_bounded_and_coarser_further_back():
    async with busy() as site:
        history = History(site.core.engine)
        for _ in range(400):
            site.clock.now_ns += 12 * SECOND
            await history.sample()
        site.rm.remove_application("train")
        await site.rm.sync()
        site.clock.now_ns += 2 * SECOND
        await history.sample()
        spans = [history.samples("mock", "default", span_s) for span_s in (300, 3600, 86400)]
    assert [len(each) for each in spans] == [26, 150, 10]
    before, after = spans[0][-2:]
    assert before.loads["root.ml"] == ({GPU: 8}, {GPU: 12})
    assert after.loads["root.web"] == ({GPU: 8}, {})


FILTERS = {
    "": ["giant", "next", "train"],
    "show=running": ["train"],
    "show=finished": ["stray"],
    "search=BOB": ["train"],
    "search=ann+web": ["next"],
    "search=.*": [],
    "queue=root.ml": ["giant", "train"],
    "queue=root.m": [],
    "size=2&offset=2": ["train"],
}


async def test_applications_are_filtered_and_paged():
    async with busy() as site:
        site.rm.add_application("stray", queue="root.nowhere")
        await site.rm.sync()
        for query, wanted in FILTERS.items():
            found = await site.get(f"{API}/applications?{query}")
            assert column(found, "application_id") == wanted, query
    assert found["counts"] == {"active": 3, "waiting": 2, "running": 1, "finished": 1}


@pytest.mark.parametrize("order", ["fifo", "fair"])
async def test_places_in_line_are_the_order_in_which_jobs_then_start(order):
    async with serving(config(q("a", props={"application.sort.policy": order}))) as site:
        for index, priority in enumerate([0, 5, 0, 9, 5, -1]):
            site.rm.add_application(f"job{index}", queue="root.a")
            site.rm.ask(f"job{index}", "w", {"vcore": "1"}, priority=priority)
        await site.rm.sync()
        rows = (await site.get(f"{API}/applications"))["rows"]
        places = {row["application_id"]: row["place"] for row in rows}
        assert (await site.get(f"{API}/members?id=job2"))["place"] == places["job2"]
        site.rm.add_node("n", {"vcore": "6"})
        started = (await site.rm.sync()).allocated
    assert [places[each.application] for each in started] == [[n, 6] for n in range(1, 7)]


async def test_the_map_has_racks_devices_holds_and_faults():
    async with busy() as site:
        found = await site.get(f"{API}/nodes")
        faulty = await site.get(f"{API}/nodes?show=fault")
        (hold,) = (await site.get(f"{API}/node?id=n1"))["holds"]
    assert [
        (rack["name"], node["id"], node["status"], [each["state"] for each in node["devices"]])
        for rack in found["racks"]
        for node in rack["nodes"]
    ] == [
        ("r2", "n1", "held", ["busy"] * 4),
        ("r2", "n2", "held", ["busy"] * 4),
        ("r10", "n3", "fault", ["free", "unhealthy", "free", "free"]),
        ("r10", "n4", "down", ["free"] * 4),
    ]
    assert [node["id"] for node in faulty["racks"][0]["nodes"]] == ["n3"]
    assert (hold["application_id"], hold["resources"]) == ("next", {GPU: 4})


async def test_an_unreachable_node_is_down_and_one_without_devices_has_parts():
    async with serving() as site:
        taints = {"corral.io/taints": "example.com/unreachable:NoExecute"}
        site.rm.add_node("n", {"vcore": "4"}, attributes=taints)
        site.rm.add_foreign("agent", "n", {"vcore": "1"})
        await site.rm.sync()
        (node,) = (await site.get(f"{API}/nodes"))["racks"][0]["nodes"]
    assert (node["status"], node["used"], node["parts"][0]["amount"]) == ("down", 1000, 1000)


async def test_members_that_go_together_are_one_eviction():
    async with serving() as site:
        add_node(site.rm, "n1", "r1")
        submit(site.rm, "job", "root.a", 2, 2)
        await site.rm.sync()
        site.rm.fail_node("n1")
        await site.rm.sync()
        (row,) = (await site.get(f"{API}/evictions?search=node+removed"))["rows"]
        assert not (await site.get(f"{API}/evictions?search=other"))["rows"]
    assert (row["count"], row["resources"], row["node_ids"]) == (2, {GPU: 4}, ["n1"])


REFUSED = {
    "queues?queue=root.none": (404, "no queue"),
    "queues?seconds=7": (400, "seconds must be one of"),
    "nodes?partition=none": (404, "no such resource manager or partition"),
    "nodes?offset=-1": (400, "offset must be a whole number"),
    "node?id=none": (404, "no node"),
    "members?id=none": (404, "no application"),
    "applications?show=all": (400, "show must be one of"),
    "quote?resources=vcore": (400, "resources: "),
    "quote?resources=vcore=1&members=10001": (400, "members: expected a number"),
    "quote?resources=vcore=1&selector=zone": (400, "selector: "),
}


async def test_bad_questions_get_their_cause():
    async with serving() as site:
        for path, (status, words) in REFUSED.items():
            assert words in (await site.get(f"{API}/{path}", status))["message"], path


async def test_the_page_has_a_strict_policy_and_is_sent_once():
    async with serving() as site:
        async with site.client.get("/") as page:
            policy, tag = page.headers["Content-Security-Policy"], page.headers["ETag"]
        await site.get("/", 304, headers={"If-None-Match": tag})
        await site.get("/static/none.js", 404)
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy


@pytest.mark.slow
async def test_answers_give_way_and_bear_a_cluster_that_changes_meanwhile(monkeypatch):
    async def in_some_turns(function, *arguments):  # A thread might outlast all the answers.
        for _ in range(100):
            await asyncio.sleep(0)
        return function(*arguments)

    monkeypatch.setattr(asyncio, "to_thread", in_some_turns)
    monkeypatch.setattr("corral_core.server.pace.SLICE_S", 0)
    async with serving() as site:
        rm, orders = site.rm, ["fifo", "fair"]
        for index in range(120):
            add_node(rm, f"n{index}", f"r{index % 9}")
            submit(rm, f"job{index}", "root.a", 2, 4)
        await rm.sync()
        paths = "applications", "applications?offset=100", "nodes", "nodes?rack=r1", "queues"
        asking = asyncio.gather(*(site.get(f"{API}/{path}") for path in paths))
        turns = 0
        while not asking.done():
            rm.remove_node(f"n{turns}")
            rm.remove_application(f"job{60 + turns}")
            order = {"application.sort.policy": orders[turns % 2]}
            await rm.reconfigure(config(q("a", props=order)))
            turns += 1
        await asking
    assert turns > 1
