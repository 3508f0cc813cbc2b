"""Gangs that have no vendor's policy."""

import json

import pytest

from corral_k8s.recovery.policy import RecoverySettings, read_settings
from corral_proto.recovery import Mode
from tests.k8s.control_plane import fake_node
from tests.k8s.gpu_sharing.hami import ALLOCATED, gpu, shared_node, user
from tests.k8s.recovery.site import faulty_site
from tests.k8s.shim.batch import members, task_group, tasks
from tests.k8s.shim.world import pod
from tests.scenarios.cluster import rules

MODE, SCOPE, RETRIES = (f"corral.io/recovery{each}" for each in ("", "-scope", "-retries"))


def nodes(names):
    return [fake_node(name) for name in names]


async def start(site, size=2, notes=None):
    """Each member takes a node."""
    site.put_group("job", notes, minMember=size)
    site.put_pods(*members("job", size, cpu="32"))
    placed = await site.after()
    assert len(placed) == size
    return placed


async def test_a_short_spell_is_waited_out_and_a_long_one_mended():
    async with faulty_site(*nodes("abc")) as site:
        before = await start(site)
        site.set_ready(False, before["job-1"])
        await site.after(59)
        site.set_ready(True, before["job-1"])
        assert await site.after(600) == before
        assert not site.stopped

        site.set_ready(False, before["job-1"])
        await site.after(60)
        assert site.stopped == [("evict", "job-1")]
        await site.restart()
        await site.after(59)
        assert site.leaving == ["job-1"]
        assert await site.after(1) == before | {"job-1": "c"}
        assert json.loads(site.stored["corral-recovery"]["recovery.json"])["jobs"] == {}


POLICIES = {
    "by default the faulty pod": ({}, {}, [("evict", "job-1")]),
    "off": ({MODE: " Off\n"}, {}, []),
    "off for the cluster": ({}, {"recovery.mode": "off"}, []),
    "the gang overrules that": ({MODE: "force"}, {"recovery.mode": "off"}, [("force", "job-1")]),
    "the whole job": ({SCOPE: "job"}, {}, [("evict", "job-0"), ("evict", "job-1")]),
    "a bad value is ignored": ({SCOPE: "all"}, {}, [("evict", "job-1")]),
}


@pytest.mark.parametrize(("notes", "settings", "stopped"), **rules(POLICIES))
async def test_a_node_is_deleted(notes, settings, stopped):
    async with faulty_site(*nodes("abc"), settings=settings) as site:
        site.remove_node((await start(site, notes=notes))["job-1"])
        await site.after()
        assert sorted(site.stopped) == stopped
        assert any("is not pod, job or process" in e for e in site.events()) == (
            "all" in notes.values()
        )


async def test_only_the_member_on_a_failed_gpu_is_replaced():
    async with faulty_site(shared_node("a", gpu("A"), gpu("B"), gpu("C"))) as site:
        site.put_group("job", minMember=2)
        link = {"scheduling.k8s.io/group-name": "job"}
        site.put_pods(user("job-0", notes=link), user("job-1", notes=link))
        await site.after()
        bad = site.notes("job-1")[ALLOCATED][0]
        site.put_nodes(shared_node("a", *(gpu(id, health=id != bad) for id in "ABC")))
        await site.after()
        assert site.stopped == [("evict", "job-1")]
        await site.exits()
        assert site.notes("job-1")[ALLOCATED][0] != bad


async def test_a_pod_outside_any_gang_is_neither_followed_nor_stopped():
    async with faulty_site(*nodes("a"), pod("plain")) as site:
        await site.after()
        site.set_ready(False, "a")
        await site.after(3600)
        assert (site.record("plain").families, site.stopped, site.stored) == ((), [], {})


async def test_a_running_gang_of_task_groups_is_mended_too():
    async with faulty_site(*nodes("ab")) as site:
        pods = tasks("app", "w", 2, task_group("w", 2))
        for each, node in zip(pods, "ab", strict=True):
            each["spec"]["nodeName"] = node
        site.put_pods(*pods)
        site.set_ready(False, "b")
        await site.after(60)
        assert site.stopped == [("evict", "app-w1")]


