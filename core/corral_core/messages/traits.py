"""Amounts, the tags that the core reads, and what an ask carries along."""

from collections.abc import Mapping

from msgspec import Struct

# Resource names and amounts, sorted by name. Hashable, and the quickest form to loop over.
Amounts = tuple[tuple[str, int], ...]

FOREIGN_TAG = "foreign"
REQUIRED_NODE_TAG = "yunikorn.apache.org/requiredNode"
MAINTENANCE_ATTRIBUTE = "corral.io/maintenance"
CHECKPOINT_TAG = "corral.io/checkpoint"
BID_TAG = "corral.io/bid"
CREATED_TAG = "creationTime"
STARTED_TAG = "corral.io/started"
TAINTS_ATTRIBUTE = "corral.io/taints"
MODEL_ATTRIBUTE = "corral.io/device-model"
INSTANCE_TYPE_ATTRIBUTE = "si/instance-type"


class Message(Struct, frozen=True, gc=False):
    """Messages refer only to plain values, so the garbage collector need not visit them."""


class Disruption(Message, frozen=True):
    """corral.proto says what the fields mean."""

    budgets: tuple[int, ...] = ()
    grace_ns: int | None = None
    leaving: bool = False
    nominated_nodes: tuple[str, ...] = ()
    rounds: int = 0


class Rank(Message, frozen=True):
    """topology.proto says what the fields mean."""

    index: int | None = None
    home: str = ""
    slot: int | None = None


class Traits(Message, frozen=True, omit_defaults=True):
    """What an ask carries along without it deciding where the ask fits."""

    tags: Mapping[str, str] = {}
    task_group: str = ""
    placeholder: bool = False
    originator: bool = False
    # May be preempted, may preempt. None if the resource manager did not say.
    preemption: tuple[bool, bool] | None = None
    name: str = ""  # What people call it.
    disruption: Disruption | None = None
    rank: Rank | None = None
    bid: float = 0.0  # Intake reads it from its tag. Its queue may cap it.

    def pinned(self) -> bool:
        """Whether it belongs to its node, as a node's agents do, and is not expected to leave."""
        return self.tags.get(FOREIGN_TAG) == "static" or bool(self.tags.get(REQUIRED_NODE_TAG))


NO_TRAITS = Traits()
