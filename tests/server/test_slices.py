"""No slice of a request does much, and the slices together do what the whole would."""

from types import SimpleNamespace

import pytest

from corral_core import messages as m
from corral_core.objects.chargeback import meter
from corral_core.server import charges, slices
from corral_core.server.engine import Engine
from tests.support import invariants
from tests.support.driver import Driver, app, ask, node, traits

ENDS = {"a removal": m.RemoveApplication("", "a"), "a release of all": m.Release("", "a", "")}
WORK = {
    "plain": [app("a"), *(ask("a", f"k{i}", vcore=1) for i in range(90))],
    "counted": [app("a"), ask("a", "k", count=90, vcore=1)],
    "a gang": [app("a", min_members=50), ask("a", "k", count=90, vcore=1)],
    "placeholders": [
        app("a"),
        ask("a", "k", count=60, traits=traits(role="w", placeholder=True), vcore=1),
    ],
}


def started(work):
    driver = Driver()
    driver.run(node("n1", vcore=30), node("n2", vcore=30), *work)
    driver.run(after_s=5)
    return driver


def news(effects):
    return [(type(e), getattr(e, "key", ""), getattr(e, "message", "")) for e in effects]


@pytest.mark.parametrize("work", WORK.values(), ids=list(WORK))
@pytest.mark.parametrize("end", ENDS.values(), ids=list(ENDS))
def test_a_large_application_ends_a_slice_at_a_time(monkeypatch, work, end):
    monkeypatch.setattr(slices, "INPUT_SLICE", 10)
    monkeypatch.setattr(slices, "_ENDED_AT_ONCE", 10)
    whole, divided = started(work).core, started(work).core
    ((rm_id, tenant),), inputs = divided.tenants.items(), [end, app("next")]
    whole.apply(0, rm_id, inputs)
    left, effects = inputs[::-1], []
    while left:
        divided.apply(0, rm_id, slices.next_slice(tenant, left))
        effects += (some := divided.take_effects(rm_id))
        assert sum(type(each) is m.Released for each in some) < 20
        assert len(left) <= len(inputs) + 10
    assert news(effects) == news(whole.take_effects(rm_id))
    assert len(effects) > 60
    divided.step(0, 1000)
    invariants.check(divided)


def test_waiting_asks_that_end_with_their_applications_count_towards_a_slice(monkeypatch):
    monkeypatch.setattr(slices, "_EFFECTS", 20)
    work = [app(id) for id in "abcde"] + [
        ask(id, f"k{i}", vcore=31) for id in "abcde" for i in range(10)
    ]
    core = started(work).core
    ((rm_id, tenant),), left = core.tenants.items(), [m.RemoveApplication("", id) for id in "abcde"]
    core.apply(0, rm_id, slices.next_slice(tenant, left))
    assert len(left) == 3


async def test_a_new_registration_enters_the_old_work_in_the_books_a_slice_at_a_time(monkeypatch):
    monkeypatch.setattr(meter, "_SLICE", 10)
    core = started(WORK["plain"]).core
    ((rm_id, tenant),), entered = core.tenants.items(), []
    books = tenant.partitions["default"].meter

    async def let_others_run():
        entered.append(len(books._open))

    monkeypatch.setattr(charges, "let_others_run", let_others_run)
    engine = Engine(core, lambda: core.now_ns, solver=None)
    await engine.register(SimpleNamespace(rm_id=rm_id, ended=None), "", epoch=0)
    assert entered == [30, 60]  # One node's each time.
    assert core.tenants[rm_id] is not tenant
