"""A set that spans domains has them to itself, apart from a few that such sets share."""

from corral_core.messages import Mark, Spanning
from corral_core.planner.domains.site import (
    Arrangement,
    Marks,
    Site,
    largest_first,
    smallest_holding,
    take,
)

_EXCLUSIVE, _SHARED, _DEGRADED = (Mark.EXCLUSIVE,), (Mark.SHARED,), (Mark.SHARED, Mark.DEGRADED)


def arrange(site: Site) -> Arrangement | None:
    return _Plan(site).run()


class _Plan:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._free = site.free()
        self._exclusive = site.marked(Mark.EXCLUSIVE)
        self._shared = site.marked(Mark.SHARED) - self._exclusive
        self._degraded = site.marked(Mark.DEGRADED) & self._shared
        self._rows: list[int] = []
        self._marks: dict[int, Marks] = {}

    def run(self) -> Arrangement | None:
        site, spanning = self._site, self._site.topology.spanning
        never, own = spanning is Spanning.NEVER, site.own_domains()
        if own:
            self._rows = take(self._free, own, self._missing())
            spans = len(own) > 1
            if spans and (never or not self._mark_own(own)):
                return None
        else:
            spans = not never
            if never or len(site.wanted) < site.topology.width:
                self._take_one_domain()
        if self._missing() and spans and not self._span() and spanning is Spanning.AT_ANY_COST:
            self._overflow()
        if self._missing():
            return None
        strict = (Mark.STRICT,) if spanning is Spanning.BY_THE_RULES else ()
        marks = {domain: marks + strict for domain, marks in self._marks.items()}
        placed = dict(zip(site.wanted, self._rows, strict=True))
        return Arrangement(placed, marks if len(marks) > 1 else {})

    def _missing(self) -> int:
        return len(self._site.wanted) - len(self._rows)

    def _among(self, domains: set[int]) -> list[int]:
        """Those that have room and that the set is not in yet, the smallest first."""
        found = [domain for domain in self._free if domain in domains and domain not in self._marks]
        return sorted(found, key=lambda domain: len(self._free[domain]))

    def _unclaimed(self) -> list[int]:
        return self._among(self._free.keys() - self._exclusive - self._shared)

    def _may_share(self) -> int:
        return self._site.topology.shared - sum(Mark.SHARED in m for m in self._marks.values())

    def _use(self, domains: list[int], marks: Marks) -> None:
        for domain in domains:
            if self._missing():
                self._rows += take(self._free, [domain], self._missing())
                self._marks[domain] = marks

    def _take_one_domain(self) -> None:
        """It uses no link out of the domain, so it goes where spanning sets are least welcome."""
        kinds = self._exclusive, self._degraded, self._shared - self._degraded
        for domains in (*map(self._among, kinds), self._unclaimed()):
            if only := smallest_holding(self._free, self._missing(), domains):
                self._rows = self._free[only][: self._missing()]
                return

    def _mark_own(self, own: dict[int, None]) -> bool:
        """False if it cannot return to one of its domains."""
        site, domains = self._site, self._site.domains()
        for rank, marks in site.own_marks.items():
            if kept := tuple(mark for mark in marks if mark is not Mark.STRICT):
                self._marks[int(domains[site.settled[rank]])] = kept
        left = [domain for domain in own if domain not in self._marks]
        for domain in sorted(left, key=lambda domain: domain not in self._shared):
            if domain in self._shared:
                self._marks[domain] = _DEGRADED if domain in self._degraded else _SHARED
            else:
                sharing = self._free.get(domain) and self._may_share() > 0
                self._marks[domain] = _SHARED if sharing else _EXCLUSIVE
        if site.topology.spanning is Spanning.BY_THE_RULES and left:
            return self._may_share() >= 0 and (self._exclusive | self._degraded).isdisjoint(left)
        return self._exclusive.isdisjoint(left)

    def _span(self) -> bool:
        free, most = self._free, max(0, self._may_share())
        unclaimed = largest_first(free, self._unclaimed())
        good = self._among(self._shared - self._degraded)
        usable = unclaimed + good[max(0, len(good) - most) :]
        if sum(len(free[domain]) for domain in usable) < self._missing():
            return False
        while unclaimed and len(free[unclaimed[0]]) <= self._missing():
            self._use([unclaimed.pop(0)], _EXCLUSIVE)
        width = min(most, len(good))
        for start in range(len(good) - width + 1) if width else ():
            neighbours = good[start : start + width]
            if sum(len(free[domain]) for domain in neighbours) >= self._missing():
                self._use(neighbours, _SHARED)
                return True
        self._use(unclaimed[:1], _SHARED if most else _EXCLUSIVE)
        return True

    def _overflow(self) -> None:
        self._use(largest_first(self._free, self._unclaimed()), _EXCLUSIVE)
        self._use(self._among(self._degraded), _DEGRADED)
        self._use(self._among(self._shared - self._site.marked(Mark.STRICT)), _DEGRADED)
