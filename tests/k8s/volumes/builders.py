"""Storage objects as plain dicts, valid enough for a real API server."""

HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
SELECTED = "volume.kubernetes.io/selected-node"
DRIVER = "csi.test"
STORAGE = "/apis/storage.k8s.io/v1"
CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
PODS = "/api/v1/namespaces/default/pods"
VOLUMES = "/api/v1/persistentvolumes"
COLLECTIONS = {
    "Node": "/api/v1/nodes",
    "Pod": PODS,
    "PersistentVolumeClaim": CLAIMS,
    "PersistentVolume": VOLUMES,
    "StorageClass": f"{STORAGE}/storageclasses",
    "CSINode": f"{STORAGE}/csinodes",
    "CSIDriver": f"{STORAGE}/csidrivers",
    "CSIStorageCapacity": f"{STORAGE}/namespaces/default/csistoragecapacities",
    "VolumeAttachment": f"{STORAGE}/volumeattachments",
}


def _object(kind, name, meta=None, **fields):
    collection = COLLECTIONS[kind]
    metadata = {"name": name} | ({"namespace": "default"} if "/default/" in collection else {})
    version = "storage.k8s.io/v1" if collection.startswith(STORAGE) else "v1"
    return {"apiVersion": version, "kind": kind, "metadata": metadata | (meta or {}), **fields}


def node(name, zone=None, labels=None):
    labels = {HOST: name} | ({ZONE: zone} if zone else {}) | (labels or {})
    room = {"cpu": "32", "memory": "128Gi", "pods": "110"}
    return _object("Node", name, {"labels": labels}, status={"capacity": room, "allocatable": room})


def pod(name, *volumes, on=None, scheduler="corral"):
    """A volume is a claim's name, or a volume source."""
    sources = [
        {"persistentVolumeClaim": {"claimName": each}} if isinstance(each, str) else each
        for each in volumes
    ]
    spec = {
        "schedulerName": scheduler,
        "containers": [{"name": "main", "image": "pause"}],
        "volumes": [{"name": f"v{index}"} | each for index, each in enumerate(sources)],
    }
    return _object("Pod", name, spec=spec | ({"nodeName": on} if on else {}))


def ephemeral(storage_class="local"):
    return {"ephemeral": {"volumeClaimTemplate": {"spec": claim("", 1, storage_class)["spec"]}}}


def claim(name, gib=1, storage_class="local", *, meta=None, phase="Pending", **spec):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "resources": {"requests": {"storage": f"{gib}Gi"}},
    } | spec
    spec = {key: value for key, value in spec.items() if value is not None}
    return _object("PersistentVolumeClaim", name, meta, spec=spec, status={"phase": phase})


def affinity(key, *values, operator="In"):
    expression = {"key": key, "operator": operator, "values": list(values)}
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}}


def volume(name, gib=1, on=None, storage_class="local", *, meta=None, phase="Available", **spec):
    """A CSI volume, unless `source` gives another kind."""
    source = spec.pop("source", {"csi": {"driver": DRIVER, "volumeHandle": name}})
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": storage_class,
        "capacity": {"storage": f"{gib}Gi"},
        **source,
        **({"nodeAffinity": affinity(HOST, on)} if on else {}),
        **spec,
    }
    return _object("PersistentVolume", name, meta, spec=spec, status={"phase": phase})


def reference(name, **more):
    return {"namespace": "default", "name": name, **more}


def bound(name, modes=("ReadWriteOnce",), **options):
    """A claim and its volume, which is named `pv-<name>`."""
    meta = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    return [
        claim(name, meta=meta, phase="Bound", volumeName=f"pv-{name}", accessModes=list(modes)),
        volume(f"pv-{name}", phase="Bound", claimRef=reference(name), **options),
    ]


def storage_class(name="local", provisioner=None, zones=(), mode="WaitForFirstConsumer"):
    made = _object("StorageClass", name, volumeBindingMode=mode)
    made["provisioner"] = provisioner or "kubernetes.io/no-provisioner"
    if zones:
        made["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE, "values": zones}]}]
    return made


def driver(tracks_capacity=True):
    return _object("CSIDriver", DRIVER, spec={"storageCapacity": tracks_capacity})


def capacity(name, labels, storage_class="fast", **sizes):
    topology = {} if labels is None else {"nodeTopology": {"matchLabels": labels}}
    return _object("CSIStorageCapacity", name, storageClassName=storage_class, **topology, **sizes)


def csi_node(name, count, driver=DRIVER, migrated=""):
    entry = {"name": driver, "nodeID": name}
    if count is not None:
        entry["allocatable"] = {"count": count}
    meta = {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}}
    return _object("CSINode", name, meta, spec={"drivers": [entry]})


def attachment(volume_name, on):
    spec = {"attacher": DRIVER, "nodeName": on, "source": {"persistentVolumeName": volume_name}}
    return _object("VolumeAttachment", f"{volume_name}-at-{on}", spec=spec)


async def create(kube, *objects):
    """On a real server, with the status and the deletion that creating an object leaves out."""
    for each in objects:
        collection, meta = COLLECTIONS[each["kind"]], each["metadata"]
        await kube.create(collection, each)
        if each.get("status", {}).get("phase", "Pending") != "Pending":
            await kube.patch(f"{collection}/{meta['name']}/status", {"status": each["status"]})
        if "deletionTimestamp" in meta:
            await kube.delete(f"{collection}/{meta['name']}")


async def selected_node(kube, name):
    """Waits until the claim names a node."""

    async def read():
        found = await kube.get(f"{CLAIMS}/{name}")
        return found and found["metadata"].get("annotations", {}).get(SELECTED)

    return await kube.wait_until(read)


async def provision(kube, name, on=None):
    """Stands in for a provisioner. Returns the node that the claim named."""
    selected = await selected_node(kube, name)
    uid = (await kube.get(f"{CLAIMS}/{name}"))["metadata"]["uid"]
    options = {"phase": "Pending", "claimRef": reference(name, uid=uid)}
    await create(kube, volume(f"pv-{name}", 1, on or selected, "fast", **options))
    return selected


async def give_up(kube, name):
    """Stands in for a provisioner that cannot serve the selected node."""
    await selected_node(kube, name)
    await kube.patch(f"{CLAIMS}/{name}", {"metadata": {"annotations": {SELECTED: None}}})
