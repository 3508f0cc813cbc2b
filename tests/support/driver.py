"""Drives the pure core directly, for tests that look inside it."""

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


def app(id, queue="work", min_members=0):
    return m.AddApplication("", id, queue, "ann", min_members=min_members)


def ask(app_id, key, count=None, on="", **need):
    return m.PutAsk("", app_id, key, tuple(sorted(need.items())), node_id=on, count=count)


class Driver:
    def __init__(self, node_policy="fair"):
        self.now_ns = START_NS
        self.core = Scheduler(parse_config(ANY_QUEUE % node_policy))
        self.core.register(self.now_ns, "rm")
        self.core.set_synced("rm", True)
        self.partition = self.core.tenants["rm"].partition("")
        self.steps = 0  # Of the latest `run`.

    def run(self, *inputs, after_s=0):
        """Applies the inputs, lets the core settle, and returns what it allocated."""
        self.now_ns += after_s * SECOND
        self.core.apply(self.now_ns, "rm", inputs)
        self.steps = 0
        while self.core.step(self.now_ns, 1):
            self.steps += 1
        return [e for e in self.core.take_effects("rm") if isinstance(e, m.Allocation)]
