"""What a config means, and which ones are refused or warned about."""

import pytest

from corral_core.config import (
    Acl,
    Limit,
    NodeIteration,
    NodePolicy,
    PartitionSettings,
    PlacementRule,
    Resolver,
    RuleName,
    Template,
    parse_config,
)
from tests.config.builders import (
    nested,
    partition,
    problems,
    queue,
    read_a,
    read_root,
    root,
    rules,
)


def limit(who, what="maxapplications: 2"):
    return f"limits: [{{{who}, {what}}}]"


def resources(kind, amounts):
    return f"resources: {{{kind}: {{{amounts}}}}}"


def under_fixed(value, name="user"):
    return f"{{name: {name}, create: true, parent: {{name: fixed, value: {value}}}}}"


U, ANY = "users: [u]", "users: ['*']"
TWO_OF_3 = "queues: [{name: x, resources: &r {guaranteed: {m: 3}}}, {name: y, resources: *r}]"
IMPLICIT = "{name: p, queues: [{name: c}]}"

REFUSED = {
    "partition twice": ("partitions: [{queues: []}, {name: DEFAULT, queues: []}]", "two partit"),
    "no queues": (partition("name: a"), "needs a list of queues"),
    "sibling twice": (root("queues: [{name: a}, {name: A}]"), "two queues named 'A'"),
    "dot in name": (root("queues: [{name: a.b}]"), "not a queue name"),
    "long name": (root(f"queues: [{{name: {'a' * 65}}}]"), "not a queue name"),
    "no name": (root("queues: [{parent: true}]"), "has no name"),
    "misspelt name key": (root("queues: [{nmae: a}]"), "did you mean 'name'"),
    "root resources": (root(resources("max", "")), "root may not set resources"),
    "bad quantity": (queue(resources("max", "vcore: 0.5")), "such as 2 or 500m"),
    "null quantity": (queue(resources("max", "vcore: ~")), "not a quantity"),
    "guarantee over max": (
        queue("resources: {guaranteed: {vcore: 2}, max: {vcore: 1500m}}"),
        "root.a is guaranteed more than its max: 'vcore' 2 > 1500m",
    ),
    "max over a grandparent's": (
        nested(resources("max", "m: 1Gi"), f"queues: [{{name: c, {resources('max', 'm: 2Gi')}}}]"),
        "root.a.b.c is above the max of a parent: 'm' 2Gi > 1Gi",
    ),
    "grandchildren over guarantee": (nested(resources("guaranteed", "m: 5"), TWO_OF_3), "6 > 5"),
    "children over max": (queue(f"{resources('max', 'm: 5')}, {TWO_OF_3}"), "its max: 'm' 6 > 5"),
    "child without maxapplications": (nested("maxapplications: 2", ""), "from 1 to 2"),
    "child with more": (nested("maxapplications: 2", "maxapplications: 3"), "3 > 2"),
    "negative count": (queue("maxapplications: -1"), "0 or more"),
    "huge count": (queue(f"maxapplications: {2**64}"), "too large"),
    "three ACL parts": (root("adminacl: a b c"), "more than one space"),
    "two spaces in an ACL": (root("submitacl: 'a  b'"), "more than one space"),
    "scalar node policy": (partition("queues: [], nodesortpolicy: fair"), "must be a mapping"),
    "unknown node policy": (partition("queues: [], nodesortpolicy: {type: Fair}"), "mean 'fair'"),
    "negative weight": (
        partition("queues: [], nodesortpolicy: {resourceweights: {m: -1}}"),
        "0 or more",
    ),
    "two sets of limits": (
        partition(f"{limit(U)}, queues: [{{name: root, {limit(ANY)}}}]"),
        "differ from root's",
    ),
    "limit for no one": (root(limit("users: []")), "needs users or groups"),
    "limit of nothing": (root(limit(U, "maxapplications: 0")), "needs maxresources"),
    "limit of zeros": (root(limit(U, "maxresources: {m: 0}")), "one value above 0"),
    "limit over max": (
        queue(f"{resources('max', 'm: 1')}, {limit(U, 'maxresources: {m: 2}')}"),
        "above the max of root.a",
    ),
    "limit over maxapplications": (queue(f"maxapplications: 1, {limit(U)}"), "2 > 1"),
    "bad limit name": (root(limit("groups: [a@b]")), "not a valid group name"),
    "limit name twice": (root(limit("users: [u, u]")), "two limits"),
    "star not last": (root(limit("users: ['*', u]")), "must be last"),
    "lone group star": (root(limit("groups: ['*']")), "named group before it"),
    "limit over ancestor's": (
        nested(limit(U, "maxresources: {m: 1}"), limit(U, "maxresources: {m: 2}")),
        "user 'u' is above its limit",
    ),
    "limit over a type from further up": (
        nested(
            limit(U, "maxresources: {m: 1}"),
            f"{limit(U)}, queues: [{{name: c, {limit(U, 'maxresources: {m: 2}, maxapplications: 1')}}}]",  # noqa: E501
        ),
        "'m' 2 > 1",
    ),
    "limit over ancestor's star": (nested(limit(ANY), limit(U, "maxapplications: 3")), "for '*'"),
    "limit drops maxapplications": (nested(limit(U), limit(U, "maxresources: {m: 1}")), "1 to 2"),
    "template quantity": (root(f"childtemplate: {{{resources('max', 'm: x')}}}"), "not a quantity"),
    "unknown rule": (rules("{name: usr}"), "did you mean 'user'"),
    "recovery rule": (rules("{name: recovery}"), "built in"),
    "tag without value": (rules("{name: tag}"), "needs a value"),
    "bad fixed path": (rules("{name: fixed, value: a..b}"), "not a queue path"),
    "full path with a parent": (
        rules("{name: fixed, value: root.leaf, parent: {name: user}}"),
        "cannot have a parent",
    ),
    "fixed parent": (rules("{name: fixed, value: p}"), "root.p is a parent"),
    "fixed missing": (rules("{name: fixed, value: x}"), "create is off"),
    "fixed below leaf": (rules("{name: fixed, value: leaf.x, create: on}"), "below the leaf"),
    "leaf as parent": (rules(under_fixed("leaf")), "root.leaf is a leaf"),
    "filter type": (rules("{name: user, filter: {type: block}}"), "unknown filter type"),
    "filter name": (rules("{name: user, filter: {users: [a b]}}"), "not a valid user name"),
    "look-ahead": (rules("{name: user, filter: {groups: ['(?=a)']}}"), "not a regular expression"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_refused_for_one_reason_and_in_silence(text, cause, capfd):
    [problem] = problems(text)
    assert cause in problem.cause
    assert capfd.readouterr().err == ""


def warnings_of(text):
    """Apart from the one that every config gets which is too short to have an ACL."""
    return [each for each in parse_config(text).warnings if "nobody may submit" not in each]


ACCEPTED = {
    "memory with a unit, or forbidden": nested(
        resources("max", "memory: 1Mi"), resources("max", "memory: 0, vcore: 1")
    ),
    "no children": partition("queues: []"),
    "parent off with children": nested("parent: false", "maxapplications: 0"),
    "a type the bound lacks": nested(resources("max", "m: 1"), resources("max", "n: 9")),
    "guarantees that just fit": nested(resources("guaranteed", "m: 6"), TWO_OF_3),
    "equal limits twice": partition(f"{limit(U)}, queues: [{{name: root, {limit(U)}}}]"),
    "named limit above its queue's star": nested(
        "limits: [{users: [u], maxapplications: 9}, {users: ['*'], maxapplications: 1}]", limit(U)
    ),
    "preemption off": partition("queues: [], preemption: {enabled: false}"),
    "preemption on": partition(
        "preemption: {enabled: true, quotapreemptionenabled: true}, queues: []"
    ),
    "preemption property": queue("properties: {preemption.delay: 1s}"),
    "fixed created": rules("{name: Fixed, value: p.new.er, create: true}"),
    "fixed under fixed": rules(
        "{name: fixed, value: c, parent: {name: fixed, value: p}}", IMPLICIT
    ),
    "Go pattern": rules(r"{name: user, filter: {users: ['(?i)^\pL+[[:digit:]]\z']}}"),
    "someone else's property": queue("properties: {owner: me}"),
}


@pytest.mark.parametrize("text", ACCEPTED.values(), ids=list(ACCEPTED))
def test_accepted_without_a_warning(text):
    assert warnings_of(text) == []


WARNED = {
    "no partitions": ("partitions: []", "nothing can be scheduled"),
    "bad value": (queue("properties: {priority.offset: high}"), "the default replaces"),
    "bad setting": (root("properties: {corral.reservation.delay: 5}"), "or off"),
    "unknown setting": (root("properties: {corral.node.iterater: a}"), "'corral.node.iterator'?"),
    "setting off root": (queue("properties: {corral.completing.timeout: 1s}"), "except on root"),
    "zero max": (queue(resources("max", "vcore: 0")), "sets no limit"),
    "cpu for vcore": (queue(resources("max", "cpu: 64")), "CPUs are called 'vcore'"),
    "the same in a limit": (queue("limits: [{users: [u], maxresources: {CPU: 1}}]"), "'vcore'"),
    "memory without a unit": (queue(resources("guaranteed", "memory: 512")), "only 512 bytes"),
    "fraction": (queue("maxapplications: 2.5"), "read as 2"),
    "bad ACL name": (root("submitacl: 'a,1b'"), "'1b' is not a valid user name"),
    "space after a comma": (root("submitacl: 'a, b'"), "names groups, not users"),
    "misspelt property": (
        queue("properties: {corral.reservation.job: 2}"),
        "mean 'corral.reservation.jobs'",
    ),
    "bad property, once": (
        nested("properties: {corral.gang.mend.timeout: 0s}", "properties: {owner: me}"),
        "longer than 0s",
    ),
    "weight in words": (queue("properties: {corral.runlimit.weight: half}"), "such as 0.5"),
    "template on a leaf": (queue(f"childtemplate: {{{resources('max', 'm: x')}}}"), "on a leaf"),
    "unknown resolver": (partition("queues: [], usergroupresolver: {type: LDAP}"), "mean 'ldap'"),
    "capital Deny": (rules("{name: user, filter: {type: Deny}}"), "YuniKorn allows"),
    "pattern in a list": (rules("{name: user, filter: {users: [a, 'b.*']}}"), "is skipped"),
    "unmarked parent as leaf": (rules("{name: fixed, value: p}", IMPLICIT), "is a parent"),
    "unmarked parent as parent": (rules(under_fixed("p"), IMPLICIT), "YuniKorn refuses it"),
    "capitals": (rules("{name: fixed, value: Dev}", "{name: Dev}"), "YuniKorn refuses it"),
}


@pytest.mark.parametrize(("text", "cause"), WARNED.values(), ids=list(WARNED))
def test_accepted_with_a_warning(text, cause):
    [warning] = warnings_of(text)
    assert warning.startswith("queues.yaml:1: ")
    assert cause in warning


@pytest.mark.parametrize("acl", ["", "submitacl: ' '", "submitacl: u", "adminacl: ' g'"])
def test_a_partition_that_admits_nobody_gets_a_warning(acl):
    shut = "queues.yaml:1: no queue has a submitacl or adminacl, so nobody may submit"
    named = acl.endswith(("u", "g'"))
    assert parse_config(nested("parent: true", acl)).warnings == (() if named else (shut,))


def test_a_bare_partition_gets_the_defaults():
    [got] = parse_config(partition("queues: [{name: A}]")).partitions
    assert (got.name, got.root.name, got.root.leaf) == ("default", "root", False)
    assert [(child.name, child.leaf) for child in got.root.children] == [("a", True)]
    assert got.rules == (PlacementRule(RuleName.PROVIDED),)
    assert (got.node_policy, got.resource_weights) == (NodePolicy.FAIR, {"vcore": 1, "memory": 1})
    assert (got.resolver, got.settings) == (Resolver.NONE, PartitionSettings())


def test_a_partition_s_own_settings():
    [got] = parse_config(
        partition(
            "name: GPU, usergroupresolver: {type: os},"
            "nodesortpolicy: {type: binpacking, resourceweights: {m: 2.5}},"
            "queues: [{name: Root, properties: {corral.node.iterator: roundrobin,"
            " corral.reservation.delay: off, corral.completing.timeout: 1ms}}]"
        )
    ).partitions
    assert (got.name, got.resolver, got.root.children) == ("GPU", Resolver.OS, ())
    assert (got.node_policy, got.resource_weights) == (NodePolicy.BINPACKING, {"m": 2.5})
    assert got.settings == PartitionSettings(NodeIteration.ROUND_ROBIN, None, 10**6)


def test_reservations_may_start_at_once():
    [got] = parse_config(root("properties: {corral.reservation.delay: 0s}")).partitions
    assert got.settings.reservation_delay_ns == 0


def test_zeros_count_only_beside_a_positive_amount():
    got = read_a(queue("resources: {guaranteed: {m: 0}, max: {m: 0, n: 1}}"))
    assert (got.guaranteed, got.max) == ({}, {"m": 0, "n": 1})


@pytest.mark.parametrize(
    ("key", "value", "inherited"),
    [
        ("application.sort.policy", "fair", "fair"),
        ("priority.policy", "fence", "default"),
        ("priority.offset", "5", "0"),
        ("preemption.policy", "fence", "default"),
        ("preemption.policy", "disabled", "disabled"),
        ("corral.preemption.priority", "enabled", "enabled"),
        ("corral.reservation.jobs", "3", "3"),
        ("corral.fairness.halflife", "1h", "off"),
    ],
)
def test_inheritance(key, value, inherited):
    a = read_a(nested(f"properties: {{{key}: {value}, own: a}}", "properties: {own: b}"))
    assert a.properties == {key: value, "own": "a"}
    assert a.children[0].properties == {key: inherited, "own": "b"}


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("", (True, False)),
        ("enabled: false", (False, False)),
        ("quotapreemptionenabled: true", (True, True)),
    ],
)
def test_the_partition_s_preemption_switches(text, want):
    [read] = parse_config(partition(f"queues: [], preemption: {{{text}}}")).partitions
    assert (read.preemption, read.quota_preemption) == want


def test_an_empty_template_gives_way_to_the_parent_s():
    outer = f"childtemplate: {{maxapplications: 3, {resources('max', 'vcore: 1')}}}"
    a = read_a(nested(outer, "parent: true, childtemplate: {properties: {k: ''}}"))
    assert a.template == a.children[0].template == Template(max={"vcore": 1000}, max_applications=3)


def test_a_partition_s_limits_go_to_root_in_order():
    got = read_root(partition("queues: [], " + limit("users: [u], groups: [z, a, '*']")))
    assert got.user_limits == {"u": Limit({}, 2)}
    assert list(got.group_limits) == ["z", "a", "*"]


@pytest.mark.parametrize(
    ("text", "want"),
    [
        *[(text, Acl(everyone=True)) for text in ("*", " *", "* g", "u *")],
        *[(text, Acl()) for text in ("", " ")],
        ("u,v ", Acl(users=frozenset("uv"))),
        (" g,h", Acl(groups=frozenset("gh"))),
        ("u,*", Acl(users=frozenset("u"))),
        ("a:b c.d", Acl(users=frozenset({"a:b"}), groups=frozenset({"c.d"}))),
    ],
)
def test_acls(text, want):
    assert read_root(root(f"submitacl: '{text}'")).submit_acl == want
