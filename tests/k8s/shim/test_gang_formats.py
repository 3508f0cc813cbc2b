"""What users write for gangs and times, good and bad."""

import json

import msgspec
import pytest

from corral_k8s import times
from corral_k8s.gangs.kinds import GangSpec, GroupObject, Reach, read_specs
from corral_k8s.gangs.members import Definition
from corral_k8s.gangs.placeholder_pod import new_name
from corral_k8s.gangs.task_groups import Policy, read_policy, read_task_groups, total
from corral_k8s.objects import Pod


def group(**changes):
    return json.dumps([{"name": "w", "minMember": 2, "minResource": {"cpu": "1"}} | changes])


TOTALS = {
    "strings and numbers": (
        group(minResource={"cpu": 0.5, "memory": "1Ki", "example.com/GPU": 1}),
        {"vcore": 1000, "memory": 2048, "example.com/GPU": 2, "pods": 2},
    ),
    "keys in any case, and unknown ones": (
        '[{"NAME": "w", "minmember": 1, "MinResource": {}, "colour": 1, "affinity": null}]',
        {"pods": 1},
    ),
    "vcore is in thousandths": (group(minResource={"vcore": 250}), {"vcore": 500, "pods": 2}),
    "no groups": ("[]", {}),
    "null": ("null", {}),
}


@pytest.mark.parametrize(("text", "want"), TOTALS.values(), ids=list(TOTALS))
def test_task_groups(text, want):
    assert total(read_task_groups(text)) == want


BAD_GROUPS = {
    "not JSON": ("[{", "truncated"),
    "not a list": ("{}", "array"),
    "too deep": ("[" * 100_000, "nested too deeply"),
    "no name": (group(name=""), "needs a name"),
    "no minimum": (group(minMember=None), "minMember"),
    "a minimum of none": (group(minMember=0), "1 or more"),
    "a minimum as text": (group(minMember="2"), "int"),
    "too many": (group(minMember=100_001), "may have 100000 members"),
    "no resources": (group(minResource=None), "minResource"),
    "negative": (group(minResource={"cpu": "-0.1m"}), "negative"),
    "no quantity": (group(minResource={"cpu": "lots"}), "not a quantity"),
    "pods": (group(minResource={"pods": 1}), "may not name pods"),
    "cpu twice": (group(minResource={"cpu": 1, "vcore": 1}), "both cpu and vcore"),
    "past 64 bits": (group(minResource={"memory": "5Ei"}), "total of memory"),
    "tolerations as a map": (group(tolerations={}), "tolerations"),
    "one name twice": (group()[:-1] + "," + group()[1:], "two groups"),
}


@pytest.mark.parametrize(("text", "words"), BAD_GROUPS.values(), ids=list(BAD_GROUPS))
def test_bad_task_groups(text, words):
    with pytest.raises(ValueError, match=words):
        read_task_groups(text)


def test_a_selectors_own_keys_keep_their_case():
    spread = [{"MaxSkew": 1, "labelselector": {"MATCHLABELS": {"Name": "x"}}}]
    placement = read_task_groups(group(topologySpreadConstraints=spread))["w"].placement
    want = [{"maxSkew": 1, "labelSelector": {"matchLabels": {"Name": "x"}}}]
    assert placement == {"topologySpreadConstraints": want}


POLICIES = {
    "": (Policy(), 0),
    "placeholderTimeoutInSeconds=30  gangSchedulingStyle=Hard": (Policy(30, hard=True), 0),
    "placeholderTimeoutInSeconds=0": (Policy(), 0),
    "gangSchedulingStyle=hard": (Policy(), 1),
    "placeholderTimeoutInSeconds=1m a=b=c gangSchedulingStyle=Hard": (Policy(hard=True), 1),
    "placeholderTimeoutInSeconds=-5": (Policy(), 1),
}


@pytest.mark.parametrize("text", POLICIES)
def test_policy_parameters(text):
    warnings = []
    assert (read_policy(Definition("", text, ""), warnings), len(warnings)) == POLICIES[text]


