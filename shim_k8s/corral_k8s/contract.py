"""What YuniKorn's labels and annotations mean."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgspec

from corral_k8s.objects import Meta, Pod, Quantity
from corral_k8s.quantities import to_resources
from corral_k8s.times import unix_s
from corral_proto.json_text import decode

PREFIX = "yunikorn.apache.org/"
APP_ID = PREFIX + "app-id"
QUEUE = PREFIX + "queue"
USER_INFO = PREFIX + "user.info"
ALLOW_PREEMPTION = PREFIX + "allow-preemption"
# Ends the id under which a rejected application's running pods are booked.
RECOVERED_SUFFIX = "@recovered"

NOBODY = "nobody"
# The core's limits. Past them it could not even book a pod that is running already.
MAX_NAME_CHARS = 1024
MAX_GROUPS = 10_000

_GENERATED_ID_CHARS = 63
_UNIQUE_SUFFIX = "-uniqueautogen"
# In order of precedence: where to look, and for which key.
_ID_SOURCES = (
    ("label", APP_ID),
    ("annotation", APP_ID),
    ("label", "applicationId"),
    ("label", "spark-app-selector"),
)
_QUEUE_SOURCES = (("label", QUEUE), ("annotation", QUEUE), ("label", "queue"))


class Identity(NamedTuple):
    """The application that a pod belongs to, as that pod describes it."""

    app_id: str
    queue: str
    user: str
    groups: tuple[str, ...]
    namespace: str
    pull_secrets: str
    created_s: int

    @property
    def applicant(self) -> tuple[str, str, tuple[str, ...], str]:
        """What the core accepts or rejects an application by."""
        return self.queue, self.user, self.groups, self.namespace


class _UserInfo(msgspec.Struct):
    user: str | None = None
    groups: tuple[str, ...] | None = None


def identify(pod: Pod, unique_ids: bool, warnings: list[str]) -> Identity:
    """Whatever cannot be used is left out, and explained in `warnings`."""
    meta = pod.metadata
    app_id = _first(meta, _ID_SOURCES, "application id", warnings)
    if app_id.endswith(RECOVERED_SUFFIX):
        warnings.append(f"the application id is ignored: the ending {RECOVERED_SUFFIX} is reserved")
        app_id = ""
    if not app_id:
        app_id = generated_id(meta.namespace, unique_ids)
    if app_id.endswith(_UNIQUE_SUFFIX):
        app_id = f"{app_id.removesuffix(_UNIQUE_SUFFIX)}-{meta.uid}"
    if meta.annotations.get(ALLOW_PREEMPTION, "") not in ("", "true", "false"):
        warnings.append(f"annotation {ALLOW_PREEMPTION} is ignored: it must be true or false")
    return Identity(
        app_id,
        _first(meta, _QUEUE_SOURCES, "queue", warnings),
        *_user(meta.annotations.get(USER_INFO, ""), warnings),
        meta.namespace,
        ",".join([secret.name for secret in pod.spec.image_pull_secrets]),
        unix_s(meta.creation_timestamp),
    )


def generated_id(namespace: str, unique: bool) -> str:
    if unique:
        return namespace[:26] + _UNIQUE_SUFFIX
    return f"yunikorn-{namespace}-autogen"[:_GENERATED_ID_CHARS]


def id_named(meta: Meta) -> str:
    return _first(meta, _ID_SOURCES, "application id", [])


def may_be_victim(pod: Pod) -> bool | None:
    """None leaves it to the pod's PriorityClass."""
    value = pod.metadata.annotations.get(ALLOW_PREEMPTION)
    return value == "true" if value in ("true", "false") else None


def queue_named(meta: Meta) -> str:
    return _first(meta, _QUEUE_SOURCES, "queue", [])


def overruled(own: Identity, app: Identity) -> list[str]:
    """Warnings about what a pod names and does not get, as its application has another."""
    return [
        f"the pod's {what} {named!r} is ignored: application {app.app_id} was created with "
        + (f"{what} {used!r}" if used else f"no {what}")
        for what, named, used, absent in (
            ("queue", own.queue, app.queue, ""),
            ("user", own.user, app.user, NOBODY),
        )
        if named not in (used, absent)
    ]


