"""Fault recovery as every shim does it, with no I/O and no clock. See docs/recovery.md.

A shim tells `Health` of its nodes, shows `Machine.review` a job as it is now, and carries out the
answer. An answer repeats whatever is still undone, so a lost one or a restart does no harm.
"""

from corral_proto.recovery.health import NODE_DOWN, Fault, Health, Limits
from corral_proto.recovery.machine import MEMBER_FAILED, Actions, Job, Machine, Member, State
from corral_proto.recovery.policy import Mode, Policy, Scope
from corral_proto.recovery.saved import Episode, NewerStateError, Place, Reach

__all__ = [
    "MEMBER_FAILED",
    "NODE_DOWN",
    "Actions",
    "Episode",
    "Fault",
    "Health",
    "Job",
    "Limits",
    "Machine",
    "Member",
    "Mode",
    "NewerStateError",
    "Place",
    "Policy",
    "Reach",
    "Scope",
    "State",
]
