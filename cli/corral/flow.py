"""`corral flow`: what flow placement has done, or its latest graph."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from corral.options import (
    DEFAULT_ADDRESS,
    AsJson,
    CoreAddress,
    Partition,
    ResourceManagerId,
)
from corral.table import Column, print_table
from corral.terminal import UserError, err, print_json

if TYPE_CHECKING:
    from corral.client import Client
    from corral_proto.corral.v1.flow_pb2 import FlowInfo

_COUNTS = {
    "ROUNDS": "rounds",
    "LATE": "late_rounds",
    "FAILED": "failed_rounds",
    "STALE": "stale_rounds",
    "OFFERED": "offered_tasks",
    "PLANNED": "planned_tasks",
    "PLACED": "placed_tasks",
}


def flow(
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    dimacs: Annotated[
        bool, typer.Option("--dimacs", help="Print the latest round's graph in the DIMACS format.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show what flow placement, which places a whole backlog at once, has done."""
    from corral.client import Client, ask_core, to_json

    if dimacs and as_json:
        raise UserError("give either --dimacs or --json")
    if dimacs:
        ask_core(core, _export, rm, partition)
        return
    found = ask_core(core, Client.flows, rm, partition)
    if as_json:
        print_json({"partitions": [to_json(each) for each in found]})
    elif found:
        _print(found)
    else:
        err.out("No partition has corral.flow switched on.")


async def _export(client: "Client") -> None:
    async for text in client.flow_graph():
        sys.stdout.write(text)


def _print(found: "list[FlowInfo]") -> None:
    columns = [
        Column("PARTITION", [each.partition for each in found]),
        Column("MODEL", [each.cost_model for each in found]),
    ]
    if len({each.rm_id for each in found}) > 1:
        columns.insert(0, Column("RM", [each.rm_id for each in found]))
    for title, name in _COUNTS.items():
        columns.append(Column(title, [f"{getattr(each, name):,}" for each in found], right=True))
    print_table(columns)
