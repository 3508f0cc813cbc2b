"""What volumes take up: attachment slots (NodeVolumeLimits) and sole use (VolumeRestrictions)."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from corral_k8s.objects import Volume
from corral_k8s.volumes.filters import BETA_ZONE, ZONE
from corral_k8s.volumes.needs import GroupKey
from corral_k8s.volumes.objects import Claim, CsiNode, VolumeSpec
from corral_k8s.volumes.store import Store
from corral_proto import rules

_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"
# The only plugin that a node may have left unmigrated.
_PORTWORX = "kubernetes.io/portworx-volume"
# The in-tree plugins whose volumes count under a CSI driver.
_DRIVERS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    _PORTWORX: "pxd.portworx.com",
}
_DISK_RULE = rules.Rule(
    kind=rules.Rule.AT_MOST, scope=rules.Rule.NODE, refusal="have a pod that uses the same disk"
)


class Slot(NamedTuple):
    """One attachment."""

    driver: str
    handle: str
    # Counts only on nodes that say that they have migrated the plugin.
    if_migrated: bool = False


class Usage:
    """Gathers one pod's memberships and rules. `node` is "" if the pod is waiting."""

    def __init__(self, store: Store, node: str) -> None:
        self.memberships: dict[GroupKey, set[str]] = {}
        self._store = store
        self._node = node
        self._rules: dict[GroupKey, rules.Rule] = {}
        self._slots: list[Slot] = []

    def add_disk(self, volume: Volume) -> None:
        self._add_slot(_in_tree_slot(volume, {}))
        for disk, read_only in _exclusive_disks(volume):
            users, writers = ("disk-users", *disk), ("disk-writers", *disk)
            self.memberships.setdefault(users, set())
            if not read_only:
                self.memberships.setdefault(writers, set())
            self._rules[writers if read_only else users] = _DISK_RULE

    def add_claim(self, claim: Claim) -> None:
        self._add_slot(self._claim_slot(claim))
        if "ReadWriteOncePod" in claim.spec.access_modes:
            group = ("claim-users", claim.key)
            self.memberships[group] = set()
            self._rules[group] = rules.Rule(
                kind=rules.Rule.AT_MOST,
                scope=rules.Rule.PARTITION,
                refusal=f"cannot use ReadWriteOncePod claim {claim.metadata.name}, which is in use",
            )

    def rules(self) -> list[tuple[rules.Rule, GroupKey]]:
        found = [(rule, group) for group, rule in self._rules.items()]
        for driver in sorted({slot.driver for slot in self._slots}):
            if_migrated = all(slot.if_migrated for slot in self._slots if slot.driver == driver)
            found.append((_limit_rule(driver, if_migrated), _slots_group(driver)))
        return found

    def _add_slot(self, slot: Slot | None) -> None:
        if slot is None:
            return
        if slot.if_migrated and self._node:
            csi_node = self._store.csi_nodes.get(self._node)
            if csi_node is None or not _has_migrated(csi_node):
                return
        self._slots.append(slot)
        self.memberships.setdefault(_slots_group(slot.driver), set()).add(slot.handle)

    def _claim_slot(self, claim: Claim) -> Slot | None:
        name = claim.spec.volume_name
        if name and (volume := self._store.volumes.get(name)):
            if csi := volume.spec.csi:
                return Slot(csi.driver, csi.volume_handle)
            return _in_tree_slot(volume.spec, volume.metadata.labels)
        storage_class = self._store.classes.get(claim.storage_class)
        if storage_class is None:
            return None
        provisioner, handle = storage_class.provisioner, f"claim {claim.key}"
        if provisioner in _DRIVERS:
            return Slot(_DRIVERS[provisioner], handle, provisioner == _PORTWORX)
        # A CSI driver's name has no slash, so no node has a limit for such a provisioner.
        return None if "/" in provisioner else Slot(provisioner, handle)


def has_disk(volume: Volume) -> bool:
    return bool(
        volume.aws_elastic_block_store
        or volume.gce_persistent_disk
        or volume.azure_disk
        or volume.cinder
        or volume.portworx_volume
        or volume.iscsi
        or volume.rbd
    )


