"""The files that a core writes, and what it does when it cannot."""

import asyncio
import errno
import os
import stat
import threading

import pytest

from corral_core.server import Core
from corral_core.server.recording import files
from corral_core.server.recording.format import Destination, RecordingError
from tests.recording.histories import check, files_of, recorded, replayed
from tests.scenarios.cluster import size


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)


async def churn(cluster, jobs):
    """Each job is placed, so scheduling goes on."""
    writer = cluster.core.recorder.files
    cluster.checked = False
    cluster.add_node("n1", size(1))
    cluster.app("app")
    for index in range(jobs):
        cluster.ask("app", f"job{index}", size(1))
        assert await cluster.placed() == [f"job{index}"]
        cluster.release("app", f"job{index}")
        await until(lambda: writer.stopped or writer._forks == writer._forks_read)


async def test_the_files_together_keep_to_the_size(path):
    async with recorded(path, size_bytes=20_000) as cluster:
        await churn(cluster, 50)
    kept = files_of(path)
    assert 10_000 < sum(file.stat().st_size for file in kept) <= 20_000
    assert 10 < check(path)["placed"] < 50
    assert "job49" in "".join(file.read_text() for file in kept)
    replays = [replayed(file) for file in kept]
    assert [replay.start_ns for replay in replays] == sorted(r.start_ns for r in replays)
    assert {stat.S_IMODE(file.stat().st_mode) for file in kept} == {0o600}


async def test_a_restart_keeps_the_recording_of_the_core_before(path):
    for jobs in 1, 2:
        async with recorded(path.parent) as cluster:
            await churn(cluster, jobs)
    assert [replayed(file).decisions["placed"] for file in files_of(path)] == [1, 2]
    assert replayed(path.parent).decisions["placed"] == 2


async def test_a_state_too_large_for_the_size_stops_the_recording(path, caplog):
    async with recorded(path, size_bytes=5000) as cluster:
        for index in range(100):
            cluster.add_node(f"spare{index}", {"memory": 1})
        await churn(cluster, 2)
    assert "more than --record-size" in caplog.text
    assert sum(file.stat().st_size for file in files_of(path)) <= 5000


@pytest.mark.parametrize("writes", [0, 1])
async def test_a_full_disk_stops_only_the_recording(path, writes, monkeypatch, caplog):
    write, left = files.Files._write, iter(range(writes))

    def filling(self, data):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(self, data)

    monkeypatch.setattr(files.Files, "_write", filling)
    async with recorded(path) as cluster:
        await until(lambda: cluster.core.recorder.files.stopped)
        await churn(cluster, 3)
        assert not cluster.core.recorder.files.active()
    assert caplog.text.count("scheduling goes on: No space left on device") == 1


async def test_a_disk_that_hangs_stops_only_the_recording(path, monkeypatch, caplog):
    write, mended = files.Files._write, threading.Event()
    monkeypatch.setattr(files, "MAX_BACKLOG_BYTES", 3000)
    async with recorded(path) as cluster:
        monkeypatch.setattr(files.Files, "_write", lambda *a: mended.wait() and write(*a))
        try:
            await churn(cluster, 20)
        finally:
            mended.set()
    assert "behind" in caplog.text
    assert 0 < check(path)["placed"] < 20


async def test_a_snapshot_that_fails_stops_only_the_recording(path, caplog):
    async with recorded(path, size_bytes=20_000) as cluster:
        cluster.core.recorder._start = lambda now_ns: 1 / 0
        await churn(cluster, 20)
    assert "the snapshot failed: ZeroDivisionError" in caplog.text
    assert 0 < check(path)["placed"] < 20


def _precious(path):
    path.write_text("precious")
    return path


WRONG_PATHS = {
    "no directory": (lambda path: path / "a" / "b", "No such file"),
    "another file": (_precious, "is not a recording"),
    "an older name": (lambda p: _precious(p.with_name("corral.rec.3")) and p, r"3: it exists"),
    "a pipe": (lambda path: os.mkfifo(path) or path, "not a regular file"),
}


@pytest.mark.parametrize(("make", "text"), WRONG_PATHS.values(), ids=list(WRONG_PATHS))
async def test_a_wrong_path_is_refused_and_nothing_is_touched(path, make, text):
    wanted = make(path)
    before = {file: file.stat() for file in path.parent.iterdir()}
    with pytest.raises(RecordingError, match=text):
        await Core(record=Destination(wanted, 2**20)).__aenter__()
    after = {file: file.stat() for file in path.parent.iterdir()}
    assert {f: s.st_size for f, s in after.items()} == {f: s.st_size for f, s in before.items()}


async def test_two_cores_cannot_share_a_file(path):
    async with recorded(path):
        with pytest.raises(RecordingError, match="another core"):
            await Core(record=Destination(path, 2**20)).__aenter__()
    assert files_of(path) == [path]
