"""Reading what kubectl prints."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from corral_core.config.document import Branch, Scalar, read_documents
from corral_core.config.fields import Fields
from corral_core.config.problems import Report, quote
from corral_core.server.config_file import decode, manifests, read_bounded, read_bytes
from corral_k8s.contract import amounts_of
from corral_k8s.dra.quotas import SUFFIX

Amounts = dict[str, int]

_GROUPS = ("scheduling.volcano.sh/", "scheduling.incubator.k8s.io/", "scheduling.sigs.dev/")
_CONF = "volcano-scheduler.conf"
_DEVICE_CLASS = "deviceclass/"
_READ = ("capability", "deserved", "guarantee", "parent", "priority", "reclaimable", "weight")
_NO_EQUIVALENT = {
    "affinity": "a queue is not tied to nodes; give its pods a nodeSelector",
    "extendClusters": "no job is sent to another cluster",
}
_DEFAULTS = {"dequeueStrategy": "traverse", "type": "kube"}


class Note(NamedTuple):
    object: str
    field: str
    note: str


@dataclass(slots=True)
class Queue:
    name: str
    parent: str = ""
    capability: Amounts = field(default_factory=dict)
    deserved: Amounts = field(default_factory=dict)
    guarantee: Amounts = field(default_factory=dict)
    weight: float = 1
    priority: int = 0
    reclaimable: bool = True
    # The older kind of tree: the names from root down to it, and their weights.
    lineage: tuple[tuple[str, float], ...] = ()
    at: tuple[Report, int] | None = field(default=None, compare=False)


class Plugin(NamedTuple):
    arguments: dict[str, str]
    switches: dict[str, bool]


class Conf(NamedTuple):
    """Of Volcano's scheduler."""

    actions: list[str]
    plugins: dict[str, Plugin]
    configurations: dict[str, dict[str, str]]


@dataclass(slots=True)
class Source:
    queues: dict[str, Queue] = field(default_factory=dict)
    conf: Conf | None = None
    notes: dict[Note, None] = field(default_factory=dict)

    def note(self, about: Queue | str, key: str, text: str) -> None:
        name = f"Queue {about.name}" if isinstance(about, Queue) else about
        self.notes[Note(name, key, text)] = None


def read_files(paths: list[str]) -> Source:
    """Raises ConfigError."""
    source = Source()
    for path in paths:
        name = "standard input" if path == "-" else path
        content = _read_standard_input(name) if path == "-" else read_bytes(Path(path))
        read_text(decode(content, name), name, source)
    return source


def _read_standard_input(name: str) -> bytes:
    with open(0, "rb", closefd=False) as file:
        return read_bounded(file, name)


def read_text(text: str, name: str, source: Source) -> None:
    report, skipped, useful = Report(name), Counter[str](), False
    for document in read_documents(text, report):
        # The items of the API's own lists do not repeat their kind.
        listed = ""
        for item in manifests(document, report):
            kind = item.text("kind") or listed
            if kind.endswith("List"):
                listed = kind.removesuffix("List")
            elif kind == "Queue" and (item.text("apiVersion") or _GROUPS[0]).startswith(_GROUPS):
                useful = _add_queue(item, source)
            elif kind == "ConfigMap" and _add_config_map(item, name, source):
                useful = True
            elif not kind and _is_conf(item):
                useful = _add_conf(item, source)
            elif not kind:
                report.error(item.line, "this object has no 'kind'")
            else:
                skipped[kind] += 1
        if isinstance(document, Scalar) and not document.null:
            report.error(document.line, "this is no Kubernetes object: give kubectl '-o yaml'")
        elif isinstance(document, Branch) and not document.mapping:
            report.error(document.line, "this is a bare list: give all that kubectl prints")
    report.finish()
    if not useful:
        cause = f"there is no Volcano Queue here, and no ConfigMap with {_CONF}"
        kinds = ", ".join(map(quote, list(skipped)[:8]))
        raise report.fatal(0, f"{cause}; it has the kind {kinds}" if kinds else cause)
    for kind, number in skipped.items():
        source.note(
            name, kind, f"{number} skipped: only Queues and the scheduler's config are read"
        )


