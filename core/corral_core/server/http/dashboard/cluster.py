"""What every view shows: the partitions to choose from, and the totals of one."""

from corral_core.messages import BrakeKind
from corral_core.server.brake_service import set_aside
from corral_core.server.http.dashboard.scope import Json, Scope
from corral_core.server.queries.sentences import brake_sentence

_SHOWN_BRAKES = 3


async def summary(scope: Scope) -> Json:
    engine = scope.engine
    places = [{"rm_id": rm_id, "partition": each.name} for rm_id, each in scope.places()]
    answer: Json = {"now_ns": engine.clock(), "places": places}
    if scope.place is None:
        return answer
    rm_id, partition = scope.place
    tenant, here = engine.scheduler.tenants[rm_id], ("", partition.name.lower())
    brakes = [b for b in (*tenant.brakes, *set_aside(tenant)) if b.partition.lower() in here]
    # A cap may be on for good, and matters only while it holds something back.
    brakes = [b for b in brakes if b.kind is not BrakeKind.RATE or partition.chores.deferred]
    brakes.sort(key=lambda brake: brake.kind.value)
    return answer | {
        "rm_id": rm_id,
        "partition": partition.name,
        "connected": rm_id in engine.sessions,
        "synced": tenant.synced,
        "brakes": [brake_sentence(brake) for brake in brakes[:_SHOWN_BRAKES]],
        "more_brakes": len(brakes[_SHOWN_BRAKES:]),
        "resource": scope.resource,
        "capacity": {name: amount for name, amount in partition.nodes.capacity.items() if amount},
        "nodes": len(partition.nodes.by_id),
    }
