"""YuniKorn's routes, field by field."""

import json

import pytest
import yaml

from corral_core.config import parse_config
from corral_core.server.http.streaming import Entries, Nested, pieces
from corral_core.server.http.yunikorn.fields import duration
from tests.http.site import serving
from tests.scenarios.cluster import SECOND, START_S, config, q

P = "/ws/v1/partition/default"
T0 = START_S * SECOND
CONFIG = """\
partitions:
  - name: default
    placementrules:
      - name: provided
        filter: {type: deny, users: [eve]}
      - name: tag
        value: namespace
        create: yes
        parent: {name: fixed, value: root.teams}
    preemption: {enabled: false}
    nodesortpolicy: {type: binpacking, resourceweights: {vcore: 2}}
    usergroupresolver: {type: none}
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: a
            maxapplications: 5
            resources: &amounts
              guaranteed: {vcore: 1}
              max: {vcore: 4000m}
            properties: {preemption.delay: 90s, priority.offset: 3}
            limits:
              - {limit: sue, users: [sue], maxapplications: 2, maxresources: {vcore: 3}}
              - {limit: lab, groups: [lab], maxapplications: 4}
          - name: teams
            parent: true
            childtemplate:
              resources: {<<: *amounts}
"""


@pytest.fixture
async def busy():
    """Sue's `x` runs `one`, which waited 5 s, and waits for two more."""
    async with serving(CONFIG) as site:
        rm = site.rm
        rm.app("x", user="sue", groups=["lab"])
        rm.ask("x", "one", {"vcore": "2"}, priority=7, tags={"t": "v"}, originator=True)
        await rm.after(5)
        rm.add_node("n1", {"vcore": "8"}, attributes={"si/hostname": "h", "si/rackname": "r"})
        rm.add_foreign("agent", "n1", {"vcore": "1"})
        await rm.sync()
        rm.ask("x", "more", {"vcore": "2"}, 2, priority=1)
        rm.add_application("lost", queue="root.teams", user="eve", tags={})
        await rm.sync()
        yield site


ONE = {
    "allocationKey": "one",
    "requestTime": T0,
    "allocationTime": T0 + 5 * SECOND,
    "allocationDelay": 5 * SECOND,
    "resource": {"vcore": 2000},
    "priority": "7",
    "nodeId": "n1",
    "applicationId": "x",
    "originator": True,
}


async def test_a_node(busy):
    node = await busy.get(f"{P}/node/n1")
    assert await busy.get(f"{P}/nodes") == [node]
    assert node["allocations"][0].pop("allocationTags")["t"] == "v"
    (foreign,) = node.pop("foreignAllocations")
    assert (foreign["allocationKey"], foreign["resource"]) == ("agent", {"vcore": 1000})
    assert node == {
        "nodeID": "n1",
        "hostName": "h",
        "rackName": "r",
        "attributes": node["attributes"] | {"si/hostname": "h"},
        "capacity": {"vcore": 8000},
        "allocated": {"vcore": 2000},
        "occupied": {"vcore": 1000},
        "available": {"vcore": 5000},
        "utilized": {"vcore": 25},
        "allocations": [ONE],
        "schedulable": True,
        "isReserved": False,
    }
    (found,) = await busy.get("/ws/v1/scheduler/node-utilizations")
    assert found["utilizations"][0]["utilization"][2:4] == [
        {"bucketName": "20-30%"},
        {"bucketName": "30-40%", "numOfNodes": 1, "nodeNames": ["n1"]},
    ]


