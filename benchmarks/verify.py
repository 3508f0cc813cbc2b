"""Recounts what a server answered, so that a wrong answer never becomes a figure."""

from collections import Counter
from collections.abc import Iterable

from benchmarks.workloads import NODE_CPU_MILLI, NODE_MEMORY, Ask, Workload
from corral_proto import si


class BenchmarkError(Exception):
    """A run went wrong, and has no figures."""


def verify(
    work: Workload, responses: Iterable[si.AllocationResponse], expected: int, *, capacity: bool
) -> None:
    """Each allocation answers its own ask and, with `capacity`, no node is ever overfilled."""
    unanswered = {(ask.app, ask.key): ask for ask in (*work.asks, *work.singles)}
    wanted, nodes = len(unanswered), set(work.nodes)
    running: dict[tuple[str, str], tuple[str, Ask]] = {}
    cpu_milli: Counter[str] = Counter()
    memory: Counter[str] = Counter()
    for response in responses:
        for release in response.released:
            if (release.applicationID, release.allocationKey) not in running:
                raise BenchmarkError(f"{release.allocationKey!r} was released but not running")
            node, ask = running.pop((release.applicationID, release.allocationKey))
            cpu_milli[node] -= ask.cpu_milli
            memory[node] -= ask.memory
        for new in response.new:
            name, node = (new.applicationID, new.allocationKey), new.nodeID
            if name not in unanswered:
                raise BenchmarkError(f"{new.allocationKey!r} was placed twice, or never asked for")
            ask, given = unanswered.pop(name), new.resourcePerAlloc.resources
            if (given["vcore"].value, given["memory"].value) != (ask.cpu_milli, ask.memory):
                raise BenchmarkError(f"{ask.key!r} was given the wrong size")
            if node not in nodes:
                raise BenchmarkError(f"{ask.key!r} was placed on the unknown node {node!r}")
            running[name] = node, ask
            cpu_milli[node] += ask.cpu_milli
            memory[node] += ask.memory
            if capacity and (cpu_milli[node] > NODE_CPU_MILLI or memory[node] > NODE_MEMORY):
                raise BenchmarkError(f"{node} was overfilled")
    if (placed := wanted - len(unanswered)) != expected:
        raise BenchmarkError(f"{placed:,} asks were placed, not {expected:,}")
