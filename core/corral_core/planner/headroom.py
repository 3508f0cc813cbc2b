"""How many waiting asks quota would admit, were there nodes for all of them."""

from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Totals, add
from corral_core.objects.states import State
from corral_core.planner.reasons import Reason, no_slot, over_max


class Headroom:
    """Quota is used up ask by ask, so that an autoscaler buys nothing that quota forbids."""

    def __init__(self, partition: Partition) -> None:
        self._root = partition.queues.root
        self._used: dict[Quota, Totals] = {}
        self._starting: dict[Quota, set[Application]] = {}

    def take(self, app: Application, ask: Ask) -> Reason | None:
        """Counts the ask as placed, or says which limit the ones before it have filled.

        An ask with a count is admitted if one more of it would be.
        """
        # Root's maximum is the nodes, which is just what may grow.
        limited = [quota for quota in app.quotas if quota.max and quota is not self._root.quota]
        gated = [quota for quota in app.quotas_to_start() if quota.max_running]
        for quota in gated if app.state is State.ACCEPTED else ():
            ahead = self._starting.setdefault(quota, set())
            if app not in ahead and quota.running + len(ahead) >= quota.max_running:
                return no_slot(quota, projected=True)
        totals = [self._used.setdefault(quota, dict(quota.used)) for quota in limited]
        for quota, used in zip(limited, totals, strict=True):
            reason = over_max(quota, ask.shape, projected=used)
            if reason.shortfalls:
                return reason
        add(totals, ask.shape.need, ask.remaining)
        for quota in gated if app.state is State.ACCEPTED else ():
            self._starting[quota].add(app)
        return None