async def test_an_application(busy):
    app = await busy.get(f"{P}/application/x")
    for path in ("applications/Active?status=RUNNING", "queue/root.a/applications/active"):
        assert await busy.get(f"{P}/{path}") == [app]
    assert await busy.get(f"{P}/queue/root.a/application/x") == app
    assert await busy.get(f"{P}/applications/active?status=accepted") == []
    assert await busy.get(f"{P}/queue/root/applications") == []
    (ask,), (allocation,) = app.pop("requests"), app.pop("allocations")
    assert allocation | ONE == allocation
    assert (ask["allocationKey"], ask["count"], ask["priority"]) == ("more", 2, "1")
    assert "sue" in ask["allocationLog"][0]["message"]
    assert (ask["schedulingAttempted"], "triggeredScaleUp" in ask) == (True, False)
    assert [e["applicationState"] for e in app.pop("stateLog")] == ["New", "Accepted", "Running"]
    assert app == {
        "applicationID": "x",
        "partition": "default",
        "queueName": "root.a",
        "applicationState": "Running",
        "user": "sue",
        "groups": ["lab"],
        "usedResource": {"vcore": 2000},
        "maxUsedResource": {"vcore": 2000},
        "pendingResource": {"vcore": 4000},
        "submissionTime": T0,
        "startTime": (START_S + 5) * 1000,
        "maxRequestPriority": 1,
        "resourceHistory": {},
    }


async def test_applications_that_have_ended(busy):
    await busy.rm.after(10)
    busy.rm.release("x")
    await busy.rm.after(31)
    (done,) = await busy.get(f"{P}/applications/completed")
    assert done["resourceHistory"] == {"resourceUsage": {"UNKNOWN": {"vcore": 20_000}}}
    assert (done["applicationState"], done["finishedTime"]) == ("Completed", T0 + 45 * SECOND)
    (rejected,) = await busy.get(f"{P}/applications/rejected")
    assert (rejected["applicationID"], "startTime" in rejected) == ("lost", False)
    assert rejected["rejectedMessage"]


async def test_placeholders(site):
    site.rm.add_node("n1", {"vcore": "4"})
    site.rm.app("g", placeholder_ask={"vcore": "3"}, placeholder_timeout_s=10)
    site.rm.ask("g", "ph", {"vcore": "1"}, 3, task_group="w", placeholder=True)
    await site.rm.sync()
    site.rm.ask("g", "real", {"vcore": "1"}, task_group="w")
    await site.rm.sync()
    site.rm.confirm()
    await site.rm.sync()
    app = await site.get(f"{P}/application/g")
    assert app["usedResource"] == {"vcore": 1000}
    assert [a["allocationKey"] for a in app["allocations"] if a.get("placeholderUsed")] == ["real"]
    await site.rm.after(11)
    assert (await site.get(f"{P}/application/g"))["placeholderData"] == [
        {"taskGroupName": "w", "count": 3, "minResource": {"vcore": 1000}}
        | {"replaced": 1, "timedout": 2}
    ]


async def test_queues_and_the_partition(busy):
    root = await busy.get(f"{P}/queues")
    assert await busy.get(f"{P}/queue/root?subtree") == root
    assert "children" not in await busy.get(f"{P}/queue/root")
    assert root["childNames"] == ["root.a", "root.teams"]
    assert root["children"][1]["template"]["maxResource"] == {"vcore": 4000}
    assert root["children"][0] == {
        "queuename": "root.a",
        "status": "Active",
        "partition": "default",
        "parent": "root",
        "isLeaf": True,
        "isManaged": True,
        "maxResource": {"vcore": 4000},
        "guaranteedResource": {"vcore": 1000},
        "allocatedResource": {"vcore": 2000},
        "pendingResource": {"vcore": 4000},
        "headroom": {"vcore": 2000},
        "absUsedCapacity": {"vcore": 50},
        "properties": {"preemption.delay": "90s", "priority.offset": "3"},
        "maxRunningApps": 5,
        "runningApps": 1,
        "currentPriority": 4,
        "sortingPolicy": "fifo",
        "prioritySorting": True,
        "preemptionEnabled": True,
        "isPreemptionFence": False,
        "preemptionDelay": "1m30s",
        "quotaPreemptionDelay": "0s",
        "isPriorityFence": False,
        "priorityOffset": 3,
    }
    assert await busy.get("/ws/v1/partitions") == [
        {
            "clusterId": "mock",
            "name": "default",
            "capacity": {"capacity": {"vcore": 8000}, "usedCapacity": {"vcore": 2000}}
            | {"utilization": {"vcore": 25}},
            "nodeSortingPolicy": {"type": "binpacking", "resourceWeights": {"vcore": 2}},
            "preemptionEnabled": False,
            "quotaPreemptionEnabled": False,
            "totalNodes": 1,
            "applications": {"Running": 1, "Rejected": 1, "total": 2},
            "totalContainers": 1,
            "state": "Active",
            "lastStateTransitionTime": T0,
        }
    ]