def limits(store: Store, node: str) -> dict[str, str]:
    """The node attributes that the limit rules read."""
    csi_node = store.csi_nodes.get(node)
    if csi_node is None:
        return {}
    found = {}
    for driver in csi_node.spec.drivers or ():
        if driver.allocatable is not None and driver.allocatable.count is not None:
            found[_limit_attribute(driver.name)] = count = str(driver.allocatable.count)
            if driver.name == _DRIVERS[_PORTWORX] and _has_migrated(csi_node):
                found[_limit_attribute(_PORTWORX)] = count
    return found


def attached(store: Store, node: str) -> dict[GroupKey, tuple[str, ...]]:
    """The CSI volumes attached to the node, whether or not a pod still uses them."""
    handles: dict[GroupKey, set[str]] = {}
    for attachment in store.attachments.find(node):
        volume = store.volumes.get(attachment.spec.source.volume_name)
        if volume is not None and volume.spec.csi is not None:
            group = _slots_group(attachment.spec.attacher)
            handles.setdefault(group, set()).add(volume.spec.csi.volume_handle)
    return {group: tuple(sorted(items)) for group, items in handles.items()}


def _slots_group(driver: str) -> GroupKey:
    return ("volume-slots", driver)


def _limit_attribute(driver_or_plugin: str) -> str:
    # No label has a colon in its key, so none can pose as this.
    return f"corral:volume-limit/{driver_or_plugin}"


@lru_cache(maxsize=256)
def _limit_rule(driver: str, if_migrated: bool) -> rules.Rule:
    return rules.Rule(
        kind=rules.Rule.DISTINCT_ITEMS,
        scope=rules.Rule.NODE,
        key=_limit_attribute(_PORTWORX if if_migrated else driver),
        refusal=f"cannot attach more volumes of {driver}",
    )


def _has_migrated(csi_node: CsiNode) -> bool:
    return _PORTWORX in csi_node.metadata.annotations.get(_MIGRATED_PLUGINS, "").split(",")


def _in_tree_slot(source: Volume | VolumeSpec, labels: Mapping[str, str]) -> Slot | None:
    """The handle is the one that the CSI driver has for the same disk."""
    if disk := source.aws_elastic_block_store:
        plugin, handle = "aws-ebs", disk.volume_id.rstrip("/").rpartition("/")[2]
    elif disk := source.gce_persistent_disk:
        plugin, handle = "gce-pd", _gce_handle(disk.pd_name, labels)
    elif disk := source.azure_disk:
        plugin, handle = "azure-disk", disk.disk_uri
    elif disk := source.cinder:
        plugin, handle = "cinder", disk.volume_id
    elif disk := source.portworx_volume:
        plugin, handle = "portworx-volume", disk.volume_id
    else:
        return None
    plugin = f"kubernetes.io/{plugin}"
    return Slot(_DRIVERS[plugin], handle, plugin == _PORTWORX)


def _gce_handle(name: str, labels: Mapping[str, str]) -> str:
    zones = (labels.get(BETA_ZONE) or labels.get(ZONE) or "UNSPECIFIED").split("__")
    where = f"zones/{zones[0]}" if len(zones) == 1 else f"regions/{zones[0].rpartition('-')[0]}"
    return f"projects/UNSPECIFIED/{where}/disks/{name}"


def _exclusive_disks(volume: Volume) -> Iterator[tuple[GroupKey, bool]]:
    """Each name under which the disk clashes with another, and whether it may be shared."""
    if disk := volume.aws_elastic_block_store:
        yield ("ebs", disk.volume_id), False
    if disk := volume.gce_persistent_disk:
        yield ("gce", disk.pd_name), disk.read_only
    if disk := volume.iscsi:
        yield ("iscsi", disk.iqn), disk.read_only
    if disk := volume.rbd:
        for monitor in disk.monitors:
            yield ("rbd", monitor, disk.pool, disk.image), disk.read_only
