"""Work on a forked copy of the process."""

import asyncio
import os
import signal
import time

import psutil
import pytest

from corral_core.server import Core, listen
from corral_core.server.forks import Fork, ForkError
from corral_mock import ResourceManager
from corral_proto.connection import grpc_connector


def test_it_sees_the_state_at_the_fork_and_changes_nothing_here():
    state = [b"a" * 3_000_000]
    fork = Fork(state.pop)
    state.append(b"later")
    assert fork.result(60) == b"a" * 3_000_000
    assert len(state) == 2
    assert Fork(bytes).result(60) == b""


FAILURES = {
    "it raises": (lambda: {}["x"], 60, "KeyError"),
    "it is killed": (lambda: os.kill(os.getpid(), signal.SIGKILL), 60, "killed"),
    "it never ends": (signal.pause, 0.01, "took more than"),
}


@pytest.mark.parametrize(("work", "timeout_s", "text"), FAILURES.values(), ids=list(FAILURES))
def test_a_failure_is_reported(work, timeout_s, text):
    with pytest.raises(ForkError, match=text):
        Fork(work).result(timeout_s)


async def test_a_core_that_serves_grpc_can_be_forked_again_and_again():
    def work():
        time.sleep(0.01)  # Time for any thread that gRPC has started in the copy to trip up.
        return str(len(psutil.Process().threads())).encode()

    async with (
        Core() as core,
        listen(core, "127.0.0.1:0") as address,
        ResourceManager(grpc_connector(address)) as manager,
    ):
        for _ in range(5):
            await manager.sync()
            assert await asyncio.to_thread(Fork(work).result, 60) == b"1"
