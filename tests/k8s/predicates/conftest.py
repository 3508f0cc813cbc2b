import pytest

from tests.k8s.predicates.cluster import open_cluster


@pytest.fixture
async def cluster():
    async with open_cluster() as opened:
        yield opened
