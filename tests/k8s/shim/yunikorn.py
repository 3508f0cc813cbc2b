"""What YuniKorn's shim writes and reads, after its placeholder.go and metadata.go."""

import secrets

from tests.k8s.shim.world import PODS, Y

FLAG = "internal.yunikorn.apache.org/placeholder"
ADMIN = '{"user":"system:serviceaccount:yunikorn:yunikorn-admin","groups":["system:authenticated"]}'


def placeholder(owner, group, release):
    """For the pod `owner` as the server holds it. Releases before 1.6 spell it the old way."""
    meta, old = owner["metadata"], release < (1, 6)
    app, queue = meta["labels"][Y + "app-id"], meta["labels"].get(Y + "queue", "")
    labels = {Y + "app-id": app, Y + "queue": queue}
    if old:
        labels = {"applicationId": app, "queue": queue, "placeholder": "true"}
    copied = Y + "task-groups", Y + "schedulingPolicyParameters"
    annotations = {key: text for key in copied if (text := meta["annotations"].get(key))} | {
        Y + "placeholder" if old else FLAG: "true",
        Y + "task-group-name": group["name"],
        Y + "user.info": ADMIN,  # Its webhook stamps them with the scheduler's own account.
    }
    reference = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": meta["uid"]}
    amounts = group["minResource"]
    container = {
        "name": "pause",
        "image": "registry.k8s.io/pause:3.7",
        "imagePullPolicy": "IfNotPresent",
        "resources": {"requests": amounts, "limits": amounts},
    }
    spec = {"schedulerName": "yunikorn", "restartPolicy": "Never", "containers": [container]}
    if old:
        spec["securityContext"] = {"runAsUser": 1000, "runAsGroup": 3000}
    else:
        spec["terminationGracePeriodSeconds"] = 0
        spec["securityContext"] = {
            "runAsNonRoot": True,
            "seccompProfile": {"type": "RuntimeDefault"},
        }
    metadata = {
        "name": f"tg-{app[:28]}-{group['name'][:20]}-{secrets.token_hex(5)}",
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": [reference | {"controller": False, "blockOwnerDeletion": True}],
    }
    return {"metadata": metadata, "spec": spec}


def recovered(each):
    """All that it reads of a placeholder when it starts."""
    meta, spec = each["metadata"], each["spec"]
    notes = Y + "task-group-name", Y + "task-groups", Y + "schedulingPolicyParameters", FLAG
    return {
        "scheduler": spec["schedulerName"],
        "labels": [meta["labels"].get(Y + key) for key in ("app-id", "queue")],
        "annotations": [meta["annotations"].get(key) for key in notes],
        "owners": meta["ownerReferences"],
        "requests": spec["containers"][0]["resources"]["requests"],
    }


async def bind(kube, name, node, pods=PODS, **annotations):
    """As any other scheduler does."""
    metadata = {"name": name, "annotations": annotations}
    await kube.create(f"{pods}/{name}/binding", {"metadata": metadata, "target": {"name": node}})
