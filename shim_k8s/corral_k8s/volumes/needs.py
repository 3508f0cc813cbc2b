"""What a pod's volumes ask of its node."""

from dataclasses import dataclass

from corral_k8s.predicates.view import NodeView
from corral_proto import rules as wire
from corral_proto.predicates import Filter

GroupKey = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class VolumeNeeds:
    """A placed pod has only memberships."""

    # Why no node can fit, or "".
    blocked: str = ""
    filters: tuple[Filter[NodeView], ...] = ()
    # (group, items)
    memberships: tuple[tuple[GroupKey, tuple[str, ...]], ...] = ()
    # (a rule whose `group` is unset, its group). Copy a rule before changing it.
    rules: tuple[tuple[wire.Rule, GroupKey], ...] = ()


NO_NEEDS = VolumeNeeds()
