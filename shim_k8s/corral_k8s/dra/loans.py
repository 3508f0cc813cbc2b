"""Settling a gang's clash over devices that several nodes reach.

The core sees such a device as one on each node. When it has given a gang more of them than there
are, each is lent to one node, and the gang asks again for devices that are not lent elsewhere.
Other pods take no notice.
"""

import asyncio
from collections.abc import Mapping

from corral_k8s.cluster import Cluster
from corral_k8s.dra.pools import Device
from corral_k8s.dra.sweep import Sweep
from corral_k8s.records import AppRecord

# Longer than a pod's longest rest. After that the nodes may no longer be the right ones.
LENT_S = 60


class Loans:
    def __init__(self, cluster: Cluster, sweep: Sweep) -> None:
        self.nodes: dict[str, str] = {}  # By device id.
        self.heeding: dict[AppRecord, asyncio.TimerHandle] = {}
        self._lent: dict[AppRecord, dict[Device, str]] = {}
        self._cluster = cluster
        self._sweep = sweep

    def lend(self, app: AppRecord, devices: Mapping[Device, str]) -> None:
        if timer := self.heeding.get(app):
            timer.cancel()
        self.heeding[app] = asyncio.get_running_loop().call_later(LENT_S, self._end, app)
        self._lent[app] = self._lent.pop(app, {}) | dict(devices)
        self._changed(app, devices)

    def _end(self, app: AppRecord) -> None:
        del self.heeding[app]
        self._changed(app, self._lent.pop(app))

    def _changed(self, app: AppRecord, devices: Mapping[Device, str]) -> None:
        self.nodes = {each.id: node for lent in self._lent.values() for each, node in lent.items()}
        self._sweep.now({each.reach for each in devices})
        for record in app.pods:
            if record.pod:
                self._cluster.touch(record)
