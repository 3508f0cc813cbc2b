"""The changes that bring a new core up to date with the record."""

from collections.abc import Iterator

from corral_mock.record import Record
from corral_proto import pb


def replay(record: Record) -> Iterator[pb.Change]:
    """Each change comes after those that it refers to."""
    yield from record.charges.replay()
    yield from record.classes.replay()
    for budget in record.budgets.values():
        yield pb.Change(budget=budget)
    for node in record.nodes.values():
        yield node.creation()
        if node.devices:
            yield node.devices
    running = {application for application, _ in (*record.allocations, *record.leaving.releases)}
    for application in record.applications.values():
        yield application.recovery(running=application.id in running)
    # Ahead of the newer attempts that have taken their keys.
    for name, departure in record.leaving:
        change = departure.spec.dated(departure.spec.change(*name, departure.node))
        change.ask.disruption.leaving = True
        yield change
    for name, allocation in (record.allocations | record.foreign).items():
        spec = record.specs[name]
        yield spec.dated(spec.change(*name, allocation.node))
    for name, waiting in record.pending.items():
        ask = record.asks[name]
        change = ask.spec.dated(ask.change(*name, waiting, record.class_id(ask.spec)))
        if ask.nominated or ask.preemption_rounds:
            change.ask.disruption.nominated_nodes.extend(ask.nominated)
            change.ask.disruption.preemption_rounds = ask.preemption_rounds
        yield change
    for usage in record.usage.values():
        yield pb.Change(usage=usage)
