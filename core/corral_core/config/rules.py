"""Reads and checks the placement rules of a partition."""

import re
from collections.abc import Callable

import re2

from corral_core.config.document import Node
from corral_core.config.fields import Fields
from corral_core.config.model import (
    MAX_QUEUE_DEPTH,
    ROOT,
    NameMatcher,
    PlacementRule,
    RuleFilter,
    RuleName,
)
from corral_core.config.problems import quote, suggest
from corral_core.config.queues import Outline
from corral_core.config.values import (
    QUEUE_NAME_RULE,
    is_full_path,
    valid_group,
    valid_queue_name,
    valid_user,
)

MAX_RULES = 10_000
MAX_PATTERN_STEPS = 1_000_000

_RULE_KEYS = ("name", "create", "value", "parent", "filter")
_FILTER_KEYS = ("type", "users", "groups")
_PATTERN_CHARACTER = re.compile(r"[\^$*+?()\[{}|]")
_NAMES = {name.value: name for name in RuleName}


class RuleReader:
    """Reads the partitions of one file, counting their rules together."""

    def __init__(self) -> None:
        self._count = 0
        self._pattern_steps = 0

    def read_rules(self, partition: Fields, root: Outline) -> tuple[PlacementRule, ...]:
        rules = []
        for node in partition.items("placementrules"):
            chain = self._chain(node, partition)
            if (rule := self._read_chain(chain)) is not None:
                _check_fixed_path(chain, rule.create, root)
                rules.append(rule)
        return tuple(rules) or (PlacementRule(RuleName.PROVIDED),)

    def _chain(self, node: Node | None, partition: Fields) -> list[Fields]:
        """A rule and its parents, the one nearest to root first."""
        chain = []
        while node is not None:
            self._count += 1
            if self._count > MAX_RULES:
                cause = f"the config has more than {MAX_RULES:,} placement rules"
                raise partition.report.fatal(node.line, cause)
            chain.append(Fields(node, "a placement rule", partition.report, _RULE_KEYS))
            node = chain[-1].node("parent")
        return chain[::-1]

    def _read_chain(self, chain: list[Fields]) -> PlacementRule | None:
        rule = None
        sound = True
        for fields in chain:
            name = _read_name(fields)
            value, create = fields.text("value").lower(), fields.flag("create")
            rule_filter = self._read_filter(fields.child("filter", _FILTER_KEYS))
            if name is not None and _check_value(fields, name, value) and fields.intact:
                rule = PlacementRule(name, create, value, rule, rule_filter)
            else:
                sound = False
        return rule if sound else None

    def _read_filter(self, fields: Fields) -> RuleFilter | None:
        kind = fields.text("type")
        allow = kind.lower() != "deny"
        if kind.lower() not in ("", "allow", "deny"):
            cause = f"unknown filter type {quote(kind)}; {suggest(kind, ('allow', 'deny'))}"
            fields.error("type", cause)
        elif not allow and kind != "deny":
            fields.warn("type", f"{quote(kind)} denies here, but YuniKorn allows: write 'deny'")
        users = self._read_matcher(fields, "user", valid_user)
        groups = self._read_matcher(fields, "group", valid_group)
        if users is None and groups is None:
            # Without lists, allow passes everyone, and deny no one: it is an empty allow list.
            return None if allow else RuleFilter(allow=True)
        return RuleFilter(allow, users or NameMatcher(), groups or NameMatcher())

    def _read_matcher(
        self, fields: Fields, kind: str, valid: Callable[[str], bool]
    ) -> NameMatcher | None:
        listed = fields.texts(f"{kind}s")
        if len(listed) == 1 and _PATTERN_CHARACTER.search(listed[0][1]):
            return self._compile(fields, *listed[0])
        for line, name in listed:
            if valid(name):
                continue
            cause = f"{quote(name)} is not a valid {kind} name"
            if len(listed) == 1:
                fields.report.error(line, f"{cause} or regular expression")
            else:
                fields.report.warn(line, f"{cause}, and is skipped; a pattern must stand alone")
        return NameMatcher(frozenset(name for _, name in listed if valid(name))) if listed else None

    def _compile(self, fields: Fields, line: int, pattern: str) -> NameMatcher:
        options = re2.Options()
        options.log_errors = False
        options.never_capture = True
        try:
            compiled = re2.compile(pattern, options)
        except re2.error as error:
            why = error.args[0].decode(errors="replace").partition(":")[0]
            fields.report.error(line, f"{quote(pattern)} is not a regular expression: {why}")
            return NameMatcher()
        self._pattern_steps += compiled.programsize
        if self._pattern_steps > MAX_PATTERN_STEPS:
            cause = f"the regular expressions compile to more than {MAX_PATTERN_STEPS:,} steps"
            raise fields.report.fatal(line, cause)
        return NameMatcher(pattern=pattern, search=compiled.search, steps=compiled.programsize)


