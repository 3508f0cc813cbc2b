"""The solver's process. It is run by its path, so that it starts without the rest of Corral.

In and out are 64-bit integers. In: the numbers of vertices and arcs, the supplies, and the arcs'
tails, heads, capacities and costs. Out: each arc's flow.
"""

import sys

import numpy as np
from numpy.typing import NDArray
from pylmcf import Graph

Column = NDArray[np.int64]


def solve(
    supplies: Column, tails: Column, heads: Column, capacities: Column, costs: Column
) -> Column:
    graph = Graph(len(supplies), tails, heads)
    graph.set_node_supply(supplies)
    graph.set_edge_capacities(capacities)
    graph.set_edge_costs(costs)
    graph.solve()
    return np.array(graph.result(), np.int64)


def main() -> None:
    def read(count: int) -> Column:
        return np.frombuffer(bytearray(sys.stdin.buffer.read(8 * count)), np.int64)

    while len(sizes := read(2)):
        supplies, arcs = read(sizes[0]), [read(sizes[1]) for _ in range(4)]
        sys.stdout.buffer.write(solve(supplies, *arcs).tobytes())
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
