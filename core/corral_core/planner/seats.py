"""What an ask gets on its node beyond its resources."""

from msgspec.structs import replace

from corral_core.messages import NO_SEAT, Seat
from corral_core.objects.ask import Ask
from corral_core.objects.hold import Right
from corral_core.objects.node import Node
from corral_core.objects.nodes.node_collection import NodeCollection


def seat_of(nodes: NodeCollection, ask: Ask, node: Node, right: Right | None = None) -> Seat | None:
    """Free devices if there are any that do, and else those that it may borrow.

    None if it needs no seat, or finds none.
    """
    seat = nodes.devices_for(ask.shape, node, node.free)
    if seat is None and ask.shape.devices and right and node.kept:
        seat = nodes.devices_for(ask.shape, node, right.room(node))
    return in_set(ask, seat)


def in_set(ask: Ask, seat: Seat | None) -> Seat | None:
    """The seat with the ask's set and rank, unless it lacks the devices that the ask wants."""
    topology, rank = ask.shape.topology, ask.traits.rank
    if topology is None or (ask.shape.devices and seat is None):
        return seat
    return replace(seat or NO_SEAT, set_name=topology.name, rank=rank.index if rank else None)
