"""Which nodes a pod's volumes admit: checked against Corral, and against kube-scheduler."""

from tests.k8s.volumes.builders import (
    DRIVER,
    HOST,
    SELECTED,
    ZONE,
    affinity,
    attachment,
    bound,
    capacity,
    claim,
    csi_node,
    driver,
    node,
    pod,
    reference,
    storage_class,
    volume,
)

NODES = [node("a", "east"), node("b", "west"), node("c")]
LOCAL, FAST = storage_class(), storage_class("fast", DRIVER)
WEST = storage_class("fast", DRIVER, ["west"])
GOING = {"deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": ["test.io/hold"]}
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
EBS_PLUGIN, EBS_DRIVER = "kubernetes.io/aws-ebs", "ebs.csi.aws.com"
BY_NAME = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]}


def labelled(key, value):
    return {"labels": {key: value}}


def ebs(volume_id, read_only=False):
    return {"awsElasticBlockStore": {"volumeID": volume_id, "readOnly": read_only}}


def gce(read_only):
    return {"gcePersistentDisk": {"pdName": "disk", "readOnly": read_only}}


def iscsi(read_only, lun=0):
    target = {"targetPortal": "portal.test", "iqn": "iqn.2001-04.test.example:x", "lun": lun}
    return {"iscsi": target | {"readOnly": read_only}}


def rbd(*monitors, image="image"):
    return {"rbd": {"monitors": list(monitors), "pool": "pool", "image": image}}


def user(*volumes, on="a"):
    return pod(f"user-on-{on}", *volumes, on=on)