def test_a_placeholders_name_is_a_host_name_whatever_it_is_made_from():
    name = new_name("Ünï/code." * 9, "_" * 40)
    assert name[:-10] == "tg--n--code--n--code--n--code--" + "-" * 22
    assert len(name) == 63


SPECS = {
    "an empty spec is no gang": ({}, GangSpec()),
    "Volcano's default queue is no choice": ({"queue": "default"}, GangSpec()),
    "roles above the minimum are skipped": (
        {"minMember": 2, "minTaskMember": {"a": 2, "b": 1}},
        GangSpec(2),
    ),
    "a quota's spelling": (
        {"minResources": {"requests.cpu": 1, "limits.cpu": 2, "count/pods": 1, "memory": "1500m"}},
        GangSpec(min_resources=(("memory", 2), ("vcore", 1000))),
    ),
    "a tier": (
        {"networkTopology": {"highestTierAllowed": 2}},
        GangSpec(reach=Reach("spec.networkTopology", True, tier=2)),
    ),
    "with no tier, a topology is only a wish": (
        {"networkTopology": {"mode": "hard"}},
        GangSpec(reach=Reach("spec.networkTopology", False, tier=1)),
    ),
    "an unknown mode": (
        {"networkTopology": {"mode": "firm"}},
        GangSpec(fault="has a bad spec.networkTopology: its mode must be hard or soft"),
    ),
    "Kubernetes' own constraint": (
        {"schedulingConstraints": {"topology": [{"key": "rack"}]}},
        GangSpec(reach=Reach("spec.schedulingConstraints", True, "rack")),
    ),
    "a kind of constraint that is yet to come": (
        {"schedulingConstraints": {"dra": []}},
        GangSpec(fault="has a bad spec.schedulingConstraints: Object contains unknown field `dra`"),
    ),
    "subgroups": (
        {"subGroupPolicy": [{"name": "w"}]},
        GangSpec(fault="uses spec.subGroupPolicy, which Corral does not support"),
    ),
    "a negative minimum": (
        {"minMember": -1},
        GangSpec(fault="has a minimum of -1, outside 0 to 100000"),
    ),
    "negative resources": (
        {"minResources": {"cpu": "-1"}},
        GangSpec(fault="has bad minResources: a quantity is negative"),
    ),
}


@pytest.mark.parametrize(("spec", "want"), SPECS.values(), ids=list(SPECS))
def test_pod_group_specs(spec, want):
    assert read_specs(msgspec.convert({"spec": spec}, GroupObject)) == {"": want}


@pytest.mark.parametrize(
    ("text", "deadline", "want", "warned"),
    [
        ("1h30m", 0, 5400, 0),
        ("90", 60, 60, 0),
        ("1500ms", 60, 2, 0),
        ("", 2**31, 0, 0),
        ("0", 0, 0, 1),
        ("-5s", 60, 60, 1),
        ("\u0663", 0, 0, 1),
        ("9" * 250, 0, 0, 1),
        ("9" * 5000, 0, 0, 1),
    ],
    ids=lambda value: ascii(value)[:12],
)
def test_run_limits(text, deadline, want, warned):
    metadata, warnings = {"annotations": {times.RUN_LIMIT: text}}, []
    pod = msgspec.convert({"metadata": metadata, "spec": {"activeDeadlineSeconds": deadline}}, Pod)
    assert (times.run_limit_s(pod, warnings), len(warnings)) == (want, warned)


def test_maintenance_windows():
    assert times.maintenance_window("2030-01-01t01:00:00.5+01:00") == "1893456000"
    assert times.maintenance_window("2030-01-01T00:00:00Z / 1893456060") == "1893456000-1893456060"


@pytest.mark.parametrize(
    "text",
    ["2030-01-01", "2030-01-01T00:00:00", "2030-13-01T00:00:00Z", "20/10", "10/", "1893456000000"],
)
def test_bad_maintenance_windows(text):
    with pytest.raises(ValueError, match=r"neither|month|does not end|between"):
        times.maintenance_window(text)
