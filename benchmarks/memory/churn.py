"""A resource manager whose users, queues, shapes, classes, gangs and nodes never repeat.

It remembers nothing of what has ended, so its own memory is flat.
"""

from collections import Counter
from collections.abc import Iterator

from corral_proto import devices, pb, rules, si, topology
from corral_proto.connection import Connection

NODES = 200
WAVE = 100  # Applications that arrive together.
WAVE_S = 40  # In virtual time: longer than an application is Completing.
_LIFE = 2  # In waves.
_CONFIRMED = (si.PLACEHOLDER_REPLACED, si.PREEMPTED_BY_SCHEDULER, si.TIMEOUT)
CONFIG = """
partitions:
  - name: default
    placementrules: [{name: provided, create: true}]
    queues:
      - name: root
        submitacl: '*'
        limits: [{users: ['*'], maxapplications: 1000, maxresources: {vcore: 10000}}]
        queues:
          - {name: teams, parent: true, childtemplate: {resources: {max: {vcore: 20}}}}
          - {name: fair, parent: true, properties: {corral.fairness.halflife: 30s}}
          - {name: spot}
          - name: urgent
            resources: {guaranteed: {fpga: 2}}
            properties: {preemption.delay: 1s}
"""


class Churn:
    def __init__(self, connection: Connection) -> None:
        self.now_ns = 1_700_000_000 * 10**9
        self.waves = 0
        self.counts = Counter[str]()
        self._connection = connection

    async def start(self, extra: dict[str, str] | None = None) -> None:
        request = si.RegisterResourceManagerRequest(rmID="churn", config=CONFIG, extraConfig=extra)
        fpgas = si.NodeInfo(
            nodeID="fpgas", action=si.NodeInfo.CREATE, schedulableResource=_resources(fpga=2)
        )
        await self._settle(
            [
                pb.Change(register=pb.Register(request=request, report_waiting=True)),
                pb.Change(node=fpgas),
                *(change for number in range(NODES) for change in _node(number)),
                pb.Change(synced=pb.Synced()),
            ]
        )

    async def wave(self) -> None:
        """One wave arrives, an earlier one ends, and a node is replaced."""
        wave, self.waves = self.waves, self.waves + 1
        self.now_ns += WAVE_S * 10**9
        gone = si.NodeInfo(nodeID=f"node-{wave}", action=si.NodeInfo.DECOMISSION)
        changes = [pb.Change(node=gone), *_node(NODES + wave), *_fixtures(wave, drop=False)]
        for number in _numbers(wave - _LIFE):
            changes += _ending(number)
        changes += _fixtures(wave - _LIFE, drop=True) if wave >= _LIFE else ()
        for number in _numbers(wave - 1):
            changes += _second_step(number)
        for number in _numbers(wave):
            changes += _arrival(number)
        await self._settle(changes)

    async def _settle(self, changes: list[pb.Change]) -> None:
        counts = self.counts
        while changes:
            await self._connection.send(pb.Request(changes=[*changes, pb.Change(barrier={})]))
            changes, kind = [], ""
            while kind != "settled":
                for event in (await self._connection.receive()).events:
                    if kind == "settled":  # What follows it is only news of waiting asks.
                        break
                    kind = event.WhichOneof("kind")
                    if kind == "released" and event.released.terminationType in _CONFIRMED:
                        changes.append(pb.Change(release=event.released))
                        counts[si.TerminationType.Name(event.released.terminationType).lower()] += 1
                    elif kind == "application_updated":
                        counts["completed"] += event.application_updated.state == "Completed"
                    elif kind.endswith(("allocated", "rejected", "application_accepted")):
                        counts[kind] += 1


def _numbers(wave: int) -> range:
    return range(wave * WAVE, (wave + 1) * WAVE) if wave >= 0 else range(0)


def _resources(**amounts: int) -> si.Resource:
    return si.Resource(resources={name: si.Quantity(value=n) for name, n in amounts.items()})


def _node(number: int) -> Iterator[pb.Change]:
    name = f"node-{number}"
    attributes = {"host": name, "rack": f"rack-{number // 10}", "si/instance-type": f"t{number}"}
    room = _resources(vcore=16_000, memory=2**36)
    yield pb.Change(
        node=si.NodeInfo(
            nodeID=name, action=si.NodeInfo.CREATE, schedulableResource=room, attributes=attributes
        )
    )
    cards = [devices.Device(id=f"gpu-{n}") for n in range(2 if number % 4 == 0 else 0)]
    yield pb.Change(devices=devices.NodeDevices(node_id=name, devices=cards))


