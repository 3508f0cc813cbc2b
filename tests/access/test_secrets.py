"""Secrets are planted wherever they might be put, and every output is searched for them."""

import logging
import signal
import sys
from dataclasses import replace

import aiohttp
import pytest
import sansldap
import yaml

from corral.logs import _Handler, _JsonFormatter
from corral_core.config import ConfigError, parse_config
from corral_core.server.config_file import parse_replacement
from corral_core.server.streams.groups import GroupResolver, Resolver, UnknownUserError
from corral_k8s.api import CredentialsError, load_credentials
from corral_proto import pb, si
from corral_proto.connection import CHANNEL_OPTIONS
from corral_proto.credentials import Credentials
from tests.access.keys import EAST, READER, pair
from tests.cli.process import ANY_PORT, corral, started
from tests.config.builders import queue
from tests.config.test_groups import directory
from tests.recording import histories
from tests.server.clients import Stream, app, ask, node, register

SECRET = "hunter2hunter2"
PLAIN = queue("resources: {max: {vcore: 2, ai/tokens: 5}}, submitacl: '*'")
CARRIERS = {
    "a comment": f"# The LDAP password is {SECRET}\n{PLAIN}",
    "a line commented out": f"{PLAIN}\n#  url: ldaps://reader:{SECRET}@ldap.test",
    "the extra block": f"{PLAIN}\nextra:\n  ldap.BindPassword: |\n    {SECRET}\n    more",
    "a second document": f"{PLAIN}\n---\nkind: Secret\nstringData: {{a: {SECRET}}}",
    "a property": queue(f"properties: {{ldap.bindPassword: {SECRET}, team: x}}"),
    "a property's text": queue(f"properties: {{note: 'user=me password={SECRET}'}}"),
    "a template": queue(f"parent: true, childtemplate: {{properties: {{api_key: {SECRET}}}}}"),
    "an anchor": f"extra: {{a: &p {{token: {SECRET}}}}}\n" + queue("properties: {<<: *p}"),
    "a corral. property": queue(f"properties: {{corral.token: {SECRET}}}"),
}


@pytest.mark.parametrize("text", CARRIERS.values(), ids=list(CARRIERS))
def test_a_config_is_kept_without_its_secret_and_reads_the_same_again(text):
    config = parse_replacement(text.encode(), "queues.yaml")
    assert SECRET not in repr(config)
    assert replace(parse_config(config.text), warnings=config.warnings) == config
    if PLAIN in text:
        assert config.partitions == parse_config(PLAIN).partitions


def test_what_only_sounds_like_a_secret_stays():
    text = "# Ours\n" + PLAIN.replace("name: a", "name: secret-keys")
    assert parse_config(text).text == text
    shared = "extra: {a: &m {ai/tokens: 5}}\n" + queue("properties: *m, resources: {max: *m}")
    assert parse_config(shared).partitions[0].root.children[0].max == {"ai/tokens": 5}


REFUSED = {
    "an unknown key": f"{PLAIN}\nbindpassword: {SECRET}",
    "no space after the colon": queue(f"bindpassword:{SECRET}"),
    "read as an alias": f"{PLAIN}\nextra:\n  password: *{SECRET}",
    "a URL as the resolver": f"partitions: [{{usergroupresolver: 'ldap://me:{SECRET}@host'}}]",
    "a file of settings": f"BindUser=me\nBindPassword={SECRET}\n",
    "a file of tokens": f"{SECRET} reader\n",
    "a key": f"-----BEGIN PRIVATE KEY-----\n{SECRET * 20}\n-----END PRIVATE KEY-----\n",
}


@pytest.mark.parametrize("text", REFUSED.values(), ids=list(REFUSED))
def test_a_refusal_does_not_quote_it(text):
    with pytest.raises(ConfigError) as refusal:
        parse_config(text)
    assert SECRET not in str(refusal.value)


async def test_a_directory_that_repeats_the_password(tmp_path):
    def refuse(session, request):
        code, text = sansldap.LDAPResultCode.INVALID_CREDENTIALS, f"not {SECRET}"
        session.bind_response(request.message_id, result_code=code, diagnostics_message=text)

    async with directory(tmp_path, BindPassword=SECRET) as served:
        served.answer = refuse
        with pytest.raises(UnknownUserError, match=r"'not \[hidden\]'"):
            await GroupResolver(tmp_path).groups(Resolver.LDAP, "user1")


