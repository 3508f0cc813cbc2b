"""Text from the cluster, given to the whole shim and a core, so that its use is tried too.

An input is a JSON object of sections, each a map of texts. Whatever is not text becomes its JSON,
and long keys are cut, as the API server would take nothing else.
"""

import asyncio
import base64
import gzip
import json
import re
from collections.abc import Sequence
from typing import Any

from corral_core.server import Core
from corral_k8s import intake, replies
from corral_k8s.ascend import reports
from corral_k8s.ascend.check_code import check_code
from corral_k8s.chargeback.store import ChargeStore
from corral_k8s.dra import Dra
from corral_k8s.families import FAMILIES
from corral_k8s.objects import Meta, Namespace
from corral_k8s.settings import read_settings
from corral_k8s.times import now_stamp
from corral_k8s.topology import Topology
from corral_k8s.usage import UsageStore
from corral_proto import pb
from corral_proto.json_text import decode
from tests.k8s.ascend import plugin
from tests.k8s.gpu_sharing import hami
from tests.k8s.recovery.site import Clock, FaultySite
from tests.k8s.shim.world import Y, pod
from tests.k8s.topology import racks
from tests.support.invariants import check

Sections = dict[str, dict[str, str]]

_AFFINITY = {"labelSelector": {"matchLabels": {"a": "b"}}, "topologyKey": "zone"}
TASK_GROUPS = json.dumps(
    [
        {"name": "w", "minMember": 2, "minResource": {"cpu": "1", "nvidia.com/gpu": 1}},
        {
            "name": "x",
            "minMember": 1,
            "minResource": {"memory": "1Gi"},
            "labels": {"a": "b"},
            "annotations": racks.required(racks.RACK),
            "nodeSelector": {"a": "b"},
            "tolerations": [{"key": "k", "operator": "Exists", "tolerationSeconds": 5}],
            "affinity": {
                "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [_AFFINITY]}
            },
            "topologySpreadConstraints": [_AFFINITY | {"maxSkew": 1}],
        },
    ]
)
_GROUP = {"scheduling.k8s.io/group-name": "job"}
_LABEL = re.compile(r"([A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?)?", re.ASCII)
_REQUEST = re.compile(r"([a-z.]{1,63}/)?[-\w.]{1,63}=[0-9]{1,19}", re.ASCII)
_NPUS = {"requests": {plugin.A910: "8"}}
_FAULTY = {"fault-scheduling": "force", "fault-retry-times": "2", "pod-rescheduling": "on"}
_PREFIXES = tuple(family.SETTINGS for family in FAMILIES if family.SETTINGS)
_QUEUES = """partitions: [{name: default,
  placementrules: [{name: tag, value: namespace, create: true}],
  queues: [{name: root, submitacl: '*', properties: {corral.fairness.halflife: 1h}}]}]"""


def _seeds(*inputs: dict[str, Any]) -> list[bytes]:
    return [json.dumps(each).encode() for each in inputs]


def annotated() -> list[bytes]:
    times = {"corral.io/run-limit": "1h30m", "corral.io/checkpoint": "2030-01-02T03:04:05Z"}
    user = {Y + "user.info": '{"user":"ann","groups":["g"]}', Y + "allow-preemption": "true"}
    gang = {Y + "task-groups": TASK_GROUPS, Y + "task-group-name": "w", Y + "app-id": "job"}
    gang[Y + "schedulingPolicyParameters"] = (
        "placeholderTimeoutInSeconds=9 gangSchedulingStyle=Hard"
    )
    quotas = {Y + "namespace.quota": '{"cpu":"64"}', Y + "namespace.guaranteed": '{"cpu":"1"}'}
    gpus = {"nvidia.com/use-gputype": "T4", "nvidia.com/numa-bind": "true"}
    recovery = {"corral.io/recovery": "force", "corral.io/recovery-retries": "3"}
    state = {"corral.io/gang-state": '{"shortSince":5,"succeeded":{"w":1},"minimum":2}'}
    return _seeds(
        {"pod": times | user | {"corral.io/bid": "1.5", Y + "queue": "root.a", Y + "app-id": "a"}},
        {"pod": {"corral.io/preemption-rounds": "2"}, "bound": times | {"corral.io/bid": "2"}},
        {"pod": gang},
        {"pod": _GROUP, "group": {"sp-block": "8"}, **_NPUS},
        {
            "namespace": quotas | {Y + "namespace.maxApps": "5", Y + "parentqueue": "root"},
            "node": {"corral.io/maintenance": "2040-01-01T00:00:00Z/2040-01-02T00:00:00Z"},
        },
        {
            "node": {hami.REGISTER: hami.register(hami.gpu("G0"), hami.gpu("G1", numa=1))},
            "requests": {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "4000", "cpu": "1"},
            "pod": gpus | {"hami.io/gpu-scheduler-policy": "spread"},
            "bound": {hami.ALLOCATED: "G0,NVIDIA,4000,0:;", "hami.io/vgpu-node": "n0"},
        },
        {
            "pod": _GROUP | racks.required(racks.BLOCK) | racks.slices(racks.RACK, 1),
            "bound": _GROUP | state | {"corral.io/topology-rank": "v1:1", racks.INDEX: "1"},
            "group": recovery,
            "labels": {racks.INDEX: "0"},
        },
        {
            **_NPUS,
            "pod": _GROUP | {plugin.RANK: "1"},
            "bound": _GROUP | {plugin.RANK: "0", plugin.REAL: plugin.listed(plugin.A910, range(8))},
            "labels": _FAULTY | {"ring-controller.atlas": "ascend-910"},
            "node": plugin.npu_node("n0", base=True)["metadata"]["annotations"],
        },
    )


