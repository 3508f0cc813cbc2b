"""The state that the core should have. Whatever changes is marked dirty, for changes.py to send.

intake/ writes what the API server says into it, and replies.py what the core says.
"""

import asyncio
from collections import Counter, OrderedDict, defaultdict
from typing import TYPE_CHECKING

from corral_k8s.backlog import Backlog
from corral_k8s.brakes.state import Brakes
from corral_k8s.chargeback.ended import describe
from corral_k8s.events import Events, Subject
from corral_k8s.gangs.state import Gangs, Rank
from corral_k8s.hardware.hub import Hardware
from corral_k8s.objects import Pod
from corral_k8s.predicates import Predicates
from corral_k8s.predicates.filters import FILTERS, FilterSource
from corral_k8s.preemption.budgets import Budgets
from corral_k8s.quarantine import Quarantine
from corral_k8s.records import (
    AppRecord,
    Demand,
    GangDecision,
    NodeRecord,
    Nomination,
    PodRecord,
    Reason,
    Removal,
    shared_demand,
)
from corral_k8s.rivals import Rivals
from corral_k8s.scope import EVERYTHING, Scope
from corral_k8s.settings import Settings
from corral_k8s.volumes import Volumes
from corral_proto import pb
from corral_proto.charge_keeper import ChargeKeeper
from corral_proto.interning import intern

if TYPE_CHECKING:
    from corral_k8s.dry_run.rehearsal import Rehearsal


