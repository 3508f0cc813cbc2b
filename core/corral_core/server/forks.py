"""Long work on the core's state, done by a forked process so that scheduling need not wait."""

import gc
import os
import select
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

_RESULT_FD = 3


class ForkError(Exception):
    pass


class Fork:
    """Starts `work` on a copy of this process as it is now. Whatever it changes is lost.

    Only the calling thread is copied, so `work` must take no lock: no logging, gRPC or asyncio.
    `result` must be called, and only once.
    """

    def __init__(self, work: Callable[[], bytes]) -> None:
        ends: tuple[int, ...] = ()
        try:
            self._pipe, theirs = ends = os.pipe()
            with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
                self._pid = os.fork()
        except OSError as error:
            for end in ends:
                os.close(end)
            raise ForkError(f"cannot start a process: {error.strerror}") from None
        if not self._pid:
            _work_and_exit(work, theirs)
        os.close(theirs)

    def result(self, timeout_s: float) -> bytes:
        """Blocks, so it belongs in a thread. The process is gone when this returns or raises."""
        deadline_s, poll = time.monotonic() + timeout_s, select.poll()
        chunks: list[bytes] = []
        poll.register(self._pipe)
        try:
            while not chunks or chunks[-1]:
                if not poll.poll(1000 * max(0, deadline_s - time.monotonic())):
                    os.kill(self._pid, signal.SIGKILL)
                    raise ForkError(f"it took more than {timeout_s:g} s")
                chunks.append(os.read(self._pipe, 2**20))
        finally:
            os.close(self._pipe)
            with suppress(ChildProcessError):
                os.waitpid(self._pid, 0)
        # The last byte says how it went, since an event loop may have taken the exit status.
        last = chunks[-2] if len(chunks) > 1 else b""
        data = b"".join([*chunks[:-2], last[:-1]])
        if last.endswith(b"\0"):
            return data
        if last.endswith(b"\1"):
            raise ForkError(data.decode(errors="replace"))
        raise ForkError("its process was killed")


def _work_and_exit(work: Callable[[], bytes], pipe: int) -> NoReturn:
    try:
        gc.disable()  # A collection would touch, and so copy, every page.
        signal.set_wakeup_fd(-1)
        for number in signal.SIGINT, signal.SIGTERM:  # Its parent decides when it ends.
            signal.signal(number, signal.SIG_IGN)
        os.dup2(pipe, _RESULT_FD)
        # A socket or lock that the parent gives up must not stay open here.
        os.closerange(_RESULT_FD + 1, os.sysconf("SC_OPEN_MAX"))
        try:
            data, status = work(), b"\0"
        except Exception as error:
            data, status = repr(error).encode(errors="replace"), b"\1"
        with open(_RESULT_FD, "wb") as file:
            file.writelines((data, status))
    finally:
        os._exit(0)
