"""Taking in an operator's brakes."""

from collections.abc import Iterable

from corral_core.messages import Brake, RetryApplication
from corral_core.objects import braking
from corral_core.objects.partition import Partition


def adopt(partition: Partition, brakes: Iterable[Brake]) -> None:
    """Of all the resource manager's."""
    own = (each for each in brakes if each.partition.lower() in ("", partition.name.lower()))
    partition.brakes.adopt(own, partition.now_ns)
    for app in partition.apps.values():
        braking.review(partition, app)


def retry(partition: Partition, request: RetryApplication) -> None:
    partition.brakes.faults.pop(request.app_id, None)
    if app := partition.apps.get(request.app_id):
        braking.review(partition, app)
