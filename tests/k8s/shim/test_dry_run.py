"""`corral k8s --dry-run`, with the test as the scheduler in charge."""

import signal

import pytest

from corral.dry_run_views import show_report
from corral_k8s.dry_run import report as reports
from corral_k8s.dry_run.report import Report
from tests.cli.process import ANY_PORT, HOSTILE, corral, is_inert, started
from tests.k8s.chart import Audit, collection_of, render
from tests.k8s.shim import yunikorn
from tests.k8s.shim.accounts import kubeconfig_of
from tests.k8s.shim.batch import CLASSES, job, leaf, members, queues, task_group, tasks
from tests.k8s.shim.test_brakes import brake
from tests.k8s.shim.world import CONFIG_MAPS, Y

READING = {"get", "list", "watch"}
EAGER = {"corral_preemption_priority": "enabled", "preemption_delay": "1ms"}


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


async def rehearse(batch):
    report = Report()
    await batch.start(dry_run=report)
    return report


async def allocated(batch, **cpus):
    async def agreed():
        nodes = await batch.ask("nodes")
        return {each["node_id"]: each["allocated"].get("vcore", 0) / 1000 for each in nodes} == cpus

    await batch.kube.wait_until(agreed)


@pytest.mark.slow
async def test_it_follows_the_scheduler_in_charge(batch):
    kube = batch.kube
    await batch.add_nodes(2)
    report = await rehearse(batch)

    def followed():
        return report.same_node + report.other_node + report.would_wait + report.undecided

    await batch.add(job("a"), job("b"))
    await kube.wait_until(lambda: report.binds.total == 2)
    chosen = {row["pod"]: row["node"] for row in report.binds.rows}
    await batch.add(job("c"))
    await batch.app("c")

    # Its plan for b is overtaken, and b moves to the node that a has not taken after all.
    await yunikorn.bind(kube, "a", chosen["default/b"])
    await allocated(batch, n0=1, n1=1)
    await yunikorn.bind(kube, "c", chosen["default/a"])
    await batch.usage_is_exact()
    await batch.delete("a")
    await allocated(batch, n0=1, n1=1)
    await yunikorn.bind(kube, "b", chosen["default/b"])
    await kube.wait_until(lambda: followed() >= 3)  # Usage alone is the same as before a went.
    await batch.usage_is_exact()
    await batch.stop()
    actual = {row["pod"]: row["actual_node"] for row in report.binds.rows}
    assert (actual["default/a"], actual["default/b"]) == (chosen["default/b"],) * 2
    assert len(actual) == report.binds.total
    assert followed() == 3
    assert (report.pods, report.evictions.total) == (3, 0)
    assert report.other_node >= 1


@pytest.mark.slow
async def test_a_brake_is_not_said_to_be_stored(batch):
    await rehearse(batch)
    state = (await brake(batch, "evictions")).state
    assert (len(state.brakes), state.stored) == (1, False)
    assert not await batch.kube.get(f"{CONFIG_MAPS}/corral-brakes")


@pytest.mark.slow
async def test_victims_that_stay_are_listed_once_and_can_be_victims_again(batch):
    kube, urgent = batch.kube, {"priorityClassName": "urgent"}
    await batch.configure(queues(leaf("default", **EAGER)))
    await kube.create(CLASSES, {"metadata": {"name": "urgent"}, "value": 9})
    await batch.add_nodes(2)
    await batch.add(job("low0", nodeName="n0"), job("low1", nodeName="n1"), job("high", **urgent))
    report = await rehearse(batch)
    await kube.wait_until(lambda: batch.skip(20) or report.evictions.total)
    (victim,) = report.evictions.rows
    await kube.wait_until(lambda: batch.skip(20) or batch.caplog.text.count("goes on to") > 0)
    assert report.evictions.total == 1

    await batch.delete("high")
    await kube.wait_until(lambda: batch.caplog.text.count("no longer a victim") == 2)
    await batch.add(job("again", **urgent, **on("n1" if victim["node"] == "n0" else "n0")))
    await kube.wait_until(lambda: batch.skip(20) or report.evictions.total == 2)
    assert await batch.evicted() == set()


@pytest.mark.slow
async def test_a_gang_goes_on_with_the_other_schedulers_placeholders(batch):
    kube, group = batch.kube, task_group("w", 2)
    batch.scheduler_names = ("yunikorn",)
    await batch.add_nodes(2)
    report = await rehearse(batch)
    real = await batch.add(*tasks("train", "w", 2, group, schedulerName="yunikorn"))
    await kube.wait_until(lambda: [row["count"] for row in report.creations.rows] == [2])
    theirs = await batch.add(*(yunikorn.placeholder(real[0], group, (1, 9)) for _ in range(2)))
    for n, each in enumerate(theirs):
        await yunikorn.bind(kube, each["metadata"]["name"], f"n{n}")
    await kube.wait_until(lambda: report.deletions.total == 2)
    for n, each in enumerate(theirs):
        await batch.delete(each["metadata"]["name"])
        await yunikorn.bind(kube, f"train-w{n}", f"n{n}")
    await batch.usage_is_exact()
    assert report.creations.rows == [{"application": "train", "task_group": "w", "count": 2}]
    assert report.evictions.total == 0


