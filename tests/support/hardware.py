"""Shorthand for the protocol's devices, device requests and topologies."""

from corral_proto import devices, pb, topology

Device, Selection = devices.Device, devices.Selection
ONE_GROUP, WHOLE_GROUPS = Selection.ONE_GROUP, Selection.WHOLE_GROUPS
BALANCED, FULLEST_GROUPS = Selection.BALANCED, Selection.FULLEST_GROUPS
STATES = {"!": Device.UNHEALTHY, "t": Device.TAKEN}


def chips(picture, **fields):
    """Devices "0", "1" and so on, with a space between rings. Each two make a card.

    "!" is unhealthy, "t" taken, a capital letter a tag, and anything else a plain device.
    """
    marks = [(ring, mark) for ring, part in enumerate(picture.split()) for mark in part]
    return [
        Device(
            id=str(index),
            groups={"ring": str(ring), "card": str(index // 2)},
            state=STATES.get(mark),
            tags=[mark] * mark.isupper(),
            **fields,
        )
        for index, (ring, mark) in enumerate(marks)
    ]


def pick(count=1, grouping=None, level="ring", *, weights=None, thousandths=0, mem=0, **fields):
    """A selection. `mem` and `thousandths` make it a slice of "mem"."""
    if mem or thousandths:
        fields["slice"] = [devices.Part(name="mem", amount=mem, thousandths=thousandths)]
    level = level if grouping else ""
    return Selection(count=count, grouping=grouping, level=level, weights=weights, **fields)


def all_of(*selections, same=None, cost=0):
    """An alternative. `same` gives the positions of the selections to match at each level."""
    matches = [devices.Match(level=level, selections=at) for level, at in (same or {}).items()]
    return devices.Alternative(selections=selections, matches=matches, cost=cost)


def request(*options, refusal=""):
    """Each option is an alternative, or the one selection of one."""
    alternatives = [all_of(each) if isinstance(each, Selection) else each for each in options]
    return devices.DeviceRequest(alternatives=alternatives, refusal=refusal)


def seat(*ids, **parts):
    """With parts, a slice of each device."""
    return pb.Seat(devices=[devices.DeviceUse(device_id=str(id), slice=parts) for id in ids])


def racks(**fields):
    """A topology of racks inside blocks."""
    return topology.Topology(**{"name": "set", "levels": ["block", "rack"]} | fields)
