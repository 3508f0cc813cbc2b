"""Follows the storage objects, and says what each pod's volumes ask of a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from corral_k8s.api import Client, Informer
from corral_k8s.bugs import report
from corral_k8s.objects import Pod, Volume
from corral_k8s.predicates.view import NodeView
from corral_k8s.volumes import disks, objects
from corral_k8s.volumes.binder import Binding
from corral_k8s.volumes.claims import Claims, ClaimUse, Survey, lack, may_use
from corral_k8s.volumes.filters import ZONE, Avoid, InPlace, OnNodes
from corral_k8s.volumes.needs import NO_NEEDS, GroupKey, VolumeNeeds
from corral_k8s.volumes.places import EVERYWHERE
from corral_k8s.volumes.pool import Pool, Wish
from corral_k8s.volumes.rooms import Room, Rooms
from corral_k8s.volumes.store import Store, T, Table
from corral_proto import rules

_STORAGE = "/apis/storage.k8s.io/v1"
_FAILURES_KEPT = 32


@dataclass(eq=False, slots=True)
class _Pod:
    uid: str
    claims: tuple[ClaimUse, ...]
    disks: tuple[Volume, ...]
    stale: set[_Pod]
    node: str = ""
    needs: VolumeNeeds = NO_NEEDS
    # The room that it waits for or, once placed, counts in.
    room: Room | None = None
    binding: Binding | None = None
    failures: tuple[tuple[str, str | None], ...] = ()

    def invalidate(self) -> None:
        self.stale.add(self)


@dataclass(eq=False, slots=True)
class _Node:
    name: str
    stale: set[_Node]
    limits: dict[str, str] = field(default_factory=dict)
    attached: dict[GroupKey, tuple[str, ...]] = field(default_factory=dict)

    def invalidate(self) -> None:
        self.stale.add(self)


class Volumes:
    """Must be given every pod and every node. Answers are brought up to date when asked for.

    Free volumes are counted per node and sent as node attributes, so the shim should read
    `take_changed_nodes()` after the pods' needs, and send those nodes ahead of the asks.
    """

    def __init__(self) -> None:
        self.store = Store()
        self._dependencies = self.store.dependencies
        self._pods: dict[str, _Pod] = {}
        self._nodes: dict[str, _Node] = {}
        self._stale_pods: set[_Pod] = set()
        self._stale_nodes: set[_Node] = set()
        self._changed_pods: set[str] = set()
        self._changed_nodes: set[str] = set()
        self._pool = Pool(self.store)
        self._claims = Claims(self.store, self._pool)
        self._rooms = Rooms(self._pool, self._dependencies, self._changed_nodes)
        self._on_change: Callable[[], None] = lambda: None

    def informers(self, client: Client, on_change: Callable[[], None]) -> list[Informer[Any]]:
        """`on_change` is called when `take_changed` or `take_changed_nodes` may have news."""
        self._on_change = on_change
        store = self.store

        def follow(
            path: str, kind: type[T], table: Table[T], optional: bool = False
        ) -> Informer[T]:
            def put(item: T) -> None:
                table.put(item)
                on_change()

            def delete(uid: str) -> None:
                table.delete(uid)
                on_change()

            return Informer(client, path, kind, put, delete, optional=optional)

        return [
            follow("/api/v1/persistentvolumeclaims", objects.Claim, store.claims),
            follow("/api/v1/persistentvolumes", objects.PersistentVolume, store.volumes),
            follow(f"{_STORAGE}/storageclasses", objects.StorageClass, store.classes),
            follow(f"{_STORAGE}/csinodes", objects.CsiNode, store.csi_nodes),
            follow(f"{_STORAGE}/csidrivers", objects.CsiDriver, store.drivers),
            follow(f"{_STORAGE}/csistoragecapacities", objects.StorageCapacity, store.capacities),
            # The scheduler's role may not read these on older clusters.
            follow(
                f"{_STORAGE}/volumeattachments", objects.VolumeAttachment, store.attachments, True
            ),
        ]

    def set_node(self, node: NodeView) -> None:
        if self._pool.reach.labels.get(node.name) == node.labels:
            return
        if node.name not in self._nodes:
            self._nodes[node.name] = record = _Node(node.name, self._stale_nodes)
            record.invalidate()
        self._pool.reach.set_node(node.name, node.labels)
        self._node_changed(node.name)

    def remove_node(self, name: str) -> None:
        if record := self._nodes.pop(name, None):
            self._stale_nodes.discard(record)
            self._dependencies.drop(record)
            self._pool.reach.remove_node(name)
            self._node_changed(name)

    def put_pod(self, pod: Pod, node: str) -> None:
        """`node` is "" for a waiting pod, else where it is bound or assumed."""
        record = self._pods.get(pod.metadata.uid)
        if record is None:
            # A pod's volumes never change.
            claims, inline = _read_volumes(pod)
            if claims or inline:
                record = _Pod(pod.metadata.uid, claims, inline, self._stale_pods, node)
                self._pods[record.uid] = record
                self._update(record)
        elif node != record.node:
            room = record.room
            self._leave_room(record)
            record.node = node
            if node and room is not None and room.counted:
                record.room = room
                self._rooms.count_member(room, node, 1)
            record.invalidate()

    def remove_pod(self, uid: str) -> None:
        self.forget(uid)
        if record := self._pods.pop(uid, None):
            self._leave_room(record)
            self._dependencies.drop(record)
            self._stale_pods.discard(record)
            self._changed_pods.discard(uid)

    def needs(self, uid: str) -> VolumeNeeds:
        record = self._pods.get(uid)
        if record is None:
            return NO_NEEDS
        self._rooms.refresh()
        if record in self._stale_pods:
            self._refresh(record)
        return record.needs

    def take_changed(self) -> set[str]:
        """The pods, placed ones too, whose needs have changed."""
        self._rooms.refresh()
        for record in sorted(self._stale_pods, key=lambda each: each.uid):
            self._refresh(record)
        changed, self._changed_pods = self._changed_pods, set()
        return changed

    def node_attributes(self, name: str) -> dict[str, str]:
        """The limits that DISTINCT_ITEMS rules read."""
        self._rooms.refresh()
        return self._node(name).limits | self._rooms.attributes(name)

    def attached(self, name: str) -> Mapping[GroupKey, tuple[str, ...]]:
        return self._node(name).attached

    def take_changed_nodes(self) -> set[str]:
        """The nodes whose `node_attributes` or `attached` may have changed."""
        self._rooms.refresh()
        for record in list(self._stale_nodes):
            self._node(record.name)
        changed = {name for name in self._changed_nodes if name in self._nodes}
        self._changed_nodes.clear()
        return changed

    def assume(self, uid: str, node: NodeView) -> str:
        """Choose and reserve volumes for the pod. Returns a refusal, or ""."""
        record = self._pods.get(uid)
        if record is None:
            return ""
        self.forget(uid)
        self.set_node(node)
        survey = self._claims.survey(record.claims)
        choices = survey.blocked or self._claims.choose(survey, node)
        if isinstance(choices, str):
            return choices
        if choices:
            for choice in choices:
                self._claims.reserve(choice, node.name)
            record.binding = Binding(self.store, self._pool.reach, node.name, choices)
            self._on_change()
        return ""

    async def bind(self, client: Client, uid: str, timeout_s: float) -> None:
        """Write what `assume` chose, and wait until the claims are bound.

        Raises VolumeBindError. The volumes then stay reserved until `forget`.
        """
        record = self._pods.get(uid)
        if record is not None and (binding := record.binding) is not None:
            await binding.run(client, timeout_s)
            if record.binding is binding:
                self.forget(uid)

    def forget(self, uid: str) -> None:
        """Give back what `assume` reserved. What was already written stays."""
        record = self._pods.get(uid)
        if record is not None and (binding := record.binding) is not None:
            record.binding = None
            binding.abandon()
            for choice in binding.choices:
                self._claims.release(choice)
            if binding.provisioner_gave_up:
                zone = self._pool.reach.labels.get(binding.node, {}).get(ZONE)
                record.failures = (*record.failures, (binding.node, zone))[-_FAILURES_KEPT:]
            record.invalidate()
            self._on_change()

    def _node_changed(self, name: str) -> None:
        self._rooms.node_changed(name)
        self._dependencies.touch("node", name)

    def _node(self, name: str) -> _Node:
        record = self._nodes.get(name)
        if record is None:
            return _Node(name, set(), *self._read_node(name))
        if record in self._stale_nodes:
            self._stale_nodes.remove(record)
            with self._dependencies.recording(record):
                fresh = self._read_node(name)
            if fresh != (record.limits, record.attached):
                record.limits, record.attached = fresh
                self._changed_nodes.add(name)
        return record

    def _read_node(self, name: str) -> tuple[dict[str, str], dict[GroupKey, tuple[str, ...]]]:
        return disks.limits(self.store, name), disks.attached(self.store, name)

    def _leave_room(self, record: _Pod) -> None:
        room, record.room = record.room, None
        if room is not None and record.node:
            self._rooms.count_member(room, record.node, -1)
        elif room is not None:
            self._rooms.release(room)

    def _refresh(self, record: _Pod) -> None:
        self._stale_pods.discard(record)
        # Between `assume` and `put_pod`, its own reservation is no news to it.
        if record.node or record.binding is None:
            before = record.needs
            self._update(record)
            if record.needs != before:
                self._changed_pods.add(record.uid)

    def _update(self, record: _Pod) -> None:
        try:
            self._work_out(record)
        except Exception as error:  # It is tried again when something that it has read changes.
            report(f"check the volumes of pod {record.uid}", error)
            if not record.node:
                why = f"Corral has failed on its volumes with {type(error).__name__}"
                record.needs = VolumeNeeds(why)

    def _work_out(self, record: _Pod) -> None:
        self._rooms.refresh()
        with self._dependencies.recording(record):
            usage = self._usage(record)
            if record.node:
                needs = VolumeNeeds(memberships=_memberships(record, usage))
            else:
                needs = self._waiting_needs(record, usage)
        record.needs = NO_NEEDS if needs == NO_NEEDS else needs

    def _usage(self, record: _Pod) -> disks.Usage:
        usage = disks.Usage(self.store, record.node)
        for volume in record.disks:
            usage.add_disk(volume)
        for use in record.claims:
            claim = self.store.claims.get(use.key)
            if claim is not None and may_use(use, claim):
                usage.add_claim(claim)
        return usage

    def _waiting_needs(self, record: _Pod, usage: disks.Usage) -> VolumeNeeds:
        survey = self._claims.survey(record.claims)
        demand = self._demand(survey)
        # Taken before the old one is left, which is often the same.
        room = self._rooms.acquire(demand) if demand else None
        self._leave_room(record)
        record.room = room
        if survey.blocked:
            return VolumeNeeds(survey.blocked)
        found = usage.rules()
        if room is not None and room.counted:
            kind, scope = rules.Rule.DISTINCT_ITEMS, rules.Rule.NODE
            rule = rules.Rule(kind=kind, scope=scope, key=room.key, refusal=lack(demand))
            found.append((rule, (room.key,)))
        elif room is not None:
            survey.filters.append(OnNodes(self._rooms.nodes_with(room), lack(demand)))
        if record.failures:
            survey.filters.append(Avoid(record.failures))
        filters = tuple(dict.fromkeys(survey.filters))
        return VolumeNeeds("", filters, _memberships(record, usage), tuple(found))

    def _demand(self, survey: Survey) -> tuple[Wish, ...]:
        """The open claims that compete for something. The others only add a filter."""
        demand = []
        for _, wish in survey.open:
            if wish.provisioning == EVERYWHERE and not wish.needs_capacity:
                continue
            if pooled := self._pool.pooled(wish):
                demand.append(pooled)
            else:
                survey.filters.append(InPlace(wish.provisioning, lack([wish])))
        return tuple(demand)


def _memberships(record: _Pod, usage: disks.Usage) -> tuple[tuple[GroupKey, tuple[str, ...]], ...]:
    found = [(group, tuple(sorted(items))) for group, items in usage.memberships.items()]
    # A placed pod keeps only a room that was counted.
    if record.room is not None and (record.node or record.room.counted):
        found.append(((record.room.key,), (record.uid,)))
    return tuple(found)


def _read_volumes(pod: Pod) -> tuple[tuple[ClaimUse, ...], tuple[Volume, ...]]:
    meta = pod.metadata
    claims, inline = [], []
    for volume in pod.spec.volumes:
        if source := volume.persistent_volume_claim:
            claims.append(ClaimUse(f"{meta.namespace}/{source.claim_name}"))
        elif volume.ephemeral is not None:
            claims.append(ClaimUse(f"{meta.namespace}/{meta.name}-{volume.name}", meta.uid))
        elif disks.has_disk(volume):
            inline.append(volume)
    # A claim that is mounted twice is still one claim.
    once = {use.key: use for use in sorted(claims, key=lambda use: bool(use.owner))}
    return tuple(once.values()), tuple(inline)
