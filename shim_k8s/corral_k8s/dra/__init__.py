"""Dynamic Resource Allocation: the devices of ResourceSlices, given to ResourceClaims."""

from corral_k8s.dra.family import Dra

__all__ = ["Dra"]
