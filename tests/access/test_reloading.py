"""Keys and tokens that change under a running server or client."""

import asyncio

import aiohttp
import pytest
import trustme

from corral_core.server.access import Gate
from corral_core.server.access.callers import Caller, digest, parse_tokens
from corral_core.server.http import listener
from corral_mock import ResourceManager
from corral_proto import pb, query
from corral_proto.connection import grpc_connector
from corral_proto.credentials import Credentials
from corral_proto.keys import KeyFileError
from tests.access.keys import EAST, READER, TOKENS, WEST, client_pair, pair
from tests.access.site import guarded
from tests.server.clients import CONFIG, failure, register, until

NEW = "n-0123456789abcdef"


async def lists(site, **files):
    client = await site.client(**files)
    return (await failure(client.query.ListNodes(query.ListRequest())))[0] == "OK"


async def test_new_keys_serve_new_connections_and_old_ones_go_on(pki):
    new = trustme.CA()
    old_client, new_client = (client_pair(ca, "east", "manager") for ca in (pki.ca, new))
    async with guarded(pki, tokens=False, mutual=True) as site:
        stream = await (await site.client(**old_client)).stream(register("east"))
        await stream.settle(pb.Synced())
        before = site.gate.tls.value
        pki.server.swap(**pair(new), ca=new.cert_pem.bytes())
        await until(lambda: site.gate.tls.value is not before)
        assert await lists(site, **new_client, ca=new.cert_pem.bytes())
        assert not await lists(site, **old_client, ca=new.cert_pem.bytes())
        assert not await lists(site, **new_client)
        assert await site.status("/metrics", context=pki.context(new_client, new)) == 200
        with pytest.raises(aiohttp.ClientError):
            await site.status("/metrics", context=pki.context(old_client, new))
        await stream.settle()


HALF_WRITTEN = {
    "a new certificate with the old key": lambda new: {"cert": new["cert"]},
    "a key that is cut short": lambda new: new | {"key": new["key"][:100]},
    "a chain that is cut short": lambda new: new | {"cert": new["cert"] + new["cert"][:200]},
    "an empty key": lambda new: new | {"key": b""},
    "no tokens yet": lambda _: {"tokens": ""},
    "half a line of tokens": lambda _: {"tokens": f"{NEW} rea"},
}


@pytest.mark.parametrize("files", HALF_WRITTEN.values(), ids=list(HALF_WRITTEN))
async def test_half_written_files_keep_the_old(pki, caplog, files):
    async with guarded(pki) as site:
        pki.server.swap(**files(pair(trustme.CA())))
        await until(lambda: "not reloaded" in caplog.text)
        assert await lists(site, token=READER)
        assert await site.status("/metrics", READER) == 200
    assert len(caplog.records) == 1
    assert NEW not in caplog.text


async def test_a_token_that_is_taken_back_ends_its_streams_and_no_others(pki):
    async with guarded(pki) as site:
        east = await (await site.client(token=EAST)).stream(register("east"))
        west = await (await site.client(token=WEST)).stream(register("west"))
        await east.settle(pb.Synced())
        await west.settle(pb.Synced())
        events = await site.request("/ws/v1/events/stream", READER)
        pki.server.swap(tokens=TOKENS.replace(EAST, NEW).replace(f"{READER} reader", ""))
        assert (await failure(east.call))[0] == "UNAUTHENTICATED"
        with pytest.raises(aiohttp.ClientPayloadError):
            await events.read()
        await west.settle()
        assert list(site.core.engine.sessions) == ["west"]
        assert [await lists(site, token=each) for each in (EAST, NEW)] == [False, True]


async def test_a_shim_dials_with_its_newest_whole_keys(pki, caplog):
    new = trustme.CA()
    mount = pki.mount(**client_pair(pki.ca, "east", "manager"))
    renewed = client_pair(new, "east", "manager")
    async with guarded(pki, tokens=False, mutual=True) as site:
        connect = grpc_connector(site.address, site.credentials(mount))
        async with ResourceManager(connect, "east", CONFIG) as shim:
            mount.swap(cert=renewed["cert"])
            await shim.reconnect()
            assert "not reloaded" in caplog.text
            before = site.gate.tls.value
            pki.server.swap(**pair(new), ca=new.cert_pem.bytes())
            mount.swap(**renewed, ca=new.cert_pem.bytes())
            await until(lambda: site.gate.tls.value is not before)
            await shim.reconnect()
            assert list(site.core.engine.sessions) == ["east"]


def test_a_token_goes_in_the_clear_only_on_this_machine(pki):
    credentials = Credentials(token=pki.mount(token=f"\ufeff{READER}\r\n")["token"])
    addresses = ("127.0.0.1:1", "[::1]:1", "localhost:1", "unix:/run/core", "core.test:1")
    assert [credentials.uses_tls(each) for each in addresses] == [False] * 4 + [True]


async def test_handshakes_count_against_the_limit_on_connections(pki, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 2)
    async with guarded(pki) as site:
        held = [await asyncio.open_connection(*site.http.split(":")) for _ in range(3)]
        assert await held[2][0].read() == b""
        for reader, writer in held:
            writer.write_eof()
            await reader.read()
            writer.close()
        assert await site.status("/healthz") == 200


SAVED = {
    "plain": f"{EAST} manager east\n".encode(),
    "from Notepad": f"\ufeff# Ours\r\n\r\n{EAST}\tManager\teast \r\n".encode(),
    "from PowerShell": f"{EAST} manager east\r\n".encode("utf-16"),
    "from a spreadsheet": f'Token,Role,Name\n"{EAST}","manager","east",\n,,\n'.encode(),
    "with another column": f"{EAST},manager,east,until May".encode(),
    "with semicolons and a note": f"{EAST}; manager; east  # until May".encode(),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=list(SAVED))
def test_tokens_as_people_save_them(pki, content):
    gate = Gate(tokens=pki.mount(tokens=content)["tokens"])
    assert gate.identify(f"bearer {EAST}", None) == Caller("east", manager=True)


BAD_LINES = {
    "must be TOKEN ROLE": f"reader {NEW}",
    "the role one of": NEW,
    "at least 16": "n-0123 reader",
    "the manager's rmID": f"{NEW} manager",
    "repeats a token": f"{READER} operator",
}


@pytest.mark.parametrize(("cause", "line"), BAD_LINES.items(), ids=list(BAD_LINES))
def test_a_bad_line_is_named_and_not_quoted(cause, line):
    with pytest.raises(KeyFileError, match=f"line 2 of --tokens .*{cause}") as refusal:
        parse_tokens(f"{READER} reader\n{line}")
    assert "0123" not in str(refusal.value)


def test_comments_alone_admit_nobody():
    assert parse_tokens("# Nobody, for now.") == {}
    assert digest("") not in parse_tokens(TOKENS)