def _fixtures(wave: int, *, drop: bool) -> Iterator[pb.Change]:
    """A wave's own predicate class and disruption budget."""
    refused = rules.NodeVerdicts(
        verdict=rules.Verdict(refusal=f"have taint {wave}"), node_ids=[f"node-{wave + 50}"]
    )
    yield pb.Change(
        predicate_class=rules.ClassChange(id=wave + 1, otherwise={}, nodes=[refused], drop=drop)
    )
    yield pb.Change(budget=pb.DisruptionBudget(id=wave + 1, allowed=5, drop=drop))


def _ask(number: int, key: str, vcore: int = 1000) -> pb.Ask:
    size = _resources(vcore=vcore, memory=2**20 + number // 4)
    allocation = si.Allocation(
        allocationKey=f"{key}-{number}", applicationID=f"app-{number}", resourcePerAlloc=size
    )
    return pb.Ask(allocation=allocation, name=f"space-{number // 50}/{key}-{number}")


def _arrival(number: int) -> Iterator[pb.Change]:
    wave, kind = divmod(number, WAVE)
    app, ask = pb.Application(), _ask(number, "task")
    add, allocation, constraints = app.request, ask.allocation, ask.constraints
    add.applicationID, add.ugi.user = f"app-{number}", f"user-{number // 5}"
    add.ugi.groups.append(f"group-{number // 50}")
    add.queueName = f"root.teams.t{wave}.q{number // 10}" if kind < 90 else f"root.fair.f{wave}"
    if kind % 10 == 1:
        app.min_members = ask.count = 3
        if kind == 1:
            constraints.topology.CopyFrom(topology.Topology(levels=["rack"], required="rack"))
    elif kind % 25 == 2:
        allocation.taskGroupName, allocation.placeholder, ask.count = "workers", True, 2
        add.placeholderAsk.CopyFrom(_resources(vcore=2000))
        add.executionTimeoutMilliSeconds = 1000 * (WAVE_S // 2 if kind == 2 else 3 * WAVE_S)
    elif kind % 10 == 3:
        constraints.class_id = wave + 1
        allocation.allocationTags["corral.io/run-limit"] = str(1000 + number)
    elif kind % 50 == 4:
        ask.count = 2
        constraints.memberships.add(group=number + 1)
        constraints.rules.add(kind=rules.Rule.AT_MOST, group=number + 1, key="host")
    elif kind == 5:
        constraints.devices.alternatives.add().selections.add(count=1)
    elif kind == 6:
        constraints.selectors.add(key="host", values=[f"node-{wave + 100}"])
    elif kind == 7:  # It never fits, and is told why.
        allocation.resourcePerAlloc.resources["vcore"].value = 17_000
    elif kind == 8:
        add.queueName = f"no queue {number}"
    elif kind in (9, 10) and wave % 4 == kind - 9:  # A victim, and then its preemptor.
        add.queueName = "root.spot" if kind == 9 else "root.urgent"
        allocation.resourcePerAlloc.CopyFrom(_resources(fpga=2))
        allocation.preemptionPolicy.allowPreemptSelf = True
        allocation.preemptionPolicy.allowPreemptOther = True
        ask.disruption.budgets.append(wave + 3)  # That of the wave in which it is evicted.
    elif kind == 14:
        yield pb.Change(withheld=pb.Withheld(key=f"held-{number}", reason=f"gate {number}"))
    yield pb.Change(application=app)
    if kind != 8:
        yield pb.Change(ask=ask)


def _second_step(number: int) -> Iterator[pb.Change]:
    if number % 25 == 2 and number % WAVE != 2:  # That one times out.
        ask = _ask(number, "real")
        ask.allocation.taskGroupName, ask.count = "workers", 2
        yield pb.Change(ask=ask)
    elif number % WAVE == 14:
        yield pb.Change(withheld=pb.Withheld(key=f"held-{number}"))


def _ending(number: int) -> Iterator[pb.Change]:
    """Most are left to complete, and so pass through the history. The rest are removed."""
    app_id = f"app-{number}"
    if number % WAVE == 9:  # It stays for its preemptor, and the one before it goes.
        app_id = f"app-{number - 2 * WAVE}"
    if number % 3:
        release = si.AllocationRelease(applicationID=app_id, terminationType=si.STOPPED_BY_RM)
        yield pb.Change(release=release)
    else:
        yield pb.Change(remove_application=si.RemoveApplicationRequest(applicationID=app_id))
