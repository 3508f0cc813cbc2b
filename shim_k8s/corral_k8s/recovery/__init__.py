"""Mending or restarting the gangs that a fault has hit. See docs/recovery.md."""

from corral_k8s.recovery.family import Recovery

__all__ = ["Recovery"]
