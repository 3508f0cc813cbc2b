from tests.k8s.shim.conftest import batch, volcano

__all__ = ["batch", "volcano"]
