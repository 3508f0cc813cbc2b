"""Questions that are mostly quick, and go to a forked copy of the core when they are not."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from google.protobuf.message import Message
from grpc import StatusCode

from corral_core.intake.checks import InvalidInputError
from corral_core.planner import trial
from corral_core.server import collector
from corral_core.server.copies import Copies, NoAnswerError
from corral_core.server.engine import StreamError

M = TypeVar("M", bound=Message)

PATIENCE_S = 0.15
_TIMEOUT_S = 60


class _TooLongError(Exception):
    pass


class _Patience:
    def __init__(self) -> None:
        self.stepped = False
        self._since_s = time.monotonic()

    def __call__(self) -> None:
        if time.monotonic() - self._since_s >= (PATIENCE_S if self.stepped else PATIENCE_S / 2):
            raise _TooLongError
        self.stepped = True


async def ask(copies: Copies, work: Callable[[], M], kind: type[M], *, long: bool = False) -> M:
    """`work` may be cut short at any step of a trial, and begun again on a later state."""
    for _ in range(0 if long else 2):
        token = trial.watcher.set(patience := _Patience())
        try:
            with collector.put_off():
                return work()
        except _TooLongError:
            pass
        finally:
            trial.watcher.reset(token)
        await asyncio.sleep(0.01)  # For all that has had to wait, before the next pause.
        if patience.stepped:  # Or else its time went on reading what is now kept.
            break
    try:
        found = await copies.read(partial(_outcome, work), _TIMEOUT_S)
    except NoAnswerError as error:
        raise StreamError(StatusCode.RESOURCE_EXHAUSTED, f"no answer: {error}") from None
    if not isinstance(found, bytes):
        raise StreamError(*found)
    return kind.FromString(found)


def _outcome(work: Callable[[], Message]) -> bytes | tuple[StatusCode, str]:
    try:
        return work().SerializeToString()
    except InvalidInputError as error:
        return StatusCode.INVALID_ARGUMENT, str(error)
    except StreamError as error:
        return error.code, str(error)
