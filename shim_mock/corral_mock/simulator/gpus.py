"""A trace's GPUs as devices, so that a share has to fit on one of them."""

from collections.abc import Sequence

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


def devices(node: Node) -> list[Device]:
    return [
        Device(id=str(index), capacity={_PART: WHOLE_GPU}, tags=[_tag(node.gpu_model)])
        for index in range(gpus_of(node))
    ]


class Requests:
    """Jobs that want the same share one."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._models = {node.gpu_model for node in nodes}
        self._made: dict[tuple[int, int, tuple[str, ...]], DeviceRequest] = {}

    def of(self, job: Job) -> DeviceRequest | None:
        key = *gpus_wanted(job), job.gpu_models
        if key[0] and key not in self._made:
            self._made[key] = self._request(*key)
        return self._made.get(key)

    def _request(self, count: int, share: int, models: tuple[str, ...]) -> DeviceRequest:
        request = DeviceRequest()
        # A selection needs all of its tags, so a choice of models is put as the rest excluded.
        others = sorted(self._models.difference(models)) if models else []
        selection = request.alternatives.add().selections.add(
            count=count, excluded_tags=map(_tag, others)
        )
        if share < WHOLE_GPU:
            selection.slice.add(name=_PART, amount=share)
        return request


def _tag(model: str) -> str:
    return f"model={model}"
