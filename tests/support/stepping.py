"""Stepping a core one decision at a time."""

from corral_core.scheduler import Scheduler
from tests.support import facts

MOST_STEPS = 2000  # To settle. A history needs a few hundred.


def started(history, config):
    core = Scheduler(seed=7)
    core.register(history.now_ns, "rm", config)
    core.set_synced("rm", True)
    return core


def partition_of(core):
    return core.tenants["rm"].partition("")


def holds_of(partition):
    """What is held for whom, in plain values."""
    return sorted(
        (
            hold.seq,
            hold.app.id,
            hold.ask and hold.ask.key,
            hold.purpose.name,
            [(node.id, needs, hold.kept.get(node)) for node, needs in hold.needs.items()],
            hold.quota,
            hold.start_ns,
        )
        for hold in facts.holds(partition)
    )


def decide(core, now_ns):
    """Steps until there is an effect or a hold has changed. False if the core settles first."""
    partition, effects = partition_of(core), core.tenants["rm"].effects
    before = len(effects), holds_of(partition)
    for _ in range(MOST_STEPS):
        if core.settled("rm"):
            return False
        core.step(now_ns, 1)
        if (len(effects), holds_of(partition)) != before:
            return True
    raise AssertionError("the core does not settle")
