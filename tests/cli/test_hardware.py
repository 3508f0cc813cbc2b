"""What the commands that ask a core say of devices and domains."""

import pytest

from corral_core.server import Core, listen
from corral_mock import ResourceManager
from tests.cli.process import ANY_PORT, corral
from tests.support.hardware import ONE_GROUP, chips, pick, racks, request, seat

pytestmark = pytest.mark.slow

ONE = {"vcore": "1"}


@pytest.fixture
async def ask():
    """`ring` waits for devices, and `gang` for a rack."""
    async with (
        Core(reservations=False) as core,
        listen(core, ANY_PORT) as address,
        ResourceManager(core.connect) as rm,
    ):
        for node, rack, picture in ("n1", "a", "A. .!"), ("n2", "b", ".t"), ("n3", "b", ""):
            listed, where = chips(picture, capacity={"mem": 8}), {"block": "x", "rack": rack}
            rm.add_node(node, {"vcore": "3"}, attributes=where, devices=listed)
        rm.add_node("plain", ONE)
        rm.add_application("old")
        rm.ask("old", "whole", ONE, node="n1", seat=seat(0), topology=racks(), rank=0)
        rm.ask("old", "slice", ONE, node="n1", seat=seat(2, mem=3))
        rm.add_application("ring")
        rm.ask("ring", "pair", ONE, devices=request(pick(2, ONE_GROUP)))
        rm.add_application("gang", min_members=7)
        rm.ask("gang", "member", ONE, 7, topology=racks(required="rack"))
        assert (await rm.sync()).allocated == []
        yield lambda *arguments: corral(*arguments, "--core", address)


async def test_nodes_count_their_devices(ask):
    cells = [row[-1] for row in (await ask("nodes")).rows()]
    assert cells == ["DEVICES", "2/4, 1 unhealthy", "0/2, 1 taken", "-", "-"]
    assert (await ask("nodes", "--json")).json()["nodes"][0]["devices"][2] == {
        "device": {
            "id": "2",
            "capacity": {"mem": 8},
            "tags": [],
            "groups": {"card": "1", "ring": "1"},
            "state": "AVAILABLE",
        },
        "allocation_keys": ["slice"],
        "available": {"mem": 5},
    }


async def test_apps_say_who_lacks_devices_or_a_domain(ask):
    cells = [row[-1] for row in (await ask("apps")).rows()]
    assert cells == ["WAITING FOR", "a domain (rack)", "-", "a node (devices)"]
