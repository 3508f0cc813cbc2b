"""The Secrets and CA bundles, on the real API server."""

import asyncio
import base64
import ssl
import time
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
import trustme

from corral_k8s.admission.server import MAX_REVIEW_BYTES
from corral_k8s.api import ApiError
from corral_k8s.certificates import issuing
from corral_k8s.certificates.keeper import Keeper, Tokens
from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert
from tests.k8s.admission.builders import pod, review
from tests.k8s.admission.conftest import HOME, NAME

pytestmark = pytest.mark.slow

WEBHOOKS = f"zz-corral-{HOME}-admission"


async def secret(world, path=None):
    data = (await world.kube.get(path or world.secret) or {}).get("data", {})
    return {key: base64.b64decode(value) for key, value in data.items()}


async def store(world, trust):
    pems = {
        "ca.crt": issuing.certificates_pem(trust.trusted),
        "ca.key": issuing.keys_pem(trust.signers),
    }
    await world.kube.patch(world.secret, {"data": pems})


async def published(world):
    """Whether every webhook has the Secret's bundle."""
    configurations = [await world.kube.get(path) for path in world.configurations]
    found = {hook["clientConfig"].get("caBundle") for c in configurations for hook in c["webhooks"]}
    return found == {base64.b64encode((await secret(world)).get("ca.crt", b"")).decode()}


async def is_served_under(port, bundle, name=f"{NAME}.{HOME}.svc"):
    context = ssl.create_default_context(cadata=bundle.decode())
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    try:
        _, writer = await asyncio.open_connection(
            "127.0.0.1", port, ssl=context, server_hostname=name
        )
    except ssl.SSLCertVerificationError:
        return False
    writer.transport.abort()
    return True


async def test_replicas_that_race_agree_and_renew_what_they_issued(hooked):
    extras = ["core"], Tokens("made", "west")
    keepers = [Keeper(hooked.kube.client, HOME, NAME, WEBHOOKS, *extras) for _ in range(5)]
    issued, made = (hooked.secret.replace(NAME, name) for name in ("core-tls", "made"))

    async def round_of(keeper, now):
        while True:
            try:
                return await keeper.bring_up_to_date(now)
            except ApiError as error:
                if error.status != 409:
                    raise

    seen, tokens = [], []
    for days, authorities in (0, 1), (1, 1), (280, 2), (340, 2), (370, 1):
        now = datetime.now(UTC) + timedelta(days=days)
        await asyncio.gather(*(round_of(keeper, now) for keeper in keepers))
        ours, theirs = await secret(hooked), await secret(hooked, issued)
        trust = issuing.read(ours["ca.crt"], ours["ca.key"])
        assert len(trust.trusted) == len(trust.signers) == authorities
        assert await published(hooked)
        assert theirs["ca.crt"] == ours["ca.crt"]
        signer = trust.trusted[0 if days < 340 else -1]
        (core,) = issuing.read(theirs["tls.crt"], theirs["tls.key"]).signers
        for pair in core, *(keeper.own for keeper in keepers):
            pair.certificate.verify_directly_issued_by(signer)
        seen.append(theirs["tls.crt"])
        tokens.append(await secret(hooked, made))
    await asyncio.gather(*map(hooked.kube.delete, (issued, made)))
    assert tokens == tokens[:1] * 5
    lines = "{reader} reader\n{operator} operator\n{manager} manager west\n"
    texts = {key: value.decode() for key, value in tokens[0].items()}
    assert (texts["tokens"], len({*texts.values()})) == (lines.format(**texts), 4)
    assert [seen.index(each) for each in seen] == [0, 0, 0, 3, 3]

    await hooked.kube.patch(hooked.secret, {"data": {"version": b"2", "ca.key": None}})
    with pytest.raises(Exception, match="another version"):
        await round_of(keepers[0], now)
    assert "ca.key" not in await secret(hooked)


