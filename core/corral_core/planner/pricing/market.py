"""The spot price, and what each queue is charged. Nothing that is decided depends on them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from corral_core.messages import Allocation, Amounts
from corral_core.objects.application import Application
from corral_core.objects.bids import bid_of
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.resource import Totals, add


@dataclass(slots=True)
class Account:
    price: float = 0.0  # For each billable unit.
    billable: Totals = field(default_factory=dict)
    units: float = 0.0  # Of the billable work.
    value: float = 0.0  # Bid times units, over all that runs.


class Market(NamedTuple):
    spot_price: float
    setter: Queue | None  # The queue whose work set it.
    accounts: dict[Queue, Account]


class _Lot(NamedTuple):
    """A gang, or allocations of one application that are alike."""

    bid: float
    since_ns: int
    queue: Queue
    sizes: dict[Amounts, int]
    whole: bool


def market(partition: Partition) -> Market:
    """Running work is taken from the highest bid down, until it passes the cutoff."""
    settings, capacity = partition.config.settings, partition.nodes.capacity
    lots = [lot for app in partition.apps.values() if app.allocations for lot in _lots(app)]
    lots.sort(key=lambda lot: (-lot.bid, lot.since_ns))
    accounts = {queue: Account() for queue in {lot.queue: None for lot in lots}}
    unit, units = dict(settings.market_unit), dict[Amounts, float]()
    # What may still be placed before the cutoff is passed.
    room = {name: amount * settings.market_cutoff for name, amount in capacity.items()}
    spot, setter, rival = 0.0, None, 0.0
    for bid, _, queue, sizes, whole in lots:
        account, billed = accounts[queue], setter is None
        if setter not in (None, queue):
            rival = max(rival, bid)
        for size, count in sizes.items():
            if size not in units:
                units[size] = max([n / unit[name] for name, n in size if name in unit], default=0)
            account.value += bid * units[size] * count
            if not billed:
                continue
            fitting = count
            for name, amount in size:
                if amount and name in room:
                    fitting = min(fitting, max(0, int(room[name] // amount)))
                    room[name] -= amount * count
            if fitting < count:
                spot, setter = bid, queue
            billable = count if whole else min(count, fitting + 1)
            add((account.billable,), size, billable)
            account.units += units[size] * billable
    for account in accounts.values():
        account.price = spot
    if setter:  # So that no queue gains by shading its own bid.
        accounts[setter].price = max(rival, _best_waiting(partition, setter, spot))
    return Market(spot, setter, accounts)


def _lots(app: Application) -> Iterator[_Lot]:
    queue, running = app.queue, app.allocations.values()
    if len(running) == 1:
        (only,) = running
        yield _Lot(
            bid_of(only.traits, queue.settings), only.placed_ns, queue, {only.amounts: 1}, True
        )
    elif app.quorum or app.placeholders:
        bid = min(bid_of(each.traits, queue.settings) for each in running)
        since_ns = min(each.placed_ns for each in running)
        yield _Lot(bid, since_ns, queue, Counter(each.amounts for each in running), True)
    else:
        kinds: dict[tuple[float, Amounts], list[Allocation]] = {}
        for each in running:
            kinds.setdefault((each.traits.bid, each.amounts), []).append(each)
        for (_, size), alike in kinds.items():
            bid = bid_of(alike[0].traits, queue.settings)
            yield _Lot(bid, alike[0].placed_ns, queue, {size: len(alike)}, False)


def _best_waiting(partition: Partition, setter: Queue, spot: float) -> float:
    """Work that waits with a bid above the spot price is not next in line: it is blocked."""
    bids = (
        bid_of(run.asks.first.traits, app.queue.settings)
        for app in partition.apps.values()
        if app.waiting and app.queue is not setter
        for run in app.runs.values()
        if run.asks.first
    )
    return max((bid for bid in bids if bid <= spot), default=0.0)
