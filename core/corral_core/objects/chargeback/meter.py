"""Chargeback: entering what runs in the books. No decision depends on any of it.

Placing work costs nothing here. An allocation's start is entered when it ends, or when someone
next reads the meter, whichever comes first.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping

from msgspec import Struct

from corral_core.messages import (
    CREATED_TAG,
    INSTANCE_TYPE_ATTRIBUTE,
    MODEL_ATTRIBUTE,
    STARTED_TAG,
    Allocation,
    Amounts,
)
from corral_core.objects.application import Application
from corral_core.objects.chargeback.books import MS_NS, Account, Books, Kind
from corral_core.objects.history import Spent
from corral_core.objects.node import Node

_MINUTE_MS = 60_000
_PENDING = 1000
_SLICE = 2000
_BILLS = 10_000
_MAX_LABEL = 253

# Its application, instance type, model, size and kind; its entry in the books, or else when it
# started; and when it ended.
_Ending = tuple[Application, str, str, Amounts, Kind, tuple[Account, int] | int, int]


class Bill(Struct, gc=False):
    """Of an application that has ended or been removed."""

    app_id: str
    queue: str
    user: str
    state: str
    submitted_ns: int
    finished_ns: int
    spent: Spent


class Meter:
    def __init__(
        self, apps: Mapping[str, Application], nodes: Mapping[str, Node], seq: Callable[[], int]
    ) -> None:
        self.bills: deque[Bill] = deque(maxlen=_BILLS)  # For the server to take.
        self.outdated = False  # A later release wrote the record, which ours must not replace.
        self._apps = apps
        self._nodes = nodes
        self._seq = seq  # The partition's latest.
        self._entered = 0  # Every allocation up to this seq is in the books.
        self._base = Books()  # Closed: all that was counted before this registration.
        self._books = Books()
        self._replayed: int | None = None  # The last seq of the replay, once that has ended.
        self._stopped_ms: int | None = None
        self._read_ms = 0
        self._ended_ms = 0  # When an allocation last ended.
        self._not_before: dict[int, int] = {}  # By seq, until it is in the books.
        # By seq, of the live allocations that are in the books: their account, and since when.
        self._open: dict[int, tuple[Account, int]] = {}
        self._endings: dict[_Ending, int] = {}
        # Like work is summed here first, by minute: starts less ends, and the sum of their times.
        self._pending: dict[tuple[Account, Kind, Amounts, int], list[int]] = {}

    @property
    def begun(self) -> bool:
        return self._replayed is not None

    def carry_on(self, books: Books) -> None:
        """From closed books, if they are newer. For the start of a replay."""
        if books.until_ms > self._base.until_ms:
            self._base, self._books = books, books.closed(books.until_ms)
            self._read_ms = books.until_ms
            self._entered = 0
            self._open.clear()
            self._endings.clear()
            self._pending.clear()

    def run(self, seq: int) -> None:
        self._stopped_ms = None
        if self._replayed is None:
            self._replayed = seq

    def stop(self, now_ns: int) -> None:
        """Nobody knows what runs while the resource manager is away. Its replay will tell."""
        self._stopped_ms = self._now_ms(now_ns)

    def read(self, now_ns: int) -> Books:
        """Closed books, which nothing changes afterwards."""
        if not self.begun:
            return self._base
        self.settle()
        for _ in self.catch_up():
            pass
        self._read_ms = self._now_ms(now_ns)
        self._flush(self._read_ms)
        return self._books.closed(self._read_ms)

    def catch_up(self) -> Iterator[None]:
        """The slow part of `read`. Anything may happen between two of its steps."""
        seq, books = self._seq(), self._books
        if not self.begun or seq == self._entered:
            return
        nodes = iter(list(self._nodes.values()))
        while self._notice(nodes):
            yield
        if self._books is books:  # Else `carry_on` has undone some of it.
            self._entered = max(seq, self._entered)

    def reported(self, allocation: Allocation) -> None:
        """Of work that ran already. It may be work that was released, and is charged until then."""
        if self._endings:
            self.settle()
        if self._ended_ms > allocation.placed_ns // MS_NS:
            self._not_before[allocation.seq] = self._ended_ms

    def changed(self, app: Application, old: Allocation, new: Allocation, now_ns: int) -> None:
        """To be called first. A new start time does not alter what is charged."""
        self._notice([self._nodes[old.node_id]])
        if new.amounts != old.amounts:
            self.ended(app, (old,), now_ns)
            model = self._nodes[new.node_id].attributes.get(MODEL_ATTRIBUTE, "")
            self._started(app, model, [new], self._now_ms(now_ns))

    def _notice(self, nodes: Iterable[Node]) -> bool:
        """Enters the starts of their new allocations, like ones together.

        True if it has stopped after a slice, and not at the last node.
        """
        done, known = 0, self._open
        alike: defaultdict[tuple[str, str, int, bool, int], list[Allocation]] = defaultdict(list)
        for node in nodes:
            done += 1
            for seq in reversed(node.allocations):  # The new ones are the last.
                if seq <= self._entered or seq in known:
                    break
                if (new := node.allocations[seq]).app_id:
                    model = node.attributes.get(MODEL_ATTRIBUTE, "")
                    # Allocations of one shape share their amounts, which are slow to hash.
                    size, since_ms = id(new.amounts), self._since_ms(new)
                    alike[new.app_id, model, size, new.traits.placeholder, since_ms].append(new)
                    done += 1
            if done >= _SLICE:
                break
        for (app_id, model, _, _, since_ms), same in alike.items():
            if app := self._apps.get(app_id):
                self._started(app, model, same, since_ms)
        return done >= _SLICE

    def _started(self, app: Application, model: str, same: list[Allocation], since_ms: int) -> None:
        account, first = self._account(app, model), same[0]
        entry = account, since_ms
        for allocation in same:
            self._open[allocation.seq] = entry
        kind: Kind = "placeholder" if first.traits.placeholder else "run"
        self._note(account, kind, first.amounts, max(since_ms, self._base.until_ms), len(same))
        if len(self._pending) > _PENDING:
            self._flush(self._read_ms)

    def ended(
        self,
        app: Application,
        allocations: Iterable[Allocation],
        now_ns: int,
        preempted: bool = False,
    ) -> None:
        """Every release comes this way, so like ones are only counted, until `settle`."""
        for allocation in allocations:
            attributes = self._nodes[allocation.node_id].attributes
            known = self._open.pop(allocation.seq, None)
            ending: _Ending = (
                app,
                attributes.get(INSTANCE_TYPE_ATTRIBUTE, ""),
                attributes.get(MODEL_ATTRIBUTE, ""),
                allocation.amounts,
                "placeholder"
                if allocation.traits.placeholder
                else "preempted"
                if preempted
                else "run",
                known or self._since_ms(allocation),
                now_ns,
            )
            self._endings[ending] = self._endings.get(ending, 0) + 1

    def settle(self) -> None:
        """Enters what has ended, here and in the applications. To follow each batch of inputs."""
        for (app, instance, model, amounts, kind, since, now_ns), count in self._endings.items():
            now_ms = self._ended_ms = self._now_ms(now_ns)
            held: Kind = "run" if kind == "preempted" else kind
            if isinstance(since, int):
                account, since_ms = self._account(app, model), since
                self._note(account, held, amounts, max(since_ms, self._base.until_ms), count)
            else:
                account, since_ms = since
            end_ms = max(now_ms, since_ms)
            self._note(account, held, amounts, end_ms, -count)
            if kind == "preempted":
                self._span(account, kind, amounts, since_ms, end_ms, count)
            app.spent = app.spent or {}
            totals = app.spent.setdefault((kind, instance, account[2]), {})
            for name, amount in amounts:
                totals[name] = totals.get(name, 0) + amount * count * (end_ms - since_ms)
        self._endings.clear()
        if len(self._pending) > _PENDING:
            self._flush(self._ended_ms)

    def ended_earlier(
        self, wanted: Account, kind: Kind, amounts: Amounts, since_ns: int, end_ns: int
    ) -> None:
        """Work that ended before this registration. What the books had of it is left out."""
        base_ms, end_ms = self._base.until_ms, end_ns // MS_NS
        since_ms = since_ns // MS_NS or base_ms or end_ms
        if end_ms > max(base_ms, since_ms):
            account = self._books.account((*wanted[:2], wanted[2][:_MAX_LABEL]))
            if kind == "preempted":
                self._span(account, kind, amounts, since_ms, end_ms)
                kind = "run"
            self._span(account, kind, amounts, max(since_ms, base_ms), end_ms)
            if len(self._pending) > _PENDING:
                self._flush(end_ms)

    def bill(self, app: Application, now_ns: int) -> None:
        self.settle()
        spent = app.spent or {}
        self.bills.append(
            Bill(app.id, app.queue.path, app.user, app.state, app.submitted_ns, now_ns, spent)
        )

    def _now_ms(self, now_ns: int) -> int:
        return self._stopped_ms or max(now_ns // MS_NS, self._read_ms)

    def _since_ms(self, allocation: Allocation) -> int:
        """Replayed work that does not say when it started has run since the books were closed."""
        if allocation.seq in self._not_before:
            return self._not_before.pop(allocation.seq)
        if self._base.until_ms and (self._replayed is None or allocation.seq <= self._replayed):
            tags = allocation.traits.tags
            if STARTED_TAG not in tags and CREATED_TAG not in tags:
                return self._base.until_ms
        return allocation.placed_ns // MS_NS

    def _account(self, app: Application, model: str) -> Account:
        return self._books.account((app.queue.path, app.user, model[:_MAX_LABEL]))

    def _span(
        self, account: Account, kind: Kind, amounts: Amounts, start: int, end: int, count: int = 1
    ) -> None:
        self._note(account, kind, amounts, start, count)
        self._note(account, kind, amounts, end, -count)

    def _note(self, account: Account, kind: Kind, amounts: Amounts, at_ms: int, count: int) -> None:
        key = account, kind, amounts, at_ms // _MINUTE_MS
        if sums := self._pending.get(key):
            sums[0] += count
            sums[1] += count * at_ms
        else:
            self._pending[key] = [count, count * at_ms]

    def _flush(self, now_ms: int) -> None:
        for (account, kind, amounts, minute), (count, sum_ms) in self._pending.items():
            self._books.enter(account, kind, amounts, minute * _MINUTE_MS, count, sum_ms)
        self._pending.clear()
        self._books.tidy(now_ms)
