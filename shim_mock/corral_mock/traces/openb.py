"""The node and pod lists of Alibaba's openb GPU trace."""

from corral_mock.traces.model import GPU_MILLI, MAX_GPUS, WHOLE_GPU, BadRowError, Job, Node
from corral_mock.traces.table import Layout, Row
from corral_mock.traces.values import name, seconds_ns, whole

_MAX_AMOUNT = 2**40
_MAX_WANTED = 1_000_000
_TIMES = ("creation_time", "deletion_time")


def _resources(row: Row, gpu_milli: int) -> dict[str, int]:
    amounts = {
        "vcore": whole("cpu_milli", row["cpu_milli"], 0, _MAX_AMOUNT),
        "memory": whole("memory_mib", row["memory_mib"], 0, _MAX_AMOUNT) * 2**20,
        GPU_MILLI: gpu_milli,
    }
    if not any(amounts.values()):
        raise BadRowError("its CPU, memory and GPUs are all zero")
    return {resource: amount for resource, amount in amounts.items() if amount}


def _read_node(row: Row) -> tuple[Node]:
    gpus = whole("gpu", row["gpu"], 0, MAX_GPUS)
    model = _model("model", row["model"]) if row.get("model") else ""
    return (Node(name("sn", row["sn"]), _resources(row, gpus * WHOLE_GPU), model),)


def _read_pod(row: Row) -> tuple[Job]:
    gpus = whole("num_gpu", row["num_gpu"], 0, _MAX_WANTED)
    share = whole("gpu_milli", row["gpu_milli"], 0, WHOLE_GPU)
    submit_ns, run_ns = _times(row) if all(column in row for column in _TIMES) else (0, 0)
    job = Job(
        id=name("name", row["name"]),
        submit_ns=submit_ns,
        run_ns=run_ns,
        resources=_resources(row, gpus * share),
        gang=False,
        gpu_models=_models(row.get("gpu_spec", "")),
        gpus=gpus if share else 0,
    )
    return (job,)


def _models(gpu_spec: str) -> tuple[str, ...]:
    models = (_model("gpu_spec", text) for text in gpu_spec.split("|") if text.strip())
    return tuple(dict.fromkeys(models))


def _model(column: str, text: str) -> str:
    return name(column, text.strip()).upper()


def _times(row: Row) -> tuple[int, int]:
    """A pod that was never scheduled is taken to want its whole lifetime."""
    start = "scheduled_time" if row.get("scheduled_time") else "creation_time"
    run_ns = seconds_ns("deletion_time", row["deletion_time"]) - seconds_ns(start, row[start])
    if run_ns < 0:
        raise BadRowError(f"deletion_time is before {start}")
    return seconds_ns("creation_time", row["creation_time"]), run_ns


NODES = Layout("an openb node list", ("sn", "cpu_milli", "memory_mib", "gpu"), _read_node)
PODS = Layout(
    "an openb pod list",
    ("name", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli"),
    _read_pod,
    _TIMES,
)