def _read_name(rule: Fields) -> RuleName | None:
    name = rule.text("name")
    if not name:
        rule.missing("name", f"a placement rule needs a name: {', '.join(_NAMES)}")
    elif name.lower() == "recovery":
        rule.error("name", "the recovery rule is built in, and may not be listed")
    elif name.lower() not in _NAMES:
        rule.error("name", f"unknown placement rule {quote(name)}; {suggest(name, _NAMES)}")
    return _NAMES.get(name.lower())


def _check_value(rule: Fields, name: RuleName, value: str) -> bool:
    if name in (RuleName.TAG, RuleName.FIXED) and not value:
        what = "tag" if name is RuleName.TAG else "queue"
        rule.missing("value", f"a {name} rule needs a value: the name of the {what}")
    elif name is not RuleName.FIXED:
        return True
    elif not all(map(valid_queue_name, value.split("."))):
        rule.error("value", f"{quote(value)} is not a queue path: between dots, {QUEUE_NAME_RULE}")
    elif is_full_path(value) and rule.node("parent") is not None:
        rule.error("value", f"{quote(value)} starts at root, so its rule cannot have a parent")
    else:
        return True
    return False


def _check_fixed_path(chain: list[Fields], create: bool, root: Outline) -> None:
    """Check the part of a rule's path that is the same for every application.

    YuniKorn's own check is confused by capitals and by parents without `parent: true`. A rule is
    refused only if that check fails too, so that no file which works there is refused here.
    """
    fault = _fixed_path_fault(chain, create, root, as_yunikorn=False)
    their_fault = _fixed_path_fault(chain, create, root, as_yunikorn=True)
    if fault and their_fault:
        chain[0].error("value", fault)
    elif fault:
        chain[0].warn("value", fault)
    elif their_fault:
        advice = "write names in lower case, paths from 'root.', and 'parent: true' on parents"
        chain[0].warn("value", f"this rule works here, but YuniKorn refuses it: {advice}")


def _fixed_path_fault(chain: list[Fields], create: bool, root: Outline, as_yunikorn: bool) -> str:
    values = []
    for rule in chain:
        name, value = rule.text("name"), rule.text("value")
        if (name if as_yunikorn else name.lower()) != RuleName.FIXED:
            break
        values.append(value)
    if not values:
        return ""
    wants_parent = len(values) < len(chain)
    full = values[0].startswith(ROOT) if as_yunikorn else is_full_path(values[0].lower())
    path = ".".join(values if full else [ROOT, *values]).lower()
    parts = path.split(".")
    if not as_yunikorn and len(parts) + wants_parent > MAX_QUEUE_DEPTH:
        return f"the rule's queue is nested more than {MAX_QUEUE_DEPTH} deep"
    queue = Outline("", True, {ROOT: root})
    for depth, part in enumerate(parts):
        child = queue.children.get(part)
        if not queue.children and not queue.marked_parent:
            return f"the rule's queue {quote(path)} is below the leaf {'.'.join(parts[:depth])}"
        if child is None or (as_yunikorn and child.name != part):
            return "" if create else f"the rule's queue {quote(path)} is missing, and create is off"
        queue = child
    is_parent = queue.marked_parent or (bool(queue.children) and not as_yunikorn)
    if is_parent == wants_parent:
        return ""
    if wants_parent:
        return f"the parent rule's queue {path} is a leaf: give it 'parent: true'"
    return f"the rule's queue {path} is a parent, and applications run only in leaves"
