"""Ranks for a set whose pods count from 0 in each role, and in each Job of a JobSet."""

from corral_k8s.topology.places import Place

_LEADERS = ("chief", "driver", "head", "launcher", "leader", "master")
_MAX_RANK = 2**31 - 1
_EXACT_CHUNKS = 8


class Numbering:
    """Leaders come first, then roles by name, then Jobs.

    No pod says how large its Job or role is, so each gets room for the highest index seen. Only the
    order of ranks and their chunks matter, so that room grows in steps, and few pods move the rest.
    """

    def __init__(self, chunk: int) -> None:
        self._chunk = max(chunk, 1)
        self._sizes: dict[str, tuple[int, int]] = {}  # By role: its Jobs, and the room of each.
        self._starts: dict[str, int] = {}

    def add(self, place: Place) -> bool:
        """Whether the ranks of others may have changed."""
        if place.number is None or place.overall:
            return False
        jobs, width = before = self._sizes.get(place.role, (0, 0))
        size = max(jobs, self._room(place.job + 1)), max(width, self._room(place.number + 1))
        if size == before:
            return False
        self._sizes[place.role], start = size, 0
        for role in sorted(self._sizes, key=lambda role: (role.lower() not in _LEADERS, role)):
            self._starts[role] = start
            start += self._sizes[role][0] * self._sizes[role][1]
        return len(self._sizes) > 1 or (size[0] > 1 and size[1] != width)

    def rank(self, place: Place) -> int | None:
        if place.number is None or place.overall:
            return place.number
        rank = self._starts[place.role] + place.job * self._sizes[place.role][1] + place.number
        return rank if rank <= _MAX_RANK else None

    def _room(self, count: int) -> int:
        if count <= self._chunk:
            return count
        chunks = -(-count // self._chunk)
        return self._chunk * (chunks if chunks <= _EXACT_CHUNKS else 1 << (chunks - 1).bit_length())
