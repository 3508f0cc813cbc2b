"""A round: pick a batch, wait for the solver, and then take the turns that its answer names.

Whatever a round leaves takes its ordinary turn afterwards, so a poor answer, or none, costs only
the quality of the placement.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby

from corral_core.objects.ask import Gang, Run
from corral_core.objects.flow import Failure, Flow, Network
from corral_core.objects.node import Node
from corral_core.objects.nodes.columns import Column
from corral_core.objects.order.waiting import Line
from corral_core.objects.partition import Partition
from corral_core.objects.resource import Shape
from corral_core.planner import faults, gangs, singles, streak
from corral_core.planner.choices import choices, complete
from corral_core.planner.flow import batch
from corral_core.planner.flow.batch import Pick
from corral_core.planner.flow.graph import Graph
from corral_core.planner.flow.places import places
from corral_core.planner.trial import Trial

_REST = 10  # Deadlines without flow, after the solver has failed.
_RECENT_TASKS = 10_000
_RECENT_SHAPES = 128


@dataclass(slots=True)
class _Turns:
    entry: Run | Gang
    count: int
    planned: bool = False


@dataclass(slots=True)
class _Round:
    picks: list[Pick]
    graph: Graph
    solved: bool = False
    # In this order: the batch, those of it whose planned room had gone, and the standbys.
    stages: tuple[deque[_Turns], ...] = field(default_factory=lambda: (deque(), deque(), deque()))
    places: dict[Shape, Iterator[Node]] = field(default_factory=dict)


def is_waiting(flow: Flow) -> bool:
    return flow.round is not None and not flow.round.solved


def advance(partition: Partition, flow: Flow, line: Line | None, budget: int) -> int:
    """Returns the steps that it took. With none, the line is to take an ordinary turn."""
    if flow.round:
        return _commit(partition, flow, budget)
    if flow.passed and line is None:
        flow.passed.clear()
    if line is None or partition.now_ns < flow.rests_until_ns:
        return 0
    if (entry := line.next_entry()) is None:
        return 1
    if entry in flow.passed or not batch.can_lead(partition, entry):
        return 0
    return _begin(partition, flow)


def _begin(partition: Partition, flow: Flow) -> int:
    picks = batch.pick(partition, flow.passed)
    graph = Graph(partition, picks)
    flow.round = _Round(picks, graph)
    flow.unsent = flow.last = graph.network
    flow.counts.rounds += 1
    flow.counts.offered += sum(each.count for each in graph.classes.values())
    return len(picks)


def answer(partition: Partition, network: Network, flows: Column | Failure) -> None:
    flow = partition.flow
    if not (flow and is_waiting(flow) and flow.round.graph.network is network):
        return  # It was counted as stale when it was abandoned.
    current: _Round = flow.round
    if isinstance(flows, str) or not network.carries(flows):
        late = isinstance(flows, str) and flows == "late"
        flow.counts.late += late
        flow.counts.failed += not late
        flow.round = None
        flow.passed.update(pick.entry for pick in current.picks)
        flow.rests_until_ns = partition.now_ns + _REST * partition.config.settings.flow_deadline_ns
        return
    current.graph.read(flows)
    current.solved = True
    for shape, each in current.graph.classes.items():
        current.places[shape] = places(partition.nodes, current.graph, each)
    for standby, stage in (False, current.stages[0]), (True, current.stages[2]):
        stage += _in_order([p for p in current.picks if p.standby == standby], current.graph)
    flow.passed.update(p.entry for p in current.picks if p.shape and p.granted < p.count)
    flow.counts.planned += sum(pick.granted for pick in current.picks)
    _remember(flow, current.graph)


def _commit(partition: Partition, flow: Flow, budget: int) -> int:
    current: _Round = flow.round
    stage = next(filter(None, current.stages), None)
    if stage is None:
        flow.round = None
        return 1
    try:
        return _take_turns(partition, flow, stage, budget)
    except Exception:
        faults.blame(partition, stage[0].entry.app)
        raise


def _take_turns(partition: Partition, flow: Flow, stage: deque[_Turns], budget: int) -> int:
    current: _Round = flow.round
    turns, steps = stage[0], 1
    entry = turns.entry
    if entry not in entry.app.lane.ready.items:  # It has gone, or has been refused since.
        turns.count = 0
    elif isinstance(entry, Gang):
        steps += _start_gang(partition, flow, entry, planned=turns.planned)
        turns.count = 0
    elif not turns.planned:
        turns.count = turns.count - 1 if singles.take_turn(partition, entry) else 0
    else:
        most = min(turns.count, budget)
        steps = _serve(partition, entry, current.places[entry.shape], most)
        flow.counts.placed += steps
        turns.count -= steps
        if steps < most:
            flow.passed.add(entry)
            missed = current.stages[1] if stage is current.stages[0] else current.stages[2]
            missed.append(_Turns(entry, turns.count))
            turns.count = 0
    if not turns.count:
        stage.popleft()
    return steps or 1


def _in_order(picks: list[Pick], graph: Graph) -> Iterator[_Turns]:
    """Ordinary turns keep their places. Between them, what is hardest to place goes first."""
    for planned, some in groupby(picks, lambda pick: pick.shape is not None):
        if not planned:
            yield from (_Turns(pick.entry, pick.count) for pick in some)
            continue
        granted: dict[Run | Gang, int] = {}
        difficulty: dict[Run | Gang, tuple[bool, int, int]] = {}
        short = set()
        for pick in some:
            assert pick.shape
            each, entry = graph.classes[pick.shape], pick.entry
            granted[entry] = granted.get(entry, 0) + pick.granted
            difficulty.setdefault(entry, (isinstance(entry, Run), each.layer, -each.amount))
            if isinstance(entry, Gang) and pick.granted < pick.count:
                short.add(entry)
        for entry in sorted(granted, key=difficulty.__getitem__):
            if granted[entry] and entry not in short:
                yield _Turns(entry, granted[entry], planned=True)


def _serve(partition: Partition, run: Run, nodes: Iterator[Node], most: int) -> int:
    """Returns the allocations that it made."""
    made, lane = 0, run.app.lane
    while made < most and run in lane.ready.items and singles.take_turn_on(partition, run, nodes):
        made += 1
        if made < most and run.asks.first and run.app.is_steady():
            made += streak.serve(partition, run, most - made, lambda _: next(nodes, None))
    return made


def _start_gang(partition: Partition, flow: Flow, gang: Gang, *, planned: bool) -> int:
    """Its turn is the ordinary one, in which the planned nodes are tried first."""
    app, found = gang.app, []
    if planned and complete(app):
        members = choices(partition, app)[0]
        with Trial(partition, members.count) as trial:
            for ask in chain.from_iterable([ask] * count for ask, count in members.picks):
                if (node := next(flow.round.places.get(ask.shape, iter(())), None)) is None:
                    break
                trial.place(ask, node)
            else:
                found = trial.places()
    before = len(app.allocations)
    steps = gangs.take_turn(partition, gang, found)
    flow.counts.placed += min(len(found), len(app.allocations) - before)
    return steps


def _remember(flow: Flow, graph: Graph) -> None:
    recent = flow.recent
    for shape, each in graph.classes.items():
        if granted := int(each.share.sum()):
            recent[shape] = recent.get(shape, 0) + granted
    fading = min(1.0, _RECENT_TASKS / max(1, sum(recent.values())))
    commonest = sorted(recent.items(), key=lambda pair: -pair[1])[:_RECENT_SHAPES]
    flow.recent = {shape: count * fading for shape, count in commonest}
