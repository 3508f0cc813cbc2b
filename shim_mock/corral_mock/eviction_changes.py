"""How a script answers the releases that the core begins, and limits them."""

from corral_mock.conversation import Conversation
from corral_proto import pb, si


class EvictionChanges(Conversation):
    def confirm(self, application: str = "", key: str = "") -> None:
        """Reports that leaving work has gone: one key's, one application's, or all of it."""
        leaving = self._record.leaving
        for name in [(application, key)] if key else leaving.names(application):
            while departure := leaving.take_oldest(name):
                echo = si.AllocationRelease(
                    partitionName=departure.spec.partition,
                    applicationID=name[0],
                    allocationKey=name[1],
                    terminationType=si.TerminationType.Value(departure.release.cause),
                )
                self._buffer(pb.Change(release=echo))

    def refuse_eviction(self, application: str, key: str) -> None:
        """Lets a victim run on. Raises ValueError if it is none, or its key is in use again."""
        record, name = self._record, (application, key)
        departure = record.leaving.oldest(name)
        if not (departure and departure.preempted):
            raise ValueError(f"{key!r} of {application!r} is not being evicted")
        if record.version(name):
            raise ValueError(f"{key!r} of {application!r} has been asked for again")
        record.leaving.take_oldest(name, ended=False)
        record.put_allocation(name, departure.node, departure.spec)
        record.review_gang(application, self._clock())
        refusal = pb.EvictionRefused(
            partition=self._partition(application), application_id=application, allocation_key=key
        )
        self._buffer(pb.Change(eviction_refused=refusal))

    def set_budget(self, budget_id: int, allowed: int | None, *, partition: str = "") -> None:
        """Sets how many more evictions a disruption budget allows. None removes the budget."""
        budget = pb.DisruptionBudget(
            partition=partition, id=budget_id, allowed=allowed or 0, drop=allowed is None
        )
        self._buffer(pb.Change(budget=budget))
        if allowed is None:
            self._record.budgets.pop(budget_id, None)
        else:
            self._record.budgets[budget_id] = budget
