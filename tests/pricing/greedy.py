"""The baseline for quotes: Armada's greedy rule, written plainly."""

from operator import add, ge, itemgetter, sub


def greedy_price(nodes, members):
    """Each member in turn takes the node that is cheapest for it. None if one finds none.

    A node is its free amounts, and its jobs as (bid, amounts). A member is its amounts.
    """
    nodes = [(free, sorted(jobs, key=itemgetter(0))) for free, jobs in nodes]
    highest = 0
    for need in members:
        best = None
        for index, (free, jobs) in enumerate(nodes):
            offer = _offer(free, jobs, need)
            if offer and (best is None or offer[0] < best[0]):
                best = *offer, index
                if not best[0]:
                    break
        if best is None:
            return None
        price, room, evicted, index = best
        nodes[index] = tuple(map(sub, room, need)), nodes[index][1][evicted:]
        highest = max(highest, price)
    return highest


def _offer(room, jobs, need):
    price = evicted = 0
    while not all(map(ge, room, need)):
        if evicted == len(jobs):
            return None
        price, amounts = jobs[evicted]
        room, evicted = tuple(map(add, room, amounts)), evicted + 1
    return price, room, evicted
