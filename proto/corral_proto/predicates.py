"""The predicate cache: which nodes each class of asks may use, worked out once and sent ahead.

A class is a tuple of filters. Answers are kept for each filter, not for each class, in a column of
about a byte for each node. So classes share the work, and a class itself takes next to no memory.
"""

import logging
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, MutableSequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, TypeVar

from corral_proto import pb, rules

__all__ = ["PASS", "Filter", "PredicateCache", "Stats", "Verdict"]

_MAX_NODES_PER_CHANGE = 1000
_MAX_REFUSAL_CHARACTERS = 1000
_MAX_SCORE = 2**31 - 1

N = TypeVar("N")
N_contra = TypeVar("N_contra", contravariant=True)

_log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    # Empty if the node passes. Otherwise words that follow a count of nodes: "have taint gpu".
    refusal: str = ""
    # Higher is preferred.
    score: int = 0


PASS = Verdict()
_OTHER_NODE = Verdict("are not the required node")
_UNKNOWN = Verdict("are not known")


class Filter(Hashable, Protocol[N_contra]):
    """A value, equal to another when it means the same. Its answer depends only on the node."""

    def __call__(self, node: N_contra, /) -> Verdict: ...


@dataclass(slots=True)
class Stats:
    # Calls of `acquire` that found their class, and that had to make it.
    hits: int = 0
    misses: int = 0
    # Calls of a filter.
    evaluations: int = 0


class _Column(Generic[N]):
    """One filter's verdict on every node, as indexes into a palette of the distinct verdicts."""

    __slots__ = ("_code_of", "_room", "classes", "codes", "filter", "palette")

    def __init__(self, filter_: Filter[N], verdicts: list[Verdict]) -> None:
        self.filter = filter_
        self.classes: dict[int, _Class[N]] = {}
        self._fill(verdicts)

    def _fill(self, verdicts: list[Verdict]) -> None:
        self.palette = list(dict.fromkeys(verdicts))
        self._code_of = {verdict: code for code, verdict in enumerate(self.palette)}
        self._room = max(256, 2 * len(self.palette))
        width = "B" if self._room == 256 else "I"
        self.codes = array(width, map(self._code_of.__getitem__, verdicts))

    def get(self, slot: int) -> Verdict:
        return self.palette[self.codes[slot]]

    def put(self, slot: int, verdict: Verdict) -> None:
        """Replaces a node's verdict, or adds it if the slot is one past the end."""
        if verdict not in self._code_of:
            if len(self.palette) == self._room:
                # Forgets the verdicts that no node has any more, and widens the codes if need be.
                self._fill([self.palette[code] for code in self.codes])
            self._code_of[verdict] = len(self.palette)
            self.palette.append(verdict)
        if slot == len(self.codes):
            self.codes.append(self._code_of[verdict])
        else:
            self.codes[slot] = self._code_of[verdict]


@dataclass(slots=True, eq=False)
class _Class(Generic[N]):
    id: int
    filters: tuple[Filter[N], ...]
    only_node: str
    # One for each filter, or none if there is an only_node.
    columns: tuple[_Column[N], ...] = ()
    users: int = 0
    # What the core takes for a node that is not listed. None until the class has been sent.
    otherwise: Verdict | None = None
    # How many more differences to send before looking for a better `otherwise`.
    patience: int = 0


@dataclass(slots=True)
class _Pinned(Generic[N]):
    """The classes that have one node as their only_node, and their filters' verdicts on it."""

    classes: dict[int, _Class[N]] = field(default_factory=dict)
    verdicts: dict[Filter[N], Verdict] = field(default_factory=dict)


