"""The snapshot format: JSON that holds facts only. Totals and orders are worked out on loading.

Every later release must read this. Add fields with defaults; for anything else, raise VERSION and
migrate in `decode`.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from corral_core.config.problems import damage

T = TypeVar("T")

FORMAT = "corral-snapshot"
VERSION = 1

Resources = dict[str, int]
Pairs = tuple[tuple[str, int], ...]
Memberships = tuple[tuple[int, tuple[str, ...]], ...]


class SnapshotError(Exception):
    pass


class Record(Struct, omit_defaults=True, gc=False):
    pass


class Limit(Record):
    max_resources: Resources
    max_applications: int


class Queue(Record):
    """One that the config does not list: dynamic, or draining."""

    path: str
    managed: bool
    draining: bool
    leaf: bool
    guaranteed: Resources
    max: Resources
    max_applications: int
    properties: dict[str, str]
    user_limits: dict[str, Limit]
    group_limits: dict[str, Limit]


class Device(Record):
    id: str
    capacity: Pairs = ()
    tags: tuple[str, ...] = ()
    groups: tuple[tuple[str, str], ...] = ()
    state: int = 0


class Node(Record):
    id: str
    capacity: Resources
    attributes: dict[str, str]
    schedulable: bool
    devices: list[Device] = []
    window_overdue: bool = False  # Its maintenance is over, and that timer has yet to fire.


class Disruption(Record):
    budgets: tuple[int, ...] = ()
    grace_ns: int | None = None
    leaving: bool = False
    nominated_nodes: tuple[str, ...] = ()
    rounds: int = 0


class Rank(Record):
    index: int | None = None
    home: str = ""
    slot: int | None = None


class Traits(Record):
    tags: dict[str, str] = {}
    task_group: str = ""
    placeholder: bool = False
    originator: bool = False
    preemption: tuple[bool, bool] | None = None
    name: str = ""
    disruption: Disruption | None = None
    rank: Rank | None = None
    bid: float = 0.0


class Rule(Record):
    kind: int
    group: int
    scope: int
    key: str
    limit: int
    eligible_class: int
    min_domains: int
    weight: int
    outside_last: bool
    refusal: str


class Part(Record):
    name: str
    amount: int
    thousandths: int


class Selection(Record):
    count: int
    all: bool
    slice: list[Part]
    tags: list[str]
    excluded_tags: list[str]
    grouping: int
    level: str
    best_free: list[int]
    spread: bool
    weights: dict[str, int]


class Match(Record):
    level: str
    selections: list[int]


class Alternative(Record):
    selections: list[Selection]
    matches: list[Match]
    cost: int


class DeviceRequest(Record):
    alternatives: list[Alternative]
    refusal: str


class Topology(Record):
    name: str
    levels: list[str]
    required: str
    preferred: str
    chunk: int
    chunk_level: str
    strategy: int
    width: int
    spanning: int
    slot: str
    order: str
    shared: int
    spares: int
    owner: str


class Selector(Record):
    kind: int
    key: str
    values: list[str]


class Constraints(Record):
    class_id: int
    rules: list[Rule]
    memberships: Memberships
    devices: DeviceRequest | None = None
    topology: Topology | None = None
    selectors: list[Selector] = []


class DeviceUse(Record):
    device_id: str
    slice: Pairs = ()
    selection: int = 0


class Seat(Record):
    devices: list[DeviceUse] = []
    alternative: int = 0
    rank: int | None = None
    marks: list[int] = []
    set_name: str | None = None


class PredicateClass(Record):
    id: int
    otherwise: tuple[str, int]
    nodes: dict[str, tuple[str, int]]
    scored: bool = False  # It has had scores, whether or not it still has.


class Swap(Record):
    ask_seq: int  # 0 if that ask has since gone, and negative if it has changed.
    resources: Resources
    memberships: Memberships
    node_id: str
    seat: Seat | None = None


class Leaving(Record):
    cause: int
    deadline_ns: int
    stuck: bool = False
    swap: Swap | None = None


class Allocation(Record):
    app_id: str
    key: str
    node_id: str
    resources: Resources
    priority: int
    placed_ns: int
    seq: int
    traits: Traits | None = None
    memberships: Memberships = ()
    end_ns: int = 0
    leaving: Leaving | None = None
    spared_ns: int = 0
    seat: Seat | None = None
    constraints: int = 0  # Among its partition's, counting from 1.
    asked_ns: int = 0
    swapped: bool = False


class Hold(Record):
    """With no purpose, it is a plain reservation of `node_id`."""

    seq: int
    review_ns: int
    node_id: str = ""
    purpose: int | None = None
    priority: int = 0
    nodes: list[tuple[str, Resources, Resources]] = []  # Each with what it needs and keeps.
    quota: Resources = {}
    start_ns: int = 0
    replan_ns: int = 0
    planned_ns: int = 0
    stale: bool = False
    # The key of its application, the rank of its entry, and its precedence.
    standing: tuple[list[int | list[float]], list[int], list[int]] | None = None
    places: list[tuple[int, str]] = []  # An ask's seq, and a node.
    rounds: int = 0
    broken: bool = False


class Ask(Record):
    key: str
    resources: Resources
    priority: int
    created_ns: int
    seq: int
    remaining: int
    next_index: int | None = None
    required_node: str = ""
    traits: Traits | None = None
    holds: list[Hold] = []
    constraints: Constraints | None = None
    limit_ns: int = 0
    oversized: bool = False
    rounds: int = 0


class KeptNodes(Record):
    node_ids: list[str]
    resources: list[str]
    until_ns: int


class Terms(Record):
    succeeded: int = 0
    min_resources: tuple[tuple[str, int], ...] = ()
    role_minimums: tuple[tuple[str, int], ...] = ()
    mend_timeout_ns: int = 0
    short_since_ns: int = 0
    kept: KeptNodes | None = None


class Quorum(Record):
    terms: Terms
    lost: Resources
    minimum_until_ns: int


class Placeholders(Record):
    total: Resources
    timeout_ns: int
    hard: bool
    begun: bool


class Application(Record):
    id: str
    queue: str
    user: str
    groups: tuple[str, ...]
    tags: dict[str, str]
    submitted_ns: int
    seq: int
    state_log: list[tuple[str, int]]
    group: str
    started: bool
    min_members: int
    gang_stuck: bool
    peak: Resources
    state_ends_ns: int | None
    backoff_ends_ns: int | None
    asks: list[Ask]
    quorum: Quorum | None = None
    placeholders: Placeholders | None = None
    gang_hold: Hold | None = None
    gang_rounds: int = 0
    rests_until_ns: int = 0
    limit_ns: int = 0
    preempted_up_to: tuple[int, ...] = ()
    no_victims: str = ""


class Finished(Record):
    id: str
    state: str
    queue: str
    user: str
    groups: tuple[str, ...]
    submitted_ns: int
    finished_ns: int
    state_log: list[tuple[str, int]]
    peak: Resources = {}
    rejection: str = ""


class Chore(Record):
    kind: int
    owner: str  # An application's id, a queue's path, or nothing.
    due_ns: int
    order: int = 0


class Preemption(Record):
    version: int = 0
    chores: list[Chore] = []
    budgets: dict[int, int] = {}
    thwarted: dict[str, int] = {}
    retried_ns: int = 0
    over_max_since: dict[str, int] = {}
    owed: list[tuple[str, str]] = []
    deferred: list[tuple[int, str]] = []  # Chores, by kind and owner.
    paid_ns: int = 0


class Brake(Record):
    kind: int
    partition: str = ""
    name: str = ""
    per_minute: int = 0
    note: str = ""
    since_ns: int = 0
    until_ns: int = 0


class Usage(Record):
    counted_ns: int
    report_ns: int
    queues: dict[str, dict[str, float]]


class Demand(Record):
    resources: dict[str, int]
    constraints: Constraints | None
    limit_ns: int
    tasks: float


class Partition(Record):
    name: str
    seq: int
    turn: int
    sweep_ns: int | None
    queues: list[Queue]
    nodes: list[Node]
    applications: list[Application]
    allocations: list[Allocation]  # Foreign ones too.
    finished: list[Finished]
    classes: list[PredicateClass] = []
    preemption: Preemption | None = None
    usage: Usage | None = None
    packing: dict[str, Any] = {}  # As objects/packing/fragmentation.py writes it.
    flow_demand: list[Demand] = []
    constraints: list[Constraints] = []  # Of allocations.
    faults: list[Brake] = []
    stray_ns: int = 0
    now_ns: int = 0  # It is behind the core's if the last step did not reach this partition.


class Tenant(Record):
    rm_id: str
    epoch: int
    synced: bool
    config: str | None
    partitions: list[Partition]
    brakes: list[Brake] = []


class Core(Record):
    now_ns: int
    seed: int
    reservations: bool
    config: str
    next_partition: int
    tenants: list[Tenant]


class _Envelope(Struct):
    format: str
    version: int
    core: msgspec.Raw


def recast(value: object, kind: type[T]) -> T:
    """Between one of these records and the core's own struct with the same fields."""
    return msgspec.convert(msgspec.to_builtins(value), kind)


def encode(core: Core) -> bytes:
    return msgspec.json.encode({"format": FORMAT, "version": VERSION, "core": core})


def decode(data: bytes) -> Core:
    envelope = msgspec.json.decode(data, type=_Envelope)
    if envelope.format != FORMAT:
        raise SnapshotError("this is not a Corral snapshot")
    if envelope.version != VERSION:
        raise SnapshotError(f"snapshot version {envelope.version} needs a later release of Corral")
    return msgspec.json.decode(envelope.core, type=Core)


@contextmanager
def reading() -> Iterator[None]:
    """Records that are malformed, or that refer to what is not there, fail in many ways."""
    try:
        yield
    except SnapshotError:
        raise
    except Exception as error:
        raise SnapshotError(f"the snapshot is damaged: {damage(error)}") from error
