"""Devices, topologies and seats, from protobuf and back."""

from functools import lru_cache

from msgspec.structs import replace

from corral_core.messages import (
    Alternative,
    Device,
    DeviceRequest,
    DeviceState,
    DeviceUse,
    Grouping,
    Mark,
    Match,
    Part,
    Rank,
    Seat,
    Selection,
    SetDevices,
    Spanning,
    Strategy,
    Topology,
    Weights,
)
from corral_proto import devices, pb, topology
from corral_proto.interning import intern

_STATES = {state.value: state for state in DeviceState}
_GROUPINGS = {grouping.value: grouping for grouping in Grouping}
_SPANNINGS = {spanning.value: spanning for spanning in Spanning}
_MARKS = {mark.value: mark for mark in Mark}
_CACHED_BYTES = 4096


def node_devices(message: devices.NodeDevices) -> SetDevices:
    encoded = (device.SerializeToString() for device in message.devices)
    read = [(_device if len(d) <= _CACHED_BYTES else _device.__wrapped__)(d) for d in encoded]
    return SetDevices(message.partition, message.node_id, tuple(read))


@lru_cache(maxsize=4096)
def _device(data: bytes) -> Device:
    message = devices.Device.FromString(data)
    return Device(
        message.id,
        tuple(sorted((intern(name), amount) for name, amount in message.capacity.items())),
        tuple(sorted(set(map(intern, message.tags)))),
        tuple(sorted((intern(level), intern(group)) for level, group in message.groups.items())),
        # One in a state from a later release is safest left alone.
        _STATES.get(message.state, DeviceState.TAKEN),
    )


def request(message: devices.DeviceRequest) -> DeviceRequest:
    data = message.SerializeToString()
    return (_request if len(data) <= _CACHED_BYTES else _request.__wrapped__)(data)


@lru_cache(maxsize=1024)
def _request(data: bytes) -> DeviceRequest:
    message = devices.DeviceRequest.FromString(data)
    alternatives = [
        Alternative(
            tuple(map(_selection, each.selections)),
            tuple(Match(match.level, tuple(match.selections)) for match in each.matches),
            each.cost,
        )
        for each in message.alternatives
    ]
    return DeviceRequest(tuple(alternatives), message.refusal)


def _selection(message: devices.Selection) -> Selection:
    weights = message.weights
    return Selection(
        message.count,
        message.all,
        tuple(Part(part.name, part.amount, part.thousandths) for part in message.slice),
        tuple(message.tags),
        tuple(message.excluded_tags),
        _GROUPINGS.get(message.grouping, Grouping.UNKNOWN),
        message.level,
        tuple(message.best_free),
        message.spread,
        Weights(weights.healthy, weights.free, weights.spare, weights.rank),
    )


def read_topology(message: topology.Topology) -> Topology:
    plain = Topology(
        message.name,
        tuple(message.levels),
        message.required,
        message.preferred,
        message.chunk,
        message.chunk_level,
    )
    rows, sharing = message.rows, message.sharing
    match message.WhichOneof("strategy"):
        case "rows":
            plain = replace(plain, strategy=Strategy.ROWS, slot=rows.slot)
            width, spanning, order = rows.width, rows.spanning, rows.order or rows.slot
        case "sharing":
            plain = replace(plain, strategy=Strategy.SHARING, shared=sharing.shared)
            width, spanning, order = sharing.width, sharing.spanning, sharing.order
        case "blocks":
            return replace(plain, strategy=Strategy.BLOCKS, spares=message.blocks.spares)
        case _:
            return plain
    known = _SPANNINGS.get(spanning, Spanning.UNKNOWN)
    return replace(plain, width=width, spanning=known, order=order)


def rank(message: topology.Rank) -> Rank:
    return Rank(
        message.index if message.HasField("index") else None,
        message.home,
        message.slot if message.HasField("slot") else None,
    )


def read_seat(message: pb.Seat) -> Seat:
    uses = [
        DeviceUse(intern(use.device_id), tuple(sorted(use.slice.items())), use.selection)
        for use in message.devices
    ]
    return Seat(
        tuple(uses),
        message.alternative,
        message.rank if message.HasField("rank") else None,
        tuple(_MARKS[mark] for mark in sorted(_MARKS.keys() & message.marks)),
    )


def write_seat(message: pb.Seat, key: str, seat: Seat) -> None:
    message.MergeFromString(_uses(seat.devices, seat.alternative, seat.marks))
    message.allocation_key = key
    if seat.rank is not None:
        message.rank = seat.rank


@lru_cache(maxsize=1024)
def _uses(uses: tuple[DeviceUse, ...], alternative: int, marks: tuple[Mark, ...]) -> bytes:
    message = pb.Seat(
        alternative=alternative, marks=[topology.Mark.Value(mark.name) for mark in marks]
    )
    for use in uses:
        message.devices.add(device_id=use.device_id, slice=dict(use.slice), selection=use.selection)
    return message.SerializeToString()


def device_message(device: Device) -> devices.Device:
    return devices.Device(
        id=device.id,
        capacity=dict(device.capacity),
        tags=device.tags,
        groups=dict(device.groups),
        state=devices.Device.State.Value(device.state.name),
    )