def _add_queue(item: Fields, source: Source) -> bool:
    meta, spec = item.child("metadata"), item.child("spec")
    queue = Queue(meta.text("name"), spec.text("parent"), at=(item.report, item.line))
    if not queue.name:
        item.missing("metadata", "a Queue has no metadata.name")
    queue.capability = _amounts(spec, "capability", queue, source)
    queue.deserved = _amounts(spec, "deserved", queue, source)
    queue.guarantee = _amounts(spec.child("guarantee"), "resource", queue, source)
    queue.weight, queue.priority = spec.count("weight") or 1, spec.count("priority")
    if queue.priority >= 2**31:
        spec.error("priority", "priority is too large")
    queue.reclaimable = spec.node("reclaimable") is None or spec.flag("reclaimable")
    queue.lineage = _lineage(meta.child("annotations"))
    for key in spec.names():
        node = spec.node(key)
        said = node.items if isinstance(node, Branch) else node and node.text != _DEFAULTS.get(key)
        if key not in _READ and said:
            source.note(queue, f"spec.{key}", _NO_EQUIVALENT.get(key, "it has no equivalent"))
    for key in set(spec.child("guarantee").names()) - {"resource"}:
        source.note(queue, f"spec.guarantee.{key}", "it has no equivalent")
    if (state := item.child("status").text("state")) in ("Closed", "Closing"):
        source.note(
            queue, "status.state", f"it is {state}, and here it is open until it is stopped"
        )
    if source.queues.setdefault(queue.name, queue) != queue:
        item.error("metadata", f"Queue {quote(queue.name)} is given twice, and the two differ")
    return True


def _amounts(owner: Fields, key: str, queue: Queue, source: Source) -> Amounts:
    fields, amounts = owner.child(key), Amounts()
    for name in fields.names():
        try:
            read = amounts_of({name: fields.text(name).strip()})
        except ValueError as error:
            fields.missing(name, f"resource {quote(name)}: {error}")
            continue
        if name.startswith(_DEVICE_CLASS):
            amounts[name.removeprefix(_DEVICE_CLASS) + SUFFIX] = read[name]
        elif name.startswith("count/") or f".{_DEVICE_CLASS}" in name or not _is_resource(name):
            source.note(queue, name, "it is left out, since no pod asks for such a resource")
        elif any(read.values()) or name not in ("cpu", "memory"):  # For these, 0 means unset.
            amounts |= read
    return amounts


def _is_resource(name: str) -> bool:
    plain = ("cpu", "memory", "pods", "ephemeral-storage")
    return name in plain or "/" in name or name.startswith(("hugepages-", "attachable-volumes-"))


def _lineage(annotations: Fields) -> tuple[tuple[str, float], ...]:
    names = annotations.text("volcano.sh/hierarchy").split("/")
    weights = annotations.text("volcano.sh/hierarchy-weights").split("/")
    if names == [""]:
        return ()
    try:
        steps = tuple(zip(map(str.strip, names), map(float, weights), strict=True))
        if all(name and 0 < weight < 2**63 for name, weight in steps):
            return steps[1:] if steps[0][0] == "root" else steps
    except ValueError:
        pass
    cause = "volcano.sh/hierarchy-weights must have a weight above 0 for each name in the hierarchy"
    annotations.error("volcano.sh/hierarchy", cause)
    return ()


def _add_config_map(item: Fields, name: str, source: Source) -> bool:
    data = item.child("data")
    for key in [_CONF] if _CONF in data.names() else data.names():
        node = data.node(key)
        if isinstance(node, Branch):
            data.error(key, f"{quote(key)} must be text: put ' |' after its colon")
        elif node and (key == _CONF or (key.endswith(".conf") and "tiers:" in node.text)):
            # Only a literal block has the file's own lines.
            own_lines = node.style == "|"
            report = (
                Report(name, node.line + 1) if own_lines else Report(f"{name}:{node.line}: {key}")
            )
            document = next(read_documents(node.text, report), None)
            _add_conf(Fields(document, key, report), source)
            report.finish()
            return True
    return False


def _is_conf(item: Fields) -> bool:
    return not {"actions", "tiers", "configurations"}.isdisjoint(item.names())


def _add_conf(fields: Fields, source: Source) -> bool:
    def each(owner: Fields, key: str) -> list[Fields]:
        return [Fields(node, f"an item of {key}", owner.report) for node in owner.items(key)]

    plugins = {
        plugin.text("name"): Plugin(
            _arguments(plugin),
            {key: plugin.flag(key) for key in plugin.names() if key.startswith("enable")},
        )
        for tier in each(fields, "tiers")
        for plugin in each(tier, "plugins")
    }
    conf = Conf(
        [word for action in fields.text("actions").split(",") if (word := action.strip())],
        plugins,
        {item.text("name"): _arguments(item) for item in each(fields, "configurations")},
    )
    for key in fields.names():
        if key not in ("actions", "tiers", "configurations"):
            source.note("scheduler", key, "it has no equivalent")
    if source.conf not in (None, conf):
        fields.report.error(fields.line, "this is a second scheduler config: give only one")
    source.conf = conf
    return True


def _arguments(owner: Fields) -> dict[str, str]:
    """A nested one is only named in a note, so its value is not needed."""
    fields = owner.child("arguments")
    nodes = {key: fields.node(key) for key in fields.names()}
    return {key: node.text if isinstance(node, Scalar) else "" for key, node in nodes.items()}
