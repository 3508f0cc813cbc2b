"""Quotes and the market as the messages of corral.v1.Query."""

import time
from collections.abc import Sequence

from grpc import StatusCode

from corral_core.config.market import MAX_QUOTED_MEMBERS, parse_toleration
from corral_core.config.model import INT64_MAX, ROOT, IndicativeShape
from corral_core.config.values import is_full_path
from corral_core.intake.checks import InvalidInputError, check_at_most, check_times, quote
from corral_core.intake.reading import shape_of
from corral_core.messages import NO_TRAITS, Amounts, Constraints, PutAsk
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.planner import trial
from corral_core.planner.members import Members
from corral_core.planner.pricing import quotes
from corral_core.planner.pricing.bidders import Bidder
from corral_core.planner.pricing.market import market
from corral_core.planner.pricing.quotes import Quote, Where
from corral_core.planner.reasons import incomplete
from corral_core.server.codec import predicate_codec
from corral_core.server.engine import StreamError
from corral_core.server.queries.sentences import sentence
from corral_core.server.queries.views import View
from corral_proto import pricing

_MAX_SHAPES = 256
_MAX_TERMS = 64  # Of a selector, and tolerations.
_SHAPES_SECONDS = 2  # For all the indicative prices of one answer.
_QUICKLY_READ = 10_000  # Allocations.


def answer(
    view: View, request: pricing.QuoteRequest, app: Application | None, now_ns: int
) -> pricing.QuoteResponse:
    """Raises InvalidInputError, and StreamError for what is not found."""
    partition = view.partition
    where = _where(partition, request)
    leaf = app.queue if app else _queue(partition, request.queue)
    bidder = Bidder(now_ns, leaf, app, frozenset(filter(None, request.protect)))
    response = pricing.QuoteResponse(
        rm_id=view.rm_id,
        partition=partition.name,
        queue=leaf.path if leaf else "",
        market=partition.config.settings.market,
    )
    if app is None:
        wanted = [
            (
                each.count,
                tuple(sorted(each.resources.items())),
                predicate_codec.constraints(each.constraints),
            )
            for each in request.members
        ]
        options, own = [_members(partition, wanted)], None
    else:
        options, own = quotes.waiting_members(partition, app)
        if not options:
            response.reason, response.proven = _not_waiting(app), True
            return response
        check_at_most("the number of members", options[0].count, MAX_QUOTED_MEMBERS)
        check_at_most("the number of kinds of member", len(options[0].shapes), _MAX_SHAPES)
    found = quotes.cheapest(quotes.quote(partition, bidder, each, where, own) for each in options)
    _fill(response, found)
    if found.has_room() and not found.over_quota:
        response.estimated_start_ns = now_ns
    elif app:
        response.estimated_start_ns = view.application(app).estimated_start_ns
    elif found.reason not in (quotes.NOT_INDEXED, quotes.NO_LABEL):
        start_ns = quotes.start_ns(partition, bidder, found, where)
        response.estimated_start_ns = min(start_ns, INT64_MAX)
    return response


def _not_waiting(app: Application) -> str:
    if app.gang and app.waiting:
        return sentence(incomplete(app))
    raise InvalidInputError(f"application {quote(app.id)} is not waiting for room")


def _fill(response: pricing.QuoteResponse, found: Quote) -> None:
    response.reason, response.proven = found.reason, found.proven
    response.admitted = found.over_quota is None
    response.quota_reason = sentence(found.over_quota) if found.over_quota else ""
    if deal := found.deal:
        response.schedulable, response.price = True, max(deal.price, 0)
        places = sorted(deal.places, key=lambda place: place[0].rank())
        response.nodes.extend([node.id for _, node, _ in places])
        add = response.victims.add
        for bid, each in deal.sold:
            entry = add()  # Setting fields is quicker than passing them.
            entry.application_id, entry.allocation_key = each.app_id, each.key
            entry.name, entry.node_id, entry.bid = each.traits.name, each.node_id, bid


