"""Sharing NVIDIA GPUs through HAMi's device plugin. docs/kubernetes-gpus.md has the rules."""

from corral_k8s.gpu_sharing.family import GpuSharing

__all__ = ["GpuSharing"]
