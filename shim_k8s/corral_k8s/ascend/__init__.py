from corral_k8s.ascend.family import Ascend

__all__ = ["Ascend"]
