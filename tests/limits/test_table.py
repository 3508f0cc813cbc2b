"""docs/limits.md says what the code does."""

import re
from importlib import import_module
from pathlib import Path

from aiohttp.web_protocol import RequestHandler

from corral_core.objects.history import KEEP_NS
from corral_core.server.observer.settings import EventSettings
from corral_k8s import times
from corral_mock.simulator import session

DOCS = Path(__file__).parents[2] / "docs"
YEAR_S = 365 * 86_400
UNITS = {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "hours": 3600, "years": YEAR_S}
POWERS = {"2⁶³ − 1": 2**63 - 1, "2⁵⁰": 2**50, "2²⁰": 2**20}  # noqa: RUF001
PACKAGES = {
    "": "corral_core.",
    "server": "corral_core.server.",
    "k8s": "corral_k8s.",
    "mock": "corral_mock.",
    "proto": "corral_proto.",
}


def code(module, *names):
    package, _, module = module.rpartition(":")
    return [getattr(import_module(PACKAGES[package] + module), name) for name in names]


def checks(*names):
    return code("intake.checks", *names)


def same(*lists):
    """For a limit that several modules spell out."""
    assert all(each == lists[0] for each in lists)
    return lists[0]


# By the row's area and the start of its subject: its numbers, in order.
ROWS = {
    "gRPC: A request": code("proto:connection", "MAX_MESSAGE_BYTES"),
    "gRPC: Changes": code("server:throttle", "MAX_CHANGES"),
    "gRPC: A query": code("server:throttle", "MAX_QUERY_BYTES", "MAX_PREVIEW_BYTES"),
    "gRPC: Open streams": code("server:throttle", "MAX_STREAMS", "MAX_QUERIES"),
    "gRPC: A response": code("server:streams.outbox", "_BATCH", "_BATCH_BYTES"),
    "gRPC: Unanswered": code("server:streams.ordered_stream", "_MAX_BARRIERS"),
    "gRPC: Resource manager": code("scheduler", "MAX_RESOURCE_MANAGERS"),
    "gRPC, HTTP: [Queries": code("server:rate", "PER_SECOND", "BURST", "MAX_WAITING"),
    "gRPC, HTTP: A page": code("server:queries.query_service", "_PAGE_SIZE"),
    "HTTP: A request's body": code("server:http.replies", "MAX_BODY_BYTES")
    + code("server:http.queries", "_MAX_VALUES"),
    "HTTP: The time for it": code("server:http.replies", "BODY_S"),
    "HTTP: A URL": [RequestHandler.__init__.__kwdefaults__["max_line_size"]],
    "HTTP: Requests being": code("server:http.guard", "MAX_REQUESTS"),
    "HTTP: Event streams": [EventSettings().streams, EventSettings().streams_per_host],
    "HTTP: The time for a reader": code("server:http.streaming", "WRITE_S"),
    "HTTP: An idle": code("server:http.listener", "_IDLE_S"),
    "HTTP: Connections": code("server:http.listener", "MAX_CONNECTIONS"),
    "Access: A file": code("proto:keys", "MAX_FILE_BYTES"),
    "Access: A TLS": code("proto:tls_server", "HANDSHAKE_S"),
    "Access: `why`": code(
        "k8s:why_api.server", "MAX_CONNECTIONS", "MAX_QUESTIONS", "MAX_QUESTIONS_PER_USER"
    ),
    "Brakes: Brakes": code("proto:brake_rules", "MAX_BRAKES", "MAX_NOTE_CHARS", "MAX_NAME_CHARS"),
    "Brakes: The cap": code("proto:brake_rules", "MAX_PER_MINUTE"),
    "Partition: Nodes": checks("MAX_NODES", "MAX_APPLICATIONS"),
    "Partition: Waiting asks": checks("MAX_ASKS"),
    "Partition: Queues": code("objects.placement", "MAX_QUEUES"),
    "Partition: Disruption": checks("MAX_BUDGETS"),
    "Partition: Finished": [*code("objects.history", "KEEP_COUNT"), KEEP_NS // 10**9],
    "Partition: Removed": code("objects.fairness", "MAX_ABSENT"),
    "Work: An id": same(checks("MAX_NAME_LENGTH"), code("k8s:contract", "MAX_NAME_CHARS")),
    "Work: Resource types": same(
        checks("MAX_RESOURCE_TYPES"), code("k8s:gangs.kinds", "_MAX_RESOURCE_TYPES")
    ),
    "Work: An amount": same(checks("INT64_MAX"), code("k8s:quantities", "MAX_AMOUNT")),
    "Work: An ask's count": checks("MAX_COUNT"),
    "Work: A gang's": same(
        checks("MAX_GANG_MEMBERS"), code("k8s:gangs.task_groups", "MAX_MEMBERS")
    ),
    "Work: An application's task": same(
        code("objects.quorum", "MAX_TASK_GROUPS"), code("k8s:gangs.task_groups", "MAX_GROUPS")
    ),
    "Work: An application's tags": checks("MAX_TAGS"),
    "Work: A user's groups": same(checks("MAX_GROUPS"), code("k8s:contract", "MAX_GROUPS")),
    "Work: An ask's rules": code(
        "intake.predicates", "MAX_RULES", "MAX_MEMBERSHIPS", "MAX_SELECTORS", "MAX_SELECTOR_VALUES"
    ),
    "Work: A run-time": [checks("MAX_SPAN_NS")[0] // 10**9],
    "Work: Withheld": code("server:streams.ordered_stream", "_MAX_WITHHELD"),
    "Devices: Devices of": code("intake.devices", "MAX_DEVICES"),
    "Devices: Alternatives": code("intake.devices", "MAX_ALTERNATIVES", "MAX_SELECTIONS"),
    "Devices: Parts": code("intake.devices", "MAX_PARTS", "MAX_AMOUNT"),
    "Devices: A device's tags": code("intake.devices", "MAX_TAGS"),
    "Devices: Slices": code("objects.devices.layouts", "SHARES"),
    "Devices: Levels": same(
        code("intake.devices", "MAX_LEVELS"), code("k8s:topology.levels", "MAX_LEVELS")
    ),
    "Config: Size": code("config.document", "MAX_CHARS", "MAX_VALUES"),
    "Config: YAML": code("config.document", "MAX_NESTING"),
    "Config: Queues": code("config.queues", "MAX_QUEUES"),
    "Config: Queue depth": code("config.model", "MAX_QUEUE_DEPTH"),
    "Config: Properties": code("config.properties", "MAX_PROPERTIES"),
    "Config: Resource types": code("config.amounts", "MAX_RESOURCE_TYPES"),
    "Config: Placement rules": code("config.rules", "MAX_RULES"),
    "Config: Regular": code("config.rules", "MAX_PATTERN_STEPS"),
    "Config: [Matching": code("objects.placement", "MAX_FILTER_STEPS"),
    "Config: Faults": code("config.problems", "MAX_PROBLEMS", "MAX_WARNINGS"),
    "Config: An LDAP": code("server:streams.groups", "_MAX_REPLY_BYTES", "_MAX_USER_CHARS"),
    "Questions: A quote's": code(
        "server:queries.pricing", "MAX_QUOTED_MEMBERS", "_MAX_SHAPES", "_MAX_TERMS"
    ),
    "Questions: Remedies": code("server:copies", "AT_ONCE", "MAX_WAITING"),
    "Questions: Time for remedies": code("server:queries.remedies", "LIMIT_S"),
    "Questions: Time for a preview": code("server:queries.previews", "LIMIT_S"),
    "Questions: Jobs": code("server:queries.remedies", "MAX_JOBS"),
    "Questions: Entries": code("server:queries.previews", "MAX_LISTED", "_SAMPLE"),
    "Kubernetes: The `.gz`": code("k8s:settings", "MAX_UNPACKED_BYTES"),
    "Kubernetes: Task groups": code("k8s:gangs.task_groups", "MAX_GROUPS", "MAX_MEMBERS"),
    "Kubernetes: A quantity": code("k8s:quantities", "MAX_QUANTITY_CHARS"),
    "Kubernetes: A run-time": [times.MAX_LIMIT_S],
    "Kubernetes: Events": code("k8s:events", "MAX_WAITING"),
    "Kubernetes: Ended pods": code("proto:charge_keeper", "MAX_ENDED"),
    "Kubernetes: Shared GPUs": code("k8s:gpu_sharing.register", "MAX_GPUS")
    + code("k8s:gpu_sharing.wants", "MAX_CONTAINERS"),
    "Kubernetes: A pod's device": same(
        code("k8s:dra.plans", "MAX_SELECTIONS", "MAX_WAYS"),
        code("intake.devices", "MAX_SELECTIONS", "MAX_ALTERNATIVES"),
    ),
    "Kubernetes: Claimable": same(
        code("k8s:dra.offers", "MAX_DEVICES"), code("intake.devices", "MAX_DEVICES")
    ),
    "Kubernetes: Loop steps": [10_000],  # Built into the CEL library.
    "Kubernetes: A config": code("k8s:last_config", "MAX_PACKED_BYTES"),
    "Kubernetes: The stored": code("k8s:usage", "MAX_BYTES"),
    "Kubernetes: The selector": code("k8s:scope", "MAX_SELECTOR_CHARS"),
    "Kubernetes: Rows": code("k8s:dry_run.report", "MAX_ROWS"),
    "Webhook: A review": code("k8s:admission.server", "MAX_REVIEW_BYTES", "MAX_CONNECTIONS"),
    "Webhook: Patterns": code("k8s:admission.rules", "MAX_PATTERNS", "MAX_PATTERN_STEPS"),
    "Simulator: Jobs": code("mock:traces.model", "MAX_JOBS")
    + code("mock:simulator.fill", "MAX_OFFERS"),
    "Simulator: Nodes": code("mock:traces.model", "MAX_NODES"),
    "Simulator: Members": code("mock:traces.model", "MAX_MEMBERS"),
    "Simulator: A file": code("mock:traces.lines", "MAX_FILE_CHARS", "MAX_LINES")
    + code("mock:traces.reader", "MAX_PREAMBLE_LINES"),
    "Simulator: A line": code("mock:traces.lines", "MAX_LINE_CHARS")
    + code("mock:traces.table", "MAX_COLUMNS"),
    "Simulator: A name": code("mock:traces.values", "MAX_NAME_CHARS", "MAX_SECONDS"),
    "Simulator: The whole": [(session._END_NS - session.START_NS) // 10**9 // YEAR_S * YEAR_S],
    "Recordings: A line": code("server:recording.format", "MAX_LINE_BYTES"),
    "Recordings: Tasks": code("server:recording.history", "MAX_TASKS"),
    "Recordings: Entries": code("server:recording.files", "MAX_BACKLOG_BYTES"),
}


def numbers(cell):
    for power, value in POWERS.items():
        cell = cell.replace(power, str(value))
    found = re.findall(r"([0-9]+(?:,[0-9]{3})*) ?(\w*)", cell)
    return [int(digits.replace(",", "")) * UNITS.get(unit, 1) for digits, unit in found]


def test_each_row_has_the_numbers_of_the_code():
    table = (DOCS / "limits.md").read_text().partition("\n## ")[0]
    rows = [line[2:].split(" | ") for line in table.splitlines() if line.startswith("| ")][1:]
    documented = {}
    for area, what, most, _ in rows:
        title = f"{area}: {what}"
        documented[next(filter(title.startswith, ROWS), title)] = numbers(most)
    assert documented == ROWS
    assert len(rows) == len(ROWS)


def test_no_other_page_has_a_table_of_limits():
    titles = re.compile(r"^\| (What \| At most|Limit \| Value) \|", re.MULTILINE)
    assert not [page.name for page in DOCS.glob("*.md") if titles.search(page.read_text())]
