"""The domain with the least room that holds the set, and as few domains inside it as will do."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from corral_core.objects.nodes.columns import Mask, Rows
from corral_core.planner.domains.site import Arrangement, Site

_TRIES = 32  # Domains of one level that seem to have room, before the next level is tried.


def arrange(site: Site) -> Arrangement | None:
    if not site.wanted:
        return Arrangement({})
    for rows in _scopes(site):
        if (placed := _Filling(site, rows).run()) is not None:
            return Arrangement(placed)
    return None


def _scopes(site: Site) -> Iterator[Rows]:
    """The nodes with room in each domain that is worth trying, the best first."""
    topology, usable = site.topology, site.slots > 0
    levels = topology.levels
    outermost = levels.index(topology.required) if topology.required else 0
    first = levels.index(topology.preferred or topology.required or levels[-1])
    for level in reversed(levels[outermost : max(first, outermost) + 1]):
        domains = site.domains(level)
        room = np.bincount(domains, site.slots)
        enough = (room >= len(site.wanted)) & _holds_chunks(site, level, len(room))
        if site.settled:
            present = Counter(domains[list(site.settled.values())].tolist())
            if len(present) > 1 and level != topology.required:
                continue
            enough &= np.arange(len(room)) == present.most_common(1)[0][0]
        found = enough.nonzero()[0]
        keys = [room[found].astype(float)]
        if site.liking is not None:
            liked = np.bincount(domains, site.slots * site.liking)[found] / room[found]
            keys.append(-liked.round(6))
        for domain in found[np.lexsort(keys)][:_TRIES].tolist():
            yield (usable & (domains == domain)).nonzero()[0]
    if not topology.required and site.slots.sum() >= len(site.wanted):
        yield usable.nonzero()[0]


def _holds_chunks(site: Site, level: str, count: int) -> Mask:
    topology, domains = site.topology, site.domains(level)
    if (size := topology.chunk) < 2:
        return np.ones(count, bool)
    finer = max(level, topology.chunk_level or topology.levels[-1], key=topology.levels.index)
    cells = site.domains(finer)
    outer = np.zeros(cells.max() + 1, np.intp)
    outer[cells] = domains
    whole = sum(len(ranks) == size for ranks, _ in site.chunks(size))
    chunks = np.bincount(outer, np.bincount(cells, site.slots) // size, minlength=count)
    return chunks >= whole


class _Filling:
    """Goes down the levels, by depth. Below the innermost, each node is a domain of its own."""

    def __init__(self, site: Site, rows: Rows) -> None:
        topology = site.topology
        self._site = site
        self._rows: list[int] = rows[site.columns.score[rows].argsort(kind="stable")].tolist()
        self._slots: list[int] = site.slots.tolist()
        self._liking: list[float] | None = None if site.liking is None else site.liking.tolist()
        self._domains: list[list[int]] = [site.domains(each).tolist() for each in topology.levels]
        self._used = [{each[row] for row in site.settled.values()} for each in self._domains]
        self._chunk_depth = topology.levels.index(topology.chunk_level or topology.levels[-1])

    def run(self) -> dict[int, int] | None:
        site, size = self._site, self._site.topology.chunk
        if size < 2:
            rows = self._take(self._rows, 0, len(site.wanted), 1)
            return None if rows is None else dict(zip(site.wanted, rows, strict=True))
        placed: dict[int, int] = {}
        cells, fresh = self._split(self._rows, self._chunk_depth), dict[int, list[int]]()
        for ranks, settled in site.chunks(size):
            if not settled:
                fresh.setdefault(len(ranks), []).extend(ranks)
                continue
            cell = cells.get(self._domains[self._chunk_depth][settled[0]], [])
            if (rows := self._take(cell, self._chunk_depth + 1, len(ranks), 1)) is None:
                return None
            placed.update(zip(ranks, rows, strict=True))
        for length, ranks in sorted(fresh.items(), reverse=True):
            if (rows := self._take(self._rows, 0, len(ranks) // length, length)) is None:
                return None
            placed.update(zip(ranks, rows, strict=True))
        return placed

    def _take(self, rows: list[int], depth: int, count: int, size: int) -> list[int] | None:
        """The nodes for so many chunks of a size, once for each member."""
        if depth > self._chunk_depth:
            count, size = count * size, 1
        if depth == len(self._domains):
            return self._take_nodes(rows, count)
        parts = self._split(rows, depth)
        room = {domain: self._room(members, size) for domain, members in parts.items()}
        if sum(room.values()) < count:
            return None
        used, taken = self._used[depth], list[int]()
        shares = _share_out({d: n for d, n in room.items() if d in used}, count)
        count -= sum(shares.values())
        shares |= _share_out({d: n for d, n in room.items() if d not in used}, count)
        for domain, share in shares.items():
            used.add(domain)
            taken += self._take(parts[domain], depth + 1, share, size) or ()
        return taken

    def _take_nodes(self, rows: list[int], count: int) -> list[int] | None:
        slots, liking = self._slots, self._liking
        if sum([slots[row] for row in rows]) < count:
            return None
        tiers: dict[float, dict[int, int]] = {}
        for row in rows:
            tiers.setdefault(-liking[row] if liking else 0, {})[row] = slots[row]
        taken: list[int] = []
        for _, room in sorted(tiers.items()):
            for row, share in _share_out(room, count - len(taken)).items():
                slots[row] -= share
                taken += [row] * share
        return taken

    def _split(self, rows: list[int], depth: int) -> dict[int, list[int]]:
        domains, parts = self._domains[depth], dict[int, list[int]]()
        for row in rows:
            parts.setdefault(domains[row], []).append(row)
        return parts

    def _room(self, rows: list[int], size: int) -> int:
        cells = self._split(rows, self._chunk_depth).values() if size > 1 else (rows,)
        return sum([sum([self._slots[row] for row in cell]) // size for cell in cells])


def _share_out(room: dict[int, int], count: int) -> dict[int, int]:
    """As few as will do, or all: the largest whole, and the rest to the smallest that holds it."""
    shares: dict[int, int] = {}
    largest = sorted((key for key in room if room[key] > 0), key=lambda key: -room[key])
    for index, key in enumerate(largest if count else ()):
        if room[key] >= count:
            enough = (other for other in largest[index:] if room[other] >= count)
            shares[min(enough, key=room.__getitem__)] = count
            break
        shares[key] = room[key]
        count -= room[key]
    return shares
