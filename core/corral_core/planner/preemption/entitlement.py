"""Whether waiting work may preempt, and how far it may reach. No node is looked at."""

from collections.abc import Collection, Iterable, Mapping

from corral_core.config.model import PreemptionPolicy
from corral_core.objects.application import Application
from corral_core.objects.hold import Hold
from corral_core.objects.queue import Queue
from corral_core.objects.quota import Quota
from corral_core.objects.resource import Totals, lacking
from corral_core.planner import fit
from corral_core.planner.members import Members
from corral_core.planner.room.clearing import evictors_right

Freed = Mapping[Quota, Totals]  # What the victims so far use.


class Entitlement:
    """To its required node, to its queue's guarantee, or by its priority."""

    def __init__(self, app: Application, members: Members, own: Hold | None, now_ns: int) -> None:
        self.app = app
        self.members = members
        self.right = evictors_right(now_ns, app.queue, members, own)
        self.anywhere = members.tied  # Its victims may be in any queue.
        self.entitled: Queue | None = None  # The queue whose guarantee it is getting.
        self.fence = app.queue  # It reaches no further than this.
        self._need = dict(members.total.need)
        self._beside: dict[Quota, Totals] = {}
        self.denial = self._establish()  # Why it may not preempt at all.

    def short_of(self, quotas: Iterable[Quota], freed: Freed) -> tuple[Quota, Totals] | None:
        """The first that would refuse it once the victims had left, and by how much."""
        for quota in quotas:
            if not quota.max:
                continue
            if quota not in self._beside:
                self._beside[quota] = fit.expected_change(quota, self.right)
            beside, gone = self._beside[quota], freed.get(quota, {})
            room = {
                name: most - quota.used.get(name, 0) - beside.get(name, 0) + gone.get(name, 0)
                for name, most in quota.max.items()
            }
            if short := lacking([p for p in self._need.items() if p[0] in room], room):
                return quota, dict(short)
        return None

    def keeps_to_guarantees(self, freed: Freed) -> bool:
        """For each type, the nearest guarantee is the one that counts."""
        types = set(self._need)
        for queue in self.app.queue.chain:
            if not self._within(queue, types, freed):
                return False
            types -= queue.config.guaranteed.keys()
        return True

    def _establish(self) -> str:
        app, leaf, types = self.app, self.app.queue, self._need.keys()
        if self.anywhere:
            self.right.required = True
            return "a limit is in the way" if self.short_of(app.quotas[:-1], {}) else ""
        nearest = next((q for q in leaf.chain if not types.isdisjoint(q.config.guaranteed)), None)
        within = nearest and self._within(nearest, types, {})
        if within and not self.short_of(app.allowances, {}):
            self.entitled = nearest
        elif not leaf.settings.priority_preemption:
            if within:
                return "a user's or group's limit is in the way"
            return f"it does not fit in a guarantee of {leaf.path}"
        self.fence = next(
            queue
            for queue in leaf.chain
            if not queue.parent
            or queue.settings.preemption_policy is PreemptionPolicy.FENCE
            or self.short_of((queue.quota,), {})
        )
        self.right.preemptor = self._outranks
        self._beside.clear()
        return ""

    def _within(self, queue: Queue, types: Collection[str], freed: Freed) -> bool:
        """Whether it fits in the queue's guarantee for these types."""
        quota, gone = queue.quota, freed.get(queue.quota, {})
        held = fit.held_against(quota, self.right) if quota.held else {}
        for name, guaranteed in queue.config.guaranteed.items():
            if name in types:
                staying = quota.used.get(name, 0) - quota.leaving.get(name, 0) - gone.get(name, 0)
                if staying + held.get(name, 0) + self._need[name] > guaranteed:
                    return False
        return True

    def _outranks(self, hold: Hold) -> bool:
        """Whether it may take room that is held for this blocked job."""
        ours, theirs = self.app.queue.chain, hold.app.queue.chain
        if self.entitled and self.entitled not in theirs:
            return True
        return hold.priority < self.members.priority and not any(
            queue.settings.priority_fence for queue in ours if queue not in theirs
        )
