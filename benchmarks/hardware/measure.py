"""One run against `corral serve`. Requests are built beforehand and answers checked afterwards."""

from collections import Counter
from collections.abc import Iterable, Iterator

from benchmarks.client import fill
from benchmarks.hardware.verify import Answer, verify
from benchmarks.hardware.workloads import CHIPS, RINGS, Workload, attributes
from benchmarks.measure import Figures
from benchmarks.ordered import timed
from benchmarks.stream import events, registration
from benchmarks.workloads import NODE_CPU_MILLI, NODE_MEMORY, USER, Ask, queue_config
from corral_proto import devices, pb, si, topology

_MARKS = {"rows": [topology.SPANS], "sharing": [topology.EXCLUSIVE, topology.STRICT]}


async def core(work: Workload) -> Figures:
    updates, seconds, costs = await timed(_cluster(work), _asks(work))
    answers = list(_answers(updates))
    verify(work, answers)
    speed = {"place_ms": 1000 * seconds} if work.topology else {"per_s": len(answers) / seconds}
    return {**speed, "allocations": len(answers), **costs}


def _cluster(work: Workload) -> Iterator[pb.Change]:
    yield registration(queue_config([{"name": "work"}]))
    listed = [
        devices.Device(id=str(chip), groups={"ring": str(number)})
        for number, ring in enumerate(RINGS)
        for chip in ring
    ]
    for index, name in enumerate(work.nodes):
        node = si.NodeInfo(nodeID=name, action=si.NodeInfo.CREATE, attributes=attributes(index))
        fill(node.schedulableResource, NODE_CPU_MILLI, NODE_MEMORY, CHIPS)
        yield pb.Change(node=node)
        yield pb.Change(devices=devices.NodeDevices(node_id=name, devices=listed))
    yield _application("old", 0)
    for app, count in Counter(ask.app for ask in work.asks).items():
        yield _application(app, count if work.topology else 0)
    marks = _MARKS.get(work.constraints.topology.WhichOneof("strategy") or "")
    for node, chips, spans in work.running:
        uses = [devices.DeviceUse(device_id=str(chip)) for chip in chips]
        old = _ask(Ask("old", f"old-{node}", gpus=len(chips)))
        old.allocation.nodeID = work.nodes[node]
        old.seat.CopyFrom(pb.Seat(devices=uses, marks=marks if spans else None))
        yield pb.Change(ask=old)
    yield pb.Change(synced=pb.Synced())


def _application(app: str, members: int) -> pb.Change:
    request = si.AddApplicationRequest(applicationID=app, queueName="root.work")
    request.ugi.user = USER
    return pb.Change(application=pb.Application(request=request, min_members=members))


def _ask(ask: Ask) -> pb.Ask:
    allocation = si.Allocation(applicationID=ask.app, allocationKey=ask.key)
    fill(allocation.resourcePerAlloc, ask.cpu_milli, ask.memory, ask.gpus)
    return pb.Ask(allocation=allocation)


def _asks(work: Workload) -> Iterator[pb.Change]:
    for rank, ask in enumerate(map(_ask, work.asks)):
        ask.constraints.CopyFrom(work.constraints)
        if work.topology:
            ask.rank.index = rank
        yield pb.Change(ask=ask)


def _answers(updates: Iterable[pb.Update]) -> Iterator[Answer]:
    for event in events(updates):
        seats = {seat.allocation_key: seat for seat in event.seats}
        alone = event.HasField("allocated")
        for new in [event.allocated] if alone else event.gang_allocated.members:
            seat = seats.get(new.allocationKey, pb.Seat())
            chips = tuple(int(use.device_id) for use in seat.devices)
            yield Answer(new.allocationKey, new.nodeID, chips, seat.rank)
