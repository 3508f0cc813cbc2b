"""Long work on the core's state, done by a forked process so that scheduling need not wait."""

import gc
import os
import select
import signal
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

# Unless told otherwise, gRPC stops its threads around every fork and starts them again in both
# processes, which it supports only for clients. It reads this when it is first used.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"


class ForkError(Exception):
    pass


class Fork:
    """Starts `work` on a copy of this process as it is now. Whatever it changes is lost.

    Only the calling thread is copied, so `work` must take no lock: no logging, gRPC or asyncio.
    `result` must be called, and only once. With a lifetime, it ends even if nobody is left to
    end it.
    """

    def __init__(self, work: Callable[[], bytes], lifetime_s: float = 0) -> None:
        self._ended = False
        self._lock = threading.Lock()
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
            _work_and_exit(work, theirs, lifetime_s)
        os.close(theirs)

    def cancel(self) -> None:
        """Ends the process, and its group if it has made one. `result` then raises."""
        with self._lock:  # Once it has been waited for, its id may be another's.
            for kill in () if self._ended else (os.kill, os.killpg):
                with suppress(ProcessLookupError, PermissionError):
                    kill(self._pid, signal.SIGKILL)

    def result(self, timeout_s: float) -> bytes:
        """Blocks, so it belongs in a thread. The process is gone when this returns or raises."""
        deadline_s, poll = time.monotonic() + timeout_s, select.poll()
        chunks: list[bytes] = []
        poll.register(self._pipe)
        try:
            while not chunks or chunks[-1]:
                if not poll.poll(1000 * max(0, deadline_s - time.monotonic())):
                    raise ForkError(f"it took more than {timeout_s:g} s")
                chunks.append(os.read(self._pipe, 2**20))
        finally:
            self.cancel()
            with self._lock:
                self._ended = True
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


def _work_and_exit(work: Callable[[], bytes], pipe: int, lifetime_s: float) -> NoReturn:
    try:
        gc.disable()  # A collection would touch, and so copy, every page.
        signal.set_wakeup_fd(-1)
        for number in signal.SIGINT, signal.SIGTERM:  # Its parent decides when it ends.
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_REAL, lifetime_s)
        _let_go_of_files(pipe)
        try:
            data, status = work(), b"\0"
        except Exception as error:
            data, status = repr(error).encode(errors="replace"), b"\1"
        with open(pipe, "wb") as file:
            file.writelines((data, status))
    finally:
        os._exit(0)


def _let_go_of_files(pipe: int) -> None:
    """A socket or lock that the parent gives up must not stay open here.

    Their numbers stay taken, since a library may still close one: libuv does at each fork.
    """
    nothing = os.open(os.devnull, os.O_RDWR)
    listing = "/proc/self/fd" if os.path.isdir("/proc/self/fd") else "/dev/fd"
    for number in map(int, os.listdir(listing)):
        if number > 2 and number not in (pipe, nothing):
            os.dup2(nothing, number)
