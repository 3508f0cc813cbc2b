"""Work on a forked copy of the process."""

import os
import signal

import pytest

from corral_core.server.forks import Fork, ForkError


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
