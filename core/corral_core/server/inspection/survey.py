"""Going through all applications and nodes: who waits and why, and how the free room lies.

A refusal is worked out only when somebody looks, so the events about waiting begin here too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from corral_core.objects.application import Application
from corral_core.objects.journal import Note, What
from corral_core.objects.node import Node
from corral_core.planner.refusals import Kind
from corral_core.server.engine import Engine
from corral_core.server.pace import Steps, values_now
from corral_core.server.queries.views import View, first_ask, views_of

BUCKETS = 10
_APPS_PER_VIEW = 2000  # A view keeps every reason that it has given.
_WITHOUT_SLOT = {
    Kind.QUEUE_MAX_APPLICATIONS.name: (What.NO_QUEUE_SLOT, What.QUEUE_SLOT),
    Kind.USER_MAX_APPLICATIONS.name: (What.NO_USER_SLOT, What.USER_SLOT),
    Kind.GROUP_MAX_APPLICATIONS.name: (What.NO_USER_SLOT, What.USER_SLOT),
}


class Survey:
    """Queues of one path in several partitions are summed."""

    def __init__(self) -> None:
        self.states: Counter[tuple[str, str]] = Counter()  # By queue and state.
        # By queue, and the reason of the application's first ask.
        self.waiting_apps: Counter[tuple[str, str]] = Counter()
        self.waiting_asks: Counter[tuple[str, str]] = Counter()
        self.oldest_ns: dict[str, int] = {}  # By queue.
        self.nodes: Counter[bool] = Counter()  # By whether they are schedulable.
        self.held_nodes = 0
        # By resource.
        self.buckets: defaultdict[str, list[int]] = defaultdict(lambda: [0] * BUCKETS)
        self.free: Counter[str] = Counter()
        self.scattered: Counter[str] = Counter()  # Free, on nodes where some is in use.


class Surveyor:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._told: dict[tuple[str, str], dict[str, str]] = {}  # The kinds, by application.

    def survey(self) -> Steps[Survey]:
        found, told = Survey(), {}
        for view in views_of(self._engine):
            where = view.rm_id, view.partition.name
            told[where] = yield from self._applications(view, found, self._told.get(where, {}))
            for node in values_now(view.partition.nodes.by_id):
                _count_node(found, node)
                yield
        self._told = told
        return found

    def _applications(
        self, view: View, found: Survey, before: Mapping[str, str]
    ) -> Steps[dict[str, str]]:
        apps, told = view.partition.apps, {}
        for index, app in enumerate(values_now(apps), 1):
            yield
            view = view if index % _APPS_PER_VIEW else view.now()
            if apps.get(app.id) is not app:
                continue
            kind, was = self._count_application(view, found, app), before.get(app.id, "")
            if kind not in ("", Kind.IN_LINE.name, Kind.RESOURCE_MANAGER.name):
                told[app.id] = kind
            if told.get(app.id, "") != was:
                news = list(_news(view, app, was, told.get(app.id, "")))
                self._engine.observer.events.add(news, self._engine.clock())
        return told

    def _count_application(self, view: View, found: Survey, app: Application) -> str:
        """Returns the kind of its reason, if it waits."""
        path = app.queue.path
        found.states[path, app.state] += 1
        if not (app.waiting and (ask := first_ask(app))):
            return ""
        kind = view.reason(app, ask).kind_name
        found.waiting_apps[path, kind] += 1
        found.waiting_asks[path, kind] += app.waiting
        found.oldest_ns[path] = min(ask.created_ns, found.oldest_ns.get(path, ask.created_ns))
        return kind


def _news(view: View, app: Application, was: str, kind: str) -> Iterator[Note]:
    if was in _WITHOUT_SLOT:
        yield Note(_WITHOUT_SLOT[was][1], app.owner)
    if kind and (ask := first_ask(app)):
        text = view.message(view.reason(app, ask)).message
        if kind in _WITHOUT_SLOT:
            yield Note(_WITHOUT_SLOT[kind][0], app.owner, text=text)
        else:
            yield Note(What.WAITS, app.owner, None, ask.key, ask.shape.amounts, text=text)


def _count_node(found: Survey, node: Node) -> None:
    found.nodes[node.schedulable] += 1
    found.held_nodes += bool(node.holds)
    for name, bucket, free in usage_buckets(node):
        found.buckets[name][bucket] += 1
        if node.schedulable and free > 0:
            found.free[name] += free
            found.scattered[name] += free if free < node.capacity[name] else 0


def usage_buckets(node: Node) -> Iterator[tuple[str, int, int]]:
    """Each of its resources, the tenth that its use is in, and what is unused."""
    for name, whole in node.capacity.items():
        free = node.free.get(name, 0) + node.kept.get(name, 0)
        tenths = -(BUCKETS * (free - whole) // whole)  # Rounded up.
        yield name, min(max(tenths - 1, 0), BUCKETS - 1), free
