"""What is remembered of applications that have ended."""

from collections import OrderedDict

from msgspec import Struct

from corral_core.config.model import SECOND_NS
from corral_core.objects.chargeback.books import Kind
from corral_core.objects.resource import Totals
from corral_core.objects.states import State

KEEP_NS = 72 * 3600 * SECOND_NS
KEEP_COUNT = 10_000

# Amounts times milliseconds of ended allocations, by kind, instance type and device model.
# Here the kinds do not overlap.
Spent = dict[tuple[Kind, str, str], Totals]


class Finished(Struct, gc=False):
    id: str
    state: State
    queue: str
    user: str
    groups: tuple[str, ...]
    submitted_ns: int
    finished_ns: int
    state_log: list[tuple[State, int]]
    peak: Totals = {}
    rejection: str = ""
    spent: Spent | None = None


class History:
    """The latest to end under each id, oldest first."""

    def __init__(self) -> None:
        self.records: OrderedDict[str, Finished] = OrderedDict()

    def add(self, record: Finished) -> None:
        self.records.pop(record.id, None)
        self.records[record.id] = record
        if len(self.records) > KEEP_COUNT:
            self.records.popitem(last=False)

    def next_expiry_ns(self) -> int | None:
        oldest = next(iter(self.records.values()), None)
        return oldest.finished_ns + KEEP_NS if oldest else None
