"""What becomes of pods and workloads."""

import json

import pytest

from corral_k8s.contract import identify
from corral_k8s.objects import Meta, Pod
from tests.k8s.admission.builders import (
    ACCESS,
    APIS,
    CONTROLLER,
    FILTERING,
    PLACEHOLDER,
    USER,
    Y,
    claim,
    pod,
    pod_of,
    submit,
    table,
    user_of,
    workload,
)


def keys(family, **values):
    return {"keys": {family + key: value for key, value in values.items()}}


def marked(key, value):
    return {"on_namespace": {f"{Y}namespace.{key}": value}}


SYSTEM, HOME = {"namespace": "kube-system"}, {"namespace": "corral"}
MIRROR = pod(annotations={"kubernetes.io/config.mirror": "x"})
# The scheduler's name afterwards, or None if the pod is left exactly as it was.
ROUTING = {
    "any pod": (pod(schedulerName="default-scheduler"), {}, "corral"),
    "another scheduler's": (pod(schedulerName="volcano"), {}, "corral"),
    "our second name stays": (pod(schedulerName="yunikorn"), {}, "yunikorn"),
    "kube-system": (pod(), SYSTEM, None),
    "an empty list is absent": (pod(), SYSTEM | keys(FILTERING, bypassNamespaces=" "), None),
    "a list replaces it": (pod(), SYSTEM | keys(FILTERING, bypassNamespaces="^x"), "corral"),
    "not listed": (pod(), keys(FILTERING, processNamespaces="^a$,^b$"), None),
    "unanchored": (pod(), keys(FILTERING, processNamespaces="^a$, ea ,"), "corral"),
    "a pattern a line": (pod(), keys(FILTERING, processNamespaces="\ufeffa$\r\n^te\r\n"), "corral"),
    "a comma in a count": (pod(), keys(FILTERING, processNamespaces="^[a-z]{2,4}$"), "corral"),
    "bypass wins": (pod(), keys(FILTERING, processNamespaces="t", bypassNamespaces="t"), None),
    "a namespace opts in": (pod(), SYSTEM | marked("enableYuniKorn", "true"), "corral"),
    "anything else opts out": (pod(), marked("enableYuniKorn", "yes"), None),
    "our own": (pod({"app.kubernetes.io/name": "corral"}), HOME, None),
    "YuniKorn's own": (pod({"app": "yunikorn"}), HOME, None),
    "that label elsewhere": (pod({"app": "yunikorn"}), {}, "corral"),
    "a neighbour of ours": (pod(), HOME, "corral"),
    "a static pod's mirror": (MIRROR, {"by": "system:node:n1"}, None),
    "a user's mirror": (MIRROR, {}, "corral"),
    "a placeholder": (pod(annotations={PLACEHOLDER: "true"}, schedulerName="corral"), {}, None),
    "a placeholder's mark alone": (pod(annotations={PLACEHOLDER: "true"}), {}, "corral"),
    "no routing": (pod(schedulerName="volcano"), {"routing": False}, None),
    "no routing, and ours": (pod(schedulerName="corral"), {"routing": False}, "corral"),
    "an update": (pod({"a": "b"}), {"old": pod()}, None),
}


@pytest.mark.parametrize(("item", "how", "want"), **table(ROUTING))
def test_routing(item, how, want):
    stored, _ = submit(item, **how)
    if want is None:
        assert stored == item
    else:
        assert (stored["spec"]["schedulerName"], user_of(stored)) == (want, "alice")


def both(app_id):
    return {Y + "app-id": app_id, "applicationId": app_id}


