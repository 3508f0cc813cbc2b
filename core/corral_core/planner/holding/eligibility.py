"""Who may hold what, and from when.

An ask within its limits reserves a node, as in YuniKorn. Anything larger (a gang, or an ask that
exceeds all that is free) holds room only as one of its leaf's first blocked jobs: it is `counted`.
"""

from corral_core.objects.application import Application
from corral_core.objects.ask import Run
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota


def from_ns(partition: Partition, app: Application, created_ns: int) -> int | None:
    """When work of that age may begin to hold. None if nothing may."""
    delay_ns = partition.config.settings.reservation_delay_ns
    return None if delay_ns is None else max(created_ns + delay_ns, app.rests_until_ns)


def is_counted(app: Application, refused_by: Quota | None) -> bool:
    """For an ask. A gang always is."""
    return refused_by is not None or app.queue.settings.reservation_jobs is not None


def is_among_first(app: Application) -> bool:
    """Whether it is one of its leaf's first blocked jobs, or there is a place among those."""
    return app in app.queue.holders or app.queue.has_hold_slot()


def holds_quota(app: Application, *, gang: bool) -> bool:
    return gang or app.queue.settings.reservation_quota


def holds_behind(app: Application, quota: Quota) -> bool:
    """Whether an ask that this limit refuses may hold room."""
    return quota is app.quotas[-1] or holds_quota(app, gang=False)


def could_reserve(partition: Partition, run: Run) -> bool:
    """Whether a run that is within its limits would reserve a node now."""
    app, first = run.app, run.asks.first
    if not run.shape.required_node:
        if first is None or app.gang_hold:
            return False
        due_ns = from_ns(partition, app, first.created_ns)
        if due_ns is None or due_ns > partition.now_ns:
            return False
        if is_counted(app, None) and not is_among_first(app):
            return False
    return partition.nodes.could_hold(run.shape)
