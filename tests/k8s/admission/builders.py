"""Objects as people submit them, and an API server's part in a review, without a server."""

import base64
import copy
import json

from corral_k8s.admission.mutation import mutate
from corral_k8s.admission.review import RefusedError, answer, read_request
from corral_k8s.admission.rules import read_rules
from corral_k8s.admission.submission import Site
from corral_k8s.admission.validation import validate

Y = "yunikorn.apache.org/"
USER = Y + "user.info"
PLACEHOLDER = "internal.yunikorn.apache.org/placeholder"
FILTERING = "admissionController.filtering."
ACCESS = "admissionController.accessControl."
CONTROLLER = "system:serviceaccount:kube-system:job-controller"
APIS = {
    "ReplicationController": "v1",
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "DaemonSet": "apps/v1",
    "Job": "batch/v1",
    "CronJob": "batch/v1",
}


def claim(user, groups=("staff", "system:authenticated")):
    return json.dumps({"user": user, "groups": groups}, separators=(",", ":"))


def pod(labels=None, annotations=None, user=None, **spec):
    annotations = (annotations or {}) | ({USER: claim(user)} if user else {})
    maps = {key: each for key, each in (("labels", labels), ("annotations", annotations)) if each}
    spec = {"containers": [{"name": "main", "image": "busybox"}], **spec}
    metadata = {"generateName": "p-", **maps}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def workload(kind, inner=None, name="w"):
    template = copy.deepcopy({key: (inner or pod())[key] for key in ("metadata", "spec")})
    del template["metadata"]["generateName"]
    spec = {"template": template}
    if kind.endswith("Job"):
        template["spec"]["restartPolicy"] = "Never"
    else:
        labels = {"w": name}
        template["metadata"].setdefault("labels", {}).update(labels)
        spec["selector"] = labels if kind == "ReplicationController" else {"matchLabels": labels}
    if kind == "CronJob":
        spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": spec}}
    return {"apiVersion": APIS[kind], "kind": kind, "metadata": {"name": name}, "spec": spec}


def pod_of(item):
    spec = item["spec"].get("jobTemplate", item)["spec"]
    return spec.get("template", item)


def user_of(item):
    text = pod_of(item).get("metadata", {}).get("annotations", {}).get(USER)
    return text and json.loads(text)["user"]


def review(item, old=None, by="alice", groups=("staff", "system:authenticated"), namespace="team"):
    request = {
        "uid": "7",
        "kind": {"group": item["apiVersion"].rpartition("/")[0], "kind": item["kind"]},
        "operation": "UPDATE" if old else "CREATE",
        "namespace": namespace,
        "userInfo": {"username": by, "groups": groups},
        "object": item,
        "oldObject": old,
    }
    return json.dumps({"request": request}).encode()


def submit(item, keys=None, on_namespace=None, routing=True, **how):
    """The object as it would be stored and the warnings, or else the cause of its refusal."""
    rules = read_rules(keys or {}, [])
    site = Site(rules, ("corral", "yunikorn"), "corral", on_namespace or {}, {"precious"}, routing)

    def ask(decide):
        request = read_request(review(item, **how))
        return json.loads(answer(request, decide(request, site)))["response"]

    item = copy.deepcopy(item)
    for step in json.loads(base64.b64decode(ask(mutate).get("patch", "")) or "[]"):
        *parents, last = (
            each.replace("~1", "/").replace("~0", "~") for each in step["path"].split("/")[1:]
        )
        place = item
        for key in parents:
            place = place[key]
        place[last] = step["value"]
    assert "patch" not in ask(mutate), "asked again, it must add nothing"
    try:
        return item, ask(validate).get("warnings", [])
    except RefusedError as error:
        return str(error)


def table(cases):
    return {"argvalues": cases.values(), "ids": list(cases)}
