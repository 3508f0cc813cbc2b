"""Who may use a queue, and how much of it: ACLs, and user and group limits."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field

from corral_core.config.amounts import Amounts, bounded, excess, read_amounts, tightest
from corral_core.config.fields import Fields
from corral_core.config.model import WILDCARD, Acl, Limit
from corral_core.config.problems import quote
from corral_core.config.values import valid_group, valid_user

_LIMIT_KEYS = ("limit", "users", "groups", "maxresources", "maxapplications")
_VALID = {"user": valid_user, "group": valid_group}
_NOBODY = Acl()


def read_acl(queue: Fields, key: str) -> Acl:
    text = queue.text(key)
    if not text:
        return _NOBODY
    if text.count(" ") > 1 or len(text.split()) > 2:
        cause = "has more than one space: write 'user1,user2 group1,group2'"
        queue.error(key, f"{key} {quote(text)} {cause}")
        return _NOBODY
    users, _, groups = text.partition(" ")
    if WILDCARD in (text.strip(), users, groups):
        return Acl(everyone=True)
    if users.endswith(",") and groups:
        queue.warn(key, f"{key}: {quote(groups)} follows the space, so it names groups, not users")

    def names(part: str, kind: str) -> frozenset[str]:
        listed = [name for name in part.split(",") if name]
        for name in listed:
            if not _VALID[kind](name):
                queue.warn(key, f"{key}: {quote(name)} is not a valid {kind} name, and is skipped")
        return frozenset(filter(_VALID[kind], listed))

    return Acl(users=names(users, "user"), groups=names(groups, "group"))


@dataclass(frozen=True, slots=True)
class LimitEntry:
    """One item of `limits`. Two are equal if they say the same."""

    description: str
    users: tuple[str, ...]
    groups: tuple[str, ...]
    limit: Limit
    fields: Fields = field(compare=False)


def read_limits(owner: Fields) -> list[LimitEntry]:
    entries = []
    users: set[str] = set()
    groups: set[str] = set()
    for node in owner.items("limits"):
        fields = Fields(node, "a limit", owner.report, _LIMIT_KEYS)
        resources = fields.child("maxresources")
        entry = LimitEntry(
            fields.text("limit"),
            _read_names(fields, "user", users),
            _read_names(fields, "group", groups),
            Limit(read_amounts(resources), fields.count("maxapplications")),
            fields,
        )
        amounts = entry.limit.max_resources
        if not entry.users and not entry.groups:
            fields.missing("users", "a limit needs users or groups")
        if groups == {WILDCARD}:
            fields.error("groups", "a limit for group '*' needs one for a named group before it")
        if amounts and len(amounts) == len(resources.names()) and not any(amounts.values()):
            fields.error("maxresources", "maxresources needs at least one value above 0")
        if resources.intact and not resources.names() and not entry.limit.max_applications:
            fields.missing("maxresources", "a limit needs maxresources, or maxapplications above 0")
        entries.append(entry)
    return entries


def _read_names(fields: Fields, kind: str, seen: set[str]) -> tuple[str, ...]:
    valid: Callable[[str], bool] = _VALID[kind]
    listed = fields.texts(f"{kind}s")
    for line, name in listed:
        if name != WILDCARD and not valid(name):
            fields.report.error(line, f"{quote(name)} is not a valid {kind} name")
        elif name in seen:
            fields.report.error(line, f"{kind} {quote(name)} has two limits on this queue")
        elif WILDCARD in seen:
            fields.report.error(line, f"{kind} {quote(name)} comes after '*', which must be last")
        seen.add(name)
    return tuple(name for _, name in listed)


def check_within_queue(entry: LimitEntry, path: str, most: Amounts, applications: int) -> None:
    if over := excess(entry.limit.max_resources, most):
        entry.fields.error("maxresources", f"the limit is above the max of {path}: {over}")
    if 0 < applications < entry.limit.max_applications:
        cause = f"the limit is above the maxapplications of {path}"
        entry.fields.error(
            "maxapplications", f"{cause}: {entry.limit.max_applications} > {applications}"
        )


def nest_limits(
    entries: list[LimitEntry], kind: str, above: ChainMap[str, Limit]
) -> tuple[dict[str, Limit], ChainMap[str, Limit]]:
    """Check a queue's user or group limits against its ancestors'.

    Returns the queue's own limits by name, and those that bound its descendants.
    """
    own: dict[str, Limit] = {}
    in_force: dict[str, Limit] = {}
    for entry in entries:
        limit = entry.limit
        for name in entry.users if kind == "user" else entry.groups:
            own[name] = in_force[name] = limit
            if (bound := above.get(name)) is not None:
                _check_nested(entry, f"{kind} {quote(name)}", "its limit", bound)
                amounts = bounded(tightest(limit.max_resources, bound.max_resources), entry.fields)
                in_force[name] = Limit(amounts, limit.max_applications)
            elif (bound := above.get(WILDCARD)) is not None:
                _check_nested(entry, f"{kind} {quote(name)}", "the limit for '*'", bound)
    return own, above.new_child(in_force) if in_force else above


def _check_nested(entry: LimitEntry, who: str, whose: str, bound: Limit) -> None:
    where = f"{whose} on a queue further up"
    if over := excess(entry.limit.max_resources, bound.max_resources):
        entry.fields.error("maxresources", f"the limit for {who} is above {where}: {over}")
    most = bound.max_applications
    if most and not 0 < entry.limit.max_applications <= most:
        cause = f"the limit for {who} needs maxapplications from 1 to {most}, to fit {where}"
        entry.fields.missing("maxapplications", cause)
