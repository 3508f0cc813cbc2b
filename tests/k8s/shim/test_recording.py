import pytest

from tests.cli.process import corral
from tests.k8s.shim.world import pod


@pytest.mark.slow
async def test_what_the_shim_told_its_core_replays(world):
    path = world.directory / "corral.rec"
    await world.add_node("a")
    shim = await world.start_shim("--record", path)
    await world.add(pod("hello"))
    assert await world.bound_in_all(1) == {"hello": "a"}
    assert await shim.stop() == 0
    [found] = (await corral("replay", path, "--why", "hello", "--json")).json()["explanations"]
    assert found["node_id"] == "a"
