"""corral.v1.Query: paged lists, why, prices and flow."""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import Message
from grpc import StatusCode
from grpc.aio import ServicerContext

from corral_core.intake.checks import InvalidInputError, quote
from corral_core.objects.application import Application
from corral_core.objects.history import Finished
from corral_core.objects.partition import Partition
from corral_core.objects.states import State
from corral_core.server import long_questions
from corral_core.server.brake_service import state_of
from corral_core.server.calls import abort
from corral_core.server.charges import catch_up, usage
from corral_core.server.engine import Engine, StreamError
from corral_core.server.pace import Pace, values_now
from corral_core.server.queries.flow_views import dimacs, flow_info
from corral_core.server.queries.previews import preview
from corral_core.server.queries.pricing import answer, are_large, markets
from corral_core.server.queries.remedies import add_remedies
from corral_core.server.queries.views import View, views_of
from corral_core.server.streams.ordered_stream import OrderedStream
from corral_proto import brakes, charges, flow, pricing, query, whatif
from corral_proto.corral.v1.query_pb2_grpc import QueryServicer

M = TypeVar("M", bound=Message)
Context = ServicerContext[Any, Any]

_PAGE_SIZE = 1000
_PAGE_BYTES = 2**20
_PAGE_SECONDS = 0.02  # Scheduling waits while a page is built.
_APPS_AT_ONCE = 1000
_MAX_OWNERS = 100  # Many applications may use one ask key.
_STATES = {state.lower(): state for state in State}
_ENDED = (State.COMPLETED, State.FAILED, State.REJECTED)


