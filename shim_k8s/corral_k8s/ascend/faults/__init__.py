"""Ascend's fault rescheduling: its labels as a policy, and the records that its tools read."""

from corral_k8s.ascend.faults.dialect import AscendFaults

__all__ = ["AscendFaults"]
