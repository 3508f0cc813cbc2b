"""Pods that have ended, as a replay describes them, and what their nodes are billed as."""

from collections.abc import Iterable, Mapping
from typing import Annotated

from msgspec import Meta, Struct

from corral_proto import charges, devices

MODEL = "corral.io/device-model"
INSTANCE_TYPE = "si/instance-type"
_MODEL_LABELS = (
    MODEL,
    "nvidia.com/gpu.product",
    "node.kubernetes.io/npu.chip.name",
    "amd.com/gpu.product-name",
    "cloud.google.com/gke-accelerator",
)
_MODEL_TAG = "model="
_INT64_MAX = 2**63 - 1


class EndedPod(Struct, frozen=True, gc=False):
    """It is stored, so a new field needs a default."""

    uid: str
    namespace: str
    queue: str
    user: str
    groups: tuple[str, ...]
    amounts: tuple[tuple[str, Annotated[int, Meta(ge=0, le=_INT64_MAX)]], ...]
    model: str
    started_s: Annotated[int, Meta(ge=-_INT64_MAX // 10**9 + 1, le=_INT64_MAX // 10**9)]
    placeholder: bool
    preempted: bool


def describe(pod: EndedPod) -> charges.EndedWork:
    work = charges.EndedWork(
        model=pod.model,
        started_ns=pod.started_s * 10**9,
        placeholder=pod.placeholder,
        preempted=pod.preempted,
    )
    add = work.application
    add.queueName, add.ugi.user = pod.queue, pod.user
    add.ugi.groups.extend(pod.groups)
    add.tags.update({"namespace": pod.namespace, "application.create.force": "true"})
    for name, amount in pod.amounts:
        work.resources.resources[name].value = amount
    return work


def model_of(labels: Mapping[str, str], its_devices: Iterable[devices.Device]) -> str:
    for label in _MODEL_LABELS:
        if model := labels.get(label):
            return model
    tags = {tag for device in its_devices for tag in device.tags if tag.startswith(_MODEL_TAG)}
    return "+".join(sorted({tag.removeprefix(_MODEL_TAG).partition(",")[0] for tag in tags}))
