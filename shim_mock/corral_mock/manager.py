"""A resource manager that a script drives."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Self

from msgspec.structs import replace

from corral_mock.constraints import Memberships, Selector, constraints
from corral_mock.entries import PARTITION_ATTRIBUTE, Application, Ask, Node, Spec, node_change
from corral_mock.link import Link
from corral_mock.listener import Listener
from corral_mock.outcome import Allocation, Outcome
from corral_mock.quantities import Resources, wire_units
from corral_mock.record import Name, Record
from corral_proto import pb, si
from corral_proto.connection import ConnectionLostError, Connector
from corral_proto.corral.v1.predicates_pb2 import Rule


class ResourceManager:
    """Plain methods buffer changes; `sync` sends them and returns what came of them.

    It is the record: `reconnect` replays everything, including what changed while there was no
    connection. The core is the judge of changes, so a bad one comes back in `Outcome.rejected`.
    Ids are unique across partitions. Only one task at a time may await its methods.
    """

    def __init__(
        self,
        connector: Connector,
        rm_id: str = "mock",
        config: str = "",
        *,
        clock: Callable[[], int] = time.time_ns,
        epoch: int = 0,
    ) -> None:
        """`clock` (Unix ns) dates asks for a replay, so give it the same one as the core."""
        self._connector = connector
        self._clock = clock
        self._registration = pb.Register(epoch=epoch)
        self._registration.request.rmID = rm_id
        self._record = Record()
        self._listener = Listener(self._record, config)
        self._link: Link | None = None
        self._changes: list[pb.Change] = []
        self._barrier_id = 0

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.disconnect()

    @property
    def allocations(self) -> Mapping[tuple[str, str], Allocation]:
        """What is running, by (application, key)."""
        return self._record.allocations

    @property
    def pending(self) -> Mapping[tuple[str, str], int]:
        """How many allocations each ask still waits for, by (application, key)."""
        return self._record.pending

    @property
    def states(self) -> Mapping[str, str]:
        """The state of each live application, and of the last thousand that finished."""
        return self._record.states

    @property
    def connected(self) -> bool:
        """False once a lost connection has been noticed."""
        return self._link is not None

    def add_node(
        self,
        node_id: str,
        resources: Resources,
        *,
        partition: str = "",
        attributes: Mapping[str, str] | None = None,
        draining: bool = False,
    ) -> None:
        attributes = dict(attributes or {})
        partition = attributes.get(PARTITION_ATTRIBUTE, partition)
        node = Node(node_id, wire_units(resources), partition, attributes, draining)
        creation = node.creation()
        if self._record.nodes.setdefault(node_id, node) is node:
            self._record.classes.set_node(partition, node_id, attributes)
            self._buffer_classes()
        self._buffer(creation)
        if self._link:
            self._listener.offered_nodes.append(node)

    def update_node(self, node_id: str, resources: Resources) -> None:
        """Replaces the node's capacity. Nothing is evicted."""
        capacity = wire_units(resources)
        node = self._node_action(node_id, si.NodeInfo.UPDATE, capacity)
        # The core refuses a negative capacity, and a replay of one would lose the node.
        if node and all(amount >= 0 for amount in capacity.values()):
            node.resources = capacity

    def set_attributes(self, node_id: str, attributes: Mapping[str, str]) -> None:
        """Replaces all the node's attributes. Nothing is evicted. Raises KeyError if unknown."""
        node = self._record.nodes[node_id]
        change = replace(node, attributes=attributes).attributes_change()
        node.attributes = dict(attributes)
        self._record.classes.set_node(node.partition, node_id, node.attributes)
        self._buffer_classes()
        self._buffer(change)

    def drain_node(self, node_id: str) -> None:
        if node := self._node_action(node_id, si.NodeInfo.DRAIN_NODE):
            node.draining = True

    def undrain_node(self, node_id: str) -> None:
        if node := self._node_action(node_id, si.NodeInfo.DRAIN_TO_SCHEDULABLE):
            node.draining = False

    def remove_node(self, node_id: str) -> list[Allocation]:
        """Takes the node away, as a failure would. Returns the allocations lost with it."""
        if node := self._node_action(node_id, si.NodeInfo.DECOMISSION):
            node.removed = True
            del self._record.nodes[node_id]
            self._record.classes.remove_node(node.partition, node_id)
        return self._record.drop_work_on(node_id)

    fail_node = remove_node

    def add_application(
        self,
        application: str,
        *,
        queue: str = "",
        user: str = "mock",
        groups: Sequence[str] = (),
        tags: Mapping[str, str] | None = None,
        min_members: int = 0,
        partition: str = "",
    ) -> None:
        """Without `tags` it has a namespace tag, for the default config: `queue` or "default"."""
        request = si.AddApplicationRequest(
            applicationID=application,
            queueName=queue,
            partitionName=partition,
            ugi=si.UserGroupInformation(user=user, groups=groups),
            tags={"namespace": queue or "default"} if tags is None else tags,
        )
        entry = Application(request, min_members, self._now_s())
        self._buffer(entry.creation())
        self._record.applications.setdefault(application, entry)
        if self._link:
            self._listener.offered_applications.append(entry)

    def remove_application(self, application: str) -> None:
        """Ends its asks and allocations too."""
        removal = si.RemoveApplicationRequest(
            applicationID=application, partitionName=self._partition(application)
        )
        self._buffer(pb.Change(remove_application=removal))
        if entry := self._record.applications.pop(application, None):
            entry.removed = True
        self._record.states.pop(application, None)
        if application:
            self._drop_work(application)

    def set_min_members(self, application: str, min_members: int) -> None:
        gang = pb.GangChange(
            partition=self._partition(application),
            application_id=application,
            min_members=min_members,
        )
        self._buffer(pb.Change(gang=gang))
        if entry := self._record.applications.get(application):
            entry.min_members = min_members

    def ask(
        self,
        application: str,
        key: str,
        resources: Resources,
        count: int | None = None,
        *,
        priority: int = 0,
        required_node: str = "",
        node: str = "",
        tags: Mapping[str, str] | None = None,
        selector: Selector | None = None,
        rules: Sequence[Rule] = (),
        memberships: Memberships = (),
    ) -> None:
        """Asks for one allocation named `key`, or for `count` of them named `key#0` and so on.

        With `node` it reports an allocation that is already running there. `selector` names node
        attributes, and the values that will do. `rules` count the members of numbered groups, and
        `memberships` are the groups that this ask counts in.
        """
        if node and count is not None:
            raise ValueError("an allocation that is already on a node cannot have a count")
        tags = dict(tags or {})
        if required_node:
            tags["yunikorn.apache.org/requiredNode"] = required_node
        partition = self._partition(application)
        where = constraints(selector, rules, memberships)
        spec = Spec(partition, wire_units(resources), priority, tags, self._now_s(), where)
        self._put((application, key), spec, count, node)

    def resize(self, application: str, key: str, resources: Resources) -> None:
        """Changes the size of a waiting ask or an allocation. Raises KeyError if it is neither."""
        record, name = self._record, (application, key)
        count, node = None, ""
        if running := record.running(name):
            spec, node = record.specs[name], running.node
        else:
            waiting, ask = record.pending[name], record.asks[name]
            spec, count = ask.spec, waiting if ask.counted else None
        self._put(name, replace(spec, resources=wire_units(resources)), count, node)

    def change_count(self, application: str, key: str, delta: int) -> None:
        """Adds to the number that a counted ask still waits for. The result stops at zero."""
        record, name = self._record, (application, key)
        ask, waiting = record.asks.get(name), record.pending.get(name, 0)
        if ask and ask.counted and not waiting and delta > 0:
            # A replay leaves out asks that wait for nothing, so the core may not know this one.
            self._put(name, ask.spec, delta, "")
            return
        change = pb.CountChange(
            partition=self._partition(application),
            application_id=application,
            ask_key=key,
            delta=delta,
        )
        self._buffer(pb.Change(count=change))
        if ask and ask.counted:
            self._expect_change(name)
            record.set_waiting(name, waiting + delta)
        elif self._link:
            self._listener.futile[name] += 1

    def add_foreign(
        self, key: str, node: str, resources: Resources, *, memberships: Memberships = ()
    ) -> None:
        """Reports, or resizes, another scheduler's work. `release("", key)` ends it."""
        partition = self._record.nodes[node].partition if node in self._record.nodes else ""
        tags, where = {"foreign": "default"}, constraints(None, (), memberships)
        spec = Spec(partition, wire_units(resources), 0, tags, self._now_s(), where)
        self._put(("", key), spec, None, node)

    def release(self, application: str, key: str = "") -> None:
        """Ends an allocation or withdraws an ask; without a key, all of the application's."""
        record, name = self._record, (application, key)
        spec = record.specs.get(name)
        release = si.AllocationRelease(
            partitionName=spec.partition if spec else self._partition(application),
            applicationID=application,
            allocationKey=key,
            terminationType=si.STOPPED_BY_RM,
        )
        self._buffer(pb.Change(release=release))
        if key:
            self._listener.replaced.pop(name, None)
            record.drop(name)
        elif application:
            self._drop_work(application)

    async def sync(self) -> Outcome:
        """Sends the buffered changes and waits until the core can place nothing more.

        Raises ConnectionLostError, after which `reconnect` loses nothing.
        """
        await self._settle()
        return self._take_outcome()

    async def wait_for(
        self, predicate: Callable[[], object], timeout_s: float | None = 30
    ) -> Outcome:
        """Syncs, then follows the core until `predicate()` is true. Raises TimeoutError."""
        async with asyncio.timeout(timeout_s):
            await self._settle()
            while not predicate():
                await self._read()
        return self._take_outcome()

    async def reconfigure(self, config: str) -> Outcome:
        """Syncs with a new queues.yaml. A refused one is in `rejected`, and the old one stays."""
        self._require_link()
        self._buffer(pb.Change(config=si.UpdateConfigurationRequest(config=config)))
        self._listener.offered_configs.append(config)
        return await self.sync()

    async def disconnect(self) -> None:
        """Loses the connection, and whatever was on its way."""
        link, self._link, self._changes = self._link, None, []
        if link:
            await link.close()

    async def reconnect(self, connector: Connector | None = None) -> Outcome:
        """Registers again, with another core if one is given, replays the record and syncs."""
        await self.disconnect()
        self._connector = connector or self._connector
        await self._connect()
        return self._take_outcome()

    async def _connect(self) -> None:
        self._link = Link(await self._connector())
        try:
            self._registration.request.config = self._listener.config
            self._listener.expect_replay()
            self._changes = [
                pb.Change(register=self._registration),
                *self._record.replay(),
                pb.Change(synced=pb.Synced()),
            ]
            await self._settle()
        except BaseException:
            await self.disconnect()
            raise

    async def _settle(self) -> None:
        link = self._require_link()
        self._barrier_id += 1
        self._buffer_classes()
        changes, self._changes = self._changes, []
        changes.append(pb.Change(barrier=pb.Barrier(id=self._barrier_id)))
        link.post(changes)
        while self._listener.settled_id != self._barrier_id:
            await self._read()
        if not self._changes:
            self._listener.replaced.clear()
            self._listener.futile.clear()
            self._record.classes.release_idle()

    async def _read(self) -> None:
        try:
            update = await self._require_link().receive()
        except ConnectionLostError:
            await self.disconnect()
            raise
        self._listener.take(update)

    def _require_link(self) -> Link:
        if self._link is None:
            raise ConnectionLostError("not connected to a core")
        return self._link

    def _take_outcome(self) -> Outcome:
        outcome, self._listener.outcome = self._listener.outcome, Outcome()
        return outcome

    def _buffer(self, change: pb.Change) -> None:
        # Without a connection the record is enough: the next one starts with a replay.
        if self._link:
            self._changes.append(change)

    def _buffer_classes(self) -> None:
        for change in self._record.classes.flush():
            self._buffer(change)

    def _drop_work(self, application: str) -> None:
        for name in self._record.drop_work(application):
            self._listener.replaced.pop(name, None)

    def _expect_change(self, name: Name) -> None:
        if self._link:
            self._listener.expect_change(name)

    def _put(self, name: Name, spec: Spec, count: int | None, node: str) -> None:
        """Sends an ask or allocation, new or not."""
        record = self._record
        old, running = record.asks.get(name), record.running(name)
        # Sending a key again changes only its size and constraints. Foreign work may move too.
        if running and name[0] and count is None:
            spec, node = record.specs[name].resent_as(spec), running.node
        elif old and not old.counted and count is None:
            spec = old.spec.resent_as(spec)
        elif old:
            spec = replace(spec, created_s=old.spec.created_s)
        ask = Ask(spec, count is not None, old.next_index if old else 0)
        waiting = 1 if count is None else count
        if node:
            self._buffer(spec.change(*name, node))
        else:
            if class_id := record.class_id(spec):
                self._buffer_classes()
            self._buffer(ask.change(*name, waiting, class_id))
        if old or running:
            self._expect_change(name)
            record.drop(name)
        if node:
            record.put_allocation(name, node, spec)
        else:
            record.put_ask(name, ask, waiting)

    def _node_action(
        self,
        node_id: str,
        action: si.NodeInfo.ActionFromRM.ValueType,
        resources: Mapping[str, int] | None = None,
    ) -> Node | None:
        node = self._record.nodes.get(node_id)
        self._buffer(node_change(node_id, node.partition if node else "", action, resources))
        return node

    def _partition(self, application: str) -> str:
        entry = self._record.applications.get(application)
        return entry.request.partitionName if entry else ""

    def _now_s(self) -> int:
        return self._clock() // 10**9
