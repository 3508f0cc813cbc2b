"""Admission, queues that rules create, and reloads."""

import json

import pytest

from tests.scenarios.cluster import config, partition, partitions, q, rules, size

CLOSED = {"submitacl": ""}
CREATE = [{"name": "provided", "create": True}]
FORCE = {"application.create.force": "true"}


async def lands_in(c, queue, **options):
    """The queue that a new application ends up in, or None if it is rejected."""
    c.app("probe", queue, **options)
    rejected = (await c.sync()).rejected
    path = None if rejected else (await c.applications())["probe"].queue
    c.remove_application("probe")
    return path


# Sue, of groups dev and ops, submits to root.p.a.
ACLS = {
    "no ACL admits no one": ({}, {}, False),
    "* admits all": ({}, {"submitacl": "*"}, True),
    "a listed user": ({}, {"submitacl": "bob,sue"}, True),
    "another user": ({}, {"submitacl": "bob"}, False),
    "any listed group": ({}, {"submitacl": "bob art,ops"}, True),
    "a leading space lists only groups": ({}, {"submitacl": " dev"}, True),
    "a user's name among the groups": ({}, {"submitacl": " sue"}, False),
    "a group's name among the users": ({}, {"submitacl": "dev"}, False),
    "* as the groups": ({}, {"submitacl": "bob *"}, True),
    "an admin may submit": ({}, {"adminacl": "sue"}, True),
    "an ancestor's admin may submit": ({"adminacl": " ops"}, {}, True),
    "a leaf cannot deny what its parent allows": ({"submitacl": "sue"}, {"submitacl": "bob"}, True),
}


@pytest.mark.parametrize(("parent", "leaf", "admitted"), **rules(ACLS))
async def test_acls(start, parent, leaf, admitted):
    c = await start(config(q("p", q("a", **leaf), **parent), root=CLOSED))
    path = await lands_in(c, "p.a", user="sue", groups=["dev", "ops"])
    assert path == ("root.p.a" if admitted else None)


ADMISSION = {
    "queue names ignore case": (config(), "A", {}, "root.a"),
    "a missing queue is not created unasked": (config(), "b", {}, None),
    "root.default takes what no rule places": (config(q("default")), "b", {}, "root.default"),
    "a parent takes no applications": (config(q("p", q("a"))), "p", {}, None),
    "a rule creates the whole path": (config(placementrules=CREATE), "p.b", {}, "root.p.b"),
    "nothing is created below a leaf": (config(placementrules=CREATE), "a.b", {}, None),
    "creating needs the ancestor's ACL": (
        config(root=CLOSED, placementrules=CREATE),
        "b",
        {},
        None,
    ),
    "a forced application is placed as usual if it can be": (config(), "a", FORCE, "root.a"),
    "or else it goes to the recovery queue": (config(root=CLOSED), "a", FORCE, "root.@recovery@"),
    "the recovery queue is closed to others": (
        config(placementrules=CREATE),
        "@recovery@",
        {},
        None,
    ),
    "the default config has a queue for each namespace": ("", "a", {"Namespace": "ml"}, "root.ml"),
}


@pytest.mark.parametrize(("text", "queue", "tags", "want"), **rules(ADMISSION))
async def test_admission(start, text, queue, tags, want):
    assert await lands_in(await start(text), queue, tags=tags) == want


async def test_a_forced_application_needs_no_user(start):
    c = await start()
    c.app("x", user="", tags=FORCE)
    await c.sync()
    app = (await c.applications())["x"]
    assert (app.user, app.groups) == ("nobody", ["nogroup"])


async def test_dynamic_queues_go_once_they_are_empty(start):
    c = await start(config(placementrules=CREATE))
    c.app("x", "p.b")
    await c.after(60)
    kinds = {path: (queue.managed, queue.leaf) for path, queue in (await c.queues()).items()}
    assert kinds["root.p"] == (False, False)
    assert kinds["root.p.b"] == (False, True)
    c.remove_application("x")
    await c.after(10)
    assert list(await c.queues()) == ["root", "root.a"]


def templated(*queues, cores=4, **root):
    template = {
        "maxapplications": 3,
        "resources": {"max": size(cores), "guaranteed": size(1)},
        "properties": {"application.sort.policy": "fair"},
    }
    return config(*queues, root={"childtemplate": template, **root}, placementrules=CREATE)


