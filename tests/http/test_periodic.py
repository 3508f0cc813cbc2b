"""When the looks at the whole cluster are taken."""

import asyncio
from types import SimpleNamespace

import pytest

from corral_core.server.inspection import inspector

CASES = {
    "an idle core is looked at when that is due": (0, 10),
    "a burst is waited out": (13.95, 14),
    "a core that is always busy is looked at all the same": (1000, 30),
}


@pytest.mark.parametrize(("busy_until_s", "want_s"), CASES.values(), ids=list(CASES))
async def test_a_look_waits_for_a_lull(monkeypatch, busy_until_s, want_s):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    async def look():
        raise asyncio.CancelledError

    monkeypatch.setattr(inspector, "asyncio", SimpleNamespace(sleep=sleep, Lock=asyncio.Lock))
    engine = SimpleNamespace(busy=lambda: sum(slept) < busy_until_s)
    with pytest.raises(asyncio.CancelledError):
        await inspector.Periodic(engine, look, 10).run()
    assert sum(slept) == pytest.approx(want_s)
