"""What makes a brake valid, and what a change does to a list of them. Both sides must agree."""

from collections.abc import Iterable

from corral_proto.corral.v1.brakes_pb2 import Brake

MAX_BRAKES = 1000
MAX_NAME_CHARS = 1024
MAX_NOTE_CHARS = 256
MAX_PER_MINUTE = 1_000_000

_NAMED = (Brake.QUEUE, Brake.APPLICATION)
_KINDS = (Brake.EVICTIONS, Brake.RATE, Brake.PARTITION, *_NAMED)


class BadBrakeError(ValueError):
    pass


def tidied(brake: Brake, *, off: bool = False) -> Brake:
    """A copy in the one spelling that the core compares. Raises BadBrakeError."""
    if brake.kind not in _KINDS:
        raise BadBrakeError(f"the kind must be one of {', '.join(map(Brake.Kind.Name, _KINDS))}")
    what = f"a brake of kind {Brake.Kind.Name(brake.kind)}"
    name, partition = brake.name.strip(), brake.partition.strip().lower()
    if max(len(name), len(partition)) > MAX_NAME_CHARS:
        raise BadBrakeError(f"a name is longer than {MAX_NAME_CHARS} characters")
    if len(brake.note) > MAX_NOTE_CHARS:
        raise BadBrakeError(f"the note is longer than {MAX_NOTE_CHARS} characters")
    if bool(name) != (brake.kind in _NAMED):
        raise BadBrakeError(f"{what} {'takes no' if name else 'needs a'} name")
    if brake.kind == Brake.PARTITION and not partition:
        raise BadBrakeError(f"{what} needs a partition")
    if brake.kind != Brake.RATE and brake.per_minute:
        raise BadBrakeError(f"{what} takes no rate")
    if brake.kind == Brake.RATE and not (off or 0 < brake.per_minute <= MAX_PER_MINUTE):
        raise BadBrakeError(f"the rate must be from 1 to {MAX_PER_MINUTE:,} a minute")
    if brake.kind == Brake.QUEUE:
        name = name.lower()
        name = name if name.partition(".")[0] == "root" else f"root.{name}"
    return Brake(
        kind=brake.kind,
        partition=partition,
        name=brake.name if brake.kind == Brake.APPLICATION else name,
        per_minute=brake.per_minute,
        note=" ".join(brake.note.split()),
        since_ns=max(0, brake.since_ns),
    )


def checked(brakes: Iterable[Brake]) -> list[Brake]:
    found = list(brakes)
    if len(found) > MAX_BRAKES:
        raise BadBrakeError(f"at most {MAX_BRAKES:,} brakes can be on")
    return [tidied(each) for each in found]


def changed(brakes: Iterable[Brake], brake: Brake, *, off: bool) -> list[Brake]:
    """All must have been tidied. Raises BadBrakeError."""
    others = [
        each
        for each in brakes
        if (each.kind, each.name) != (brake.kind, brake.name)
        or (each.partition != brake.partition and (brake.partition or not off))
    ]
    return others if off else checked([*others, brake])