async def bounds(c, path):
    await c.sync()
    queue = (await c.queues())[path]
    return queue.max.get("vcore"), queue.guaranteed.get("vcore"), queue.max_applications


async def test_a_template_reaches_only_dynamic_leaves(start):
    own = q("own", parent=True, childtemplate={"maxapplications": 7})
    c = await start(templated(q("a"), q("p", parent=True), own), n1=9)
    for name, queue in {"x": "p.new", "y": "mid.new", "z": "own.new"}.items():
        c.app(name, queue)
    assert await bounds(c, "root.p.new") == await bounds(c, "root.mid.new") == (4000, 1000, 3)
    assert await bounds(c, "root.a") == await bounds(c, "root.mid") == (None, None, 0)
    assert await bounds(c, "root.own.new") == (None, None, 7)
    c.ask("x", "x", size(1), 9)
    assert len(await c.placed()) == 4


async def test_a_dynamic_queue_has_the_template_s_properties_and_inherits_none(start):
    c = await start(templated(props={"application.sort.priority": "disabled"}))
    c.app("x", "new")
    await c.sync()
    assert (await c.queues())["root.new"].properties == {"application.sort.policy": "fair"}


async def test_an_edited_template_reaches_only_new_queues(start):
    c = await start(templated(cores=4))
    c.app("x", "old")
    await c.reload(templated(cores=8))
    c.app("y", "new")
    assert await bounds(c, "root.old") == (4000, 1000, 3)
    assert await bounds(c, "root.new") == (8000, 1000, 3)


def cores(tag, milli):
    return {f"namespace.resource{tag}": json.dumps({"resources": {"vcore": {"value": milli}}})}


NAMESPACE_TAGS = {
    "tags overwrite the template": (
        [cores("quota", 9000) | cores("guaranteed", 2000) | {"namespace.resourcemaxapps": "5"}],
        (9000, 2000, 5),
    ),
    "a max alone clears the guarantee": ([cores("quota", 9000)], (9000, None, 3)),
    "a guarantee alone clears the max": ([cores("guaranteed", 2000)], (None, 2000, 3)),
    "the latest application wins": ([cores("quota", 9000), cores("quota", 500)], (500, None, 3)),
    "an application without tags changes nothing": ([cores("quota", 500), {}], (500, None, 3)),
    "keys ignore case": ([{"Namespace.ResourceMaxApps": "5"}], (4000, 1000, 5)),
    "broken JSON is ignored": ([{"namespace.resourcequota": "{"}], (4000, 1000, 3)),
    "a negative max is ignored": ([cores("quota", -1)], (4000, 1000, 3)),
    "a bad count is ignored": ([{"namespace.resourcemaxapps": "-1"}], (4000, 1000, 3)),
}


@pytest.mark.parametrize(("arrivals", "want"), **rules(NAMESPACE_TAGS))
async def test_namespace_tags(start, arrivals, want):
    c = await start(templated())
    for index, tags in enumerate(arrivals):
        c.app(f"dynamic{index}", "new", tags=tags)
        c.app(f"managed{index}", "a", tags=tags)
    assert await bounds(c, "root.new") == want
    assert await bounds(c, "root.a") == (None, None, 0)


async def test_a_tag_that_raises_the_max_wakes_the_queue(start):
    c = await start(templated(cores=1), n1=9)
    c.job("x", 2, queue="new")
    assert await c.placed() == []
    c.app("y", "new", tags=cores("quota", 2000))
    assert await c.placed() == ["x"]


async def test_a_removed_queue_drains_and_then_goes(start):
    c = await start(config(q("a"), q("p", q("b"))), n1=9)
    c.job("x", queue="p.b")
    await c.sync()
    assert (await c.reload(config())).released == []
    await c.after(60)
    states = {path: queue.state for path, queue in (await c.queues()).items()}
    assert (states["root.a"], states["root.p"], states["root.p.b"]) == ("Active", *["Draining"] * 2)
    assert await lands_in(c, "p.b") is None
    c.ask("x", "more", size(1))
    assert await c.placed() == ["more"]
    c.remove_application("x")
    await c.after(10)
    assert list(await c.queues()) == ["root", "root.a"]


async def test_a_draining_queue_that_returns_is_active(start):
    c = await start(config(q("a"), q("b")))
    c.app("x", "b")
    await c.reload(config())
    await c.reload(config(q("a"), q("b")))
    assert await lands_in(c, "b") == "root.b"
    c.remove_application("x")
    await c.after(60)
    assert (await c.queues())["root.b"].state == "Active"


