from contextlib import AsyncExitStack

import pytest

from corral_core.server import Core
from corral_proto.corral.v1.predicates_pb2 import LabelSelector
from tests.scenarios.cluster import Clock, Cluster, config, size
from tests.support.solvers import InProcess


def flow_config(model="fcfs", *queues, props=None, **keys):
    return config(*queues, root={"props": {"corral.flow": model, **(props or {})}}, **keys)


def on(nodes):
    """For an ask: only on these nodes, each of which is a letter."""
    return {"selector": [LabelSelector(key="name", values=list(nodes))]}


def flow_of(cluster):
    return cluster.scheduler.tenants["mock"].partition("").flow


@pytest.fixture
async def start():
    """`await start(text, x=4)` gives a cluster with a node x of 4 cores, whose name is a label."""
    async with AsyncExitStack() as stack:

        async def start(text=None, solver=None, **nodes):
            clock, solver = Clock(), solver or InProcess()
            core = await stack.enter_async_context(Core(clock=clock, solver=solver))
            cluster = await stack.enter_async_context(Cluster(core, clock, text or flow_config()))
            cluster.core, cluster.solver = core, solver
            for name, amount in nodes.items():
                cluster.add_node(name, size(amount), attributes={"name": name})
            return cluster

        yield start
