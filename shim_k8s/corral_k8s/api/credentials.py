"""Where the API server is and who we are to it, kept fresh as tokens rotate.

The Kubernetes client libraries are not used for this: they load hundreds of generated models or a
second HTTP stack, and hand inline keys to OpenSSL through named temporary files.
"""

import asyncio
import ipaddress
import logging
import math
import os
import ssl
import time
import urllib.request
from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace
from yarl import URL

from corral_k8s.api.errors import CredentialsError
from corral_k8s.api.kubeconfig import Cluster, Exec, User, read_file, read_kubeconfig, read_pem
from corral_k8s.api.plugin import run_plugin
from corral_k8s.api.tls import tls_context

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
REREAD_FILES_S = 60.0
RENEW_EARLY_S = 10.0
RENEW_AT_MOST_EVERY_S = 1.0

log = logging.getLogger(__name__)


@dataclass(slots=True, repr=False)
class Identity:
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    good_until: float  # On the monotonic clock.


class Credentials:
    """If `attended`, a person waits for one answer, and can sign in when a plugin asks."""

    def __init__(
        self, cluster: Cluster, user: User, namespace: str = "", *, attended: bool = False
    ) -> None:
        if attended:
            user = _with_cached_token(user)
        _refuse_unsupported(cluster, user, attended)
        self._attended = attended
        self.namespace = namespace
        self.server = _parse_server(cluster.server)
        self.server_name = cluster.tls_server_name or None
        self.proxy = _find_proxy(cluster.proxy_url, self.server)
        self.compress = not cluster.disable_compression
        self._cluster = cluster
        self._user = user
        self._pems: tuple[bytes, bytes, bytes] | None = None
        self._tls: ssl.SSLContext
        self._lock = asyncio.Lock()
        self._failure = (-math.inf, "")
        self._identity = self._from_files()
        # As in kubectl, a token or certificate that is spelled out wins over a plugin.
        spelled_out = user.token or user.token_file or user.client_key or user.client_key_data
        self._plugin = None if spelled_out else user.exec
        if self._plugin:
            self._identity.good_until = -math.inf

    async def identity(self) -> Identity:
        """Renews it if it is due, once for all callers. May raise CredentialsError."""
        if time.monotonic() >= self._identity.good_until:
            async with self._lock:
                if time.monotonic() >= self._identity.good_until:
                    await self._renew()
        return self._identity

    def reject(self, identity: Identity) -> None:
        """Note that the server answered 401 to `identity`."""
        identity.good_until = -math.inf

    async def _renew(self) -> None:
        if self._plugin is None:
            try:
                self._identity = self._from_files()
            except CredentialsError as error:
                # A file may be missing or half written for a moment while it is replaced.
                log.warning("keeping the credentials last read: %s", error)
                self._identity.good_until = time.monotonic() + RENEW_EARLY_S
            return
        failed_at, why = self._failure
        if time.monotonic() < failed_at + RENEW_AT_MOST_EVERY_S:
            raise CredentialsError(why)
        try:
            self._identity = await self._from_plugin(self._plugin)
        except CredentialsError as error:
            self._failure = (time.monotonic(), str(error))
            raise

    def _from_files(self) -> Identity:
        user = self._user
        token = user.token
        if user.token_file:
            token = read_file(user.token_file, "token file").decode("utf-8-sig", errors="replace")
            if not token.strip():
                raise CredentialsError(f"the token file {user.token_file!r} is empty")
        return self._build(
            token,
            read_pem(user.client_certificate_data, user.client_certificate, "client-certificate"),
            read_pem(user.client_key_data, user.client_key, "client-key"),
            REREAD_FILES_S,
        )

    async def _from_plugin(self, plugin: Exec) -> Identity:
        grant = await run_plugin(plugin, self._cluster, self._authority(), self._attended)
        life_s = math.inf
        if grant.expiration_timestamp:
            left_s = grant.expiration_timestamp.timestamp() - time.time()
            life_s = max(left_s - RENEW_EARLY_S, RENEW_AT_MOST_EVERY_S)
        certificate, key = grant.client_certificate_data, grant.client_key_data
        return self._build(grant.token, certificate.encode(), key.encode(), life_s)

    def _authority(self) -> bytes:
        data, path = self._cluster.certificate_authority_data, self._cluster.certificate_authority
        return read_pem(data, path, "certificate-authority")

    def _build(self, token: str, certificate: bytes, key: bytes, life_s: float) -> Identity:
        headers = _impersonation(self._user)
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise CredentialsError("the token is not one line of ASCII text")
        if token and self.server.scheme == "https":  # Never in the clear, as in kubectl.
            headers.append(("Authorization", f"Bearer {token}"))
        elif self._user.username and self.server.scheme == "https":  # For a proxy in front.
            pair = f"{self._user.username}:{self._user.password}".encode(errors="replace")
            headers.append(("Authorization", f"Basic {b64encode(pair).decode()}"))
        authority = self._authority()
        # Connections are pooled by context, so it is replaced only when the keys are.
        if (authority, certificate, key) != self._pems:
            verify = not self._cluster.insecure_skip_tls_verify
            self._tls = tls_context(authority, verify, certificate, key)
            self._pems = (authority, certificate, key)
        return Identity(headers, self._tls, time.monotonic() + life_s)


