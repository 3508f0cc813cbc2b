import gzip

import pytest

from corral.kube import config_fault
from corral_k8s.admission.config_maps import judge
from corral_k8s.objects import ConfigMap, Meta
from tests.k8s.admission.builders import ACCESS, FILTERING, table

GOOD = "partitions: [{name: default, queues: [{name: root}]}]"
BAD = "partitions: [{name: default, queues: [{name: root, submitACL: '*'}]}]"
CAUSE = "queues.yaml:1: unknown key 'submitACL'"


def made(name):
    def config_map(data=None, queues=None, packed=None):
        data = (data or {}) | ({"queues.yaml": queues} if queues else {})
        packed = gzip.compress(packed.encode()) if isinstance(packed, str) else packed
        return ConfigMap(Meta(name), data, {"queues.yaml.gz": packed} if packed else {})

    return config_map


defaults, configs = made("yunikorn-defaults"), made("yunikorn-configs")
OTHER_GROUP = {"service.policyGroup": "other"}
# The new one, those that are stored, and words of the refusal or a list of those of each warning.
CASES = {
    "good": (configs(queues=GOOD), [], []),
    "empty": (configs(), [configs(queues=GOOD)], []),
    "bad": (configs(queues=BAD), [configs(queues=GOOD)], CAUSE),
    "no default partition": (configs(queues=GOOD.replace("default", "x")), [], "named default"),
    "compressed": (configs(queues=GOOD, packed=BAD), [], CAUSE),
    "compressed wins": (configs(queues=BAD, packed=GOOD), [], []),
    "not gzip": (configs(packed=b"text"), [], "is not valid gzip"),
    "bad defaults": (defaults(queues=BAD), [configs()], CAUSE),
    "overlaid defaults": (defaults(queues=BAD), [configs(packed=GOOD)], []),
    "uncovered defaults": (configs(), [defaults(packed=BAD), configs(queues=GOOD)], CAUSE),
    "a group from the other": (
        configs({"other.yaml": BAD}),
        [defaults(OTHER_GROUP)],
        "other.yaml:1",
    ),
    "the other's fault": (defaults(), [configs(queues=BAD)], ["still invalid"]),
    "a repair": (configs(queues=GOOD), [configs(queues=BAD)], []),
    "a misnamed key": (configs({"queues.yml": BAD}), [], ["'queues.yml' is ignored"]),
    "a scheduler's setting": (configs({"service.volumeBindTimeout": "x"}), [], ["is ignored"]),
    "a bad pattern": (
        configs({FILTERING + "bypassNamespaces": "^a,("}),
        [],
        "'(' is not a regular",
    ),
    "costly patterns": (configs({ACCESS + "systemUsers": "^a{999}," * 300}), [], "steps"),
    "many patterns": (configs({ACCESS + "systemUsers": "a," * 1001}), [], "1,000 patterns"),
    "a bad flag": (configs({ACCESS + "trustControllers": "no"}), [], "neither true nor false"),
    "a bad Service": (configs({"admissionController.webHook.amServiceName": "A"}), [], "Service"),
    "loose trust": (configs({ACCESS + "externalUsers": "^a$,admin"}), [], ["contains 'admin'"]),
    "a misspelt setting": (configs({ACCESS + "bypassauth": "true"}), [], ["no such setting"]),
}


@pytest.mark.parametrize(("new", "stored", "want"), **table(CASES))
def test_a_change(new, stored, want):
    verdict = judge(new, {each.metadata.name: each for each in stored}, config_fault)
    if isinstance(want, str):
        assert want in verdict.refusal
    else:
        assert not verdict.refusal
        assert all(words in text for words, text in zip(want, verdict.warnings, strict=True))
