"""The hooks for shared GPUs. They do nothing until some node has the plugin."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache

from corral_k8s.api import Client
from corral_k8s.cluster import Cluster
from corral_k8s.gpu_sharing import grants, requests, wants
from corral_k8s.gpu_sharing.grants import Grants, Shares
from corral_k8s.gpu_sharing.inventory import PLAIN, SHARING, Inventory
from corral_k8s.gpu_sharing.node_lock import NodeLocks
from corral_k8s.gpu_sharing.register import REGISTER
from corral_k8s.gpu_sharing.wants import CORES, GPU, MEMORY, RESOURCES, UNLISTED, Wants
from corral_k8s.hardware.family import Amounts, Family, Offer, PrepareError
from corral_k8s.hardware.hub import Binding
from corral_k8s.intake import put_pod
from corral_k8s.objects import Node, Pod
from corral_k8s.pod_writes import patch_status
from corral_k8s.predicates.demands import Demands
from corral_k8s.predicates.view import NodeView
from corral_k8s.records import PodRecord
from corral_proto import pb
from corral_proto.predicates import PASS, Verdict

_MAX_LABEL_CHARS = 63
_WITH_CLAIMS = "a pod with resource claims can have only whole GPUs, with no choice among them"


@dataclass(frozen=True, slots=True)
class _NotSharing:
    def __call__(self, node: NodeView) -> Verdict:
        refusal = "share their GPUs, which a pod with resource claims cannot use"
        return Verdict(refusal) if SHARING in node.labels else PASS


_PLAIN_NODES = Demands(filters=(_NotSharing(),))


@lru_cache(maxsize=4096)
def _shared_wants(found: Wants) -> Wants:
    return found


@dataclass(slots=True)
class _User:
    """A pod that names GPUs."""

    wants: Wants | None = None  # Until it is bound, if the core is to choose its GPUs.
    obstacle: str = ""
    has_claims: bool = False
    node: str = ""  # Where it is among the holders.
    grants: Grants = ()  # From its decision until its bind.


class GpuSharing(Family):
    SETTINGS = "gpu."

    def __init__(self, cluster: Cluster, client: Client) -> None:
        super().__init__(cluster, client)
        self._in_use = False
        self._inventory = Inventory(cluster)
        self._hosts = self._inventory.hosts
        self._users: dict[PodRecord, _User] = {}
        self._locks = NodeLocks(cluster, client)
        for key, _ in cluster.settings.hardware:
            if key.lower().startswith(self.SETTINGS):
                cluster.hardware.warn_of_setting(f"{key} is ignored: GPU sharing has no settings")

    # Nodes

    def put_node(self, node: Node) -> None:
        if not self._in_use:
            if REGISTER not in node.metadata.annotations:
                return
            self._begin()
        self._locks.put_node(node.metadata)
        kinds = self._inventory.kinds
        self._inventory.put_node(node)
        for record, user in self._users.items() if self._inventory.kinds is not kinds else ():
            if user.wants and not user.wants.plain:  # It may have to exclude the new model.
                self.cluster.touch(record)

    def remove_node(self, name: str) -> None:
        self._inventory.remove_node(name)

    def describe(self, name: str, offer: Offer) -> None:
        if host := self._hosts.get(name):
            host.describe(offer, self._inventory.list_tags)

    def _begin(self) -> None:
        """Takes up the nodes and pods that were passed over until now."""
        self._in_use, cluster = True, self.cluster
        for node in cluster.nodes.values():
            if node.uid and (count := node.allocatable.get(GPU)):
                self._inventory.host(node.name).plain_gpus = count
                cluster.hardware.touch_node(node.name)
        for record in list(cluster.pods.values()):
            if RESOURCES.isdisjoint(dict(record.demand.amounts)):
                continue
            if record.pod:
                put_pod(cluster, record.pod)
            elif record not in self._users:
                known = (self, *record.families)
                record.families = tuple(f for f in cluster.hardware.families if f in known)
                self._users[record] = _User()
                self._hold(record, record.node, {})
                cluster.touch(record)

    # Pods

    def follows(self, pod: Pod) -> bool:
        # A node may register after its pods have been seen, and a bound pod is not kept.
        if grants.ALLOCATED in pod.metadata.annotations and pod.spec.node_name:
            return True
        return self._in_use and wants.names_gpus(pod)

    def unsupported(self, pod: Pod) -> str:
        try:
            wants.read_wants(pod)
        except ValueError as error:
            return str(error)
        return ""

    def amounts(self, pod: Pod, amounts: Amounts) -> Amounts:
        if not self._in_use:
            return amounts
        counted = Counter({name: each for name, each in amounts if name not in UNLISTED})
        foreign = not self.cluster.owns(pod)
        if foreign and (given := grants.read_grants(pod)):  # Its scheduler may have other defaults.
            for share in grants.shares_of(given, pod, {}, alone=False).values():
                counted[MEMORY] += share[grants.MEMORY_MIB]
                counted[CORES] += share[grants.CORES_MILLI] // 1000
        else:
            with suppress(ValueError):  # That is its obstacle.
                counted += wants.totals(wants.read_containers(pod))
        return tuple(sorted((+counted).items()))

    def put_pod(self, record: PodRecord, pod: Pod) -> None:
        user = self._users.setdefault(record, _User())
        if node := pod.spec.node_name:
            self._want(user, None)
            assumed, user.grants = user.grants, ()
            held = self._hosts[node].holders[record] if user.node == node else None
            if held and not assumed:
                return  # What runs keeps its GPUs, whatever is done to its annotations.
            if (given := grants.read_grants(pod)) or _count(record):
                gpus = self._inventory.host(node).gpus
                if (shares := grants.shares_of(given, pod, gpus, wants.is_alone(pod))) != held:
                    self._hold(record, node, shares)
                    self.cluster.touch(record)
        elif record.pod:
            user.obstacle, user.has_claims, found = "", bool(pod.spec.resource_claims), None
            try:
                found = _shared_wants(wants.read_wants(pod))
            except ValueError as error:
                user.obstacle = str(error)
            if found and user.has_claims and not found.plain:
                user.obstacle = _WITH_CLAIMS
            self._want(user, found if found and found.containers and not user.has_claims else None)

    def remove_pod(self, record: PodRecord) -> None:
        if user := self._users.get(record):
            self._want(user, None)
            self._hold(record, "", {})
            del self._users[record]

    def obstacle(self, record: PodRecord) -> str:
        return self._users[record].obstacle

    def demands(self, record: PodRecord) -> Demands | None:
        return _PLAIN_NODES if self._users[record].has_claims and _count(record) else None

    def fill_ask(self, record: PodRecord, ask: pb.Ask) -> None:
        user = self._users[record]
        if user.node and self._hosts[user.node].shared:
            for id, share in self._hosts[user.node].holders[record].items():
                ask.seat.devices.add(device_id=id, slice=share)
        elif user.node and self._in_use and (count := _count(record)):
            ask.seat.devices.add(device_id=PLAIN, slice={PLAIN: count})
        elif user.wants and not record.node:
            request = requests.request_for(user.wants, _count(record), self._inventory.kinds)
            ask.constraints.devices.CopyFrom(request)

    def devices_of(self, record: PodRecord) -> Sequence[str]:
        user = self._users.get(record)
        return list(self._hosts[user.node].holders[record]) if user and user.node else ()

    def clash(self, record: PodRecord, others: Sequence[PodRecord]) -> str:
        user = self._users[record]
        host = self._hosts[user.node] if user.node else None
        return host.refusal(host.holders[record], record) if host and host.shared else ""

    def _want(self, user: _User, new: Wants | None) -> None:
        old, user.wants = user.wants, new
        for each, sign in ((new, 1), (old, -1)) if new != old else ():
            for ids in (each.choice.ids, each.choice.not_ids) if each else ():
                self._inventory.count_list(ids, sign)

    def _hold(self, record: PodRecord, node: str, shares: Shares) -> None:
        """With no node, it holds nothing."""
        user = self._users[record]
        if user.node:
            self._inventory.release(record, user.node)
        user.node = node
        if node:
            self._inventory.hold(record, node, shares)

    # Carrying out a decision

    def assume(self, record: PodRecord, node: str, seat: pb.Seat) -> str:
        user, host = self._users[record], self._hosts.get(node)
        if not (_count(record) and record.pod):
            return ""
        if not (host and host.shared):
            if user.wants and not user.wants.plain:
                return "it no longer shares its GPUs"
            self._hold(record, node, {})
            return ""
        given = user.wants and requests.grants_for(user.wants, seat, host.gpus)
        if not (user.wants and given):
            return "its GPUs, or the pod's annotations, have changed"
        shares = grants.shares_of(given, record.pod, host.gpus, user.wants.choice.alone)
        if refusal := host.refusal(shares, record):
            return refusal
        user.grants = given
        self._hold(record, node, shares)
        if any(life is wants.Life.INIT and want.gpus for life, want in user.wants.containers):
            self.cluster.touch(record)  # The core has booked more than it needs.
        return ""

    def forget(self, record: PodRecord) -> None:
        if user := self._users.get(record):
            user.grants = ()
            self._hold(record, "", {})

    def binding(self, record: PodRecord) -> Binding | None:
        user, host = self._users.get(record), self._hosts.get(record.node)
        if user and (user.grants or (host and host.shared and _count(record))):
            return self._locked(record, record.node, user.grants)
        return None

    @asynccontextmanager
    async def _locked(
        self, record: PodRecord, node: str, given: Grants
    ) -> AsyncIterator[dict[str, str]]:
        def check() -> None:
            user, host = self._users.get(record), self._hosts.get(node)
            if not (user and given and user.grants is given and host) or record.demand.terminating:
                raise PrepareError(f"the pod or node {node} has changed")
            if refusal := host.refusal(host.holders[record], record):
                raise PrepareError(f"on node {node}, {refusal}")

        check()
        if len(node) <= _MAX_LABEL_CHARS:
            # HAMi's monitor finds pods by this. Only recent servers copy a Binding's labels.
            metadata = {"uid": record.uid, "labels": {grants.NODE: node}}
            await patch_status(self.client, record, {}, metadata)
        async with self._locks.held(record, check):
            yield grants.annotations_for(given, node)


def _count(record: PodRecord) -> int:
    """As the kubelet counts them."""
    return dict(record.demand.amounts).get(GPU, 0)
