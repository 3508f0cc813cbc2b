import asyncio
import os
import re
import shlex
import signal
import socket
import sys
from collections import Counter

import pytest

from corral_core.server import Core
from corral_mock import ResourceManager
from corral_mock.demo import CONFIG, MAX_JOBS_PER_TEAM, OVERSIZED_JOB, TEAMS, Workload
from tests.cli.process import ANY_PORT, corral, on_terminal, started, unstyled

pytestmark = pytest.mark.slow

DEMO = ("demo", "--listen", ANY_PORT, "--http", ANY_PORT)


@pytest.fixture
def desk(tmp_path):
    """The environment of a desktop whose browser notes what it opens, and those notes."""
    opened, browser = tmp_path / "opened", tmp_path / "browser"
    opened.touch()
    browser.write_text(f'#!/bin/sh\necho "$1" >>{shlex.quote(str(opened))}\n')
    browser.chmod(0o755)
    return {"BROWSER": str(browser), "DISPLAY": "none", "CI": "", "SSH_CONNECTION": ""}, opened


async def test_piped_it_prints_plain_lines_and_a_summary_and_opens_no_browser(desk):
    env, opened = desk
    result = await corral(*DEMO, "--duration", 0.5, env=env)
    assert not opened.read_text()
    assert (result.code, result.err) == (0, "")
    assert "\x1b" not in result.out
    assert re.search(r"^ +0\.0s  gang +\S+ \dx\d GPU on gpu-\d", result.out, re.MULTILINE)
    assert re.search(r"^\d+ jobs: 0 completed, [1-9]\d* running", result.out, re.MULTILINE)


async def test_json_is_alone_on_stdout():
    result = await corral(*DEMO, "--duration", 0.5, "--seed", 3, "--json")
    summary = result.json()
    assert (result.code, summary["seed"], summary["duration_s"]) == (0, 3, 0.5)
    assert summary["jobs"] == summary["completed"] + summary["running"] + summary["waiting"]
    assert summary["jobs"] == sum(queue["jobs"] for queue in summary["queues"])
    assert 50 < summary["gpu_allocation_percent"] <= 100
    assert "a core on 127.0.0.1:" in result.err


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
async def test_the_hint_works_as_typed_and_a_signal_brings_the_summary(stop):
    async with started(*DEMO, "--duration", 0, env={"PATH": os.defpath}) as demo:
        program, *arguments = shlex.split((await demo.expect("terminal: (.*)", "stdout"))[1])
        await demo.expect(" GPU on ", "stdout")
        answer = await corral(*arguments, program=program)
        result = await demo.finish(stop)
    assert "root.research.llm: needs 112" in answer.out
    assert (result.code, result.err) == (0, "")
    assert "MEAN WAIT" in result.out


async def test_it_moves_on_from_a_taken_default_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        script = (
            f"from corral import options; options.DEFAULT_ADDRESS = '127.0.0.1:{port}';"
            "from corral.main import main; main()"
        )
        flags = ("--http", ANY_PORT, "--duration", 0.25)
        result = await corral("-c", script, "demo", *flags, program=sys.executable)
    assert (result.code, result.err) == (0, "")
    assert int(re.search(r"a core on 127\.0\.0\.1:(\d+)", result.out)[1]) != port


@pytest.mark.parametrize(("columns", "lines"), [(80, 24), (120, 45)])
async def test_a_person_gets_a_browser_and_a_live_view_that_fits(desk, columns, lines):
    env, opened = desk
    result = await on_terminal(*DEMO, "--duration", 0.5, columns=columns, lines=lines, env=env)
    live, _, after = result.out.partition("\x1b[?1049l")
    frame = unstyled(live.rpartition("\x1b[H")[2]).removesuffix("\x1b[?25h").splitlines()
    assert result.code == 0
    assert (len(frame), max(map(len, frame))) == (lines, columns)
    for part in ("QUEUES", "NODES", "WAITING", "RUNNING", "DECISIONS", "r6", "research.llm"):
        assert part in "".join(frame)
    assert f"why {OVERSIZED_JOB} --core 127.0.0.1:" in frame[-1]
    assert "MEAN WAIT" in after
    async with asyncio.timeout(30):
        while not opened.read_text():
            await asyncio.sleep(0.02)
    assert frame[-2].split() == ["The", "dashboard", "is", "at", *opened.read_text().split()]


async def test_a_tiny_terminal_over_ssh_does_no_harm_and_gets_no_browser(desk):
    env, opened = desk
    env["SSH_CONNECTION"] = "afar"
    result = await on_terminal(*DEMO, "--duration", 0.5, columns=12, lines=3, env=env)
    assert (result.code, opened.read_text()) == (0, "")


async def play(seed, seconds):
    """The workload against a real core in virtual time, checking every gang as it goes."""
    now_s, story = 0, []

    def clock():
        return (1_700_000_000 + now_s) * 10**9

    async with (
        Core(clock=clock, seed=seed) as core,
        ResourceManager(core.connect, config=CONFIG, clock=clock) as rm,
    ):
        workload = Workload(rm, seed)
        for now_s in range(seconds):
            story += await workload.advance(now_s)
            placed = Counter(application for application, _ in rm.allocations)
            for job in workload.jobs.values():
                assert placed[job.name] == len(job.ends_s)
                assert not job.kind.gang or placed[job.name] in (0, job.members)
    return workload, story


@pytest.mark.parametrize("seed", range(3))
async def test_a_minute_has_something_of_everything(seed):
    workload, story = await play(seed, 60)
    verbs = {item.verb for item in story} - {"evict"}
    assert verbs == {"gang", "placed", "done", "failed", "retry", "back"}
    assert all(workload.totals.completed[team.queue] for team in TEAMS)
    assert workload.jobs[OVERSIZED_JOB].started_s is None


async def test_a_seed_gives_one_story():
    first, again, other = await asyncio.gather(play(1, 20), play(1, 20), play(2, 20))
    assert first[1] == again[1] != other[1]


async def test_a_long_run_does_not_pile_up():
    workload, _ = await play(0, 240)
    assert len(workload.jobs) <= MAX_JOBS_PER_TEAM * len(TEAMS)
    assert workload.totals.completed.total() > 100
    assert workload.totals.evictions