def _where(partition: Partition, request: pricing.QuoteRequest) -> Where:
    if request.node_id and request.node_id not in partition.nodes.by_id:
        raise StreamError(StatusCode.NOT_FOUND, f"there is no node {quote(request.node_id)}")
    check_at_most("the number of attributes in the selector", len(request.selector), _MAX_TERMS)
    check_at_most("the number of tolerations", len(request.tolerations), _MAX_TERMS)
    try:
        tolerations = (
            None if request.application else tuple(map(parse_toleration, request.tolerations))
        )
    except ValueError as error:
        raise InvalidInputError(f"bad toleration: {error}") from None
    return Where(request.uniform.strip(), dict(request.selector), tolerations, request.node_id)


def _queue(partition: Partition, name: str) -> Queue | None:
    """The queue or, if a placement rule could create it, the nearest one above it."""
    path, queues = name.strip().lower(), partition.queues.by_path
    if not path:
        return None
    path = above = path if is_full_path(path) else f"{ROOT}.{path}"
    if path in queues:
        return queues[path]
    while above not in queues:
        above = above.rpartition(".")[0]
    if queues[above].config.leaf or not any(rule.create for rule in partition.config.rules):
        raise StreamError(StatusCode.NOT_FOUND, f"there is no queue {quote(path)}")
    return queues[above]


def _members(
    partition: Partition, wanted: Sequence[tuple[int, Amounts, Constraints | None]]
) -> Members:
    check_at_most("the number of kinds of member", len(wanted), _MAX_SHAPES)
    total = sum(count for count, *_ in wanted)
    check_at_most("the number of members", total, MAX_QUOTED_MEMBERS)
    picks = []
    for index, (count, amounts, constraints) in enumerate(wanted):
        if not count:
            raise InvalidInputError("the count of members is 0")
        check_times(amounts, total)
        shape = shape_of(partition, PutAsk("", "", "", amounts, constraints=constraints))
        picks.append((Ask(str(index), shape, 0, 0, index, NO_TRAITS), count))
    return Members(partition, picks)


def markets(views: Sequence[View], now_ns: int) -> pricing.MarketResponse:
    response, deadline = pricing.MarketResponse(), time.monotonic() + _SHAPES_SECONDS
    for view in views:
        info, partition = market_info(view), view.partition
        for name, shape in partition.config.settings.market_shapes:
            if watcher := trial.watcher.get():  # A shape may be ruled out without a trial.
                watcher()
            if time.monotonic() < deadline:
                info.shapes.append(indicative_price(partition, name, shape, now_ns))
            else:
                info.shapes.add(name=name, reason="time ran out before it was priced")
        response.markets.append(info)
    return response


def are_large(views: Sequence[View]) -> bool:
    """Whether the markets' charges take long to work out."""
    trading = [view.partition for view in views if view.partition.config.settings.market]
    nodes = (node for partition in trading for node in partition.nodes.by_id.values())
    return sum(len(node.allocations) for node in nodes) > _QUICKLY_READ


def market_info(view: View) -> pricing.MarketInfo:
    """Without its shapes."""
    settings = view.partition.config.settings
    info = pricing.MarketInfo(
        rm_id=view.rm_id,
        partition=view.partition.name,
        enabled=settings.market,
        cutoff=settings.market_cutoff,
        unit=dict(settings.market_unit),
    )
    if settings.market:
        info.spot_price, setter, accounts = market(view.partition)
        info.price_setter = setter.path if setter else ""
        for queue, account in sorted(accounts.items(), key=lambda item: item[0].path):
            info.charges.add(
                queue=queue.path,
                billable={name: min(n, INT64_MAX) for name, n in account.billable.items()},
                units=account.units,
                price=account.price,
                charge=account.price * account.units,
                value=account.value,
            )
    return info


def indicative_price(
    partition: Partition, name: str, shape: IndicativeShape, now_ns: int
) -> pricing.IndicativePrice:
    try:
        bidder = Bidder(now_ns, _queue(partition, shape.queue))
        members = _members(partition, [(shape.members, shape.resources, None)])
    except (InvalidInputError, StreamError) as error:
        return pricing.IndicativePrice(name=name, reason=str(error))
    where = Where(
        shape.uniform if shape.members > 1 else "", dict(shape.selector), shape.tolerations
    )
    found = quotes.quote(partition, bidder, members, where)
    deal = None if found.over_quota else found.deal
    return pricing.IndicativePrice(
        name=name,
        evaluated=True,
        schedulable=bool(deal),
        price=max(deal.price, 0) if deal else 0,
        reason=found.reason or (sentence(found.over_quota) if found.over_quota else ""),
    )
