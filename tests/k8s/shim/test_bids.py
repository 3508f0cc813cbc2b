"""Bids as annotations, and quotes for pods, on a real API server."""

import pytest

from corral_proto import pricing
from tests.k8s.shim.batch import job, leaf, queues, task_group, tasks
from tests.k8s.shim.world import PODS

pytestmark = pytest.mark.slow

BID = "corral.io/bid"
MARKET = queues(leaf("default"), corral_market="enabled", preemption_delay="1ms")


async def set_bid(batch, name, bid):
    await batch.kube.patch(f"{PODS}/{name}", {"metadata": {"annotations": {BID: bid}}})


async def costs(batch, price, **fields):
    """Waits for one CPU, or the application in `fields`, to have this price."""
    one = [pricing.QuotedMembers(count=1, resources={"vcore": 1000})]
    request = pricing.QuoteRequest(members=[] if "application" in fields else one, **fields)

    async def quoted():
        found = await batch._query.Quote(request)
        return found.schedulable and found.price == price and [found]

    return (await batch.kube.wait_until(quoted))[0]


async def test_bids_change_while_pods_wait_and_run(batch):
    await batch.configure(MARKET)
    await batch.add_nodes(2)
    await batch.add_node("kept", "1", taints=[{"key": "team", "effect": "NoSchedule"}])
    await batch.add(
        *(job(f"p{n}", annotations={BID: f"{n + 2}"}, nodeName=f"n{n}") for n in (0, 1))
    )
    await batch.start()
    assert [victim.name for victim in (await costs(batch, 2)).victims] == ["default/p0"]
    assert (await costs(batch, 0, tolerations=["team"])).nodes == ["kept"]
    await costs(batch, 3, protect=["p0"])

    await set_bid(batch, "p0", "5")
    await costs(batch, 3)
    await set_bid(batch, "p1", "cheap")
    await batch.event("p1", "Scheduling", "is ignored")
    await batch.add(job("new", annotations={BID: "3"}))
    await batch.waits("new", "Unschedulable")
    await costs(batch, 3, application="default/new")
    await batch.caught_up()
    assert not await batch.evicted()

    await set_bid(batch, "new", "3.5")
    assert await batch.evicted(1) == {"p1"}
    await set_bid(batch, "p0", None)
    await costs(batch, 0, node_id="n0")


async def test_a_pod_with_a_bad_bid_waits_until_that_is_put_right(batch):
    await batch.add_nodes(1)
    await batch.start()
    await batch.add(job("p", annotations={BID: "-1"}))
    await batch.waits("p", "SchedulingSkipped", "it is negative")
    await set_bid(batch, "p", "1")
    await batch.bound("p")


async def test_placeholders_bid_what_their_first_pod_does(batch):
    await batch.configure(MARKET)
    await batch.add_nodes(1, cpu="2")
    await batch.add(job("old", cpu="2", annotations={BID: "2"}, nodeName="n0"))
    await batch.start()
    await batch.add(*tasks("g", "w", 1, task_group("w", 2), annotations={BID: "2"}))
    await batch.placeholders(2, bound=False)
    await batch.caught_up()
    assert not await batch.evicted()
    await set_bid(batch, "g-w0", "3")
    assert await batch.evicted(1) == {"old"}
