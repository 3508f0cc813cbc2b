"""The map of nodes by rack, and one node in full."""

import re
from collections import Counter
from itertools import islice

from corral_core.intake.checks import quote
from corral_core.messages import TAINTS_ATTRIBUTE, Allocation, DeviceState
from corral_core.objects.devices.layouts import local_name, resources_of
from corral_core.objects.hold import Hold
from corral_core.objects.maintenance import window_of
from corral_core.objects.node import Node
from corral_core.server.http.dashboard.applications import member
from corral_core.server.http.dashboard.scope import Json, Scope
from corral_core.server.http.replies import HttpError
from corral_core.server.queries.views import is_ready
from corral_proto.as_json import to_json

_PAGE = 6000
_DETAILED = 200  # With more nodes than this on a page, each is only a number and a status.
_MAX_CELLS = 32  # A node with more devices than this gets a bar.
_MAX_PARTS = 8
_MEMBERS = 50
_SAMPLED = 200  # Nodes whose attributes are offered for grouping.
_MAX_LEVELS = 100
_RACK_WORDS = ("rack", "tor", "block", "zone")  # The best first.
_STATUSES = ("down", "fault", "draining", "maintenance", "held")  # The gravest first.
_DOWN_TAINT = re.compile(r"/(not-ready|unreachable)[=:]")


async def racks(scope: Scope) -> Json:
    nodes = list(scope.partition.nodes.by_id.values())
    levels = _levels(nodes)
    level = scope.text("by") or _likely_level(levels)
    search, only, rack = scope.text("search").casefold(), scope.text("show"), scope.text("rack")
    found: dict[str, list[tuple[Node, str]]] = {}
    counts = Counter[str]()
    async for chunk in scope.chunks(nodes):
        for node in chunk:
            name = node.attributes.get(level, "")
            if rack in ("", name) and (search in node.id.casefold() or search in name.casefold()):
                statuses = _statuses(node)
                counts.update(["all", *statuses])
                if not only or only in statuses:
                    found.setdefault(name, []).append((node, statuses[0] if statuses else ""))
    names = sorted(found, key=_natural if len(found) <= 1000 else None)
    page = scope.page(sum(map(len, found.values())), _PAGE)
    shown = page.of((name, *each) for name in names for each in found[name])
    detailed = len(shown) <= min(scope.number("detailed", _DETAILED), _DETAILED)
    resource = scope.resource
    rows: dict[str, list[Json]] = {}
    for name, node, status in shown:
        await scope.pace.breathe()
        capacity = node.capacity.get(resource, 0)
        used = capacity - node.free.get(resource, 0) - node.kept.get(resource, 0)
        row: Json = {"id": node.id, "status": status, "used": used, "capacity": capacity}
        rows.setdefault(name, []).append(row | _contents(scope, node) if detailed else row)
    return {
        "by": level,
        "levels": levels,
        "counts": {name: counts[name] for name in ("all", *_STATUSES)},
        "detailed": detailed,
        "racks": [{"name": name, "nodes": each} for name, each in rows.items()],
        **page._asdict(),
    }


def _levels(nodes: list[Node]) -> list[str]:
    sample = nodes[:: 1 + len(nodes) // _SAMPLED]
    seen = Counter(key for node in sample for key in islice(node.attributes, 2 * _MAX_LEVELS))
    return sorted(key for key, _ in seen.most_common(_MAX_LEVELS))


def _likely_level(levels: list[str]) -> str:
    for word in _RACK_WORDS:
        fitting = [each for each in levels if word in re.split(r"[^a-z]+", each.lower())]
        if fitting:
            return min(fitting, key=lambda each: (not each.lower().endswith(word), len(each)))
    return ""


def _natural(name: str) -> tuple[bool, str]:
    """r2 comes before r10, and nodes with no rack come last."""
    return not name, re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)


def _statuses(node: Node) -> list[str]:
    down = not is_ready(node) or _DOWN_TAINT.search(node.attributes.get(TAINTS_ATTRIBUTE, ""))
    applies = (
        down,
        DeviceState.UNHEALTHY in [device.state for device in node.layout.devices],
        not node.schedulable and not down,
        window_of(node),
        any(isinstance(claim, Hold) for claim in node.holds),
    )
    return [status for status, true in zip(_STATUSES, applies, strict=True) if true]


def _contents(scope: Scope, node: Node) -> Json:
    """A cell for each device or, failing that, each queue's part of the node."""
    if 0 < len(node.layout.devices) <= _MAX_CELLS:
        return {"devices": _cells(scope, node)}
    parts = Counter[str]()
    for allocation in node.allocations.values():
        parts[_queue_of(scope, allocation)] += dict(allocation.amounts).get(scope.resource, 0)
    return {
        "parts": [
            {"queue": path, "colour": scope.colours.get(path), "amount": amount}
            for path, amount in sorted((+parts).most_common(_MAX_PARTS))
        ]
    }


def _queue_of(scope: Scope, allocation: Allocation) -> str:
    app = scope.partition.apps.get(allocation.app_id)
    return app.queue.path if app else ""


def _cells(scope: Scope, node: Node) -> list[Json]:
    used: dict[str, Json] = {}
    for allocation in node.allocations.values():
        leaving = allocation.seq in scope.partition.departures.by_seq
        path = _queue_of(scope, allocation)
        for use in allocation.seat.devices if allocation.seat else ():
            used[use.device_id] = {
                "state": "leaving" if leaving else "shared" if use.slice else "busy",
                "queue": path,
                "colour": scope.colours.get(path),
                "application_id": allocation.app_id,
            }
    holds = [claim for claim in node.holds if isinstance(claim, Hold)]
    wanted = {name for hold in holds for name, _ in hold.needs.get(node, ())}
    cells = []
    for device in node.layout.devices:
        idle = "held" if local_name(device.id) in wanted else "free"
        cell = {"id": device.id, **used.get(device.id, {"state": idle})}
        if device.state is not DeviceState.AVAILABLE:
            cell["state"] = device.state.name.lower()
        cells.append(cell)
    return cells


async def detail(scope: Scope) -> Json:
    node = scope.partition.nodes.by_id.get(scope.text("id"))
    if node is None:
        raise HttpError(404, f"there is no node {quote(scope.text('id'))}")
    page = scope.page(len(node.allocations), _MEMBERS)
    holds = [
        {
            "application_id": claim.app.id,
            "purpose": claim.purpose.name.lower(),
            "resources": resources_of(dict(claim.needs.get(node, ()))),
            "start_ns": claim.start_ns,
        }
        for claim in node.holds[:_MEMBERS]
        if isinstance(claim, Hold)
    ]
    return {
        "node": to_json(scope.view().node(node)),
        "statuses": _statuses(node),
        "maintenance_ns": window_of(node),
        "holds": holds,
        "rows": [member(scope, each) for each in page.of(node.allocations.values())],
        **page._asdict(),
        "cells": _cells(scope, node),
    }