SHARED = both("yunikorn-team-autogen")
UNIQUE = keys(FILTERING, generateUniqueAppId="true")
ADDED_LABELS = {
    "an id, and no queue": (pod(), {}, SHARED),
    "a unique id": (pod({"a": "b"}), UNIQUE, both("team-uniqueautogen")),
    "copies": (
        pod({Y + "app-id": "a", Y + "queue": "q"}),
        {},
        {"applicationId": "a", "queue": "q"},
    ),
    "a selector may need the old": (pod({Y + "queue": "q", "queue": "mail"}), {}, SHARED),
    "an id in an annotation": (pod(annotations={Y + "app-id": "a"}), {}, {}),
    "Spark's id": (pod({"spark-app-selector": "a"}), {}, {}),
    "an id that no label can hold": (pod(), {"namespace": "n" * 53}, {}),
    "not listed": (pod(), keys(FILTERING, labelNamespaces="^a"), {}),
    "noLabel wins": (pod(), keys(FILTERING, labelNamespaces="t", noLabelNamespaces="t"), {}),
    "a namespace opts out": (pod(), marked("generateAppId", "false"), {}),
    "or in": (
        pod(),
        keys(FILTERING, noLabelNamespaces="t") | marked("generateAppId", "true"),
        SHARED,
    ),
}


@pytest.mark.parametrize(("item", "how", "want"), **table(ADDED_LABELS))
def test_labels(item, how, want):
    stored, _ = submit(item, **how)
    assert stored["metadata"].get("labels", {}) == item["metadata"].get("labels", {}) | want


@pytest.mark.parametrize("unique", [False, True])
@pytest.mark.parametrize("length", [1, 27, 54, 63])
def test_a_generated_id_is_the_one_that_the_scheduler_would_give(length, unique):
    namespace, uid = "n" * length, "u" * 36
    stored, _ = submit(pod(), namespace=namespace, **(UNIQUE if unique else {}))
    labelled = Meta(namespace=namespace, uid=uid, labels=stored["metadata"]["labels"])
    bare = Meta(namespace=namespace, uid=uid)
    assert identify(Pod(labelled), False, []).app_id == identify(Pod(bare), unique, []).app_id


@pytest.mark.parametrize(
    ("rank", "own", "want"),
    [("precious", "", "false"), ("precious", "true", "true"), ("plain", "", "")],
)
def test_a_priority_class_protects_its_pods(rank, own, want):
    stored, _ = submit(pod(annotations={Y + "allow-preemption": own}, priorityClassName=rank))
    assert stored["metadata"]["annotations"][Y + "allow-preemption"] == want


FORGED = "alice may not set annotation"
BOBS = pod(user="bob")
# The user afterwards, or words of the refusal.
CREATED = {
    "the caller": (pod(), {}, "alice"),
    "an empty value is absent": (pod(annotations={USER: ""}), {}, "alice"),
    "no label is read": (pod({USER: "bob", Y + "username": "bob"}), {}, "alice"),
    "her own name": (pod(user="alice"), {}, "alice"),
    "another's": (BOBS, {}, FORGED),
    "in a bypassed namespace": (BOBS, SYSTEM, FORGED),
    "in one without labels": (BOBS, marked("generateAppId", "false"), FORGED),
    "which still names her": (pod(), marked("generateAppId", "false"), "alice"),
    "under our own label": (pod({"app": "yunikorn"}, user="bob"), HOME, FORGED),
    "on a placeholder": (pod({}, {PLACEHOLDER: "true"}, "bob", schedulerName="corral"), {}, FORGED),
    "nobody in a bypassed namespace": (pod(schedulerName="corral"), SYSTEM, None),
    "a controller": (BOBS, {"by": CONTROLLER}, "bob"),
    "all controllers as one": (BOBS, {"by": "system:kube-controller-manager"}, "bob"),
    "a controller of our choice": (BOBS, keys(ACCESS, systemUsers="^al"), "bob"),
    "an external user": (BOBS, keys(ACCESS, externalUsers="^x$,^alice$"), "bob"),
    "an external group": (BOBS, keys(ACCESS, externalGroups="^staff$"), "bob"),
    "other external users": (BOBS, keys(ACCESS, externalUsers="x", externalGroups="x"), FORGED),
    "not JSON": (pod(annotations={USER: "bob"}), keys(ACCESS, externalUsers="."), "is malformed"),
    "no user": (pod(annotations={USER: "{}"}), keys(ACCESS, externalUsers="."), "names no user"),
    "bypassAuth checks nothing": (BOBS, keys(ACCESS, bypassAuth="true"), "bob"),
    "and adds nothing": (pod(), keys(ACCESS, bypassAuth="True"), None),
}


