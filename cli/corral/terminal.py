"""What every command needs from its process: output, users' mistakes and signals."""

import json
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from rich.console import Console

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

T = TypeVar("T")

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


class UserError(Exception):
    """A mistake that the user can mend. The command prints it and exits 1."""


class Interrupted(SystemExit):
    """SIGINT or SIGTERM ended the work. Left uncaught, it exits with 128 plus the signal."""


def plain(text: str) -> str:
    """Escapes whatever a terminal would obey or hide, line breaks and bidi marks included."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_json(value: object) -> None:
    """Writes ASCII only, so that no name in it can act on a terminal."""
    from msgspec.json import format as indent  # Several times quicker than json's own.

    text = json.dumps(value)
    with suppress(ValueError):  # It refuses NaN, and the escapes of a file name that isn't UTF-8.
        text = indent(text)
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def interrupt(number: int, _frame: FrameType | None = None) -> NoReturn:
    """The signal handler while no event loop runs."""
    raise Interrupted(128 + number)


@contextmanager
def on_stop_signals(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _report_unless_harmless(loop: "AbstractEventLoop", context: dict[str, Any]) -> None:
    """uvloop calls it fatal if a TLS connection is closed while its last bytes are being read."""
    error = context.get("exception")
    closed = isinstance(error, RuntimeError) and str(error).endswith("the handler is closed")
    if not (closed and context["message"] == "Fatal error on SSL protocol"):
        loop.default_exception_handler(context)


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Runs it to its end. SIGINT or SIGTERM cancels it, and Interrupted is raised once it has
    cleaned up. A second signal does not wait for that."""
    import asyncio  # Here, because --help has no use for it.

    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]

    received: list[int] = []

    def cancel(number: int, _frame: FrameType | None) -> None:
        if received:
            interrupt(number)
        received.append(number)
        loop.call_soon_threadsafe(task.cancel)

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        loop = runner.get_loop()
        loop.set_exception_handler(_report_unless_harmless)
        task = loop.create_task(coroutine)
        try:
            with on_stop_signals(cancel):
                result = loop.run_until_complete(task)
        except asyncio.CancelledError:
            if not received:
                raise
    if received:
        interrupt(received[0])
    return result
