"""From what is dirty to corral.v1 changes. A replay is the same, with everything dirty."""

from collections.abc import Iterator

from corral_k8s import applications, asks, placing
from corral_k8s.bugs import contained, report
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import pod_groups, reservations, terms
from corral_k8s.node_changes import add_node
from corral_k8s.preemption import nominations
from corral_k8s.records import AppRecord, PodRecord
from corral_proto import pb, si

PODS_PER_BATCH = 2000


def start_afresh(cluster: Cluster) -> list[pb.Change]:
    """For a core that knows nothing. Returns what has to go ahead of the first batch."""
    for outdated in cluster.notices, cluster.unanswered, cluster.sent_withheld, cluster.decisions:
        outdated.clear()
    for record, removal in list(cluster.removals.items()):
        # The new core makes its own plan, and has to know only of what is sure to go.
        if record.gone or not (removal.begun or record.placeholder or record in cluster.late):
            cluster.spare(record)
    cluster.budgets.start_afresh()
    for node in cluster.nodes.values():
        node.sent = node.sent_attachments = False
        if node.uid:
            cluster.touch_node(node)
    telling = contained("tell a new core of a gang")
    for app in list(cluster.apps.values()):
        app.sent = app.refused = False
        if not app.pods:
            with telling:
                applications.ended(cluster, app)
            cluster.touch_gang(app)  # It may have nodes kept for it.
    cluster.dirty_placed.clear()
    cluster.dirty_waiting.clear()
    for record in cluster.pods.values():
        # A pod whose bind has begun keeps its node. Any other decision is made again.
        record.sent, record.decided = None, ""
        with telling:
            cluster.touch(record)
    for record in filter(cluster.dirty_placed.__contains__, cluster.late):
        cluster.dirty_placed.move_to_end(record)  # They get only the quota that the rest leave.
    cluster.hardware.refresh()
    cluster.predicates.flush()
    history = [pb.Change(usage=usage) for usage in cluster.usage.values()]
    charges: list[pb.Change] = []
    with contained("tell a new core of the charges"):
        charges += cluster.charges.replay()
    return [*charges, *history, *cluster.predicates.replay(), *cluster.rivals.replay()]


def next_batch(cluster: Cluster) -> pb.Request:
    """Takes the dirty nodes and some of the dirty pods. `cluster.changed` is set if more remain."""
    _touch_what_follows(cluster)
    rest = pb.Request()
    while nodes := cluster.dirty_nodes:
        cluster.dirty_nodes = {}
        for node in nodes:
            add_node(cluster, node, rest)
    # Ahead of the pods: a member that has succeeded has to count before it is released.
    while gangs := cluster.gangs.dirty:
        cluster.gangs.dirty = {}
        for app in gangs:
            _add_gang(cluster, app, rest)
    for record in _take_pods(cluster):
        _add_pod(cluster, record, rest)

    # Removing a node forgets its verdicts, so those of a node that returns have to follow.
    request = pb.Request(changes=cluster.notices + cluster.budgets.flush())
    cluster.notices.clear()
    request.changes.extend(cluster.predicates.flush())
    request.MergeFrom(rest)
    if not (cluster.dirty_placed or cluster.dirty_waiting or cluster.dirty_nodes):
        cluster.changed.clear()
    return request


def _touch_what_follows(cluster: Cluster) -> None:
    """The pods and nodes that have changed by way of something else."""
    cluster.hardware.refresh()
    updating = contained("bring the pods' filters up to date")
    with updating:
        for uid in cluster.predicates.take_changed():
            if record := cluster.pods.get(uid):
                with updating:
                    cluster.touch(record)
    with contained("bring the nodes' volumes up to date"):
        for name in cluster.volumes.take_changed_nodes():
            if (node := cluster.nodes.get(name)) and node.uid:
                cluster.touch_node(node)


def _add_gang(cluster: Cluster, app: AppRecord, request: pb.Request) -> None:
    try:
        _settle_gang(cluster, app, request)
    except Exception as error:
        # Its terms may be out of date, so none may start. Each one's return brings it back here.
        cluster.quarantine.add_job(app.pods)
        if not app.pods:
            report(f"settle gang {app.identity.app_id}", error)


def _settle_gang(cluster: Cluster, app: AppRecord, request: pb.Request) -> None:
    if (gang := app.gang) is None:
        return
    if gang.link:
        pod_groups.settle(cluster, app, gang, gang.link)
    elif gang.reservation:
        reservations.settle(cluster, app, gang, gang.reservation)
    if app.gang is not gang:
        return
    terms.settle(cluster, app, gang)
    asks.change_terms(app, gang.terms, request)
    if gang.kept and not (app.sent or app.pods) and app.identity.namespace in cluster.namespaces:
        asks.add_application(cluster, app, None, request)
    # Placeholders are made only for an application that the core has accepted.
    if not app.sent and reservations.is_reserving(app):
        first, namespace = reservations.lead(cluster, app), app.identity.namespace
        if first and namespace in cluster.namespaces:
            asks.add_application(cluster, app, first, request)


def _take_pods(cluster: Cluster) -> Iterator[PodRecord]:
    for _ in range(PODS_PER_BATCH):
        if dirty := cluster.dirty_placed or cluster.dirty_waiting:
            yield dirty.popitem(last=False)[0]
        else:
            return


def _add_pod(cluster: Cluster, record: PodRecord, request: pb.Request) -> None:
    try:
        _reconcile(cluster, record, request)
    except Exception:
        if record.node and cluster.quarantine.why(record):  # Not even its room could be booked.
            cluster.quarantine.add(cluster.nodes[record.node])
        cluster.quarantine.add(record)


def _wanted(cluster: Cluster, record: PodRecord) -> str | None:
    """What the core should hold, in the terms of `PodRecord.sent`."""
    if record.gone:
        return None
    if name := record.node or record.decided:
        node = cluster.nodes.get(name)
        return name if node and node.sent else None
    return "" if placing.may_ask(cluster, record) else None


def _reconcile(cluster: Cluster, record: PodRecord, request: pb.Request) -> None:
    wanted, app = _wanted(cluster, record), record.app
    if app and record.node and (app.refused or (not app.sent and cluster.quarantine.why(record))):
        app = None
    app_id = app.identity.app_id if app else ""
    removal = cluster.removals.pop(record, None) if record.gone else None
    # An ask can be told where it runs, but an allocation moves only by way of a release.
    if record.sent is not None and (
        wanted is None or record.sent not in ("", wanted) or app_id != record.sent_app
    ):
        release = request.changes.add().release
        release.allocationKey, release.applicationID = record.uid, record.sent_app
        release.terminationType = removal.cause if removal else si.STOPPED_BY_RM
        record.sent = None
    if wanted is not None:
        if app and not app.sent:
            asks.add_application(cluster, app, record, request)
        asks.add_ask(cluster, record, app, wanted, request)
    elif not record.gone:
        nominations.nominate(cluster, record, "")
    record.sent, record.sent_app = wanted, app_id
    withheld = placing.why_withheld(record) if wanted is None else ""
    if withheld != cluster.sent_withheld.pop(record, ""):
        request.changes.add(withheld=pb.Withheld(key=record.uid, name=record.name, reason=withheld))
    if withheld:
        cluster.sent_withheld[record] = withheld
