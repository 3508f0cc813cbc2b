from tests.scenarios.conftest import start
from tests.server.conftest import server

__all__ = ["server", "start"]
