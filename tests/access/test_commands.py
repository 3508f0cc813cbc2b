"""The flags, through the installed command."""

import signal

import pytest
import typer

from corral.access import Protection, check_exposure
from corral.commands import app
from corral.terminal import UserError
from corral_mock import ResourceManager
from corral_proto.connection import grpc_connector
from corral_proto.credentials import Credentials
from tests.access.keys import EAST, READER, client_pair, pair
from tests.access.site import guarded
from tests.cli.process import ANY_PORT, corral, started
from tests.server.clients import CONFIG

EXPOSED = {
    "127.0.0.1:1": False,
    "127.8.8.8:1": False,
    "[::1]:1": False,
    "localhost:1": False,
    ":1": False,
    "0.0.0.0:1": True,
    "[::]:1": True,
    "192.0.2.1:1": True,
    "scheduler:1": True,
}


@pytest.mark.parametrize(("address", "exposed"), EXPOSED.items())
def test_only_loopback_goes_without_a_flag_or_a_warning(caplog, address, exposed):
    check_exposure(None, True, address)
    assert ("no authentication" in caplog.text) is exposed
    if exposed:
        with pytest.raises(UserError, match="add --insecure"):
            check_exposure(None, False, ANY_PORT, address)
    else:
        check_exposure(None, False, address, None)


def test_beyond_loopback_takes_both_tls_and_authentication(pki):
    cert, key, ca, tokens = (pki.server[name] for name in ("cert", "key", "ca", "tokens"))
    assert Protection(cert, key, None, tokens, False).gate("0.0.0.0:1").authenticates
    assert Protection(cert, key, ca, None, False).gate("0.0.0.0:1").authenticates
    assert Protection(None, None, None, tokens, True).gate("0.0.0.0:1").authenticates
    with pytest.raises(UserError, match="no authentication\nGive --tokens or --client-ca"):
        Protection(cert, key, None, None, False).gate("0.0.0.0:1")
    with pytest.raises(UserError, match="no encryption\nGive --tls-cert"):
        Protection(None, None, None, tokens, False).gate("0.0.0.0:1")


def test_every_command_that_takes_a_core_takes_credentials():
    wanted = {"--core-ca", "--core-cert", "--core-key", "--core-token-file", "--core-server-name"}
    for name, command in typer.main.get_command(app).commands.items():
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert (wanted <= flags) is ("--core" in flags), name


@pytest.mark.slow
async def test_a_start_is_refused_with_the_cause_and_no_secret(pki):
    ports = ("--listen", ANY_PORT, "--http", ANY_PORT)
    refusals = {
        "add --insecure": ("serve", *ports, "--http", "0.0.0.0:0"),
        "cannot read the file of --tokens": ("serve", *ports, "--tokens", READER),
    }
    for cause, arguments in refusals.items():
        result = await corral(*arguments)
        assert (result.code, cause in result.err, READER in result.err) == (1, True, False)


@pytest.mark.slow
async def test_serve_with_tls_and_tokens(pki):
    pki.server.swap(**pair(pki.ca, "corral.test"))
    reader, east = pki.mount(token=READER), pki.mount(token=EAST)
    flags = ("--listen", ANY_PORT, "--http", ANY_PORT, *pki.flags("tokens"))
    async with started("serve", *flags) as core:
        await core.expect("serving HTTP at https://")
        address = (await core.expect(r"listening on (\S+)"))[1]
        shown = Credentials(east["ca"], token=east["token"], server_name="corral.test")
        env = {"CORRAL_CORE_CA": str(reader["ca"]), "CORRAL_CORE_SERVER_NAME": "corral.test"}
        ask, token = ("--core", address), ("--core-token-file", reader["token"])
        async with ResourceManager(grpc_connector(address, shown), "east", CONFIG):
            found = await corral("queues", "--json", *ask, *token, env=env)
            assert found.json()["queues"][0]["rm_id"] == "east"
            graph = await corral("flow", "--dimacs", *ask, *token, env=env)
            assert "no flow round" in graph.err
            assert "takes a bearer token" in (await corral("nodes", *ask, env=env)).err
            assert "check --core-ca" in (await corral("nodes", *ask)).err
        assert (await core.finish(signal.SIGTERM)).code == 0


@pytest.mark.slow
async def test_asking_with_a_certificate(pki):
    mine = pki.mount(**client_pair(pki.ca, "ann"))
    flags = [word for name in ("ca", "cert", "key") for word in (f"--core-{name}", mine[name])]
    async with guarded(pki, mutual=True) as site:
        assert (await corral("nodes", "--json", "--core", site.address, *flags)).json() == {
            "nodes": []
        }
