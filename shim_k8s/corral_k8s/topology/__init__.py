"""Keeping a job's pods in one rack, block or zone. docs/kubernetes-topology.md has the rules."""

from corral_k8s.topology.family import Topology

__all__ = ["Topology"]
