"""What every view shows: the partitions to choose from, and the totals of one."""

from corral_core.server.http.dashboard.scope import Json, Scope


async def summary(scope: Scope) -> Json:
    engine = scope.engine
    places = [{"rm_id": rm_id, "partition": each.name} for rm_id, each in scope.places()]
    answer: Json = {"now_ns": engine.clock(), "places": places}
    if scope.place is None:
        return answer
    rm_id, partition = scope.place
    return answer | {
        "rm_id": rm_id,
        "partition": partition.name,
        "connected": rm_id in engine.sessions,
        "synced": engine.scheduler.tenants[rm_id].synced,
        "resource": scope.resource,
        "capacity": {name: amount for name, amount in partition.nodes.capacity.items() if amount},
        "allocated": partition.queues.root.quota.used,
        "nodes": len(partition.nodes.by_id),
    }
