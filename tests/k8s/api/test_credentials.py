import asyncio
import json
import os
import sys
import tempfile
import traceback

import pytest
import trustme
import yaml

from corral_k8s.api import (
    ApiError,
    Client,
    CredentialsError,
    UnreachableError,
    credentials,
    load_credentials,
    plugin,
)
from tests.k8s.api.scripted import b64, failure, write_kubeconfig

pytestmark = pytest.mark.slow

NOWHERE = {"server": "https://127.0.0.1:1"}  # Only ever loaded, never called.
EXEC_V1 = "client.authentication.k8s.io/v1"


async def call(server, path, times=1):
    server.script += [{}] * times
    async with Client(load_credentials(path)) as client:
        for _ in range(times):
            await client.request("GET", "/x", retry=False)
    return server.requests[-1]


async def test_an_inline_key_is_used_and_never_written(server, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    pair = server.ca.issue_cert("me.example")
    user = {
        "client-certificate-data": b64(pair.cert_chain_pems[0]),
        "client-key-data": b64(pair.private_key_pem),
    }
    path = write_kubeconfig(tmp_path / "config", server.cluster, user)
    assert (await call(server, path)).signed_as == ["me.example"]
    assert list(tmp_path.iterdir()) == [path]


async def test_a_path_list_is_merged_and_paths_are_relative(server, tmp_path, monkeypatch):
    (tmp_path / "b").mkdir()
    (tmp_path / "b/token").write_text("from-b\n")
    server.ca.cert_pem.write_to_path(tmp_path / "ca.pem")
    cluster = {"server": f"{server.url}/prefix/", "certificate-authority": "ca.pem"}
    first = {"clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "x", "user": 1}]}
    (tmp_path / "a").write_text(yaml.safe_dump(first))
    write_kubeconfig(tmp_path / "b/config", NOWHERE, {"tokenFile": "token"}, namespace="team")
    paths = [str(tmp_path / name) for name in ("missing", "a", "b/config")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", *paths]))
    request = await call(server, None)
    assert (request.path, request.token) == ("/prefix/x", "from-b")
    assert load_credentials(None).namespace == "team"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(tmp_path, encoding):
    path = write_kubeconfig(tmp_path / "config", NOWHERE, {}, namespace="team")
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert load_credentials(path).namespace == "team"


def test_a_key_with_no_value_is_absent(tmp_path):
    nulls = NOWHERE | {"proxy-url": None}
    path = write_kubeconfig(tmp_path / "nulls", nulls, {"token": None}, namespace=None)
    clean = write_kubeconfig(tmp_path / "clean", NOWHERE, {})
    assert load_credentials(path).namespace == load_credentials(clean).namespace


async def test_the_server_is_verified_unless_that_is_turned_off(server, tmp_path):
    def config(cluster):
        return write_kubeconfig(
            tmp_path / "config", {"server": server.url} | cluster, {"token": "t"}
        )

    for wrong in (
        {"certificate-authority-data": b64(trustme.CA().cert_pem)},
        server.cluster | {"tls-server-name": "other.internal"},
    ):
        with pytest.raises(UnreachableError, match="certificate is not trusted"):
            await call(server, config(wrong))
    assert not server.requests
    await call(server, config(server.cluster | {"tls-server-name": "api.internal"}))
    await call(server, config({"insecure-skip-tls-verify": True}))
    assert len(server.requests) == 2


async def test_no_token_is_sent_in_the_clear(tmp_path):
    path = write_kubeconfig(tmp_path / "config", {"server": "http://127.0.0.1:1"}, {"token": "t"})
    assert (await load_credentials(path).identity()).headers == []


async def test_proxy_url_is_tunnelled_through(server, tmp_path):
    asked = []

    async def refuse(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        url = f"http://me:s3cret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        path = write_kubeconfig(tmp_path / "config", server.cluster | {"proxy-url": url}, {})
        with pytest.raises(UnreachableError, match=r": 407 Who$"):
            await call(server, path)
    assert asked == [[b"CONNECT", server.url.removeprefix("https://").encode()]]


@pytest.mark.parametrize(
    ("host", "proxied"),
    [("192.0.2.1", False), ("198.51.100.1", True), ("a.example", False), ("localhost", False)],
)
def test_the_environment_chooses_a_proxy(tmp_path, monkeypatch, host, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", "192.0.2.0/24, .example")
    path = write_kubeconfig(tmp_path / "config", {"server": f"https://{host}"}, {})
    assert bool(load_credentials(path).proxy) == proxied


@pytest.fixture
def account(server, monkeypatch):
    folder = credentials.SERVICE_ACCOUNT
    folder.mkdir()
    server.ca.cert_pem.write_to_path(folder / "ca.crt")
    (folder / "token").write_text("one")
    (folder / "namespace").write_text("ours")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", server.url.rpartition(":")[2])
    return folder


def test_in_a_pod_the_host_may_be_ipv6(account, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    found = load_credentials(None)
    assert (found.server.host, found.namespace) == ("::1", "ours")


async def test_a_token_is_read_again_after_a_401(server, account):
    server.script += [{}, failure(401), {}, failure(401), failure(401)]
    async with Client(load_credentials(None)) as client:
        (account / "token").write_text("two")
        await client.request("GET", "/x")
        await client.request("GET", "/x", retry=False)
        with pytest.raises(ApiError, match="401"):
            await client.request("GET", "/x")
    assert [request.token for request in server.requests] == ["one", "one", "two", "two", "two"]


@pytest.mark.parametrize(("written", "sent"), [("two", "two"), ("", "one")])
async def test_a_token_is_read_again_in_time(server, account, monkeypatch, written, sent):
    monkeypatch.setattr(credentials, "REREAD_FILES_S", 0)
    server.script += [{}]
    async with Client(load_credentials(None)) as client:
        (account / "token").write_text(written)
        await client.request("GET", "/x")
    assert server.requests[0].token == sent


def with_plugin(server, folder, code, **options):
    script = folder / "plugin"
    script.write_text(f"#!{sys.executable}\nimport json, os, sys, time\n{code}")
    script.chmod(0o700)
    user = {"exec": {"apiVersion": EXEC_V1, "command": "./plugin", "args": None, **options}}
    return write_kubeconfig(folder / "config", server.cluster, user)


COUNTING = """
with open(sys.argv[1], "a+") as runs:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=runs)
    runs.seek(0)
    token = str(len(runs.readlines()))
print(json.dumps({"status": {"token": token, "expirationTimestamp": os.environ["UNTIL"]}}))
"""


def counting(server, folder, until):
    options = {"args": [str(folder / "runs")], "env": [{"name": "UNTIL", "value": until}]}
    return with_plugin(server, folder, COUNTING, provideClusterInfo=True, **options)


async def test_a_plugin_runs_once_for_all_until_a_401(server, tmp_path):
    async with Client(
        load_credentials(counting(server, tmp_path, "2999-01-01T00:00:00Z"))
    ) as client:
        server.script += [{}] * 5 + [failure(401), {}]
        await asyncio.gather(*(client.request("GET", "/x") for _ in range(5)))
        await client.request("GET", "/x")
    assert [request.token for request in server.requests] == ["1"] * 6 + ["2"]
    assert json.loads((tmp_path / "runs").read_text().splitlines()[0]) == {
        "apiVersion": EXEC_V1,
        "kind": "ExecCredential",
        "spec": {"interactive": False, "cluster": server.cluster},
    }


async def test_a_plugin_runs_again_when_its_token_expires(server, tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "RENEW_AT_MOST_EVERY_S", 0)
    request = await call(server, counting(server, tmp_path, "2001-01-01T00:00:00Z"), times=2)
    assert request.token == "2"


async def test_a_plugin_may_give_a_certificate(server, tmp_path):
    pair = server.ca.issue_cert("me.example")
    status = {
        "clientCertificateData": pair.cert_chain_pems[0].bytes().decode(),
        "clientKeyData": pair.private_key_pem.bytes().decode(),
    }
    path = with_plugin(server, tmp_path, f"print(json.dumps({{'status': {status}}}))")
    assert (await call(server, path)).signed_as == ["me.example"]


BAD_PLUGINS = {
    "status 1: log in first": ("print('s3cret'); sys.exit('log in first')", {}),
    "printed no ExecCredential": ("print('s3cret')", {}),
    "neither a token": ("print(json.dumps({'status': {'clientKeyData': 's3cret'}}))", {}),
    "cannot run .* Install it": ("", {"command": "./missing", "installHint": "Install it"}),
}


@pytest.mark.parametrize(("message", "how"), BAD_PLUGINS.items(), ids=list(BAD_PLUGINS))
async def test_a_plugin_that_fails_is_explained(server, tmp_path, message, how):
    with pytest.raises(UnreachableError, match=message) as caught:
        await call(server, with_plugin(server, tmp_path, how[0], **how[1]))
    assert "s3cret" not in str(caught.value)


async def test_a_plugin_that_hangs_is_ended(server, tmp_path, monkeypatch):
    monkeypatch.setattr(plugin, "TIMEOUT_S", 0.05)
    with pytest.raises(UnreachableError, match="did not finish"):
        await call(server, with_plugin(server, tmp_path, "time.sleep(100)"))


SECRET = "s3cret"
# The message, and the file's text or its (cluster, user).
BAD_FILES = {
    "no current-context": "",
    "no context named 'x'": "current-context: x",
    "config:2: not one valid YAML": f"users:\n- token: {SECRET}: [",
    "not a kubeconfig": f"- {SECRET}",
    "not plain text": f"\0{SECRET}",
    "nested too deeply": "- " * 5000,
    "over 4 MiB": "#" * (5 << 20),
    "server must be an http": ({}, {}),
    "proxy-url must be": (NOWHERE | {"proxy-url": f"socks5://a:{SECRET}@127.0.0.1:1"}, {}),
    "not both": (NOWHERE | {"insecure-skip-tls-verify": True, "certificate-authority": "a"}, {}),
    "not a PEM certificate": (NOWHERE | {"certificate-authority-data": "YQ=="}, {}),
    "Expected `str`, got `array` - at `..token`": (NOWHERE, {"token": [SECRET]}),
    "not one line": (NOWHERE, {"token": f"{SECRET}\nx"}),
    "cannot read the token file": (NOWHERE, {"tokenFile": "missing"}),
    "is it data, not a path": (NOWHERE, {"client-key": SECRET * 40}),
    "client-key-data is not base64": (NOWHERE, {"client-key-data": f"-{SECRET}"}),
    "given together": (NOWHERE, {"client-key-data": "YQ=="}),
    "not a matching": (NOWHERE, {"client-key-data": "YQ==", "client-certificate-data": "YQ=="}),
    "auth-provider is not supported": (NOWHERE, {"auth-provider": {"id-token": SECRET}}),
    "no username and password": (NOWHERE, {"username": "me", "password": SECRET}),
}


@pytest.mark.parametrize(("message", "content"), BAD_FILES.items(), ids=list(BAD_FILES))
def test_a_bad_kubeconfig_is_explained_without_its_secrets(tmp_path, message, content):
    path = tmp_path / "config"
    if isinstance(content, str):
        path.write_text(content)
    else:
        write_kubeconfig(path, *content)
    with pytest.raises(CredentialsError, match=message) as caught:
        load_credentials(path)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_missing_kubeconfig_is_explained(tmp_path, monkeypatch):
    with pytest.raises(CredentialsError, match="found no cluster"):
        load_credentials(None)
    with pytest.raises(CredentialsError, match="No such file"):
        load_credentials(tmp_path / "missing")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "missing"))
    with pytest.raises(CredentialsError, match=r"no file in \$KUBECONFIG"):
        load_credentials(None)
