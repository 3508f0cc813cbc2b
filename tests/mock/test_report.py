"""`simulate --report`: what is plotted, and the page in a browser."""

import pytest

from corral_core.server import Core
from corral_mock import simulator
from corral_mock.simulator.timeline import MAX_STEPS
from corral_mock.traces import Job, Node
from tests.cli.process import corral
from tests.dashboard.chromium import chromium
from tests.scenarios.cluster import config, q

S = 10**9
MARKUP = "<img src=x onerror=alert(1)>&amp;"


async def plotted(nodes, jobs, fill=None):
    clock, timeline = simulator.VirtualClock(), simulator.Timeline()
    async with Core(clock=clock) as core:
        setup = simulator.Setup(core.connect, clock, nodes, timeline=timeline)
        report = await (
            simulator.fill(setup, jobs, fill) if fill else simulator.replay(setup, jobs)
        )
    return report, timeline


async def test_the_course_of_a_replay():
    """Two jobs leave a core free on each node, and a third that needs two waits for 40 s."""
    nodes = [Node(name, {"vcore": 4000}) for name in "ab"]
    jobs = [Job(name, 0, 40 * S, {"vcore": 3000}) for name in "xy"]
    _, timeline = await plotted(nodes, [*jobs, Job("z", 0, 40 * S, {"vcore": 2000})])
    half = MAX_STEPS // 2
    assert timeline.used()["vcore"] == [0.75] * half + [0.25] * half
    assert timeline.waiting() == [1] * half + [0] * half
    assert timeline.idle() == [0.25] * half + [0] * half
    # At the end two cores are left on one node, which are of no use to two jobs in three.
    assert timeline.stranded() == pytest.approx([0.25] * half + [0.25 * 2 / 3] * half)
    assert timeline.wait_by_size() == {1: pytest.approx(40 / 3)}
    within = timeline.started_within()
    assert (within[0], within[-1][1]) == ((1, 2 / 3), 1)
    assert 40 <= within[-1][0] < 45


async def test_a_long_replay_keeps_to_its_steps_and_agrees_with_the_figures():
    jobs = [Job(f"j{n}", n * S, 7 * S, {"vcore": 1000}, members=1 + n % 2) for n in range(60)]
    report, timeline = await plotted([Node("n", {"vcore": 2000})], jobs)
    used = timeline.used()["vcore"]
    assert MAX_STEPS // 2 <= len(used) <= MAX_STEPS
    assert timeline.end == report.makespan_s * S
    mean = 100 * sum(used) / len(used)
    assert mean == pytest.approx(report.utilization_percent["vcore"], abs=0.5)


async def test_scraps_of_gpus_are_stranded_in_a_fill():
    nodes = [Node("n", {"gpu_milli": 4000})]
    report, timeline = await plotted(nodes, [Job("j", 0, 0, {"gpu_milli": 600})], fill=130)
    assert timeline.used()["gpu_milli"][-1] == pytest.approx(0.6)
    assert timeline.stranded()[-1] == pytest.approx(0.4)
    assert timeline.waiting()[-1] == report.unplaced == 4


@pytest.fixture
def files(tmp_path):
    (tmp_path / "nodes.csv").write_text("node,count,vcore,gpu_milli\nn,2,8,2000\n")
    rows = [f"j{n},{n},100,2,1000" for n in range(12)] + [f"{MARKUP},0,1,99,1000"]
    (tmp_path / "jobs.csv").write_text("\n".join(["job,submit_s,run_s,vcore,gpu_milli", *rows]))
    (tmp_path / "open.yaml").write_text(config(q("default")))
    (tmp_path / f"{MARKUP}.yaml").write_text(config(q("default", max=2)))
    names = "nodes.csv", "jobs.csv", "open.yaml", f"{MARKUP}.yaml"
    options = zip(("--nodes", "--jobs", "--config", "--config"), names, strict=True)
    return [part for option, name in options for part in (option, tmp_path / name)]


@pytest.mark.slow
async def test_the_page_in_a_browser(files, tmp_path):
    replay, fill = tmp_path / "replay.html", tmp_path / "fill.html"
    runs = (await corral("simulate", *files, "--report", replay, "--json")).json()["runs"]
    assert [(r["config"], r["makespan_s"]) for r in runs] == [
        ("open.yaml", 303),
        (f"{MARKUP}.yaml", 1200),
    ]
    filled = await corral("simulate", *files, "--fill", 100, "--report", fill)
    assert ["GPUs allocated", "75.00%", "25.00%"] in filled.rows()
    async with chromium() as browser:
        page, seen, backgrounds = await browser.new_page(), [], set()
        page.on("request", lambda request: seen.append(request.url))
        page.on("console", lambda message: seen.append(message.text))
        await page.set_viewport_size({"width": 380, "height": 800})
        for path, scheme, plots in ((replay, "light", 7), (fill, "dark", 4)):
            await page.emulate_media(color_scheme=scheme)
            await page.goto(path.as_uri())
            backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))
            assert await page.locator("thead th").all_inner_texts() == [r["config"] for r in runs]
            assert await page.locator("img, script").count() == 0
            assert await page.get_by_role("img").count() == plots
            assert await page.evaluate("document.documentElement.scrollWidth") <= 380
    assert (seen, len(backgrounds)) == ([replay.as_uri(), fill.as_uri()], 2)


@pytest.mark.slow
async def test_a_report_does_not_replace_an_input(files):
    before = files[3].read_text()
    result = await corral("simulate", *files, "--report", files[3])
    assert (result.code, files[3].read_text()) == (1, before)
    assert "one of the inputs" in result.err
