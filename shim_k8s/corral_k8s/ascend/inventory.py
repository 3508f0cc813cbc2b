"""All the nodes with NPUs, and the offer that each makes."""

import asyncio
from collections.abc import Callable

from corral_k8s.ascend import names, reports, rules
from corral_k8s.ascend.host import Holding, Host, read_facts
from corral_k8s.ascend.job import is_npu
from corral_k8s.ascend.settings import AscendSettings
from corral_k8s.ascend.tors import Port, TorMap
from corral_k8s.cluster import Cluster
from corral_k8s.hardware.family import Fault, Offer
from corral_k8s.objects import Node
from corral_k8s.quantities import allocatable
from corral_k8s.records import PodRecord


class Inventory:
    def __init__(
        self, cluster: Cluster, settings: AscendSettings, site_changed: Callable[[], None]
    ) -> None:
        self.hosts: dict[str, Host] = {}
        self.site = rules.Site(settings)
        self._cluster = cluster
        self._site_changed = site_changed

    def host(self, name: str) -> Host:
        return self.hosts.get(name) or self.hosts.setdefault(name, Host())

    def port(self, name: str) -> Port | None:
        host, tor_map = self.hosts.get(name), self.site.tor_map
        return tor_map.ports.get(host.facts.address) if host and host.facts and tor_map else None

    def put_node(self, node: Node) -> Host | None:
        """None for a node that has never offered NPUs."""
        name = node.metadata.name
        if name not in self.hosts and not any(map(is_npu, node.status.allocatable)):
            return None
        host, facts = self.host(name), read_facts(node, allocatable(node))
        if facts != host.facts:
            host.facts = facts
            self.changed(name, seats=True)
            if facts.cores and (size := (facts.chip, facts.cores)) not in self.site.sizes:
                self.site = self.site._replace(sizes=self.site.sizes | {size})
                self._site_changed()
        return host

    def remove_node(self, name: str) -> None:
        if host := self.hosts.get(name):
            host.facts = None
            self.changed(name)

    def put_tor_map(self, tor_map: TorMap | None) -> None:
        if tor_map != self.site.tor_map:
            self.site = self.site._replace(tor_map=tor_map)
            for name in self.hosts:
                self._cluster.hardware.touch_node(name)
            self._site_changed()

    def hold(self, record: PodRecord, name: str, holding: Holding | None) -> None:
        host = self.host(name)
        before = host.slices()
        if holding:
            host.holders[record] = holding
        else:
            del host.holders[record]
        for other, parts in host.slices().items():
            if parts != before.get(other, parts):
                self._cluster.touch(other)
        host.settled.set()
        self.changed(name)

    def expect(self, name: str, chips: tuple[int, ...]) -> None:
        if (host := self.hosts.get(name)) and (wait_s := host.expect(chips)):
            asyncio.get_running_loop().call_later(wait_s, self._give_up_on, name, dict(host.freed))

    def _give_up_on(self, name: str, expected: dict[int, float]) -> None:
        """Something else has the chips, such as a process that has outlived its pod."""
        host = self.hosts.get(name)
        if host and (late := expected.items() & host.freed.items()):
            for number, _ in late:
                del host.freed[number]
            host.settled.set()
            self.changed(name)

    def changed(self, name: str, *, seats: bool = False) -> None:
        """With `seats`, the names or parts of its chips may be other than the core was told."""
        host = self.hosts[name]
        self._cluster.hardware.touch_node(name)
        for record in host.holders if seats else ():
            self._cluster.touch(record)
        if not (host.facts or host.holders or host.report or host.node_status + host.switch_status):
            del self.hosts[name]

    def describe(self, name: str, offer: Offer) -> None:
        host = self.hosts.get(name)
        if host is None or host.facts is None:
            return
        offer.devices += host.devices()
        report, status = host.report, host.node_status if host.facts.obeys_noded else ""
        states = {
            rules.NOT_READY: not host.facts.ready,
            rules.UNHEALTHY: reports.UNHEALTHY in (status, host.switch_status),
            rules.SET_APART: status == reports.PRE_SEPARATE,
            rules.UNREPORTED: report is None and bool(host.facts.allocatable),
            rules.SUB_HEALTHY: host.switch_status == reports.SUB_HEALTHY
            or bool(report and report.sub_healthy),
        }
        if state := next(filter(states.get, states), ""):
            offer.attributes[names.STATE] = state
        if states[rules.UNHEALTHY]:
            offer.faults.append(Fault(names.NODE_UNHEALTHY))
        if host.switch_status == reports.SUB_HEALTHY:
            offer.faults.append(Fault(names.SUB_HEALTH, mild=True))
        if report:
            offer.faults += [Fault(names.CARD_UNHEALTHY, id) for id in report.ids(report.unhealthy)]
            mild = report.ids(report.sub_healthy)
            offer.faults += [Fault(names.SUB_HEALTH, id, mild=True) for id in mild]
            if report.super_pod >= 0:
                offer.attributes[names.SUPER_POD] = str(report.super_pod)
        if port := self.port(name):
            keys = names.TOR, names.TOR_SLOT, names.TOR_SLICE
            offer.attributes.update(zip(keys, map(str, port), strict=True))