async def test_no_pod_is_missed_through_a_rotation_a_lost_secret_or_a_reapplied_chart(hooked):
    kube, now = hooked.kube, datetime.now(UTC)
    old = issuing.renewed(issuing.Trust(), (), now - timedelta(days=350))
    await kube.create(hooked.secret.rpartition("/")[0], {"metadata": {"name": NAME}})
    await store(hooked, old)
    command = await hooked.serve()
    assert await is_served_under(hooked.port, issuing.certificates_pem(old.trusted))

    # As if the successor had been made ten minutes ago, but for three seconds.
    made = datetime.now(UTC) - issuing.SETTLING + timedelta(seconds=3)
    both = issuing.renewed(old, (), made)
    await store(hooked, both)

    async def rotated():
        assert await hooked.routes()
        await kube.patch(hooked.secret, {"metadata": {"annotations": {"wake": str(time.time())}}})
        return await is_served_under(hooked.port, issuing.certificates_pem(both.trusted[1:]))

    await kube.wait_until(rotated)

    async def recovered():
        assert await hooked.routes()
        return await published(hooked)

    await kube.delete(hooked.secret)  # With a new bundle, the API server connects anew.
    await kube.wait_until(recovered)
    data = await secret(hooked)
    assert await is_served_under(hooked.port, data["ca.crt"])

    for path, item in hooked.configurations.items():
        options = {"content_type": "application/apply-patch+yaml", "params": {"fieldManager": "cd"}}
        await kube.client.request("PATCH", path, item, **options)
        assert await published(hooked)
    for path, item in hooked.configurations.items():
        await kube.delete(path)
        await kube.create(path.rpartition("/")[0], item)
    await kube.wait_until(lambda: published(hooked))
    await kube.wait_until(hooked.routes)
    assert await secret(hooked) == data

    await hooked.configure({"admissionController.webHook.amServiceName": "am"})
    await kube.wait_until(lambda: is_served_under(hooked.port, data["ca.crt"], f"am.{HOME}.svc"))
    assert await command.stop() == 0
    assert "PRIVATE" not in command.log
    assert "WARNING" not in command.log


async def test_probes_bad_requests_and_client_certificates(hooked):
    authority, file = trustme.CA(), hooked.directory / "clients.pem"
    authority.cert_pem.write_to_path(file)
    address = await hooked.replica("--client-ca", file).says(r"serving admission on (\S+)")
    bundle = (await secret(hooked))["ca.crt"].decode()
    stranger, known = (ssl.create_default_context(cadata=bundle) for _ in range(2))
    authority.issue_cert("apiserver").configure_cert(known)
    async with aiohttp.ClientSession(f"https://{address}") as client:

        async def post(body, context=known):
            async with client.post("/validate", data=body, ssl=context) as reply:
                return await reply.json() if reply.ok else reply.status

        for probe in "/healthz", "/readyz":
            assert (await client.get(probe, ssl=stranger)).status == 200
        assert await post(review(pod()), stranger) == 401
        for body in b"", b"{}", b"\xff", b'{"request": {"object": ' + b"[" * 100_000:
            assert await post(body) == 400
        with pytest.warns(ResourceWarning):
            assert await post(b" " * (MAX_REVIEW_BYTES + 1)) == 413
        unreadable = (await post(review(pod({"a": 1}))))["response"]
        assert "the Pod cannot be read" in unreadable["status"]["message"]
        assert (await post(review(pod())))["response"] == {"uid": "7", "allowed": True}


MISTAKES = {
    "no authentication": (["--listen", "0.0.0.0:0"], "add --insecure"),
    "a bad Service": (["--listen", ANY_PORT, "--issue", HOSTILE], "is not a name"),
}


@pytest.mark.parametrize(("flags", "want"), MISTAKES.values(), ids=list(MISTAKES))
async def test_mistakes_exit_1(tmp_path, flags, want):
    result = await corral("admission", "--kubeconfig", tmp_path / "absent", *flags)
    assert (result.code, want in result.err, is_inert(result.err)) == (1, True, True)
