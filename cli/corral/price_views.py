"""What `quote` and `market` print."""

import time
from collections import Counter
from collections.abc import Sequence

from corral.table import Column, print_table
from corral.terminal import out, plain
from corral.wording import amounts, count, some, until
from corral_proto import pricing

_MAX_VICTIMS = 50


def _number(value: float) -> str:
    return f"{value:.15g}"


def print_quote(quote: pricing.QuoteResponse) -> None:
    if not quote.schedulable:
        out.out(f"It cannot start now at any price: {plain(quote.reason)}", style="bold")
    elif quote.victims:
        evicted = count(len(quote.victims), "allocation")
        out.out(f"Price {_number(quote.price)}, evicting {evicted}", style="bold")
    else:
        out.out("Price 0, with nobody evicted", style="bold")
    placed = (node if n == 1 else f"{node} x{n}" for node, n in Counter(quote.nodes).items())
    start = until(quote.estimated_start_ns, time.time_ns())
    admitted = f"{plain(quote.queue)} admits it" if quote.admitted and quote.queue else ""
    bid = "a higher one starts it" if quote.market else "none will evict, as market mode is off"
    facts = {
        "nodes": some(placed),
        "bid": bid if quote.victims and quote.admitted else "",
        "quota": plain(quote.quota_reason) or admitted,
        "by waiting": f"it could start {start}" if quote.estimated_start_ns else "",
        "search": "" if quote.proven else "cut short, so there may be a better answer",
    }
    for name, fact in facts.items():
        if fact:
            out.out(f"  {name:<10} {fact}")
    if victims := quote.victims[-_MAX_VICTIMS:]:
        out.line()
        print_table(
            [
                Column("VICTIM", [plain(each.name or each.allocation_key) for each in victims]),
                Column("APPLICATION", [plain(each.application_id) for each in victims]),
                Column("NODE", [plain(each.node_id) for each in victims]),
                Column("BID", [_number(each.bid) for each in victims], right=True),
            ]
        )
    if more := len(quote.victims) - len(victims):
        out.out(f"{more:,} more bid no higher. --json lists them all.")


def print_markets(markets: Sequence[pricing.MarketInfo]) -> None:
    for index, market in enumerate(markets):
        if index:
            out.line()
        state = "market mode is off"
        if market.enabled:
            cause = f"set by {plain(market.price_setter)}"
            cause = cause if market.price_setter else f"as use is within {market.cutoff:.0%}"
            state = f"spot price {_number(market.spot_price)} for {amounts(market.unit)}, {cause}"
        out.out(f"{plain(market.partition)} of {plain(market.rm_id)}: {state}", style="bold")
        if charges := market.charges:
            out.line()
            print_table(
                [
                    Column("QUEUE", [plain(each.queue) for each in charges]),
                    Column("BILLABLE", [amounts(each.billable) for each in charges], optional=True),
                    Column("UNITS", [f"{each.units:,.2f}" for each in charges], right=True),
                    Column("PRICE", [_number(each.price) for each in charges], right=True),
                    Column("CHARGE", [f"{each.charge:,.2f}" for each in charges], right=True),
                    Column("VALUE", [f"{each.value:,.2f}" for each in charges], right=True),
                ]
            )
        if shapes := market.shapes:
            out.line()
            prices = [_number(s.price) if s.schedulable else plain(s.reason) for s in shapes]
            print_table([Column("SHAPE", [plain(s.name) for s in shapes]), Column("PRICE", prices)])
