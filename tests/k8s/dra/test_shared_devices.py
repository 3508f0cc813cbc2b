"""Gangs that draw on devices which several nodes reach."""

import pytest

from tests.k8s.dra import builders as b
from tests.k8s.dra.offline import offline
from tests.scenarios.cluster import rules

FIRST = b.attribute("index") + " == 0"
EVERYWHERE = {"allNodes": True}
# The nodes that come first have no device of their own, and each has room for one member.
GANGS = {
    "one shared and one of a node's own": (1, [[], []], ["net/g0", "z/g0"]),
    "two shared and one of a node's own": (2, [[], [], []], ["net/g0", "net/g1", "z/g0"]),
    "one pool through two selectors": (2, [[], [FIRST], [FIRST]], ["net/g0", "net/g1", "z/g0"]),
    "too few": (1, [[], [], []], []),
}


@pytest.mark.parametrize(("shared", "selectors", "given"), **rules(GANGS))
async def test_a_gang_starts_at_once_if_there_are_enough(shared, selectors, given):
    pools = b.pool("net", b.gpus(shared), where=EVERYWHERE), b.pool("z", b.gpus(1))
    async with offline(*map(b.node, "abcz"), *pools) as site:
        site.put_group("g", minMember=len(selectors))
        link = {"scheduling.k8s.io/group-name": "g"}
        for n, each in enumerate(selectors):
            claim = b.claim(f"c{n}", b.request(1, *each))
            site.add(claim, b.pod(f"p{n}", f"c{n}", cpu="20", annotations=link))
        assert len(await site.settle()) == len(given)
        assert sorted(id for ids in site.given().values() for id in ids) == given

        if not given:  # It keeps nothing from others meanwhile.
            there = {"kubernetes.io/hostname": "c"}
            site.add(b.claim("other"), b.pod("other", "other", nodeSelector=there))
            assert await site.settle() == {"other": "c"}