class PredicateCache(Generic[N]):
    """Keeps a core's predicate classes up to date. N is whatever the filters need of a node.

    Nodes are compared with ==, so pass a new value for each change. Send what `flush` returns ahead
    of the nodes and asks that it concerns. The core forgets a removed node's verdicts, so send a
    removal before any flush that follows the return of that node.
    """

    def __init__(self, partition: str = "") -> None:
        self.stats = Stats()
        self._partition = partition
        self._slots: dict[str, int] = {}
        self._node_ids: list[str] = []
        self._nodes: list[N] = []
        self._columns: dict[Filter[N], _Column[N]] = {}
        self._pinned: dict[str, _Pinned[N]] = {}
        self._classes: dict[int, _Class[N]] = {}
        self._by_key: dict[tuple[tuple[Filter[N], ...], str], _Class[N]] = {}
        self._last_id = 0
        # What has happened since the last flush. Dicts stand for sets where the order is sent.
        self._to_send_whole: dict[int, _Class[N]] = {}
        self._unused: dict[int, _Class[N]] = {}
        self._added: dict[str, None] = {}
        self._removed: set[str] = set()
        self._sent_verdicts: dict[str, dict[_Column[N], Verdict]] = {}

    def set_node(self, node_id: str, node: N) -> None:
        """Adds or changes a node. Nothing is evaluated if it equals the last one given."""
        slot = self._slots.get(node_id)
        if slot is not None and self._nodes[slot] == node:
            return
        pinned_before = self._pinned_verdicts(node_id)
        if slot is None:
            self._add_node(node_id, node)
        else:
            self._change_node(slot, node)
        if pinned := self._pinned.get(node_id):
            pinned.verdicts.clear()
            for class_id, verdict in self._pinned_verdicts(node_id).items():
                if verdict != pinned_before[class_id]:
                    self._to_send_whole[class_id] = pinned.classes[class_id]

    def remove_node(self, node_id: str) -> None:
        """Sends nothing, as the core forgets a node's verdicts along with the node."""
        slot = self._slots.pop(node_id, None)
        if slot is None:
            return
        _take_out(self._node_ids, slot)
        _take_out(self._nodes, slot)
        for column in self._columns.values():
            _take_out(column.codes, slot)
        if slot < len(self._node_ids):
            self._slots[self._node_ids[slot]] = slot
        self._sent_verdicts.pop(node_id, None)
        if node_id in self._added:
            del self._added[node_id]
        else:
            self._removed.add(node_id)

    def acquire(self, filters: tuple[Filter[N], ...], only_node: str = "") -> int:
        """The id of the class with these filters, or 0 if nothing is ruled out. Release it later.

        With `only_node`, only that node is evaluated and all others are refused. An id is never
        used for another class.
        """
        if not filters and not only_node:
            return 0
        class_ = self._by_key.get((filters, only_node))
        if class_ is None:
            self.stats.misses += 1
            class_ = self._make(filters, only_node)
        else:
            self.stats.hits += 1
            self._unused.pop(class_.id, None)
        class_.users += 1
        return class_.id

    def release(self, class_id: int) -> None:
        """Undoes one `acquire`. A class that nothing uses is gone by the next flush."""
        if class_id == 0:
            return
        class_ = self._classes.get(class_id)
        if class_ is None or class_.users == 0:
            raise ValueError(f"class {class_id} was released more often than it was acquired")
        class_.users -= 1
        if class_.users == 0 and class_.otherwise is None:
            self._free(class_)
        elif class_.users == 0:
            self._unused[class_id] = class_  # One ask often leaves just before its like arrives.

    def verdict(self, class_id: int, node_id: str) -> Verdict:
        """The first refusal of the class's filters, or else the sum of their scores."""
        if class_id == 0:
            return PASS
        class_, slot = self._classes.get(class_id), self._slots.get(node_id)
        if class_ is None or slot is None:
            return _UNKNOWN
        if not class_.only_node:
            return _combine(column.get(slot) for column in class_.columns)
        if node_id != class_.only_node:
            return _OTHER_NODE
        known = self._pinned[node_id].verdicts
        for filter_ in class_.filters:
            if filter_ not in known:
                column = self._columns.get(filter_)
                node = self._nodes[slot]
                known[filter_] = column.get(slot) if column else self._evaluate(filter_, node)
        return _combine(known[filter_] for filter_ in class_.filters)

    def flush(self) -> list[pb.Change]:
        """What the core has not been told yet. No change lists more than 1,000 nodes."""
        changes = []
        for class_ in list(self._unused.values()):
            self._free(class_)
            drop = rules.ClassChange(partition=self._partition, id=class_.id, drop=True)
            changes.append(pb.Change(predicate_class=drop))
        for class_, differences in self._differences().items():
            changes += self._update(class_, differences)
        for class_ in self._to_send_whole.values():
            changes += self._start_afresh(class_, *self._summarize(class_))
        self._forget_history()
        return changes

    def replay(self) -> list[pb.Change]:
        """Every class in use, for a core that knows none. It takes the place of a flush."""
        for class_ in list(self._unused.values()):
            self._free(class_)
        self._forget_history()
        self._to_send_whole.update(self._classes)
        return self.flush()

    def _evaluate(self, filter_: Filter[N], node: N) -> Verdict:
        self.stats.evaluations += 1
        try:
            return filter_(node)
        except Exception as error:
            # One odd ask or node must not hold up the others, nor be placed unchecked.
            _log.debug("a filter failed", exc_info=True)
            return Verdict(f"could not be checked, as {type(filter_).__name__} raised {error!r}")

    def _add_node(self, node_id: str, node: N) -> None:
        slot = self._slots[node_id] = len(self._nodes)
        self._node_ids.append(node_id)
        self._nodes.append(node)
        self._added[node_id] = None
        for column in self._columns.values():
            column.put(slot, self._evaluate(column.filter, node))

    def _change_node(self, slot: int, node: N) -> None:
        self._nodes[slot] = node
        node_id = self._node_ids[slot]
        for column in self._columns.values():
            old, new = column.get(slot), self._evaluate(column.filter, node)
            if new != old:
                column.put(slot, new)
                if node_id not in self._added:
                    self._sent_verdicts.setdefault(node_id, {}).setdefault(column, old)

    def _pinned_verdicts(self, node_id: str) -> dict[int, Verdict]:
        pinned = self._pinned.get(node_id)
        return {id_: self.verdict(id_, node_id) for id_ in pinned.classes} if pinned else {}

    def _make(self, filters: tuple[Filter[N], ...], only_node: str) -> _Class[N]:
        self._last_id += 1
        class_ = _Class(self._last_id, filters, only_node)
        self._classes[class_.id] = self._to_send_whole[class_.id] = class_
        self._by_key[filters, only_node] = class_
        if only_node:
            self._pinned.setdefault(only_node, _Pinned()).classes[class_.id] = class_
            self.verdict(class_.id, only_node)
            return class_
        for filter_ in filters:
            if filter_ not in self._columns:
                verdicts = [self._evaluate(filter_, node) for node in self._nodes]
                self._columns[filter_] = _Column(filter_, verdicts)
        class_.columns = tuple(self._columns[filter_] for filter_ in filters)
        for column in class_.columns:
            column.classes[class_.id] = class_
        return class_

    def _free(self, class_: _Class[N]) -> None:
        del self._classes[class_.id], self._by_key[class_.filters, class_.only_node]
        self._to_send_whole.pop(class_.id, None)
        self._unused.pop(class_.id, None)
        for column in set(class_.columns):
            del column.classes[class_.id]
            if not column.classes:
                del self._columns[column.filter]
        if pinned := self._pinned.get(class_.only_node):
            del pinned.classes[class_.id]
            in_use = {filter_ for other in pinned.classes.values() for filter_ in other.filters}
            pinned.verdicts = {f: v for f, v in pinned.verdicts.items() if f in in_use}
            if not pinned.classes:
                del self._pinned[class_.only_node]

    def _forget_history(self) -> None:
        self._to_send_whole.clear()
        self._added.clear()
        self._removed.clear()
        self._sent_verdicts.clear()

    def _differences(self) -> dict[_Class[N], dict[Verdict, list[str]]]:
        """For the classes that the core has, the nodes about which it is wrong."""
        found: dict[_Class[N], dict[Verdict, list[str]]] = defaultdict(lambda: defaultdict(list))
        for node_id, sent in self._sent_verdicts.items():
            slot = self._slots[node_id]
            for class_ in dict.fromkeys(c for column in sent for c in column.classes.values()):
                if class_.otherwise is not None:
                    new = self.verdict(class_.id, node_id)
                    if new != _combine(sent.get(c, c.get(slot)) for c in class_.columns):
                        found[class_][new].append(node_id)
        for class_ in self._classes.values() if self._added else ():
            if class_.columns and class_.otherwise is not None:
                for node_id in self._added:
                    new = self.verdict(class_.id, node_id)
                    # A shim may not have told the core of a removal that was undone so soon.
                    if new != class_.otherwise or node_id in self._removed:
                        found[class_][new].append(node_id)
        return found

    def _update(self, class_: _Class[N], listed: Mapping[Verdict, list[str]]) -> list[pb.Change]:
        class_.patience -= _count(listed)
        if class_.patience < 0:
            # The cluster has changed so much that another verdict may be the commonest by now.
            otherwise, others = self._summarize(class_)
            class_.patience = _patience(others)
            # Asks are waiting, and must not be placed between two parts of a fresh start.
            if otherwise != class_.otherwise and _count(others) <= _MAX_NODES_PER_CHANGE:
                return self._start_afresh(class_, otherwise, others)
        return self._encode(class_.id, None, listed)

    def _summarize(self, class_: _Class[N]) -> tuple[Verdict, dict[Verdict, list[str]]]:
        """The commonest verdict, and the nodes that have each of the others."""
        if node_id := class_.only_node:
            known = node_id in self._slots
            return _OTHER_NODE, {self.verdict(class_.id, node_id): [node_id]} if known else {}
        alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
        rows = zip(*(column.codes for column in class_.columns), strict=True)
        for node_id, row in zip(self._node_ids, rows, strict=True):
            alike[row].append(node_id)
        nodes: dict[Verdict, list[str]] = defaultdict(list)
        for node_ids in alike.values():
            nodes[self.verdict(class_.id, node_ids[0])] += node_ids
        otherwise = max(nodes, key=lambda verdict: len(nodes[verdict]), default=_UNKNOWN)
        nodes.pop(otherwise, None)
        return otherwise, nodes

    def _start_afresh(
        self, class_: _Class[N], otherwise: Verdict, listed: Mapping[Verdict, list[str]]
    ) -> list[pb.Change]:
        class_.otherwise, class_.patience = otherwise, _patience(listed)
        return self._encode(class_.id, otherwise, listed)

    def _encode(
        self, class_id: int, otherwise: Verdict | None, listed: Mapping[Verdict, list[str]]
    ) -> list[pb.Change]:
        def new_part() -> pb.Change:
            part = rules.ClassChange(partition=self._partition, id=class_id)
            return pb.Change(predicate_class=part)

        changes, room = [new_part()], _MAX_NODES_PER_CHANGE
        if otherwise is not None:
            changes[0].predicate_class.otherwise.CopyFrom(_to_wire(otherwise))
        for verdict, node_ids in listed.items():
            start = 0
            while start < len(node_ids):
                if room == 0:
                    changes.append(new_part())
                    room = _MAX_NODES_PER_CHANGE
                some = node_ids[start : start + room]
                changes[-1].predicate_class.nodes.add(verdict=_to_wire(verdict), node_ids=some)
                start, room = start + len(some), room - len(some)
        return changes


def _take_out(values: MutableSequence[N], slot: int) -> None:
    """The last value moves into the gap."""
    values[slot] = values[-1]
    values.pop()


def _combine(verdicts: Iterable[Verdict]) -> Verdict:
    total = 0
    for refusal, score in verdicts:
        if refusal:
            return Verdict(refusal)
        total += score
    return Verdict(score=total) if total else PASS


def _count(listed: Mapping[Verdict, list[str]]) -> int:
    return sum(map(len, listed.values()))


def _patience(listed: Mapping[Verdict, list[str]]) -> int:
    """Enough differences to pay for looking at the whole class again."""
    return 100 + _count(listed)


def _to_wire(verdict: Verdict) -> rules.Verdict:
    score = max(-_MAX_SCORE, min(verdict.score, _MAX_SCORE))
    return rules.Verdict(refusal=verdict.refusal[:_MAX_REFUSAL_CHARACTERS], score=score)
