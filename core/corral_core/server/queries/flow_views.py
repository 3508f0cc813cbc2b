"""Flow placement as the queries show it: its counts, and a graph in the DIMACS format."""

from collections.abc import Iterator

import numpy as np

from corral_core.objects.flow import Flow, Network
from corral_core.server.queries.views import View
from corral_proto import flow as pb

_LINES = 4096  # In a piece.


def flow_info(view: View, flow: Flow) -> pb.FlowInfo:
    counts, last = flow.counts, flow.last
    return pb.FlowInfo(
        rm_id=view.rm_id,
        partition=view.partition.name,
        cost_model=view.partition.config.settings.flow_model or "",
        rounds=counts.rounds,
        late_rounds=counts.late,
        failed_rounds=counts.failed,
        stale_rounds=counts.stale,
        offered_tasks=counts.offered,
        planned_tasks=counts.planned,
        placed_tasks=counts.placed,
        vertices=len(last.supplies) if last else 0,
        arcs=len(last.costs) if last else 0,
    )


def dimacs(network: Network) -> Iterator[str]:
    """In pieces. Vertices count from 1, and a comment says what each stands for."""
    yield f"p min {len(network.supplies)} {len(network.costs)}\n"
    names = list(enumerate(network.names, 1))
    for at in range(0, len(names), _LINES // 8):
        yield "".join(f"c vertex {n}: {name[:500]}\n" for n, name in names[at : at + _LINES // 8])
    yield "".join(f"n {at + 1} {network.supplies[at]}\n" for at in network.supplies.nonzero()[0])
    arcs = np.stack((network.tails + 1, network.heads + 1, network.capacities, network.costs), 1)
    for at in range(0, len(arcs), _LINES):
        yield "".join("a {} {} 0 {} {}\n".format(*arc) for arc in arcs[at : at + _LINES].tolist())
