"""Whose name a pod may bear. Queues' ACLs and users' limits go by it."""

import msgspec

from corral_k8s import contract
from corral_k8s.admission.review import Caller, RefusedError
from corral_k8s.admission.submission import Site, Submission, is_placeholder
from corral_k8s.contract import USER_INFO
from corral_k8s.gangs.members import PLACEHOLDER
from corral_k8s.objects import Pod


def stamp(item: Submission, site: Site) -> str:
    """What the annotation should become, or "" to leave it."""
    rules, caller, claim = site.rules, item.caller, _claim(item.new)
    if rules.bypass_auth or (item.old and item.is_pod) or _is_anothers(item, site):
        return ""
    # A Deployment that does not find its template in a ReplicaSet makes another, without end.
    if item.kind == "ReplicaSet" and rules.is_controller(caller):
        return ""
    if item.old and (owner := _claim(item.old)) and claim in ("", owner):
        # A manifest that is applied again lacks it, and must not restart the pods.
        return _of(caller) if _is_moved(item, site) and item.kind != "Job" else owner
    if claim:  # A copy of one's own pod may list the groups of an earlier day.
        stale = _user(claim) == caller.username and not rules.may_speak_for_others(caller)
        return _of(caller) if stale else ""
    if item.old and not (item.changed and item.kind != "Job"):  # A Job's template is fixed.
        return ""
    return _of(caller) if item.is_processed(site) else ""


def check(item: Submission, site: Site) -> None:
    """In every namespace, since a pod anywhere can name the scheduler. Raises RefusedError."""
    if _is_anothers(item, site):
        return
    claim = _claim(item.new)
    if item.old and item.is_pod:
        if claim != _claim(item.old):
            raise RefusedError(f"a pod's annotation {USER_INFO} cannot be changed")
        if item.names_us(site) and is_placeholder(item.new) != is_placeholder(item.old):
            raise RefusedError(f"a pod's annotation {PLACEHOLDER} cannot be changed")
    if not claim or site.rules.bypass_auth:
        return
    if item.kind == "ReplicaSet" and site.rules.is_controller(item.caller):
        return
    if item.old and claim == _claim(item.old):
        if _is_moved(item, site):
            raise RefusedError(
                f"{item.caller.username} may not change the queue or application id"
                f" of what runs as {_user(claim)}"
            )
        return
    try:
        user, groups = contract.read_user(claim)
    except ValueError as error:
        raise RefusedError(f"annotation {USER_INFO} is malformed: {error}") from None
    is_own = (user, set(groups)) == (item.caller.username, set(item.caller.groups))
    if not (is_own or site.rules.may_speak_for_others(item.caller)):
        raise RefusedError(
            f"{item.caller.username} may not set annotation {USER_INFO}: leave it out, or ask to be"
            " listed in admissionController.accessControl.externalUsers"
        )


def _is_anothers(item: Submission, site: Site) -> bool:
    """That scheduler may trust other callers. Only a template can still change its scheduler."""
    return item.is_pod and not (site.routing or item.names_us(site))


def _is_moved(item: Submission, site: Site) -> bool:
    """Whether the caller sends another user's work elsewhere, which that user's rights would let
    in."""
    assert item.old is not None
    return (
        _destination(item.new) != _destination(item.old)
        and _user(_claim(item.old)) != item.caller.username
        and not site.rules.may_speak_for_others(item.caller)
    )


def _destination(pod: Pod) -> tuple[str, str]:
    return contract.id_named(pod.metadata), contract.queue_named(pod.metadata)


def _claim(pod: Pod) -> str:
    return pod.metadata.annotations.get(USER_INFO, "")


def _user(claim: str) -> str:
    try:
        return contract.read_user(claim)[0]
    except ValueError:
        return contract.NOBODY


def _of(caller: Caller) -> str:
    """The chart's guards spell out the same text, and let it pass unasked."""
    return msgspec.json.encode({"user": caller.username, "groups": caller.groups}).decode()
