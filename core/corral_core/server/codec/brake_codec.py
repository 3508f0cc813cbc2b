"""Brakes, to and from protobuf."""

from collections.abc import Iterable

from corral_core.messages import Brake, BrakeKind, SetBrakes
from corral_proto import brakes
from corral_proto.brake_rules import checked


def set_brakes(messages: Iterable[brakes.Brake]) -> SetBrakes:
    """Raises BadBrakeError."""
    return SetBrakes(
        tuple(
            Brake(BrakeKind(b.kind), b.partition, b.name, b.per_minute, b.note, b.since_ns)
            for b in checked(messages)
        )
    )


def message(brake: Brake) -> brakes.Brake:
    return brakes.Brake(
        kind=brakes.Brake.Kind.Value(brake.kind.name),
        partition=brake.partition,
        name=brake.name,
        per_minute=brake.per_minute,
        note=brake.note,
        since_ns=brake.since_ns,
        until_ns=brake.until_ns,
    )
