"""Holding a preemptor's room again, after a restart."""

from corral_core.messages import Disruption
from corral_core.objects.application import Application
from corral_core.objects.ask import Ask
from corral_core.objects.hold import FREED, Hold
from corral_core.objects.partition import Partition
from corral_core.planner import choices


def restore(partition: Partition, app: Application, ask: Ask, disruption: Disruption) -> None:
    """The hold's first turn finds out whether its plan still stands."""
    in_gang = choices.in_gang(app, ask)
    if in_gang:
        app.gang_rounds = max(app.gang_rounds, disruption.rounds)
    else:
        ask.rounds = disruption.rounds
    most = ask.remaining if in_gang or not ask.shape.required_node else 1
    for node_id in () if app.brake else disruption.nominated_nodes[:most]:
        node = partition.nodes.by_id.get(node_id)
        if node is None or ask.shape.required_node not in ("", node_id):
            continue
        hold = app.gang_hold if in_gang else None
        if hold and hold.purpose is not FREED:
            partition.holds.drop(hold)
            hold = None
        if hold is None:
            hold = Hold(app, None if in_gang else ask, FREED, ask.priority, partition.next_seq())
            partition.holds.add(hold)
        hold.rounds = max(hold.rounds, disruption.rounds)
        partition.holds.add_place(hold, ask, node)
        partition.turns.setback()
