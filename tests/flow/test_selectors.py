"""The four types of label selector. They hold with flow on or off."""

import pytest

from corral_proto.corral.v1.predicates_pb2 import LabelSelector
from tests.flow.conftest import flow_config, on
from tests.scenarios.cluster import rules, size


def label(type, *values, key="gpu"):
    return LabelSelector(type=type, key=key, values=values)


# Of the nodes a100, t4 and blank, whose gpu is that or empty, and plain, which has none.
SELECTORS = {
    "in set": ([label("IN_SET", "t4", "v100")], "t4"),
    "not in set passes an absent key": ([label("NOT_IN_SET", "t4")], "a100 blank plain"),
    "exists passes an empty value": ([label("EXISTS_KEY")], "a100 blank t4"),
    "does not exist": ([label("NOT_EXISTS_KEY")], "plain"),
    "all must pass": ([label("EXISTS_KEY"), label("NOT_IN_SET", "", "a100")], "t4"),
}


@pytest.mark.parametrize("model", ["off", "fcfs"])
@pytest.mark.parametrize(("selectors", "nodes"), **rules(SELECTORS))
async def test_selectors(start, model, selectors, nodes):
    cluster = await start(flow_config(model), plain=1)
    for name, gpu in ("a100", "a100"), ("t4", "t4"), ("blank", ""):
        cluster.add_node(name, size(1), attributes={"gpu": gpu})
    cluster.job("job", 1, 4, selector=selectors)
    assert " ".join(sorted((await cluster.placements()).values())) == nodes


async def test_why_names_the_selector_and_a_new_label_wakes_the_ask(start):
    cluster = await start(x=1, y=1)
    cluster.job("job", 1, selector=[label("NOT_IN_SET", "x", key="name"), label("EXISTS_KEY")])
    assert await cluster.placed() == []
    counts = {each.refusal: each.nodes for each in (await cluster.why("job")).node_counts}
    assert counts == {"have name x": 1, "do not have gpu": 1}
    cluster.set_attributes("y", {"gpu": "t4"})
    assert await cluster.placements() == {"job": "y"}


async def test_a_node_that_loses_its_label_is_held_no_longer(start):
    cluster = await start(x=2, idle=9)
    cluster.running("old", "x")
    cluster.job("job", 2, **on("x"))
    assert await cluster.holders(after=3) == {"x": "job"}
    cluster.set_attributes("x", {})
    assert await cluster.holders() == {}


BAD = {
    "no key": ([label("EXISTS_KEY", key="")], "selector key"),
    "no values": ([label("IN_SET")], "needs values"),
    "needless values": ([label("NOT_EXISTS_KEY", "t4")], "takes no values"),
    "a later type": ([label(9)], "type is unknown"),
    "too many": ([label("EXISTS_KEY")] * 65, "number of selectors"),
}


@pytest.mark.parametrize(("selectors", "words"), **rules(BAD))
async def test_a_bad_selector_is_refused_and_the_rest_go_on(start, selectors, words):
    cluster = await start(x=2)
    cluster.job("bad", 1, selector=selectors)
    cluster.job("good", 1)
    outcome = await cluster.sync()
    assert [words in each.reason for each in outcome.rejected] == [True]
    assert [each.key for each in outcome.allocated] == ["good"]
