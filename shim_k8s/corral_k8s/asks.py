"""A pod as an ask or an allocation, and an application with its gang's terms."""

from functools import lru_cache

from corral_k8s import bids, contract, times
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import reservations
from corral_k8s.gangs.state import NO_TERMS, Terms
from corral_k8s.predicates.tracker import NO_CONSTRAINTS
from corral_k8s.preemption.budgets import NEVER
from corral_k8s.records import AppRecord, Demand, PodRecord
from corral_proto import pb, si

_REQUIRED_NODE = contract.PREFIX + "requiredNode"
_STARTED = "corral.io/started"
_UNPLANNED = "corral.io/unplanned"
_SECOND_NS = 10**9


def add_ask(
    cluster: Cluster, record: PodRecord, app: AppRecord | None, node: str, request: pb.Request
) -> None:
    """With no `app` it is foreign, and with no `node` it waits."""
    try:
        _fill_ask(cluster, record, app, node, request.changes.add().ask)
    except Exception:
        del request.changes[-1]
        raise


def _fill_ask(
    cluster: Cluster, record: PodRecord, app: AppRecord | None, node: str, ask: pb.Ask
) -> None:
    demand, member, allocation = record.demand, record.member, ask.allocation
    if member and member.link:
        if app and app.gang and (rank := app.gang.rank):
            demand = demand._replace(
                priority=rank.priority,
                priority_class=rank.name,
                may_preempt=demand.may_preempt and rank.may_preempt,
            )
        if member.protected and demand.may_be_victim is None:
            demand = demand._replace(may_be_victim=False)
    if app and record.placeholder and (lead := reservations.lead(cluster, app)):
        demand = demand._replace(bid=lead.demand.bid)
    rank = cluster.priority_classes.get(demand.priority_class)
    leaving = bool(node) and cluster.leaving(record)
    ask.MergeFromString(_template(demand, app is None, bool(rank and rank.protected), leaving))
    allocation.allocationKey = record.uid
    allocation.nodeID = node
    if (constraints := cluster.predicates.constraints(record.uid)) is not NO_CONSTRAINTS:
        ask.constraints.CopyFrom(constraints)
    if record.families and not cluster.quarantine.why(record):
        cluster.hardware.fill_ask(record, ask)
    if record.started_s:
        allocation.allocationTags[_STARTED] = str(record.started_s)
    if app is None:
        return
    ask.name = record.name
    if record in cluster.late and record not in cluster.removals:
        allocation.allocationTags[_UNPLANNED] = "true"
    if cluster.scope.nodes and cluster.is_outside(node):
        ask.disruption.budgets[:] = [NEVER]
    allocation.applicationID = app.identity.app_id
    allocation.originator = app.originator == record.uid
    if member and app.gang:
        # To a new core, one that is being replaced is only room that its nominated heir waits for.
        removal = cluster.removals.get(record)
        replaced = removal is not None and removal.cause == si.PLACEHOLDER_REPLACED
        allocation.taskGroupName = member.role
        allocation.placeholder = member.placeholder and not replaced
    if record.pod and not node:
        created_s = times.unix_s(record.pod.metadata.creation_timestamp)
        allocation.allocationTags["creationTime"] = str(created_s)
        if required := cluster.predicates.required_node(record.uid):
            allocation.allocationTags[_REQUIRED_NODE] = required
        if nomination := cluster.nominations.get(record):
            ask.disruption.preemption_rounds = nomination.rounds
            # Only a core that has not heard of the ask needs this. Any other knows better.
            if nomination.node and record.sent is None:
                ask.disruption.nominated_nodes.append(nomination.node)
    elif demand.static:
        allocation.allocationTags[_REQUIRED_NODE] = node


def add_application(
    cluster: Cluster, app: AppRecord, first: PodRecord | None, request: pb.Request
) -> None:
    identity = app.identity
    warnings: list[str] = []
    annotations = cluster.namespaces.get(identity.namespace, {})
    tags = contract.application_tags(identity, annotations, warnings)
    if first:
        cluster.warn(first, warnings)
    if app.forced:
        tags["application.create.force"] = "true"
    add = si.AddApplicationRequest(
        applicationID=identity.app_id,
        queueName=identity.queue,
        ugi=si.UserGroupInformation(user=identity.user, groups=identity.groups),
        tags=tags,
    )
    if app.gang and app.gang.reservation:
        reservations.describe(app, app.gang.reservation, add)
    application, terms = pb.Application(request=add), app.gang.terms if app.gang else NO_TERMS
    if terms != NO_TERMS:
        _fill_terms(terms, application)
    request.changes.add(application=application)
    app.sent, app.sent_terms = True, terms
    cluster.unanswered[identity.app_id] += 1


def change_terms(app: AppRecord, terms: Terms, request: pb.Request) -> None:
    if app.sent and terms != app.sent_terms:
        change = pb.GangChange(application_id=app.identity.app_id)
        _fill_terms(terms, change)
        request.changes.add(gang=change)
        app.sent_terms = terms


def _fill_terms(terms: Terms, message: pb.Application | pb.GangChange) -> None:
    message.min_members = terms.min_members
    message.terms.succeeded = terms.succeeded
    message.terms.role_minimums.update(dict(terms.role_minimums))
    message.terms.short_since_ns = terms.short_since_s * _SECOND_NS
    message.terms.mend_timeout_ns = terms.mend_timeout_s * _SECOND_NS
    if kept := terms.kept:
        message.terms.kept.node_ids.extend(kept.nodes)
        message.terms.kept.resources.extend(kept.resources)
        message.terms.kept.until_ns = kept.until_s * _SECOND_NS
    for name, amount in terms.min_resources:
        message.terms.min_resources.resources[name].value = amount


@lru_cache(maxsize=4096)
def _template(demand: Demand, foreign: bool, protected: bool, leaving: bool) -> bytes:
    """What pods that are alike have in common. Merging that in beats filling maps."""
    ask = pb.Ask()
    allocation = ask.allocation
    allocation.priority = demand.priority
    for name, amount in demand.amounts:
        allocation.resourcePerAlloc.resources[name].value = amount
    if demand.run_limit_s:
        allocation.allocationTags[times.RUN_LIMIT] = str(demand.run_limit_s)
    if leaving or not foreign:
        ask.disruption.leaving = leaving
        ask.disruption.grace_ns = demand.grace_s * _SECOND_NS
    if foreign:
        allocation.allocationTags["foreign"] = "static" if demand.static else "default"
        return ask.SerializeToString()
    policy, victim = allocation.preemptionPolicy, demand.may_be_victim
    policy.allowPreemptSelf = not protected if victim is None else victim
    policy.allowPreemptOther = demand.may_preempt
    ask.disruption.budgets.extend(demand.budgets)
    if demand.bid:
        allocation.allocationTags[bids.BID] = demand.bid
    if demand.checkpoint_s:
        allocation.allocationTags[times.CHECKPOINT] = str(demand.checkpoint_s)
    return ask.SerializeToString()
