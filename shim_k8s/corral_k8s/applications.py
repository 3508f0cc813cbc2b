"""Which application each pod is in, and what the core's answers mean for it."""

import logging

from corral_k8s import contract
from corral_k8s.cluster import Cluster
from corral_k8s.gangs.state import Gang, Reservation
from corral_k8s.records import REJECTED, AppRecord, PodRecord, Reason, Removal
from corral_proto import pb, si

log = logging.getLogger(__name__)


def enter(cluster: Cluster, record: PodRecord, identity: contract.Identity) -> AppRecord:
    app = cluster.apps.get(identity.app_id)
    if app is None:
        app = cluster.apps[identity.app_id] = AppRecord(identity, record.uid)
    elif not app.sent and identity.created_s < app.identity.created_s:
        # A list is in the order of names, and it is the oldest pod that counts.
        app.identity, app.originator = identity, record.uid
    record.app = app
    app.pods[record] = None
    cluster.touch(record)
    return app


def leave(cluster: Cluster, record: PodRecord) -> None:
    if app := record.app:
        record.app = None
        del app.pods[record]
        if app.gang:
            app.gang.count(record, live=False, bound=False)
            cluster.touch_gang(app)
        cluster.touch(record)
        _drop_if_unused(cluster, app)


def set_gang(cluster: Cluster, app: AppRecord, gang: Gang | None) -> None:
    if app.gang:
        cluster.gangs.mended.pop(app.gang.attempt, None)
    app.gang = gang
    for record in app.pods:
        cluster.recount(record)


def set_aside(cluster: Cluster, record: PodRecord) -> None:
    """Takes the pod out of its application. What runs is still booked, and under its queue."""
    leave(cluster, record)
    if record.placeholder:
        cluster.remove(record, Removal(si.STOPPED_BY_RM))
    elif record.node and (own := record.identity):
        app_id = own.app_id + contract.RECOVERED_SUFFIX
        enter(cluster, record, own._replace(app_id=app_id)).forced = True


def withdraw(cluster: Cluster, app: AppRecord) -> None:
    """Has the core forget it, so that it can be added again on other terms."""
    if app.sent:
        request = si.RemoveApplicationRequest(applicationID=app.identity.app_id)
        cluster.notify(pb.Change(remove_application=request))
        _unsend(app)
        ended(cluster, app)


def ended(cluster: Cluster, app: AppRecord) -> None:
    """The core has forgotten it. An ask that crossed with that news has to go again."""
    app.sent = False
    for record in app.pods:
        cluster.touch(record)
    _drop_if_unused(cluster, app)


def rejected(cluster: Cluster, app: AppRecord, cause: str) -> None:
    """Only the pods that describe it as it was sent bear that. The rest try again."""
    refused = app.identity
    message = f"application {refused.app_id} was rejected: {cause}"
    log.warning("%s", message)
    if cluster.rehearsal and not app.forced:
        cluster.rehearsal.reject(refused.app_id, cause)
    app.refused = app.forced
    successor: tuple[contract.Identity, str] | None = None
    _unsend(app)
    for record in list(app.pods):
        cluster.unbooked |= bool(record.node)
        if app.forced or (own := record.identity) is None:
            continue
        if own.applicant != refused.applicant and not record.placeholder:
            if successor is None or own.created_s < successor[0].created_s:
                successor = own, record.uid
            continue
        set_aside(cluster, record)  # A changed config must not hide what is running.
        if not record.node and not record.placeholder:
            cluster.explain(record, Reason(REJECTED, message), "ApplicationFailed")
    if successor:
        app.identity, app.originator = successor
        if app.gang and app.gang.reservation:
            set_gang(cluster, app, Gang(reservation=Reservation()))
    ended(cluster, app)


def compare(cluster: Cluster, record: PodRecord) -> None:
    """For a pod that the core has taken, so that its application's identity is settled."""
    if not record.compared and record.app and record.identity:
        record.compared = True
        if record.identity is not record.app.identity:
            cluster.warn(record, contract.overruled(record.identity, record.app.identity))


def _unsend(app: AppRecord) -> None:
    for record in app.pods:
        if record.sent_app == app.identity.app_id:
            record.sent, record.decided = None, ""


def _drop_if_unused(cluster: Cluster, app: AppRecord) -> None:
    if not (app.pods or app.sent or (app.gang and app.gang.kept)):
        del cluster.apps[app.identity.app_id]
        set_gang(cluster, app, None)