class QueryService(QueryServicer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def ListQueues(self, request: query.ListRequest, context: Context) -> query.QueueList:
        def rows(view: View, after: str) -> Iterator[tuple[str, query.QueueInfo]]:
            queues = view.partition.queues.by_path
            for path in queues.irange(after, inclusive=(False, True)):
                yield path, view.queue(queues[path])

        page, token = await self._page(request, rows, context)
        return query.QueueList(queues=page, next_page_token=token)

    async def ListNodes(self, request: query.ListRequest, context: Context) -> query.NodeList:
        def rows(view: View, after: str) -> Iterator[tuple[str, query.NodeInfo]]:
            nodes = view.partition.nodes.by_id
            for id in nodes.irange(after, inclusive=(False, True)):
                yield id, view.node(nodes[id])

        page, token = await self._page(request, rows, context)
        return query.NodeList(nodes=page, next_page_token=token)

    async def ListApplications(
        self, request: query.ListApplicationsRequest, context: Context
    ) -> query.ApplicationList:
        state, subtree = _STATES.get(request.state.lower()), request.queue.lower()
        if request.state and not state:
            text = f"{quote(request.state)} is not a state; the states are {', '.join(State)}"
            await abort(context, StreamError(StatusCode.INVALID_ARGUMENT, text))

        def rows(view: View, after: str) -> Iterator[tuple[str, query.ApplicationInfo | None]]:
            for app in _applications(view, after, ended=state in _ENDED):
                path = app.queue if isinstance(app, Finished) else app.queue.path
                inside = not subtree or f"{path}.".startswith(f"{subtree}.")
                wanted = inside and state in (None, app.state)
                yield app.id, view.application(app) if wanted else None

        page, token = await self._page(request.list, rows, context)
        return query.ApplicationList(applications=page, next_page_token=token)

    async def Why(self, request: query.WhyRequest, context: Context) -> query.WhyResponse:
        name, views = request.name, self._views(request.rm_id, request.partition)
        found = [
            view.explanation(app)
            for view in views
            if (app := view.partition.apps.get(name) or view.partition.history.records.get(name))
        ]
        if not found:
            found = await self._explain_work(name, request)
            found += islice(self._explain_withheld(name, request.rm_id), _MAX_OWNERS)
        if not found:
            text = f"no application, ask or allocation is named {quote(name)}"
            await abort(context, StreamError(StatusCode.NOT_FOUND, text))
        if request.remedies:
            await add_remedies(self._engine.copies, found, name)
        return query.WhyResponse(explanations=found)

    async def Preview(
        self, request: whatif.PreviewRequest, context: Context
    ) -> whatif.PreviewResponse:
        try:
            return await preview(self._engine.copies, request)
        except StreamError as error:
            await abort(context, error)

    async def Quote(self, request: pricing.QuoteRequest, context: Context) -> pricing.QuoteResponse:
        def work() -> pricing.QuoteResponse:
            view, app = self._quoted(request)
            return answer(view, request, app, self._now_ns())

        try:
            if bool(request.members) == bool(request.application):
                raise InvalidInputError("give either members or an application")
            return await long_questions.ask(self._engine.copies, work, pricing.QuoteResponse)
        except InvalidInputError as error:
            await abort(context, StreamError(StatusCode.INVALID_ARGUMENT, str(error)))
        except StreamError as error:
            await abort(context, error)

    async def Market(
        self, request: pricing.MarketRequest, context: Context
    ) -> pricing.MarketResponse:
        views = partial(self._views, request.rm_id, request.partition)
        try:
            return await long_questions.ask(
                self._engine.copies,
                lambda: markets(views(), self._now_ns()),
                pricing.MarketResponse,
                long=are_large(views()),
            )
        except StreamError as error:
            await abort(context, error)

    async def Flow(self, request: flow.FlowRequest, context: Context) -> flow.FlowResponse:
        views = self._views(request.rm_id, request.partition)
        found = [flow_info(view, each) for view in views if (each := view.partition.flow)]
        return flow.FlowResponse(partitions=found)

    async def FlowGraph(
        self, request: flow.FlowRequest, context: Context
    ) -> AsyncIterator[flow.DimacsLines]:
        flows = [view.partition.flow for view in self._views(request.rm_id, request.partition)]
        graphs = [each.last for each in flows if each and each.last]
        if not graphs:
            text = "no flow round has been run there; is corral.flow on?"
            await abort(context, StreamError(StatusCode.NOT_FOUND, text))
        if len(graphs) > 1:
            text = "several partitions have a graph; name a resource manager and a partition"
            await abort(context, StreamError(StatusCode.INVALID_ARGUMENT, text))
        for text in dimacs(graphs[0]):
            yield flow.DimacsLines(text=text)

    async def Usage(self, request: charges.UsageRequest, context: Context) -> charges.UsageResponse:
        def partitions() -> list[Partition]:
            return [view.partition for view in self._views(request.rm_id, request.partition)]

        await catch_up(partitions())
        try:
            return await usage(partitions(), request, self._now_ns())
        except InvalidInputError as error:
            await abort(context, StreamError(StatusCode.INVALID_ARGUMENT, str(error)))

    async def ListBrakes(
        self, request: brakes.ListBrakesRequest, context: Context
    ) -> brakes.ListBrakesResponse:
        names = [id for id in sorted(self._engine.scheduler.tenants) if request.rm_id in ("", id)]
        return brakes.ListBrakesResponse(states=[state_of(self._engine, id) for id in names])

    def _now_ns(self) -> int:
        """A partition's own time stands still while it is idle."""
        return max(self._engine.clock(), self._engine.scheduler.now_ns)

    def _quoted(self, request: pricing.QuoteRequest) -> tuple[View, Application | None]:
        views, name = self._views(request.rm_id, request.partition), request.application
        found: list[tuple[View, Application | None]]
        if name:
            found = [(view, app) for view in views if (app := view.partition.apps.get(name))]
            found = found or [
                (view, app)
                for view in views
                for app in view.partition.apps.values()
                if app.waiting and any(_keys_named(app, name))
            ]
            missing = f"no application or waiting ask is named {quote(name)}"
        else:
            usual = [view for view in views if view.partition.name == "default"]
            found = [(view, None) for view in usual or views]
            missing = "no resource manager has registered"
            if self._engine.scheduler.tenants:
                missing = "there is no such resource manager or partition"
        if not found:
            raise StreamError(StatusCode.NOT_FOUND, missing)
        if len(found) > 1:
            places = [
                f"{f'{quote(app.id)} in ' if app else ''}partition {quote(view.partition.name)} "
                f"of {quote(view.rm_id)}"
                for view, app in found[:5]
            ]
            raise InvalidInputError(f"say which is meant: {', or '.join(places)}")
        return found[0]

    async def _explain_work(self, name: str, request: query.WhyRequest) -> list[query.Explanation]:
        """There is no index of keys and names, which every ask would pay for, so this searches."""
        views, pace = self._views(request.rm_id, request.partition), Pace(self._engine)
        found: list[query.Explanation] = []
        for search in (_with_key, _with_name):
            for view in views:
                apps = values_now(view.partition.apps)
                for start in range(0, len(apps), _APPS_AT_ONCE):
                    for app in search(apps[start : start + _APPS_AT_ONCE], name):
                        for key in islice(_keys_named(app, name), _MAX_OWNERS - len(found)):
                            found.append(view.now().explanation(app, key))
                        await pace.breathe()
                    await pace.breathe()
            if found:
                break
        return sorted(found, key=_owner)

    def _explain_withheld(self, name: str, rm_id: str) -> Iterator[query.Explanation]:
        for session in self._engine.sessions.values():
            if isinstance(session, OrderedStream) and rm_id in ("", session.rm_id):
                for key, (called, why) in session.withheld.items():
                    if key == name or _goes_by(called, name):
                        reason = query.Reason(
                            kind=query.Reason.WITHHELD, message=why, subject=called
                        )
                        yield query.Explanation(
                            application=query.ApplicationInfo(rm_id=session.rm_id),
                            waiting=[query.WaitingAsks(ask_keys=[key], count=1, reason=reason)],
                        )

    def _views(self, rm_id: str, partition_name: str) -> list[View]:
        return views_of(self._engine, rm_id, partition_name)

    async def _page(
        self,
        request: query.ListRequest,
        rows: Callable[[View, str], Iterable[tuple[str, M | None]]],
        context: Context,
    ) -> tuple[list[M], str]:
        """`rows` gives the names after a name, each with its message unless it is filtered out."""
        try:
            last = msgspec.json.decode(
                request.page_token or '["","",""]', type=tuple[str, str, str]
            )
        except (msgspec.DecodeError, RecursionError):
            await abort(context, StreamError(StatusCode.INVALID_ARGUMENT, "bad page token"))
        size = min(request.page_size or _PAGE_SIZE, _PAGE_SIZE)
        deadline, room = time.monotonic() + _PAGE_SECONDS, _PAGE_BYTES
        page: list[M] = []
        for view in self._views(request.rm_id, request.partition):
            where = view.rm_id, view.partition.name
            if where < last[:2]:
                continue
            for name, row in rows(view, last[2] if where == last[:2] else ""):
                if row is not None:
                    page.append(row)
                    room -= row.ByteSize()
                if len(page) == size or room < 0 or time.monotonic() > deadline:
                    return page, msgspec.json.encode((*where, name)).decode()
        return page, ""


def _applications(view: View, after: str, *, ended: bool) -> Iterable[Application | Finished]:
    if ended:
        records = view.partition.history.records
        return (records[id] for id in sorted(records) if id > after)
    apps = view.partition.apps
    return (apps[id] for id in apps.irange(after, inclusive=(False, True)))


def _owner(found: query.Explanation) -> tuple[str, str, str]:
    return found.application.rm_id, found.application.partition, found.application.application_id


def _with_key(apps: list[Application], name: str) -> list[Application]:
    return [app for app in apps if name in app.asks or name in app.allocations]


def _with_name(apps: list[Application], name: str) -> Iterable[Application]:
    """And perhaps a few more."""
    return {
        app: None
        for app in apps
        for work in (app.asks, app.allocations)
        if work
        for item in work.values()
        if (called := item.traits.name) and called.endswith(name)
    }


def _keys_named(app: Application, name: str) -> Iterator[str]:
    if name in app.asks or name in app.allocations:
        yield name
        return
    for work in (app.asks.values(), app.allocations.values()):
        for item in work:
            if item.traits.name and _goes_by(item.traits.name, name):
                yield item.key


def _goes_by(called: str, name: str) -> bool:
    return called.endswith(name) and name in (called, called.rpartition("/")[2])
