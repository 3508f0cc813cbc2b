"""Who is asking, as the API server vouches, and what RBAC lets them do."""

import logging
import ssl
from typing import NamedTuple
from urllib.parse import unquote

import msgspec
from aiohttp import web

from corral_k8s.api import Client, Informer
from corral_k8s.objects import ConfigMap
from corral_proto.keys import KeyFileError, Keys, trust

log = logging.getLogger(__name__)

_CONFIG_MAP = "extension-apiserver-authentication"
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_LISTS = ("allowed-names", "username-headers", "uid-headers", "group-headers")


class User(NamedTuple):
    """As a SubjectAccessReview names one."""

    user: str
    uid: str
    groups: list[str]
    extra: dict[str, list[str]]


class FrontProxy:
    """The API server as our client. It publishes its authority and headers in a ConfigMap."""

    def __init__(self, client: Client) -> None:
        self._authority = b""
        self._lists: dict[str, list[str]] = {}
        self._context: tuple[Keys, ssl.SSLContext] | None = None
        self.informer = Informer(
            client,
            "/api/v1/namespaces/kube-system/configmaps",
            ConfigMap,
            self._put,
            lambda _: None,  # The API server makes it again.
            field_selector=f"metadata.name={_CONFIG_MAP}",
        )

    def context(self, own: Keys) -> ssl.SSLContext:
        keys = own._replace(authority=self._authority)
        if not self._context or self._context[0] != keys:
            self._context = keys, keys.server_context()
        return self._context[1]

    def user(self, request: web.Request) -> User | None:
        """Headers count only from the holder of the front proxy's certificate."""
        certificate = request.get_extra_info("peercert")
        if not certificate:
            return None
        lists, headers = self._lists, request.headers
        subject = dict(pair for part in certificate["subject"] for pair in part)
        if lists["allowed-names"] and subject.get("commonName") not in lists["allowed-names"]:
            return None
        names, uids, groups = (
            [value for header in lists[key] for value in headers.getall(header, ()) if value]
            for key in _LISTS[1:]
        )
        extra: dict[str, list[str]] = {}
        for prefix in map(str.lower, lists["extra-headers-prefix"]):
            for header, value in headers.items():
                if header.lower().startswith(prefix):
                    extra.setdefault(unquote(header.lower()[len(prefix) :]), []).append(value)
        return User(names[0], "".join(uids[:1]), groups, extra) if names else None

    def _put(self, config_map: ConfigMap) -> None:
        data = config_map.data
        authority = data.get("requestheader-client-ca-file", "").encode()
        try:
            trust(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), authority)
            self._lists = {
                key: msgspec.json.decode(data.get(f"requestheader-{key}") or "[]", type=_Names)
                or []
                for key in (*_LISTS, "extra-headers-prefix")
            }
        except (KeyFileError, msgspec.DecodeError) as error:
            text = "%s names no usable front proxy; is the API server's aggregation layer on? (%s)"
            log.warning(text, _CONFIG_MAP, error)
        else:
            self._authority = authority
            log.info("trusting the API server's front proxy, as %s describes it", _CONFIG_MAP)


_Names = list[str] | None


async def may(client: Client, user: User, **attributes: str) -> bool:
    """`attributes` are the verb, resource, namespace and name."""
    spec = user._asdict() | {"resourceAttributes": {"version": "v1", **attributes}}
    review = await client.request("POST", _REVIEWS, {"spec": spec}, retry=False)
    return msgspec.json.decode(review)["status"].get("allowed") is True
