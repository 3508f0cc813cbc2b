"""The bounds on the books, their stored form, and the cases that the histories leave out."""

import json
import logging
import random
import zlib

import pytest

from corral_core import messages as m
from corral_core.config import parse_config
from corral_core.objects.chargeback import books as books_module
from corral_core.objects.chargeback import books_format
from corral_core.objects.chargeback.books import Books
from corral_core.scheduler import Scheduler
from corral_core.server.charges import log_bills, record
from tests.support.driver import ANY_QUEUE, Driver, app, ask, node
from tests.support.histories import SECOND, START_NS

DAY_MS = 86_400_000
JANUARY_2024_MS = 1_704_067_200_000


def run(books, account, amount, start_ms, end_ms):
    account = books.account(account)
    books.enter(account, "run", (("gpu", amount),), start_ms, 1, start_ms)
    books.enter(account, "run", (("gpu", amount),), end_ms, -1, -end_ms)
    return amount * (end_ms - start_ms)


def busy(days, users):
    books, pick, total = Books(), random.Random(1), 0
    for day in range(days):
        for _ in range(20):
            start_ms = JANUARY_2024_MS + day * DAY_MS + pick.randrange(DAY_MS // 2)
            account = "root.a", f"u{pick.randrange(users)}", ""
            total += run(books, account, pick.randint(1, 8), start_ms, start_ms + 3_333_333)
        books.tidy(now_ms := JANUARY_2024_MS + (day + 1) * DAY_MS)
    return books.closed(now_ms), total


def whole(books):
    return sum(books.between(0, books.until_ms).values())


@pytest.mark.parametrize(
    ("age_ms", "period_ms"),
    [(3_500_001, 60_000), (34 * DAY_MS + 1, 3_600_000), (399 * DAY_MS + 1, DAY_MS)],
)
def test_the_resolution_is_as_the_manual_says(age_ms, period_ms):
    books, now_ms = Books(), JANUARY_2024_MS + 123_456_789
    books.tidy(now_ms)
    assert books.floor(now_ms - age_ms) == (now_ms - age_ms) // period_ms * period_ms


def test_old_use_is_kept_by_the_month_and_then_in_one_sum():
    books = Books()
    total = run(books, ("root.a", "ann", ""), 2, JANUARY_2024_MS, JANUARY_2024_MS + 70 * DAY_MS)
    books.tidy(now_ms := JANUARY_2024_MS + 1000 * DAY_MS)
    february = [books.floor(JANUARY_2024_MS + day * DAY_MS) for day in (40, 65)]
    assert list(books.closed(now_ms).between(*february).values()) == [2 * 29 * DAY_MS]
    books.tidy(now_ms := JANUARY_2024_MS + 3000 * DAY_MS)
    assert (list(books.periods), whole(books.closed(now_ms))) == ([0], total)


def test_crowded_books_lose_detail_and_no_use(monkeypatch):
    monkeypatch.setattr(books_module, "MAX_CELLS", 600)
    monkeypatch.setattr(books_module, "MAX_ACCOUNTS", 30)
    books, total = busy(days=200, users=50)
    assert books.size() <= 600
    assert len(books.accounts) == 31
    assert whole(books) == total


@pytest.mark.parametrize("room", [900_000, 3000, 400])
def test_the_stored_form_keeps_to_its_size_and_its_totals(monkeypatch, room):
    monkeypatch.setattr(books_format, "MAX_BYTES", room)
    books, total = busy(days=50, users=100)
    data = books_format.encode(books)
    assert len(data) <= room
    assert whole(books_format.decode(data)) == total
    assert (books_format.decode(data).periods == books.periods) == (room == 900_000)


VERSION_1 = {
    "version": 1,
    "until_ms": START_NS // 10**6,
    "horizons": [0, 0, 0, 0],
    "series": [["root.old", "ann", "T4", "run", "memory"]],
    "periods": [[60_000, [0], [3], [3000]], [120_000, [0], [-3], [0]]],
}


def replayed(*inputs, tries=1):
    """A new core. All but the last try at a replay break off."""
    driver = Driver()
    driver.core = Scheduler(parse_config(ANY_QUEUE % "fair"))
    for _ in range(tries):
        driver.core.register(driver.now_ns, "rm")
        driver.run(*inputs)
    driver.core.set_synced("rm", True)
    driver.partition = driver.core.tenants["rm"].partition("")
    return driver


def stored(record):
    return m.Charges("", zlib.compress(json.dumps(record).encode()))


def totals(driver):
    books = driver.partition.meter.read(driver.now_ns)
    return {(s[0], s[3]): total / 1000 for s, total in books.between(0, books.until_ms).items()}


def test_version_1_is_read():
    assert totals(replayed(stored(VERSION_1))) == {("root.old", "run"): 3 * 59}


@pytest.mark.parametrize(
    ("charges", "words", "overwritten"),
    [
        (m.Charges("", b"junk"), "damaged", True),
        (stored(VERSION_1 | {"series": []}), "damaged", True),
        (stored(VERSION_1 | {"periods": VERSION_1["periods"][:1]}), "do not balance", True),
        (stored({"version": 2}), "version 2", False),
    ],
)
async def test_a_record_that_cannot_be_read_stops_nothing(charges, words, overwritten):
    driver = replayed(charges, node("n", memory=4))
    assert words in driver.effects[0].reason
    assert driver.run(app("j"), ask("j", "k", memory=1))
    assert bool((await record([driver.partition], driver.now_ns)).partitions) == overwritten


def test_charges_are_refused_once_the_replay_is_over():
    driver = Driver()
    driver.run(stored(VERSION_1))
    assert "belong to the replay" in driver.effects[0].reason
    assert totals(driver) == {}


def test_a_resize_is_charged_from_when_it_happens():
    driver = Driver()
    driver.run(node("n", memory=9), app("j"), ask("j", "k", memory=1))
    driver.run(ask("j", "k", on="n", memory=5), after_s=100)
    driver.run(after_s=10)
    assert totals(driver) == {("root.work", "run"): 150}


def test_work_that_moves_to_another_application_is_charged_once():
    driver = Driver()
    since = m.Traits({m.STARTED_TAG: str(START_NS // SECOND)})
    driver.run(node("n", memory=9), app("j"), app("k", "other"), ask("j", "w", memory=1))
    driver.run(m.Release("", "j", "w"), ask("k", "w", on="n", traits=since, memory=1), after_s=60)
    driver.run(after_s=5)
    assert totals(driver) == {("root.work", "run"): 60, ("root.other", "run"): 5}


def test_a_replay_that_breaks_off_charges_nothing():
    ended = m.EndedWork("", app("j"), (("memory", 1),), "", START_NS - 9 * SECOND, START_NS)
    driver = replayed(ended, tries=3)
    assert totals(driver) == {("root.work", "run"): 9}


def test_placing_costs_the_meter_nothing_and_ended_work_leaves_nothing_behind():
    driver = Driver()
    meter = driver.partition.meter
    driver.run(node("n", memory=50), app("j"), ask("j", "w", 50, memory=1))
    assert not meter._open
    assert not meter._pending
    driver.run(after_s=2)
    assert totals(driver) == {("root.work", "run"): 100}
    driver.run(m.Release("", "j", ""))
    assert not meter._open


def test_each_finished_application_is_logged_once(caplog):
    caplog.set_level(logging.INFO, "corral_core")
    driver = Driver()
    attributes = {m.MODEL_ATTRIBUTE: "T4", m.INSTANCE_TYPE_ATTRIBUTE: "g4"}
    driver.run(m.ChangeNode("", "n", m.NodeAction.CREATE, (("memory", 9),), attributes))
    driver.run(app("j"), ask("j", "w", 2, memory=3), app("k"))
    driver.run(m.Release("", "j", ""), m.RemoveApplication("", "k"), after_s=10)
    driver.run(after_s=3600)
    for _ in range(2):
        log_bills("rm", [driver.partition])
    line = {"kind": "used", "instance_type": "g4", "model": "T4"}
    assert [
        (r.fields["application_id"], r.fields["state"], r.fields["usage"]) for r in caplog.records
    ] == [
        ("k", "Removed", []),
        ("j", "Completed", [line | {"resource_seconds": {"memory": 60}}]),
    ]
