"""kube-scheduler's filters and preferences, as classes and rules for the core."""

from corral_k8s.predicates.tracker import Predicates

__all__ = ["Predicates"]