class Cluster:
    def __init__(
        self,
        scheduler_names: frozenset[str],
        settings: Settings,
        events: Events,
        scope: Scope = EVERYTHING,
        filters: tuple[FilterSource, ...] = FILTERS,
    ) -> None:
        self.scheduler_names = scheduler_names
        self.scope = scope
        self.rivals = Rivals()
        self.rehearsal: Rehearsal | None = None  # In a dry run.
        self.namespace = "default"  # That of the shim's own ConfigMaps.
        self.epoch = 0  # Of its term as the leader. 0 without an election.
        self.settings = settings
        self.events = events
        self.volumes = Volumes()
        self.predicates = Predicates(self.volumes, (scope.filters, *filters))
        self.hardware = Hardware(self)
        self.quarantine = Quarantine(self)
        self.gangs = Gangs()
        self.budgets = Budgets()
        self.brakes = Brakes()
        self.pods: dict[str, PodRecord] = {}  # By UID.
        self.nodes: dict[str, NodeRecord] = {}
        self.apps: dict[str, AppRecord] = {}
        self.namespaces: dict[str, dict[str, str]] = {}  # Their annotations.
        self.priority_classes: dict[str, Rank] = {}
        self.names: dict[str, str] = {}  # Of nodes, namespaces and PriorityClasses, by UID.
        self.usage: dict[str, pb.Usage] = {}  # By partition.
        self.charges = ChargeKeeper(describe)

        # What few pods have, and so is not in every record.
        self.resting: set[PodRecord] = set()  # Not asked for until a timer ends.
        self.early: defaultdict[str, dict[PodRecord, None]] = defaultdict(dict)  # By namespace.
        self.removals: dict[PodRecord, Removal] = {}
        self.nominations: dict[PodRecord, Nomination] = {}
        self.late: dict[PodRecord, None] = {}  # Lately bound by a former leader.
        self.stalled: set[PodRecord] = set()  # Victims, while the API server is long away.
        self.sent_withheld: dict[PodRecord, str] = {}

        self.changed = asyncio.Event()
        self.synced = asyncio.Event()  # While the core has had a whole replay.
        self.unbooked = False  # A rejection has left running pods to be sent again.
        self.notices: list[pb.Change] = []  # They go ahead of the next batch.
        self.unanswered: Counter[str] = Counter()  # Applications, by id.
        self.dirty_nodes: dict[NodeRecord, None] = {}
        # Apart, so that the core hears what is running before it hears what waits.
        self.dirty_placed: OrderedDict[PodRecord, None] = OrderedDict()
        self.dirty_waiting: OrderedDict[PodRecord, None] = OrderedDict()

        # Writes to the API server.
        self.decisions: Backlog[PodRecord | GangDecision] = Backlog()
        self.unreported: Backlog[PodRecord] = Backlog()  # Their status lacks their reason.
        self.unnominated: Backlog[PodRecord] = Backlog()  # It lacks their nomination.
        self.doomed: Backlog[PodRecord] = Backlog()
        self.usage_changed = asyncio.Event()
        self.pod_ended = asyncio.Event()
        self.charges_read = asyncio.Event()

    def owns(self, pod: Pod) -> bool:
        """Any other pod only takes room."""
        named = pod.spec.scheduler_name in self.scheduler_names
        return named and self.scope.has_namespace(pod.metadata.namespace)

    def is_outside(self, node: str) -> bool:
        """Of a canary. A pod of ours that runs there counts in its queue, and is left alone."""
        if not (self.scope.nodes and node):
            return False
        return not self.scope.has_node(self.nodes[node].labels if node in self.nodes else {})

    def concerns(self, subject: Subject) -> bool:
        """Whether a canary may post events about it."""
        if subject.kind == "Node":
            return not self.is_outside(subject.name)
        if subject.kind == "ConfigMap" and subject.namespace == self.namespace:
            return True
        record = self.pods.get(subject.uid)
        outside = record is not None and self.is_outside(record.node)
        return self.scope.has_namespace(subject.namespace) and not outside

    def touch(self, record: PodRecord) -> None:
        (self.dirty_waiting if record.waiting else self.dirty_placed)[record] = None
        self.changed.set()
        self.recount(record)

    def touch_node(self, node: NodeRecord) -> None:
        self.dirty_nodes[node] = None
        self.changed.set()

    def touch_gang(self, app: AppRecord) -> None:
        self.gangs.dirty[app] = None
        self.changed.set()

    def notify(self, change: pb.Change) -> None:
        self.notices.append(change)
        self.changed.set()

    def recount(self, record: PodRecord) -> None:
        """Brings the pod's standing in its gang up to date."""
        if (app := record.app) and app.gang:
            bound = record.pod is None and bool(record.node and self.nodes[record.node].uid)
            app.gang.count(record, not self.leaving(record), bound)
            self.touch_gang(app)

    def leaving(self, record: PodRecord) -> bool:
        """Whether it is sure to go. An eviction is not, until the API server has accepted it."""
        if record.demand.terminating or record.gone:
            return True
        removal = self.removals.get(record)
        return removal is not None and (removal.done or record.placeholder)

    def remove(self, record: PodRecord, removal: Removal) -> None:
        if record not in self.removals:
            self.removals[record] = removal
            self.doomed.add(record)
            if record.placeholder:
                self.touch(record)

    def spare(self, record: PodRecord) -> None:
        """It is no victim after all, and its budgets get back what the core has counted."""
        self.removals.pop(record, None)
        self.budgets.settle(record.uid, record.demand.budgets)

    def explain(self, record: PodRecord, reason: Reason, event: str) -> None:
        """Writes the pod's condition and, if one is named, an event."""
        if reason == record.reason or record.pod is None:
            return
        record.reason = reason
        self.unreported.add(record)
        # After a restart the pod may have been told already.
        told = ((each.reason, each.message) for each in record.pod.status.conditions)
        if event and reason not in told:
            warning = event != "PodUnschedulable"
            self.events.post(record.subject, event, reason.message, warning=warning)

    def warn(self, record: PodRecord, warnings: list[str]) -> None:
        """Pods that are bound were told when it mattered."""
        if record.pod and not record.placeholder:
            for warning in warnings:
                self.events.post(record.subject, "Scheduling", warning, warning=True)

    def node(self, name: str) -> NodeRecord:
        node = self.nodes.get(name)
        if node is None:
            node = self.nodes[name] = NodeRecord(intern(name))
        return node

    def set_demand(self, record: PodRecord, demand: Demand) -> None:
        old = record.demand
        if demand == old:
            return
        record.demand = shared_demand(demand)
        if record.node:
            self.nodes[record.node].book(old, -1)
            self.nodes[record.node].book(demand, 1)
        if old.budgets:
            self.budgets.settle(record.uid, set(old.budgets) - {*demand.budgets})
        gang = record.app.gang if record.app else None
        if gang and gang.reservation and demand.bid != old.bid:
            for placeholder in gang.reservation.placeholders.pods:  # They bid for the gang.
                self.touch(placeholder)
        self.touch(record)

    def move(self, record: PodRecord, name: str) -> None:
        if record.node:
            old = self.nodes[record.node]
            old.book(record.demand, -1)
            del old.pods[record]
            if not old.uid and not old.pods:
                del self.nodes[old.name]
        record.node = intern(name)
        if name:
            new = self.node(name)
            new.book(record.demand, 1)
            new.pods[record] = None
