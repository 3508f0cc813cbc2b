import pytest

from tests.http.site import serving


@pytest.fixture
async def site():
    async with serving() as site:
        yield site
