"""What --record costs: in allocation rate over gRPC, and in the pause when a new file begins."""

import gc
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, time_ns
from typing import Any

from benchmarks import client as wire
from benchmarks import report
from benchmarks.processes import CORE, serving
from benchmarks.targets import Target, under
from benchmarks.verify import BenchmarkError, verify
from benchmarks.workloads import Ask, Workload, node_names, queue_config
from corral_core.config import parse_config
from corral_core.server import tune_garbage_collector
from corral_core.server.codec import decode
from corral_core.server.recording.format import Destination
from corral_core.server.recording.reader import open_recording
from corral_core.server.recording.recorder import RecordingScheduler
from corral_core.server.recording.replay import Replay

NAME = "record"
TARGET_PERCENT = 10
TARGET_PAUSE_MS = 100  # With the first number of applications.
APPLICATIONS = 1000, 10_000, 100_000
_PAIRS = 7


def _workload(scale: float, applications: int, cpu_milli: int) -> Workload:
    count = max(1, round(applications * scale))
    asks = [Ask(f"app-{i % count}", f"ask-{i}", cpu_milli) for i in range(round(100_000 * scale))]
    apps = {ask.app: "root.work" for ask in asks}
    return Workload(queue_config([{"name": "work"}]), node_names(5000 * scale), apps, sorted(asks))


async def _rate(work: Workload, *flags: str) -> dict[str, float]:
    requests = list(wire.ask_requests(work.asks))
    core = serving((*CORE, *flags), stop_gently=True)  # Or its recording would lack the end.
    async with core as server, wire.connect(server.address, work) as client:
        cpu_s = server.cpu_s()
        gc.disable()
        seconds = await client.exchange(requests, len(work.asks))
        gc.enable()
        await client.catch_up()
        cpu_s = server.cpu_s() - cpu_s
    verify(work, client.responses, len(work.asks), core=True)
    return {"per_s": len(work.asks) / seconds, "cpu_s": cpu_s}


def _replay(path: Path) -> Replay:
    with open_recording(path) as recording:
        replay = Replay(recording)
        replay.run()
    if replay.difference:
        raise BenchmarkError(f"the replay differs: {replay.difference}")
    return replay


def _rotation(work: Workload, path: Path) -> dict[str, float]:
    """In this process, with half of the asks placed."""
    core = RecordingScheduler(Destination(path, 2**40), None, seed=0, reservations=True)
    core.start(time_ns())
    core.register(time_ns(), "rm", parse_config(work.config))
    for inputs in (
        *map(decode.node_request, wire.node_requests(work)),
        *map(decode.application_request, wire.application_requests(work)),
        *map(decode.allocation_request, wire.ask_requests(work.asks)),
    ):
        core.apply(time_ns(), "rm", inputs)
    core.set_synced("rm", True)
    while core.step(time_ns(), 10_000):
        core.take_effects("rm")
    start = perf_counter()
    core.next_file(time_ns())
    pause_ms = 1000 * (perf_counter() - start)
    while core.step(time_ns(), 256):
        pass
    core.files.close(wait_s=600)
    if core.files.stopped:
        raise BenchmarkError(core.files.stopped)
    _replay(path)
    return {"pause_ms": pause_ms, "file_mib": path.stat().st_size / 2**20}


async def run(scale: float) -> dict[str, Any]:
    work, off, on = _workload(scale, 10, 1000), [], []
    with TemporaryDirectory() as directory:
        path = Path(directory, "corral.rec")
        for _ in range(max(1, round(_PAIRS * min(1, scale)))):
            off.append(await _rate(work))
            on.append(await _rate(work, "--record", str(path)))
        start = perf_counter()
        placed = _replay(path).decisions["placed"]
        if placed != len(work.asks):
            raise BenchmarkError(f"the recording has {placed} of {len(work.asks)} allocations")
        result: dict[str, Any] = {
            "nodes": len(work.nodes),
            "asks": len(work.asks),
            "replay_per_s": placed / (perf_counter() - start),
            "bytes_per_allocation": path.stat().st_size / placed,
            "rotation": {},
        }
        tune_garbage_collector()  # As a core that serves does.
        for applications in APPLICATIONS:
            half_fits = _workload(scale, applications, 3200)
            result["rotation"][str(len(half_fits.apps))] = _rotation(half_fits, path)
    for name, runs in ("off", off), ("on", on):
        result[name] = {key: median(each[key] for each in runs) for key in runs[0]}
    return result


def targets(result: Mapping[str, Any]) -> Iterator[Target]:
    cost = 100 * (1 - result["on"]["per_s"] / result["off"]["per_s"])
    yield under(NAME, "% of the rate lost", cost, TARGET_PERCENT)
    pause_ms = next(iter(result["rotation"].values()))["pause_ms"]
    yield under(NAME, "pause for a new file, ms", pause_ms, TARGET_PAUSE_MS)


def show(result: Mapping[str, Any]) -> None:
    rows = [[name, *map(report.number, result[name].values())] for name in ("off", "on")]
    report.table(["RECORDING", "ALLOCATIONS/S", "CPU S"], rows, range(1, 3))
    rows = [
        [report.number(int(apps)), *map(report.number, figures.values())]
        for apps, figures in result["rotation"].items()
    ]
    report.table(["APPLICATIONS", "PAUSE MS", "NEW FILE MIB"], rows, range(3))
    print(
        f"{result['nodes']:,} nodes and {result['asks']:,} asks. A recording takes"
        f" {result['bytes_per_allocation']:.0f} bytes an allocation, and replays"
        f" {result['replay_per_s']:,.0f} a second.\n"
    )
