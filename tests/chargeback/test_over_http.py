from tests.http.site import serving
from tests.scenarios.cluster import config, q

LINE = "{model=T4,partition=default,queue=root.a,resource=vcore,rm=mock,user=ann}"


async def test_a_preemption_moves_time_apart_and_no_counter_falls():
    queues = q("a"), q("b", guaranteed=2, props={"preemption.delay": "10s"})
    async with serving(config(*queues)) as site:
        rm = site.rm
        attributes = {"corral.io/device-model": "T4", "si/instance-type": "g4"}
        rm.add_node("n", {"vcore": "2"}, attributes=attributes)
        rm.job("victim", 2, user="ann")
        await rm.after(90)
        assert (await site.metrics())[f"corral_resource_seconds_total{LINE}"] == 2000 * 90
        rm.job("owner", 2, queue="b", user="bob", may_preempt=True)
        assert await rm.evicted(within=10) == ["victim"]
        rm.confirm()
        await rm.after(5)
        metrics = await site.metrics()
        for name in ("corral_resource_seconds_total", "corral_preempted_resource_seconds_total"):
            assert metrics[name + LINE] == 2000 * 100
        rows = (await site.get("/api/v1/usage?by=user"))["rows"]
        assert [(row["user"], row["used"], row["preempted"]) for row in rows] == [
            ("ann", 0, 2000 * 100),
            ("bob", 2000 * 5, 0),
        ]
        app = await site.get("/ws/v1/partition/default/application/victim")
        assert app["resourceHistory"]["preemptedResource"] == {"g4": {"vcore": 2000 * 100}}
