"""What the ConfigMaps say, what pods are told, and that no chip is given twice."""

import json
import random
from collections import Counter

import pytest

from corral_k8s.ascend import reports
from corral_k8s.ascend.settings import AscendSettings, read_settings
from corral_k8s.ascend.tors import read_tor_map
from corral_k8s.ascend.vnpu import TEMPLATES
from corral_k8s.hardware.family import Fault
from tests.k8s.ascend.plugin import (
    A310P,
    A910,
    CONFIGURATION,
    CORES,
    RANK,
    REAL,
    TIME,
    chips_of,
    config_map,
    device_info,
    listed,
    noded,
    npu_node,
    npu_pod,
    report,
    shard,
    tor_map,
)
from tests.k8s.ascend.site import ascend_site
from tests.k8s.ascend.test_examples import ALL, P, host, sliced
from tests.scenarios.cluster import rules


def test_check_codes_are_those_that_go_makes():
    info = device_info([0, 1], unhealthy=[3], time=1700000000)
    info["DeviceList"][f"{A910}-Fault"] = "[]"
    code = "e77940bb169b51a4b1dbd8d3782f69ec3c731d0c13de002c94b528b889efc321"
    text = json.dumps({"CheckCode": code, "DeviceInfo": info}, indent=2)
    assert reports.read_devices(text)[:3] == ("Ascend910", (0, 1), (3,))
    part = {"DeviceType": "PSU", "DeviceId": 1, "FaultCode": ["0300000D"]}
    info = {
        "FaultDevList": [part | {"FaultLevel": "PreSeparateFault"}],
        "NodeStatus": "PreSeparate",
    }
    code = "8216ec0f351068b5bf5bd8cc1d9a68471a19022e1b2c23def4cad7f3f63b3e48"
    assert reports.read_node(json.dumps({"NodeInfo": info, "CheckCode": code}))[0] == "PreSeparate"


def spoilt(change):
    made = report("a", [5])
    made["data"]["DeviceInfoCfg"] = change(made["data"]["DeviceInfoCfg"])
    return made


BAD = {
    "a wrong code": (spoilt(lambda text: text.replace("910-5", "910-6")), "CheckCode"),
    "cut short": (spoilt(lambda text: text[:40]), "truncated"),
    "empty": (spoilt(lambda text: ""), "truncated"),
    "nested deeply": (spoilt(lambda text: '{"x":' + "[" * 900_000), "nested"),
    "an odd name": (report("a", ["x"]), "'Ascend910-x' is not the name of a chip"),
    "a huge id": (report("a", [999]), "below 256"),
    "stale": (report("a", [5], time=1), "UpdateTime, 1, is not after"),
}


@pytest.mark.parametrize(("bad", "words"), **rules(BAD))
async def test_a_bad_report_is_told_of_and_the_last_good_one_stands(bad, words):
    async with ascend_site(*host("a", [2]), bad, npu_pod("p")) as site:
        assert await site.chosen() == {"p": ("a", [2])}
        assert [note for note in site.events() if words in note and "last good state" in note]


async def test_clusterd_is_read_by_default_and_one_bad_entry_spoils_no_other():
    items = [npu_node("a"), npu_node("b"), report("a", [0]), npu_pod("p")]
    async with ascend_site(*items, useClusterInfoManager="") as site:
        assert await site.chosen() == {}
        assert "not in any report" in await site.why("p")
        assert "set ascend.useClusterInfoManager to false" in await site.why("p")
        site.add(shard("switch", 0, b={"NodeStatus": "UnHealthy"}), shard("device", 1))
        site.add(shard("device", 0, a={"DeviceList": 7}, b=device_info([6])))
        assert await site.chosen() == {}
        assert [note for note in site.events() if "node 'a'" in note]
        site.add(shard("switch", 0, b={"NodeStatus": "Healthy"}))
        assert await site.chosen() == {"p": ("b", [6])}


ON, IGNORE = {"nodeDEnable": "on"}, {"subHealthyStrategy": "ignore"}
DOWN, MILD = [Fault("NodeUnhealthy")], [Fault("SubHealthFault", "Ascend910-7", mild=True)]
HEALTH = {
    "NodeD is not obeyed": ({}, noded("a", "UnHealthy"), {}, "", []),
    "unhealthy": (ON, noded("a", "UnHealthy"), IGNORE, "are unhealthy", DOWN),
    "to be set apart": (ON, noded("a", "PreSeparate"), IGNORE, "set apart", []),
    "its switch has failed": ({}, {"switch": "UnHealthy"}, {}, "are unhealthy", DOWN),
    "a sub-healthy chip": ({}, {"sub_healthy": [7]}, {}, "are sub-healthy", MILD),
    "which is ignored": ({}, {"sub_healthy": [7]}, IGNORE, "", MILD),
    "a bad chip": ({}, {"unhealthy": [7]}, {}, "", [Fault("CardUnhealthy", "Ascend910-7")]),
}


