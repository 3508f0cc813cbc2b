"""The routes under /ws/v1/partition/{partition}."""

from bisect import bisect_right
from collections.abc import Awaitable, Callable, Iterator, Mapping
from functools import partial

from aiohttp import web

from corral_core.config.model import WILDCARD
from corral_core.config.values import valid_group, valid_queue_name, valid_user
from corral_core.intake.checks import quote
from corral_core.objects.application import Application
from corral_core.objects.history import Finished
from corral_core.objects.partition import Partition
from corral_core.objects.queue import Queue
from corral_core.objects.states import State
from corral_core.server.engine import Engine
from corral_core.server.http.replies import HttpError, number
from corral_core.server.http.streaming import Nested, stream_json
from corral_core.server.http.yunikorn import queues, work
from corral_core.server.pace import Pace, Steps
from corral_core.server.queries.views import View, views_of

_ENDED = {"rejected": (State.REJECTED,), "completed": (State.COMPLETED, State.FAILED)}
_STATUSES = {
    **{state.lower(): (state,) for state in (State.NEW, State.ACCEPTED, State.STARTING)},
    "running": (State.STARTING, State.RUNNING),
    **{state.lower(): (state,) for state in (State.COMPLETING, State.FAILING, State.RESUMING)},
}
_APPS_PER_VIEW = 2000  # A view keeps every reason that it has given.


class _Question:
    """One request, about one partition. A method gives the value of the reply."""

    def __init__(self, engine: Engine, request: web.Request) -> None:
        views = views_of(engine, request.query.get("rm", ""), request.match_info["partition"])
        if not views:
            raise HttpError(404, "Partition not found")
        self.headers: dict[str, str] = {}
        self._engine = engine
        self._request = request
        self._path = request.match_info
        self._view = next((view for view in views if view.rm_id in engine.sessions), views[0])
        self._partition = self._view.partition

    async def rules(self) -> object:
        return queues.rule_objects(self._partition)

    async def tree(self) -> object:
        return queues.queue_object(self._partition, self._partition.queues.root, subtree=True)

    async def queue(self) -> object:
        subtree = "subtree" in self._request.query
        return queues.queue_object(self._partition, self._queue(), subtree=subtree)

    async def nodes(self) -> object:
        return node_objects(self._partition, self._page(list(self._partition.nodes.by_id)))

    async def node(self) -> object:
        if node := self._partition.nodes.by_id.get(self._path["id"]):
            return work.node_object(self._partition, node)
        raise HttpError(404, "Node not found")

    async def application(self) -> object:
        apps = self._queue().apps if "queue" in self._path else self._partition.apps
        if app := apps.get(self._path["id"]):
            return work.application_object(self._view, app, self._engine.clock())
        raise HttpError(404, "Application not found")

    async def applications(self) -> object:
        queue = self._queue() if "queue" in self._path else None
        state, status = self._path.get("state", "active"), self._request.query.get("status", "")
        apps: Mapping[str, Application | Finished] = self._partition.apps
        if not queue and state.lower() in _ENDED:
            apps, states = self._partition.history.records, _ENDED[state.lower()]
            ids = sorted(apps)
        elif state.lower() != "active":
            known = "active" if queue else "active, rejected or completed"
            raise HttpError(400, f"the state must be {known}, not {quote(state)}")
        elif status and status.lower() not in _STATUSES:
            raise HttpError(400, f"the status must be one of {', '.join(_STATUSES)}")
        else:
            ids, states = list(apps), _STATUSES.get(status.lower(), ())
        if queue or states:
            ids = await Pace(self._engine).finish(_chosen(apps, ids, queue, states))
        return application_objects(self._view, apps, self._page(ids), self._engine.clock())

    async def holders(self, *, group: bool) -> object:
        found = await Pace(self._engine).finish(queues.holders(self._partition, groups=group))
        return (
            piece
            for name in self._page(sorted(found))
            for piece in queues.holder_objects(self._partition, name, found[name], group=group)
        )

    async def holder(self, *, group: bool) -> object:
        name, noun = self._path["name"], "group" if group else "user"
        pace = Pace(self._engine)
        found = await pace.finish(queues.holders(self._partition, groups=group))
        if name not in found:
            if (valid_group(name) or name == WILDCARD) if group else valid_user(name):
                raise HttpError(404, f"{noun.title()} not found")
            raise HttpError(400, f"Invalid {noun} name")
        for piece in queues.holder_objects(self._partition, name, found[name], group=group):
            if piece:
                break
            await pace.breathe()
        return piece

    def _queue(self) -> Queue:
        path = self._path["queue"]
        if not all(map(valid_queue_name, path.split("."))):
            raise HttpError(400, f"{quote(path)} is not a queue's path")
        if queue := self._partition.queues.by_path.get(path.lower()):
            return queue
        raise HttpError(404, "Queue not found")

    def _page(self, names: list[str]) -> list[str]:
        """Of names that are sorted. If more are left, a header has the link to them."""
        request = self._request
        start = bisect_right(names, request.query.get("after", ""))
        end = start + number(request, "limit", len(names), least=1)
        if end < len(names):
            link = request.rel_url.update_query(after=names[end - 1])
            self.headers["Link"] = f'<{link}>; rel="next"'
        return names[start:end]


def _chosen(
    apps: Mapping[str, Application | Finished],
    ids: list[str],
    queue: Queue | None,
    states: tuple[State, ...],
) -> Steps[list[str]]:
    found = []
    for id in ids:
        app = apps.get(id)
        if app and (not queue or app.queue is queue) and (not states or app.state in states):
            found.append(id)
        yield
    return found


def node_objects(partition: Partition, ids: list[str]) -> Iterator[Nested | None]:
    for node in map(partition.nodes.by_id.get, ids):
        yield work.node_object(partition, node) if node else None


def application_objects(
    view: View, apps: Mapping[str, Application | Finished], ids: list[str], now_ns: int
) -> Iterator[Nested | None]:
    for index, app in enumerate(map(apps.get, ids), 1):
        view = view if index % _APPS_PER_VIEW else view.now()
        yield work.application_object(view, app, now_ns) if app else None


def routes(engine: Engine) -> list[web.RouteDef]:
    def route(path: str, answer: Callable[[_Question], Awaitable[object]]) -> web.RouteDef:
        async def handle(request: web.Request) -> web.StreamResponse:
            question = _Question(engine, request)
            return await stream_json(engine, request, await answer(question), question.headers)

        # The default pattern would refuse a name with braces in it.
        return web.get(f"/ws/v1/partition/{{partition}}{path}".replace("}", ":[^/]+}"), handle)

    return [
        route("/placementrules", _Question.rules),
        route("/queues", _Question.tree),
        route("/queue/{queue}", _Question.queue),
        route("/queue/{queue}/applications", _Question.applications),
        route("/queue/{queue}/applications/{state}", _Question.applications),
        route("/queue/{queue}/application/{id}", _Question.application),
        route("/applications/{state}", _Question.applications),
        route("/application/{id}", _Question.application),
        route("/nodes", _Question.nodes),
        route("/node/{id}", _Question.node),
        route("/usage/users", partial(_Question.holders, group=False)),
        route("/usage/user/{name}", partial(_Question.holder, group=False)),
        route("/usage/groups", partial(_Question.holders, group=True)),
        route("/usage/group/{name}", partial(_Question.holder, group=True)),
    ]
