"""A quote: the price of starting a gang now, with its nodes and victims, or why it cannot start."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from corral_core.config.model import Toleration
from corral_core.messages import Constraints, Topology
from corral_core.objects.application import Application
from corral_core.objects.ask import NO_SHAPE, Ask
from corral_core.objects.hold import FREED, Hold, Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Rows
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, add, fits
from corral_core.planner import fit, scope
from corral_core.planner.choices import first_choices
from corral_core.planner.members import Members
from corral_core.planner.outlook.promise import promise, quota_start_ns
from corral_core.planner.pricing.admission import over_quota
from corral_core.planner.pricing.attempts import Deal
from corral_core.planner.pricing.bidders import Bidder
from corral_core.planner.pricing.floors import FREE
from corral_core.planner.pricing.protections import in_the_way
from corral_core.planner.pricing.search import Search
from corral_core.planner.reasons import braked, no_slot
from corral_core.planner.refusals import Reason
from corral_core.planner.room.clearing import evictors_right

NOT_INDEXED = "uniformity label is not indexed"
NO_LABEL = "no nodes with uniformity label"
NO_FIT = "job does not fit on any node"
NO_GANG_FIT = "unable to schedule gang since minimum cardinality not met"
PROTECTED = "only protected work is in the way"
UNDECIDED = "no placement was found within the limit on the search"


class Where(NamedTuple):
    """The nodes that may be used."""

    uniform: str = ""  # The attribute of which they must all have the same value.
    selector: Mapping[str, str] = {}
    tolerations: tuple[Toleration, ...] | None = None  # None where predicate classes see to taints.
    node_id: str = ""


class Quote(NamedTuple):
    members: Members
    deal: Deal | None
    reason: str = ""
    proven: bool = True
    over_quota: Reason | None = None

    def has_room(self) -> bool:
        """Whether its nodes could take it now without a bid: no hold or leaver is in the way."""
        if not self.deal or self.deal.victims:
            return False
        needs: dict[Node, Totals] = {}
        for ask, node, _ in self.deal.places:
            add((needs.setdefault(node, {}),), ask.shape.need, 1)
        return all(fits(tuple(need.items()), node.free) for node, need in needs.items())


def quote(
    partition: Partition, bidder: Bidder, members: Members, where: Where, own: Hold | None = None
) -> Quote:
    right = evictors_right(bidder.now_ns, bidder.leaf, members, own)
    indexed, deal, proven = partition.config.settings.indexed_labels, None, True
    if where.uniform and indexed is not None and where.uniform not in indexed:
        reason = NOT_INDEXED
    elif where.uniform and not partition.nodes.columns().domains(where.uniform).any():
        reason = NO_LABEL
    else:
        groups = _groups(partition, where)
        search = Search(partition, bidder, right, members, groups)
        deal, reason, proven = search.run(), "", search.proven
        if deal is None:
            reason = NO_FIT if members.count == 1 else NO_GANG_FIT
            if obstacles := in_the_way(partition, bidder, right, members, groups):
                reason = f"{PROTECTED}: {', '.join(sorted(obstacles))}"
            elif obstacles is not None and not proven:
                reason = UNDECIDED
    refusal = _brake(partition, bidder, deal) or _admission(bidder, members, right, deal)
    return Quote(members, deal, reason, proven, refusal)


def waiting_members(partition: Partition, app: Application) -> tuple[list[Members], Hold | None]:
    """The ways to make up its gang or else all that it waits for, and what is held for that."""
    if app.gang:
        return first_choices(partition, app), app.gang_hold
    # Room that has been freed for an ask is its own. Only one such ask needs a price.
    freed = [hold for hold in app.all_holds() if hold.purpose is FREED]
    counts = {ask: ask.remaining - ask.swapping for ask in app.asks.values()}
    for hold in freed[1:]:
        if hold.ask:
            counts[hold.ask] -= 1
    picks = [(ask, counts[ask]) for ask in sorted(counts, key=Ask.rank) if counts[ask] > 0]
    own = freed[0] if freed else app.gang_hold
    return [Members(partition, picks, gang=False)] if picks else [], own


def cheapest(quotes: Iterator[Quote]) -> Quote:
    """Of the ways to make up a gang. Those that quotas admit come first."""
    best = next(quotes)
    proven = best.proven
    while not (best.deal and best.deal.price == FREE and not best.over_quota) and (
        other := next(quotes, None)
    ):
        best, proven = min(best, other, key=_merit), proven and other.proven
    return best._replace(proven=proven)


def _merit(found: Quote) -> tuple[bool, bool, float]:
    return not found.deal, bool(found.over_quota), found.deal.price if found.deal else 0


def start_ns(partition: Partition, bidder: Bidder, found: Quote, where: Where) -> int:
    """When run-time limits will have made room that is not held for others. 0 if not known."""
    members, starts_ns = found.members, [bidder.now_ns]
    if not partition.endings or (where.uniform and members.in_sets):
        return 0
    if not found.has_room():
        if where.uniform:
            domain = Topology(levels=(where.uniform,), required=where.uniform)
            members = Members(partition, [(_within(ask, domain), n) for ask, n in members.picks])
        with scope.confined(partition, members, _groups(partition, where) > 0) as (confined, _):
            promised = promise(partition, confined, Right(NO_SHAPE, bidder.now_ns))
        starts_ns.append(promised.start_ns if promised else 0)
    if bidder.leaf:
        quotas = [queue.quota for queue in bidder.leaf.chain[:-1]]
        if not all(quota.admits(members.total) for quota in quotas):
            starts_ns.append(quota_start_ns(partition, quotas, members.total))
    return max(starts_ns) if all(starts_ns) and len(starts_ns) > 1 else 0


def _within(ask: Ask, domain: Topology) -> Ask:
    old = ask.shape
    constraints = replace(old.constraints or Constraints(), topology=domain)
    return replace(ask, shape=Shape(old.amounts, old.required_node, constraints, old.limit_ns))


def _groups(partition: Partition, where: Where) -> Rows:
    columns = partition.nodes.columns()
    among = columns.only(where.node_id) if where.node_id else np.ones(len(columns.nodes), bool)
    for key, wanted in where.selector.items():
        among &= columns.matching(key, {wanted}.__contains__)
    if where.tolerations is not None:
        among &= scope.tolerating(columns, where.tolerations)
    return columns.domains(where.uniform) * among if where.uniform else among.astype(np.intp)


def _brake(partition: Partition, bidder: Bidder, deal: Deal | None) -> Reason | None:
    brakes, leaf = partition.brakes, bidder.leaf or partition.queues.root
    brake = bidder.app.brake if bidder.app else brakes.on(leaf, "", bidder.now_ns)
    if not brake and deal and deal.victims:
        brake = brakes.evictions
    return braked(brake) if brake else None


def _admission(bidder: Bidder, members: Members, right: Right, deal: Deal | None) -> Reason | None:
    quotas: tuple[Quota, ...] = ()
    if app := bidder.app:
        quotas, full = app.quotas, fit.without_slot(app)
    else:
        quotas = tuple(queue.quota for queue in bidder.leaf.chain) if bidder.leaf else ()
        full = next((quota for quota in quotas if not quota.has_slot()), None)
    if full:
        return no_slot(full)
    # Root's maximum is the nodes, of which the price has said all.
    return over_quota(quotas[:-1], members.total, right, deal.freed if deal else {})
