"""Reads and checks the queue tree of a partition."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from corral_core.config.access import (
    LimitEntry,
    check_within_queue,
    nest_limits,
    read_acl,
    read_limits,
)
from corral_core.config.amounts import Amounts, bounded, excess, read_amounts, tightest
from corral_core.config.document import Node
from corral_core.config.fields import Fields
from corral_core.config.model import (
    INT64_MAX,
    MAX_QUEUE_DEPTH,
    MAX_QUEUES,
    RECOVERY_QUEUE,
    ROOT,
    Limit,
    QueueConfig,
    Template,
)
from corral_core.config.problems import quote
from corral_core.config.properties import handed_down, read_properties
from corral_core.config.values import QUEUE_NAME_RULE, valid_queue_name

_QUEUE_KEYS = (
    "name",
    "parent",
    "resources",
    "maxapplications",
    "properties",
    "submitacl",
    "adminacl",
    "childtemplate",
    "queues",
    "limits",
)
_TEMPLATE_KEYS = ("maxapplications", "properties", "resources")
_RESOURCES_KEYS = ("guaranteed", "max")


class Outline(NamedTuple):
    """A queue as the file spells it, for checking placement rules."""

    name: str
    marked_parent: bool
    children: Mapping[str, "Outline"]  # By lower-case name.


@dataclass(frozen=True, slots=True)
class _Above:
    """What a queue's ancestors hand down."""

    path: str = ""
    depth: int = 0
    max: Amounts = field(default_factory=dict)
    max_applications: int = 0
    properties: Mapping[str, str] = field(default_factory=dict)
    template: Template | None = None
    users: ChainMap[str, Limit] = field(default_factory=ChainMap)
    groups: ChainMap[str, Limit] = field(default_factory=ChainMap)


class _Subtree(NamedTuple):
    config: QueueConfig
    outline: Outline
    promised: Amounts  # Its guarantee, or else the sum of its children's.


class QueueReader:
    """Reads the partitions of one file, counting their queues together."""

    def __init__(self) -> None:
        self._count = 0

    def read_tree(self, partition: Fields) -> tuple[QueueConfig, Outline]:
        top = partition.items("queues")
        if partition.node("queues") is None:
            partition.missing("queues", "a partition needs a list of queues")
        root = Fields(top[0] if len(top) == 1 else None, "a queue", partition.report, _QUEUE_KEYS)
        # A lone queue whose name could not be read is most likely root.
        if (root.text("name") or ("" if root.intact else ROOT)).lower() == ROOT:
            top = root.items("queues")
        else:
            root = Fields(None, "a queue", partition.report)
            root.line = partition.line
        limits, shared = read_limits(root), read_limits(partition)
        if limits and shared and limits != shared:
            partition.error("limits", "the partition's limits differ from root's: keep one of them")
        tree = self._read(root, ROOT, top, limits or shared, _Above())
        return tree.config, tree.outline

    def _read(
        self, queue: Fields, name: str, below: list[Node], limits: list[LimitEntry], above: _Above
    ) -> _Subtree:
        on_root = above.depth == 0
        path = ROOT if on_root else f"{above.path}.{name.lower()}"
        self._check_size(queue, above)
        marked_parent = queue.flag("parent") or on_root
        leaf = not marked_parent and not below
        guaranteed, most = _read_resources(queue, path, above)
        applications = _read_max_applications(queue, path, above)
        for entry in limits:
            check_within_queue(entry, path, most, applications)
        user_limits, users = nest_limits(limits, "user", above.users)
        group_limits, groups = nest_limits(limits, "group", above.groups)
        properties = read_properties(queue, above.properties, on_root=on_root)
        template = _read_template(queue, leaf) or above.template
        children: list[_Subtree] = []
        promised = guaranteed
        if below:
            here = _Above(
                path=path,
                depth=above.depth + 1,
                max=bounded(tightest(most, above.max), queue),
                max_applications=applications,
                properties=handed_down(properties),
                template=template,
                users=users,
                groups=groups,
            )
            children = self._read_children(queue, below, here)
            total = _sum_guarantees(queue, children, guaranteed, here)
            promised = guaranteed if any(guaranteed.values()) else total
        config = QueueConfig(
            name=name.lower(),
            leaf=leaf,
            guaranteed=_unless_zero(guaranteed),
            max=_unless_zero(most),
            max_applications=applications,
            properties=properties,
            submit_acl=read_acl(queue, "submitacl"),
            admin_acl=read_acl(queue, "adminacl"),
            template=template,
            user_limits=user_limits,
            group_limits=group_limits,
            children=tuple(child.config for child in children),
        )
        outline = {child.config.name: child.outline for child in children}
        return _Subtree(config, Outline(name, marked_parent, outline), promised)

    def _check_size(self, queue: Fields, above: _Above) -> None:
        self._count += 1
        if self._count > MAX_QUEUES:
            raise queue.report.fatal(queue.line, f"the config has more than {MAX_QUEUES:,} queues")
        if above.depth >= MAX_QUEUE_DEPTH:
            cause = f"queues are nested more than {MAX_QUEUE_DEPTH} deep"
            raise queue.report.fatal(queue.line, cause)

    def _read_children(self, parent: Fields, nodes: list[Node], here: _Above) -> list[_Subtree]:
        children = []
        seen = set()
        for node in nodes:
            queue = Fields(node, "a queue", parent.report, _QUEUE_KEYS)
            name = queue.text("name")
            if not valid_queue_name(name):
                if name:
                    queue.error("name", f"{quote(name)} is not a queue name: {QUEUE_NAME_RULE}")
                else:
                    queue.missing("name", f"a queue under {here.path} has no name")
                name = "?"
            elif name.lower() in seen:
                cause = f"{here.path} has two queues named {quote(name)} (letter case is ignored)"
                queue.error("name", cause)
            elif f"{here.path}.{name.lower()}" == RECOVERY_QUEUE:
                queue.warn("name", f"{RECOVERY_QUEUE} is kept for recovered applications")
            seen.add(name.lower())
            below = queue.items("queues")
            children.append(self._read(queue, name, below, read_limits(queue), here))
        return children


