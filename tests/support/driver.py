"""Drives the pure core directly, for tests that look inside it."""

import json

from corral_core import messages as m
from corral_core.config import parse_config
from corral_core.scheduler import Scheduler
from tests.support.histories import SECOND, START_NS

ANY_QUEUE = """
partitions:
  - name: default
    nodesortpolicy: {type: %s}
    placementrules: [{name: provided, create: true}]
    queues: [{name: root, submitacl: '*'}]
"""


def node(id, **capacity):
    return m.ChangeNode("", id, m.NodeAction.CREATE, tuple(sorted(capacity.items())))


def app(id, queue="work", min_members=0, **more):
    return m.AddApplication("", id, queue, "ann", min_members=min_members, **more)


def ask(app_id, key, count=None, on="", *, priority=0, where=None, traits=m.NO_TRAITS, **need):
    amounts = tuple(sorted(need.items()))
    return m.PutAsk("", app_id, key, amounts, priority, on, traits, count, 0, where)


def traits(*, role="", placeholder=False, limit_s=None, required=None, **disruption):
    """Of work that may preempt and be preempted."""
    tags = {"corral.io/run-limit": limit_s and str(limit_s), m.REQUIRED_NODE_TAG: required}
    return m.Traits(
        {key: value for key, value in tags.items() if value},
        role,
        placeholder,
        preemption=(True, True),
        disruption=m.Disruption(**disruption) if disruption else None,
    )


def queue(name, properties=None, **resources):
    """`max` and `guaranteed` are amounts of memory, which has no unit to scale by."""
    resources = {kind: {"memory": amount} for kind, amount in resources.items()}
    return {"name": name, "properties": properties or {}, "resources": resources}


def config_of(*queues):
    root = {"name": "root", "submitacl": "*", "queues": queues}
    return json.dumps({"partitions": [{"name": "default", "queues": [root]}]})


class Driver:
    def __init__(self, node_policy="fair", config=None):
        self.now_ns = START_NS
        self.core = Scheduler(parse_config(config or ANY_QUEUE % node_policy))
        self.core.register(self.now_ns, "rm")
        self.core.set_synced("rm", True)
        self.partition = self.core.tenants["rm"].partition("")
        self.steps = 0  # Of the latest `run`.
        self.effects = []  # The same.

    def run(self, *inputs, after_s=0):
        """Applies the inputs, lets the core settle, and returns what it allocated."""
        self.now_ns += after_s * SECOND
        self.core.apply(self.now_ns, "rm", inputs)
        self.steps = 0
        while self.core.step(self.now_ns, 1):
            self.steps += 1
            assert self.steps < 100_000, "the core does not settle"
        self.effects = self.core.take_effects("rm")
        members = (each for e in self.effects for each in getattr(e, "members", [e]))
        return [each for each in members if isinstance(each, m.Allocation)]

    def reload(self, config):
        self.core.set_config(self.now_ns, parse_config(config))

    def evicted(self):
        """The keys of the latest run's victims."""
        return [e.key for e in self.effects if getattr(e, "cause", None) is m.Cause.PREEMPTED]