async def test_rules_and_usage(busy):
    fixed = {"create": "false", "queue": "root.teams", "qualified": "true"}
    assert await busy.get(f"{P}/placementrules") == [
        {"name": "provided", "parameters": {"create": "false"}}
        | {"filter": {"type": "deny", "userList": ["eve"]}},
        {"name": "tag", "parameters": {"create": "true", "tagName": "namespace"}}
        | {"parentRule": {"name": "fixed", "parameters": fixed}},
        {"name": "recovery", "parameters": {"queue": "root.@recovery@"}},
    ]
    used = {"resourceUsage": {"vcore": 2000}, "runningApplications": ["x"]}

    def tree(**limits):
        return {"queuePath": "root", **used, "children": [{"queuePath": "root.a"} | used | limits]}

    queues = tree(maxApplications=2, maxResources={"vcore": 3000})
    sue = {"userName": "sue", "groups": {"x": "lab"}, "queues": queues}
    lab = {"groupName": "lab", "applications": ["x"], "queues": tree(maxApplications=4)}
    paths = "users", "user/sue", "groups", "group/lab"
    assert [await busy.get(f"{P}/usage/{path}") for path in paths] == [[sue], sue, [lab], lab]


async def test_the_config_reads_back_as_itself(busy):
    text = await busy.get("/ws/v1/config")
    written = yaml.safe_load(text)
    assert written["checksum"] == parse_config(CONFIG).checksum
    assert parse_config(text).partitions == parse_config(CONFIG).partitions
    with_extra = parse_config(yaml.safe_dump(written | {"extra": {"log.level": "INFO"}}))
    assert any("extra is ignored" in warning for warning in with_extra.warnings)
    found = await busy.get("/ws/v1/config", headers={"Accept": "application/json"})
    (partition,) = found["Partitions"]
    assert partition["PlacementRules"][1]["Parent"] == {"Name": "fixed", "Value": "root.teams"}
    assert partition["UserGroupResolver"] == {"type": "none"}
    a, teams = partition["Queues"][0]["Queues"]
    amounts = {"Guaranteed": {"vcore": "1"}, "Max": {"vcore": "4000m"}}
    assert (a["Resources"], a["MaxApplications"], teams["Parent"]) == (amounts, 5, True)
    assert teams["ChildTemplate"] == {"Resources": amounts}


async def test_validating_a_config(site):
    async def check(body):
        return await site.post("/ws/v1/validate-conf", data=body)

    for good in (CONFIG.encode("utf-8-sig"), CONFIG.replace("\n", "\r\n").encode("utf-16")):
        assert await check(good) == {"allowed": True}
    assert "not.a.name" in (await check(config(q("not.a.name"))))["reason"]
    assert await check(b"\xe9") == {"allowed": False, "reason": "the config is not UTF-8 text"}


async def test_the_dump_is_the_other_routes_together(busy):
    dump = await busy.get("/ws/v1/fullstatedump")
    for key, path in (("partitions", "partitions"), ("clusterInfo", "clusters")):
        assert dump[key] == await busy.get(f"/ws/v1/{path}")
    assert dump["clusterInfo"][0]["rmBuildInformation"] == [{"rmId": "mock"}]
    assert dump["nodes"] == [
        {"partitionName": "default", "nodesInfo": await busy.get(f"{P}/nodes")}
    ]
    assert dump["queues"] == [await busy.get(f"{P}/queues")]
    assert [app["applicationID"] for app in dump["applications"]] == ["x", "lost"]
    assert dump["config"]["Checksum"] == parse_config(CONFIG).checksum
    assert "Engine._schedule" in await busy.get("/ws/v1/stack")


