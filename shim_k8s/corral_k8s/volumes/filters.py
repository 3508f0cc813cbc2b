"""The static volume filters. They name no claim, so pods whose claims mean the same share them."""

from dataclasses import dataclass

from corral_k8s.predicates.view import NodeView
from corral_k8s.volumes.objects import PersistentVolume
from corral_k8s.volumes.places import Place, admits
from corral_proto.predicates import PASS, Verdict

ZONE = "topology.kubernetes.io/zone"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
_REGION = "topology.kubernetes.io/region"
# A volume's label -> the node label to read if the node lacks that one.
_ZONE_LABELS = {
    ZONE: ZONE,
    _REGION: _REGION,
    BETA_ZONE: ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}
# Outweighs what pods usually prefer.
_FAILURE_SCORE = -100_000


@dataclass(frozen=True, slots=True)
class InPlace:
    place: Place
    refusal: str

    def __call__(self, node: NodeView) -> Verdict:
        return PASS if admits(self.place, node.labels) else Verdict(self.refusal)


@dataclass(frozen=True, slots=True)
class OnNodes:
    names: frozenset[str]
    refusal: str

    def __call__(self, node: NodeView) -> Verdict:
        return PASS if node.name in self.names else Verdict(self.refusal)


@dataclass(frozen=True, slots=True)
class InZones:
    label: str
    zones: frozenset[str]

    def __call__(self, node: NodeView) -> Verdict:
        labels = node.labels
        # A cluster with one zone may not label its nodes.
        if not any(key in labels for key in _ZONE_LABELS):
            return PASS
        zone = labels.get(self.label, labels.get(_ZONE_LABELS[self.label]))
        return PASS if zone in self.zones else Verdict("are outside the zone of a volume")


@dataclass(frozen=True, slots=True)
class Avoid:
    """Steers a pod away from where provisioning failed, as the core would choose the same again."""

    # The node and the zone of each failure. A whole zone may be out of disks.
    failures: tuple[tuple[str, str | None], ...]

    def __call__(self, node: NodeView) -> Verdict:
        here = node.labels.get(ZONE)
        hits = sum((name == node.name) + (zone == here) for name, zone in self.failures)
        return Verdict(score=hits * _FAILURE_SCORE)


def zone_filters(volume: PersistentVolume) -> list[InZones]:
    found = []
    for label in _ZONE_LABELS:
        zones = frozenset(volume.metadata.labels.get(label, "").split("__"))
        # Kubernetes ignores a list with an empty entry.
        if "" not in zones:
            found.append(InZones(label, zones))
    return found