def _unless_zero(amounts: Amounts) -> Amounts:
    return amounts if any(amounts.values()) else {}


def _read_max(resources: Fields) -> Amounts:
    most = read_amounts(resources.child("max"))
    if most and not any(most.values()):
        cause = "a max of only zeros sets no limit; to forbid a type, also give another one above 0"
        resources.warn("max", cause)
    return most


def _read_resources(queue: Fields, path: str, above: _Above) -> tuple[Amounts, Amounts]:
    if queue.node("resources") is None:
        return {}, {}
    resources = queue.child("resources", _RESOURCES_KEYS)
    if above.depth == 0:
        if any(map(resources.node, _RESOURCES_KEYS)):
            queue.error("resources", "root may not set resources: it has what the nodes have")
        return {}, {}
    guaranteed, most = read_amounts(resources.child("guaranteed")), _read_max(resources)
    if over := excess(guaranteed, most):
        resources.error("guaranteed", f"{path} is guaranteed more than its max: {over}")
    if over := excess(most, above.max):
        resources.error("max", f"the max of {path} is above the max of a parent: {over}")
    return guaranteed, most


def _read_max_applications(queue: Fields, path: str, above: _Above) -> int:
    applications, most = queue.count("maxapplications"), above.max_applications
    if most and applications > most:
        cause = f"the maxapplications of {path} is above its parent's: {applications} > {most}"
        queue.error("maxapplications", cause)
    elif most and not applications:
        cause = f"{path} needs maxapplications from 1 to {most}, because its parent sets it"
        queue.missing("maxapplications", cause)
    return applications


def _sum_guarantees(
    queue: Fields, children: list[_Subtree], guaranteed: Amounts, here: _Above
) -> Amounts:
    total: dict[str, int] = {}
    for child in children:
        for name, amount in child.promised.items():
            total[name] = min(total.get(name, 0) + amount, INT64_MAX)
    cause = f"the children of {here.path} are together guaranteed more than"
    if over := excess(total, guaranteed):
        queue.error("resources", f"{cause} it is: {over}")
    elif over := excess(total, here.max):
        queue.error("resources", f"{cause} its max: {over}")
    return bounded(total, queue)


def _read_template(queue: Fields, leaf: bool) -> Template | None:
    if queue.node("childtemplate") is None:
        return None
    template = queue.child("childtemplate", _TEMPLATE_KEYS)
    resources = template.child("resources", _RESOURCES_KEYS)
    applications = template.count("maxapplications")
    properties = {key: text for key, text in read_properties(template, {}).items() if key and text}
    quantities = [resources.child(key).text_map() for key in _RESOURCES_KEYS]
    if not (applications or properties or any(any(texts.values()) for texts in quantities)):
        return None
    if leaf:
        queue.warn("childtemplate", "childtemplate has no effect on a leaf: add 'parent: true'")
        return None
    guaranteed = _unless_zero(read_amounts(resources.child("guaranteed")))
    most = _unless_zero(_read_max(resources))
    if over := excess(guaranteed, most):
        resources.warn("guaranteed", f"the template guarantees more than its max: {over}")
    return Template(guaranteed, most, applications, properties)
