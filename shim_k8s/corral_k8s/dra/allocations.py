"""From the core's choice of devices to what is written on the claims."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence

import msgspec

from corral_k8s.dra.objects import (
    MAX_RESULTS,
    Allocation,
    ClassSpec,
    Config,
    Given,
    ResourceClaim,
    Result,
)
from corral_k8s.dra.offers import cannot_have_all
from corral_k8s.dra.plans import Option, Way
from corral_k8s.dra.pools import Device, Slice
from corral_k8s.dra.sieves import Need, Sieve
from corral_k8s.objects import NodeSelector, NodeSelectorTerm, Requirement
from corral_proto import pb

_SEARCH_STEPS = 20_000

Picks = list[tuple[int, Device]]  # The position of an option in its way, and a device for it.


def confirm(
    way: Way,
    seat: pb.Seat,
    slices: Sequence[Slice],
    sieves: Mapping[Need, Sieve],
    owned: Container[str],
) -> Picks | None:
    """The seat's devices, if the newest state still allows them.

    The core sees a device that several nodes reach as one on each, so it may have given that
    twice. Such a device, or one for admin access, can be exchanged for another.
    """
    listed = [device for each in slices for device in each.devices]
    slots: list[tuple[int, list[Device]]] = []
    for position, option in enumerate(way.options):
        sieve, admin = sieves[option.need], option.need.admin
        chosen = {use.device_id for use in seat.devices if use.selection == position}
        matched = [device for device in listed if device in sieve.matched]
        if not option.number and (not matched or cannot_have_all(sieve, slices)):
            return None
        candidates = [
            device
            for device in sorted(matched, key=lambda device: device.id not in chosen)
            if not device.alpha
            and (admin or device.id not in owned)
            and (admin or device.id in chosen or not device.reach.node)
        ]
        if len(candidates) < (count := option.number or len(matched)):
            return None
        slots += [(position, candidates)] * count
    sizes = Counter(way.options[position].claim for position, _ in slots)
    return _fill(way, slots) if max(sizes.values(), default=0) <= MAX_RESULTS else None


def _fill(way: Way, slots: list[tuple[int, list[Device]]]) -> Picks | None:
    """Each slot gets its first candidate that suits the earlier picks, going back if none does."""
    picks: Picks = []
    indexes: list[int] = []
    start = 0
    for _ in range(_SEARCH_STEPS):
        if len(picks) == len(slots):
            return picks
        position, candidates = slots[len(picks)]
        if start >= len(candidates):
            if not picks:
                break
            picks.pop()
            start = indexes.pop() + 1
        elif _suits(way, picks, position, candidates[start]):
            picks.append((position, candidates[start]))
            indexes.append(start)
            same_option = len(picks) < len(slots) and slots[len(picks)][0] == position
            start = start + 1 if same_option else 0
        else:
            start += 1
    return None


def _suits(way: Way, picks: Picks, position: int, device: Device) -> bool:
    option = way.options[position]
    for other in (way.options[at] for at, picked in picks if picked is device):
        if other.claim == option.claim or not (other.need.admin or option.need.admin):
            return False
    for attribute, positions in way.matches:
        if position in positions:
            first = next((picked for at, picked in picks if at in positions), device)
            value = device.attributes.get(attribute)
            if value is None or value != first.attributes[attribute]:
                return False
    return True


def allocation_for(
    claim: ResourceClaim, position: int, way: Way, picks: Picks, classes: Mapping[str, ClassSpec]
) -> Allocation:
    own = [(way.options[at], device) for at, device in picks if way.options[at].claim == position]
    results = tuple(
        Result(option.name, device.driver, device.pool, device.name, option.need.admin)
        for option, device in own
    )
    options = [option for option in way.options if option.claim == position]
    config = tuple(_config(claim, options, classes))
    return Allocation(Given(results, config), _node_selector([device for _, device in own]))


def _config(
    claim: ResourceClaim, options: Sequence[Option], classes: Mapping[str, ClassSpec]
) -> Iterator[Config]:
    for name in dict.fromkeys(option.class_name for option in options):
        requests = tuple(option.name for option in options if option.class_name == name)
        for each in classes[name].config:
            yield Config("FromClass", requests, each.opaque)
    for each in claim.spec.devices.config:
        if not each.requests or any(option.among(each.requests) for option in options):
            yield msgspec.structs.replace(each, source="FromClaim")


def _node_selector(given: Sequence[Device]) -> NodeSelector | None:
    if node := next((device.reach.node for device in given if device.reach.node), ""):
        named = Requirement("metadata.name", "In", (node,))
        return NodeSelector((NodeSelectorTerm(match_fields=(named,)),))
    # The API server lets a slice have only one term.
    terms = [d.reach.selector.node_selector_terms[0] for d in given if d.reach.selector]
    expressions = dict.fromkeys(each for term in terms for each in term.match_expressions)
    fields = dict.fromkeys(each for term in terms for each in term.match_fields)
    return NodeSelector((NodeSelectorTerm(tuple(expressions), tuple(fields)),)) if terms else None
