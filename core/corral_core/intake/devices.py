"""A node's devices, and checking what an ask says of devices and domains."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec.structs import replace

from corral_core.intake.checks import (
    MAX_GANG_MEMBERS,
    InvalidInputError,
    check_amounts,
    check_at_most,
    check_name,
    quote,
)
from corral_core.intake.predicates import plan_maintenance
from corral_core.messages import (
    MAINTENANCE_ATTRIBUTE,
    NO_SEAT,
    Alternative,
    Constraints,
    DeviceRequest,
    Grouping,
    PutAsk,
    Seat,
    Selection,
    SetDevices,
    Spanning,
    Strategy,
    Topology,
)
from corral_core.objects.devices.layouts import layout_of, seat_on
from corral_core.objects.partition import Partition

MAX_DEVICES = 1024
MAX_ALTERNATIVES = 64
MAX_SELECTIONS = 64
MAX_PARTS = 64
MAX_TAGS = 4096
MAX_LEVELS = 16
MAX_AMOUNT = 2**50  # So that sums of these stay exact as floats.


def set_devices(partition: Partition, change: SetDevices) -> None:
    node = partition.nodes.by_id.get(change.node_id)
    if node is None:
        raise InvalidInputError(f"node {quote(change.node_id)} is unknown, so it has no devices")
    if change.devices == node.layout.devices:
        return
    try:
        _check_devices(change)
    except InvalidInputError as error:
        raise InvalidInputError(f"the devices of node {quote(node.id)} stay: {error}") from None
    partition.nodes.set_layout(node, layout_of(change.devices))
    partition.holds.drop_futile(node)
    if MAINTENANCE_ATTRIBUTE in node.attributes:
        plan_maintenance(partition, node)
    partition.turns.setback()
    partition.turns.nodes_eased([node])


def _check_devices(change: SetDevices) -> None:
    check_at_most("their number", len(change.devices), MAX_DEVICES)
    ids = set()
    for device in change.devices:
        _check_id(device.id)
        if device.id in ids:
            raise InvalidInputError(f"two have the id {quote(device.id)}")
        ids.add(device.id)
        _check_parts(device.capacity)
        check_at_most("the number of a device's tags", len(device.tags), MAX_TAGS)
        check_at_most("the number of a device's groups", len(device.groups), MAX_TAGS)


def _check_id(device_id: str) -> None:
    check_name("id of a device", device_id)
    if "\0" in device_id:
        raise InvalidInputError(f"the device id {quote(device_id)} has a NUL character")


def _check_parts(parts: Iterable[tuple[str, int]]) -> None:
    amounts = tuple(parts)
    check_at_most("the number of parts of a device", len(amounts), MAX_PARTS)
    check_amounts(amounts)
    for name, amount in amounts:
        check_at_most(f"a device's {quote(name)}", amount, MAX_AMOUNT)
    if len(dict(amounts)) < len(amounts):
        raise InvalidInputError("a slice names one part twice")


def check_request(request: DeviceRequest) -> None:
    if not request.alternatives:
        raise InvalidInputError("its device request has no alternatives")
    check_at_most("the number of alternatives", len(request.alternatives), MAX_ALTERNATIVES)
    check_name("refusal", request.refusal or "none")
    for alternative in request.alternatives:
        _check_alternative(alternative)


def _check_alternative(alternative: Alternative) -> None:
    count = len(alternative.selections)
    if not count:
        raise InvalidInputError("an alternative of its device request has no selections")
    check_at_most("the number of selections", count, MAX_SELECTIONS)
    check_at_most("the number of matches", len(alternative.matches), MAX_SELECTIONS)
    check_at_most("the size of an alternative's cost", abs(alternative.cost), MAX_AMOUNT)
    for match in alternative.matches:
        check_name("level of a match", match.level)
        if any(position >= count for position in match.selections):
            raise InvalidInputError(f"a match names a selection beyond the {count} that there are")
    for selection in alternative.selections:
        _check_selection(selection)


def _check_selection(selection: Selection) -> None:
    if bool(selection.count) == selection.all:
        raise InvalidInputError("a selection of devices needs either a count or `all`")
    check_at_most("the count of a selection", selection.count, MAX_DEVICES)
    if selection.grouping is Grouping.UNKNOWN:
        raise InvalidInputError("a selection's grouping is unknown")
    if selection.grouping is not Grouping.ANY:
        check_name("level of a selection with a grouping", selection.level)
    _check_parts((part.name, part.amount) for part in selection.slice)
    for part in selection.slice:
        check_at_most(f"the thousandths of {quote(part.name)}", part.thousandths, 1000)
    for listed in (selection.tags, selection.excluded_tags, selection.best_free):
        check_at_most("the length of a list in a selection", len(listed), MAX_TAGS)


def check_topology(topology: Topology) -> None:
    levels = topology.levels
    if not levels:
        raise InvalidInputError("its topology has no levels")
    check_at_most("the number of levels", len(levels), MAX_LEVELS)
    check_name("name of a topology", topology.name or "none")
    for level in levels:
        check_name("name of a level", level)
    if len(set(levels)) < len(levels):
        raise InvalidInputError("its topology lists a level twice")
    for level in filter(None, (topology.required, topology.preferred, topology.chunk_level)):
        if level not in levels:
            known = ", ".join(map(quote, levels))
            raise InvalidInputError(f"level {quote(level)} is not one of its topology's: {known}")
    check_at_most("the size of a chunk", topology.chunk, MAX_GANG_MEMBERS)
    if topology.spanning is Spanning.UNKNOWN:
        raise InvalidInputError("its topology's spanning is unknown")
    if topology.strategy in (Strategy.ROWS, Strategy.SHARING) and not topology.width:
        raise InvalidInputError("its topology's strategy needs a width")


@lru_cache(maxsize=1024)
def owned(constraints: Constraints, app_id: str) -> Constraints:
    """A topology's name means something only inside one application."""
    assert constraints.topology
    return replace(constraints, topology=replace(constraints.topology, owner=app_id))


def reported_seat(put: PutAsk, old: Seat | None = None) -> Seat | None:
    """What running work has. What the resource manager leaves unsaid stays as it was."""
    seat, topology = old, put.constraints.topology if put.constraints else None
    if new := put.seat:
        check_at_most("the number of its devices", len(new.devices), MAX_DEVICES)
        for use in new.devices:
            _check_id(use.device_id)
            _check_parts(use.slice)
        seat = replace(new, room=seat_on(new.devices).room, set_name=old and old.set_name)
    if topology:
        seat, rank = seat or NO_SEAT, put.traits.rank
        index = rank.index if rank and seat.rank is None else seat.rank
        seat = replace(seat, set_name=topology.name, rank=index)
    return None if seat == NO_SEAT else seat
