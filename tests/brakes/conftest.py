from tests.scenarios.conftest import start  # noqa: F401
