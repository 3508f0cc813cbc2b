"""What a resource manager keeps so that chargeback outlives the core."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from corral_proto import charges, pb

T = TypeVar("T")

MAX_ENDED = 500_000
_MS_NS = 10**6  # The core's resolution.
_EVERY_NS = 60 * 10**9
_AFTER_ENDED = 20_000


class ChargeKeeper(Generic[T]):
    """Work that still runs needs nothing here, since a replay says when it started.

    What has ended is described only if there is a replay, so a `T` should be cheap to make.
    """

    def __init__(self, describe: Callable[[T], charges.EndedWork]) -> None:
        self.records: dict[str, charges.PartitionCharges] = {}  # By partition.
        self._describe = describe
        self._ended: deque[tuple[int, T]] = deque(maxlen=MAX_ENDED)
        self._asked_ns = 0

    def ended(self, time_ns: int, work: T) -> None:
        self._ended.append((time_ns, work))
        self._asked_ns = self._asked_ns or time_ns

    def unsaved(self) -> list[tuple[int, T]]:
        return list(self._ended)

    def ask_if_due(self, now_ns: int) -> list[pb.Change]:
        """For a resource manager that never restarts itself: this only bounds its memory."""
        waiting = len(self._ended)
        if waiting < _AFTER_ENDED and not (waiting and now_ns - self._asked_ns >= _EVERY_NS):
            return []
        self._asked_ns = now_ns
        return [pb.Change(read_charges=charges.ReadCharges())]

    def take(self, answer: charges.Charges) -> None:
        for record in answer.partitions:
            own = self.records[record.partition] = charges.PartitionCharges()
            own.CopyFrom(record)  # Or it would keep the whole update alive.
        covered_ns = min((record.time_ns for record in answer.partitions), default=0)
        while self._ended and self._ended[0][0] // _MS_NS <= covered_ns // _MS_NS:
            self._ended.popleft()

    def replay(self) -> Iterator[pb.Change]:
        for record in self.records.values():
            yield pb.Change(charges=record)
        for time_ns, work in self._ended:
            change = pb.Change(ended_work=self._describe(work))
            change.ended_work.ended_ns = time_ns
            yield change
