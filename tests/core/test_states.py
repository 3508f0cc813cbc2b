"""Every pair of state and event."""

from contextlib import suppress

import pytest
from transitions import MachineError

from corral_core.objects.states import Event, State, after

LEGAL = {
    "New": {"run": "Accepted", "reject": "Rejected", "fail": "Failing", "resume": "Resuming"},
    "Accepted": {
        "run": "Running",
        "complete": "Completing",
        "fail": "Failing",
        "resume": "Resuming",
    },
    "Starting": {"run": "Running", "complete": "Completing", "fail": "Failing"},
    "Running": {"run": "Running", "complete": "Completing", "fail": "Failing"},
    "Completing": {"run": "Running", "complete": "Completed"},
    "Failing": {"fail": "Failed"},
    "Resuming": {"run": "Accepted"},
    "Completed": {"expire": "Expired"},
    "Failed": {"expire": "Expired"},
    "Rejected": {"expire": "Expired"},
    "Expired": {},
}


@pytest.mark.parametrize("state", State)
def test_only_the_listed_moves_are_legal(state):
    moves = {}
    for event in Event:
        with suppress(MachineError):
            moves[event.removesuffix("Application")] = after(state, event)
    assert moves == LEGAL[state]


def test_stateaware_applications_pass_through_starting():
    assert after(State.ACCEPTED, Event.RUN, state_aware=True) is State.STARTING
