"""From the text of a queues.yaml to a Config."""

import hashlib
import re
from dataclasses import replace

from corral_core.config import secrets
from corral_core.config.document import Node, Scalar, read_documents
from corral_core.config.fields import Fields
from corral_core.config.model import Acl, Config, NodePolicy, PartitionConfig, QueueConfig, Resolver
from corral_core.config.problems import ConfigError, Report, quote, suggest
from corral_core.config.properties import partition_settings
from corral_core.config.queues import QueueReader
from corral_core.config.rules import RuleReader

DEFAULT_CONFIG_TEXT = """\
partitions:
  - name: default
    placementrules:
      - name: tag
        value: namespace
        create: true
    queues:
      - name: root
        submitacl: '*'
"""

_DEFAULT_PARTITION = "default"
_DEFAULT_WEIGHTS = {"vcore": 1.0, "memory": 1.0}
_PARTITION_KEYS = (
    "name",
    "queues",
    "placementrules",
    "limits",
    "preemption",
    "nodesortpolicy",
    "usergroupresolver",
)
_PREEMPTION_KEYS = ("enabled", "quotapreemptionenabled")
# The REST API adds these to the config in force, which people save, edit and hand back.
_REPORTED = ("extra", "deadlockdetectionenabled", "deadlocktimeoutseconds")
_CHECKSUM_ENTRY = re.compile(r"^checksum: \w{0,64}", re.MULTILINE)


def parse_config(text: str, source: str = "queues.yaml", first_line: int = 1) -> Config:
    """Read and check a config; text with nothing in it gives the default. Raises ConfigError.

    Messages call the text `source`, and its first line `first_line`. Nothing that comes of it
    holds what looks like a secret.
    """
    if not secrets.may_hold_one(text):
        return _parse(text, source, first_line, cleaning=False)
    try:
        config = _parse(text, source, first_line, cleaning=True)
    except ConfigError as error:
        lines = dict(enumerate(text.split("\n"), first_line))
        raise ConfigError(
            replace(each, cause=secrets.hide_in_message(each.cause, lines.get(each.line, "")))
            for each in error.problems
        ) from None
    return replace(config, warnings=tuple(map(secrets.hide_shapes, config.warnings)))


def _parse(text: str, source: str, first_line: int, *, cleaning: bool) -> Config:
    if not text.lstrip("\ufeff").strip():
        return parse_config(DEFAULT_CONFIG_TEXT)
    report = Report(source, first_line)
    document, has_more = _first_document(text, report)
    if document is None:
        report.warn(1, "there are no settings here, so the default config is used")
        return replace(parse_config(DEFAULT_CONFIG_TEXT), warnings=report.finish())
    if isinstance(document, Scalar):  # Not quoted: a file of tokens reads as one long text.
        raise report.fatal(document.line, "the config must be a mapping with partitions, not text")
    clean = secrets.without_secrets(document) if cleaning else document
    top = Fields(clean, "the config", report, ("partitions", "checksum", *_REPORTED))
    top.text("checksum")
    if top.node("extra") is not None:
        top.warn("extra", "extra is ignored: its settings come from the resource manager")
    partitions = _read_partitions(top)
    if cleaning and (has_more or clean != document or secrets.in_comments(text)):
        # A replay reads the text that is kept, so the config is what that says.
        warnings = report.finish()
        return replace(_parse(secrets.written(clean), source, 1, cleaning=False), warnings=warnings)
    checksum = hashlib.sha256(_CHECKSUM_ENTRY.sub("", text).encode()).hexdigest().upper()
    return Config(partitions, text, checksum, report.finish())


def _first_document(text: str, report: Report) -> tuple[Node | None, bool]:
    """And whether more follows. YuniKorn reads one document and never looks at the rest."""
    documents = (
        document
        for document in read_documents(text, report)
        if not (isinstance(document, Scalar) and document.null)
    )
    first = next(documents, None)
    try:
        second = next(documents, None)
        line = second.line if second else 0
    except ConfigError as error:
        line = report.own_line(error.problems[-1])
    if line:
        report.warn(line, "this is ignored: only the first YAML document is read")
    return first, bool(line)


def _read_partitions(top: Fields) -> tuple[PartitionConfig, ...]:
    queue_reader, rule_reader = QueueReader(), RuleReader()
    partitions: dict[str, PartitionConfig] = {}
    for node in top.items("partitions"):
        fields = Fields(node, "a partition", top.report, _PARTITION_KEYS)
        name = fields.text("name")
        if name.lower() in ("", _DEFAULT_PARTITION):
            name = _DEFAULT_PARTITION
        if name.lower() in partitions:
            cause = f"two partitions are named {quote(name)} (letter case is ignored)"
            fields.missing("name", cause)
        root, outline = queue_reader.read_tree(fields)
        if not _admits_anyone(root):
            fields.warn("queues", "no queue has a submitacl or adminacl, so nobody may submit")
        node_policy, weights = _read_node_policy(fields)
        preemption = fields.child("preemption", _PREEMPTION_KEYS)
        partitions[name.lower()] = PartitionConfig(
            name=name,
            root=root,
            rules=rule_reader.read_rules(fields, outline),
            node_policy=node_policy,
            resource_weights=weights,
            resolver=_read_resolver(fields),
            settings=partition_settings(root.properties),
            preemption=preemption.node("enabled") is None or preemption.flag("enabled"),
            quota_preemption=preemption.flag("quotapreemptionenabled"),
        )
    if not partitions:
        top.warn("partitions", "there are no partitions, so nothing can be scheduled")
    return tuple(partitions.values())


def _admits_anyone(queue: QueueConfig) -> bool:
    named = queue.submit_acl != Acl() or queue.admin_acl != Acl()
    return named or any(map(_admits_anyone, queue.children))


def _read_node_policy(partition: Fields) -> tuple[NodePolicy, dict[str, float]]:
    fields = partition.child("nodesortpolicy", ("type", "resourceweights"))
    given = fields.child("resourceweights")
    weights = {name: float(given.number(name)) for name in given.names()} or dict(_DEFAULT_WEIGHTS)
    name = fields.text("type")
    try:
        return NodePolicy(name or NodePolicy.FAIR), weights
    except ValueError:
        hint = suggest(name, map(str, NodePolicy))
        fields.error("type", f"unknown node sort policy {quote(name)}; {hint}")
        return NodePolicy.FAIR, weights


def _read_resolver(partition: Fields) -> Resolver:
    fields = partition.child("usergroupresolver", ("type",))
    name = fields.text("type")
    try:
        return Resolver(name or Resolver.NONE)
    except ValueError:
        hint = suggest(name, map(str, Resolver))
        fields.warn("type", f"unknown resolver {quote(name)}, so groups are not looked up; {hint}")
        return Resolver.NONE
