"""A placeholder holds the devices that its `minResource` counts, as if it had a claim for them.

That claim exists only here, so the placeholder's Binding says which devices it got.
"""

from corral_k8s.dra.objects import (
    FINALIZER,
    Allocation,
    ClaimMeta,
    ClaimSpec,
    ClaimStatus,
    Consumer,
    Exactly,
    Given,
    Request,
    ResourceClaim,
    Result,
    Wanted,
)
from corral_k8s.dra.quotas import SUFFIX
from corral_k8s.gangs.members import PLACEHOLDER
from corral_k8s.objects import Pod
from corral_k8s.quantities import pod_amounts

HELD = "corral.io/held-devices"
CLAIM_NAME = "of its task group"  # Reasons put "claim" before this.


def requests_of(pod: Pod) -> tuple[Request, ...]:
    if PLACEHOLDER not in pod.metadata.annotations or pod.spec.resource_claims:
        return ()
    counts = [
        (name.removesuffix(SUFFIX), n) for name, n in pod_amounts(pod) if name.endswith(SUFFIX)
    ]
    return tuple(Request(name, Exactly(device_class_name=name, count=n)) for name, n in counts if n)


def claim_of(pod: Pod, requests: tuple[Request, ...]) -> ResourceClaim:
    uid, status = pod.metadata.uid, ClaimStatus()
    if pod.spec.node_name:
        ids = pod.metadata.annotations.get(HELD, "").split(",")
        most = sum(each.options[0].count for each in requests)
        results = tuple(_result(id) for id in ids[:most] if id)
        status = ClaimStatus(Allocation(Given(results)), (Consumer(uid=uid),))
    meta = ClaimMeta(uid=uid, finalizers=(FINALIZER,))
    return ResourceClaim(meta, ClaimSpec(Wanted(requests)), status)


def annotations(allocation: Allocation) -> dict[str, str]:
    return {HELD: ",".join(each.id for each in allocation.devices.results)}


def _result(id: str) -> Result:
    driver, _, rest = id.partition("/")
    pool, _, device = rest.rpartition("/")  # Only a pool's name may have slashes.
    return Result("", driver, pool, device)
