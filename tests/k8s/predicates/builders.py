"""Manifests as plain dicts, which an API server accepts too."""

HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, labels=None, *, room=None, **spec):
    room = {"cpu": "4", "memory": "8Gi", "pods": "110"} | (room or {})
    return {
        "metadata": {"name": name, "labels": {HOST: name} | (labels or {})},
        "spec": spec,
        "status": {"capacity": room, "allocatable": room},
    }


def pod(labels=None, *, on="", name="", namespace="default", meta=None, **spec):
    metadata = {"name": name, "uid": name, "namespace": namespace, "labels": labels or {}}
    return {
        "metadata": metadata | (meta or {}),
        "spec": {"nodeName": on, "containers": [container()]} | spec,
    }


def named(manifest, name):
    return manifest | {"metadata": manifest["metadata"] | {"name": name, "uid": name}}


def container(requests=None, name="main", **fields):
    return {"name": name, "image": "none", "resources": {"requests": requests or {}}} | fields


def port(number, **fields):
    return {"containerPort": number, "hostPort": number} | fields


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def requirement(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def expressions(*requirements):
    return {"matchExpressions": list(requirements)}


def node_affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def term(key, labels=None, **fields):
    selector = {} if labels is None else {"labelSelector": {"matchLabels": labels}}
    return {"topologyKey": key} | selector | fields


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def spread(key, labels=None, **fields):
    return {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"} | term(key, labels, **fields)
