"""The corral_ metrics. Labels are queues, resources and fixed words, and never a job's."""

from collections import Counter
from collections.abc import Iterator

from corral_core.config.model import SECOND_NS
from corral_core.messages import BrakeKind
from corral_core.server.brake_service import set_aside
from corral_core.server.inspection.health import Check
from corral_core.server.metrics.families import Family, Labels, Scene, each, one
from corral_core.server.queries.views import views_of

_CAUSES = ("preemption", "queue_max", "gang_short", "placeholder_timeout", "node_removed")
_PLACE = ("rm", "partition")


def families(scene: Scene) -> Iterator[Family]:
    for part in (_waiting, _losses, _room, _flow, _prices, _brakes, _condition):
        yield from part(scene)


def _waiting(scene: Scene) -> Iterator[Family]:
    survey, now_ns = scene.survey, scene.engine.clock()
    queues = list(scene.engine.observer.tally.queues.items())
    waits = (((path,), queue.waits) for path, queue in queues)
    text = "From an ask's creation to its allocation."
    yield Family("histogram", "corral_wait_seconds", text, ("queue",), waits)
    for name, counts in (("applications", survey.waiting_apps), ("asks", survey.waiting_asks)):
        rows = (((path, kind.lower()), count) for (path, kind), count in counts.items())
        text = f"Waiting {name}, by the reason of the application's first ask."
        yield Family("gauge", f"corral_pending_{name}", text, ("queue", "reason"), rows)
    ages = (((path,), max(0, now_ns - at) / SECOND_NS) for path, at in survey.oldest_ns.items())
    text = "The age of the oldest ask that is first in its application."
    yield Family("gauge", "corral_longest_wait_seconds", text, ("queue",), ages)


def _losses(scene: Scene) -> Iterator[Family]:
    # A series that is there from the start shows its first increase.
    queues = list(scene.engine.observer.tally.queues.items())
    rows: Iterator[tuple[Labels, float]] = (
        ((path, cause), queue.evictions.get(cause, 0))
        for path, queue in queues
        for cause in _CAUSES
    )
    text = "Allocations that were told to stop, or lost their node."
    yield Family("counter", "corral_evictions_total", text, ("queue", "cause"), rows)
    nothing = dict.fromkeys(scene.survey.buckets, 0.0)
    rows = (
        ((path, name), n) for path, queue in queues for name, n in (nothing | queue.lost).items()
    )
    text = "Amounts times the seconds that evicted work had run since its last checkpoint."
    name = "corral_lost_work_resource_seconds_total"
    yield Family("counter", name, text, ("queue", "resource"), rows)


def _room(scene: Scene) -> Iterator[Family]:
    survey = scene.survey
    free = {name: survey.free[name] for name in survey.buckets}
    text = "What is unused on schedulable nodes."
    yield Family("gauge", "corral_free_resource", text, ("resource",), each(free))
    shares = [((name,), survey.scattered[name] / (n or 1)) for name, n in free.items()]
    text = "The share of that which is on nodes where some is in use."
    yield Family("gauge", "corral_fragmentation_ratio", text, ("resource",), shares)
    yield Family("gauge", "corral_held_nodes", "Nodes with a hold.", (), one(survey.held_nodes))


def _flow(scene: Scene) -> Iterator[Family]:
    found = [
        ((view.rm_id, view.partition.name), view.partition.flow.counts)
        for view in views_of(scene.engine)
        if view.partition.flow
    ]
    rows: list[tuple[Labels, float]] = [(place, counts.rounds) for place, counts in found]
    yield Family("counter", "corral_flow_rounds_total", "Flow rounds.", _PLACE, rows)
    for name, text, label, values in (
        ("fallbacks", "Rounds whose plan was not used.", "cause", ("late", "failed", "stale")),
        ("tasks", "Tasks in flow rounds.", "stage", ("offered", "planned", "placed")),
    ):
        rows = [((*place, v), getattr(counts, v)) for place, counts in found for v in values]
        yield Family("counter", f"corral_flow_{name}_total", text, (*_PLACE, label), rows)


def _prices(scene: Scene) -> Iterator[Family]:
    markets = [((info.rm_id, info.partition), info) for info in scene.prices.markets]
    rows: list[tuple[Labels, float]] = [(at, m.spot_price) for at, m in markets if m.enabled]
    yield Family("gauge", "corral_spot_price", "The bid at the market's cutoff.", _PLACE, rows)
    rows = [((*at, each.queue), each.charge) for at, info in markets for each in info.charges]
    text = "A queue's billable units times its price."
    yield Family("gauge", "corral_market_charge", text, (*_PLACE, "queue"), rows)
    shapes = [((*at, shape.name), shape) for at, info in markets for shape in info.shapes]
    rows = [(labels, shape.price) for labels, shape in shapes if shape.schedulable]
    text = "The bid to exceed for a configured shape to start now."
    yield Family("gauge", "corral_indicative_price", text, (*_PLACE, "shape"), rows)
    rows = [(labels, shape.schedulable) for labels, shape in shapes]
    text = "Whether it could start at any price."
    yield Family("gauge", "corral_indicative_schedulable", text, (*_PLACE, "shape"), rows)


def _brakes(scene: Scene) -> Iterator[Family]:
    counts = Counter({kind.name.lower(): 0 for kind in BrakeKind})
    for tenant in scene.engine.scheduler.tenants.values():
        counts.update(brake.kind.name.lower() for brake in (*tenant.brakes, *set_aside(tenant)))
    text = "Brakes that are on. Those of kind fault are applications that are set aside."
    yield Family("gauge", "corral_brakes", text, ("kind",), each(counts))
    text, faults = "Exceptions in planning.", scene.engine.faults
    yield Family("counter", "corral_planning_faults_total", text, (), one(faults))


def _condition(scene: Scene) -> Iterator[Family]:
    faults = {check.name.lower(): scene.health.faults[check] for check in Check}
    text = "What each health check has found wrong."
    yield Family("gauge", "corral_health_faults", text, ("check",), each(faults))
    engine, states = scene.engine, Counter({"scheduling": 0, "replaying": 0, "disconnected": 0})
    for rm_id, tenant in engine.scheduler.tenants.items():
        present = "scheduling" if tenant.synced else "replaying"
        states[present if rm_id in engine.sessions else "disconnected"] += 1
    text = "Resource managers that have registered."
    yield Family("gauge", "corral_resource_managers", text, ("state",), each(states))
    text = "1 if the core was told to record, and no longer can."
    yield Family("gauge", "corral_recording_stopped", text, (), one(engine.recording_stopped()))
