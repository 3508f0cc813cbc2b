"""One run of a workload that needs corral.v1: for its ask counts, or its predicate classes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from time import perf_counter

from benchmarks import client as wire
from benchmarks.measure import Figures
from benchmarks.processes import CORE, probing, serving
from benchmarks.stream import events, exchange, registration, requests_for
from benchmarks.verify import verify
from benchmarks.workloads import NodeSet, Workload
from corral_proto import pb, rules, si
from corral_proto.connection import grpc_connector


async def core(work: Workload) -> Figures:
    updates, seconds, costs = await timed(cluster(work), asks(work))
    placed = allocations(updates)
    verify(work, [placed], len(work.asks), core=True)
    return {"per_s": len(placed.new) / seconds, "allocations": len(placed.new), **costs}


async def timed(
    set_up: Iterable[pb.Change], work: Iterable[pb.Change]
) -> tuple[list[pb.Update], float, Figures]:
    """A new core's answers to the work, the seconds that they took, and its other figures."""
    async with serving(CORE) as server, probing(server.address) as probe:
        connection = await grpc_connector(server.address)()
        try:
            await exchange(connection, requests_for(set_up))
            requests, cpu_start, start = requests_for(work), server.cpu_s(), perf_counter()
            updates = await exchange(connection, requests)
            seconds, cpu_s = perf_counter() - start, server.cpu_s() - cpu_start
        finally:
            await connection.close()
        await probe.tell("pause")
        costs = {
            "cpu_s": cpu_s,
            "peak_mib": server.peak_mib(),
            "health_checks": probe.checks,
            "health_ms": 1000 * probe.slowest_s,
        }
    return updates, seconds, costs


def allocations(updates: Iterable[pb.Update]) -> si.AllocationResponse:
    placed = [event.allocated for event in events(updates) if event.HasField("allocated")]
    return si.AllocationResponse(new=placed)


def cluster(work: Workload) -> Iterator[pb.Change]:
    yield registration(work.config)
    for nodes in wire.node_requests(work):
        yield from (pb.Change(node=node) for node in nodes.nodes)
    for apps in wire.application_requests(work):
        yield from (pb.Change(application=pb.Application(request=app)) for app in apps.new)
    yield pb.Change(synced=pb.Synced())


def asks(work: Workload) -> Iterator[pb.Change]:
    sent = work.asks
    if work.counted:
        counts = Counter(ask.app for ask in sent)
        sent = list({ask.app: ask._replace(key=ask.app) for ask in sent}.values())
    messages = chain.from_iterable(request.allocations for request in wire.ask_requests(sent))
    for number, allocation in enumerate(messages, 1):
        ask = pb.Ask(allocation=allocation)
        if work.counted:
            ask.count = counts[allocation.applicationID]
        if nodes := work.classes.get(allocation.allocationKey):
            ask.constraints.class_id = number
            yield pb.Change(predicate_class=_class(number, nodes))
        yield pb.Change(ask=ask)


def _class(id: int, nodes: NodeSet) -> rules.ClassChange:
    yes, no = rules.Verdict(), rules.Verdict(refusal="do not match")
    named = rules.NodeVerdicts(verdict=yes if nodes.only else no, node_ids=nodes.names)
    return rules.ClassChange(id=id, otherwise=no if nodes.only else yes, nodes=[named])
