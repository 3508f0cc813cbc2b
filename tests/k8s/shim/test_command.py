import socket

import aiohttp
import pytest

from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert
from tests.http.site import samples
from tests.k8s.shim.world import pod

MISTAKES = {
    "no such kubeconfig": (["--listen", ANY_PORT], "absent"),
    "both kinds of core": (["--core", ANY_PORT, "--listen", ANY_PORT], "cannot go with --core"),
    "a core without a port": (["--core", "scheduler"], "host:port"),
    "a bad namespace": (["--listen", ANY_PORT, "--namespace", HOSTILE], "is not a namespace"),
    "an empty name": (["--listen", ANY_PORT, "--scheduler-name", ""], "is empty"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "want"), MISTAKES.values(), ids=list(MISTAKES))
async def test_mistakes_exit_1(tmp_path, flags, want):
    result = await corral("k8s", "--kubeconfig", tmp_path / "absent", *flags, env={"NAMESPACE": ""})
    assert result.code == 1
    assert want in result.err
    assert is_inert(result.err)


@pytest.mark.slow
async def test_a_port_that_is_taken(control_plane):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = ("--listen", address, "--http", ANY_PORT)
        result = await corral("k8s", "--kubeconfig", control_plane.kubeconfig, *flags)
    assert result.code == 1
    assert address in result.err


@pytest.mark.slow
async def test_it_serves_probes_metrics_and_the_config_maps_event_settings(world):
    await world.configure({"event.RESTResponseSize": "2"})
    await world.add_node("n1")
    await world.add(pod("first"), pod("second"))  # They share a class only while both wait.
    shim = await world.start_shim()
    await world.bound_in_all(2)
    async with aiohttp.ClientSession(await shim.says(r"HTTP at (\S+)")) as client:
        assert (await client.head("/readyz")).status == 200
        found = samples(await (await client.get("/metrics")).text())
        events = await (await client.get("/ws/v1/events/batch")).json()
    assert found["corral_leader"] == found["corral_predicate_cache_misses_total"] == 1
    assert found["corral_wait_seconds_count{queue=root.default}"] == 2
    assert len(events["EventRecords"]) == 2
