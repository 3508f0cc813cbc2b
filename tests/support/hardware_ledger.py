"""Judges a core's decisions on devices and domains by what a resource manager can see."""

from collections import Counter

from corral_core.server.codec import device_codec
from corral_proto import topology as wire
from tests.support import device_rules as rules
from tests.support.domain_rules import domain_of


def _uses(seat):
    return [(use.device_id, tuple(sorted(use.slice.items()))) for use in seat.devices]


class Ledger:
    """Reads a mock's record, for after a sync in which these allocations were decided."""

    def __init__(self, cluster):
        self.record = cluster._record

    def check(self, decided):
        sets = {}
        for allocation in decided:
            name = allocation.application, allocation.key
            if name not in self.record.allocations:  # It has been evicted already.
                continue
            wish = self.wish(name)
            if wish and wish.HasField("devices"):
                self.check_devices(allocation, device_codec.request(wish.devices))
            else:
                assert not allocation.devices, f"{name} has devices that it did not ask for"
            if wish and wish.HasField("topology"):
                sets.setdefault(name[0], (wish.topology, []))[1].append(allocation)
        for application, (topology, new) in sets.items():
            self.check_set(application, topology, new)

    def wish(self, name):
        constraints = self.record.specs[name].constraints
        return constraints and constraints.counters

    # Devices

    def check_devices(self, allocation, request):
        change = self.record.nodes[allocation.node].devices
        devices = device_codec.node_devices(change.devices).devices
        by_id, seat = {device.id: device for device in devices}, allocation.seat
        alternative = request.alternatives[seat.alternative]
        chosen = [[] for _ in alternative.selections]
        for use, (id, parts) in zip(seat.devices, _uses(seat), strict=True):
            selection = alternative.selections[use.selection]
            assert rules.suits(selection, by_id[id]), f"device {id} is of no use to {allocation}"
            assert parts == rules.slice_of(selection, by_id[id])
            chosen[use.selection].append(by_id[id])
        for selection, got in zip(alternative.selections, chosen, strict=True):
            assert len(set(got)) == len(got) == rules.count_of(selection, devices)
            assert rules.well_grouped(selection, devices, got), f"{allocation} is badly grouped"
        assert rules.well_matched(alternative, chosen), f"{allocation} is badly matched"
        used = rules.taken_by(use for each in self.seats_on(allocation.node) for use in _uses(each))
        offered = rules.offered(devices)
        for name in rules.taken_by(_uses(seat)):
            assert used[name] <= offered[name], f"{name!r} of {allocation.node} is overbooked"

    def seats_on(self, node):
        record = self.record
        seats = [a.seat for a in (record.allocations | record.foreign).values() if a.node == node]
        seats += [each.spec.seat for _, each in record.leaving if each.node == node]
        return filter(None, seats)

    # Domains

    def members(self, application):
        return [self.record.allocations[name] for name in self.record.running_in(application)]

    def domains(self, members, topology, level=""):
        nodes = (self.record.nodes[member.node] for member in members)
        return {domain_of(node.attributes, topology.levels, level) for node in nodes}

    def check_set(self, application, topology, new):
        members, strategy = self.members(application), topology.WhichOneof("strategy")
        assert None not in self.domains(new, topology), "a node lacks a level"
        if topology.required:
            found = self.domains(members, topology, topology.required)
            assert len(found) == 1, f"{application} is in {found}"
        if not self.is_planned_whole(application):
            return
        ranks = [member.seat.rank for member in members]
        assert len(set(ranks)) == len(ranks), f"{application} has the ranks {ranks}"
        for member in new:
            asked = self.record.specs[application, member.key].rank
            assert not (asked and asked.HasField("index")) or asked.index == member.seat.rank
        for chunk in {rank // topology.chunk for rank in ranks} if topology.chunk else ():
            together = [m for m in members if m.seat.rank // topology.chunk == chunk]
            found = self.domains(together, topology, topology.chunk_level)
            assert len(found) == 1, f"a chunk of {application} is in {found}"
        if strategy:
            assert len({member.node for member in members}) == len(members), "two on a node"
        if strategy in ("rows", "sharing"):
            self.check_spanning(application, topology, strategy)

    def is_planned_whole(self, application):
        """Asks beyond a gang's minimum, and those that replace placeholders, go one by one."""
        entry = self.record.applications[application]
        whole = entry.request.tags.get("members") == str(entry.gang.min_members)
        return whole and not entry.request.HasField("placeholderAsk")

    def check_spanning(self, application, topology, strategy):
        own, terms = self.domains(self.members(application), topology), getattr(topology, strategy)
        if len(own) == 1:
            return
        assert terms.spanning != wire.NEVER, f"{application} spans {own}"
        others = Counter()
        for other in self.record.applications.keys() - {application}:
            members = self.members(other)
            wish = members and self.wish((other, members[0].key))
            if wish and wish.topology.HasField(strategy) and self.is_planned_whole(other):
                theirs = self.domains(members, topology)
                others.update(theirs & own if len(theirs) > 1 else ())
        if strategy == "rows":
            assert not others, f"{application} is not the only set that spans {set(others)}"
        elif terms.spanning == wire.BY_THE_RULES:
            assert len(others) <= terms.shared, f"{application} shares {set(others)}"
