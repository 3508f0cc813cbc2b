"""The processes in which questions are answered."""

import asyncio
import os
import socket
import time

import psutil
import pytest
import uvloop

from corral_core.scheduler import Scheduler
from corral_core.server.copies import AT_ONCE, Copies, NoAnswerError


def test_a_copy_can_branch_under_the_event_loop_that_serves():
    async def ask():
        return await Copies(Scheduler(), lambda: 7).ask(branch_twice, 60)

    def branch_twice(copy):
        return [copy.branch(lambda _, n=n: n)() for n in range(2)]

    assert uvloop.run(ask()) == [0, 1]


def stuck(path):
    """A question whose branch writes its id, and then never ends."""

    def sleep(_):
        path.with_name(f"{path.name}.new").write_text(str(os.getpid()))
        path.with_name(f"{path.name}.new").rename(path)
        time.sleep(600)

    return lambda copy: copy.branch(sleep)()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_few_run_at_once_hold_no_socket_and_end_with_their_caller(tmp_path):
    copies, paths = Copies(Scheduler(), lambda: 0), [tmp_path / str(n) for n in range(AT_ONCE + 1)]
    ours, theirs = socket.socketpair()
    tasks = [asyncio.create_task(copies.ask(stuck(path), 60)) for path in paths]
    await until(lambda: all(path.exists() for path in paths[:-1]))
    theirs.close()
    with ours:
        ours.settimeout(60)
        assert ours.recv(1) == b""
    reading = asyncio.create_task(copies.read(os.getpid, 60))
    await asyncio.wait([reading], timeout=0.05)
    assert not paths[-1].exists()
    assert not reading.done()
    tasks[0].cancel()
    await until(paths[-1].exists)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert await reading != os.getpid()
    await until(lambda: all(has_ended(int(path.read_text())) for path in paths))


async def test_a_question_ends_at_its_deadline(tmp_path):
    with pytest.raises(NoAnswerError, match=r"it took more than 0\.05 s"):
        await Copies(Scheduler(), lambda: 0).ask(stuck(tmp_path / "pid"), 0.05)
