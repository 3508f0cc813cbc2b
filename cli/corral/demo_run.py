"""Runs the demo: a core, the mock shim on a gRPC connection to it, and a report of what they do."""

import asyncio
import os
import shlex
import shutil
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from msgspec import Struct, to_builtins
from rich.live import Live

from corral.browser import open_for_a_person
from corral.client import connect
from corral.demo_view import Scene, draw
from corral.serve import serving_http
from corral.table import Column, print_table
from corral.terminal import UserError, err, out, print_json
from corral.wording import count, span
from corral_core.server import Core, ListenError, listen
from corral_core.server.recording.format import Destination
from corral_mock import ResourceManager
from corral_mock.demo import CONFIG, NODES, OVERSIZED_JOB, TEAMS, Happening, Workload
from corral_proto.connection import ConnectionLostError, grpc_connector

RM_ID = "demo"
TICK_S = 0.25
HAPPENINGS_KEPT = 200


class QueueSummary(Struct):
    path: str
    jobs: int
    completed: int
    mean_wait_s: float


class Summary(Struct):
    seed: int
    duration_s: float
    jobs: int
    completed: int
    running: int
    waiting: int
    allocations: int
    gang_starts: int
    node_failures: int
    evictions: int
    gpu_allocation_percent: float
    queues: list[QueueSummary]


async def run_demo(
    addresses: Sequence[str],
    http: str | None,
    seed: int,
    duration_s: float,
    as_json: bool,
    record: Destination | None = None,
) -> None:
    """Listens on the first of `addresses` that is free. Cancelled, it still prints a summary."""
    live = sys.stdout.isatty() and out.is_interactive and not as_json
    await asyncio.sleep(0)  # A signal during the imports lands here, not in gRPC's start-up.
    try:
        async with (
            Core(seed=seed, record=record) as core,
            _listen_on_one(core, addresses) as address,
            serving_http(core, http) as http_address,
            ResourceManager(grpc_connector(address), RM_ID, CONFIG) as manager,
        ):
            workload, url = Workload(manager, seed), f"http://{_to_dial(http_address)}/"
            if not as_json:
                open_for_a_person(url)
            playing = asyncio.create_task(
                _play_live(workload, address, url, duration_s)
                if live
                else _play_in_lines(workload, address, url, duration_s, as_json)
            )
            tasks = (playing, asyncio.create_task(core.failed()))
            try:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                done.pop().result()
            except asyncio.CancelledError:
                pass  # Ctrl-C is one of the two ways to end.
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
    except (ListenError, ConnectionLostError) as error:
        raise UserError(str(error)) from None
    summary = _summarize(workload, seed)
    if as_json:
        print_json(to_builtins(summary))
    else:
        _print_summary(summary)


@asynccontextmanager
async def _listen_on_one(core: Core, addresses: Sequence[str]) -> AsyncIterator[str]:
    """Yields an address to dial."""
    async with AsyncExitStack() as stack:
        for wanted in addresses:
            try:
                address = await stack.enter_async_context(listen(core, wanted))
                break
            except ListenError:
                if wanted == addresses[-1]:
                    raise
        yield _to_dial(address)


def _to_dial(address: str) -> str:
    host, _, port = address.rpartition(":")
    return f"127.0.0.1:{port}" if host in ("", "0.0.0.0", "[::]") else address


async def _ticks(workload: Workload, duration_s: float) -> AsyncIterator[list[Happening]]:
    start_s = time.monotonic()
    now_s = 0.0
    while True:
        yield await workload.advance(now_s)
        if now_s >= duration_s:
            return
        # Whole ticks, so that a seed gives the same arrivals on a fast machine and a slow one.
        now_s = min(now_s + TICK_S, duration_s)
        delay_s = start_s + now_s - time.monotonic()
        start_s -= min(delay_s, 0)  # After Ctrl-Z it carries on, and does not race to catch up.
        await asyncio.sleep(delay_s)


async def _play_live(workload: Workload, address: str, url: str, duration_s: float) -> None:
    recent: deque[Happening] = deque(maxlen=HAPPENINGS_KEPT)
    hint = _why_command(address)
    async with connect(address, rm=RM_ID) as client:
        with Live(console=out, screen=True, auto_refresh=False) as screen:
            async for news in _ticks(workload, duration_s):
                recent.extend(news)
                queues, apps = await client.queues(), await client.applications()
                scene = Scene(url, duration_s, hint, workload, queues, apps, recent)
                screen.update(draw(scene, out.options), refresh=True)


async def _play_in_lines(
    workload: Workload, address: str, url: str, duration_s: float, as_json: bool
) -> None:
    console = err if as_json else out
    console.out(f"Corral demo: {len(NODES)} GPU nodes, {len(TEAMS)} teams, a core on {address}")
    console.out(f"The dashboard is at {url}")
    console.out(f"Try in another terminal: {_why_command(address)}")
    async for news in _ticks(workload, duration_s):
        for item in news:
            console.out(f"{item.time_s:6.1f}s  {item.verb:<6}  {item.subject} {item.detail}")


def _why_command(address: str) -> str:
    """From a checkout the command is not on the PATH, and the hint has to work as typed."""
    beside_python = shutil.which("corral", path=os.path.dirname(sys.executable))
    program = "corral"
    if beside_python and not shutil.which("corral"):
        program = min(beside_python, os.path.relpath(beside_python), key=len)
        program = program if os.sep in program else f".{os.sep}{program}"
    return shlex.join([program, "why", OVERSIZED_JOB, "--core", address])


def _summarize(workload: Workload, seed: int) -> Summary:
    totals = workload.totals
    running = sum(bool(job.ends_s) for job in workload.jobs.values())
    return Summary(
        seed=seed,
        duration_s=workload.now_s,
        jobs=totals.submitted.total(),
        completed=totals.completed.total(),
        running=running,
        waiting=len(workload.jobs) - running,
        allocations=totals.allocations,
        gang_starts=totals.gang_starts,
        node_failures=totals.node_failures,
        evictions=totals.evictions,
        gpu_allocation_percent=round(100 * totals.busy_gpu_s / (totals.offered_gpu_s or 1), 1),
        queues=[
            QueueSummary(
                path,
                totals.submitted[path],
                totals.completed[path],
                round(totals.waited_s.get(path, 0) / (totals.started[path] or 1), 1),
            )
            for path in (team.queue for team in TEAMS)
        ],
    )


def _print_summary(summary: Summary) -> None:
    out.out(f"\nCorral demo: {span(summary.duration_s)} with seed {summary.seed}", style="bold")
    out.out(
        f"{count(summary.jobs, 'job')}: {summary.completed} completed, "
        f"{summary.running} running, {summary.waiting} waiting\n"
        f"{count(summary.allocations, 'allocation')}, "
        f"{count(summary.gang_starts, 'gang')} started whole, "
        f"{count(summary.evictions, 'eviction')}, "
        f"{count(summary.node_failures, 'node failure')}\n"
        f"{summary.gpu_allocation_percent:.0f}% of the GPUs were allocated, on average\n"
    )
    queues = summary.queues
    print_table(
        [
            Column("QUEUE", [queue.path for queue in queues]),
            Column("JOBS", [str(queue.jobs) for queue in queues], right=True),
            Column("COMPLETED", [str(queue.completed) for queue in queues], right=True),
            Column("MEAN WAIT", [f"{queue.mean_wait_s:.1f}s" for queue in queues], right=True),
        ]
    )
    out.out("\nNext: 'corral simulate' replays a trace, and 'corral serve' runs a core.")
