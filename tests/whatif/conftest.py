from tests.scenarios.conftest import start

__all__ = ["start"]
