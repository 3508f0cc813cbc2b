"""The tables of `queues`, `apps` and `nodes`."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

from corral.table import Column, print_table
from corral.terminal import err, out, plain
from corral.wording import amount, fraction, in_order, label, some, span, until, waits_for
from corral_proto import query
from corral_proto.corral.v1.devices_pb2 import Device

NONE = "-"
MAX_RESOURCE_COLUMNS = 12


def print_queues(queues: Sequence[query.QueueInfo]) -> None:
    """A line for each resource of each queue, so that any number of them fits the width."""
    owners: list[query.QueueInfo] = []
    rows: list[tuple[str, ...]] = []
    for queue, branch, trunk in _tree(queues):
        # In a pipe the whole path is there for grep, and width costs nothing.
        name = plain(queue.path.rpartition(".")[2] if sys.stdout.isatty() else queue.path)
        if queue.state != "Active":
            name += f" ({plain(queue.state.lower())})"
        lead = (branch + name, str(queue.applications))
        for cells in _queue_resources(queue):
            owners.append(queue)
            rows.append(lead + cells)
            lead = (trunk, "")
    titles = ("QUEUE", "APPS", "RESOURCE", "USED", "GUARANTEED", "MAX", "PENDING")
    columns = [
        Column(title, cells, right=title not in ("QUEUE", "RESOURCE"))
        for title, cells in zip(titles, zip(*rows, strict=True), strict=True)
    ]
    print_table(_place_columns(owners) + columns)


def _tree(queues: Sequence[query.QueueInfo]) -> Iterator[tuple[query.QueueInfo, str, str]]:
    """Each queue depth first, with the lines to draw before its first row and its later ones."""
    tee, corner, bar = ("|- ", "`- ", "|  ") if out.options.ascii_only else ("├─ ", "└─ ", "│  ")
    keyed = {(q.rm_id, q.partition, *q.path.split(".")): q for q in queues}
    keys = sorted(keyed)
    last_child = {key[:-1]: key for key in keys}
    indents: dict[tuple[str, ...], str] = {}
    for key in keys:
        branch = indents[key] = ""
        if (above := indents.get(key[:-1])) is not None:
            last = last_child[key[:-1]] == key
            branch = above + (corner if last else tee)
            indents[key] = above + ("   " if last else bar)
        yield keyed[key], branch, indents[key] + (bar if key in last_child else "")


def _queue_resources(queue: query.QueueInfo) -> list[tuple[str, ...]]:
    return [
        (
            label(name),
            amount(name, queue.allocated.get(name, 0)),
            *(_amount_in(held, name) for held in (queue.guaranteed, queue.max, queue.pending)),
        )
        for name in in_order({*queue.allocated, *queue.guaranteed, *queue.max, *queue.pending})
    ] or [(NONE,) * 5]


def print_applications(apps: Sequence[query.ApplicationInfo]) -> None:
    now_ns = time.time_ns()
    held = [app.allocated for app in apps]
    placed = [_placed(app) for app in apps]
    ages = [span((now_ns - app.submitted_ns) / 1e9) for app in apps]
    columns = [
        *_place_columns(apps),
        Column("APPLICATION", [plain(app.application_id) for app in apps]),
        Column("QUEUE", [plain(app.queue) or NONE for app in apps], optional=True),
        Column("STATE", [plain(app.state) for app in apps]),
        Column("PLACED", placed, right=True),
        Column("AGE", ages, right=True, optional=True),
        Column("USER", [plain(app.user) or NONE for app in apps], optional=True),
    ]
    for name in _resource_names(held):
        cells = [_amount_in(resources, name) for resources in held]
        columns.append(Column(label(name).upper(), cells, right=True, optional=True))
    if any(starts := [app.estimated_start_ns for app in apps]):
        cells = [until(start_ns, now_ns) if start_ns else NONE for start_ns in starts]
        columns.append(Column("STARTS", cells, right=True, optional=True))
    reasons = [waits_for(app.reason) if app.HasField("reason") else NONE for app in apps]
    print_table([*columns, Column("WAITING FOR", reasons)])


def _placed(app: query.ApplicationInfo) -> str:
    wanted = app.allocations + app.waiting
    return f"{app.allocations}/{wanted}" if wanted else NONE


def print_nodes(nodes: Sequence[query.NodeInfo]) -> None:
    columns = [
        *_place_columns(nodes),
        Column("NODE", [plain(node.node_id) for node in nodes]),
        Column("STATE", [_node_state(node) for node in nodes]),
        Column("ALLOCS", [str(node.allocations) for node in nodes], right=True),
    ]
    for name in _resource_names(node.capacity for node in nodes):
        cells = [_node_use(node, name) for node in nodes]
        columns.append(Column(label(name).upper(), cells, right=True, optional=True))
    if any(node.devices for node in nodes):
        columns.append(Column("DEVICES", [_device_use(node.devices) for node in nodes]))
    print_table(columns)


def _device_use(devices: Sequence[query.DeviceInfo]) -> str:
    """As in "3/8, 1 unhealthy". A device with one slice on it is in use."""
    used = sum(bool(each.allocation_keys) for each in devices)
    states = sorted(Counter(each.device.state for each in devices if each.device.state).items())
    odd = [f"{number} {_device_state(state).lower()}" for state, number in states]
    return ", ".join([f"{used}/{len(devices)}", *odd]) if devices else NONE


def _device_state(state: Device.State.ValueType) -> str:
    known = state in Device.State.values()  # A newer core has more.
    return Device.State.Name(state).capitalize() if known else "Unavailable"


def _node_state(node: query.NodeInfo) -> str:
    if not node.schedulable:
        return "Draining"
    return "Reserved" if node.reservations else "Schedulable"


def _node_use(node: query.NodeInfo, name: str) -> str:
    used = node.allocated.get(name, 0) + node.occupied.get(name, 0)
    capacity = node.capacity.get(name, 0)
    return fraction(name, used, capacity) if used or capacity else NONE


def _amount_in(resources: Mapping[str, int], name: str) -> str:
    return amount(name, resources[name]) if name in resources else NONE


def _resource_names(rows: Iterable[Mapping[str, int]]) -> list[str]:
    """The commonest. Without a limit, a resource per row would square the output."""
    counts = Counter(chain.from_iterable(rows))
    names = sorted(in_order(counts), key=lambda name: -counts[name])
    if rare := names[MAX_RESOURCE_COLUMNS:]:
        err.out(f"Only --json shows the rarer resources: {some(rare)}.", style="dim")
    return in_order(names[:MAX_RESOURCE_COLUMNS])


def _place_columns(
    items: Sequence[query.QueueInfo | query.ApplicationInfo | query.NodeInfo],
) -> list[Column]:
    """The resource manager and partition, where they tell rows apart."""
    columns = (
        Column("RM", [plain(item.rm_id) for item in items]),
        Column("PARTITION", [plain(item.partition) for item in items]),
    )
    return [column for column in columns if len(set(column.cells)) > 1]
