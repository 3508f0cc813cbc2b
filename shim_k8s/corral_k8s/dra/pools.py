"""The devices that ResourceSlices publish, and which nodes reach them."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from corral_k8s.dra.objects import Attribute, DeviceSpec, ResourceSlice, SliceSpec, device_id
from corral_k8s.objects import NodeSelector
from corral_k8s.predicates.selectors import node_selector_matches
from corral_k8s.records import NodeRecord
from corral_proto.interning import intern

log = logging.getLogger(__name__)

_UNKNOWN_TYPE = Attribute()


class Reach(NamedTuple):
    """One node, those that match a selector or, with neither, all."""

    node: str = ""
    selector: NodeSelector | None = None

    def includes(self, node: NodeRecord) -> bool:
        if self.selector:
            return node_selector_matches(self.selector, node.name, node.labels)
        return self.node in ("", node.name)


@dataclass(slots=True, eq=False)
class Device:
    id: str
    driver: str
    pool: str
    name: str
    # Both by "domain/name".
    attributes: dict[str, Attribute]
    capacity: dict[str, str]
    reach: Reach
    alpha: str  # The field that keeps it from being used, if any.


@dataclass(slots=True, eq=False)
class Slice:
    pool: str
    generation: int
    pool_size: int
    reach: Reach
    devices: list[Device]
    # Those of its pool, while it is of the newest generation.
    complete: bool = True
    valid: bool = True


@dataclass(slots=True)
class Change:
    gone: list[Device] = field(default_factory=list)
    new: list[Device] = field(default_factory=list)
    reaches: set[Reach] = field(default_factory=set)


class Pools:
    def __init__(self) -> None:
        self.devices: dict[str, Device] = {}  # Of the newest generations, by id.
        self._pool_of: dict[str, str] = {}  # By the slice's UID.
        self._all: dict[str, dict[str, tuple[str, Slice]]] = {}  # By pool and UID, with its name.
        self._newest: dict[str, list[Slice]] = {}
        self._by_node: dict[str, dict[Slice, None]] = {}  # Under "" if several nodes may reach it.

    def put(self, item: ResourceSlice) -> Change:
        new, uid = _read(item.spec), item.metadata.uid
        self._pool_of[uid] = new.pool  # Which cannot change.
        self._all.setdefault(new.pool, {})[uid] = item.metadata.name, new
        return self._settle(new.pool)

    def delete(self, uid: str) -> Change:
        if (pool := self._pool_of.pop(uid, None)) is None:
            return Change()
        del self._all[pool][uid]
        return self._settle(pool)

    def at(self, node: NodeRecord) -> Iterator[Slice]:
        """Its own come first, so that those of several nodes are left for those that need them."""
        yield from sorted(self._by_node.get(node.name, ()), key=lambda each: each.pool)
        yield from (each for each in self._by_node.get("", ()) if each.reach.includes(node))

    def _settle(self, pool: str) -> Change:
        known = [each for _, each in sorted(self._all[pool].values(), key=lambda pair: pair[0])]
        generation = max((each.generation for each in known), default=0)
        old = self._newest.pop(pool, [])
        new = [each for each in known if each.generation == generation]
        before = {device.id: device for each in old if each.valid for device in each.devices}
        after = {device.id: device for each in new for device in each.devices}
        valid = len(after) == sum(len(each.devices) for each in new)
        if not valid:
            log.warning("pool %s names a device twice, so none of its devices is used", pool)
            after = {}
        for each in old:
            del self._by_node[each.reach.node][each]
            if not self._by_node[each.reach.node]:
                del self._by_node[each.reach.node]
        for each in new:
            each.complete, each.valid = len(new) == each.pool_size, valid
            self._by_node.setdefault(each.reach.node, {})[each] = None
        if new:
            self._newest[pool] = new
        else:
            del self._all[pool]
        change = Change(reaches={each.reach for each in old + new})
        change.gone = [device for id, device in before.items() if after.get(id) is not device]
        change.new = [device for id, device in after.items() if before.get(id) is not device]
        for device in change.gone:
            del self.devices[device.id]
        self.devices |= after
        return change


def _read(spec: SliceSpec) -> Slice:
    driver, pool = intern(spec.driver), spec.pool
    reach = Reach(spec.node_name, spec.node_selector)

    def qualified(name: str) -> str:
        return intern(name if "/" in name else f"{driver}/{name}")

    devices = [
        Device(
            device_id(driver, pool.name, each.name),
            driver,
            pool.name,
            intern(each.name),
            {qualified(k): _shared(v) for k, v in each.attributes.items() if v != _UNKNOWN_TYPE},
            {qualified(k): intern(str(v.value)) for k, v in each.capacity.items()},
            reach,
            _alpha_field(spec, each),
        )
        for each in spec.devices or ()
    ]
    return Slice(
        f"{driver}/{pool.name}", pool.generation, pool.resource_slice_count, reach, devices
    )


@lru_cache(maxsize=4096)
def _shared(attribute: Attribute) -> Attribute:
    return attribute


def _alpha_field(spec: SliceSpec, device: DeviceSpec) -> str:
    used = {
        "perDeviceNodeSelection": not (spec.node_name or spec.node_selector or spec.all_nodes),
        "taints": any(each.effect in ("NoSchedule", "NoExecute") for each in device.taints),
        "consumesCounters": device.consumes_counters,
        "bindingConditions": device.binding_conditions,
        "bindsToNode": device.binds_to_node,
        "allowMultipleAllocations": device.allow_multiple_allocations,
    }
    return next((name for name, value in used.items() if value), "")
