"""A batch as a flow network, and the solver's answer as tasks for each class and group of nodes.

A class is the batch's tasks of one shape. An arc counts amounts and cannot count sizes, so each
class is measured in the scarcest resource that it asks for. The classes that share that resource
are a layer, and nodes that all of those find alike are one of its groups.

    class ──▶ group ──▶ sink        running work ──▶ group: the continuation arcs
      └─────▶ unscheduled ──▶ sink  one arc for each tier of waiting cost
"""

from dataclasses import dataclass, field
from math import gcd

import numpy as np

from corral_core.cost_models import MAX_COST, distinct
from corral_core.objects.bids import bid_rank
from corral_core.objects.flow import Network
from corral_core.objects.nodes.columns import Column, Columns, Rows
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.planner.flow.batch import Pick
from corral_core.planner.flow.costs import homes, model_for

MAX_TIERS = 64  # Of a class. With more picks than that, neighbours wait at the cost of the dearest.
_MAX_UNITS = 4096  # In a task.
_PREFERENCES = 16  # Levels of the resource manager's scores that are told apart.
_NO_ARC = -1

_Urgency = tuple[bool, int, int, int, int]


@dataclass(slots=True, eq=False)
class TaskClass:
    shape: Shape
    picks: list[Pick] = field(default_factory=list)  # In the end, the most urgent first.
    count: int = 0
    layer: int = 0  # From the scarcest resource on.
    amount: int = 0  # Of that resource.
    size: int = 0  # The same in units of flow.
    slots: Column = field(init=False)  # On each node, as if no other class took any.
    group_of: Rows = field(init=False)  # Each node's. 0 is none.
    costs: Column = field(init=False)  # For each group.
    slack: Column = field(init=False)  # What is planned for nobody there. Its layer shares this.
    arcs: slice = field(init=False)
    groups: Rows = field(init=False)  # That those lead to.
    share: Column = field(init=False)  # The answer: its tasks for each group.


