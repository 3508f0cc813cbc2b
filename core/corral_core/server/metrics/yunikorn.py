"""The metrics that YuniKorn's boards know."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from corral_core.objects.journal import What
from corral_core.objects.queue import Queue
from corral_core.objects.states import State
from corral_core.server.metrics.families import Family, Labels, Scene, each, one
from corral_core.server.observer.tally import STEP_BOUNDS_S, Histogram
from corral_core.server.pace import values_now
from corral_core.server.queries.views import views_of

_SCHEDULER = "yunikorn_scheduler"
_RANGES = ("[0,10%]", *(f"({low}%,{low + 10}%]" for low in range(10, 100, 10)))
_LIVE = (State.NEW, State.ACCEPTED, State.RUNNING, State.RESUMING, State.FAILING, State.COMPLETING)
_ENDED = (State.COMPLETED, State.FAILED, State.REJECTED)
_UNOFFERED = 8  # Users can ask for any number of resources that no node has.


def families(scene: Scene) -> Iterator[Family]:
    yield from _counts(scene)
    yield from _latencies(scene)
    yield from _queues(scene)
    yield from _events(scene)


def _as_name(text: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_:]", "_", text)


def _counts(scene: Scene) -> Iterator[Family]:
    tally, survey = scene.engine.observer.tally, scene.survey
    attempts = {
        "allocated": tally.placed,
        "released": tally.released,
        "rejected": tally.seen[What.ASK_REJECTED],
        "error": tally.errors,
    }
    name = f"{_SCHEDULER}_container_allocation_attempt_total"
    yield Family("counter", name, "Allocations, by outcome.", ("state",), each(attempts))
    submitted = {
        "new": tally.seen[What.APP_ADDED] + tally.seen[What.APP_REJECTED],
        "accepted": tally.moves[State.ACCEPTED],
        "rejected": tally.seen[What.APP_REJECTED],
    }
    name = f"{_SCHEDULER}_application_submission_total"
    yield Family("counter", name, "Applications submitted.", ("result",), each(submitted))
    live: Counter[str] = Counter()
    for (_, state), count in survey.states.items():
        live[State.RUNNING if state == State.STARTING else state] += count
    states = {state.lower(): live[state] for state in _LIVE[2:]}
    states |= {state.lower(): tally.moves[state] for state in _ENDED[:2]}
    name = f"{_SCHEDULER}_application_total"
    yield Family("gauge", name, "Applications, by state.", ("state",), each(states))
    nodes = {
        "active": survey.nodes[True],
        "draining": survey.nodes[False],
        "failed": tally.seen[What.NODE_REJECTED],
        "decommissioned": tally.seen[What.NODE_REMOVED],
    }
    yield Family("gauge", f"{_SCHEDULER}_node", "Nodes, by state.", ("state",), each(nodes))
    usage: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for resource, counts in survey.buckets.items():
        usage[_as_name(resource)].update(dict(zip(_RANGES, counts, strict=True)))
    for resource, ranges in usage.items():
        name = f"{_SCHEDULER}_{resource}_node_usage_total"
        yield Family("gauge", name, "Nodes, by the share in use.", ("range",), each(ranges))


def _latencies(scene: Scene) -> Iterator[Family]:
    tally = scene.engine.observer.tally
    shared = "A step's seconds, shared among the allocations that it made."
    for name, text, histogram in (
        ("scheduling_cycle", "The seconds of one step of the scheduler.", tally.steps),
        ("scheduling_latency", shared, tally.placements),
        ("trynode_latency", shared, tally.placements),
        ("trynode_evaluation", shared, tally.placements),
        ("trypreemption_latency", "The seconds of a step that evicted work.", tally.preemptions),
    ):
        yield Family("histogram", f"{_SCHEDULER}_{name}_milliseconds", text, (), one(histogram))
    name = f"{_SCHEDULER}_node_sorting_latency_milliseconds"
    never = [((level,), Histogram(STEP_BOUNDS_S)) for level in ("app", "queue")]
    yield Family("histogram", name, "Empty, as nothing is ever sorted.", ("level",), never)


def _queues(scene: Scene) -> Iterator[Family]:
    tallies, states = dict(scene.engine.observer.tally.queues), scene.survey.states
    queues: dict[str, list[Queue]] = {}
    for view in views_of(scene.engine):
        for queue in values_now(view.partition.queues.by_path):
            queues.setdefault(queue.path, []).append(queue)

    def ended(path: str) -> Iterator[tuple[Labels, int]]:
        counts = tallies[path].ended if path in tallies else {}
        return (((path, state.lower()), counts.get(state, 0)) for state in _ENDED)

    def applications(path: str) -> Iterator[tuple[Labels, int]]:
        for state in _LIVE:
            starting = states[path, State.STARTING] if state is State.RUNNING else 0
            yield (path, state.lower()), states[path, state] + starting
        yield from ended(path)

    leaves = [path for path, same in queues.items() if same[0].config.leaf or path in tallies]
    labels: Labels = ("queue", "state")
    rows = (row for path in leaves for row in applications(path))
    yield Family("gauge", "yunikorn_queue_app", "A queue's own applications.", labels, rows)
    rows = (row for path in dict.fromkeys([*leaves, *tallies]) for row in ended(path))
    yield Family("counter", "yunikorn_queue_app_total", "Those that have ended.", labels, rows)
    rows = (row for same in queues.values() for row in _resources(same))
    labels = ("queue", "resource", "state")
    yield Family("gauge", "yunikorn_queue_resource", "A queue's amounts.", labels, rows)
    by_name: dict[str, list[str]] = {}
    for path in leaves:
        by_name.setdefault(_as_name(path), []).append(path)
    for name, paths in by_name.items():
        known = [tallies[path] for path in paths if path in tallies]
        counts = {
            "allocated": sum(tally.allocated for tally in known),
            "released": sum(tally.released for tally in known),
        }
        name, text = f"yunikorn_{name}_queue_container", "The allocations of one queue."
        yield Family("bare counter", name, text, ("state",), each(counts))


def _resources(queues: list[Queue]) -> Iterator[tuple[Labels, int]]:
    """Of the queues that have one path."""
    sums: Counter[Labels] = Counter()
    for queue in queues:
        quota, pending, path = queue.quota, queue.pending(), queue.path
        offered = {*queue.chain[-1].quota.max, *quota.max, *queue.config.guaranteed}
        others = sorted((pending.keys() | quota.used.keys()) - offered)[:_UNOFFERED]
        for state, amounts in (("guaranteed", queue.config.guaranteed), ("max", quota.max)):
            sums.update({(path, name, state): amount for name, amount in amounts.items()})
        for name in (*sorted(offered), *others):
            sums[path, name, "allocated"] += quota.used.get(name, 0)
            sums[path, name, "pending"] += pending.get(name, 0)
            sums[path, name, "preempting"] += quota.leaving.get(name, 0)
        if quota.max_running:
            sums[path, "apps", "maxRunningApps"] += quota.max_running
    return iter(sums.items())


def _events(scene: Scene) -> Iterator[Family]:
    """There is no channel that an event could fail to enter."""
    ring = scene.engine.observer.events
    for name, text, count in (
        ("created", "Events made.", ring.end + ring.untracked),
        ("channeled", "Events put in the ring.", ring.end),
        ("not_channeled", "Events made while tracking was off.", ring.untracked),
        ("processed", "Events put in the ring.", ring.end),
        ("stored", "Events put in the ring.", ring.end),
        ("not_stored", "Events made while tracking was off.", ring.untracked),
        ("collected", "Events given to readers.", ring.read_count),
    ):
        yield Family("gauge", f"yunikorn_event_total_{name}", text, (), one(count))
