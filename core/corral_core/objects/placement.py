"""Chooses an application's queue by running the partition's placement rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from corral_core.config import (
    MAX_QUEUE_DEPTH,
    RECOVERY_QUEUE,
    ROOT,
    PlacementRule,
    QueueConfig,
    RuleName,
)
from corral_core.config.model import MAX_QUEUES
from corral_core.config.problems import quote
from corral_core.config.values import QUEUE_NAME_RULE, is_full_path, valid_queue_name

__all__ = ["RECOVERY_QUEUE", "Applicant", "PlacementError", "QueueView", "place"]

MAX_FILTER_STEPS = 100_000_000  # For one application.

_DEFAULT_QUEUE = "root.default"
_RECOVERY_NAME = RECOVERY_QUEUE.removeprefix("root.")
_MAX_RULES_TOLD = 20


class PlacementError(Exception):
    """No queue takes the application. The text says what each rule did."""


@dataclass(frozen=True, slots=True)
class Applicant:
    user: str
    groups: tuple[str, ...]
    queue: str  # As it asked for it; may be empty.
    tags: Mapping[str, str]  # Keys in lower case.
    forced: bool  # It is already running, and is being recovered.


class QueueView(Protocol):
    @property
    def config(self) -> QueueConfig: ...

    @property
    def draining(self) -> bool: ...

    @property
    def parent(self) -> "QueueView | None": ...


class _Miss(NamedTuple):
    why: str
    final: bool = False  # No later rule is tried.


_NO_QUEUE = _Miss("the application names no queue")
_FILTERED = _Miss("its filter leaves the user out")
_TOO_COSTLY = _Miss(f"matching the user and groups would take over {MAX_FILTER_STEPS:,} steps")


def place(
    rules: Sequence[PlacementRule], applicant: Applicant, queues: Mapping[str, QueueView]
) -> str:
    """Return the full lower-case path of the leaf. The caller creates it if it is missing."""
    misses: list[_Miss] = []
    steps = 0
    for rule in rules:
        if (steps := steps + _filter_cost(rule, applicant)) > MAX_FILTER_STEPS:
            misses.append(_TOO_COSTLY)
            if applicant.forced:
                break
            raise PlacementError(_tell(rules, misses))
        outcome = _run(rule, applicant, queues)
        if isinstance(outcome, str):
            miss = _refusal(outcome, applicant, queues)
            if miss is None:
                return outcome
            outcome = miss
        misses.append(outcome)
        if outcome.final:
            raise PlacementError(_tell(rules, misses))
    fallback = RECOVERY_QUEUE if applicant.forced else _DEFAULT_QUEUE
    if not applicant.forced and fallback not in queues:
        raise PlacementError(f"{_tell(rules, misses)}; there is no {fallback} to fall back on")
    miss = _refusal(fallback, applicant, queues)
    if miss is not None:
        raise PlacementError(f"{_tell(rules, misses)}; fallback: {miss.why}")
    return fallback


def _filter_cost(rule: PlacementRule | None, applicant: Applicant) -> int:
    steps = 0
    while rule is not None:
        steps += rule.filter.cost(applicant.user, applicant.groups) if rule.filter else 0
        rule = rule.parent
    return steps


def _tell(rules: Sequence[PlacementRule], misses: list[_Miss]) -> str:
    told = [
        f"rule {number} ({rule.name}): {miss.why}"
        for number, (rule, miss) in enumerate(zip(rules, misses, strict=False), 1)
    ]
    if len(told) > _MAX_RULES_TOLD:
        told[_MAX_RULES_TOLD - 1 : -1] = [f"{len(told) - _MAX_RULES_TOLD} more did not match"]
    return "; ".join(told)


def _run(rule: PlacementRule, applicant: Applicant, queues: Mapping[str, QueueView]) -> str | _Miss:
    """The path that a rule yields."""
    if rule.filter is not None and not rule.filter.passes(applicant.user, applicant.groups):
        return _FILTERED
    path = _name(rule, applicant)
    if not isinstance(path, str):
        return path
    if path.startswith("."):
        parent = ROOT if rule.parent is None else _run_parent(rule.parent, applicant, queues)
        if not isinstance(parent, str):
            return parent
        path = parent + path
    if not rule.create and path not in queues:
        return _Miss(f"{quote(path)} does not exist, and create is off")
    return path


def _run_parent(
    rule: PlacementRule, applicant: Applicant, queues: Mapping[str, QueueView]
) -> str | _Miss:
    path = _run(rule, applicant, queues)
    if not isinstance(path, str):
        return _Miss(f"parent rule ({rule.name}): {path.why}", path.final)
    if path in queues and queues[path].config.leaf:
        return _Miss(f"parent rule ({rule.name}): {path} is a leaf", final=True)
    return path


def _name(rule: PlacementRule, applicant: Applicant) -> str | _Miss:
    """A full path, or the end of one, which then starts with its dot."""
    kind = rule.name
    if kind is RuleName.FIXED:
        return rule.value if is_full_path(rule.value) else f".{rule.value}"
    if kind is RuleName.PROVIDED:
        name = applicant.queue
        if not name:
            return _NO_QUEUE
    elif kind is RuleName.TAG:
        name = applicant.tags.get(rule.value, "")
        if not name:
            return _Miss(f"the application has no tag {quote(rule.value)}")
    else:
        name = applicant.user
    if name.startswith("root.") and kind is not RuleName.USER:
        if name.count(".") >= MAX_QUEUE_DEPTH:
            return _too_deep(name)
        if all(map(valid_queue_name, name.split("."))):
            return name.lower()
    elif valid_queue_name(flat := name.replace(".", "_dot_")):
        return f".{flat.lower()}"
    return _Miss(f"{quote(name)} is not a queue name: {QUEUE_NAME_RULE}", final=True)


def _too_deep(path: str) -> _Miss:
    return _Miss(f"{quote(path)} is nested more than {MAX_QUEUE_DEPTH} deep", final=True)


def _refusal(path: str, applicant: Applicant, queues: Mapping[str, QueueView]) -> _Miss | None:
    queue = queues.get(path)
    if queue is not None and not queue.config.leaf:
        return _Miss(f"{path} is not a leaf")
    if path == RECOVERY_QUEUE:
        return None if applicant.forced else _Miss(f"{path} is only for recovered applications")
    if queue is None:
        return _creation_refusal(path, applicant, queues)
    if not _may_submit(queue, applicant):
        return _Miss(f"user {quote(applicant.user)} may not submit to {path}")
    return _Miss(f"{path} is draining") if queue.draining else None


def _creation_refusal(
    path: str, applicant: Applicant, queues: Mapping[str, QueueView]
) -> _Miss | None:
    if path.count(".") >= MAX_QUEUE_DEPTH:
        return _too_deep(path)
    nearest = path
    while nearest not in queues:
        nearest = nearest[: nearest.rindex(".")]
    queue = queues[nearest]
    if not _may_submit(queue, applicant):
        return _Miss(f"user {quote(applicant.user)} may not create {quote(path)} in {nearest}")
    if queue.config.leaf or queue.draining:
        state = "a leaf" if queue.config.leaf else "draining"
        return _Miss(f"{quote(path)} cannot be created: {nearest} is {state}", final=True)
    if _RECOVERY_NAME in path[len(nearest) :].split("."):
        return _Miss(f"{quote(path)} cannot be created: {_RECOVERY_NAME} is reserved", final=True)
    if len(queues) + path.count(".", len(nearest)) > MAX_QUEUES:
        # Work that runs already goes on to the recovery queue.
        why = f"{quote(path)} cannot be created: a partition may have {MAX_QUEUES:,} queues"
        return _Miss(why, final=not applicant.forced)
    return None


def _may_submit(queue: QueueView | None, applicant: Applicant) -> bool:
    user, groups = applicant.user, applicant.groups
    while queue is not None:
        config = queue.config
        if config.submit_acl.admits(user, groups) or config.admin_acl.admits(user, groups):
            return True
        queue = queue.parent
    return False
