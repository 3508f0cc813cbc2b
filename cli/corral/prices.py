"""The commands that ask a running core about prices: quote and market."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from corral.options import (
    DEFAULT_ADDRESS,
    AsJson,
    CoreAddress,
    Partition,
    ResourceManagerId,
    require_unicode,
)
from corral.terminal import UserError, err, print_json
from corral.wording import in_order, some

if TYPE_CHECKING:
    from corral.client import Client
    from corral_proto import pricing


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, show_default=False, help=help)


def quote(
    application: Annotated[
        str,
        typer.Argument(
            metavar="[APP]",
            show_default=False,
            help="A waiting application, or one of its pods, to price. Or give --resources.",
        ),
    ] = "",
    members: Annotated[list[int] | None, _option("N", "How many members; 1 if left out.")] = None,
    resources: Annotated[
        list[str] | None,
        _option(
            "LIST",
            "What each needs, as vcore=4,memory=8Gi. Repeat with --members for a mixed gang.",
        ),
    ] = None,
    queue: Annotated[str, _option("PATH", "The queue that it would run in.")] = "",
    uniform: Annotated[str, _option("LABEL", "Keep to nodes with one value of this label.")] = "",
    selector: Annotated[
        list[str] | None, _option("KEY=VALUE", "Only nodes with these labels.")
    ] = None,
    tolerate: Annotated[
        list[str] | None, _option("KEY[=VALUE][:EFFECT]", "Taints to put up with; * for all.")
    ] = None,
    protect: Annotated[
        list[str] | None, _option("ID", "Applications, allocations or pods not to evict.")
    ] = None,
    node: Annotated[str, _option("ID", "Price only this node.")] = "",
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Show the bid that a gang must beat to start now, and who would be evicted."""
    from corral.client import ask_core, to_json
    from corral.price_views import print_quote
    from corral_core.config.market import parse_list, parse_pairs
    from corral_proto import pricing

    lists = [*(resources or ()), *(selector or ()), *(tolerate or ()), *(protect or ())]
    require_unicode(application, queue, uniform, node, *lists)
    if application and (members or resources or queue or tolerate):
        raise UserError("an application has its own --members, --resources, --queue and --tolerate")
    if not (application or resources):
        raise UserError(
            "name a waiting application, or give --resources such as vcore=4,memory=8Gi"
        )
    try:
        labels = parse_pairs(parse_list(",".join(selector or ())), "zone=a")
    except ValueError as error:
        raise UserError(f"--selector: {error}") from None
    request = pricing.QuoteRequest(
        members=_members(members or [1] * len(resources or ()), resources or []),
        application=application,
        queue=queue,
        uniform=uniform,
        selector=labels,
        tolerations=parse_list(",".join(tolerate or ())),
        # An id may have a comma in it.
        protect=[*(protect or ()), *parse_list(",".join(protect or ()))],
        node_id=node,
    )
    response = ask_core(core, lambda client: _quote(client, request), rm, partition)
    if as_json:
        print_json(to_json(response))
    else:
        print_quote(response)


async def _quote(client: "Client", request: "pricing.QuoteRequest") -> "pricing.QuoteResponse":
    """Warns of a name such as `cpu`, as the reason would say only that no node fits."""
    response = await client.quote(request)
    if request.members and not response.schedulable:
        known = {name for each in await client.queues() if each.path == "root" for name in each.max}
        wanted = {name for each in request.members for name in each.resources}
        if known and (unknown := sorted(wanted - known)):
            err.out(f"No node has {some(unknown)}. The nodes have {some(in_order(known))}.")
    return response


def _members(counts: list[int], sizes: list[str]) -> list["pricing.QuotedMembers"]:
    from corral_core.config.market import MAX_QUOTED_MEMBERS, parse_resources
    from corral_proto import pricing

    if len(counts) != len(sizes):
        raise UserError("give one --members for each --resources")
    if not all(0 < count <= MAX_QUOTED_MEMBERS for count in counts):
        raise UserError(f"--members must be from 1 to {MAX_QUOTED_MEMBERS:,}")
    try:
        return [
            pricing.QuotedMembers(count=count, resources=dict(parse_resources(size)))
            for count, size in zip(counts, sizes, strict=True)
        ]
    except ValueError as error:
        raise UserError(f"--resources: {error}") from None


def market(
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Show the spot price, each queue's charge, and the prices of the configured shapes."""
    from corral.client import Client, ask_core, to_json
    from corral.price_views import print_markets

    markets = ask_core(core, Client.markets, rm, partition)
    if not markets:
        err.out(f"No partitions. 'corral queues --core {core}' shows what the core has.")
    if as_json:
        print_json({"markets": [to_json(each) for each in markets]})
    else:
        print_markets(markets)
