from dataclasses import dataclass

import pytest

from corral_core.config import QueueConfig, parse_config
from corral_core.objects.placement import RECOVERY_QUEUE, Applicant, PlacementError, place
from tests.config import builders

QUEUES = """
    {name: open, submitacl: '*'}, {name: closed}, {name: old, submitacl: '*'},
    {name: teams, adminacl: ' staff', queues: [{name: a}]},
    {name: gone, parent: true, submitacl: '*'}
"""
OPEN_ROOT = f"{{name: root, submitacl: '*', queues: [{QUEUES}]}}"
WITH_DEFAULT = QUEUES + ", {name: default, submitacl: u}"


@dataclass
class View:
    config: QueueConfig
    draining: bool
    parent: "View | None"


def views(config, path="root", parent=None):
    view = View(config, path in ("root.old", "root.gone"), parent)
    found = {path: view}
    for child in config.children:
        found |= views(child, f"{path}.{child.name}", view)
    return found


def run(rules, queues=QUEUES, user="u", groups=("staff",), queue="", forced=False, **tags):
    [partition] = parse_config(builders.rules(rules, queues)).partitions
    applicant = Applicant(user, groups, queue, tags, forced)
    return place(partition.rules, applicant, views(partition.root))


CREATE = "{name: provided, create: true}"
THEN_OPEN = ", {name: fixed, value: open}"
IN_TEAMS = "create: true, parent: {name: fixed, value: teams}"

PLACED = {
    "a short name goes under root": ("", {"queue": "OPEN"}, "root.open"),
    "an ancestor's admin may submit": ("", {"queue": "root.Teams.A"}, "root.teams.a"),
    "missing parents are allowed": (CREATE, {"queue": "root.teams.x.y"}, "root.teams.x.y"),
    "dots are spelt out": (f"{{name: user, {IN_TEAMS}}}", {"user": "A.b"}, "root.teams.a_dot_b"),
    "a user name is never a path": (
        f"{{name: user, {IN_TEAMS}}}",
        {"user": "root.open"},
        "root.teams.root_dot_open",
    ),
    "a tag": (f"{{name: tag, value: NS, {IN_TEAMS}}}", {"ns": "x"}, "root.teams.x"),
    "a full path skips the parent": (
        f"{{name: tag, value: ns, {IN_TEAMS}}}",
        {"ns": "root.open"},
        "root.open",
    ),
    "fixed keeps its dots": ("{name: fixed, value: teams.a}", {}, "root.teams.a"),
    "rooted is not root": (f"{{name: fixed, value: rooted, {IN_TEAMS}}}", {}, "root.teams.rooted"),
    "root as a fixed parent": (
        "{name: user, create: true, parent: {name: fixed, value: root}}",
        {"queues": OPEN_ROOT},
        "root.u",
    ),
    "the default comes last": ("", {"queue": "x", "queues": WITH_DEFAULT}, "root.default"),
    "forced prefers recovery": ("", {"forced": True, "queues": WITH_DEFAULT}, RECOVERY_QUEUE),
    "forced still follows rules": ("", {"forced": True, "queue": "open"}, "root.open"),
}


@pytest.mark.parametrize(("rules", "given", "want"), PLACED.values(), ids=list(PLACED))
def test_placed(rules, given, want):
    assert run(rules, **given) == want


PASSED_OVER = {
    "no name": (CREATE, {}, "names no queue"),
    "no tag": ("{name: tag, value: ns}", {}, "no tag 'ns'"),
    "missing": ("{name: user}", {}, "'root.u' does not exist"),
    "parent": (CREATE, {"queue": "teams"}, "root.teams is not a leaf"),
    "draining": (CREATE, {"queue": "old"}, "root.old is draining"),
    "denied": (CREATE, {"queue": "closed"}, "may not submit to root.closed"),
    "denied above": (CREATE, {"queue": "root.teams.x", "groups": ()}, "may not create"),
    "recovery": (CREATE, {"queue": "@Recovery@", "queues": OPEN_ROOT}, "only for recovered"),
    "parent rule misses": (
        "{name: user, create: true, parent: {name: provided}}",
        {"queue": "x"},
        "parent rule (provided): 'root.x' does not exist",
    ),
}


@pytest.mark.parametrize(("rule", "given", "why"), PASSED_OVER.values(), ids=list(PASSED_OVER))
def test_the_next_rule_is_tried(rule, given, why):
    assert run(rule + THEN_OPEN, **given) == "root.open"
    with pytest.raises(PlacementError) as caught:
        run(rule, **given)
    assert why in str(caught.value)


REJECTED = {
    "bad name": (CREATE, "a b", "not a queue name"),
    "empty part": (CREATE, "root..a", "not a queue name"),
    "a letter that lower-cases to ASCII": (CREATE, "\N{KELVIN SIGN}", "not a queue name"),
    "too long with its dots spelt out": (CREATE, "a." * 11, "not a queue name"),
    "below a leaf": (CREATE, "root.open.x", "root.open is a leaf"),
    "below a draining queue": (CREATE, "root.gone.x", "root.gone is draining"),
    "reserved name": (CREATE, "root.teams.@recovery@.x", "reserved"),
    "too deep": (CREATE, "root.teams" + ".x" * 63, "more than 64 deep"),
    "too deep with its parent": (
        "{name: user, create: true, parent: {name: provided, create: true}}",
        "root.teams" + ".x" * 62,
        "more than 64 deep",
    ),
    "parent rule gives a leaf": ("{name: user, parent: {name: provided}}", "open", "is a leaf"),
}


@pytest.mark.parametrize(("rule", "queue", "why"), REJECTED.values(), ids=list(REJECTED))
def test_rejected_at_once(rule, queue, why):
    with pytest.raises(PlacementError, match=why):
        run(rule + THEN_OPEN, queue=queue)


def test_the_reason_tells_what_each_rule_did():
    with pytest.raises(PlacementError) as caught:
        run("{name: provided}, {name: user, filter: {type: deny}}", WITH_DEFAULT, user="v")
    assert str(caught.value) == (
        "rule 1 (provided): the application names no queue; "
        "rule 2 (user): its filter leaves the user out; "
        "fallback: user 'v' may not submit to root.default"
    )


def test_the_reason_stays_short_with_many_rules():
    with pytest.raises(PlacementError, match=r"480 more did not match; rule 500 \(user\)"):
        run(", ".join(["{name: user}"] * 500))


@pytest.mark.parametrize(
    ("written", "passes"),
    [
        ("type: allow", True),
        ("type: deny", False),
        ("users: [user1]", True),
        ("users: [user]", False),
        ("users: [User1]", False),
        ("users: ['ser[0-9]']", True),
        ("users: ['^ser']", False),
        ("users: ['user.*', other]", False),
        ("users: [other], groups: ['^sta']", True),
        ("type: deny, groups: [x, staff]", False),
        ("type: DENY, users: [other]", True),
    ],
)
def test_filters(written, passes):
    rules = f"{{name: fixed, value: teams.a, filter: {{{written}}}}}" + THEN_OPEN
    assert run(rules, user="user1") == ("root.teams.a" if passes else "root.open")
