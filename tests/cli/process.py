"""Runs the installed command as a real process."""

import asyncio
import json
import os
import re
import sys
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

CORRAL = str(Path(sys.executable).with_name("corral"))
ANY_PORT = "127.0.0.1:0"
PATIENCE_S = 60
_LONGEST_RUN_S = 240  # Some commands work for half a minute on a busy machine.
HOSTILE = "[bold]:fire:\x1b]0;title\x07\x1b[2J\nforged\u202e"
HOSTILE_ESCAPED = r"[bold]:fire:\x1b]0;title\x07\x1b[2J\nforged\u202e"

_OUTSIDE = ("COLUMNS", "LINES", "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "DISABLE_RESERVATION")
_OUTSIDE += ("CORRAL_CORE",)


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def rows(self):
        return [re.split(r" {2,}", line.strip()) for line in self.out.splitlines()]


class Process:
    def __init__(self, process):
        self._process, self.pid = process, process.pid
        self._seen = {"stdout": "", "stderr": ""}

    async def expect(self, pattern, stream="stderr"):
        """Reads up to the next line that matches."""
        async with asyncio.timeout(PATIENCE_S):
            while line := (await getattr(self._process, stream).readline()).decode():
                self._seen[stream] += line
                if match := re.search(pattern, line):
                    return match
        raise AssertionError(f"no {pattern!r} in {await self.finish()}")

    async def finish(self, signal=None):
        if signal:
            self._process.send_signal(signal)
        out, err = await asyncio.wait_for(self._process.communicate(), _LONGEST_RUN_S)
        result = Result(
            self._process.returncode,
            self._seen["stdout"] + (out or b"").decode(),
            self._seen["stderr"] + (err or b"").decode(),
        )
        assert "Traceback" not in result.err, result.err
        return result


@asynccontextmanager
async def started(*arguments, program=CORRAL, env=None, **streams):
    inherited = {name: value for name, value in os.environ.items() if name not in _OUTSIDE}
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        program,
        *map(str, arguments),
        env={**inherited, "PYTHONIOENCODING": "utf-8", "BROWSER": "true", **(env or {})},
        **{"stdin": asyncio.subprocess.DEVNULL, "stdout": pipe, "stderr": pipe, **streams},
    )
    try:
        yield Process(process)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


async def corral(*arguments, **options):
    async with started(*arguments, **options) as process:
        return await process.finish()


async def on_terminal(*arguments, columns=80, lines=24, env=None):
    """Runs it to its end on a pseudo-terminal. `out` is all that was written there."""
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (lines, columns))
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = {"TERM": "xterm-256color", **(env or {})}
    async with started(*arguments, env=env, **streams) as process:
        os.close(theirs)
        result, text = await asyncio.gather(process.finish(), asyncio.to_thread(_drain, ours))
    return Result(result.code, text.replace("\r\n", "\n"), "")


def _drain(terminal):
    chunks = []
    with suppress(OSError):  # How Linux says that the other end has closed.
        while chunk := os.read(terminal, 65536):
            chunks.append(chunk)
    os.close(terminal)
    return b"".join(chunks).decode()


def unstyled(text):
    return re.sub(r"\x1b\[[0-9;]*m", "", text)


def is_inert(text):
    return text.replace("\n", "").isprintable()
