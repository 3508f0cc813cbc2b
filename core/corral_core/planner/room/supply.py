"""The most room that evictions could make, on all nodes at once.

It goes by sums alone, and leaves out much of what protects work. So it only says where not to
look. The victim rule decides.
"""

import numpy as np

from corral_core.config.model import INT64_MAX
from corral_core.messages import Amounts
from corral_core.objects.nodes.columns import Column, Mask
from corral_core.objects.partition import Partition
from corral_core.planner.room.victims import Victims


class Supply:
    """The room that is on each node once its first so many entries of the ledger have left."""

    def __init__(
        self,
        partition: Partition,
        rule: Victims,
        among: Mask | None = None,
        *,
        guarded: bool = False,
    ) -> None:
        """What it says of nodes that are not `among` those given may be out of date.

        If `guarded`, it leaves out each entry that is more than its queues' guarantees can spare.
        """
        leaves = [leaf for leaf in partition.queues.by_path.values() if leaf.apps]
        ceilings = {
            leaf: int(min(max(rule.reach(leaf).ceiling, -INT64_MAX), INT64_MAX)) for leaf in leaves
        }
        ages_ns = {leaf: leaf.settings.min_run_time_ns for leaf in leaves}
        capped, timed = any(n < INT64_MAX for n in ceilings.values()), any(ages_ns.values())
        surpluses = {leaf: rule.surplus(leaf) for leaf in leaves} if guarded else {}
        guarded = any(surpluses.values())
        self.ledger = ledger = partition.ledger.refresh(among, detailed=capped or timed or guarded)
        self._now_ns = rule.now_ns
        self._columns = partition.nodes.columns()
        self.size = len(self._columns.nodes)
        counts = np.bincount(ledger.rows, minlength=self.size)
        self._ends = counts.cumsum()
        self.starts = self._ends - counts
        self._rooms: dict[str, tuple[Column, Column]] = {}
        self._exposed: Mask = np.ones(len(ledger.rows), bool)
        if capped:
            self._exposed = ledger.detail("priority") <= ledger.by_leaf(ceilings)
        self._waits_ns: Column | None = None  # Of those that only their youth protects.
        if timed:
            run_ns = np.maximum(rule.now_ns - ledger.detail("placed_ns"), 0)
            self._waits_ns = np.maximum(ledger.by_leaf(ages_ns) - run_ns, 0) * self._exposed
            self._exposed &= self._waits_ns == 0
        self.guarded: Mask = np.zeros(len(ledger.rows), bool)  # Those that only guarantees protect.
        for name in {name for each in surpluses.values() for name in each}:
            most = {leaf: min(of[name], INT64_MAX) for leaf, of in surpluses.items() if name in of}
            self.guarded |= self._exposed & (ledger.amounts(name) > ledger.by_leaf(most, INT64_MAX))
        self._exposed &= ~self.guarded

    def room(self, name: str) -> tuple[Column, Column]:
        """By row with nobody evicted, and by entry."""
        if name not in self._rooms:
            now = self._columns.unused(name) + self._columns.leaving(name)
            amounts = self.ledger.amounts(name) * self._exposed
            # The running sum may wrap around, but its differences are right.
            freed = np.concatenate(([0], amounts.cumsum()))
            self._rooms[name] = now, freed[1:] + (now - freed[self.starts])[self.ledger.rows]
        return self._rooms[name]

    def could_take(self, need: Amounts) -> Mask:
        """The nodes that would have so much room with all their entries gone."""
        found, used = np.ones(self.size, bool), self._ends > self.starts
        for name, amount in need:
            now, later = self.room(name)
            enough = now >= amount
            enough[used] |= later[self._ends[used] - 1] >= amount
            found &= enough
        return found

    def ripe_ns(self, entries: Mask) -> int:
        """When the first of their minimum run times ends. 0 if none protects any of them."""
        if self._waits_ns is None:
            return 0
        waits_ns = self._waits_ns[entries & (self._waits_ns > 0)]
        return self._now_ns + int(waits_ns.min()) if len(waits_ns) else 0
