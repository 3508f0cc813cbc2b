"""A queues.yaml once it has been read and found valid. Nothing here is changed afterwards."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import NamedTuple

SECOND_NS = 10**9
INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
INT64_MAX = 2**63 - 1
WILDCARD = "*"
ROOT = "root"
RECOVERY_QUEUE = "root.@recovery@"
MAX_QUEUES = 100_000  # In a file, and in a partition with those that rules create.
MAX_QUEUE_DEPTH = 64  # Root is at depth 1.


class SortPolicy(StrEnum):
    FIFO = "fifo"
    FAIR = "fair"
    STATE_AWARE = "stateaware"


class PreemptionPolicy(StrEnum):
    DEFAULT = "default"
    FENCE = "fence"
    DISABLED = "disabled"


class NodePolicy(StrEnum):
    FAIR = "fair"
    BINPACKING = "binpacking"


class NodeIteration(StrEnum):
    DEFAULT = "default"
    ROUND_ROBIN = "roundrobin"


class Resolver(StrEnum):
    """Where a user's groups come from when the resource manager sends none."""

    NONE = "none"
    OS = "os"
    LDAP = "ldap"
    TEST = "test"


@dataclass(frozen=True, slots=True)
class Acl:
    everyone: bool = False
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()

    def admits(self, user: str, groups: Collection[str]) -> bool:
        return self.everyone or user in self.users or not self.groups.isdisjoint(groups)


@dataclass(frozen=True, slots=True)
class Limit:
    """What one user or group may have in a queue. A missing type, or 0 applications, is free."""

    max_resources: Mapping[str, int]
    max_applications: int


@dataclass(frozen=True, slots=True)
class QueueSettings:
    """What a queue's properties mean."""

    sort_policy: SortPolicy = SortPolicy.FIFO
    sort_by_priority: bool = True
    priority_fence: bool = False
    priority_offset: int = 0
    backoff_asks: int = 0
    backoff_delay_ns: int = 30 * SECOND_NS
    run_limit_weight: float = 0.0
    run_limit_cap_ns: int | None = None
    half_life_ns: int | None = None
    reservation_jobs: int | None = None
    reservation_quota: bool = False
    reservation_timeout_ns: int | None = 24 * 3600 * SECOND_NS
    mend_timeout_ns: int = 300 * SECOND_NS
    preemption_policy: PreemptionPolicy = PreemptionPolicy.DEFAULT
    preemption_delay_ns: int = 30 * SECOND_NS
    quota_preemption_delay_ns: int | None = None
    priority_preemption: bool = False
    min_run_time_ns: int = 0
    preemption_timeout_ns: int = 600 * SECOND_NS
    max_bid: float = inf


@dataclass(frozen=True, slots=True)
class Template:
    """What a dynamic leaf starts with."""

    guaranteed: Mapping[str, int] = field(default_factory=dict)
    max: Mapping[str, int] = field(default_factory=dict)
    max_applications: int = 0
    properties: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class QueueConfig:
    name: str  # Lower case, without its parent's path.
    leaf: bool
    guaranteed: Mapping[str, int] = field(default_factory=dict)  # Empty if unset or all zeros.
    max: Mapping[str, int] = field(default_factory=dict)  # Likewise.
    max_applications: int = 0
    properties: Mapping[str, str] = field(default_factory=dict)  # With the inherited ones.
    submit_acl: Acl = Acl()
    admin_acl: Acl = Acl()
    template: Template | None = None  # Its own, else its nearest ancestor's.
    # By name, WILDCARD included, in the file's order.
    user_limits: Mapping[str, Limit] = field(default_factory=dict)
    group_limits: Mapping[str, Limit] = field(default_factory=dict)
    children: tuple["QueueConfig", ...] = ()


class Toleration(NamedTuple):
    key: str  # Empty for any.
    value: str | None = None  # None for any.
    effect: str = ""  # Empty for any.


@dataclass(frozen=True, slots=True)
class IndicativeShape:
    """A gang whose price is reported with the market."""

    members: int
    resources: tuple[tuple[str, int], ...]
    queue: str = ""
    uniform: str = ""
    selector: tuple[tuple[str, str], ...] = ()
    tolerations: tuple[Toleration, ...] = ()


@dataclass(frozen=True, slots=True)
class PartitionSettings:
    """What the `corral.` properties of root mean."""

    node_iteration: NodeIteration = NodeIteration.DEFAULT  # corral.node.iterator
    reservation_delay_ns: int | None = 2 * SECOND_NS  # corral.reservation.delay; None is "off".
    completing_timeout_ns: int = 30 * SECOND_NS  # corral.completing.timeout
    keep_usable: bool = False  # corral.packing
    packing_domain: str = ""  # corral.packing.domain
    flow_model: str | None = None  # corral.flow
    flow_batch: int = 100_000  # corral.flow.batch
    flow_deadline_ns: int = SECOND_NS  # corral.flow.deadline
    flow_refresh_ns: int = SECOND_NS  # corral.flow.refresh
    market: bool = False  # corral.market
    market_cutoff: float = 0.9  # corral.market.cutoff
    market_unit: tuple[tuple[str, int], ...] = (("vcore", 1000),)  # corral.market.unit
    market_shapes: tuple[tuple[str, IndicativeShape], ...] = ()  # corral.market.shape.NAME
    indexed_labels: tuple[str, ...] | None = None  # corral.quote.indexed; None is all.


class RuleName(StrEnum):
    PROVIDED = "provided"
    USER = "user"
    TAG = "tag"
    FIXED = "fixed"


@dataclass(frozen=True, slots=True)
class NameMatcher:
    """A filter's users or groups: some names, or else one regular expression."""

    names: frozenset[str] = frozenset()
    pattern: str = ""
    search: Callable[[str], object] | None = field(default=None, compare=False, repr=False)
    steps: int = field(default=0, compare=False)  # The size of the compiled pattern.

    def matches(self, names: Collection[str]) -> bool:
        return any(map(self.search, names)) if self.search else not self.names.isdisjoint(names)

    def cost(self, names: Collection[str]) -> int:
        """The most steps that `matches` takes. Starting a search costs as much as 500."""
        return self.steps * sum(map(len, names)) + 500 * len(names) if self.search else len(names)


@dataclass(frozen=True, slots=True)
class RuleFilter:
    allow: bool
    users: NameMatcher = NameMatcher()
    groups: NameMatcher = NameMatcher()

    def passes(self, user: str, groups: Collection[str]) -> bool:
        return self.allow == (self.users.matches((user,)) or self.groups.matches(groups))

    def cost(self, user: str, groups: Collection[str]) -> int:
        return self.users.cost((user,)) + self.groups.cost(groups)


@dataclass(frozen=True, slots=True)
class PlacementRule:
    name: RuleName
    create: bool = False
    value: str = ""  # Lower case: the tag's name, or the fixed queue.
    parent: "PlacementRule | None" = None
    filter: RuleFilter | None = None  # None passes everyone.


@dataclass(frozen=True, slots=True)
class PartitionConfig:
    name: str
    root: QueueConfig
    rules: tuple[PlacementRule, ...]  # Never empty: the default is one `provided` rule.
    node_policy: NodePolicy
    resource_weights: Mapping[str, float]  # With the defaults filled in.
    resolver: Resolver
    settings: PartitionSettings
    preemption: bool = True
    quota_preemption: bool = False


@dataclass(frozen=True, slots=True)
class Config:
    partitions: tuple[PartitionConfig, ...]
    text: str  # Reading it again gives an equal Config.
    checksum: str
    warnings: tuple[str, ...] = field(default=(), compare=False)  # Each as "file:line: cause".
