"""What each way of looking ahead answers."""

from typing import NamedTuple, Protocol

from corral_core.messages import Amounts
from corral_core.objects.holds import to_keep
from corral_core.objects.node import Node

Needs = dict[Node, Amounts]


class Promise(NamedTuple):
    needs: Needs
    kept: Needs  # As in a claim.
    start_ns: int  # 0 if run-time limits do not tell.
    steps: int  # The work that it took.

    @classmethod
    def of(cls, needs: Needs, start_ns: int, steps: int) -> "Promise":
        kept = {n: left for n, need in needs.items() if (left := to_keep(start_ns, n, need))}
        return cls(needs, kept, start_ns, steps)


class Outlook(Protocol):
    steps: int
    cut_short: bool  # `timed` stopped at its horizon.

    def timed(self, horizon: int) -> Promise | None:
        """At the first end of a run-time limit by which they fit, among so many allocations.

        Work that has overrun may end at any moment, or never, so waiting for it has no known end.
        """

    def untimed(self) -> Needs | None:
        """On the nodes that are nearest to having room."""
