"""Which user and group limits an application is charged to."""

from collections.abc import Iterable, Sequence

from corral_core.config.model import WILDCARD, Limit
from corral_core.objects.order.waiting import Gate
from corral_core.objects.queue import Queue
from corral_core.objects.quota import Holder, Quota


def charged_group(leaf: Queue, groups: Sequence[str], current: str) -> str:
    """The one group that pays: `current` while it has a limit, else the nearest that has one."""
    if any(current in queue.config.group_limits for queue in leaf.chain):
        return current
    for queue in leaf.chain:
        for name in queue.config.group_limits:
            if name in groups or name == WILDCARD:
                return name
    return ""


class Allowances:
    """Usage is tracked only where a limit applies, so that limits cost nothing when unused."""

    def __init__(self, eased: dict[Gate, None]) -> None:
        self.quotas: dict[tuple[Holder, str, str], Quota] = {}
        self._eased = eased

    def join(self, leaf: Queue, user: str, group: str) -> tuple[Quota, ...]:
        found = []
        for queue in leaf.chain:
            limits = queue.config.user_limits
            if limit := limits.get(user) or limits.get(WILDCARD):
                found.append(self._join(Holder.USER, user, queue, limit))
            if limit := queue.config.group_limits.get(group):
                found.append(self._join(Holder.GROUP, group, queue, limit))
        return tuple(found)

    def forget_unused(self, quotas: Iterable[Quota]) -> None:
        for quota in quotas:
            if not quota.members:
                del self.quotas[quota.holder, quota.name, quota.path]

    def _join(self, holder: Holder, name: str, queue: Queue, limit: Limit) -> Quota:
        quota = self.quotas.get((holder, name, queue.path))
        if quota is None:
            quota = Quota(holder, name, queue.path, self._eased)
            quota.max, quota.max_running = limit.max_resources, limit.max_applications
            self.quotas[holder, name, queue.path] = quota
        return quota