@pytest.mark.slow
async def test_history_has_a_sample_a_minute(busy):
    await busy.rm.after(60)
    while len(apps := await busy.get("/ws/v1/history/apps")) < 2:
        pass
    assert apps[1] == {"timestamp": T0 + 65 * SECOND, "totalApplications": "1"}
    assert (await busy.get("/ws/v1/history/containers"))[1]["totalContainers"] == "1"


MISTAKES = {
    "/ws/v1/partition/other/nodes": (404, "Partition not found"),
    f"{P}/nodes?rm=other": (404, "Partition not found"),
    f"{P}/queue/root.b": (404, "Queue not found"),
    f"{P}/queue/root..a": (400, "not a queue's path"),
    f"{P}/application/lost": (404, "Application not found"),
    f"{P}/queue/root.teams/application/x": (404, "Application not found"),
    f"{P}/node/n2": (404, "Node not found"),
    f"{P}/usage/user/bob": (404, "User not found"),
    f"{P}/usage/user/1 x": (400, "Invalid user name"),
    f"{P}/usage/group/ops": (404, "Group not found"),
    f"{P}/usage/group/a@b": (400, "Invalid group name"),
    f"{P}/applications/done": (400, "active, rejected or completed"),
    f"{P}/queue/root.a/applications/completed": (400, "must be active"),
    f"{P}/applications/active?status=odd": (400, "accepted"),
    f"{P}/nodes?limit=0": (400, "limit"),
    "/ws/v1/events/batch?count=0": (400, "count"),
    "/ws/v1/events/batch?start=-1": (400, "start"),
    "/ws/v1/events/stream?count=x": (400, "count"),
}


async def test_mistakes(busy):
    for path, (status, text) in MISTAKES.items():
        error = await busy.get(path, status)
        assert text in error["message"], path
        assert (error["status_code"], error["description"]) == (status, error["message"])


async def test_pages_and_odd_names(site):
    names = sorted(["a/b", "a b&c", "{x}", "é\r\nX: y", *(f"n{n}" for n in range(700))])
    for name in names:
        site.rm.add_node(name, {"vcore": "1"})
    await site.rm.sync()
    async with site.client.get(f"{P}/nodes") as response:
        assert response.headers["Content-Encoding"] == "gzip"
        assert [node["nodeID"] for node in await response.json()] == names
    found, link = [], f"{P}/nodes?limit=1"
    while link:
        async with site.client.get(link) as response:
            found += [node["nodeID"] for node in await response.json()]
            link = response.links.get("next", {}).get("url")
            link = link and link.relative().update_query(limit=351)
    assert found == names
    for escaped, name in (("a%2Fb", "a/b"), ("%7Bx%7D", "{x}")):
        assert (await site.get(f"{P}/node/{escaped}"))["nodeID"] == name


def test_long_values_are_the_same_json():
    many = {str(n): n for n in range(200)}
    value = Nested(
        none=iter([None]),
        some=iter([None, 1, Nested(), Nested(a=iter([iter([])])), None]),
        many=Entries(many.items()),
        last=False,
    )
    want = {"some": [1, {}, {"a": [[]]}], "many": many, "last": False}
    assert json.loads(b"".join(pieces(value))) == want


DURATIONS = {0: "0s", 10: "10ns", 1_500_000: "1.5ms", 30 * SECOND: "30s", 3600 * SECOND: "1h0m0s"}


def test_durations_are_written_as_go_does():
    assert {each: duration(each) for each in DURATIONS} == DURATIONS
    assert duration(61_050_000_000) == "1m1.05s"
