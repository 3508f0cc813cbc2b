"""The state that the core should have. Whatever changes is marked dirty, for changes.py to send."""

import asyncio
import logging
from collections import OrderedDict, defaultdict
from sys import intern

from corral_k8s import contract
from corral_k8s.backlog import Backlog
from corral_k8s.events import Events
from corral_k8s.objects import Namespace, Node, Pod, PriorityClass
from corral_k8s.predicates import Predicates
from corral_k8s.predicates.view import NodeView
from corral_k8s.quantities import allocatable
from corral_k8s.records import (
    REJECTED,
    SKIPPED,
    AppRecord,
    NodeRecord,
    PodRecord,
    Reason,
    demand_of,
    shared_identity,
)
from corral_k8s.settings import Settings
from corral_k8s.volumes import Volumes

log = logging.getLogger(__name__)

_FIRST_REST_S = 0.25
_LONGEST_REST_S = 30
# These keep a pod from being asked for, and need no condition.
_GATED = "waiting on its scheduling gates"
_LEAVING = "being deleted"
_EARLY = "waiting for news of its namespace"


class Cluster:
    def __init__(self, scheduler_names: frozenset[str], settings: Settings, events: Events) -> None:
        self.settings = settings
        self.events = events
        self.volumes = Volumes()
        self.predicates = Predicates(self.volumes)
        self.pods: dict[str, PodRecord] = {}  # By UID.
        self.nodes: dict[str, NodeRecord] = {}
        self.apps: dict[str, AppRecord] = {}
        self.namespaces: dict[str, dict[str, str]] = {}  # Their annotations.
        self.protected_classes: set[str] = set()  # PriorityClasses that forbid preemption.

        self.changed = asyncio.Event()
        self.unbooked = False  # A rejection has left running pods to be sent again.
        self.removed_nodes: list[str] = []
        self.dirty_nodes: dict[NodeRecord, None] = {}
        # Apart, so that the core hears what is running before it hears what waits.
        self.dirty_placed: OrderedDict[PodRecord, None] = OrderedDict()
        self.dirty_waiting: OrderedDict[PodRecord, None] = OrderedDict()
        self.decisions: Backlog[PodRecord] = Backlog()
        self.unreported: Backlog[PodRecord] = Backlog()  # Their status lacks their reason.

        self._scheduler_names = scheduler_names
        self._names: dict[str, str] = {}  # Of nodes, namespaces and PriorityClasses, by UID.
        self._early: defaultdict[str, dict[PodRecord, None]] = defaultdict(dict)

    def touch(self, record: PodRecord) -> None:
        (self.dirty_waiting if record.waiting else self.dirty_placed)[record] = None
        self.changed.set()

    def touch_node(self, node: NodeRecord) -> None:
        self.dirty_nodes[node] = None
        self.changed.set()

    # What the API server says

    def put_node(self, node: Node) -> None:
        meta, capacity = node.metadata, allocatable(node)
        record = self._node(meta.name)
        self.predicates.set_node(node)
        self.changed.set()
        if (record.uid, record.capacity, record.labels) == (meta.uid, capacity, meta.labels):
            return
        if not record.uid:
            for pod in record.pods:
                self.touch(pod)
        record.uid, record.capacity, record.labels = meta.uid, capacity, meta.labels
        self._names[meta.uid] = record.name
        self.touch_node(record)

    def delete_node(self, uid: str) -> None:
        record = self.nodes.get(self._names.pop(uid, ""))
        if record is None or record.uid != uid:
            return
        self.predicates.remove_node(record.name)
        if record.sent:
            self.removed_nodes.append(record.name)
        record.uid, record.sent, record.sent_attachments = "", False, False
        self.dirty_nodes.pop(record, None)
        self.changed.set()
        for pod in record.pods:
            self.touch(pod)
        if not record.pods:
            del self.nodes[record.name]

    def put_namespace(self, namespace: Namespace) -> None:
        meta = namespace.metadata
        self._names[meta.uid] = meta.name
        self.namespaces[meta.name] = {
            key: value for key, value in meta.annotations.items() if key.startswith(contract.PREFIX)
        }
        self.predicates.set_namespace(namespace)
        self.changed.set()
        for record in self._early.pop(meta.name, ()):
            self.touch(record)

    def delete_namespace(self, uid: str) -> None:
        if name := self._names.pop(uid, ""):
            self.namespaces.pop(name, None)
            self.predicates.remove_namespace(name)
            self.changed.set()

    def put_priority_class(self, priority_class: PriorityClass) -> None:
        meta = priority_class.metadata
        self.delete_priority_class(meta.uid)
        if meta.annotations.get(contract.ALLOW_PREEMPTION) == "false":
            self._names[meta.uid] = meta.name
            self.protected_classes.add(meta.name)

    def delete_priority_class(self, uid: str) -> None:
        self.protected_classes.discard(self._names.pop(uid, ""))

    def put_pod(self, pod: Pod) -> None:
        try:
            self._put_pod(pod)
        except Exception:
            self.delete_pod(pod.metadata.uid)  # Half a record would trip up the batches of others.
            raise

    def _put_pod(self, pod: Pod) -> None:
        meta, node = pod.metadata, pod.spec.node_name
        ours = pod.spec.scheduler_name in self._scheduler_names
        if not ours and not node:
            return
        demand = demand_of(pod)
        record = self.pods.get(meta.uid)
        if record is None:
            record = self.pods[meta.uid] = PodRecord(
                meta.uid, f"{meta.namespace}/{meta.name}", demand
            )
        if demand != record.demand:
            if record.node:
                self.nodes[record.node].book(record.demand, -1)
                self.nodes[record.node].book(demand, 1)
            record.demand = demand
            self.touch(record)
        if node:
            record.pod = record.reason = None
            record.decided = ""
            if node != record.node:
                self._move(record, node)
                self.touch(record)
        elif record.pod or not record.node:  # Else it is older news than our own bind.
            record.pod = pod
            if not record.node:
                self.touch(record)
            if record.reason:
                self.unreported.add(record)
        # Whoever lifts a gate may still change the labels.
        if ours and not record.app and not pod.spec.scheduling_gates and not _rejected(record):
            self._join(record, pod)
        self.predicates.put_pod(pod, record.node)
        self.changed.set()

    def delete_pod(self, uid: str) -> None:
        if record := self.pods.pop(uid, None):
            record.gone, record.pod = True, None
            self._move(record, "")
            self._leave(record)
            self.touch(record)
            self.predicates.remove_pod(uid)
            self.volumes.forget(uid)

    # Pods that wait

    def may_ask(self, record: PodRecord) -> bool:
        """Whether the core should look for a node. If not, the pod is told why."""
        if record.pod is None or record.resting or _rejected(record):
            return False
        obstacle = self._obstacle(record, record.pod)
        if obstacle != record.obstacle:
            record.obstacle, record.reason = obstacle, None
            if obstacle == _GATED:
                self.events.post(record.subject, "Scheduling", _GATED)
            elif obstacle not in ("", _LEAVING, _EARLY):
                self.explain(record, Reason(SKIPPED, obstacle), "FailedScheduling")
        return not obstacle

    def why_withheld(self, record: PodRecord) -> str:
        """For `corral why`, of a pod that the core is not asked to place."""
        if record.pod is None or not record.waiting:
            return ""
        return record.reason.message if record.reason else record.obstacle

    def explain(self, record: PodRecord, reason: Reason, event: str) -> None:
        if reason == record.reason or record.pod is None:
            return
        record.reason = reason
        self.unreported.add(record)
        # After a restart the pod may have been told already.
        if all(reason != (each.reason, each.message) for each in record.pod.status.conditions):
            warning = event != "PodUnschedulable"
            self.events.post(record.subject, event, reason.message, warning=warning)

    def assume(self, record: PodRecord) -> str:
        """Takes the room for a decision, or says why the newest state refuses it."""
        name, pod = record.decided, record.pod
        node = self.nodes.get(name)
        if pod is None or not self.may_ask(record):
            return "the pod can no longer be scheduled"
        if node is None or not node.uid:
            return f"node {name} has been deleted"
        if resource := node.lacks(record.demand):
            return f"node {name} no longer has enough {resource}"
        if refusal := self.predicates.refusal(record.uid, name):
            return f"node {name} is now among those that {refusal}"
        view = self.predicates.node_view(name)
        if refusal := self.volumes.assume(record.uid, view):
            return f"the volumes no longer suit node {name}: {refusal}"
        record.decided, record.reason = "", None
        self._move(record, name)
        self.predicates.put_pod(pod, name)
        self.changed.set()
        if record.sent != name:  # The node has been away since the decision.
            self.touch(record)
        return ""

    def recheck(self, record: PodRecord, before: NodeView) -> str:
        """For an assumed pod that has waited for its volumes. `before` is its node as it was."""
        node, pod = self.nodes[record.node], record.pod
        if not node.uid:
            return f"node {node.name} has been deleted"
        if any(node.used[name] > node.capacity.get(name, 0) for name, _ in record.demand.amounts):
            return f"node {node.name} no longer has room"
        if pod is None or self.predicates.node_view(node.name) == before:
            return ""
        self.predicates.put_pod(pod, "")  # Only a waiting pod has filters.
        refusal = self.predicates.refusal(record.uid, node.name)
        self.predicates.put_pod(pod, node.name)
        self.changed.set()
        return refusal and f"node {node.name} is now among those that {refusal}"

    def set_back(self, record: PodRecord, message: str, event: str, *, race: bool = False) -> None:
        """The pod is not bound after all, and asks again after a rest.

        What may be only a race with some other change gets one silent try at once.
        """
        if record.pod is None:
            return
        record.decided = ""
        if record.node:
            self._move(record, "")
            self.volumes.forget(record.uid)
            self.predicates.put_pod(record.pod, "")
        if record.app and record.app.forced:
            self._leave(record)
            self._join(record, record.pod)
        record.setbacks += 1
        self.touch(record)
        if record.resting or record.obstacle:
            self.unreported.add(record)
        elif race and record.setbacks == 1:
            record.reason = None
        else:
            record.resting = True
            rest_s = min(_FIRST_REST_S * 2 ** min(record.setbacks - 1, 10), _LONGEST_REST_S)
            asyncio.get_running_loop().call_later(rest_s, self._wake, record)
            self.explain(record, Reason(SKIPPED, message), event)

    # Applications

    def app_ended(self, app: AppRecord) -> None:
        """The core has forgotten it. An ask that crossed with that news has to go again."""
        app.sent = False
        for record in app.pods:
            self.touch(record)
        self._drop_if_unused(app)

    def app_rejected(self, app: AppRecord, cause: str) -> None:
        """Only the pods that describe it as it was sent bear that. The rest try again."""
        rejected = app.identity
        message = f"application {rejected.app_id} was rejected: {cause}"
        log.warning("%s", message)
        app.refused = app.forced
        successor: tuple[contract.Identity, str] | None = None
        for record in list(app.pods):
            if record.sent_app == rejected.app_id:
                record.sent, record.decided = None, ""
            self.unbooked |= bool(record.node)
            if app.forced or (own := record.identity) is None:
                continue
            if own.applicant != rejected.applicant:
                if successor is None or own.created_s < successor[0].created_s:
                    successor = own, record.uid
                continue
            self._leave(record)
            self.touch(record)
            if record.node:
                # A changed config must not hide what is running.
                app_id = rejected.app_id + contract.RECOVERED_SUFFIX
                self._enter(record, own._replace(app_id=app_id)).forced = True
            else:
                self.explain(record, Reason(REJECTED, message), "ApplicationFailed")
        if successor:
            app.identity, app.originator = successor
        self.app_ended(app)

    def compare_with_app(self, record: PodRecord) -> None:
        """For a pod that the core has taken, so that its application's identity is settled."""
        if not record.compared and record.app and record.identity:
            record.compared = True
            if record.identity is not record.app.identity:
                self.warn(record, contract.overruled(record.identity, record.app.identity))

    def warn(self, record: PodRecord, warnings: list[str]) -> None:
        """Pods that are bound were told when it mattered."""
        if record.pod:
            for warning in warnings:
                self.events.post(record.subject, "Scheduling", warning, warning=True)

    def _join(self, record: PodRecord, pod: Pod) -> None:
        warnings: list[str] = []
        identity = contract.identify(pod, self.settings.unique_app_ids, warnings)
        self.warn(record, warnings)
        record.identity = shared_identity(identity)
        self._enter(record, record.identity)

    def _enter(self, record: PodRecord, identity: contract.Identity) -> AppRecord:
        app = self.apps.get(identity.app_id)
        if app is None:
            app = self.apps[identity.app_id] = AppRecord(identity, record.uid)
        elif not app.sent and identity.created_s < app.identity.created_s:
            # A list is in the order of names, and it is the oldest pod that counts.
            app.identity, app.originator = identity, record.uid
        record.app = app
        app.pods[record] = None
        return app

    def _leave(self, record: PodRecord) -> None:
        if app := record.app:
            record.app = None
            del app.pods[record]
            self._drop_if_unused(app)

    def _drop_if_unused(self, app: AppRecord) -> None:
        if not app.pods and not app.sent:
            del self.apps[app.identity.app_id]

    def _obstacle(self, record: PodRecord, pod: Pod) -> str:
        if pod.metadata.deletion_timestamp:
            return _LEAVING
        if pod.spec.scheduling_gates:
            return _GATED
        if pod.metadata.namespace not in self.namespaces:  # Which may set a quota.
            self._early[pod.metadata.namespace][record] = None
            return _EARLY
        if not self.settings.disable_gangs and (marker := contract.gang_marker(pod)):
            return (
                f"{marker} asks for gang scheduling, which is not supported on Kubernetes;"
                " with service.disableGangScheduling=true such pods are placed one by one"
            )
        return self.predicates.blocked(record.uid)

    def _wake(self, record: PodRecord) -> None:
        record.resting = False
        self.touch(record)

    def _node(self, name: str) -> NodeRecord:
        node = self.nodes.get(name)
        if node is None:
            node = self.nodes[name] = NodeRecord(intern(name))
        return node

    def _move(self, record: PodRecord, name: str) -> None:
        if record.node:
            old = self.nodes[record.node]
            old.book(record.demand, -1)
            del old.pods[record]
            if not old.uid and not old.pods:
                del self.nodes[old.name]
        record.node = intern(name)
        if name:
            new = self._node(name)
            new.book(record.demand, 1)
            new.pods[record] = None


def _rejected(record: PodRecord) -> bool:
    return record.reason is not None and record.reason.kind == REJECTED
