"""Where the members of each set with a topology run, and what that means for one more."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from corral_core.messages import Allocation, Rule, RuleKind, Topology
from corral_core.objects.constraints.counters import Counters
from corral_core.objects.nodes.columns import Columns, Mask, Rows


class Sets:
    """Work that is leaving belongs to no set, so a gang that starts again may do so anywhere."""

    def __init__(self) -> None:
        self._members: dict[tuple[str, str], dict[int, Allocation]] = {}
        self._counts = Counters()

    def members(self, topology: Topology) -> list[Allocation]:
        found = self._members.get((topology.owner, topology.name), {})
        return [found[seq] for seq in sorted(found)]

    def enrol(self, allocation: Allocation, name: str, sign: int) -> None:
        members = self._members.setdefault((allocation.app_id, name), {})
        if sign > 0:
            members[allocation.seq] = allocation
        else:
            del members[allocation.seq]
        if not members:
            del self._members[allocation.app_id, name]
        self.count(allocation.app_id, name, allocation.node_id, sign)

    def count(self, app_id: str, name: str, node_id: str, sign: int) -> None:
        """By itself, for an ask that has been promised a placeholder's place."""
        self._counts.count((((app_id, name), ()),), node_id, sign)

    def vetoes(self, topology: Topology, columns: Columns) -> Iterator[tuple[Rule, Mask]]:
        """For an ask that is placed by itself."""
        yield _rule(f"lack {' or '.join(topology.levels)}"), columns.path(topology.levels) > 0
        if topology.required:
            domains = columns.path(topology.down_to(topology.required))
            if (present := self._present(topology, domains, columns)).any():
                words = f"are not in the {topology.required} where the rest of its set runs"
                yield _rule(words), present[domains]

    def distance(self, topology: Topology, columns: Columns) -> NDArray[np.intp] | None:
        """For each node, the levels at which it is apart from the set. None if nothing runs."""
        if (topology.owner, topology.name) not in self._counts.groups:
            return None
        apart = np.zeros(len(columns.nodes), np.intp)
        for level in topology.levels:
            domains = columns.path(topology.down_to(level))
            apart += ~self._present(topology, domains, columns)[domains]
        return apart

    def _present(self, topology: Topology, domains: Rows, columns: Columns) -> Mask:
        members = self._counts.column((topology.owner, topology.name), columns)
        present: Mask = np.bincount(domains, members, minlength=1) > 0
        present[0] = False
        return present


def _rule(refusal: str) -> Rule:
    return Rule(RuleKind.AT_LEAST_ONE, 0, refusal=refusal)
