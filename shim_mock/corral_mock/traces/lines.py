"""A file's lines, however it was compressed and encoded."""

import codecs
import gzip
import io
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path

from corral_mock.traces.model import TraceError

MAX_LINE_CHARS = 65_536
MAX_LINES = 10_000_000
MAX_FILE_CHARS = 2**30

_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"BZh91AY": "compressed with bzip2",
    b"\xfd7zXZ": "compressed with xz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


def read_lines(path: Path) -> Generator[tuple[int, str]]:
    """Each line that is not blank, with its number. Raises TraceError."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            encoding = _encoding(path, stream.peek(8)[:8])
            errors = "surrogateescape" if encoding == "utf-8-sig" else "strict"
            with io.TextIOWrapper(stream, encoding, errors) as text:
                yield from _numbered(path, text)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TraceError(f"{path}: the gzip data is damaged or cut short ({error})") from None
    except UnicodeError:
        raise TraceError(f"{path}: not a text file, or its encoding is damaged") from None
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror or error}") from None


def _encoding(path: Path, start: bytes) -> str:
    for magic, description in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise TraceError(f"{path}: it is {description}; give it as plain or gzipped text")
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero byte of each ASCII character.
    if start[1:4:2] == b"\0\0":
        return "utf-16-le"
    if start[0:4:2] == b"\0\0":
        return "utf-16-be"
    return "utf-8-sig"


def _numbered(path: Path, text: io.TextIOBase) -> Iterator[tuple[int, str]]:
    number = size = 0
    while line := text.readline(MAX_LINE_CHARS + 1):
        number += 1
        size += len(line)
        if len(line.rstrip("\n")) > MAX_LINE_CHARS:
            raise TraceError(f"{path}:{number}: a line may have {MAX_LINE_CHARS:,} characters")
        if number > MAX_LINES or size > MAX_FILE_CHARS:
            raise TraceError(f"{path}: a trace may have {MAX_LINES:,} lines and 1 GiB of text")
        if not line.isascii():
            line = _mend(line)
        if line and not line.isspace():
            yield number, line.rstrip("\n")


def _mend(line: str) -> str:
    """What is not UTF-8 was most likely saved by Windows. Joined files have marks inside."""
    raw = line.encode("utf-8", "surrogateescape")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")