def load_credentials(
    kubeconfig: Path | None, context: str = "", *, attended: bool = False
) -> Credentials:
    """Use the first of: `kubeconfig`, $KUBECONFIG, the pod's service account, ~/.kube/config."""
    if kubeconfig is not None:
        paths = [kubeconfig]
    elif listed := os.environ.get("KUBECONFIG"):
        paths = [Path(path) for path in listed.split(os.pathsep) if os.path.exists(path)]
        if not paths:
            raise CredentialsError(f"no file in $KUBECONFIG exists: {listed!r}")
    elif (host := os.environ.get("KUBERNETES_SERVICE_HOST")) and not (
        attended and os.path.exists(_home_kubeconfig())  # A person's own comes first in kubectl.
    ):
        return _in_cluster(host, os.environ.get("KUBERNETES_SERVICE_PORT", "443"))
    else:
        paths = [_home_kubeconfig()]
        if not os.path.exists(paths[0]):
            raise CredentialsError(
                f"found no cluster: this is not a pod, $KUBECONFIG is not set and {paths[0]} "
                "does not exist; name a kubeconfig with --kubeconfig"
            )
    chosen = read_kubeconfig(paths, context)
    return Credentials(chosen.cluster, chosen.user, chosen.namespace, attended=attended)


def _home_kubeconfig() -> Path:
    return Path(os.path.expanduser("~/.kube/config"))


def _in_cluster(host: str, port: str) -> Credentials:
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = SERVICE_ACCOUNT / "namespace"
    name = read_file(namespace, "namespace file") if os.path.exists(namespace) else b""
    return Credentials(
        Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(SERVICE_ACCOUNT / "token")),
        name.decode(errors="replace").strip(),
    )


def _with_cached_token(user: User) -> User:
    """The one that kubectl has left for an auth-provider. Only kubectl renews it."""
    cache = user.auth_provider.get("config") if isinstance(user.auth_provider, dict) else None
    token = isinstance(cache, dict) and (cache.get("id-token") or cache.get("access-token"))
    return replace(user, token=token, auth_provider=None) if isinstance(token, str) else user


def _refuse_unsupported(cluster: Cluster, user: User, attended: bool) -> None:
    if user.auth_provider:
        raise CredentialsError(
            "the kubeconfig's auth-provider is not supported: use an exec plugin"
        )
    if user.username and not attended:
        raise CredentialsError("Kubernetes accepts no username and password: use a token")
    if user.exec and user.exec.interactive_mode == "Always" and not (attended and os.isatty(0)):
        raise CredentialsError("the credential plugin needs a terminal (interactiveMode: Always)")
    has_authority = cluster.certificate_authority or cluster.certificate_authority_data
    if cluster.insecure_skip_tls_verify and has_authority:
        raise CredentialsError("give insecure-skip-tls-verify or a certificate authority, not both")


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups or ()]
    for key, values in (user.as_user_extra or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if not all(value.isprintable() for _, value in headers):
        raise CredentialsError("the kubeconfig's `as` fields hold a control character")
    return [(name, value) for name, value in headers if value]


def _parse_url(text: str, field: str, default_scheme: str) -> URL:
    try:
        url = URL(text.strip() if "://" in text else f"{default_scheme}://{text.strip()}")
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise CredentialsError(f"{field} must be an http:// or https:// address")


def _parse_server(text: str) -> URL:
    return _parse_url(text, "the cluster's server", "https").with_user(None)


def _find_proxy(configured: str, server: URL) -> URL | None:
    if configured:
        return _parse_url(configured, "the cluster's proxy-url", "http")
    proxies = urllib.request.getproxies()
    if server.scheme not in proxies or _is_exempt(server.host or "", proxies.get("no", "")):
        return None
    return _parse_url(proxies[server.scheme], f"${server.scheme.upper()}_PROXY", "http")


def _is_exempt(host: str, no_proxy: str) -> bool:
    """Loopback is never proxied, and Kubernetes lets $NO_PROXY hold address ranges."""
    for entry in ("127.0.0.0/8", "::1", *no_proxy.split(",")):
        try:
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
        except ValueError:
            continue
    return host == "localhost" or bool(urllib.request.proxy_bypass(host))
