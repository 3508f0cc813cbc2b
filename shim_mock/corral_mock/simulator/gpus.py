"""A trace's GPUs as devices, so that a share has to fit on one of them."""

from collections.abc import Sequence

from msgspec.structs import replace

from corral_mock.traces.model import GPU_MILLI, WHOLE_GPU, Job, Node
from corral_proto.corral.v1.devices_pb2 import Device, DeviceRequest

_PART = "milli"


def gpus_of(node: Node) -> int:
    return node.resources.get(GPU_MILLI, 0) // WHOLE_GPU


def gpus_wanted(job: Job) -> tuple[int, int]:
    """How many GPUs a member needs, and how much of each."""
    milli = job.resources.get(GPU_MILLI, 0)
    if not milli:
        return 0, 0
    count = job.gpus or -(-milli // WHOLE_GPU)
    return count, -(-milli // count)


def enforceable(nodes: Sequence[Node], jobs: Sequence[Job]) -> tuple[Sequence[Job], list[str]]:
    """The jobs, less their GPU models if no node names one, and the report's note on that."""
    restricted = sum(1 for job in jobs if job.gpu_models)
    if not restricted or any(node.gpu_model for node in nodes):
        return jobs, []
    note = (
        f"No node has a model, so gpu_spec is not enforced: the {restricted:,} pods "
        "that name GPU models may run on any node."
    )
    return [replace(job, gpu_models=()) for job in jobs], [note]


def devices(node: Node) -> list[Device]:
    return [
        Device(id=str(index), capacity={_PART: WHOLE_GPU}, tags=[_tag(node.gpu_model)])
        for index in range(gpus_of(node))
    ]


def device_request(job: Job, models: set[str]) -> DeviceRequest | None:
    """For one member, in a cluster that has these models."""
    count, share = gpus_wanted(job)
    if not count:
        return None
    request = DeviceRequest()
    # A selection needs all of its tags, so a choice of models is put as the rest excluded.
    others = sorted(models.difference(job.gpu_models)) if job.gpu_models else []
    selection = request.alternatives.add().selections.add(
        count=count, excluded_tags=map(_tag, others)
    )
    if share < WHOLE_GPU:
        selection.slice.add(name=_PART, amount=share)
    return request


def _tag(model: str) -> str:
    return f"model={model}"