async def test_a_plugin_that_repeats_its_settings(tmp_path):
    plugin = {"apiVersion": "v1", "command": "sh", "env": [{"name": "S", "value": SECRET}]}
    plugin["args"] = ["-c", 'echo "refused: $S $0" >&2; exit 1', f"--client-secret=x{SECRET[::-1]}"]
    named = {"cluster": {"server": "https://127.0.0.1:1"}, "user": {"exec": plugin}}
    named["context"] = {"cluster": "c", "user": "c"}
    config = {f"{kind}s": [{"name": "c", kind: body}] for kind, body in named.items()}
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    with pytest.raises(CredentialsError, match=r"refused: \[hidden\] --client-secret=\[hidden\]$"):
        await load_credentials(tmp_path / "config", "c").identity()


@pytest.mark.parametrize("formatter", [logging.Formatter(), _JsonFormatter()], ids=["text", "json"])
def test_a_traceback_is_logged_without_them(pki, formatter):
    key = pair(pki.ca)["key"].decode()
    said = f"Bearer {SECRET * 2} to https://me:{SECRET}@proxy.test, eyJ{SECRET}.a.b and {key}."
    try:
        raise ValueError(said)
    except ValueError:
        record = logging.makeLogRecord(
            {"msg": "failed", "levelname": "", "exc_info": sys.exc_info()}
        )
    handler = _Handler()
    handler.setFormatter(formatter)
    want = "Bearer [hidden] to https://[hidden]@proxy.test, [hidden] and [hidden]"
    assert want in handler.format(record)


ROUTES = (
    "/ws/v1/config /debug/fullstatedump /debug/stack /ws/v1/clusters /ws/v1/events/batch /metrics "
    "/ws/v1/partition/default/queues /api/v1/queues /api/v1/why?name=x&remedies=1 "
    "/api/v1/dashboard/config /api/v1/dashboard/queues"
)


@pytest.mark.slow
async def test_no_output_of_a_running_core_has_one(pki, tmp_path):
    carrier = CARRIERS["a property"] + f"\n# password: {SECRET}\nextra: {{secret: {SECRET}}}"
    carrier = carrier.replace("properties", "submitacl: '*', properties")
    extra = {"ldap.BindPassword": SECRET, "url": f"ldap://me:{SECRET}@host", "log.level": "INFO"}
    extra |= {"ldap.yaml": f"host: a\nbindPassword: {SECRET}", "event.maxStreams": f"pwd={SECRET}"}
    files, recording = pki.mount(token=EAST, config=carrier), tmp_path / "core.rec"
    flags = ("--listen", ANY_PORT, "--http", ANY_PORT, "--log-level", "debug", *pki.flags("tokens"))
    async with started("serve", *flags, "--config", files["config"], "--record", recording) as core:
        url = (await core.expect(r"serving HTTP at (\S+)"))[1]
        address = (await core.expect(r"listening on (\S+)"))[1]
        channel, shown = Credentials(files["ca"], token=files["token"]).dial(
            address, CHANNEL_OPTIONS
        )
        headers = {"Authorization": f"Bearer {READER}"}
        connector = aiohttp.TCPConnector(ssl=pki.context())
        async with (
            channel,
            aiohttp.ClientSession(url, headers=headers, connector=connector) as http,
        ):
            stream, first = Stream(channel, shown), register("east", text=carrier)
            first.request.buildInfo["registryToken"] = SECRET
            work = node("n1", 1), app("x"), ask("a"), ask("b"), pb.Synced()
            configs = [carrier.replace("team", "crew"), *REFUSED.values()]
            updates = [si.UpdateConfigurationRequest(config=c, extraConfig=extra) for c in configs]
            outputs = [str(await stream.settle(first, *work, *updates))]
            for route in ROUTES.split():
                async with http.get(route, raise_for_status=True) as response:
                    outputs.append(await response.text())
            for text in (CARRIERS["a property's text"], REFUSED["a file of settings"]):
                outputs.append(
                    await (await http.post("/api/v1/preview", json={"config": text})).text()
                )
                outputs.append(await (await http.post("/ws/v1/validate-conf", data=text)).text())
            wrong = await http.get("/metrics", headers={"Authorization": f"Bearer {SECRET}"})
            outputs.append(await wrong.text())
        outputs.append((await core.finish(signal.SIGTERM)).err)
    replayed = await corral("replay", recording)
    assert replayed.code == 0
    histories.check(recording)
    everything = "\n".join([*outputs, replayed.out, recording.read_text()])
    assert all(kept in everything for kept in ("log.level: INFO", "crew", '"placed"', "[hidden]"))
    key = pki.server["key"].read_text().splitlines()[1]
    assert [each for each in (SECRET, EAST, READER, key) if each in everything] == []
