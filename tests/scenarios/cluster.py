"""Shorthand for scenarios: a mock resource manager on a real core, in virtual time."""

import json

from corral_core.server.query_service import QueryService
from corral_mock import Outcome, ResourceManager
from corral_proto import query
from tests.support.invariants import check

SECOND = 10**9
START_S = 1_700_000_000  # 2023-11-14 22:13:20 UTC


class Clock:
    def __init__(self):
        self.now_ns = START_S * SECOND

    def __call__(self):
        return self.now_ns


def size(amount):
    """Whole cores, a pair of cores and memory, or a mapping that is left as it is."""
    if isinstance(amount, int):
        return {"vcore": str(amount)}
    if isinstance(amount, tuple):
        pairs = zip(("vcore", "memory"), amount, strict=True)
        return {name: str(number) for name, number in pairs if number is not None}
    return amount


def q(name, *children, max=None, guaranteed=None, props=None, **keys):
    """One queue of a queues.yaml."""
    bounds = {"max": max, "guaranteed": guaranteed}
    resources = {name: size(bound) for name, bound in bounds.items() if bound is not None}
    parts = {"queues": list(children), "resources": resources, "properties": props}
    return {"name": name, **keys, **{key: part for key, part in parts.items() if part}}


def partition(*queues, root=None, name="default", **keys):
    """Open to all, and with the one leaf root.a unless queues are given."""
    top = q("root", *(queues or [q("a")]), **{"submitacl": "*", **(root or {})})
    return {"name": name, "queues": [top], **keys}


def partitions(*entries):
    return json.dumps({"partitions": entries})


def config(*queues, **keys):
    return partitions(partition(*queues, **keys))


class Cluster(ResourceManager):
    """Checks the core's invariants after every sync."""

    def __init__(self, core, clock, text):
        super().__init__(core.connect, config=text, clock=clock)
        self.clock = clock
        self.scheduler = core.engine.scheduler
        self._query = QueryService(core.engine)

    def app(self, name, queue="a", **options):
        self.add_application(name, queue=f"root.{queue}", **options)

    def job(self, name, amount=1, count=None, *, priority=0, on="", needs="", **options):
        """An application with one ask of its own name. With `on`, that already runs there."""
        self.app(name, **options)
        self.ask(name, name, size(amount), count, priority=priority, node=on, required_node=needs)

    async def sync(self):
        outcome = await super().sync()
        check(self.scheduler)
        return outcome

    async def reload(self, text):
        outcome = await self.reconfigure(text)
        assert outcome.rejected == []
        return outcome

    async def after(self, seconds):
        """Syncs, then lets time pass, stopping at every timer. Returns all that happened."""
        end_ns, whole = self.clock.now_ns + round(seconds * SECOND), Outcome()
        while True:
            outcome = await self.sync()
            for field in ("allocated", "recovered", "released", "rejected", "states"):
                getattr(whole, field).extend(getattr(outcome, field))
            if self.clock.now_ns == end_ns:
                return whole
            self.clock.now_ns = min(end_ns, outcome.next_timer_ns or end_ns)

    async def placed(self, within=0):
        """The keys that are placed now, or within so many seconds, in order."""
        return list(await self.placements(within))

    async def placements(self, within=0):
        outcome = await self.after(within)
        assert outcome.rejected == []
        return {allocation.key: allocation.node for allocation in outcome.allocated}

    async def queues(self):
        answer = await self._query.ListQueues(query.ListRequest(), None)
        return {queue.path: queue for queue in answer.queues}

    async def nodes(self):
        answer = await self._query.ListNodes(query.ListRequest(), None)
        return {node.node_id: node for node in answer.nodes}

    async def applications(self, state=""):
        request = query.ListApplicationsRequest(state=state)
        answer = await self._query.ListApplications(request, None)
        return {app.application_id: app for app in answer.applications}

    async def reserved(self, after=0):
        """The asks that each reserved node is kept for. Nothing may be placed meanwhile."""
        assert await self.placed(after) == []
        return {
            name: " ".join(sorted(held.ask_key for held in node.reservations))
            for name, node in (await self.nodes()).items()
            if node.reservations
        }

    async def why(self, name):
        answer = await self._query.Why(query.WhyRequest(name=name), None)
        return answer.explanations[0].waiting[0].reason


def rules(table):
    """For `pytest.mark.parametrize`: the rows of a table, each named by its rule."""
    return {"argvalues": list(table.values()), "ids": list(table)}
