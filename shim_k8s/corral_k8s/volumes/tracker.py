"""Follows the storage objects, and says what each pod's volumes ask of a node."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from corral_k8s.volumes.needs import NO_NEEDS, GroupKey, VolumeNeeds

if TYPE_CHECKING:
    from corral_k8s.api import Client, Informer
    from corral_k8s.objects import Pod
    from corral_k8s.predicates.view import NodeView


class Volumes:
    """`Predicates` must pass on every pod AND every node: `set_node` and `remove_node` too.

    Free volumes are counted per node and sent as node attributes, so the shim should read
    `take_changed_nodes()` after the pods' needs, and send those nodes ahead of the asks.
    """

    def __init__(self) -> None:
        self._needs: dict[str, VolumeNeeds] = {}

    def informers(self, client: Client, on_change: Callable[[], None]) -> list[Informer[Any]]:
        return []

    def set_node(self, node: NodeView) -> None:
        """Cheap when the labels are unchanged."""

    def remove_node(self, name: str) -> None:
        """The node is gone."""

    def put_pod(self, pod: Pod, node: str) -> None:
        """`node` is "" for a waiting pod, else where it is bound or assumed."""
        if any(v.persistent_volume_claim or v.ephemeral for v in pod.spec.volumes or ()):
            self._needs[pod.metadata.uid] = VolumeNeeds("volume claims are not supported")

    def remove_pod(self, uid: str) -> None:
        self._needs.pop(uid, None)

    def needs(self, uid: str) -> VolumeNeeds:
        return self._needs.get(uid, NO_NEEDS)

    def take_changed(self) -> set[str]:
        """The pods, placed ones too, whose needs have changed."""
        return set()

    def node_attributes(self, name: str) -> dict[str, str]:
        """The limits that DISTINCT_ITEMS rules read."""
        return {}

    def attached(self, name: str) -> Mapping[GroupKey, tuple[str, ...]]:
        return {}

    def take_changed_nodes(self) -> set[str]:
        """The nodes whose `node_attributes` or `attached` have changed."""
        return set()

    def assume(self, uid: str, node: NodeView) -> str:
        """Choose and reserve volumes for the pod. Returns a refusal, or ""."""
        return self.needs(uid).blocked

    async def bind(self, client: Client, uid: str, timeout_s: float) -> None:
        """Write what `assume` chose, and wait until the claims are bound."""

    def forget(self, uid: str) -> None:
        """Give back what `assume` reserved."""