def settings() -> list[bytes]:
    keys = {"service.volumeBindTimeout": "1m30s", "service.placeholderRunAsUser": "1000"}
    keys |= {"recovery.notReadyFor": "30s", "recovery.suspendAt": "50%", "recovery.holdFor": "60"}
    keys |= {"ascend.super-pod-size": "48", "ascend.grace-over-time": "900", **racks.LEVELS}
    return _seeds({"settings": keys, "pod": _GROUP, **_NPUS})


def ascend() -> list[bytes]:
    """Check codes are made right again after each change."""
    entry = plugin.device_info(range(8), sub_healthy=[1], time=2**31) | {"SuperPodID": 1}
    status = {"NodeStatus": "UnHealthy", "UpdateTime": 5}
    cases = (
        (plugin.report("n1", range(6), unhealthy=[7], network=[6], time=2**31), "false"),
        (plugin.noded("n0", "UnHealthy"), "false"),
        (plugin.tor_map(2, 2, tor_level="double_layer"), "false"),
        (plugin.shard("device", 0, n0=entry, n1=entry), "true"),
        (plugin.shard("switch", 0, n0=status), "true"),
    )
    return _seeds(
        *(
            {
                "{namespace}/{name}".format_map(each["metadata"]): each["data"],
                "settings": {"ascend.useClusterInfoManager": clusterd},
                "labels": _FAULTY
                | {"tor-affinity": "null" if "tor_info" not in each["data"] else "normal-schema"},
                "pod": _GROUP,
                **_NPUS,
            }
            for each, clusterd in cases
        )
    )


def stored() -> list[bytes]:
    usage = {"default": {"time_ns": 10**18, "queues": {"root.default": {"vcore": 1.5}}}}
    ended = {"uid": "u", "namespace": "n", "queue": "", "user": "ann", "groups": ["g"], "model": ""}
    ended |= {"amounts": [["vcore", 5]], "started_s": 9, "placeholder": False, "preempted": True}
    place = ["a", "n0", 0, 0, 1.7e9, "NodeUnhealthy", False, 1.7e9]
    policy = {"mode": "force", "scope": "pod", "retries": 2, "hold_s": 1e9, "chunk": 1}
    episode = {"policy": policy, "struck_s": 1.7e9, "places": {"u": place}, "context": {"a": ["b"]}}
    jobs = {"default/job": {"owner": "job", "retries_spent": 1, "episode": episode}}
    record = {"RescheduleTimeStamp": 5, "ReasonOfTask": [{"PodName": "a"}]}
    reasons = {"default/job": {"TotalRescheduleTimes": 1, "RescheduleRecords": [record]}}
    maps = {
        "corral-usage": {"usage.json": {"version": 1, "partitions": usage}},
        "corral-charges": {"json": {"version": 1, "partitions": {}, "ended": [[10**18, ended]]}},
        "corral-recovery": {"recovery.json": {"version": 1, "storm": {"n1": 1.7e9}, "jobs": jobs}},
        "vcjob-fault-npu-cm": {"remain-retry-times": {"default/job": {"UUID": "job", "Times": 1}}},
        "job-reschedule-reason": {"recent-reschedule-records": reasons},
        "reset-config-job": {"reset.json": {"RankList": [{"RankId": 1}], "RetryTime": 7}},
    }
    job = {"pod": _GROUP, "labels": _FAULTY, "fail": {}, **_NPUS}
    return _seeds(*({f"own {name}": data, **job} for name, data in maps.items()))


