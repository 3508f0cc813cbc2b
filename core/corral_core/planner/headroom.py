"""How many waiting asks quota would admit, were there nodes for all of them."""

from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.partition import Partition
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Shape, Totals, add
from corral_core.objects.states import State
from corral_core.planner.choices import choices, in_gang
from corral_core.planner.reasons import no_slot, over_max
from corral_core.planner.refusals import Reason


class Headroom:
    """Quota is used up ask by ask, so that an autoscaler buys nothing that quota forbids."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._gangs: dict[Application, tuple[dict[Ask, int], Reason | None]] = {}
        self._root = partition.queues.root
        self._used: dict[Quota, Totals] = {}
        self._starting: dict[Quota, set[Application]] = {}

    def admit(self, app: Application, ask: Ask) -> Reason | None:
        """A gang's members are admitted together, and its extras only after those."""
        if not in_gang(app, ask):
            return self._take(app, ask.shape, ask.remaining)
        if app not in self._gangs:
            options = choices(self._partition, app)
            fitting = (members for members in options if not self._take(app, members.total))
            members = next(fitting, None)
            reason = None if members else self._take(app, options[0].total)
            self._gangs[app] = dict(members.picks) if members else {}, reason
        picks, reason = self._gangs[app]
        return reason if reason or ask in picks else self._take(app, ask.shape, ask.remaining)

    def _take(self, app: Application, shape: Shape, count: int = 1) -> Reason | None:
        """Counts so many of the shape as placed, or says which limit earlier asks have filled.

        They are admitted if one would be.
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
            reason = over_max(quota, shape, projected=used)
            if reason.shortfalls:
                return reason
        add(totals, shape.need, count)
        for quota in gated if app.state is State.ACCEPTED else ():
            self._starting[quota].add(app)
        return None