async def test_dynamic_queues_drain_with_their_parent(start):
    c = await start(config(q("a"), q("p", parent=True), placementrules=CREATE))
    c.app("x", "p.old")
    await c.reload(config(placementrules=CREATE))
    assert await lands_in(c, "p.old") is None
    assert await lands_in(c, "p.new") is None
    await c.reload(config(q("a"), q("p", parent=True), placementrules=CREATE))
    assert await lands_in(c, "p.old") == "root.p.old"


async def test_a_dynamic_queue_that_is_listed_becomes_managed(start):
    c = await start(config(placementrules=CREATE))
    c.app("x", "b")
    await c.reload(config(q("a"), q("b", max=2)))
    c.remove_application("x")
    await c.after(60)
    queue = (await c.queues())["root.b"]
    assert (queue.managed, queue.max) == (True, {"vcore": 2000})


async def test_a_leaf_that_becomes_a_parent_keeps_serving_its_applications(start):
    c = await start(n1=9)
    c.job("x")
    await c.sync()
    await c.reload(config(q("a", q("b"))))
    assert await lands_in(c, "a") is None
    c.ask("x", "more", size(1))
    c.job("y", queue="a.b")
    assert sorted(await c.placed()) == ["more", "y"]
    assert (await c.queues())["root.a"].allocated == {"vcore": 3000}


async def test_a_parent_that_becomes_a_leaf_keeps_serving_its_children(start):
    c = await start(config(q("a", q("b"))), n1=9)
    c.job("x", queue="a.b")
    await c.sync()
    await c.reload(config())
    c.ask("x", "more", size(1))
    c.job("y")
    assert sorted(await c.placed()) == ["more", "y"]


async def test_new_rules_move_no_application(start):
    c = await start(config(q("a"), q("b")))
    c.app("x")
    await c.reload(config(q("a"), q("b"), placementrules=[{"name": "fixed", "value": "root.b"}]))
    assert await lands_in(c, "a") == "root.b"
    assert (await c.applications())["x"].queue == "root.a"


async def test_a_new_sort_policy_reorders_what_waits(start):
    c = await start(n1=2)
    c.job("x", 1, 3)
    c.job("y")
    await c.sync()
    await c.reload(config(q("a", props={"application.sort.policy": "fair"})))
    c.add_node("n2", size(1))
    assert await c.placed() == ["y"]


async def test_partitions_share_neither_nodes_nor_user_limits(start):
    limits = [{"users": ["*"], "maxresources": size(2)}]
    both = partition(limits=limits), partition(name="gpu", limits=limits)
    c = await start(partitions(*both), n1=9)
    c.job("x", 2)
    c.job("y", 2, partition="gpu")
    assert await c.placements() == {"x": "n1"}
    c.add_node("g1", size(9), partition="gpu")
    assert await c.placements() == {"y": "g1"}


async def test_a_removed_partition_takes_its_applications_and_nodes(start):
    c = await start(partitions(partition(), partition(name="gpu")), n1=1)
    c.add_node("g1", size(1), partition="gpu")
    c.job("x")
    c.job("y", partition="gpu")
    await c.sync()
    outcome = await c.reload(config())
    assert [(s.application, s.state) for s in outcome.states] == [("y", "Failing"), ("y", "Failed")]
    assert [(r.key, r.cause) for r in outcome.released] == [("y", "STOPPED_BY_RM")]
    assert (list(await c.nodes()), list(await c.applications())) == (["n1"], ["x"])


BAD_CONFIGS = {
    "not YAML": "partitions: [",
    "an unknown key": config(q("a", colour="red")),
    "a fault in the last partition": partitions(
        partition(q("a", max=9)), partition(q("a", max=1, guaranteed=2), name="gpu")
    ),
    "an unknown rule": config(q("a", max=9), placementrules=[{"name": "magic"}]),
}


@pytest.mark.parametrize("text", **rules(BAD_CONFIGS))
async def test_a_bad_config_leaves_the_old_one_in_force(start, text):
    c = await start(config(q("a", max=1)), n1=9)
    c.job("x", 1, 9)
    await c.sync()
    before = await c.queues()
    outcome = await c.reconfigure(text)
    assert [rejection.kind for rejection in outcome.rejected] == ["config"]
    assert await c.queues() == before
