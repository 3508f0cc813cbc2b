"""The same answers from the command and over HTTP."""

import pytest

from corral_core.server import listen
from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert
from tests.http.site import serving
from tests.scenarios.cluster import config, q, size

pytestmark = pytest.mark.slow


@pytest.fixture
async def site():
    async with serving(config(q("a", max=2))) as site, listen(site.core, ANY_PORT) as address:
        site.asking = "--core", address
        site.rm.add_node("n1", size(4), attributes={"rack": "r1"})
        site.rm.add_node("n2", size(4))
        site.rm.add_application(HOSTILE, queue="root.a")
        site.rm.ask(HOSTILE, "running", size(1), node="n1")
        site.rm.add_application("job", queue="root.a", min_members=3)
        site.rm.ask("job", "worker", size(1), 3)
        await site.rm.sync()
        site.clock.now_ns += 7200 * 10**9
        yield site


async def test_why(site):
    shown = await corral("why", "job", *site.asking)
    assert "  starts now if root.a's max were 2 vcore higher (4)\n" in shown.out
    answer = (await corral("why", "job", "--json", *site.asking)).json()
    assert answer == await site.get("/api/v1/why?name=job&remedies=1")
    assert answer["explanations"][0]["remedies"][0]["limits"][0]["after"] == 4000
    assert "Remedies" not in (await corral("why", "job", "--no-remedies", *site.asking)).out


async def test_preview(site, tmp_path):
    file, text = tmp_path / "queues.yaml", config(q("a", max=4))
    file.write_text(text, encoding="utf-16")
    shown = await corral("preview", file, "--drain", "rack=r1", *site.asking)
    assert ["job", "root.a", "3", "3 CPU", "now"] in shown.rows()
    assert "max vcore: 2 -> 4" in shown.out
    assert ["work lost", "2.00 CPU-hours"] in shown.rows()
    assert is_inert(shown.out)
    answer = (await corral("preview", file, "--json", *site.asking)).json()
    assert answer == await site.post("/api/v1/preview", json={"config": text})
    assert (await site.rm.sync()).allocated == []


async def test_refusals(site, tmp_path):
    (file := tmp_path / "queues.yaml").write_text("")
    empty = await corral("preview", file, *site.asking)
    assert (empty.code, "it defines no partition" in empty.err) == (1, True)
    unknown = await corral("preview", "--drain", "rack=r9", *site.asking)
    assert (unknown.code, unknown.err) == (1, "error: no node matches the selector\n")
    await site.post("/api/v1/preview", 400, json={"drain": "rack=r9"})