def expect_user(outcome, want):
    if want and " " in want:
        assert isinstance(outcome, str)
        assert want in outcome
    else:
        assert user_of(outcome[0]) == want


@pytest.mark.parametrize(("item", "how", "want"), **table(CREATED))
def test_the_user_of_a_new_pod_or_template(item, how, want):
    for each in item, workload("Deployment", item), workload("CronJob", item):
        expect_user(submit(each, **how), want)


@pytest.mark.parametrize("kind", APIS)
def test_every_kind_of_workload(kind):
    item = workload(kind)
    stored, _ = submit(item)
    pod_of(item)["metadata"]["annotations"] = {USER: claim("alice")}
    assert stored == item
    assert FORGED in submit(workload(kind, BOBS))


def test_without_routing_the_user_of_another_schedulers_pod_is_not_ours_to_judge():
    theirs, ours = (pod(user="bob", schedulerName=name) for name in ("volcano", "corral"))
    assert submit(theirs, routing=False) == (theirs, [])
    assert FORGED in submit(ours, routing=False)
    assert FORGED in submit(workload("Deployment", theirs), routing=False)


def test_a_template_without_metadata():
    item = workload("Job")
    del pod_of(item)["metadata"]
    assert user_of(submit(item)[0]) == "alice"


@pytest.mark.parametrize("groups", [["admins", "staff", "system:authenticated"], []])
def test_groups_can_be_neither_added_nor_shed(groups):
    stored, _ = submit(pod(annotations={USER: claim("alice", groups)}))
    assert stored["metadata"]["annotations"][USER] == claim("alice")


def test_controllers_that_are_not_trusted():
    how = keys(ACCESS, trustControllers="false") | {"by": CONTROLLER}
    assert "may not set" in submit(BOBS, **how)
    for item in workload("ReplicaSet"), workload("ReplicaSet", BOBS):
        assert submit(item, **how) == (item, [])


def deployment(*arguments, **options):
    return workload("Deployment", pod(*arguments, **options))


MOVED, FIXED = "may not change the queue or application id", "cannot be changed"
QUEUE, OTHER = {Y + "queue": "root.secret"}, {"a": "b"}
ON_HOLD = pod(annotations={PLACEHOLDER: "true"}, schedulerName="corral")
UPDATED = {
    "a pod's other labels": (BOBS, pod(OTHER, user="bob"), {}, "bob"),
    "its user": (pod(user="alice"), BOBS, {}, FIXED),
    "in a bypassed namespace": (pod(), BOBS, SYSTEM, FIXED),
    "by a controller": (pod(), BOBS, {"by": CONTROLLER}, FIXED),
    "under bypassAuth": (pod(), BOBS, keys(ACCESS, bypassAuth="true"), FIXED),
    "taken off": (BOBS, pod(), {}, FIXED),
    "a placeholder turns real": (ON_HOLD, pod(schedulerName="corral"), {}, FIXED),
    "her own pod's queue": (pod(user="alice"), pod(QUEUE, user="alice"), {}, "alice"),
    "another's queue": (BOBS, pod(QUEUE, user="bob"), {}, MOVED),
    "another's id": (BOBS, pod({"applicationId": "x"}, user="bob"), {}, MOVED),
    "by one who may": (BOBS, pod(QUEUE, user="bob"), keys(ACCESS, externalUsers="alice"), "bob"),
    "a template keeps its user": (deployment(user="bob"), deployment(OTHER, user="bob"), {}, "bob"),
    "also if it is left out": (deployment(user="bob"), deployment(), {}, "bob"),
    "as a Job's must": (workload("Job", BOBS), workload("Job"), {}, "bob"),
    "it cannot be given away": (deployment(user="alice"), deployment(user="bob"), {}, FORGED),
    "nor where it had none": (deployment(), deployment(user="bob"), SYSTEM, FORGED),
    "it can be taken over": (deployment(user="bob"), deployment(user="alice"), {}, "alice"),
    "who moves it has it": (deployment(user="bob"), deployment(QUEUE, user="bob"), {}, "alice"),
    "a Job is not moved": (workload("Job", BOBS), workload("Job", pod(QUEUE)), {}, MOVED),
    "an old one is not restarted": (deployment(), deployment(), {}, None),
    "until it is anyway": (deployment(), deployment(OTHER), {}, "alice"),
    "an old Job never": (workload("Job"), workload("Job", pod(OTHER)), {}, None),
}


