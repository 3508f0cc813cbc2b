"""The GPUs that the device plugin lists on its node."""

import msgspec

from corral_k8s.typed_text import trimmed, truth
from corral_proto.json_text import decode

REGISTER = "hami.io/node-nvidia-register"
CORDON = "hami.io/device-cordon"
MIG = "mig"
MODES = ("hami-core", "mps")

MAX_GPUS = 256
MAX_NUMBER = 2**31 - 1
_MAX_NAME_CHARS = 253
_COLUMNS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")


class Gpu(msgspec.Struct, frozen=True, gc=False):
    """The plugin leaves out whatever is zero or false, health included."""

    id: str = ""
    slots: int = msgspec.field(default=0, name="count")  # How many containers may share it.
    memory_mib: int = msgspec.field(default=0, name="devmem")
    cores: int = msgspec.field(default=0, name="devcore")  # 100, unless they are oversubscribed.
    model: str = msgspec.field(default="", name="type")
    numa: int = 0
    healthy: bool = msgspec.field(default=False, name="health")
    index: int = 0
    mode: str = MODES[0]


def read_register(text: str) -> dict[str, Gpu]:
    """Those that can be shared, by id. Raises ValueError."""
    text = trimmed(text)
    if text.startswith(("[", "{")):
        gpus = decode(text, list[Gpu])
    else:
        gpus = [
            _from_commas(entry) for entry in text.split(":") if entry.strip() and text != "null"
        ]
    if len(gpus) > MAX_GPUS:
        raise ValueError(f"a node may have {MAX_GPUS} GPUs, not {len(gpus)}")
    for gpu in gpus:
        _check(gpu)
    if len({gpu.id for gpu in gpus}) < len(gpus):
        raise ValueError("two GPUs have one id")
    # The plugin lists them in another order each time.
    gpus.sort(key=lambda gpu: (gpu.index, gpu.id))
    return {gpu.id: gpu for gpu in gpus if gpu.mode in MODES}


def words(text: str) -> frozenset[str]:
    """Of a list with commas, in lower case."""
    return frozenset(filter(None, map(trimmed, text.lower().split(","))))


def _from_commas(entry: str) -> Gpu:
    values = [value.strip() for value in entry.split(",")]
    if len(values) not in (7, 9):
        raise ValueError(f"a GPU needs 7 or 9 fields, and {entry[:80]!r} has {len(values)}")
    fields: dict[str, object] = dict(zip(_COLUMNS, values, strict=False))
    fields["health"] = truth(values[6])
    return msgspec.convert(fields, Gpu, strict=False)


def _check(gpu: Gpu) -> None:
    if not (0 < len(gpu.id) <= _MAX_NAME_CHARS and gpu.id.isprintable()) or {*",:;"} & {*gpu.id}:
        raise ValueError(f"{gpu.id[:80]!r} is not the id of a GPU")
    if len(gpu.model) > _MAX_NAME_CHARS:
        raise ValueError(f"the type of {gpu.id} is longer than {_MAX_NAME_CHARS} characters")
    if not all(0 <= number <= MAX_NUMBER for number in (gpu.slots, gpu.memory_mib, gpu.cores)):
        raise ValueError(f"the count, memory and cores of {gpu.id} must be 0 to {MAX_NUMBER}")
