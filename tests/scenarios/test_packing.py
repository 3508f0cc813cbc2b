"""Where `corral.packing: usable` puts an ask, once it has seen the mix of work."""

import pytest

from tests.scenarios.cluster import config, rules, size
from tests.support.hardware import chips, pick, request, seat

USABLE = config(root={"props": {"corral.packing": "usable"}}, nodesortpolicy={"type": "binpacking"})
WHOLE = request(pick(1))
SCARCE = request(pick(1, tags=["A"]))


def share(percent):
    return request(pick(mem=percent))


SHARES = [WHOLE, share(47), share(32), share(47), share(65)]

# The mix; each node's cores, devices and the part of its first that is in use; the ask; its node.
# By the node sorting policy alone, every ask would go to n1.
CASES = {
    "a share fills a gap that suits it": (SHARES, [(9, ".", 47), (9, ".", 0)], share(47), "n1"),
    "it begins a device rather than spoil a gap": (
        SHARES, [(9, ".", 47), (9, ".", 0)], share(32), "n2",
    ),
    "it takes that gap if nothing else would": (
        [WHOLE, share(32), share(65)], [(9, ".", 47), (9, ".", 0)], share(32), "n1",
    ),
    "a scarce model is left to those who need it": (
        [WHOLE, SCARCE], [(9, "A", 0), (9, "...", 0)], WHOLE, "n2",
    ),
    "a whole node is left to large asks": (
        [WHOLE, request(pick(4))], [(9, "....", 0), (9, "...", 0)], WHOLE, "n2",
    ),
    "work without devices keeps off the cores that they need": (
        [WHOLE], [(2, "..", 0), (9, "..", 0)], None, "n2",
    ),
}  # fmt: skip


@pytest.mark.parametrize(("mix", "nodes", "wanted", "node"), **rules(CASES))
async def test_an_ask_goes_where_it_spoils_the_least(start, mix, nodes, wanted, node):
    c = await start(USABLE)
    for number, (cores, picture, used) in enumerate(nodes, 1):
        c.add_node(f"n{number}", size(cores), devices=chips(picture, capacity={"mem": 100}))
        if used:
            c.job(f"r{number}", on=f"n{number}", seat=seat(0, mem=used))
    for number, devices in enumerate(mix * 4):
        c.job(f"seen{number}", devices=devices)
        c.remove_application(f"seen{number}")
    c.job("x", devices=wanted)
    assert [each.node for each in (await c.sync()).allocated] == [node]
