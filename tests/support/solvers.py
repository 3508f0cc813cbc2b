"""The flow solver without its process, and an independent one that reads DIMACS."""

import networkx

from corral_core.server.solver_worker import solve


class InProcess:
    """Keeps the networks that it has solved, each with its answer."""

    def __init__(self):
        self.solved = []

    async def solve(self, network, deadline_s):
        self.solved.append((network, solve(*network[:5])))
        return self.solved[-1][1]

    async def close(self):
        pass


def least_cost(dimacs):
    graph, lines = networkx.MultiDiGraph(), [line.split() for line in dimacs.splitlines()]
    assert lines[0][:2] == ["p", "min"]
    graph.add_nodes_from(range(1, int(lines[0][2]) + 1))
    for kind, *fields in lines[1:]:
        if kind == "n":
            graph.nodes[int(fields[0])]["demand"] = -int(fields[1])
        elif kind != "c":
            tail, head, lower, upper, cost = map(int, fields)
            assert (kind, lower) == ("a", 0)
            graph.add_edge(tail, head, capacity=upper, weight=cost)
    assert [len(graph), graph.number_of_edges()] == list(map(int, lines[0][2:]))
    return networkx.network_simplex(graph)[0]
