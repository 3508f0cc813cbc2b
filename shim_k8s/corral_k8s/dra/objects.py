"""The objects of resource.k8s.io/v1, cut down to the fields that the shim reads."""

from typing import Any

import msgspec

from corral_k8s.objects import Meta, NodeSelector, Object, Quantity, Taint

API = "/apis/resource.k8s.io/v1"
# Whoever allocates a claim adds this. Kubernetes' controller frees only claims that have it.
FINALIZER = "resource.kubernetes.io/delete-protection"
MAX_RESULTS = 32
MAX_CONSUMERS = 256


def device_id(driver: str, pool: str, name: str) -> str:
    return f"{driver}/{pool}/{name}"


def alpha(what: str) -> str:
    return f"{what}, an alpha feature that Corral does not support"


class Attribute(Object, frozen=True):
    """One field is set, or none if the type is newer than Corral."""

    number: int | None = msgspec.field(default=None, name="int")
    flag: bool | None = msgspec.field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class Capacity(Object, frozen=True):
    value: Quantity = 0


class DeviceSpec(Object, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = msgspec.field(default_factory=dict)
    capacity: dict[str, Capacity] = msgspec.field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    consumes_counters: tuple[Any, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binds_to_node: bool = False
    allow_multiple_allocations: bool = False


class PoolRef(Object, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class SliceSpec(Object, frozen=True):
    driver: str = ""
    pool: PoolRef = PoolRef()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    devices: tuple[DeviceSpec, ...] | None = None


class ResourceSlice(Object, frozen=True):
    metadata: Meta = Meta()
    spec: SliceSpec = SliceSpec()


class Cel(Object, frozen=True):
    expression: str = ""


class Selector(Object, frozen=True):
    cel: Cel = Cel()


class Config(Object, frozen=True, omit_defaults=True):
    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: msgspec.Raw = msgspec.Raw(b"null")


class ClassSpec(Object, frozen=True):
    selectors: tuple[Selector, ...] = ()
    config: tuple[Config, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    metadata: Meta = Meta()
    spec: ClassSpec = ClassSpec()


class Present(Object, frozen=True):
    """Only whether it is there matters."""


class Exactly(Object, frozen=True):
    """A request's `exactly`, or with a name one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Present, ...] = ()
    capacity: Present | None = None


class Request(Object, frozen=True):
    name: str = ""
    exactly: Exactly | None = None
    first_available: tuple[Exactly, ...] = ()

    @property
    def options(self) -> tuple[Exactly, ...]:
        return (self.exactly,) if self.exactly else self.first_available

    def name_of(self, option: Exactly) -> str:
        """As in a result."""
        return self.name if self.exactly else f"{self.name}/{option.name}"


class Constraint(Object, frozen=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class Wanted(Object, frozen=True):
    requests: tuple[Request, ...] | None = None
    constraints: tuple[Constraint, ...] = ()
    config: tuple[Config, ...] = ()


class ClaimSpec(Object, frozen=True):
    devices: Wanted = Wanted()


class Result(Object, frozen=True, omit_defaults=True):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")

    @property
    def id(self) -> str:
        return device_id(self.driver, self.pool, self.device)


class Given(Object, frozen=True, omit_defaults=True):
    results: tuple[Result, ...] = ()
    config: tuple[Config, ...] = ()


class Allocation(Object, frozen=True, omit_defaults=True):
    devices: Given = Given()
    node_selector: NodeSelector | None = None


class Consumer(Object, frozen=True, omit_defaults=True):
    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class ClaimStatus(Object, frozen=True):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ClaimMeta(Meta, frozen=True):
    finalizers: tuple[str, ...] = ()


class ResourceClaim(Object, frozen=True):
    metadata: ClaimMeta = ClaimMeta()
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()
