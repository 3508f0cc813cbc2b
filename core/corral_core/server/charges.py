"""Reading the meters: for metrics, the Usage query, the record that a shim keeps, and bills."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from corral_core.config.model import SECOND_NS
from corral_core.intake.checks import InvalidInputError, quote
from corral_core.objects.chargeback.books import MS_NS, Books, Series
from corral_core.objects.chargeback.books_format import encode
from corral_core.objects.chargeback.meter import Bill
from corral_core.objects.partition import Partition
from corral_core.scheduler import Scheduler
from corral_core.server.slices import let_others_run
from corral_proto import charges

log = logging.getLogger(__name__)

Charged = dict[tuple[str, str], dict[Series, int]]  # By resource manager and partition.

_KEYS = ("partition", "queue", "user", "model")
_BILLED_AS = {"run": "used", "preempted": "preempted", "placeholder": "placeholder"}


async def catch_up(partitions: Iterable[Partition]) -> None:
    """Makes the next reading quick, and lets scheduling go on meanwhile."""
    for partition in list(partitions):
        for _ in partition.meter.catch_up():
            await let_others_run()


async def totals(scheduler: Scheduler, clock: Callable[[], int]) -> Charged:
    charged: Charged = {}
    for rm_id, tenant in list(scheduler.tenants.items()):
        for partition in list(tenant.partitions.values()):
            await catch_up([partition])
            books = partition.meter.read(clock())
            charged[rm_id, partition.name] = await asyncio.to_thread(
                books.between, 0, books.until_ms
            )
    return charged


async def record(partitions: Iterable[Partition], now_ns: int) -> charges.Charges:
    wanted = [each for each in partitions if each.meter.begun and not each.meter.outdated]
    found = [(each.name, each.meter.read(now_ns)) for each in wanted]
    message = charges.Charges()
    for name, books in found:
        data = await asyncio.to_thread(encode, books)
        message.partitions.add(partition=name, time_ns=books.until_ms * MS_NS, data=data)
    return message


async def usage(
    partitions: Iterable[Partition], request: charges.UsageRequest, now_ns: int
) -> charges.UsageResponse:
    """Raises InvalidInputError."""
    by = request.by.lower().replace(",", " ").split() or ["queue"]
    if unknown := [key for key in by if key not in _KEYS]:
        raise InvalidInputError(f"usage is by {', '.join(_KEYS)}, and not by {quote(unknown[0])}")
    if min(request.from_ns, request.to_ns) < 0:
        raise InvalidInputError("a time is before 1970")
    if request.to_ns and request.to_ns <= request.from_ns:
        raise InvalidInputError("the span does not end after it starts")
    found = [(each.name, each.meter.read(now_ns)) for each in partitions]
    all_books = [books for _, books in found]
    now_ms = max([now_ns // MS_NS, *(books.until_ms for books in all_books)])
    from_ms = _rounded(all_books, request.from_ns // MS_NS, now_ms)
    to_ms = _rounded(all_books, request.to_ns // MS_NS, now_ms) if request.to_ns else now_ms
    return await asyncio.to_thread(_answer, found, by, from_ms, to_ms)


def _rounded(all_books: Sequence[Books], time_ms: int, now_ms: int) -> int:
    """Both ends go down, so that spans which meet neither overlap nor leave a gap."""
    if time_ms >= now_ms:
        return now_ms
    while (start := min((books.floor(time_ms) for books in all_books), default=time_ms)) < time_ms:
        time_ms = start
    return time_ms


def _answer(
    found: Sequence[tuple[str, Books]], by: Sequence[str], from_ms: int, to_ms: int
) -> charges.UsageResponse:
    rows: dict[tuple[str, ...], dict[str, int]] = {}
    wanted = [key in by for key in _KEYS]
    for partition, books in found:
        for (*account, kind, resource), total in books.between(from_ms, to_ms).items():
            names = zip((partition, *account), wanted, strict=True)
            sums = rows.setdefault((*(name if keep else "" for name, keep in names), resource), {})
            sums[kind] = sums.get(kind, 0) + total
    response = charges.UsageResponse(from_ns=from_ms * MS_NS, to_ns=to_ms * MS_NS)
    for (partition, queue, user, model, resource), sums in sorted(rows.items()):
        preempted = min(sums.get("preempted", 0), sums.get("run", 0))
        response.rows.add(
            partition=partition,
            queue=queue,
            user=user,
            model=model,
            resource=resource,
            used=(sums.get("run", 0) - preempted) / 1000,
            preempted=preempted / 1000,
            placeholder=sums.get("placeholder", 0) / 1000,
        )
    return response


def log_bills(rm_id: str, partitions: Iterable[Partition]) -> None:
    for partition in partitions:
        if bills := partition.meter.bills:
            for bill in bills if log.isEnabledFor(logging.INFO) else ():
                fields = {"rm_id": rm_id, "partition": partition.name, **_fields(bill)}
                log.info("application finished", extra={"fields": fields})
            bills.clear()


def _fields(bill: Bill) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "application_id": bill.app_id,
        "queue": bill.queue,
        "user": bill.user,
        "state": str(bill.state) if bill.state in ("Completed", "Failed") else "Removed",
        "submitted_s": bill.submitted_ns // SECOND_NS,
        "finished_s": bill.finished_ns // SECOND_NS,
    }
    fields["usage"] = [
        {
            "kind": _BILLED_AS[kind],
            "instance_type": instance_type,
            "model": model,
            "resource_seconds": {name: total / 1000 for name, total in totals.items()},
        }
        for (kind, instance_type, model), totals in sorted(bill.spent.items())
    ]
    return fields