def application_tags(
    identity: Identity, namespace_annotations: Mapping[str, str], warnings: list[str]
) -> dict[str, str]:
    tags = {
        "namespace": identity.namespace,
        "imagePullSecrets": identity.pull_secrets,
        PREFIX + "creationTime": str(identity.created_s),
    }
    for key, (tag, read) in _NAMESPACE_TAGS.items():
        if text := namespace_annotations.get(PREFIX + key):
            try:
                tags[tag] = read(text)
            except ValueError as error:
                warnings.append(_ignored(PREFIX + key, identity.namespace, error))
    if not namespace_annotations.get(PREFIX + "namespace.quota"):
        tags["namespace.resourcequota"] = _old_quota(identity, namespace_annotations, warnings)
    return {tag: value for tag, value in tags.items() if value}


def _first(meta: Meta, sources: tuple[tuple[str, str], ...], what: str, warnings: list[str]) -> str:
    labels, annotations = meta.labels, meta.annotations
    chosen = source = ""
    for kind, key in sources:
        value = (labels if kind == "label" else annotations).get(key)
        if not value or value == chosen:
            continue
        # The unique suffix grows when the UID takes its place.
        if len(value) + len(meta.uid) > MAX_NAME_CHARS:
            warnings.append(f"{kind} {key} is ignored: {len(value)} characters are too many")
        elif chosen:
            warnings.append(
                f"{kind} {key} is ignored: it gives the {what} as {value!r}, "
                f"and {source} gives {chosen!r}"
            )
        else:
            chosen, source = value, f"{kind} {key}"
    return chosen


def read_user(text: str) -> tuple[str, tuple[str, ...]]:
    """The name and groups in a user.info. Raises ValueError."""
    info = decode(text, _UserInfo)
    groups = info.groups or ()
    if not info.user:
        raise ValueError("it names no user")
    if max(map(len, (info.user, *groups))) > MAX_NAME_CHARS or len(groups) > MAX_GROUPS:
        limits = f"{MAX_NAME_CHARS} characters a name and {MAX_GROUPS} groups"
        raise ValueError(f"the limits are {limits}")
    return info.user, groups


def _user(text: str, warnings: list[str]) -> tuple[str, tuple[str, ...]]:
    try:
        return read_user(text) if text else (NOBODY, ())
    except ValueError as error:
        warnings.append(f"annotation {USER_INFO} is ignored, so the user is {NOBODY}: {error}")
        return NOBODY, ()


def _ignored(key: str, namespace: str, cause: Exception) -> str:
    return f"annotation {key} of namespace {namespace} is ignored: {cause}"


def amounts_of(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    """Raises ValueError."""
    amounts = to_resources(quantities)
    if any(amount < 0 for amount in amounts.values()):
        raise ValueError("a quantity is negative")
    return amounts


def _resource_tag(amounts: Mapping[str, int]) -> str:
    if not any(amounts.values()):
        return ""
    resources = {name: {"value": amount} for name, amount in amounts.items()}
    return msgspec.json.encode({"resources": resources}).decode()


def _resource_map(text: str) -> str:
    return _resource_tag(amounts_of(decode(text, dict[str, Quantity])))


def _count(text: str) -> str:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise ValueError("it must be a whole number, 0 or more")
    return text


def _old_quota(identity: Identity, annotations: Mapping[str, str], warnings: list[str]) -> str:
    amounts: dict[str, int] = {}
    for resource in ("cpu", "memory"):
        key = f"{PREFIX}namespace.max.{resource}"
        if text := annotations.get(key):
            try:
                amounts |= amounts_of({resource: text})
            except ValueError as error:
                warnings.append(_ignored(key, identity.namespace, error))
    return _resource_tag(amounts)


_NAMESPACE_TAGS: dict[str, tuple[str, Callable[[str], str]]] = {
    "namespace.quota": ("namespace.resourcequota", _resource_map),
    "namespace.guaranteed": ("namespace.resourceguaranteed", _resource_map),
    "namespace.maxApps": ("namespace.resourcemaxapps", _count),
    "parentqueue": ("namespace.parentqueue", str),
}
