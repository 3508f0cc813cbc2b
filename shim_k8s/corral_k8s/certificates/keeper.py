"""Keeping the Secrets and the webhook configurations' CA bundles current.

Every replica does all of this, with no leader. Each write names the version that it was worked out
from, so of two that race one fails, and then finds nothing left to do.
"""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, NoReturn

import msgspec

from corral_k8s.api import ApiError, Client, Informer, UnreachableError, backoff
from corral_k8s.certificates import issuing
from corral_k8s.certificates.issuing import Pair, Trust
from corral_k8s.objects import Meta, Object

log = logging.getLogger(__name__)

_ROUND_S = 60
_TELL_EVERY = 10
_VERSION = b"1"
_CONFIGURATIONS = tuple(
    f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
    for kind in ("mutating", "validating")
)


class Tokens(NamedTuple):
    """A Secret to fill with a bearer token for each role, and the manager's id."""

    secret: str
    cluster_id: str


class _LaterVersionError(Exception):
    pass


class _Secret(Object, frozen=True):
    metadata: Meta = Meta()
    data: dict[str, bytes] = msgspec.field(default_factory=dict)


class _ClientConfig(Object, frozen=True):
    ca_bundle: bytes = b""


class _Webhook(Object, frozen=True):
    name: str = ""
    client_config: _ClientConfig = _ClientConfig()


class _Configuration(Object, frozen=True):
    metadata: Meta = Meta()
    webhooks: tuple[_Webhook, ...] = ()


_FAULTS = (ApiError, UnreachableError, msgspec.DecodeError, _LaterVersionError)


class Keeper:
    """`name` is that of the authorities' Secret and of the replicas' Service. Each of `others` is
    a Service that gets a Secret with a certificate."""

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        webhooks: str,
        others: Sequence[str] = (),
        tokens: Tokens | None = None,
    ) -> None:
        self.own: Pair | None = None  # Each replica's is different, and is stored nowhere.
        self.ready = asyncio.Event()  # Set once the configurations have been made to trust it.
        self._client = client
        self._namespace = namespace
        self._name = name
        self._alias = ""
        self._webhooks = webhooks
        self._others = {f"{service}-tls": service for service in others}
        self._tokens = tokens
        self._secrets = f"/api/v1/namespaces/{namespace}/secrets"
        self._trust = Trust()
        self._due = asyncio.Event()

    def answer_to(self, service: str) -> None:
        """A second Service's name for its own certificate, or ""."""
        if service != self._alias:
            self._alias = service
            self._due.set()

    async def run(self) -> NoReturn:
        def wake(_: object) -> None:
            self._due.set()

        watched = [(path, self._webhooks) for path in _CONFIGURATIONS]
        watched += [(self._secrets, name) for name in (self._name, *self._others)]
        watched += [(self._secrets, self._tokens.secret)] if self._tokens else []
        failures = 0
        async with asyncio.TaskGroup() as tasks:
            for path, name in watched:
                only = f"metadata.name={name}"
                watch = Informer(self._client, path, _Secret, wake, wake, field_selector=only)
                tasks.create_task(watch.run())
            while True:
                self._due.clear()
                try:
                    await self.bring_up_to_date(datetime.now(UTC))
                except _FAULTS as error:
                    failures += 1
                    raced = isinstance(error, ApiError) and error.status == 409
                    if failures % _TELL_EVERY == (0 if raced else 1):
                        log.warning("could not keep the certificates current: %s", error)
                    await asyncio.sleep(backoff.delay_s(failures, error))
                    continue
                failures = 0
                await asyncio.sleep(backoff.FIRST_S)  # Someone may be undoing each of our writes.
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ROUND_S):
                        await self._due.wait()

    async def bring_up_to_date(self, now: datetime) -> None:
        # Read before the authorities, so that no older bundle can be written over a newer one.
        paths = [f"{path}/{self._webhooks}" for path in _CONFIGURATIONS]
        configurations = {path: await self._client.get(path, _Configuration) for path in paths}
        others = {name: await self._secret(name) for name in self._others}
        self._trust = trust = await self._renew(now)
        bundle = issuing.certificates_pem(trust.trusted)
        for path, configuration in configurations.items():
            if configuration:
                await self._publish(path, configuration, bundle)
        hosts = issuing.host_names(self._name, self._namespace)
        hosts += issuing.host_names(self._alias, self._namespace) if self._alias else ()
        self.own = issuing.current(self.own, hosts, trust, now)
        self.ready.set()
        for name, secret in others.items():
            held = issuing.read(secret.data.get("tls.crt", b""), secret.data.get("tls.key", b""))
            hosts = issuing.host_names(self._others[name], self._namespace)
            pair = issuing.current(next(iter(held.signers), None), hosts, trust, now)
            certificate = issuing.certificates_pem([pair.certificate])
            data = {"tls.crt": certificate, "tls.key": issuing.keys_pem([pair]), "ca.crt": bundle}
            await self._store(secret, data)
        # People hold copies of these, so they are made only once.
        if self._tokens and not (secret := await self._secret(self._tokens.secret)).data:
            await self._store(secret, _new_tokens(self._tokens.cluster_id))

    async def _renew(self, now: datetime) -> Trust:
        secret = await self._secret(self._name)
        if secret.data.get("version", _VERSION).strip() != _VERSION:
            raise _LaterVersionError(f"Secret {self._name} is of another version of Corral")
        stored = issuing.read(secret.data.get("ca.crt", b""), secret.data.get("ca.key", b""))
        trust = issuing.renewed(stored, self._trust.trusted, now)
        bundle, keys = issuing.certificates_pem(trust.trusted), issuing.keys_pem(trust.signers)
        await self._store(secret, {"version": _VERSION, "ca.crt": bundle, "ca.key": keys})
        return trust

    async def _publish(self, path: str, configuration: _Configuration, bundle: bytes) -> None:
        webhooks = configuration.webhooks
        if any(each.client_config.ca_bundle != bundle for each in webhooks):
            hooks = [{"name": each.name, "clientConfig": {"caBundle": bundle}} for each in webhooks]
            await self._patch(path, configuration.metadata, {"webhooks": hooks})
            log.info("wrote the CA bundle into %s", path.split("/", 4)[-1])

    async def _store(self, secret: _Secret, data: dict[str, bytes]) -> None:
        if not data.items() <= secret.data.items():
            name = secret.metadata.name
            await self._patch(f"{self._secrets}/{name}", secret.metadata, {"data": data})
            log.info("wrote certificates into Secret %s", name)

    async def _patch(self, path: str, read: Meta, fields: dict[str, object]) -> None:
        await self._client.request(
            "PATCH",
            path,
            {"metadata": {"resourceVersion": read.resource_version}, **fields},
            content_type="application/strategic-merge-patch+json",
            retry=False,
        )

    async def _secret(self, name: str) -> _Secret:
        """Applying an empty one harms none that exists, and needs no right to other Secrets."""
        path = f"{self._secrets}/{name}"
        return await self._client.get(path, _Secret) or msgspec.json.decode(
            await self._client.request(
                "PATCH",
                path,
                {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}},
                content_type="application/apply-patch+yaml",
                params={"fieldManager": "corral"},
                retry=False,
            ),
            type=_Secret,
        )


def _new_tokens(cluster_id: str) -> dict[str, bytes]:
    made = {role: secrets.token_urlsafe(32) for role in ("reader", "operator", "manager")}
    lines = "\n".join(f"{token} {role}" for role, token in made.items())
    made["tokens"] = f"{lines} {cluster_id}\n"  # The manager's is the last.
    return {key: text.encode() for key, text in made.items()}
