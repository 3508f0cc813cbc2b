"""Each chunk is a block inside one domain. A domain keeps spare nodes for mending if it can."""

from collections.abc import Iterator

from corral_core.planner.domains.site import Arrangement, Free, Site, smallest_holding, take


def arrange(site: Site) -> Arrangement | None:
    size, free, domains = site.topology.chunk or 1, site.free(), site.domains()
    placed: dict[int, int] = {}
    fresh = []
    for ranks, settled in site.chunks(size):
        if not settled:
            fresh.append(ranks)
            continue
        rows = take(free, [int(domains[settled[0]])], len(ranks))
        if len(rows) < len(ranks):
            return None
        placed.update(zip(ranks, rows, strict=True))
    # A block that is short gets a whole one's room while there is any.
    fresh.sort(key=len, reverse=True)
    whole = min(len(fresh), sum(len(nodes) // size for nodes in free.values()))
    hosts = list(_hosts(site, free, size, whole))
    for index, ranks in enumerate(fresh):
        domain = hosts[index] if index < whole else smallest_holding(free, len(ranks), free)
        if domain is None:
            return None
        placed.update(zip(ranks, take(free, [domain], len(ranks)), strict=True))
    return Arrangement(placed)


def _hosts(site: Site, free: Free, size: int, count: int) -> Iterator[int]:
    """The domain of each of so many blocks. There must be room for them."""
    spares = site.topology.spares
    left = {domain: len(nodes) for domain, nodes in free.items() if len(nodes) >= size}

    def blocks(domain: int) -> int:
        """Without touching its spares."""
        return max(0, left[domain] - spares) // size

    def odd(domain: int) -> int:
        return (left[domain] - spares if left[domain] >= spares else left[domain]) % size

    def use(domain: int, number: int) -> list[int]:
        nonlocal count
        number = min(number, count)
        left[domain] -= number * size
        count -= number
        return [domain] * number

    # First those that it would use up, then the tightest of the larger ones, and last the spares.
    for domain in sorted(left, key=lambda domain: (odd(domain), blocks(domain))):
        if blocks(domain) <= count:
            yield from use(domain, blocks(domain))
    for domain in sorted(left, key=lambda domain: (blocks(domain), odd(domain))):
        yield from use(domain, blocks(domain))
    for domain in sorted(left, key=lambda domain: (-odd(domain), blocks(domain), -left[domain])):
        yield from use(domain, left[domain] // size)