@pytest.mark.parametrize(("labels", "news", "strategy", "words", "faults"), **rules(HEALTH))
async def test_health_decides_on_new_pods(labels, news, strategy, words, faults):
    node = npu_node("a", 2, "card", labels=labels)
    news = news if "data" in news else report("a", [0], **news)
    pod = npu_pod("p", kind="card", labels=strategy)
    async with ascend_site(node, report("a", [0], time=1), news, pod) as site:
        assert bool(await site.chosen()) == (not words)
        assert not words or words in await site.why("p")
        assert site.cluster.hardware.offer("a").faults == faults


async def test_a_whole_node_gets_its_configuration_and_a_part_gets_neither():
    node = npu_node("a", 2, "card", address="10.0.0.1", base=True)
    whole = npu_pod("whole", 2, kind="card")
    whole["spec"]["containers"][0]["env"] = [{"name": "VC_TASK_INDEX", "value": "3"}]
    async with ascend_site(node, report("a", [1, 0], super_pod=4), whole) as site:
        await site.chosen()
        notes = site.notes("whole")
        assert notes[REAL] == notes[A910] == "Ascend910-1,Ascend910-0"
        assert (notes[RANK], notes["distributed-job"]) == ("3", "false")
        assert json.loads(notes[CONFIGURATION]) == {
            "pod_name": "whole",
            "server_id": "10.0.0.1",
            "super_pod_id": 4,
            "devices": [
                {"device_id": str(n), "device_ip": f"10.9.0.{n}", "super_device_id": "7"}
                for n in (0, 1)
            ],
        }
        site.delete("whole")
        site.add_job("job", 2, 1, kind="card")
        await site.chosen()
        first, second = site.notes("job-0"), site.notes("job-1")
        assert first["distributed-job"] == "true"
        assert not {REAL, CONFIGURATION} & first.keys()
        assert int(notes[TIME]) < int(first[TIME]) < int(second[TIME])


async def test_a_pod_that_does_not_say_its_chips_stops_the_node_until_the_list_agrees():
    other = npu_pod("other", 2, nodeName="a", schedulerName="default-scheduler")
    async with ascend_site(*host("a", ALL), other, npu_pod("p", 2)) as site:
        assert "p" not in await site.chosen()
        site.add(report("a", range(2, 8)))
        assert (await site.chosen())["p"] == ("a", [2, 3])


async def test_a_chip_that_fails_after_the_decision_is_not_bound():
    async with ascend_site(*host("a", [0, 4, 5]), npu_pod("p")) as site:
        await site.exchange()
        site.add(report("a", [4, 5], unhealthy=[0]))
        assert "Ascend910-0 is not free and healthy" in await site.carry_out()
        assert await site.chosen() == {"p": ("a", [4])}


async def test_a_node_takes_one_template_until_its_slices_are_cut():
    def slice_of(name, cores):
        return npu_pod(name, cores, CORES, labels=P)

    async with ascend_site(*sliced("a", [0, 1]), slice_of("first", 2)) as site:
        await site.chosen()
        site.add(slice_of("other", 1), slice_of("same", 2))
        assert await site.chosen() == {"first": ("a", "0-vir02_1c"), "same": ("a", "1-vir02_1c")}
        for chip, name in enumerate(["first", "same"]):
            site.notes(name)[REAL] = f"Ascend310P-2c.1cpu-10{chip}-{chip}_0"
            site.put_pods(site.pods[name])
        assert (await site.chosen())["other"] == ("a", "0-vir01")


async def test_a_static_slice_is_left_to_the_kubelet():
    resource = f"{A310P}-2c"
    pods = npu_pod("one", 1, resource), npu_pod("two", 2, resource), npu_pod("cut", 2, CORES)
    async with ascend_site(npu_node("a", 4, "", resource), presetVirtualDevice="true") as site:
        site.add(*pods)
        assert list(await site.chosen()) == ["one"]
        assert site.notes("one") == {}
        assert "only 1 of" in await site.why("two")
        assert "presetVirtualDevice to be false" in await site.why("cut")


