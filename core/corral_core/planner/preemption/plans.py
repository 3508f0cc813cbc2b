"""What a search for victims comes to."""

from typing import NamedTuple

from corral_core.planner.room.victims import Victim
from corral_core.planner.trial import Seated

NODES_PER_STEP = 16  # A step is about the work of weighing one victim, or of a scan of so many.


class Plan(NamedTuple):
    places: list[Seated]
    victims: list[Victim]
    grounds: str


class Refusal(NamedTuple):
    cause: str
    ripe_ns: int = 0  # When time alone may change the answer.
