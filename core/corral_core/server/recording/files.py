"""Writing a recording, from a thread of its own, so that no disk can hold up scheduling."""

import errno
import fcntl
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

import msgspec

from corral_core.server.forks import Fork, ForkError
from corral_core.server.recording import format
from corral_core.server.recording.format import RecordingError

log = logging.getLogger(__name__)

MAX_BACKLOG_BYTES = 128 * 2**20
MAX_OLDER_FILES = 20
_FILES = 4  # The calls in one file take this part of the size.
_GATHER_S = 0.05
SNAPSHOT_S = 600
_HEADER_START = b'{"format":"%s"' % format.FORMAT.encode()


class Files:
    """FILE is the newest, and FILE.1 the one before. Together they take at most `size_bytes`."""

    def __init__(self, path: Path, size_bytes: int) -> None:
        self.path = Path(os.path.realpath(path))
        self.stopped = ""  # Why, once it has.
        self._closed = False
        self._size_bytes = size_bytes
        self._backlog: deque[bytes | Fork | None] = deque()
        self._news = threading.Event()
        self._thread = threading.Thread(target=self._write_backlog, name="recorder", daemon=True)
        self._pid = os.getpid()
        # Only one of the two threads changes each of these.
        self._given = self._given_before_file = self._written = 0
        self._forks = self._forks_read = 0
        self._file: BinaryIO | None = None
        self._file_bytes = self._checksum = 0
        self._older: list[tuple[Path, int]] = []  # With their sizes, newest first.

    def open(self, start: bytes) -> None:
        """Raises RecordingError if the path is wrong. A full disk only stops the recording."""
        try:
            if self.path.is_dir():
                self.path /= format.NAME_IN_DIRECTORY
            for number in range(MAX_OLDER_FILES + 1):
                _check_replaceable(self._numbered(number))
            self._begin_file(start)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise RecordingError(f"cannot record to {self.path}: {error.strerror}") from None
            self.stop(str(error.strerror))
        else:
            log.info("recording to %s", self.path)
        self._thread.start()

    def active(self) -> bool:
        """Not in a forked copy of the core."""
        return not (self.stopped or self._closed) and os.getpid() == self._pid

    def wants_next_file(self) -> bool:
        full = self._given - self._given_before_file > self._size_bytes // _FILES
        return full and self._forks == self._forks_read

    def next_file(self, start: Fork) -> None:
        self._given_before_file = self._given
        self._forks += 1
        self._give(start)

    def add(self, entry: bytes) -> None:
        if self._given - self._written > MAX_BACKLOG_BYTES:
            self.stop(f"the disk is more than {MAX_BACKLOG_BYTES // 2**20} MiB behind")
        else:
            self._given += len(entry)
            self._give(entry)

    def stop(self, cause: str) -> None:
        if not self.stopped:
            self.stopped = cause
            log.error("recording to %s has stopped, and scheduling goes on: %s", self.path, cause)

    def close(self, wait_s: float = 10) -> None:
        """Blocks until all is written, unless the disk hangs."""
        self._closed = True
        self._give(None)
        self._thread.join(wait_s)
        if self._thread.is_alive():
            self.stop(f"its end was not written within {wait_s} s")

    def _give(self, item: bytes | Fork | None) -> None:
        self._backlog.append(item)
        if not self._news.is_set():
            self._news.set()

    # The writer's thread

    def _write_backlog(self) -> None:
        while True:
            self._news.wait()
            if self._backlog and self._backlog[-1] is not None:
                time.sleep(_GATHER_S)  # Each turn here takes the interpreter from the scheduler.
            self._news.clear()
            entries = []
            for _ in range(len(self._backlog)):
                item = self._backlog.popleft()
                if isinstance(item, bytes):
                    entries.append(item)
                    continue
                self._store(entries, item)
                if item is None:
                    self._close_file()
                    return
                entries = []
            self._store(entries, None)

    def _store(self, entries: list[bytes], then: Fork | None) -> None:
        """After a failure nothing more is written, as it would follow a gap."""
        try:
            try:
                if self._file and entries:
                    self._write(self._lines(entries))
            finally:
                self._written += sum(map(len, entries))
                start = then.result(SNAPSHOT_S) if then else None
            if self._file and start:
                self._begin_file(start)
        except (OSError, ForkError, RecordingError) as error:
            self._close_file()
            cause = str(error.strerror if isinstance(error, OSError) else error)
            self.stop(f"the snapshot failed: {cause}" if isinstance(error, ForkError) else cause)
        self._forks_read += bool(then)

    def _lines(self, entries: list[bytes]) -> bytes:
        parts: list[bytes] = []
        for entry in entries:
            if len(entry) > format.MAX_LINE_BYTES - 100:
                raise RecordingError("the state is larger than a recording can hold")
            self._checksum = crc32(entry, self._checksum)
            parts += format.framed(self._checksum, entry)
        return b"".join(parts)

    def _begin_file(self, start: bytes) -> None:
        header = format.Header(format.FORMAT, format.VERSION, version("corral-scheduler"))
        self._checksum = self._file_bytes = 0
        data = msgspec.json.encode(header) + b"\n" + self._lines([start])
        self._check_room(len(data))  # Before the last good file is given up for it.
        self._older = []
        for number in reversed(range(MAX_OLDER_FILES)):
            path, older = self._numbered(number), self._numbered(number + 1)
            with suppress(FileNotFoundError):
                if size := path.stat().st_size:
                    path.replace(older)
                    self._older.insert(0, (older, size))
        self._close_file()
        # It names users and their jobs, so only its owner may read it.
        self._file = open(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600), "wb", 0)  # noqa: SIM115
        with suppress(OSError):  # Not every file system has locks.
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self._write(data)

    def _write(self, data: bytes) -> None:
        assert self._file
        self._file_bytes += len(data)
        self._check_room(self._file_bytes)
        while self._file_bytes + sum(size for _, size in self._older) > self._size_bytes:
            self._older.pop()[0].unlink(missing_ok=True)
        left = memoryview(data)
        while left:
            left = left[self._file.write(left) :]

    def _check_room(self, file_bytes: int) -> None:
        if file_bytes > self._size_bytes:
            raise RecordingError(
                f"one file needs {file_bytes / 2**20:.1f} MiB, which is more than --record-size"
            )

    def _close_file(self) -> None:
        file, self._file = self._file, None
        if file:
            with suppress(OSError):
                file.close()

    def _numbered(self, number: int) -> Path:
        return self.path.with_name(f"{self.path.name}.{number}") if number else self.path


def _check_replaceable(path: Path) -> None:
    """It will be renamed and in the end deleted, so it must be a recording, and nobody's now."""
    if not path.exists():
        return
    if not path.is_file():
        raise RecordingError(f"cannot record to {path}: it is not a regular file")
    with path.open("rb") as file:
        if not _HEADER_START.startswith(file.read(len(_HEADER_START))):
            raise RecordingError(f"cannot record to {path}: it exists, and is not a recording")
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RecordingError(f"cannot record to {path}: another core does") from None
        except OSError:
            pass
