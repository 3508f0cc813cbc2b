"""The rule that needs no solver: class by class, take the cheapest group that has room left.

It gets the graph that the solver would. Run as a program, it is `corral` with this in its place.
"""

import numpy as np

from corral.main import main
from corral_core.objects.flow import TRIVIAL, Network
from corral_core.objects.nodes.columns import Column
from corral_core.server import core


class CheapestFirst:
    async def solve(self, network: Network, deadline_s: float) -> Column:
        if network is TRIVIAL:
            return network.capacities
        _, tails, heads, capacities, costs, names = network
        running, sink = names.index("running"), names.index("sink")
        room = np.zeros(len(names), np.int64)
        room[tails[heads == sink]] = capacities[heads == sink]
        flows, left = np.zeros_like(costs), network.supplies.copy()
        sources = (heads != sink).nonzero()[0]
        # Running work first, and waiting is the dearest arc of every class.
        order = np.lexsort((costs[sources], tails[sources], tails[sources] != running))
        for arc in sources[order].tolist():
            flows[arc] = amount = min(left[tails[arc]], capacities[arc], room[heads[arc]])
            left[tails[arc]] -= amount
            room[heads[arc]] -= amount
        flows[heads == sink] = capacities[heads == sink] - room[tails[heads == sink]]
        return flows

    async def close(self) -> None:
        pass


if __name__ == "__main__":
    core.WorkerSolver = CheapestFirst
    main()