class Graph:
    def __init__(self, partition: Partition, picks: list[Pick]) -> None:
        self._partition = partition
        columns = self._columns = partition.nodes.columns()
        self.nodes = columns.nodes  # The rows that its groups refer to.
        self.classes: dict[Shape, TaskClass] = {}
        for pick in picks:
            if pick.shape:
                each = self.classes.get(pick.shape) or self._add_class(pick.shape)
                each.picks.append(pick)
                each.count += pick.count
        batch = {shape: each.count for shape, each in self.classes.items()}
        self.model = model_for(partition, batch)
        self._names = [f"class {_describe(each)}" for each in self.classes.values()]
        self._names += ["running", "unscheduled", "sink"]
        self._running, self._unscheduled, self._sink = range(len(batch), len(batch) + 3)
        self._placements: dict[TaskClass, tuple[Rows, Column, Column]] = {}
        self._rooms: list[tuple[Rows, Column, Column]] = []
        self._add_layers()
        self.network = self._connect(self._tiers(picks))

    def read(self, flows: Column) -> None:
        """Sets each class's share, and what each pick is granted. No task is split."""
        for each in self.classes.values():
            each.slack[each.groups] -= flows[each.arcs]
        for each in sorted(self.classes.values(), key=lambda each: -each.size):
            amounts = flows[each.arcs]
            whole, rest = np.divmod(amounts, each.size)
            tasks = int(amounts.sum()) // each.size
            # A task that the answer splits goes where it takes the least of others' room.
            taken = np.maximum(each.size - rest - each.slack[each.groups], 0)
            full = whole * each.size == self.network.capacities[each.arcs]
            whole[np.lexsort((-rest, taken, full))[: tasks - whole.sum()]] += 1
            each.share = np.zeros(each.group_of.max() + 1, np.int64)
            each.share[each.groups] = whole
            each.slack[each.groups] += amounts - whole * each.size
            for pick in each.picks:
                pick.granted = min(pick.count, tasks)
                tasks -= pick.granted

    def _add_class(self, shape: Shape) -> TaskClass:
        each, columns = self.classes.setdefault(shape, TaskClass(shape)), self._columns
        rows = columns.taking(shape, "free", columns.schedulable)
        rows = self._partition.nodes.allowed(shape, rows)
        each.slots = np.zeros(len(self.nodes), np.int64)
        each.slots[rows] = np.minimum(columns.slots(shape, "free", rows), 2**20)
        return each

    def _add_layers(self) -> None:
        left = list(self.classes.values())
        for layer, resource in enumerate(_by_scarcity(left, self._columns)):
            if classes := [each for each in left if resource in dict(each.shape.need)]:
                left = [each for each in left if resource not in dict(each.shape.need)]
                for each in classes:
                    each.layer, each.amount = layer, dict(each.shape.need)[resource]
                self._add_layer(resource, classes)

    def _add_layer(self, resource: str, classes: list[TaskClass]) -> None:
        amounts = [each.amount for each in classes]
        unit = max(gcd(*amounts), -(-max(amounts) // _MAX_UNITS))
        usable = np.zeros(len(self.nodes), np.int64)
        for each in classes:
            each.size = max(1, each.amount // unit)
            usable = np.maximum(usable, each.slots * each.size)
        free = self._columns.free(resource) // unit
        if len({each.size for each in classes}) > 1:
            # A mix of sizes can use a remainder that no one size can.
            usable = np.where(usable > 0, np.clip(free, usable, 2 * usable), 0)
        used = np.clip(self._columns.reachable(resource) // unit - free, 0, 2**32)

        rows = usable.nonzero()[0]
        costs = np.stack([self._costs(each, resource)[rows] for each in classes], axis=1)
        firsts, numbers = distinct(costs)
        group_of = np.zeros(len(self.nodes), np.intp)
        group_of[rows] = numbers + 1

        def by_group(column: Column) -> Column:
            return np.bincount(numbers, column[rows], len(firsts)).astype(np.int64)

        vertices = np.arange(len(firsts)) + len(self._names)
        self._names += [
            f"group of {count} like {self.nodes[row].id!r}, in units of {unit} {resource!r}"
            for count, row in zip(np.bincount(numbers).tolist(), rows[firsts].tolist(), strict=True)
        ]
        self._rooms.append((vertices, by_group(used), by_group(usable)))
        slack = np.append(0, by_group(usable))
        for at, each in enumerate(classes):
            each.slack, each.costs = slack, np.append(np.int64(0), costs[firsts, at])
            room = np.minimum(by_group(each.slots), each.count) * each.size
            found = room.nonzero()[0]
            each.group_of, each.groups = group_of, found + 1
            self._placements[each] = vertices[found], room[found], costs[firsts[found], at]

    def _costs(self, each: TaskClass, resource: str) -> Column:
        """Also for nodes that are too full for it now, so that use alone splits no group."""
        shape, costs = each.shape, self.model.placing(each.shape.need, resource)
        wanted = self._partition.nodes.filters.wanted(shape.filtered)
        if wanted.scored:  # The resource manager's preferences come first, as in the node ranking.
            levels = np.unique(-wanted.scores(self._columns), return_inverse=True)[1]
            levels = levels * _PREFERENCES // max(_PREFERENCES, levels.max() + 1)
            costs = costs + levels * (MAX_COST + 1)
        usable = homes(self._partition, shape) | (each.slots > 0)
        return np.where(usable, costs, _NO_ARC).astype(np.int16)

    def _tiers(self, picks: list[Pick]) -> dict[TaskClass, list[tuple[int, int]]]:
        """Each class's tasks as counts with a level. A higher level waits at a higher cost."""
        interval_ns = self._partition.config.settings.flow_refresh_ns
        refreshed_ns = self._partition.now_ns // interval_ns * interval_ns
        urgency: dict[Pick, _Urgency] = {}
        for at, pick in enumerate(picks):
            refreshes = max(0, refreshed_ns - pick.created_ns) // interval_ns
            cost = self.model.waiting(pick.priority, refreshes)
            bid = bid_rank(pick.priority) if self._partition.config.settings.market else 0
            urgency[pick] = not pick.standby, bid, cost, -pick.created_ns, -at
        tiers: dict[TaskClass, list[tuple[int, _Urgency]]] = {}
        for each in self.classes.values():
            each.picks.sort(key=urgency.__getitem__, reverse=True)
            width = -(-len(each.picks) // MAX_TIERS)
            entitled = [pick for pick in each.picks if not pick.standby]
            tiers[each] = [
                (sum(pick.count for pick in part[at : at + width]), urgency[part[at]])
                for part in (entitled, each.picks[len(entitled) :])
                for at in range(0, len(part), width)
            ]
        ranked = sorted(key for found in tiers.values() for _, key in found)
        levels = {key: level for level, key in enumerate(ranked, 1)}
        return {each: [(n, levels[key]) for n, key in found] for each, found in tiers.items()}

    def _connect(self, tiers: dict[TaskClass, list[tuple[int, int]]]) -> Network:
        # One level outweighs any chain of moves, so no task waits for the sake of a better fit.
        dearest = max(int(costs.max()) for _, _, costs in self._placements.values())
        step = (dearest + 1) * (len(self.classes) + 1)
        supplies = np.zeros(len(self._names), np.int64)
        parts: list[Column] = []
        arcs = 0

        def add(*columns: Column | Rows | int) -> int:
            parts.append(
                np.stack(np.broadcast_arrays(*map(np.atleast_1d, columns)), dtype=np.int64)
            )
            return int(parts[-1].shape[1])

        for vertex, each in enumerate(self.classes.values()):
            supplies[vertex] = each.count * each.size
            counts, levels = np.array(tiers[each]).T
            arcs += add(vertex, self._unscheduled, counts * each.size, levels * step)
            each.arcs = slice(arcs, arcs + add(vertex, *self._placements[each]))
            arcs = each.arcs.stop
        waiting = int(supplies.sum())
        groups, used, free = (np.concatenate(each) for each in zip(*self._rooms, strict=True))
        add(self._running, groups[used > 0], used[used > 0], 0)
        add(self._unscheduled, self._sink, waiting, 0)
        add(groups, self._sink, used + free, 0)
        supplies[self._running] = used.sum()
        supplies[self._sink] = -supplies.sum()
        tails, heads, capacities, costs = np.concatenate(parts, axis=1)
        return Network(supplies, tails, heads, capacities, costs, tuple(self._names))


def _by_scarcity(classes: list[TaskClass], columns: Columns) -> list[str]:
    """The resources, by how hard the nodes that are asked for each are pressed for it."""
    demand: dict[str, np.ndarray[tuple[int], np.dtype[np.float64]]] = {}
    for each in classes:
        spread = each.slots * (each.count / each.slots.sum())
        for name, amount in each.shape.need:
            demand[name] = demand.get(name, 0.0) + spread * float(amount)

    def pressure(name: str) -> float:
        wanted = demand[name]
        return float((wanted * wanted / np.maximum(columns.free(name), 1)).sum() / wanted.sum())

    return sorted(demand, key=lambda name: (-round(pressure(name), 9), name))


def _describe(each: TaskClass) -> str:
    return f"of {each.count} asking {dict(each.shape.need)!r}"
