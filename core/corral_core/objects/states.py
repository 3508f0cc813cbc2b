"""An application's life: every legal move, in one table."""

from enum import StrEnum
from functools import cache
from types import SimpleNamespace

from transitions import Machine


class State(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    STARTING = "Starting"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    FAILING = "Failing"
    FAILED = "Failed"
    RESUMING = "Resuming"
    REJECTED = "Rejected"
    EXPIRED = "Expired"


# For the paths that every ask takes: looking up an enum member costs as much as a call.
NEW, ACCEPTED, STARTING = State.NEW, State.ACCEPTED, State.STARTING
RUNNING, COMPLETING, RESUMING = State.RUNNING, State.COMPLETING, State.RESUMING


class Event(StrEnum):
    RUN = "runApplication"
    REJECT = "rejectApplication"
    COMPLETE = "completeApplication"
    FAIL = "failApplication"
    RESUME = "resumeApplication"
    EXPIRE = "expireApplication"


# Event, from, to, and an attribute of the model that must be true. The first match wins.
_MOVES: list[tuple[Event, list[State], State, str | None]] = [
    (Event.REJECT, [State.NEW], State.REJECTED, None),
    (Event.RUN, [State.NEW, State.RESUMING], State.ACCEPTED, None),
    (Event.RUN, [State.ACCEPTED], State.STARTING, "state_aware"),
    (Event.RUN, [State.ACCEPTED, State.STARTING, State.COMPLETING], State.RUNNING, None),
    (Event.RUN, [State.RUNNING], State.RUNNING, None),
    (Event.COMPLETE, [State.ACCEPTED, State.STARTING, State.RUNNING], State.COMPLETING, None),
    (Event.COMPLETE, [State.COMPLETING], State.COMPLETED, None),
    (Event.FAIL, [State.NEW, State.ACCEPTED, State.STARTING, State.RUNNING], State.FAILING, None),
    (Event.FAIL, [State.FAILING], State.FAILED, None),
    (Event.RESUME, [State.NEW, State.ACCEPTED], State.RESUMING, None),
    (Event.EXPIRE, [State.COMPLETED, State.FAILED, State.REJECTED], State.EXPIRED, None),
]

_MACHINE = Machine(
    model=None,
    states=State,
    initial=State.NEW,
    auto_transitions=False,
    transitions=[
        {"trigger": event.value, "source": sources, "dest": to, "conditions": condition}
        for event, sources, to, condition in _MOVES
    ],
)


@cache
def after(state: State, event: Event, state_aware: bool = False) -> State:
    """Where the event leads. An illegal move raises MachineError."""
    # The machine has no side effects, and running it costs as much as placing an ask.
    model = SimpleNamespace(state=state, state_aware=state_aware)
    _MACHINE.events[event].trigger(model)
    return State(model.state)