async def test_a_disruption_budget_is_never_overridden():
    async with faulty_site(*nodes("abc")) as site:
        site.protected.add("job-1")
        site.set_ready(False, (await start(site))["job-1"])
        await site.after(60)
        await site.after(200)
        assert not site.stopped
        assert [note for note in site.events() if "but it stays" in note]


@pytest.mark.parametrize(("notes", "stopped"), [({}, []), ({RETRIES: "1"}, [("force", "job-1")])])
async def test_a_failed_pod_is_left_to_its_controller_unless_there_are_retries(notes, stopped):
    async with faulty_site(*nodes("ab")) as site:
        await start(site, notes=notes)
        for _ in range(2):
            site.crash("job-1")
            await site.after()
            await site.restart()
        assert site.stopped == stopped


async def test_a_restarted_job_keeps_its_nodes_with_no_pod_left_and_under_a_new_group():
    async with faulty_site(*nodes("ab")) as site:
        site.remake_group("job", "first", "owner", minMember=2)
        notes = {SCOPE: "job", MODE: "force", RETRIES: "1"}
        site.put_pods(*members("job", 2, cpu="32", annotations=notes))
        await site.after()
        site.add(pod("rival", "32"))
        site.remakes = False
        site.crash("job-0")
        assert await site.after() == {}
        site.remake_group("job", "second", "owner", minMember=2)
        site.clock.s += 1
        assert await site.after(298) == {}
        assert list(await site.after(1)) == ["rival"]


async def test_many_failures_suspend_recovery_through_a_restart():
    async with faulty_site(*nodes("abcde")) as site:
        before = await start(site, 4)
        site.set_ready(False, *before.values())
        await site.after(120)
        assert [note for note in site.events() if "suspended, as 4 nodes have failed" in note]
        await site.restart()
        await site.after(3600)
        site.set_ready(True, *(node for name, node in before.items() if name != "job-2"))
        await site.after(59)
        assert not site.stopped
        await site.after(1)
        assert site.stopped == [("evict", "job-2")]
        assert "fault recovery has resumed" in site.events()


STORED = {
    "not JSON": ("{", True),
    "nested too deeply": ('{"version":1,"x":' + "[" * 100_000, True),
    "one bad job": ('{"version":1,"jobs":{"x":{"owner":3}}}', True),
    "a later version is kept": ('{"version":2}', False),
}


@pytest.mark.parametrize(("text", "replaced"), **rules(STORED))
async def test_an_unreadable_record_stops_nothing(text, replaced, caplog):
    async with faulty_site(*nodes("abc")) as site:
        site.stored["corral-recovery"] = {"recovery.json": text}
        await site.restart()
        site.remove_node((await start(site))["job-1"])
        await site.after()
        assert site.leaving == ["job-1"]
        assert "is ignored" in caplog.text
        assert (site.stored["corral-recovery"]["recovery.json"] != text) == replaced


SETTINGS = {
    "as typed": ({"Recovery.NotReadyFor": '\ufeff"2m"\r\n'}, {"patience_s": 120}, ""),
    "a bare off in YAML": ({"recovery.mode": "false"}, {"mode": Mode.OFF}, ""),
    "a share": ({"recovery.suspendAt": "50 %"}, {"storm": (3, 50)}, ""),
    "a count": ({"recovery.suspendAt": "10"}, {"storm": (10, 0)}, ""),
    "too long": ({"recovery.holdFor": "25h"}, {}, "at most 24h"),
    "unknown": ({"recovery.wait": "1"}, {}, "notReadyFor"),
}


@pytest.mark.parametrize(("keys", "values", "words"), **rules(SETTINGS))
def test_settings(keys, values, words):
    warnings = []
    assert read_settings(keys.items(), warnings.append) == RecoverySettings(**values)
    assert [words in each for each in warnings] == [True] * bool(words)


async def test_a_mixed_gang_that_fits_only_one_way_returns_to_its_kept_nodes():
    async with faulty_site(*nodes("ab")) as site:
        site.put_group("job", {SCOPE: "job", MODE: "force", RETRIES: "1"}, minMember=6)
        for n, cpu in enumerate(["14", "14", "10", "10", "8", "8"]):
            site.put_pods(*members("job", 1, n, cpu))
        assert len(await site.after()) == 6
        site.crash("job-0")
        assert len(await site.after()) == len(site.stopped) == 6