class _Site(FaultySite):
    """Rejections are answers here, and not failures."""

    def families(self) -> Any:
        self.rejections: list[str] = []
        gpus, *others = super().families()
        return Topology(self.cluster, self), gpus, Dra(self.cluster, self), *others

    async def chosen(self) -> None:
        await self.settle()
        check(self.core.engine.scheduler)

    async def request(self, method: str, path: str, *rest: Any, **options: Any) -> Any:
        if "corral-charges" not in str(options.get("params")):
            return await super().request(method, path, *rest, **options)
        text = self.stored.get("corral-charges", {}).get("json", "")
        data = {"charges.json.gz": base64.b64encode(gzip.compress(text.encode(), 1)).decode()}
        return json.dumps({"items": [{"binaryData": data}] if text else []})

    async def _send(self, request: pb.Request) -> None:
        if request.changes and request.changes[0].HasField("register"):
            await UsageStore(self, self.cluster, "default").load()
            await ChargeStore(self, self.cluster, "default").load()
            request.changes.extend(pb.Change(usage=each) for each in self.cluster.usage.values())
            request.changes.extend(self.cluster.charges.replay())
        request.changes.add(barrier=pb.Barrier())
        await self._connection.send(request)
        while True:
            for event in (events := (await self._connection.receive()).events):
                if (kind := event.WhichOneof("kind")).endswith("rejected"):
                    self.rejections.append(getattr(event, kind).reason)
                replies.apply(self.cluster, event)
            if any(event.HasField("settled") for event in events):
                return


def sections_of(data: bytes) -> Sections:
    """Empty for an input that has lost its form."""
    try:
        return {
            name: {_as_text(key)[:253]: _as_text(value) for key, value in section.items()}
            for name, section in json.loads(data).items()
        }
    except (ValueError, AttributeError, RecursionError):
        return {}


def schedule(data: bytes) -> Sequence[str]:
    return asyncio.run(_schedule(sections)) if (sections := sections_of(data)) else ()


def _as_text(value: object) -> str:
    return (
        (value if isinstance(value, str) else json.dumps(value)).encode(errors="replace").decode()
    )


async def _schedule(sections: Sections) -> list[str]:
    keys, said, clock = sections.get("settings", {}), list[str](), Clock()
    async with Core(clock=clock) as core:
        site = _Site(
            core, clock, racks.LEVELS | dict(read_settings(keys, said, _PREFIXES).hardware)
        )
        site.queues, site.remakes = _QUEUES, False
        site.stored = {name[4:]: data for name, data in sections.items() if name[:4] == "own "}
        await site.restart()
        notes = sections.get("namespace", {})
        intake.put_namespace(
            site.cluster, Namespace(Meta("default", uid="default", annotations=notes))
        )
        _add_nodes(site, sections)
        site.put_group("job", sections.get("group"), minMember=1)
        site.put_pods(*_pods(sections))
        for name, data in sections.items():
            if "/" in name:
                coded = {key: _coded(text) for key, text in data.items()}
                site.apply({**plugin.config_map(*name.split("/", 1)), "data": coded})
        await site.after()
        if "fail" in sections:
            site.apply(*(plugin.noded(name, "UnHealthy") for name in site.nodes))
            await site.after(100)
        events = site.cluster.events.backlog._since
        said += [event.note[:1024] for event in events if event.warning]  # As they are written.
        return [*said, *site.warnings, *site.rejections]


def _add_nodes(site: _Site, sections: Sections) -> None:
    for n in range(2):
        labels = {racks.BLOCK: "a", racks.RACK: f"a{n}", "nodeDEnable": "on"}
        node = plugin.npu_node(f"n{n}", address=plugin.address_of(0, n), labels=labels)
        node["status"]["allocatable"]["nvidia.com/gpu"] = "20"
        node["metadata"]["annotations"] = sections.get("node", {})
        site.add(node, plugin.report(f"n{n}", range(8), time=1))


def _pods(sections: Sections) -> list[dict[str, Any]]:
    """Labels and requests that the API server would refuse are left out."""
    labels = {k: v for k, v in sections.get("labels", {}).items() if _LABEL.fullmatch(v)}
    asked = sections.get("requests", {}).items()
    requests = {k: v for k, v in asked if _REQUEST.fullmatch(f"{k}={v}")}
    made = [pod("new", labels=labels, annotations=sections.get("pod"))]
    if "bound" in sections:
        made.append(pod("old", labels=labels, annotations=sections["bound"], nodeName="n0"))
    for each in made:
        each["metadata"]["creationTimestamp"] = now_stamp()
        each["spec"]["containers"][0]["resources"] = {"requests": requests, "limits": requests}
    return made


def _coded(text: str) -> str:
    for kind, field in (reports._DeviceFile, "device_info"), (reports._NodeFile, "node_info"):
        try:
            file = decode(text, kind)
        except ValueError:
            continue
        if file.check_code:
            return text.replace(file.check_code, check_code(getattr(file, field)))
    return text