@pytest.mark.parametrize(("old", "new", "how", "want"), **table(UPDATED))
def test_the_user_after_an_update(old, new, how, want):
    expect_user(submit(new, old=old, **how), want)


def gang(text=None, more=None, scheduler="default-scheduler", **fields):
    group = {"name": "w", "minMember": 2, "minResource": {"cpu": "1"}} | fields
    annotations = {Y + "task-groups": text or json.dumps([group]), Y + "task-group-name": "w"}
    return pod(annotations=annotations | (more or {}), schedulerName=scheduler)


def pod_group(api="scheduling.volcano.sh/v1beta1", **spec):
    return {"apiVersion": api, "kind": "PodGroup", "metadata": {"name": "g"}, "spec": spec}


RACK = {"kueue.x-k8s.io/podset-required-topology": "a rack"}
POLICY = {Y + "schedulingPolicyParameters": "gangSchedulingStyle=hard"}
BAD = gang(minMember=0)
# Words of the refusal, or a list with words of each warning.
GANGS = {
    "a good one": (gang(), {}, []),
    "not JSON": (gang("[{"), {}, "task-groups is malformed: Input data was truncated"),
    "no members": (BAD, {}, "in group 'w', minMember must be 1 or more"),
    "a bad quantity": (gang(minResource={"cpu": "two"}), {}, "'two'"),
    "a bad toleration": (gang(tolerations="all"), {}, "tolerations"),
    "too deep": (gang("[" * 100_000), {}, "nested too deeply"),
    "a bad topology": (gang(more=RACK), {}, "must be the key of a node label"),
    "a group's bad topology": (gang(annotations=RACK), {}, "in group 'w', annotation kueue"),
    "a skipped parameter": (gang(more=POLICY), {}, ["'gangSchedulingStyle=hard' is ignored"]),
    "an unknown group": (gang(name="x"), {}, ["'w', which is no task group"]),
    "in a template": (workload("CronJob", BAD), {}, "minMember"),
    "in a changed template": (workload("CronJob", BAD), {"old": workload("CronJob")}, "minMember"),
    "one that is in already": (gang(minMember=0, more=OTHER), {"old": BAD}, []),
    "from a controller": (BAD, {"by": CONTROLLER}, ["minMember"]),
    "another scheduler's": (BAD, SYSTEM, []),
    "ours in a bypassed namespace": (gang("?", scheduler="corral"), SYSTEM, "malformed"),
    "gangs are off": (BAD, keys("service.", disableGangScheduling="true"), []),
    "a good PodGroup": (pod_group(minMember=2, minResources={"cpu": 2}), {}, []),
    "its minimum": (pod_group("scheduling.x-k8s.io/v1alpha1", minMember=-1), {}, "minimum of -1"),
    "its resources": (pod_group(minResources={"cpu": "-1"}), {}, "bad minResources"),
    "its types": (pod_group(minMember="2"), {}, "$.spec.minMember"),
    "what is unsupported": (pod_group(subGroupPolicy=[{}]), {}, "spec.subGroupPolicy"),
    "a PodGroup that is in": (pod_group(minMember=-1), {"old": pod_group(minMember=-1)}, []),
    "one that goes bad": (pod_group(minMember=-1), {"old": pod_group()}, "minimum of -1"),
    "only a warning without routing": (pod_group(minMember=-1), {"routing": False}, ["-1"]),
    "perhaps Volcano's own": (pod_group(subGroupPolicy=[{}]), SYSTEM, []),
}


@pytest.mark.parametrize(("item", "how", "want"), **table(GANGS))
def test_gangs(item, how, want):
    outcome = submit(item, **how)
    if isinstance(want, str):
        assert isinstance(outcome, str)
        assert want in outcome
    else:
        assert all(words in text for words, text in zip(want, outcome[1], strict=True))
