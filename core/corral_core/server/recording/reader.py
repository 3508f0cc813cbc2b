"""Reading a recording. All its checksums are checked first, so that damage is found at once."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from itertools import count, islice
from pathlib import Path
from typing import TypeVar

import msgspec

from corral_core.config.problems import damage
from corral_core.scheduler import Scheduler
from corral_core.server.recording import format
from corral_core.server.recording.format import RecordingError
from corral_core.snapshot.format import SnapshotError

T = TypeVar("T")

_GZIP_MAGIC = b"\x1f\x8b"
_BOM = b"\xef\xbb\xbf"
_GLANCE_BYTES = 2**16  # Of a line, before it is known to be an entry.
_ZEROS_BYTES = 2**25  # A power cut can leave these in place of the last writes.
_FRAME = re.compile(rb'\["([0-9a-f]{8})",(?=\{)')
_START = msgspec.json.Decoder(format.Start)
_CALL: msgspec.json.Decoder[format.Call] = msgspec.json.Decoder(format.Call)


class Recording:
    """It may be gzipped, or still being written. All methods raise RecordingError."""

    def __init__(self, path: Path, file: BufferedIOBase) -> None:
        self.path = path
        self.release = ""  # That wrote it.
        self.cut_short = False
        self._file = file
        self._count = sum(1 for _ in self._entries())
        if not self._count:
            raise RecordingError(f"{path} is cut short before the end of its snapshot")

    def start(self) -> tuple[int, Scheduler]:
        """When it begins, and a scheduler in the state of that time."""
        start = self._decode(_START, *next(self._entries()))
        try:
            return start.now_ns, Scheduler.restore(bytes(start.snapshot))
        except SnapshotError as error:
            raise RecordingError(f"{self.path}: {error}") from None

    def calls(self) -> Iterator[tuple[int, format.Call]]:
        """Each with the number of its line."""
        for line, entry in islice(self._entries(), 1, self._count):
            yield line, self._decode(_CALL, line, entry)

    def _decode(self, decoder: msgspec.json.Decoder[T], line: int, entry: bytes) -> T:
        try:
            return decoder.decode(entry)
        except (ValueError, RecursionError) as error:
            cause = damage(error)
            raise RecordingError(
                f"{self.path}:{line}: this entry is invalid, or of a later release: {cause}"
            ) from None

    def _entries(self) -> Iterator[tuple[int, bytes]]:
        try:
            self._file.seek(0)
            self._check_header(self._file.readline(_GLANCE_BYTES))
            yield from self._checked_lines()
        except EOFError:  # Of gzip.
            self.cut_short = True
        except (OSError, zlib.error) as error:
            raise _unreadable(self.path, error) from None

    def _check_header(self, line: bytes) -> None:
        if not line:
            raise RecordingError(f"{self.path} is empty")
        if line.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise RecordingError(f"{self.path} is UTF-16, and a recording is UTF-8")
        try:
            header = msgspec.json.decode(line.removeprefix(_BOM), type=format.Header)
        except (ValueError, RecursionError):
            header = None
        if header is None or header.format != format.FORMAT or header.version < 1:
            raise RecordingError(
                f"{self.path} is not a Corral recording: its first line is not the header "
                "that --record writes"
            )
        if header.version > format.VERSION:
            raise RecordingError(
                f"{self.path} has format version {header.version}, "
                "which needs a later release of Corral"
            )
        self.release = header.release

    def _checked_lines(self) -> Iterator[tuple[int, bytes]]:
        checksum = 0
        for number in count(2):
            if not (line := self._file.readline(_GLANCE_BYTES)):
                return
            frame, most = _FRAME.match(line), _GLANCE_BYTES
            if len(line) == most and not line.endswith(b"\n") and (frame or line[0] == 0):
                most = format.MAX_LINE_BYTES if frame else _ZEROS_BYTES
                line += self._file.readline(most - len(line))
            if line.isspace():
                continue
            entry = line.rstrip()[frame.end() : -1] if frame else b""
            checksum = zlib.crc32(entry, checksum)
            if frame and checksum == int(frame[1], 16):
                yield number, entry
            elif len(line) < most and not line.endswith(b"\n"):
                self.cut_short = True
                return
            else:
                rest = f"; its first {number - 1} lines can be replayed alone" if number > 2 else ""
                raise RecordingError(f"{self.path}:{number}: the recording is damaged here{rest}")


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    """It stays open, since the core that writes it may rename it."""
    try:
        if path.is_dir():
            path /= format.NAME_IN_DIRECTORY
        if path.exists() and not path.is_file():
            raise RecordingError(f"{path} is not a regular file")
        file = path.open("rb")
        zipped = file.peek(2).startswith(_GZIP_MAGIC)
    except OSError as error:
        raise _unreadable(path, error) from None
    with file:
        yield Recording(path, gzip.GzipFile(fileobj=file) if zipped else file)


def _unreadable(path: Path, error: Exception) -> RecordingError:
    return RecordingError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}")
