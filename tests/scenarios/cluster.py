"""Shorthand for scenarios: a mock resource manager on a real core, in virtual time."""

import json

from corral_core.server.queries.query_service import QueryService
from corral_mock import Outcome, ResourceManager
from corral_proto import query
from tests.support.invariants import check

SECOND = 10**9
START_S = 1_700_000_000  # 2023-11-14 22:13:20 UTC
HOUR = 3600
APP_OPTIONS = {
    "queue", "user", "groups", "tags", "partition", "min_members", "min_resources", "role_minimums",
    "mend_timeout_s", "placeholder_ask", "placeholder_timeout_s", "hard",
}  # fmt: skip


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


def leaf(properties, **keys):
    """A config whose one leaf, root.a, has these properties."""
    return config(q("a", props=properties, **keys))


def slots(count, amount=1):
    """For `start`: the nodes n1, n2 and so on."""
    return {f"n{index + 1}": amount for index in range(count)}


class Cluster(ResourceManager):
    """Checks the core's invariants after every sync, unless it is too large for that."""

    checked = True

    def __init__(self, core, clock, text):
        super().__init__(core.connect, config=text, clock=clock)
        self.clock = clock
        self.scheduler = core.engine.scheduler
        self._query = QueryService(core.engine)

    def app(self, name, queue="a", **options):
        self.add_application(name, queue=f"root.{queue}", **options)

    def job(self, name, amount=1, count=None, *, on="", needs="", limit=None, **options):
        """An application with one ask of its own name. With `on`, that already runs there."""
        self.app(name, **{key: options.pop(key) for key in APP_OPTIONS & options.keys()})
        options |= {"node": on, "required_node": needs, "run_limit_s": limit}
        self.ask(name, name, size(amount), count, **options)

    def gang(self, name, amount, count, **options):
        self.job(name, amount, count, **{"min_members": count} | options)

    def running(self, name, nodes, amount=1, *, limit=None, **options):
        """An application that runs name1, name2 and so on, one on each of the nodes in a string."""
        self.app(name, **{key: options.pop(key) for key in APP_OPTIONS & options.keys()})
        for index, node in enumerate(nodes.split(), 1):
            self.ask(name, f"{name}{index}", size(amount), node=node, run_limit_s=limit, **options)

    @property
    def elapsed(self):
        return self.clock.now_ns / SECOND - START_S

    async def sync(self):
        outcome = await super().sync()
        if self.checked:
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

    async def evicted(self, within=0):
        """The keys that are told to stop now, or within so many seconds, sorted."""
        outcome = await self.after(within)
        assert outcome.rejected == []
        return sorted(each.key for each in outcome.released if each.cause != "STOPPED_BY_RM")

    async def queues(self):
        request = query.ListRequest()
        pages = await _pages(self._query.ListQueues, request, request)
        return {queue.path: queue for page in pages for queue in page.queues}

    async def nodes(self):
        request = query.ListRequest()
        pages = await _pages(self._query.ListNodes, request, request)
        return {node.node_id: node for page in pages for node in page.nodes}

    async def applications(self, state=""):
        request = query.ListApplicationsRequest(state=state)
        pages = await _pages(self._query.ListApplications, request, request.list)
        return {app.application_id: app for page in pages for app in page.applications}

    async def reserved(self, after=0):
        """The asks that each reserved node is kept for. Nothing may be placed meanwhile."""
        assert await self.placed(after) == []
        return {
            name: " ".join(sorted(held.ask_key for held in node.reservations))
            for name, node in (await self.nodes()).items()
            if node.reservations
        }

    async def holders(self, after=0):
        """The applications that each held node is kept for. Nothing may be placed meanwhile."""
        assert await self.placed(after) == []
        return {
            name: " ".join(sorted(held.application_id for held in node.reservations))
            for name, node in (await self.nodes()).items()
            if node.reservations
        }

    async def estimates(self):
        """When each waiting application should start, in seconds from START_S, or None."""
        return {
            name: app.estimated_start_ns / SECOND - START_S if app.estimated_start_ns else None
            for name, app in (await self.applications()).items()
            if app.waiting
        }

    async def kind(self, name):
        return query.Reason.Kind.Name((await self.why(name)).kind)

    async def why(self, name):
        answer = await self._query.Why(query.WhyRequest(name=name), None)
        return answer.explanations[0].waiting[0].reason


async def _pages(method, request, position):
    """A page ends after 20 ms, so on a busy machine even a short list can have several."""
    pages = [await method(request, None)]
    while pages[-1].next_page_token:
        position.page_token = pages[-1].next_page_token
        pages.append(await method(request, None))
    return pages


def rules(table):
    """For `pytest.mark.parametrize`: the rows of a table, each named by its rule."""
    return {"argvalues": list(table.values()), "ids": list(table)}
