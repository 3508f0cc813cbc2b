"""Every pair of state and event."""

from types import SimpleNamespace

import pytest
from transitions import MachineError

from corral_core.objects.states import Event, State, advance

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
def test_only_the_listed_moves_change_the_state(state):
    moves = {}
    for event in Event:
        model = SimpleNamespace(state=state, starts_slowly=False)
        try:
            advance(model, event)
            moves[event.removesuffix("Application")] = model.state
        except MachineError:
            assert model.state is state
    assert moves == LEGAL[state]


def test_stateaware_applications_pass_through_starting():
    model = SimpleNamespace(state=State.ACCEPTED, starts_slowly=True)
    advance(model, Event.RUN)
    assert model.state is State.STARTING
