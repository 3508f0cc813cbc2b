"""The baseline for quotes: Armada's greedy rule, written plainly."""

from math import inf
from operator import add, ge, itemgetter, sub


def greedy_price(nodes, members):
    """Each member in turn takes the node that is cheapest for it. None if one finds none.

    A node is its free amounts, and its jobs as (bid, amounts). A member is its amounts.
    """
    nodes = [(free, sorted(jobs, key=itemgetter(0))) for free, jobs in nodes]
    offers, highest = {}, 0  # A node is priced again only when it has changed.
    for need in members:
        if need not in offers:
            offers[need] = [_offer(*node, need) for node in nodes]
        prices = [offer[0] for offer in offers[need]]
        index = min(range(len(nodes)), key=prices.__getitem__, default=None)
        if index is None or prices[index] == inf:
            return None
        price, room, evicted = offers[need][index]
        nodes[index] = tuple(map(sub, room, need)), nodes[index][1][evicted:]
        for size, theirs in offers.items():
            theirs[index] = _offer(*nodes[index], size)
        highest = max(highest, price)
    return highest


def _offer(room, jobs, need):
    price = evicted = 0
    while not all(map(ge, room, need)):
        if evicted == len(jobs):
            return inf, room, evicted
        price, amounts = jobs[evicted]
        room, evicted = tuple(map(add, room, amounts)), evicted + 1
    return price, room, evicted
