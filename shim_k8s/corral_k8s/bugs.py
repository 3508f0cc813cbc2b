"""What the shim does about an exception that nothing expects: it logs it, counts it and goes on.

Ending the process would not help, since the standby would meet the same input. Where one pod or
node is to blame, quarantine.py sets that aside as well.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from types import TracebackType

log = logging.getLogger(__name__)

FIRST_REST_S = 0.5
LONGEST_REST_S = 30.0

count = 0  # For the metric, and for the tests, which fail if it rises.


def tally() -> None:
    global count
    count += 1


def report(task: str, error: BaseException) -> None:
    tally()
    log.error("could not %s, which is a bug in Corral", task, exc_info=error)


def blame(error: BaseException) -> str:
    """For users. The exception's text is left to the log, as it may name others' objects."""
    return f"Corral has failed on it with {type(error).__name__}"


class contained:
    """A block whose failure is reported, and goes no further. It can be entered again."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, at: TracebackType | None) -> bool:
        if isinstance(error, Exception):
            report(self._task, error)
        return isinstance(error, Exception)


async def keep_going(task: str, run: Callable[[], Coroutine[None, None, None]]) -> None:
    """Starts a loop again after it has failed, with a rest that doubles while it keeps failing."""
    rest_s = 0.0
    while True:
        began_s = time.monotonic()
        with contained(task):
            await asyncio.create_task(run())  # Apart, so that only our own cancellation counts.
            return
        if (own := asyncio.current_task()) and own.cancelling():  # It failed while it was ending.
            raise asyncio.CancelledError
        steady = time.monotonic() - began_s > 2 * LONGEST_REST_S
        rest_s = FIRST_REST_S if steady or not rest_s else min(2 * rest_s, LONGEST_REST_S)
        await asyncio.sleep(rest_s)
