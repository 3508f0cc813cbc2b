"""The short cuts through protobuf give what protobuf itself would."""

import pytest

from corral_core import messages as m
from corral_core.server.codec import decode, encode
from corral_proto import pb, si

NAMES = ["k", "é日本", "x" * 127, "x" * 128, "é" * 64, "日" * 1000, "\n\x01"]
AMOUNTS = [0, 1, 127, 128, 2**14, 2**35 - 1, 2**63 - 1]


def message(key, name, amount, **more):
    size = si.Resource(resources={name: si.Quantity(value=amount), "~": si.Quantity(value=5)})
    return si.Allocation(allocationKey=key, applicationID=name, resourcePerAlloc=size, **more)


@pytest.mark.parametrize("task_group", ["", "wörkers"])
def test_allocations_are_written_as_protobuf_would(task_group):
    made, wanted, traits = [], [], m.Traits(task_group=task_group, placeholder=bool(task_group))
    for name in NAMES:
        for amount in AMOUNTS:
            size = (name, amount), ("~", 5)
            made.append(m.Allocation(name, name, f"{amount}{name}", name, size, 0, traits, 0, 0))
            more = {"nodeID": name, "taskGroupName": task_group, "placeholder": bool(task_group)}
            wanted.append(message(made[-1].key, name, amount, **more))
    assert (
        list(si.AllocationResponse.FromString(encode.allocation_response(made, "rm")).new) == wanted
    )
    (gang,) = encode.update([m.GangAllocated("p", tuple(made))], "rm").events
    assert list(gang.gang_allocated.members) == wanted
    events = [pb.Event(partition=each.nodeID, allocated=each) for each in wanted]
    settled = pb.Event(settled=pb.Settled(id=1))
    update = encode.update([*made[:3], settled, *made[3:]], "rm")
    assert list(update.events) == [*events[:3], settled, *events[3:]]


def test_like_asks_are_read_as_each_would_be_alone():
    sent = [
        message(key, name, amount, priority=priority)
        for name in NAMES[:2]
        for amount in (1, 2)
        for priority in (0, -1)
        for key in ("", *NAMES)
    ]
    request = si.AllocationRequest(allocations=[*sent, si.Allocation()])
    assert list(decode.allocation_request(request)) == list(map(decode.ask, request.allocations))
