"""Reading labels, annotations and ConfigMaps."""

import gzip
import json

import pytest

from corral_k8s.contract import PREFIX as Y
from corral_k8s.contract import application_tags, identify
from corral_k8s.objects import ConfigMap, Meta, Pod
from corral_k8s.settings import (
    MAX_UNPACKED_BYTES,
    BadConfigError,
    Settings,
    overlay,
    read_settings,
)


def read(labels=None, annotations=None, namespace="team", unique=False):
    meta = Meta("p", namespace, "UID", labels=labels or {}, annotations=annotations or {})
    warnings = []
    return identify(Pod(meta), unique, warnings), warnings


IDS = {
    "generated": ({}, "yunikorn-team-autogen", 0),
    "generated and cut": ({"namespace": "n" * 63}, "yunikorn-" + "n" * 54, 0),
    "generated for each pod": ({"namespace": "n" * 63, "unique": True}, "n" * 26 + "-UID", 0),
    "the unique suffix": ({"labels": {"applicationId": "a-uniqueautogen"}}, "a-UID", 0),
    "empty is absent": ({"labels": {Y + "app-id": "", "spark-app-selector": "s"}}, "s", 0),
    "label first": ({"labels": {Y + "app-id": "l"}, "annotations": {Y + "app-id": "a"}}, "l", 1),
    "then the annotation": (
        {"labels": {"applicationId": "old"}, "annotations": {Y + "app-id": "a"}},
        "a",
        1,
    ),
    "sources that agree": ({"labels": {Y + "app-id": "a", "applicationId": "a"}}, "a", 0),
    "too long": ({"annotations": {Y + "app-id": "x" * 2000}}, "yunikorn-team-autogen", 1),
}


@pytest.mark.parametrize(("given", "want", "warned"), IDS.values(), ids=list(IDS))
def test_application_id(given, want, warned):
    identity, warnings = read(**given)
    assert (identity.app_id, len(warnings)) == (want, warned)


def test_queue_sources_in_order():
    identity, warnings = read({"queue": "root.c"}, {Y + "queue": "root.b"})
    assert identity.queue == "root.b"
    assert "'root.c'" in warnings[0]
    assert read({Y + "queue": "root.a"}, {Y + "queue": "root.b"})[0].queue == "root.a"


USERS = {
    "with groups": ('{"user": "u", "groups": ["g"]}', ("u", ("g",)), ""),
    "null groups": ('{"user": "u", "groups": null}', ("u", ()), ""),
    "no user": ('{"groups": ["g"]}', ("nobody", ()), "names no user"),
    "not JSON": ("user=u", ("nobody", ()), "malformed"),
    "the wrong type": ('{"user": 7}', ("nobody", ()), "$.user"),
    "very deep": ('{"x":' + "[" * 100_000, ("nobody", ()), "is ignored"),
    "very long": (json.dumps({"user": "u" * 2000}), ("nobody", ()), "limits"),
}


@pytest.mark.parametrize(("text", "want", "warning"), USERS.values(), ids=list(USERS))
def test_user(text, want, warning):
    identity, warnings = read(annotations={Y + "user.info": text})
    assert (identity.user, identity.groups) == want
    assert [warning in each for each in warnings] == [True] * bool(warning)


CPUS = '{"resources":{"vcore":{"value":1500}}}'
TAGS = {
    "quota": ({"namespace.quota": '{"cpu": "1500m"}'}, {"resourcequota": CPUS}, 0),
    "a bare number": ({"namespace.guaranteed": '{"cpu": 1.5}'}, {"resourceguaranteed": CPUS}, 0),
    "the old spelling": ({"namespace.max.cpu": "1.5"}, {"resourcequota": CPUS}, 0),
    "the new one wins": (
        {"namespace.quota": '{"cpu": "1.5"}', "namespace.max.memory": "1Gi"},
        {"resourcequota": CPUS},
        0,
    ),
    "all zero": ({"namespace.quota": '{"cpu": "0"}'}, {}, 0),
    "count and parent": (
        {"namespace.maxApps": "3", "parentqueue": "root.x"},
        {"resourcemaxapps": "3", "parentqueue": "root.x"},
        0,
    ),
    "each mistake is named": (
        {"namespace.maxApps": "-1", "namespace.guaranteed": '{"cpu": "-1"}'}
        | {"namespace.max.cpu": "lots"},
        {},
        3,
    ),
}


@pytest.mark.parametrize(("annotations", "want", "warned"), TAGS.values(), ids=list(TAGS))
def test_namespace_tags(annotations, want, warned):
    warnings = []
    tags = application_tags(read()[0], {Y + k: v for k, v in annotations.items()}, warnings)
    always = {"namespace": "team", Y + "creationTime": "0"}
    assert tags == always | {f"namespace.{key}": value for key, value in want.items()}
    assert len(warnings) == warned


def packed(data):
    return ConfigMap(Meta("yunikorn-configs"), {"q.yaml": "plain"}, {"q.yaml.gz": data})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_later_map_and_the_packed_key_win(encoding):
    defaults = ConfigMap(data={"q.yaml": "default", "other": "kept"})
    merged = overlay([defaults, packed(gzip.compress("é: 1".encode(encoding)))])
    assert merged == {"q.yaml": "é: 1", "other": "kept"}


BAD_PACKING = {
    "not gzip": (b"partitions: []", "not valid gzip"),
    "cut short": (gzip.compress(b"partitions: []")[:-6], "not valid gzip"),
    "too large": (gzip.compress(bytes(MAX_UNPACKED_BYTES + 1), 1), "limit of 16 MiB"),
    "not text": (gzip.compress(b"\xe9"), "neither UTF-8"),
}


@pytest.mark.parametrize(("data", "want"), BAD_PACKING.values(), ids=list(BAD_PACKING))
def test_bad_packing_names_the_key(data, want):
    with pytest.raises(BadConfigError, match=rf"q\.yaml\.gz in yunikorn-configs.*{want}"):
        overlay([packed(data)])


SETTINGS = {
    "a Go duration": ("volumeBindTimeout", "1m30s", Settings(volume_bind_timeout_s=90), 0),
    "milliseconds": ("volumeBindTimeout", "500ms\n", Settings(volume_bind_timeout_s=0.5), 0),
    "no unit": ("volumeBindTimeout", "90", Settings(), 1),
    "any letter case": ("enableConfigHotRefresh", "False", Settings(hot_refresh=False), 0),
    "not a flag": ("disableGangScheduling", "yes", Settings(), 1),
    "an unknown key": ("schedulingInterval", "1s", Settings(), 0),
}


@pytest.mark.parametrize(("key", "text", "want", "warned"), SETTINGS.values(), ids=list(SETTINGS))
def test_settings(key, text, want, warned):
    warnings = []
    assert read_settings({f"service.{key}": text}, warnings) == want
    assert len(warnings) == warned
