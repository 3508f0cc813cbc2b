import pytest

from tests.server.clients import serving


@pytest.fixture
async def server():
    async with serving() as server:
        yield server
