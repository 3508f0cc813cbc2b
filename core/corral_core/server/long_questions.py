"""Questions that are mostly quick, and go to a forked copy of the core when they are not."""

import asyncio
import pickle
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from google.protobuf.message import Message
from grpc import StatusCode

from corral_core.intake.checks import InvalidInputError
from corral_core.planner import trial
from corral_core.server.engine import StreamError
from corral_core.server.forks import Fork, ForkError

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


class LongQuestions:
    """One copy at a time, since each can come to take as much memory as the core."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def ask(self, work: Callable[[], M], kind: type[M], *, long: bool = False) -> M:
        """`work` may be cut short at any step of a trial, and begun again on a later state."""
        for _ in range(0 if long else 2):
            token = trial.watcher.set(patience := _Patience())
            try:
                return work()
            except _TooLongError:
                pass
            finally:
                trial.watcher.reset(token)
            await asyncio.sleep(0.01)  # For all that has had to wait, before the next pause.
            if patience.stepped:  # Or else its time went on reading what is now kept.
                break
        try:
            found = pickle.loads(await self._on_a_copy(partial(_outcome, work)))
        except ForkError as error:
            raise StreamError(StatusCode.RESOURCE_EXHAUSTED, f"no answer: {error}") from None
        if not isinstance(found, bytes):
            raise StreamError(*found)
        return kind.FromString(found)

    async def _on_a_copy(self, work: Callable[[], bytes]) -> bytes:
        await self._turn.acquire()
        try:
            result = asyncio.get_running_loop().run_in_executor(None, Fork(work).result, _TIMEOUT_S)
        except BaseException:
            self._turn.release()
            raise
        # The copy carries on if its caller gives up, and so keeps its turn.
        result.add_done_callback(lambda _: self._turn.release())
        return await asyncio.shield(result)


def _outcome(work: Callable[[], Message]) -> bytes:
    try:
        return pickle.dumps(work().SerializeToString())
    except InvalidInputError as error:
        return pickle.dumps((StatusCode.INVALID_ARGUMENT, str(error)))
    except StreamError as error:
        return pickle.dumps((error.code, str(error)))
