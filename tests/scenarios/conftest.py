from contextlib import AsyncExitStack

import pytest

from corral_core.server import Core
from tests.scenarios.cluster import Clock, Cluster, config, size


@pytest.fixture
async def start():
    """`await start(text, n1=4)` gives a cluster with that config, and a node of 4 cores."""
    async with AsyncExitStack() as stack:

        async def start(text=None, *, reservations=True, seed=0, **nodes):
            clock = Clock()
            core = Core(clock=clock, reservations=reservations, seed=seed)
            await stack.enter_async_context(core)
            cluster = Cluster(core, clock, config() if text is None else text)
            await stack.enter_async_context(cluster)
            for name, amount in nodes.items():
                cluster.add_node(name, size(amount))
            return cluster

        yield start
