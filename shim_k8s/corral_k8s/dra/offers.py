"""A node's devices as the core is to see them: only those that some sieve has let through."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from corral_k8s.dra.claims import Claims
from corral_k8s.dra.objects import MAX_RESULTS, Attribute
from corral_k8s.dra.plans import LENT_ELSEWHERE
from corral_k8s.dra.pools import Device, Slice
from corral_k8s.dra.sieves import Sieve
from corral_proto import devices

MAX_DEVICES = 1024  # The core's limit for a node.
# Admin access takes nothing from a device and minds no one on it, so it is asked of a double.
ADMIN = "#admin"
# It is never free, and so no request for all the devices with one of its tags can be met.
_UNKNOWN = "dra#unknown"


def cannot_have_all(sieve: Sieve, slices: Sequence[Slice]) -> bool:
    listed = [device for each in slices for device in each.devices]
    return (
        not all(each.complete and each.valid for each in slices)
        or any(device in sieve.failed for device in listed)
        or sum(device in sieve.matched for device in listed) > MAX_RESULTS
    )


def describe(
    node: str,
    slices: Sequence[Slice],
    sieves: Iterable[Sieve],
    claims: Claims,
    lent: Mapping[str, str],
    room: int,
) -> list[devices.Device]:
    found: list[devices.Device] = []
    # Numbers stand for the values, so that nodes that differ only in those share the core's work.
    groups: dict[str, dict[Attribute, int]] = {}
    listed = [device for each in slices for device in each.devices]
    sieves = [each for each in sieves if not each.matched.isdisjoint(listed)]

    def add(id: str, device: Device, passed: list[Sieve], taken: bool) -> None:
        entry = devices.Device(id=id, tags=sorted(each.tag for each in passed))
        if lent.get(id, node) != node:
            entry.tags.append(LENT_ELSEWHERE)
        for level in {level for each in passed for level in each.need.levels}:
            if value := device.attributes.get(level):
                numbers = groups.setdefault(level, {})
                entry.groups[level] = str(numbers.setdefault(value, len(numbers)))
        if device.alpha:
            entry.state = devices.Device.UNHEALTHY
        elif taken:
            entry.state = devices.Device.TAKEN
        found.append(entry)

    for device in listed:
        passed = [each for each in sieves if device in each.matched]
        if plain := [each for each in passed if not each.need.admin]:
            add(device.id, device, plain, claims.is_taken(device.id, node))
        if admin := [each for each in passed if each.need.admin]:
            add(device.id + ADMIN, device, admin, False)
    unknown = {each.tag for each in sieves if cannot_have_all(each, slices)}
    if len(found) >= room:
        found, left_out = _most_useful(found, max(0, room - 1))
        unknown.update(tag for each in left_out for tag in each.tags)
    if unknown and room > 0:
        state = devices.Device.UNHEALTHY
        found.append(devices.Device(id=_UNKNOWN, tags=sorted(unknown), state=state))
    return found


def _most_useful(
    found: list[devices.Device], count: int
) -> tuple[list[devices.Device], list[devices.Device]]:
    """Free ones first, and of those some of each kind."""
    seen: Counter[tuple[int, tuple[str, ...]]] = Counter()

    def turn(device: devices.Device) -> tuple[bool, int]:
        kind = device.state, tuple(device.tags)
        seen[kind] += 1
        return device.state != devices.Device.AVAILABLE, seen[kind]

    ranked = sorted(found, key=turn)
    return ranked[:count], ranked[count:]
