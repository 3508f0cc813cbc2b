"""Domain strategies: which nodes a set's missing ranks go to. topology.proto has the rules.

A strategy is a function of a `Site`, and changes nothing. To add one, list it here.
"""

from collections.abc import Callable

from corral_core.messages import Strategy
from corral_core.planner.domains import blocks, rows, sharing, tightest
from corral_core.planner.domains.site import Arrangement, Site

STRATEGIES: dict[Strategy, Callable[[Site], Arrangement | None]] = {
    Strategy.TIGHTEST: tightest.arrange,
    Strategy.ROWS: rows.arrange,
    Strategy.SHARING: sharing.arrange,
    Strategy.BLOCKS: blocks.arrange,
}
