"""Finding nodes for members one after another, and evicting for those that find none.

The draft's rule says who may go, so preemption, quotes and market mode all search here.
"""

from collections.abc import Callable

import numpy as np

from corral_core.objects.ask import Ask
from corral_core.objects.resource import Shape
from corral_core.planner import packing
from corral_core.planner.members import Members, Picks
from corral_core.planner.room.clearing import Clearing
from corral_core.planner.room.draft import Draft, Evictable
from corral_core.planner.room.offers import Offers
from corral_core.planner.room.sets import Clearance


def open_nodes(clearing: Clearing, members: Members) -> None:
    """Opens those that have to be open before any search."""
    partition, nodes, trial = clearing.partition, clearing.partition.nodes, clearing.trial
    going = partition.departures.by_seq.values()
    packing.open_held(trial, nodes, members, clearing.right)
    for leaving in going if members.vetoes else ():
        if leaving.allocation.memberships:  # No rule may count on it, wherever it is.
            clearing.open(nodes.by_id[leaving.allocation.node_id])
    if members.in_sets:  # Their search undoes what it does not need.
        columns = nodes.columns()
        held = columns.held & members.possible_nodes()
        opening = [columns.nodes[row] for row in held.nonzero()[0].tolist()]
        opening += [nodes.by_id[each.allocation.node_id] for each in going]
        trial.budget += 2 * len(opening)
        for node in opening:
            clearing.open(node)


def make_room_for_sets(draft: Draft, members: Members) -> bool:
    """Begins the search, with those members that have a topology."""
    nodes, trial = draft.clearing.partition.nodes, draft.clearing.trial
    open_nodes(draft.clearing, members)
    if members.in_sets:
        mark, among = trial.mark(), np.ones(len(nodes.by_id), bool)
        for formation in members.formations(nodes):
            if not Clearance(trial, nodes, formation, Evictable(draft)).place(among):
                return False
        draft.places = trial.places(mark)
    return True


def make_room(
    draft: Draft, picks: Picks, offers_for: Callable[[Shape], Offers], vetoes: bool
) -> bool:
    nodes, trial = draft.clearing.partition.nodes, draft.clearing.trial
    offers: dict[Shape, Offers] = {}
    waiting = [ask for ask, count in picks for _ in range(count)]
    while waiting:
        # With rules, one that finds no node may do so once the others have theirs.
        failed: dict[Shape, list[Ask]] = {}
        for ask in waiting:
            shape = ask.shape
            node = None if shape in failed else nodes.find(shape)
            if node is None and shape not in failed:
                if shape not in offers:
                    offers[shape] = offers_for(shape)
                if cleared := offers[shape].clear_best():
                    node = cleared[0]
                    draft.victims += cleared[1]
            if node:
                trial.place(ask, node)
                draft.places.append((ask, node))
            else:
                failed.setdefault(shape, []).append(ask)
        left = [ask for asks in failed.values() for ask in asks]
        if left and (not vetoes or len(left) == len(waiting)):
            return False
        waiting, offers = left, {}
    return True