# Name -> (the objects besides NODES, the pod's volumes, the nodes that fit).
BINDING = {
    "a missing claim": ([], ["x"], ""),
    "a claim that is being deleted": ([FAST, claim("x", 1, "fast", meta=GOING)], ["x"], ""),
    "a lost claim": ([bound("x")[0] | {"status": {"phase": "Lost"}}, bound("x")[1]], ["x"], ""),
    "unbound with no class": ([claim("x", 1, ""), volume("v", storage_class="")], ["x"], ""),
    "unbound with a missing class": ([claim("x"), volume("v")], ["x"], ""),
    "unbound with a class that binds at once": (
        [storage_class(mode="Immediate"), claim("x"), volume("v")], ["x"], "",
    ),
    "a volume name alone is not bound": (
        [LOCAL, claim("x", volumeName="v"), volume("v")], ["x"], "",
    ),
    "bound to a missing volume": (bound("x")[:1], ["x"], ""),
    "bound anywhere": (bound("x"), ["x"], "abc"),
    "bound on one node": (bound("x", on="b"), ["x"], "b"),
    "bound on two different nodes": ([*bound("x", on="a"), *bound("y", on="b")], ["x", "y"], ""),
    "NotIn passes a node without the label": (
        bound("x", nodeAffinity=affinity(ZONE, "east", operator="NotIn")), ["x"], "bc",
    ),
    "a volume's matchFields is not read": (
        bound("x", nodeAffinity={"required": {"nodeSelectorTerms": [BY_NAME]}}), ["x"], "abc",
    ),
    "no free volume": ([LOCAL, claim("x")], ["x"], ""),
    "a volume must be large enough": (
        [LOCAL, claim("x", 2), volume("v", 1, "a"), volume("w", 2, "b"), volume("u", 3, "c")],
        ["x"], "bc",
    ),
    "a volume must be available and not being deleted": (
        [LOCAL, claim("x"), volume("v", on="a", phase="Released"), volume("w", on="b", meta=GOING)],
        ["x"], "",
    ),
    "a volume kept for another claim": (
        [LOCAL, claim("x"), volume("v", claimRef=reference("y"))], ["x"], "",
    ),
    "a volume kept for an earlier claim of that name": (
        [LOCAL, claim("x"), volume("v", claimRef=reference("x", uid="old"))], ["x"], "",
    ),
    "a volume kept for this claim wins": (
        [LOCAL, claim("x"), volume("v", 9, "a", claimRef=reference("x")), volume("w", on="b")],
        ["x"], "a",
    ),
    "class and volume mode must be equal": (
        [LOCAL, claim("x"), volume("v", 1, "a", "other"), volume("w", on="b", volumeMode="Block")],
        ["x"], "",
    ),
    "the attributes class must be equal": (
        [
            LOCAL, claim("x", volumeAttributesClassName="gold"), volume("v", on="a"),
            volume("w", on="b", volumeAttributesClassName="gold"),
        ],
        ["x"], "b",
    ),
    "the beta annotation names the class": (
        [
            LOCAL, volume("v", on="a"),
            claim("x", 1, None, meta={
                "annotations": {"volume.beta.kubernetes.io/storage-class": "local"}
            }),
        ],
        ["x"], "a",
    ),
    "a volume must have every access mode": (
        [
            LOCAL, claim("x", accessModes=["ReadWriteMany"]), volume("v", on="a"),
            volume("w", on="b", accessModes=["ReadWriteOnce", "ReadWriteMany"]),
        ],
        ["x"], "b",
    ),
    "a volume must match the selector": (
        [
            LOCAL, claim("x", selector={"matchLabels": {"disk": "ssd"}}), volume("v", on="a"),
            volume("w", on="b", meta=labelled("disk", "ssd")),
        ],
        ["x"], "b",
    ),
    "two claims need two volumes": (
        [LOCAL, claim("x"), claim("y"), *(volume(v, on=v[0]) for v in ("a1", "b1", "b2"))],
        ["x", "y"], "b",
    ),
    "the smallest claim chooses first": (
        [
            LOCAL, claim("x", 2), claim("y", 1, selector={"matchLabels": {"disk": "ssd"}}),
            volume("v", 2, "a", meta=labelled("disk", "ssd")), volume("w", 3, "a"),
        ],
        ["x", "y"], "a",
    ),
    "provisioning anywhere": ([FAST, claim("x", 1, "fast")], ["x"], "abc"),
    "allowed topologies": (
        [WEST, claim("x", 1, "fast")], ["x"], "b",
    ),
    "a free volume outside the allowed topologies": (
        [WEST, claim("x", 1, "fast"), volume("v", 1, "c", "fast")],
        ["x"], "bc",
    ),
    "the selected node only": (
        [FAST, claim("x", 1, "fast", meta={"annotations": {SELECTED: "b"}})], ["x"], "b",
    ),
    "the selected node must be allowed": (
        [
            storage_class("fast", DRIVER, ["east"]),
            claim("x", 1, "fast", meta={"annotations": {SELECTED: "b"}}),
        ],
        ["x"], "",
    ),
    "capacity is not tracked": ([FAST, driver(False), claim("x", 1, "fast")], ["x"], "abc"),
    "capacity must cover the request": (
        [
            FAST, driver(), claim("x", 2, "fast"),
            capacity("small", {HOST: "a"}, capacity="1Gi"),
            capacity("enough", {HOST: "b"}, capacity="2Gi"),
            capacity("other", {HOST: "c"}, "local", capacity="9Gi"),
            capacity("nowhere", None, capacity="9Gi"),
        ],
        ["x"], "b",
    ),
    "the maximum volume size wins over capacity": (
        [
            FAST, driver(), claim("x", 2, "fast"),
            capacity("split", {ZONE: "east"}, capacity="9Gi", maximumVolumeSize="1Gi"),
            capacity("thin", {ZONE: "west"}, capacity="1Gi", maximumVolumeSize="2Gi"),
        ],
        ["x"], "b",
    ),
}  # fmt: skip

ZONES = {
    "a zone, or a node with no zone labels": (bound("x", meta=labelled(ZONE, "east")), ["x"], "ac"),
    "a list of zones": (bound("x", meta=labelled(ZONE, "north__west")), ["x"], "bc"),
    "a beta label falls back": (bound("x", meta=labelled(BETA_ZONE, "west")), ["x"], "bc"),
    "a region that zoned nodes lack": (
        bound("x", meta=labelled("topology.kubernetes.io/region", "r")), ["x"], "c",
    ),
}  # fmt: skip

RESTRICTIONS = {
    "ReadWriteOncePod in use": ([*bound("x", ["ReadWriteOncePod"]), user("x")], ["x"], ""),
    "ReadWriteOncePod unused": (bound("x", ["ReadWriteOncePod"]), ["x"], "abc"),
    "ReadWriteOnce is not checked": ([*bound("x"), user("x")], ["x"], "abc"),
    "EBS is never shared": ([user(ebs("vol-1", True))], [ebs("vol-1", True)], "bc"),
    "another EBS volume": ([user(ebs("vol-1"))], [ebs("vol-2")], "abc"),
    "GCE readers share": ([user(gce(True)), user(gce(False), on="b")], [gce(True)], "ac"),
    "a GCE writer shares with none": ([user(gce(True))], [gce(False)], "bc"),
    "iSCSI goes by IQN": ([user(iscsi(False)), user(iscsi(True), on="b")], [iscsi(True, 1)], "bc"),
    "RBD needs a shared monitor and image": (
        [user(rbd("m1", "m2")), user(rbd("m4"), on="b"), user(rbd("m2", image="other"), on="c")],
        [rbd("m2", "m3")], "bc",
    ),
}  # fmt: skip

