"""A stored recording of version 1, whole and as it may reach us."""

import gzip
import json
import os
from pathlib import Path
from typing import get_args

import msgspec
import pytest

from corral_core.server.recording import format
from corral_core.server.recording.format import RecordingError
from corral_core.server.recording.reader import open_recording
from tests.recording.histories import replayed
from tests.recording.lines import entries, write

VERSION_1 = Path(__file__).with_name("version-1.rec")
DATA = VERSION_1.read_bytes()


def holds(whole, part):
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], inner) for key, inner in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_version_1_opens_whole():
    """The file stands for what users have stored, and has every field. It is never regenerated."""
    replay = replayed(VERSION_1)
    assert (replay.difference, replay.decisions["placed"]) == (None, 4)
    with open_recording(VERSION_1) as recording:
        calls = [call for _, call in recording.calls()]
    assert {type(call) for call in calls} <= set(get_args(format.Call))
    assert len({type(call) for call in calls}) == 9
    for call, stored in zip(calls, entries(VERSION_1)[1][1:], strict=True):
        assert holds(json.loads(msgspec.json.encode(call)), json.loads(stored))


COPIES = {
    "gzipped": gzip.compress(DATA),
    "with a BOM and CRLF": b"\xef\xbb\xbf" + DATA.replace(b"\n", b"\r\n"),
    "with blank lines": DATA.replace(b"\n", b"\n\n"),
    "without the last line break": DATA.rstrip(),
    "with the zeros that a power cut leaves": DATA + bytes(200_000),
}


@pytest.mark.parametrize("data", COPIES.values(), ids=list(COPIES))
def test_a_copy_reads_like_the_original(path, data):
    path.write_bytes(data)
    copy, original = replayed(path), replayed(VERSION_1)
    assert (copy.difference, copy.calls) == (None, original.calls)


def test_a_file_cut_anywhere_replays_to_its_last_whole_entry(path):
    after_snapshot = DATA.index(b"\n", DATA.index(b"\n") + 1) + 1
    for length in range(after_snapshot, len(DATA), 397):
        path.write_bytes(DATA[:length])
        replay, whole = replayed(path), DATA[: length + 1].count(b"\n") - 2
        assert replay.difference is None
        assert replay.calls == whole + DATA[length:].startswith(b"]\n")
    zipped = gzip.compress(DATA)
    path.write_bytes(zipped[:-200])
    with open_recording(path) as recording:
        assert recording.cut_short
    assert 0 < replayed(path).calls < replayed(VERSION_1).calls


def without_line(number):
    lines = DATA.splitlines(keepends=True)
    return b"".join(lines[: number - 1] + lines[number:])


BAD = {
    "empty": (b"", "is empty"),
    "only a header": (DATA[: DATA.index(b"\n") + 1], "cut short before"),
    "half a snapshot": (DATA[:300], "cut short before"),
    "a config": (b"partitions: []\n", "not a Corral recording"),
    "other JSON": (b'{"format":"corral-snapshot","version":1}', "not a Corral recording"),
    "deep JSON": (b'{"a":' * 60_000, "not a Corral recording"),
    "UTF-16": (DATA.decode().encode("utf-16"), "is UTF-16"),
    "a later version": (DATA.replace(b'"version":1', b'"version":2', 1), "2, which needs a later"),
    "a changed byte": (DATA.replace(b'"second"', b'"secone"', 1), r":\d+: .* damaged here; its"),
    "a lost line": (without_line(7), ":7: the recording is damaged here; its first 6 lines"),
    "two files in one": (DATA + DATA, "damaged here"),
    "bad gzip": (gzip.compress(DATA)[:20] + b"\xff" * 100, "cannot be read"),
}


@pytest.mark.parametrize(("data", "text"), BAD.values(), ids=list(BAD))
def test_a_bad_file_is_refused(path, data, text):
    path.write_bytes(data)
    with pytest.raises(RecordingError, match=text):
        replayed(path)


@pytest.mark.parametrize(("start", "text"), [(b"", "not a Corral"), (DATA, "damaged here")])
def test_a_huge_file_is_refused_without_reading_it(path, start, text):
    path.write_bytes(start)
    os.truncate(path, 2**36)
    with pytest.raises(RecordingError, match=text):
        replayed(path)


FORGED = {
    "an unknown call": (1, '{"type":"Later"}', ":3: this entry is invalid, or of a later release"),
    "a wrong type": (1, '{"type":"Step","now_ns":"x"}', ":3: this entry is invalid"),
    "no snapshot": (0, '{"type":"Start","now_ns":1,"snapshot":{}}', "snapshot is damaged"),
}


@pytest.mark.parametrize(("index", "entry", "text"), FORGED.values(), ids=list(FORGED))
def test_a_bad_entry_with_a_right_checksum_is_refused(path, index, entry, text):
    header, lines = entries(VERSION_1)
    lines[index] = entry
    write(path, header, lines)
    with pytest.raises(RecordingError, match=text):
        replayed(path)


def test_what_is_no_file_is_refused(path):
    with pytest.raises(RecordingError, match="No such file"):
        replayed(path)
    os.mkfifo(path)
    with pytest.raises(RecordingError, match="not a regular file"):
        replayed(path)
