"""What a script does to applications, asks and allocations."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy

from msgspec.structs import replace

from corral_mock.constraints import Memberships, Selector, constraints
from corral_mock.conversation import Conversation
from corral_mock.entries import (
    BID_TAG,
    CHECKPOINT_TAG,
    CREATION_TAG,
    REQUIRED_NODE_TAG,
    RUN_LIMIT_TAG,
    Application,
    Ask,
    Disruption,
    Gang,
    Name,
    Spec,
    fill,
    nanoseconds,
)
from corral_mock.quantities import Resources, wire_units
from corral_proto import pb, si
from corral_proto.corral.v1.devices_pb2 import DeviceRequest
from corral_proto.corral.v1.predicates_pb2 import Rule
from corral_proto.corral.v1.topology_pb2 import Rank, Topology


class WorkChanges(Conversation):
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
        min_resources: Resources | None = None,
        role_minimums: Mapping[str, int] | None = None,
        mend_timeout_s: float = 0,
        placeholder_ask: Resources | None = None,
        placeholder_timeout_s: float = 0,
        hard: bool = False,
    ) -> None:
        """Without `tags` it has a namespace tag, for the default config: `queue` or "default".

        A timeout of 0 leaves it to the core. `hard` fails it if its placeholders time out.
        """
        request = si.AddApplicationRequest(
            applicationID=application,
            queueName=queue,
            partitionName=partition,
            ugi=si.UserGroupInformation(user=user, groups=groups),
            tags={"namespace": queue or "default"} if tags is None else tags,
        )
        if placeholder_ask is not None:
            fill(request.placeholderAsk, wire_units(placeholder_ask))
            request.executionTimeoutMilliSeconds = round(placeholder_timeout_s * 1000)
            request.gangSchedulingStyle = "Hard" if hard else "Soft"
        gang = Gang(
            min_members,
            wire_units(min_resources or {}),
            dict(role_minimums or {}),
            nanoseconds(mend_timeout_s),
        )
        entry = Application(request, gang, self._now_s())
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
        if application:
            self._drop_work(application)
        if entry := self._record.applications.pop(application, None):
            entry.removed = True
        self._record.states.pop(application, None)

    def set_min_members(self, application: str, min_members: int) -> None:
        entry = self._record.applications.get(application)
        gang = entry.gang if entry else Gang()
        self._set_gang(application, replace(gang, min_members=min_members))
        self._record.review_gang(application, self._clock())

    def keep_nodes(
        self,
        application: str,
        node_ids: Sequence[str],
        until_s: float = 0,
        resources: Sequence[str] = (),
    ) -> None:
        """Has the nodes held for a gang that a fault has stopped. No ids ends that."""
        entry, kept = self._record.applications.get(application), None
        if node_ids:
            until_ns = nanoseconds(until_s)
            kept = pb.KeptNodes(node_ids=node_ids, resources=resources, until_ns=until_ns)
        self._set_gang(application, replace(entry.gang if entry else Gang(), kept=kept))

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
        task_group: str = "",
        placeholder: bool = False,
        originator: bool = False,
        may_preempt: bool = True,
        preemptible: bool = True,
        run_limit_s: int | None = None,
        grace_s: float | None = None,
        budgets: Sequence[int] = (),
        devices: DeviceRequest | None = None,
        topology: Topology | None = None,
        rank: Rank | int | None = None,
        seat: pb.Seat | None = None,
        bid: float | str | None = None,
    ) -> None:
        """Asks for one allocation named `key`, or for `count` of them named `key#0` and so on.

        With `node` it reports an allocation that is already running there, in `seat`. `selector`
        names node attributes, and the values that will do. `rules` count the members of numbered
        groups, and `memberships` are the groups that this ask counts in. `budgets` are the ids that
        evicting it draws on, and `grace_s` is how long it may then take to stop.
        """
        if node and count is not None:
            raise ValueError("an allocation that is already on a node cannot have a count")
        if seat and not node:
            raise ValueError("only an allocation that is already on a node can have a seat")
        tags = dict(tags or {})
        if required_node:
            tags[REQUIRED_NODE_TAG] = required_node
        if bid is not None:
            tags[BID_TAG] = str(bid)
        if run_limit_s is not None:
            tags[RUN_LIMIT_TAG] = str(run_limit_s)
        grace_ns = None if grace_s is None else nanoseconds(grace_s)
        spec = Spec(
            self._partition(application),
            wire_units(resources),
            priority,
            tags,
            self._now_s(),
            constraints(selector, rules, memberships, devices, topology),
            task_group,
            placeholder,
            originator,
            Disruption(may_preempt, preemptible, grace_ns, tuple(budgets)),
            Rank(index=rank) if isinstance(rank, int) else rank and deepcopy(rank),
            seat and deepcopy(seat),
        )
        self._put((application, key), spec, count, node)

    def resize(self, application: str, key: str, resources: Resources) -> None:
        """Changes the size of a waiting ask or an allocation. Raises KeyError if it is neither."""
        self._resend(
            (application, key), lambda spec: replace(spec, resources=wire_units(resources))
        )

    def set_bid(self, application: str, key: str, bid: float | str) -> None:
        """Changes the bid of a waiting ask or an allocation. Raises KeyError if it is neither."""
        tags = {BID_TAG: str(bid)}
        self._resend((application, key), lambda spec: replace(spec, tags={**spec.tags, **tags}))

    def _resend(self, name: Name, changed: Callable[[Spec], Spec]) -> None:
        record, count, node = self._record, None, ""
        if running := record.running(name):
            spec, node = record.specs[name], running.node
        else:
            waiting, ask = record.pending[name], record.asks[name]
            spec, count = ask.spec, waiting if ask.counted else None
        self._put(name, changed(spec), count, node)

    def checkpoint(self, application: str, key: str) -> None:
        """Reports that an allocation has saved its work. Raises KeyError if it is not running."""
        record, name = self._record, (application, key)
        node, spec = record.allocations[name].node, record.specs[name]
        spec = replace(spec, tags={**spec.tags, CHECKPOINT_TAG: str(self._now_s())})
        self._buffer(spec.change(*name, node))
        record.specs[name] = spec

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
        self,
        key: str,
        node: str,
        resources: Resources,
        *,
        memberships: Memberships = (),
        seat: pb.Seat | None = None,
    ) -> None:
        """Reports, or resizes, another scheduler's work. `release("", key)` ends it."""
        partition = self._record.nodes[node].partition if node in self._record.nodes else ""
        old = self._record.foreign.get(("", key))
        seat = deepcopy(seat) if seat else old.seat if old else None
        tags, where = {"foreign": "default"}, constraints(None, (), memberships)
        spec = Spec(partition, wire_units(resources), 0, tags, self._now_s(), where, seat=seat)
        self._put(("", key), spec, None, node)

    def release(self, application: str, key: str = "", succeeded: bool = False) -> None:
        """Ends an allocation or withdraws an ask; without a key, all of the application's.

        An allocation that has `succeeded` still counts as a member of its gang.
        """
        record, name = self._record, (application, key)
        spec = record.specs.get(name)
        if succeeded and (entry := record.applications.get(application)):
            ending = [name] if key else record.running_in(application)
            roles = [record.specs[each].task_group for each in ending if each in record.specs]
            self._set_gang(application, entry.gang.after_success(roles))
        release = si.AllocationRelease(
            partitionName=spec.partition if spec else self._partition(application),
            applicationID=application,
            allocationKey=key,
            terminationType=si.STOPPED_BY_RM,
        )
        self._buffer(pb.Change(release=release))
        if key:
            self._listener.replaced.pop(name, None)
            # The key means its newest attempt, and only failing that one that is leaving.
            if not record.end(name):
                record.leaving.take_oldest(name)
        elif application:
            self._drop_work(application)
        record.review_gang(application, self._clock())

    def _set_gang(self, application: str, gang: Gang) -> None:
        change = pb.Change()
        change.gang.partition = self._partition(application)
        change.gang.application_id = application
        gang.write(change.gang)
        self._buffer(change)
        if entry := self._record.applications.get(application):
            entry.gang = gang

    def _drop_work(self, application: str) -> None:
        dropped = self._record.drop_work(application)
        if replaced := self._listener.replaced:
            for name in dropped:
                replaced.pop(name, None)

    def _expect_change(self, name: Name) -> None:
        if self._link:
            self._listener.expect_change(name)

    def _put(self, name: Name, spec: Spec, count: int | None, node: str) -> None:
        """Sends an ask or allocation, new or not."""
        record = self._record
        old, running = record.asks.get(name), record.running(name)
        # Sending a key again changes only some of it. Foreign work may move too.
        if running and name[0] and count is None:
            spec, node = record.specs[name].resent_as(spec), running.node
        elif old and not old.counted and count is None:
            spec = old.spec.resent_as(spec)
        elif old:
            spec = replace(spec, created_s=old.spec.created_s)
        if node and not running and CREATION_TAG not in spec.tags:
            spec = replace(spec, started_s=self._now_s())
        counted = count is not None
        ask = replace(old, spec=spec, counted=counted, started=None) if old else Ask(spec, counted)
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
            record.review_gang(name[0], self._clock())
        else:
            record.put_ask(name, ask, waiting)
