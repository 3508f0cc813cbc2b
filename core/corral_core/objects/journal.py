"""What has happened, for those who watch. Effects say only what the resource manager must know.

Nothing is noted until the journal is opened, and no decision depends on it.
"""

from enum import IntEnum, auto

from msgspec import Struct

from corral_core.config.model import QueueConfig
from corral_core.messages import Allocation, Amounts, Cause


class What(IntEnum):
    ASKED = auto()
    ASK_CANCELLED = auto()
    ASK_TIMED_OUT = auto()
    ASK_REJECTED = auto()
    ALLOCATED = auto()
    EVICTING = auto()  # Its `name` is the cause.
    STOPPED = auto()
    TIMED_OUT = auto()
    PREEMPTED = auto()
    REPLACED = auto()
    LOST = auto()  # With its node.
    APP_ADDED = auto()
    APP_MOVED = auto()  # Its `name` is the new state.
    APP_REMOVED = auto()
    APP_REJECTED = auto()
    NODE_ADDED = auto()
    NODE_REJECTED = auto()
    NODE_RESIZED = auto()
    NODE_SCHEDULABLE = auto()
    NODE_REMOVED = auto()
    RESERVED = auto()
    UNRESERVED = auto()
    QUEUE_ADDED = auto()
    QUEUE_CREATED = auto()  # By a placement rule.
    QUEUE_MAX = auto()
    QUEUE_GUARANTEED = auto()
    QUEUE_TYPE = auto()
    QUEUE_TRIMMED = auto()
    QUEUE_REMOVED = auto()
    QUEUE_SWEPT = auto()  # One that a rule created.
    USER_LIMITED = auto()
    USER_UNLIMITED = auto()
    GROUP_LIMITED = auto()
    GROUP_UNLIMITED = auto()
    SET_ASIDE = auto()
    # These are worked out by looking, and not noted by the scheduler.
    WAITS = auto()
    NO_QUEUE_SLOT = auto()
    QUEUE_SLOT = auto()
    NO_USER_SLOT = auto()
    USER_SLOT = auto()


# For the paths that every ask takes: looking up an enum member costs as much as a call.
ASKED, ALLOCATED, MOVED = What.ASKED, What.ALLOCATED, What.APP_MOVED
ENDINGS = {
    Cause.STOPPED: What.STOPPED,
    Cause.TIMEOUT: What.TIMED_OUT,
    Cause.PREEMPTED: What.PREEMPTED,
    Cause.REPLACED: What.REPLACED,
}


class Owner(Struct, frozen=True, eq=False, gc=False):
    """Stands for an application in notes, which outlive it."""

    app_id: str = ""
    queue: str = ""
    user: str = ""
    group: str = ""


NOBODY = Owner()


class Note(Struct, gc=False):
    what: What
    owner: Owner = NOBODY
    allocation: Allocation | None = None  # If set, it has the key, amounts and node.
    name: str = ""  # Of an ask, a user or a group.
    amounts: Amounts = ()
    node_id: str = ""
    text: str = ""


class Journal:
    __slots__ = ("notes", "open")

    def __init__(self) -> None:
        self.open = False  # Whoever opens it has to keep taking the notes.
        self.notes: list[Note] = []

    def add(
        self,
        what: What,
        owner: Owner = NOBODY,
        name: str = "",
        amounts: Amounts = (),
        node_id: str = "",
        text: str = "",
    ) -> None:
        if self.open:
            self.notes.append(Note(what, owner, None, name, amounts, node_id, text))

    def queue_changed(self, path: str, old: QueueConfig, new: QueueConfig) -> None:
        if not self.open:
            return
        owner = Owner(queue=path)
        if old.max != new.max:
            self.add(What.QUEUE_MAX, owner, amounts=tuple(new.max.items()))
        if old.guaranteed != new.guaranteed:
            self.add(What.QUEUE_GUARANTEED, owner, amounts=tuple(new.guaranteed.items()))
        if old.leaf != new.leaf:
            self.add(What.QUEUE_TYPE, owner, text=f"leaf queue: {str(new.leaf).lower()}")
        for before, after, limited, unlimited in (
            (old.user_limits, new.user_limits, What.USER_LIMITED, What.USER_UNLIMITED),
            (old.group_limits, new.group_limits, What.GROUP_LIMITED, What.GROUP_UNLIMITED),
        ):
            for name in {**before, **after}:
                if before.get(name) != after.get(name):
                    self.add(limited if name in after else unlimited, owner, name)
