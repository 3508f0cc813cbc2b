"""--record and `corral replay`, through the installed command."""

import signal

import psutil
import pytest

from corral.client import connect
from corral_core.config import parse_config
from corral_core.server import Core
from corral_core.server.config_file import read_config
from corral_core.server.recording.format import Destination
from corral_core.server.streams.groups import GroupResolver
from corral_mock import ResourceManager
from corral_proto.as_json import to_json
from corral_proto.connection import grpc_connector
from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert
from tests.cli.test_serve import serving
from tests.config.test_groups import directory
from tests.recording import histories
from tests.recording.lines import entries, write
from tests.recording.test_reading import VERSION_1
from tests.recording.test_writing import until
from tests.scenarios.cluster import config, q, size

slow = pytest.mark.slow


@slow
async def test_a_killed_core_leaves_a_recording_that_answers_as_it_did(path):
    async with (
        serving("--record", path) as (process, address),
        ResourceManager(grpc_connector(address), config=config(q("a", max=1))) as manager,
        connect(address) as client,
    ):
        manager.add_node("n1", size(4))
        for name in "first", HOSTILE:
            manager.add_application(name, queue="root.a")
            manager.ask(name, "task", size(1))
        await manager.sync()
        live = [to_json(each) for each in await client.why(HOSTILE)]
        await until(lambda: b'"placed"' in path.read_bytes())
        await process.finish(signal.SIGKILL)
    assert (await corral("replay", path, "--why", HOSTILE, "--json")).json()["explanations"] == live
    assert live[0]["waiting"][0]["reason"]["kind"] == "QUEUE_MAX"


@slow
async def test_a_limit_on_file_size_stops_the_recording_and_not_the_core(path):
    async with serving("--record", path) as (process, address):
        psutil.Process(process.pid).rlimit(psutil.RLIMIT_FSIZE, (4000, 4000))
        async with ResourceManager(grpc_connector(address), config=config()) as manager:
            manager.add_node("n1", size(100))
            manager.add_application("app", queue="root.a")
            for index in range(20):
                manager.ask("app", f"task{index}", size(1))
                await manager.sync()
            await process.expect("has stopped, and scheduling goes on: File too large")
            manager.ask("app", "last", size(1))
            assert len((await manager.sync()).allocated) == 1
        assert (await process.finish(signal.SIGTERM)).code == 0
    assert 0 < histories.check(path)["placed"] < 20


@slow
async def test_the_demo_replays_under_another_hash_seed(path):
    flags = "--listen", ANY_PORT, "--http", ANY_PORT, "--duration", 1, "--record", path
    demo = await corral("demo", *flags, "--json", env={"PYTHONHASHSEED": "1"})
    found = (await corral("replay", path, "--json", env={"PYTHONHASHSEED": "2"})).json()
    assert found["identical"]
    assert found["allocations"] == demo.json()["allocations"] > 0


@slow
async def test_why_at_a_moment():
    result = await corral("replay", VERSION_1, "--why", "second", "--at", "+45s")
    assert "At 2023-11-14T22:14:05.000Z:\nsecond is Accepted: 0 placed, 1 waiting" in result.out
    assert "submitted  34s ago" in result.out
    early = await corral("replay", VERSION_1, "--why", "second", "--at", "2023-11-14T22:13:25Z")
    assert (early.code, "is named 'second' at 2023" in early.err) == (1, True)


@slow
async def test_a_comparison(tmp_path):
    (tmp_path / "new.yaml").write_text(config(q("a"), q("b")))
    result = await corral("replay", VERSION_1, "--config", tmp_path / "new.yaml")
    assert "Every decision is identical" in result.out
    assert ["longest wait", "50.0s", "50.0s", "0.0s"] in result.rows()
    assert ["second", "50.0s", "0.0s"] in result.rows()


@slow
async def test_a_difference_exits_1(path):
    header, lines = entries(VERSION_1)
    write(path, header, [line.replace('"second","n1"', '"second","\\u001b[2J"') for line in lines])
    result = await corral("replay", path)
    assert result.code == 1
    assert "replayed  second of second is placed on n1" in result.out
    assert is_inert(result.out)


MISTAKES = {
    "no recording": (["replay", __file__], "is not a Corral recording"),
    "a bad time": (["replay", VERSION_1, "--at", "noon"], "--at needs +1m30s"),
    "too early": (["replay", VERSION_1, "--at", "2001-01-01"], "begins later"),
    "a remote core": (["k8s", "--core", ANY_PORT, "--record", "x"], "cannot go with --core"),
}


@slow
@pytest.mark.parametrize(("arguments", "text"), MISTAKES.values(), ids=list(MISTAKES))
async def test_mistakes_exit_1(arguments, text, tmp_path):
    own = ["--kubeconfig", tmp_path / "absent"] if arguments[0] == "k8s" else []
    result = await corral(*arguments, *own)
    assert (result.code, text in result.err) == (1, True)


@pytest.mark.parametrize("password", ["sécret", "wrong-hunter2"])
async def test_groups_are_recorded_and_secrets_are_not(path, tmp_path, password):
    text = config(usergroupresolver={"type": "ldap"})
    (tmp_path / "map.yaml").write_text(
        f"kind: ConfigMap\ndata:\n  token: hunter2\n  queues.yaml: |\n    {text}\n"
    )
    wanted = read_config(tmp_path / "map.yaml")
    assert wanted.partitions == parse_config(text).partitions
    async with (
        directory(tmp_path, BindPassword=password),
        Core(wanted, record=Destination(path, 2**20)) as core,
        ResourceManager(core.connect) as manager,
    ):
        core.engine._groups = GroupResolver(tmp_path)
        manager.add_application("app", queue="root.a", user="user1", groups=())
        await manager.sync()
    stored = path.read_text()
    assert ('"dev"' if password == "sécret" else '"lookup_error"') in stored
    assert [word for word in ("cret", "hunter2", "cn=reader") if word in stored] == []
    histories.check(path)
