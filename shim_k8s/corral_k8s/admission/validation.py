"""What is refused, once every webhook has had its say on the object."""

import msgspec

from corral_k8s.admission import identity
from corral_k8s.admission.review import RefusedError, Request, Verdict
from corral_k8s.admission.submission import Site, Submission, read_submission
from corral_k8s.gangs.kinds import KINDS, GroupObject, read_specs
from corral_k8s.gangs.members import TASK_GROUP_NAME, TASK_GROUPS, member_of, topology_notes
from corral_k8s.gangs.task_groups import read_policy, read_task_groups
from corral_k8s.objects import Pod
from corral_k8s.topology.terms import read_terms

_GROUP_APIS = {kind.api_group for kind in KINDS}


def validate(request: Request, site: Site) -> Verdict:
    """Raises RefusedError, or ValueError for an object that cannot be read."""
    warnings: list[str] = []
    # A controller's workload is older than this check, and nobody would see the refusal.
    fault, lenient = "", site.rules.is_controller(request.user_info)
    if item := read_submission(request):
        identity.check(item, site)
        if _brings_gang(item, site):
            fault = _pod_fault(item.new, warnings)
    elif request.kind.group in _GROUP_APIS and _checks_groups(request, site):
        fault = _group_fault(request.object)
        # One that is in already must still take its status, and lose its finalizers.
        if fault and request.operation == "UPDATE" and fault == _group_fault(request.old_object):
            fault = ""
        fault = fault and f"the {request.kind.kind} {fault}"
        lenient |= not site.routing
    if fault and not lenient:
        raise RefusedError(fault)
    return Verdict(warnings=[fault, *warnings] if fault else warnings)


def _checks_groups(request: Request, site: Site) -> bool:
    """A group names no scheduler. Unless all pods are routed, it may be for another."""
    rules = site.rules
    return not rules.disable_gangs and rules.processes(
        request.namespace, site.namespace_annotations
    )


def _brings_gang(item: Submission, site: Site) -> bool:
    member = member_of(item.new)
    if member is None or member.placeholder or site.rules.disable_gangs:
        return False
    before = member_of(item.old) if item.old else None
    if before and (before.definition, before.topology) == (member.definition, member.topology):
        return False
    return item.names_us(site) or (not item.is_pod and item.is_processed(site))


def _pod_fault(pod: Pod, warnings: list[str]) -> str:
    """What would cost it its gang, or keep it waiting. What is only skipped is a warning."""
    member = member_of(pod)
    assert member is not None
    try:
        read_terms(member.topology)
    except ValueError as error:
        return str(error)
    if member.definition is None:
        return ""
    read_policy(member.definition, warnings)
    try:
        groups = read_task_groups(member.definition.task_groups)
    except ValueError as error:
        return f"annotation {TASK_GROUPS} is malformed: {error}"
    for name, group in groups.items():
        try:
            read_terms(topology_notes(group.annotations))
        except ValueError as error:
            return f"annotation {TASK_GROUPS} is malformed: in group {name!r}, {error}"
    if member.role and member.role not in groups:
        warnings.append(f"annotation {TASK_GROUP_NAME} is {member.role!r}, which is no task group")
    return ""


def _group_fault(raw: msgspec.Raw) -> str:
    try:
        group = msgspec.json.decode(raw, type=GroupObject)
    except msgspec.ValidationError as error:
        return f"cannot be read: {error}"
    try:
        read_terms(topology_notes(group.metadata.annotations))
    except ValueError as error:
        return f"has a bad topology: {error}"
    return next((spec.fault for spec in read_specs(group).values() if spec.fault), "")
