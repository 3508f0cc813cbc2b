"""Creating the placeholders that reservations.py orders."""

import asyncio

from corral_k8s.api import ApiError, Client, UnreachableError
from corral_k8s.cluster import Cluster
from corral_k8s.gangs import placeholder_pod, reservations
from corral_k8s.gangs.state import Order

_AT_ONCE = 16
_RETRY_S = 1
# One that the watch has not shown by then has gone unseen, and is ordered again.
_SEEN_WITHIN_S = 60


async def make_placeholders(client: Client, cluster: Cluster) -> None:
    """Runs for ever."""
    loop = asyncio.get_running_loop()

    def is_wanted(order: Order) -> bool:
        current = order.app.gang and order.app.gang.reservation is order.reservation
        return bool(current) and order.name in order.reservation.ordered.get(order.role, ())

    def write_off(order: Order) -> None:
        if is_wanted(order):
            order.reservation.ordered[order.role].discard(order.name)
            cluster.touch_gang(order.app)

    async def make(order: Order) -> None:
        app, reservation, role, name = order
        first, definition = reservations.lead(cluster, app), reservation.definition
        if not (is_wanted(order) and reservations.is_reserving(app)):
            return
        if not (first and (owner := first.pod) and definition):
            write_off(order)
            return
        group = reservation.groups[role]
        body = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": placeholder_pod.metadata(
                name, role, group, definition, app.identity, owner
            ),
            "spec": placeholder_pod.spec(group, owner, cluster.settings),
        }
        path = f"/api/v1/namespaces/{owner.metadata.namespace}/pods"
        try:
            await client.request("POST", path, body)
        except (ApiError, UnreachableError) as error:
            if not isinstance(error, ApiError) or error.status == 429:
                # That is no fault of this gang's, and no reason to break it up.
                cluster.gangs.orders.add_later(order, _RETRY_S)
                return
            if error.reason != "AlreadyExists" and is_wanted(order):
                reservations.give_up(cluster, app, f"a placeholder could not be created: {error}")
        loop.call_later(_SEEN_WITHIN_S, write_off, order)

    await cluster.gangs.orders.serve(make, _AT_ONCE)