LIMITS = {
    "a full node, a node with room, a node with no count": (
        [
            csi_node("a", 1), csi_node("b", 2), csi_node("c", None), *bound("x"), *bound("y"),
            user("y"), user("y", on="b"), user("y", on="c"),
        ],
        ["x"], "bc",
    ),
    "a volume that is there is free": ([csi_node("a", 0), *bound("x"), user("x")], ["x"], "abc"),
    "another driver's limit": ([csi_node("a", 0, "other.test"), *bound("x")], ["x"], "abc"),
    "unbound claims count under their provisioner": (
        [csi_node("a", 1), csi_node("b", 2), FAST, claim("x", 1, "fast"), claim("y", 1, "fast")],
        ["x", "y"], "bc",
    ),
    "an attachment counts, but only once": (
        [
            csi_node("a", 1), csi_node("b", 2), *bound("x"), *bound("y"),
            attachment("pv-y", "a"), attachment("pv-y", "b"), user("y", on="b"),
        ],
        ["x"], "bc",
    ),
    "inline disks count under their drivers": (
        [
            csi_node("a", 0, EBS_DRIVER), csi_node("b", 0, "pd.csi.storage.gke.io"),
            csi_node("c", 0, "cinder.csi.openstack.org"),
        ],
        [ebs("vol-1"), gce(True), {"cinder": {"volumeID": "1"}}], "",
    ),
    "Portworx counts only where it is migrated": (
        [
            csi_node("a", 0, "pxd.portworx.com", "kubernetes.io/portworx-volume"),
            csi_node("b", 0, "pxd.portworx.com"),
        ],
        [{"portworxVolume": {"volumeID": "1"}}], "bc",
    ),
    "an in-tree class counts under its driver": (
        [csi_node("a", 0, EBS_DRIVER), storage_class("local", EBS_PLUGIN), claim("x")],
        ["x"], "bc",
    ),
    "an in-tree volume and its CSI twin are one": (
        [
            csi_node("a", 1, EBS_DRIVER), csi_node("b", 1, EBS_DRIVER),
            *bound("x", source={"csi": {"driver": EBS_DRIVER, "volumeHandle": "vol-1"}}),
            *bound("y", source=ebs("aws://east/vol-1")), user("y"), user(ebs("vol-2"), on="b"),
        ],
        ["x"], "ac",
    ),
}  # fmt: skip

CASES = BINDING | ZONES | RESTRICTIONS | LIMITS


def random_case(rng):
    """Objects and a pod's volumes. Sizes all differ, as kube-scheduler breaks ties by chance."""
    zones = rng.choice([[], ["east"], ["east", "west"]])
    objects = [LOCAL, storage_class("fast", DRIVER, zones), driver(rng.random() < 0.5)]
    objects += [csi_node(name, rng.randrange(1, 5)) for name in "abc" if rng.random() < 0.5]
    for name in "abc":
        objects.append(capacity(f"at-{name}", {HOST: name}, capacity=f"{rng.randrange(1, 9)}Gi"))
    for size in rng.sample(range(1, 14), rng.randrange(3, 10)):
        place = rng.choice(
            [affinity(HOST, name) for name in "abc"] + [affinity(ZONE, "east", "west"), None]
        )
        name, meta = rng.choice(["local", "local", "fast"]), labelled("disk", rng.choice("pq"))
        objects.append(volume(f"pv{size}", size, None, name, meta=meta, nodeAffinity=place))
    used = []
    for size in rng.sample(range(1, 8), rng.randrange(1, 4)):
        used.append(name := f"x{size}")
        if rng.random() < 0.2:
            objects += bound(name, meta=labelled(ZONE, rng.choice(["east", "east__west"])))
        else:
            selector = rng.choice([None, None, {"matchLabels": {"disk": "p"}}])
            objects.append(claim(name, size, rng.choice(["local", "fast"]), selector=selector))
    return [*objects, *bound("y"), user("y", on=rng.choice("abc"))], used
