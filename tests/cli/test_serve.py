import asyncio
import signal
import socket
from contextlib import asynccontextmanager

import pytest

from corral.client import connect
from corral_mock import ResourceManager
from corral_proto.connection import grpc_connector
from tests.cli.process import ANY_PORT, HOSTILE, PATIENCE_S, corral, is_inert, started

pytestmark = pytest.mark.slow


def config(queue):
    return f"""\
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        properties: {{corral.reservation.delay: 1ms}}
        queues:
          - name: {queue}
"""


@asynccontextmanager
async def serving(*arguments, **options):
    async with started(
        "serve", "--listen", ANY_PORT, "--http", ANY_PORT, *arguments, **options
    ) as process:
        yield process, (await process.expect(r"listening on (127\.0\.0\.1:[1-9]\d*)$"))[1]


async def queue_paths(address):
    async with connect(address) as client:
        return {queue.path for queue in await client.queues()}


async def until_listed(address, path):
    async with asyncio.timeout(PATIENCE_S):
        while path not in await queue_paths(address):
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_it_schedules_until_a_signal_and_exits_0(stop):
    async with serving() as (process, address), ResourceManager(grpc_connector(address)) as rm:
        rm.add_node("n1", {"vcore": "4"})
        rm.add_application("app")
        rm.ask("app", "task", {"vcore": "1"})
        assert [allocation.node for allocation in (await rm.sync()).allocated] == ["n1"]
        result = await process.finish(stop)
    assert (result.code, result.out) == (0, "")
    assert "authentication" not in result.err


async def test_a_restart_with_a_bad_config_uses_the_last_good_one(tmp_path):
    file, copy = tmp_path / "queues.yaml", tmp_path / "last.yaml"
    flags = "--config", file, "--last-config", copy
    file.write_text(config("first"))
    async with serving(*flags) as (process, _):
        await process.expect("config loaded")
        file.write_text(config("second"))
        await process.expect("config loaded")
        await process.finish(signal.SIGTERM)
    file.write_text("")
    async with serving(*flags) as (process, address), ResourceManager(grpc_connector(address)):
        assert await queue_paths(address) == {"root", "root.second"}
        assert "the last good one in" in (await process.finish(signal.SIGTERM)).err
    assert sorted(tmp_path.iterdir()) == [copy, file]


async def test_a_good_config_is_reloaded_and_a_bad_one_is_not(tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text(config("first"))
    async with (
        serving("--config", file) as (process, address),
        ResourceManager(grpc_connector(address)),
    ):
        assert await queue_paths(address) == {"root", "root.first"}
        file.write_text(config("second"))
        await until_listed(address, "root.second")

        file.write_text(config("not.a.name"))
        await process.expect(r"queues\.yaml:8: ")
        assert "root.second" in await queue_paths(address)

        file.write_text(config("third"))
        await until_listed(address, "root.third")
        assert (await process.finish(signal.SIGTERM)).code == 0


async def test_a_resource_managers_own_config_wins(tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text(config("ours"))
    async with (
        serving("--config", file) as (_, address),
        ResourceManager(grpc_connector(address), config=config("theirs")),
    ):
        assert await queue_paths(address) == {"root", "root.theirs"}


async def test_it_does_not_start_on_a_bad_config(tmp_path):
    file = tmp_path / "queues.yaml"
    file.write_text(config("not.a.name"))
    result = await corral("serve", "--listen", ANY_PORT, "--http", ANY_PORT, "--config", file)
    assert result.code == 1
    assert result.err.startswith(f"{file}:8: ")


@pytest.mark.parametrize("command", ["serve", "demo"])
async def test_a_taken_port_is_an_error(command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = await corral(command, "--listen", address, "--http", ANY_PORT)
    assert result.code == 1
    assert result.err.startswith("error: ")
    assert address in result.err


@pytest.mark.parametrize("address", ["", "nonsense", "127.0.0.1:99999", "\udcff:0"])
async def test_a_malformed_address_is_an_error(address):
    result = await corral("serve", "--listen", address, "--http", ANY_PORT)
    assert result.code == 1
    assert result.err.startswith("error: ")


@pytest.mark.parametrize(("value", "reserved"), [("true", 0), ("1", 0), ("false", 1), ("yes", 1)])
async def test_disable_reservation(value, reserved):
    async with (
        serving(env={"DISABLE_RESERVATION": value}) as (_, address),
        ResourceManager(grpc_connector(address), config=config("q")) as rm,
        connect(address) as client,
    ):
        for node in ("n1", "n2"):
            rm.add_node(node, {"vcore": "4"})
        rm.add_application("app", queue="root.q")
        rm.ask("app", "running", {"vcore": "3"}, 2)
        await rm.sync()
        # Fits the cluster but no node, and is long past the reservation delay.
        rm.ask("app", "old", {"vcore": "2"}, tags={"creationTime": "1"})
        await rm.sync()
        assert sum(len(node.reservations) for node in await client.nodes()) == reserved


async def test_names_stay_text_in_the_log():
    async with serving() as (process, address):
        async with ResourceManager(grpc_connector(address), HOSTILE):
            pass
        log = (await process.finish(signal.SIGTERM)).err
    assert "[bold]:fire:" in log
    assert is_inert(log)
    assert not any(line.startswith("forged") for line in log.splitlines())