async def test_switched_off_chips_are_only_counted():
    async with ascend_site(npu_node("a"), npu_pod("p", 6), enabled="false") as site:
        assert await site.chosen() == {"p": ("a", None)}


@pytest.mark.parametrize("seed", range(4))
async def test_no_chip_is_given_twice_with_a_lagging_list_faults_and_restarts(seed, monkeypatch):
    monkeypatch.setattr("corral_k8s.ascend.family.CUTTING_S", 0)  # Nothing happens during a bind.
    chance, bad, slow = random.Random(seed), {"a": set(), "b": set(), "s": set()}, []

    def chips(each):
        chosen = chips_of(each)
        return [int(chosen[0])] if isinstance(chosen, str) else chosen

    async with ascend_site(*host("a", ALL), *host("b", ALL), *sliced("s", [0, 1])) as site:
        for step in range(50):
            node, before = chance.choice("abs"), site.placements()
            here = [site.pods[name] for name in before if before[name] == node]
            match chance.choice(["add", "add", "add", "end", "list", "list", "fail", "restart"]):
                case "add" if node == "s":
                    site.add(npu_pod(f"p{step}", chance.choice([1, 2, 4, 8]), CORES, labels=P))
                case "add":
                    site.add(npu_pod(f"p{step}", chance.choice([1, 1, 2, 4])))
                case "end" if here:
                    site.delete(chance.choice(here)["metadata"]["name"])
                case "list":  # It is made now, and arrives later.
                    resource, size = (A310P, 2) if node == "s" else (A910, 8)
                    free = set(range(size)) - bad[node] - {n for each in here for n in chips(each)}
                    slow.append(report(node, sorted(free), resource, unhealthy=sorted(bad[node])))
                    for each in here:
                        each["metadata"]["annotations"][REAL] = listed(resource, chips(each))
                        site.put_pods(each)
                case "fail":
                    bad[node] ^= {chance.randrange(2)}
                case "restart":
                    await site.restart()
            if slow and chance.random() < 0.4:
                site.add(slow.pop(0))
            used = Counter()
            for name, (node, chosen) in (await site.chosen()).items():
                template = isinstance(chosen, str) and TEMPLATES.get(chosen[2:])
                numbers = chips(site.pods[name])
                used.update({(node, n): template.cores if template else 8 for n in numbers})
                assert len({n // 4 for n in numbers}) == 1
                assert name in before or not {*numbers} & {*site.ascend.report_of(node).unhealthy}
            assert max(used.values(), default=0) <= 8
        assert used


def test_a_tor_map_reads_as_people_save_it_or_names_the_fault():
    data = tor_map(2)["data"]
    typed = json.dumps(json.loads(data["tor_info"]) | {"tor_count": "4"}, indent=2)
    typed = "\ufeff" + typed.replace("\n", "\r\n") + "\r\n"
    assert read_tor_map({"tor_info": typed}) == read_tor_map(data)
    assert read_tor_map(data | {"tor_level": " Single_Layer\n"}).single_layer
    for old, new, words in ("10.0.1.1", "10.0.0.1", "twice"), (":4", ":0", "tor_count"):
        with pytest.raises(ValueError, match=words):
            read_tor_map({"tor_info": data["tor_info"].replace(old, new)})


async def test_a_bad_tor_map_leaves_the_last_good_one():
    items = *host("a", ALL, address="10.0.0.1"), tor_map(1)
    async with ascend_site(*items, config_map("kube-system", "basic-tor-node-cm")) as site:
        site.add_job("job", 1, labels={"tor-affinity": "normal-schema"})
        assert await site.nodes_of("job") == "a"
        assert [note for note in site.events() if "no key tor_info" in note]


SETTINGS = {
    "as typed": ({"Ascend.Grace-Over-Time": ' "60"\r\n'}, {"grace_over_time_s": 60}, ""),
    "out of range": ({"ascend.grace-over-time": "1"}, {}, "from 2 to 3600"),
    "2.0 alone": ({"ascend.nslb-version": "2.0"}, {}, "needs ascend.shared-tor-num"),
    "too many spares": ({"ascend.reserve-nodes": "48"}, {}, "below the size, 48"),
    "unknown": ({"ascend.nslb": "2"}, {}, "nslb-version"),
}


@pytest.mark.parametrize(("keys", "values", "words"), **rules(SETTINGS))
def test_settings(keys, values, words):
    warnings = []
    assert read_settings(keys.items(), warnings.append) == AscendSettings(**values)
    assert [words in each for each in warnings] == [True] * bool(words)
