"""What the nodes will have free as run-time limits end."""

from collections.abc import Iterator

import numpy as np

from corral_core.messages import Amounts
from corral_core.objects.endings import Ending
from corral_core.objects.nodes.columns import Column, Columns

Room = dict[str, Column]


class Future:
    """Times go by their index: 0 is now, and the rest are read only as far as needed."""

    def __init__(self, endings: Iterator[Ending], columns: Columns, unused: Room) -> None:
        self.steps = 0
        self._endings = endings
        self._row = columns.row
        self._unused = unused
        self._times: list[int] = [0]
        self._upto: list[int] = [0]  # How many allocations have ended by each time.
        self._rows: list[int] = []
        self._amounts: dict[str, list[int]] = {name: [] for name in unused}

    def time_ns(self, index: int) -> int:
        return self._times[index]

    def reach(self, index: int) -> int:
        """Reads up to that time, or to the last, and returns the index that it got to."""
        while len(self._times) <= index and (ending := next(self._endings, None)):
            allocations = ending[1]
            self._rows += [self._row[allocation.node_id] for allocation in allocations]
            sizes = [allocation.amounts for allocation in allocations]
            if sizes.count(sizes[0]) == len(sizes):  # As with a gang's members.
                each = dict(sizes[0])
                for name, amounts in self._amounts.items():
                    amounts += [each.get(name, 0)] * len(sizes)
            else:
                known = {size: dict(size) for size in set(sizes)}
                for name, amounts in self._amounts.items():
                    amounts += [known[size].get(name, 0) for size in sizes]
            self._times.append(ending[0])
            self._upto.append(len(self._rows))
            self.steps += 1 + len(sizes) // 4
        return min(index, len(self._times) - 1)

    def enough_in_all(self, need: Amounts) -> int:
        """No time before this can do, since not even the sum of all nodes would."""
        short = {
            n: amount - float(np.add.reduce(np.maximum(self._unused[n], 0), dtype=float))
            for n, amount in need
        }
        index = 0
        while max(short.values()) > 0 and self.reach(index + 1) > index:
            index += 1
            for name, amounts in self._amounts.items():
                short[name] -= sum(amounts[self._upto[index - 1] :])
        return index

    def room(self, index: int) -> Room:
        ended, room = self._upto[index], {name: c.copy() for name, c in self._unused.items()}
        rows = np.array(self._rows[:ended], np.intp)
        for name, column in room.items() if ended else ():
            np.add.at(column, rows, np.array(self._amounts[name][:ended], np.int64))
        self.steps += (ended + len(self._row)) // 16
        return room
