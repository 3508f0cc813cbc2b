"""Starts, measures and ends the servers and the health probe."""

import asyncio
import os
import re
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.client import PATIENCE_S
from benchmarks.verify import BenchmarkError

CORRAL = str(Path(sys.executable).with_name("corral"))
CORE = (CORRAL, "serve", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
ECHO = (sys.executable, "-m", "benchmarks.echo")
_ROOT = Path(__file__).parent.parent


@asynccontextmanager
async def _started(command: Sequence[str], **streams: Any) -> AsyncIterator[Process]:
    env = {name: value for name, value in os.environ.items() if name != "DISABLE_RESERVATION"}
    # In its own session, so that Ctrl-C reaches only us, and we end it.
    process = await asyncio.create_subprocess_exec(
        *command, cwd=_ROOT, env=env, start_new_session=True, **streams
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


class Server:
    def __init__(self, pid: int, address: str, http: str = "") -> None:
        self._process = psutil.Process(pid)
        self.address = address
        self.http = http

    def cpu_s(self) -> float:
        times = self._process.cpu_times()
        return times.user + times.system

    def peak_mib(self) -> float:
        """Only Linux keeps the peak; elsewhere this is the size now."""
        # Not ru_maxrss, which a child inherits from its far larger parent.
        with suppress(FileNotFoundError):
            status = Path(f"/proc/{self._process.pid}/status").read_text()
            if match := re.search(r"VmHWM:\s*(\d+) kB", status):
                return int(match[1]) / 1024
        return self._process.memory_info().rss / 2**20


@asynccontextmanager
async def serving(command: Sequence[str], *, stop_gently: bool = False) -> AsyncIterator[Server]:
    async with _started(command, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE) as process:
        assert process.stderr
        log = b""
        while not (match := re.search(rb"listening on (\S+)", log)):
            if not (line := await asyncio.wait_for(process.stderr.readline(), PATIENCE_S)):
                raise BenchmarkError(f"the server did not start:\n{log.decode()}")
            log += line
        rest = asyncio.create_task(process.stderr.read())  # A full pipe would stop the server.
        try:
            http = re.search(rb"serving HTTP at http://(\S+)", log)
            yield Server(process.pid, match[1].decode(), http[1].decode() if http else "")
            if stop_gently:
                process.terminate()
                await asyncio.wait_for(process.wait(), PATIENCE_S)
        except Exception as error:
            with suppress(ProcessLookupError):
                process.kill()
            log += await rest
            raise BenchmarkError(f"{error}\nThe server's log:\n{log.decode()}") from error


class Probe:
    def __init__(self, process: Process) -> None:
        self._process = process
        self.checks, self.slowest_s = 0, 0.0

    async def tell(self, command: str) -> None:
        """Returns once the probe has obeyed, with the figures up to date."""
        assert self._process.stdin
        self._process.stdin.write(f"{command}\n".encode())
        await self.read()

    async def read(self) -> None:
        assert self._process.stdout
        if not (words := (await self._process.stdout.readline()).split()):
            raise BenchmarkError("a health check failed")
        self.checks, self.slowest_s = int(words[0]), float(words[1])


@asynccontextmanager
async def probing(address: str) -> AsyncIterator[Probe]:
    command = (sys.executable, "-m", "benchmarks.probe", address)
    async with _started(command, stdin=PIPE, stdout=PIPE) as process:
        probe = Probe(process)
        await probe.read()
        yield probe
