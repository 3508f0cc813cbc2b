"""Whatever a core has decided, its recording decides again."""

import inspect
import json
from collections import Counter

import pytest

from corral_core.intake import tenant
from corral_core.messages import ChangeBudget
from corral_core.scheduler import Scheduler
from corral_core.server import engine
from corral_core.server.recording.recorder import RecordingScheduler
from corral_proto import pb
from tests.recording import histories
from tests.recording.histories import check, recorded, replayed
from tests.recording.lines import entries, write
from tests.scenarios.cluster import size

# What each kind of history must hold, for it to show anything.
WANTED = {
    histories.batch: ['"paused"', '["gang",', '"Settled"', '"SetConfig"'],
    histories.flow: ['"flows":[[', '"flows":null'],
    histories.market: ['"corral.io/bid"', '"PREEMPTED"'],
    histories.devices: ['"SetDevices"', '"topology"'],
    histories.reconnects: ['"synced":false'],
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", WANTED, ids=lambda kind: kind.__name__)
async def test_each_file_of_a_history_replays_alone(kind, tmp_path, monkeypatch, caplog):
    histories.without_real_time(monkeypatch)
    seen, text = Counter(), ""
    for seed, budget in (1, 1), (3, 256):
        monkeypatch.setattr(engine, "STEP_BUDGET", budget)
        await kind(seed, path := tmp_path / f"seed{seed}")
        seen += check(path)
        text += "".join(file.read_text() for file in histories.files_of(path))
    assert "has stopped" not in caplog.text
    assert seen["placed"] > 20
    assert seen["files"] > 2
    assert [part for part in WANTED[kind] if part not in text] == []


def test_every_call_that_can_change_a_decision_is_recorded():
    public = {name for name, _ in inspect.getmembers(Scheduler, callable) if name[0] != "_"}
    harmless = {"config_of", "next_timer_ns", "open_journals", "restore", "take_effects"}
    assert public - vars(RecordingScheduler).keys() == harmless


async def two_jobs(path):
    async with recorded(path) as cluster:
        cluster.add_node("n1", size(1))
        cluster.add_node("n2", size(1))
        cluster.job("first")
        await cluster.sync()
        cluster.job("second")
        await cluster.sync()


async def test_the_first_difference_is_named(path):
    await two_jobs(path)
    assert check(path)["placed"] == 2
    header, lines = entries(path)
    line = next(n for n, text in enumerate(lines) if '"second","second","n2"' in text)
    lines[line] = lines[line].replace('"n2"', '"n1"')
    write(path, header, lines)
    difference = replayed(path).difference
    assert (difference.line, difference.rm_id) == (line + 2, "mock")
    assert difference.recorded == "second of second is placed on n1"
    assert difference.replayed == "second of second is placed on n2"


async def test_an_internal_error_is_recorded_and_happens_again(path, monkeypatch):
    with monkeypatch.context() as faulty:
        faulty.setitem(tenant._HANDLERS, ChangeBudget, lambda *_: 1 / 0)
        async with recorded(path) as cluster:
            with pytest.raises(ZeroDivisionError):
                cluster.scheduler.apply(0, "mock", [ChangeBudget("", 1, 1)])
        replay = replayed(path)
        assert replay.difference is None
        assert ["ZeroDivisionError" in fault for fault in replay.faults] == [True]
    mended = replayed(path).difference
    assert (mended.recorded, mended.replayed) == ("an internal error", "no error")


async def test_numbers_that_json_lacks_do_not_spoil_it(path):
    usage = pb.Usage()
    usage.queues.add(path="root.a", resources={"a": float("nan"), "b": float("inf"), "c": 1.5})
    async with recorded(path) as cluster:
        connection = await cluster.core.connect()
        register = pb.Change()
        register.register.request.rmID = "other"
        await connection.send(pb.Request(changes=[register, pb.Change(usage=usage)]))
        await connection.receive()
        await cluster.sync()
    check(path)
    [line] = [line for line in entries(path)[1] if '"Usage"' in line]
    assert json.loads(line)["inputs"][0]["queues"] == {"root.a": {"c": 1.5}}
