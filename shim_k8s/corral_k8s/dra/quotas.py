"""Devices as resources, so that queues can limit and guarantee them. Each class is one resource."""

from collections import Counter
from collections.abc import Container, Iterable

from corral_k8s.dra.claims import Claim
from corral_k8s.dra.objects import MAX_RESULTS, Exactly, Request
from corral_k8s.hardware.family import Amounts

SUFFIX = ".deviceclass.resource.k8s.io/devices"  # As in a ResourceQuota.
# What each node is said to have. Its devices decide what fits: a true count would refuse a pod that
# is counted for the most that it might get, or whose device is no longer published.
PLENTY = 1_000_000


def counted(claims: Iterable[Claim], known: Container[str]) -> Amounts:
    """What they have or, before they are allocated, the most that they might get."""
    total: Counter[str] = Counter()
    for claim in claims:
        results = claim.allocation.devices.results if claim.allocation else None
        given = None if results is None else Counter(each.request for each in results)
        for request in (claim.seen and claim.seen.spec.devices.requests) or ():
            most: Counter[str] = Counter()
            for option in request.options:
                name = option.device_class_name + SUFFIX
                if name in known and not option.admin_access:
                    most[name] = max(most[name], _count(request, option, given))
            total += most
    return tuple(sorted(total.items()))


def _count(request: Request, option: Exactly, given: Counter[str] | None) -> int:
    if given is not None:
        return given[request.name_of(option)]
    return MAX_RESULTS if option.allocation_mode == "All" else option.count


def replacing(amounts: Amounts, devices: Amounts) -> Amounts:
    return tuple(sorted([*(each for each in amounts if not each[0].endswith(SUFFIX)), *devices]))
