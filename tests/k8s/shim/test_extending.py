"""A filter and a device vendor that the shim has never heard of, each added in one place."""

from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from corral_k8s.families import FAMILIES
from corral_k8s.hardware.family import Family
from corral_k8s.predicates.filters import FILTERS
from corral_proto import devices
from corral_proto.predicates import PASS, Verdict
from tests.k8s.control_plane import fake_node
from tests.k8s.shim.world import NODES, pod

pytestmark = pytest.mark.slow

FIRMWARE = "example.com/firmware"
CARD = "example.com/card"
GIVEN = "example.com/given"


@dataclass(frozen=True)
class HasFirmware:
    least: int

    def __call__(self, node):
        return PASS if int(node.labels[FIRMWARE]) >= self.least else Verdict("have old firmware")


def firmware(pod):
    least = pod.metadata.annotations.get(FIRMWARE)
    return (HasFirmware(int(least)),) if least else ()


class Cards(Family):
    """Each pod that asks gets one card, and is told which. A setting names a broken one."""

    SETTINGS = "cards."

    def __init__(self, cluster, client):
        super().__init__(cluster, client)
        self.broken = dict(cluster.settings.hardware).get("cards.broken")
        self.given = {}

    def put_node(self, node):
        self.cluster.hardware.touch_node(node.metadata.name)

    def describe(self, name, offer):
        ids = [f"card-{n}" for n in range(self.cluster.nodes[name].allocatable.get(CARD, 0))]
        offer.devices += [devices.Device(id=id, tags=[CARD]) for id in ids if id != self.broken]

    def follows(self, pod):
        return CARD in pod.spec.containers[0].resources.requests

    def put_pod(self, record, pod):
        if pod.spec.node_name:
            self.given[record] = pod.metadata.annotations[GIVEN]

    def remove_pod(self, record):
        self.given.pop(record, None)

    def fill_ask(self, record, ask):
        ask.constraints.devices.alternatives.add().selections.add(count=1, tags=[CARD])
        if record.node:
            ask.seat.devices.add(device_id=self.given[record])

    def assume(self, record, node, seat):
        self.given[record] = seat.devices[0].device_id
        return ""

    def binding(self, record):
        return nullcontext({GIVEN: self.given[record]})


async def test_a_filter(batch):
    for version in "123":
        node = fake_node(f"v{version}")
        node["metadata"]["labels"][FIRMWARE] = version
        await batch.kube.create(NODES, node)
    await batch.add(*(pod(f"needs-{least}", annotations={FIRMWARE: least}) for least in "34"))
    await batch.start(filters=(*FILTERS, firmware))
    assert await batch.bound("needs-3") == "v3"
    await batch.waits("needs-4", "Unschedulable", "3 have old firmware")


async def test_a_device_vendor(batch):
    def user(name):
        amounts = {"requests": {CARD: "1"}, "limits": {CARD: "1"}}
        return pod(name, containers=[{"name": "main", "image": "none", "resources": amounts}])

    node = fake_node("host")
    node["status"]["allocatable"][CARD] = "3"
    await batch.kube.create(NODES, node)
    await batch.configure({"cards.broken": "card-1"})
    for name in "ab":  # The second start finds the first pod's card taken.
        await batch.start(families=(*FAMILIES, Cards))
        await batch.add(user(name))
        await batch.bound(name)
    await batch.add(user("c"))
    await batch.waits("c", "Unschedulable")
    pods = await batch.pods()
    assert {pods[name]["metadata"]["annotations"][GIVEN] for name in "ab"} == {"card-0", "card-2"}
