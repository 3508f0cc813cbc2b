"""Where in the node order the search for a node starts. It wraps, and meets each node once."""

from typing import Protocol
from zlib import crc32

from corral_core.config.model import NodeIteration

_MASK = 2**64 - 1


class NodeIterator(Protocol):
    def start(self, turn: int, nodes: int) -> int:
        """The position to start at. `turn` counts placements, so that each gets a new start,
        while a search that fails, or is repeated, changes nothing."""


class DefaultIterator:
    def start(self, turn: int, nodes: int) -> int:
        return 0


class RoundRobinIterator:
    def __init__(self, seed: int) -> None:
        self._seed = seed

    def start(self, turn: int, nodes: int) -> int:
        # SplitMix64: random access to a seeded sequence, with no state to save or undo.
        x = (self._seed + (turn + 1) * 0x9E3779B97F4A7C15) & _MASK
        x = ((x ^ x >> 30) * 0xBF58476D1CE4E5B9) & _MASK
        x = ((x ^ x >> 27) * 0x94D049BB133111EB) & _MASK
        return (x ^ x >> 31) % nodes


def node_iterator(kind: NodeIteration, seed: int, partition: str) -> NodeIterator:
    if kind is NodeIteration.ROUND_ROBIN:
        return RoundRobinIterator(seed << 32 ^ seed >> 32 ^ crc32(partition.encode()))
    return DefaultIterator()
