"""The ConfigMaps that tell of nodes. A bad one is reported, and leaves things as they were."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from corral_k8s.ascend import names, reports, tors
from corral_k8s.ascend.inventory import Inventory
from corral_k8s.ascend.reports import DeviceReport, StatusReport
from corral_k8s.events import Events, Subject
from corral_k8s.objects import ConfigMap, Meta

log = logging.getLogger(__name__)

# ClusterD deals its nodes out to its shards afresh at each write, so for a moment a node can be in
# two of them or in none. Only one that none has listed for so long has been dropped.
UNLISTED_S = 30

_DEVICES, _NODE, _SWITCH = "mindx-dl-deviceinfo-", "mindx-dl-nodeinfo-", "mindx-dl-switchinfo-"
_SHARD = re.compile(r"cluster-info-(device|node|switch)-\d+")
_SHARD_TOPICS = {"device": _DEVICES, "node": _NODE, "switch": _SWITCH}

_Key = tuple[str, str]  # A topic, and a node.


class _Entry(NamedTuple):
    text: str
    read: Callable[[str], Any]


class Sources:
    def __init__(self, inventory: Inventory, events: Events) -> None:
        self._inventory = inventory
        self._events = events
        self._keys: dict[str, set[_Key]] = {}  # By the ConfigMap's UID.
        self._listed: Counter[_Key] = Counter()  # By how many of those.
        self._unlisted: dict[_Key, float] = {}  # When each is to be withdrawn.
        self._timer: asyncio.TimerHandle | None = None
        self._texts: dict[_Key, str] = {}  # The last that was read.
        self._times: dict[_Key, int] = {}
        self._tor_uid = ""

    def put(self, item: ConfigMap) -> None:
        meta = item.metadata
        try:
            if (meta.namespace, meta.name) == (names.SYSTEM, tors.NAME):
                self._tor_uid = meta.uid
                self._inventory.put_tor_map(tors.read_tor_map(item.data))
            else:
                self._replace(meta, self._entries_of(item))
        except ValueError as error:
            self._report(meta, "it", str(error))

    def delete(self, uid: str) -> None:
        if uid == self._tor_uid:
            self._inventory.put_tor_map(None)
        self._replace(Meta(uid=uid), {})

    def _entries_of(self, item: ConfigMap) -> dict[_Key, _Entry]:
        namespace, name, data = item.metadata.namespace, item.metadata.name, item.data
        if self._inventory.site.settings.use_clusterd:
            if namespace != names.MINDX or not (shard := _SHARD.fullmatch(name)):
                return {}
            if name not in data:
                raise ValueError(f"it has no key {name}")
            topic = _SHARD_TOPICS[shard[1]]
            read = reports.read_device_entry if topic == _DEVICES else reports.read_status
            entries = reports.read_shard(data[name]).items()
            return {(topic, key.removeprefix(topic)): _Entry(text, read) for key, text in entries}
        if namespace == names.MINDX and name.startswith(_NODE):
            entry = _Entry(data.get("NodeInfo", ""), reports.read_node)
            return {(_NODE, name.removeprefix(_NODE)): entry}
        if namespace != names.SYSTEM or not name.startswith(_DEVICES):
            return {}
        node = name.removeprefix(_DEVICES)
        found = {(_DEVICES, node): _Entry(data.get("DeviceInfoCfg", ""), reports.read_devices)}
        if text := data.get("SwitchInfoCfg"):
            found[_SWITCH, node] = _Entry(text, reports.read_status)
        return found

    def _replace(self, meta: Meta, entries: dict[_Key, _Entry]) -> None:
        before = self._keys.pop(meta.uid, set())
        if entries:
            self._keys[meta.uid] = set(entries)
        for key in entries.keys() - before:
            self._listed[key] += 1
            self._unlisted.pop(key, None)
        wait_s = UNLISTED_S if self._inventory.site.settings.use_clusterd else 0
        for key in before - entries.keys():
            self._listed[key] -= 1
            if not self._listed[key]:
                del self._listed[key]
                if wait_s:
                    self._unlisted[key] = time.monotonic() + wait_s
                else:
                    self._withdraw(*key)
        self._arm()
        faults = []
        for key, entry in entries.items():
            if entry.text != self._texts.get(key):
                self._texts[key] = entry.text
                try:
                    self._apply(*key, entry.read(entry.text))
                except ValueError as error:
                    faults.append((key[1], str(error)))
        if faults:
            more = f" and {len(faults) - 1} more" if len(faults) > 1 else ""
            self._report(meta, f"what it says of node {faults[0][0][:253]!r}{more}", faults[0][1])

    def _arm(self) -> None:
        if self._unlisted and self._timer is None:
            wait_s = next(iter(self._unlisted.values())) - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(wait_s, self._withdraw_unlisted)

    def _withdraw_unlisted(self) -> None:
        self._timer, now_s = None, time.monotonic()
        for key in [key for key, due_s in self._unlisted.items() if due_s <= now_s]:
            del self._unlisted[key]
            self._withdraw(*key)
        self._arm()

    def _apply(self, topic: str, name: str, report: DeviceReport | StatusReport) -> None:
        latest, host = self._times.get((topic, name)), self._inventory.host(name)
        if isinstance(report, DeviceReport):
            if report == host.report:
                self._times[topic, name] = report.update_time
                return
            stale = latest is not None and report.update_time <= latest
        else:
            stale = latest is not None and report.update_time < latest
        if stale:
            raise ValueError(f"its UpdateTime, {report.update_time}, is not after {latest}")
        self._times[topic, name], chip = report.update_time, host.chip
        if isinstance(report, DeviceReport):
            host.put_report(report)
        elif topic == _NODE:
            host.node_status = report.status
        else:
            host.switch_status = report.status
        self._inventory.changed(name, seats=host.chip != chip)

    def _withdraw(self, topic: str, name: str) -> None:
        """A node keeps its last list of chips, but whatever list comes next is believed."""
        host = self._inventory.host(name)
        del self._texts[topic, name]
        if topic != _DEVICES:
            self._times.pop((topic, name), None)
            self._apply(topic, name, StatusReport())
        else:
            host.report = host.report if host.facts else None
            self._inventory.changed(name)
        self._times.pop((topic, name), None)

    def _report(self, meta: Meta, what: str, why: str) -> None:
        note = f"{what} is ignored, and the last good state is kept: {why[:500]}"
        log.warning("ConfigMap %s/%s: %r", meta.namespace, meta.name, note)
        subject = Subject("ConfigMap", meta.namespace, meta.name, meta.uid)
        self._events.post(subject, "InvalidNpuInfo", note, warning=True)
