import json

from corral_core.objects.journal import Note, Owner, What
from corral_core.server.observer import ring
from corral_proto import si
from tests.http.site import serving
from tests.scenarios.cluster import SECOND, START_S, config, q

E = si.EventRecord
STREAM = "/ws/v1/events/stream"


def brief(events):
    return [
        " ".join(
            [
                E.Type.Name(event["type"]),
                event["objectID"],
                E.ChangeType.Name(event.get("eventChangeType", 0)),
                E.ChangeDetail.Name(event.get("eventChangeDetail", 0)),
                event.get("referenceID", ""),
            ]
        ).strip()
        for event in events
    ]


async def test_the_life_of_an_application(site):
    site.rm.add_node("n1", {"vcore": "4"})
    site.rm.job("x", 1, user="sue")
    await site.rm.after(1)
    site.rm.ask("x", "spare", {"vcore": "9"})
    site.rm.release("x")
    await site.rm.after(30)
    site.rm.drain_node("n1")
    site.rm.remove_node("n1")
    await site.rm.sync()
    events = await site.events()
    assert brief(events) == [
        "QUEUE root ADD DETAILS_NONE",
        "QUEUE root.a ADD DETAILS_NONE",
        "NODE n1 ADD DETAILS_NONE",
        "APP x ADD APP_NEW",
        "QUEUE root.a ADD QUEUE_APP x",
        "APP x SET APP_ACCEPTED",
        "APP x ADD APP_REQUEST x",
        "NODE n1 ADD NODE_ALLOC x",
        "APP x ADD APP_ALLOC x",
        "USERGROUP sue ADD UG_USER_RESOURCE root.a",
        "APP x SET APP_RUNNING",
        "APP x ADD APP_REQUEST spare",
        "APP x REMOVE REQUEST_CANCEL spare",
        "NODE n1 REMOVE NODE_ALLOC x",
        "APP x REMOVE ALLOC_CANCEL x",
        "USERGROUP sue REMOVE UG_USER_RESOURCE root.a",
        "APP x SET APP_COMPLETING",
        "APP x SET APP_COMPLETED",
        "QUEUE root.a REMOVE QUEUE_APP x",
        "APP x REMOVE DETAILS_NONE",
        "NODE n1 SET NODE_SCHEDULABLE",
        "NODE n1 REMOVE NODE_DECOMISSION",
    ]
    assert events[14] == {
        "type": 2,
        "objectID": "x",
        "timestampNano": (START_S + 1) * SECOND,
        "eventChangeType": 3,
        "eventChangeDetail": 500,
        "referenceID": "x",
        "resource": {"resources": {"vcore": {"value": 1000}}},
    }


async def test_reloads_and_waiting(site):
    limits = [{"limit": "lab", "groups": ["lab"], "maxapplications": 9}]
    await site.rm.reload(config(q("a", max=4, maxapplications=9, limits=limits)))
    assert brief(await site.events(2)) == [
        "QUEUE root.a SET QUEUE_MAX",
        "USERGROUP lab SET UG_GROUP_LIMIT root.a",
    ]
    await site.rm.reload(config(q("a", maxapplications=1)))
    site.rm.add_node("n1", {"vcore": "4"})
    site.rm.job("first", 1)
    site.rm.job("second", 8)
    await site.rm.sync()

    async def news():
        start = len(await site.events())
        await site.metrics()  # It looks at who waits.
        return await site.events(start)

    assert brief(await news()) == ["APP second NONE APP_CANNOTRUN_QUEUE"]
    assert await news() == []
    site.rm.remove_application("first")
    await site.rm.sync()
    events = await news()
    assert brief(events) == [
        "APP second NONE APP_RUNNABLE_QUEUE",
        "REQUEST second NONE DETAILS_NONE second",
    ]
    assert "vcore" in events[1]["message"]


def test_any_part_of_the_ring_reads_as_it_did_when_new():
    events, seen = ring.EventRing(10), []
    for index in range(40):
        owner = Owner(f"app{index}", "root.a", "sue", "lab" if index % 3 else "")
        events.add([Note(What.APP_ADDED, owner), Note(What.ALLOCATED, owner)][index % 2 :], index)
        seen += events.read(len(seen), 99)
        assert (events.lowest, events.end) == (max(0, len(seen) - 10), len(seen))
        for start in range(events.lowest, events.end + 1):
            assert list(events.read(start, 5)) == seen[start : start + 5]


async def test_batches_and_settings(site):
    observer = site.core.engine.observer
    observer.configured("mock", {"event.ringBufferCapacity": "5", "event.RESTResponseSize": "3"})
    for index in range(8):
        site.rm.add_node(f"n{index}", {"vcore": "1"})
    await site.rm.sync()
    found = await site.get("/ws/v1/events/batch")
    assert found == {
        "InstanceUUID": observer.instance,
        "LowestID": 5,
        "HighestID": 9,
        "EventRecords": None,
    }
    assert [event["objectID"] for event in await site.events(6)] == ["n4", "n5", "n6"]
    assert await site.events(10) == []
    observer.configured("mock", {"event.trackingEnabled": "False", "event.maxStreams": "lots"})
    await site.get("/ws/v1/events/batch", 500)
    await site.get(STREAM, 500)


async def test_a_stream_goes_on_until_it_falls_out_of_the_ring():
    async def line():
        return json.loads(await stream.content.readline())

    async with serving() as site, site.client.get(f"{STREAM}?count=1") as stream:
        observer = site.core.engine.observer
        assert await line() == {"InstanceUUID": observer.instance}
        assert (await line())["objectID"] == "root.a"
        site.rm.add_node("n1", {"vcore": "1"})
        await site.rm.sync()
        assert (await line())["objectID"] == "n1"

        observer.configured(
            "mock", {"event.maxStreamsPerHost": "1", "event.ringbufferCapacity": "2"}
        )
        await site.get(STREAM, 503)
        site.rm.job("x", 1)
        await site.rm.sync()
        assert "fallen behind" in (await line())["message"]
        assert await stream.content.read() == b""
        async with site.client.get(STREAM) as second:
            assert second.status == 200