async def read_only_account(world):
    """The chart's own for a dry run."""
    options = "--show-only", "templates/rbac.yaml"
    for item in render({"dryRun": True}, *options):
        for named in item["metadata"], item.get("roleRef", {}), *item.get("subjects", ()):
            if named.get("name", "").startswith("corral"):
                named["name"] = named["name"].replace("corral", "reader", 1)
        assert {v for rule in item.get("rules") or () for v in rule["verbs"]} <= READING
        await world.kube.ensure_namespace(item["metadata"].get("namespace", "default"))
        await world.kube.create(collection_of(item), item)
    return await kubeconfig_of(world, "reader")


@pytest.mark.slow
async def test_the_command_reports_all_and_the_server_sees_no_write(batch, volcano, control_plane):
    await batch.configure(queues(leaf("default", **EAGER), leaf("small", most=1)))
    await batch.kube.create(CLASSES, {"metadata": {"name": "urgent"}, "value": 9})
    await batch.add_nodes(2)
    await batch.add_group("parts", minMember=1, subGroupPolicy=[{"name": "p"}])
    await batch.add_group("empty", minMember=1)
    await batch.add(
        job("low", nodeName="n0", labels={Y + "username": "ann"}),
        job("high", priorityClassName="urgent", **on("n0")),
        job("fits", **on("n1")),
        *tasks("huge", "w", 1, task_group("w", 2), queue="small"),
        *tasks("gang", "w", 1, task_group("w", 2)),
        *members("parts", 1, cpu="0", nodeName="n1"),
    )
    audit = Audit(control_plane)
    flags = "--kubeconfig", await read_only_account(batch), "--namespace", "default"
    flags += "--listen", ANY_PORT, "--http", ANY_PORT
    async with started("k8s", "--dry-run", "--json", *flags) as process:
        for _ in range(3):
            await process.expect("would (bind|evict|create)")
        result = await process.finish(signal.SIGTERM)

    report = result.json()
    assert result.code == 0
    assert report["binds"] == [{"pod": "default/fits", "node": "n1", "actual_node": ""}]
    assert report["creations"] == [{"application": "gang", "task_group": "w", "count": 2}]
    assert [(row["pod"], row["node"]) for row in report["evictions"]] == [("default/low", "n0")]
    assert [row["application"] for row in report["rejections"]] == ["huge"]
    assert "default/gang-w0" in {row["pod"] for row in report["waiting"]}
    unsupported = {row["pod"]: (row["effect"], row["cause"]) for row in report["unsupported"]}
    assert unsupported.keys() == {"default/low", "default/parts-0"}
    assert unsupported["default/low"][0] == "ignored"
    assert "subGroupPolicy" in unsupported["default/parts-0"][1]
    asked = audit.events(b":default:reader")
    assert {"list", "watch"} <= {each["verb"] for each in asked} <= READING


MISTAKES = {
    "a shared core": (["--dry-run", "--core", "127.0.0.1:1"], "not with --dry-run"),
    "a report without a dry run": (["--json"], "needs --dry-run"),
    "a bad selector": (["--only-nodes", HOSTILE], "is not a selector"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "want"), MISTAKES.values(), ids=list(MISTAKES))
async def test_mistakes_exit_1(tmp_path, flags, want):
    own = () if "--core" in flags else ("--listen", ANY_PORT)
    result = await corral("k8s", "--kubeconfig", tmp_path / "absent", *own, *flags)
    assert (result.code, result.out) == (1, "")
    assert want in result.err
    assert is_inert(result.err)


def test_the_report_is_bounded_and_inert(capsys, monkeypatch):
    monkeypatch.setattr(reports, "MAX_ROWS", 25)
    report = Report()
    for _ in range(30):
        report.evictions.add(pod="ns/p", node="n", cause=HOSTILE)
        report.unsupported.add(pod="ns/p", effect="waits", cause=HOSTILE)
    show_report(report)
    text, shown = capsys.readouterr().out, report.as_json()
    assert is_inert(text)
    assert "Would evict: 30" in text
    assert "and 10 more" in text
    assert (len(shown["evictions"]), shown["totals"]["evictions"]) == (25, 30)
