"""`--http` and the logs, through the installed command."""

import json
import re
import signal
import socket
import sys

import aiohttp
import pytest

from corral_mock import ResourceManager
from corral_proto.connection import grpc_connector
from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert, started

pytestmark = pytest.mark.slow

SERVE = ("serve", "--listen", ANY_PORT)


@pytest.mark.parametrize("form", ["text", "JSON"])
async def test_the_api_agrees_with_the_command_and_names_stay_text_in_the_log(form):
    flags = ("--http", ANY_PORT, "--log-level", "debug", "--log-format", form)
    async with started(*SERVE, *flags) as process:
        url = (await process.expect(r"HTTP at (http://[\d.:]+)"))[1]
        core = (await process.expect(r"listening on ([\d.:]+)"))[1]
        async with (
            ResourceManager(grpc_connector(core)) as rm,
            aiohttp.ClientSession(url) as client,
        ):
            rm.add_application(HOSTILE)
            rm.ask(HOSTILE, "task", {"vcore": "1"})
            await rm.sync()
            if form == "text":
                answer = await (await client.get("/api/v1/why?name=task&remedies=1")).json()
                assert answer == (await corral("why", "task", "--core", core, "--json")).json()
            async with client.get("/ws/v1/events/stream"):  # It must not hold up the exit.
                result = await process.finish(signal.SIGTERM)
    assert (result.code, is_inert(result.err)) == (0, True)
    if form == "text":
        assert re.search(r'DEBUG application moved rm_id=mock application_id="\[bold', result.err)
    else:
        (moved,) = [r for r in map(json.loads, result.err.splitlines()) if r["level"] == "debug"]
        assert (moved["application_id"], moved["state"]) == (HOSTILE, "Accepted")


async def test_a_taken_port_is_an_error_only_if_it_was_asked_for():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = await corral(*SERVE, "--http", address)
        assert (result.code, address in result.err) == (1, True)
        script = (
            f"from corral import options; options.DEFAULT_HTTP = '{address}';"
            "from corral.main import main; main()"
        )
        async with started("-c", script, *SERVE, program=sys.executable) as process:
            await process.expect("WARNING .*taking a free port")
            assert (await process.expect(r"HTTP at http://(\S+)"))[1] != address
