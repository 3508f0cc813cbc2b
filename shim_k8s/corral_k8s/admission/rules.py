"""The webhook's keys in the ConfigMaps."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import re2

from corral_k8s.admission.review import Caller
from corral_k8s.contract import PREFIX
from corral_k8s.settings import BadConfigError, read_settings
from corral_k8s.typed_text import trimmed, truth

ENABLE = PREFIX + "namespace.enableYuniKorn"
GENERATE_IDS = PREFIX + "namespace.generateAppId"
MAX_PATTERNS = 1000
MAX_PATTERN_STEPS = 200_000

_FAMILY = "admissionController."
# Every controller has this name, unless each is given a service account.
_CONTROLLER_MANAGER = "system:kube-controller-manager"
_SEPARATOR = re.compile(r"\n|,(?![0-9]*\})")  # Not the comma of {1,3}.
_SERVICE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class Patterns(NamedTuple):
    texts: tuple[str, ...] = ()
    compiled: tuple[Any, ...] = ()

    def match(self, name: str) -> bool:
        return any(each.search(name) for each in self.compiled)


def _patterns(text: str) -> Patterns:
    """RE2, as in Go, so that no name can make a match slow."""
    texts = tuple(filter(None, map(str.strip, _SEPARATOR.split(text))))
    if len(texts) > MAX_PATTERNS:
        raise ValueError(f"it may have {MAX_PATTERNS:,} patterns, not {len(texts):,}")
    options, compiled, steps = re2.Options(), [], 0
    options.log_errors, options.never_capture = False, True
    for each in texts:
        try:
            compiled.append(re2.compile(each, options))
        except re2.error as error:
            why = error.args[0].decode(errors="replace").partition(":")[0]
            raise ValueError(f"{each[:80]!r} is not a regular expression: {why}") from None
        if (steps := steps + compiled[-1].programsize) > MAX_PATTERN_STEPS:
            raise ValueError(f"its patterns compile to more than {MAX_PATTERN_STEPS:,} steps")
    return Patterns(texts, tuple(compiled))


class Rules(NamedTuple):
    process: Patterns = Patterns()
    bypass: Patterns = _patterns("^kube-system$")
    label: Patterns = Patterns()
    no_label: Patterns = Patterns()
    bypass_auth: bool = False
    trust_controllers: bool = True
    system_users: Patterns = _patterns("^system:serviceaccount:kube-system:")
    external_users: Patterns = Patterns()
    external_groups: Patterns = Patterns()
    service: str = ""
    # These are the scheduler's too.
    unique_app_ids: bool = False
    disable_gangs: bool = False
    hot_refresh: bool = True

    def processes(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return _chosen(namespace, annotations.get(ENABLE), self.process, self.bypass)

    def labels(self, namespace: str, annotations: Mapping[str, str]) -> bool:
        return _chosen(namespace, annotations.get(GENERATE_IDS), self.label, self.no_label)

    def is_controller(self, caller: Caller) -> bool:
        return caller.username == _CONTROLLER_MANAGER or self.system_users.match(caller.username)

    def may_speak_for_others(self, caller: Caller) -> bool:
        return (
            (self.trust_controllers and self.is_controller(caller))
            or self.external_users.match(caller.username)
            or any(map(self.external_groups.match, caller.groups))
        )


# Until there is a config that can be read, it is not known which namespaces are ours.
CAUTIOUS = Rules(bypass=_patterns("^"))


def read_rules(keys: Mapping[str, str], warnings: list[str]) -> Rules:
    """Raises BadConfigError. A default in a bad value's place could route or trust too much."""
    values: dict[str, Any] = {}
    for key, (field, read) in _KEYS.items():
        if text := trimmed(keys.get(_FAMILY + key, "")):
            try:
                values[field] = value = read(text)
            except ValueError as error:
                raise BadConfigError(f"{_FAMILY}{key}: {error}") from None
            if key.startswith("accessControl.") and isinstance(value, Patterns):
                warnings += [
                    f"{_FAMILY}{key} trusts every name that contains {each[:80]!r}: use ^ and $"
                    for each in value.texts
                    if not each.startswith("^")
                ]
    warnings += [
        f"key {key!r} is ignored: there is no such setting"
        for key in keys
        if key.lower().startswith(_FAMILY.lower())
        and key.removeprefix(_FAMILY) not in (*_KEYS, *_OTHER_KEYS)
    ]
    shared = read_settings(keys, [])
    return Rules(
        **values,
        unique_app_ids=shared.unique_app_ids,
        disable_gangs=shared.disable_gangs,
        hot_refresh=shared.hot_refresh,
    )


def _chosen(namespace: str, annotation: str | None, wanted: Patterns, unwanted: Patterns) -> bool:
    if annotation:
        return trimmed(annotation).lower() == "true"
    return not unwanted.match(namespace) and (not wanted.texts or wanted.match(namespace))


def _flag(text: str) -> bool:
    if (value := truth(text)) is None:
        raise ValueError(f"{text[:80]!r} is neither true nor false")
    return value


def _service(text: str) -> str:
    if not _SERVICE.fullmatch(text):
        raise ValueError(f"{text[:80]!r} is not a Service's name")
    return text


_KEYS: dict[str, tuple[str, Callable[[str], object]]] = {
    "filtering.processNamespaces": ("process", _patterns),
    "filtering.bypassNamespaces": ("bypass", _patterns),
    "filtering.labelNamespaces": ("label", _patterns),
    "filtering.noLabelNamespaces": ("no_label", _patterns),
    "accessControl.bypassAuth": ("bypass_auth", _flag),
    "accessControl.trustControllers": ("trust_controllers", _flag),
    "accessControl.systemUsers": ("system_users", _patterns),
    "accessControl.externalUsers": ("external_users", _patterns),
    "accessControl.externalGroups": ("external_groups", _patterns),
    "webHook.amServiceName": ("service", _service),
}
# The second has no use, as the config is checked here.
_OTHER_KEYS = ("filtering.generateUniqueAppId", "webHook.schedulerServiceAddress")
