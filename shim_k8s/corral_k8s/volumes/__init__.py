"""The four volume filters, and the binding of claims that wait for their first consumer."""

from corral_k8s.volumes.binder import VolumeBindError
from corral_k8s.volumes.needs import GroupKey, VolumeNeeds
from corral_k8s.volumes.tracker import Volumes

__all__ = ["GroupKey", "VolumeBindError", "VolumeNeeds", "Volumes"]
