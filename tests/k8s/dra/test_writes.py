"""Writes that fail, or that cross with another scheduler's."""

import pytest

from corral_k8s import placing
from corral_k8s.api import ApiError
from tests.k8s.dra import builders as b
from tests.k8s.dra.offline import Site, offline
from tests.k8s.shim.batch import members


def rival(device):
    return b.allocated("rival", "x", device, reserved_for=b.outsiders(1))


async def test_a_device_that_was_taken_just_before_the_write_is_given_back(monkeypatch):
    monkeypatch.setattr(placing, "_FIRST_REST_S", 0)

    class Crossed(Site):
        async def request(self, method, path, *rest, **options):
            if path.endswith("/status") and "rival" not in self.claims:
                self.write(rival("g0"))
            return await super().request(method, path, *rest, **options)

    items = b.node("x"), b.pool("x", b.gpus(2)), b.claim("c"), b.pod("p", "c")
    async with offline(*items, kind=Crossed) as site:
        assert await site.settle() == {"p": "x"}
        assert site.given() == {"rival": ["x/g0"], "c": ["x/g1"]}


async def test_so_is_one_that_a_crash_has_left_on_two_claims(monkeypatch):
    monkeypatch.setattr(placing, "_FIRST_REST_S", 0)
    pod = b.pod("p", "c")
    pod["metadata"]["uid"] = "p"
    left = b.allocated("c", "x", "g0", reserved_for=[{"resource": "pods", "name": "p", "uid": "p"}])
    async with offline(b.node("x"), b.pool("x", b.gpus(2)), rival("g0"), pod, left) as site:
        assert await site.settle() == {"p": "x"}
        assert site.given() == {"rival": ["x/g0"], "c": ["x/g1"]}


@pytest.mark.parametrize("refused", ["c2", "c2/status"])
async def test_one_refused_write_frees_the_claims_of_the_whole_gang(refused, monkeypatch):
    monkeypatch.setattr(placing, "_FIRST_REST_S", 30)

    class Refusing(Site):
        async def request(self, method, path, *rest, **options):
            if method == "PATCH" and path.endswith(refused):
                raise ApiError(403, "Forbidden", "a webhook says no")
            return await super().request(method, path, *rest, **options)

    async with offline(b.node("x"), b.pool("x", b.gpus(3)), kind=Refusing) as site:
        site.put_group("g", minMember=3)
        for n, pod in enumerate(members("g", 3)):
            site.add(b.claim(f"c{n}"), b.using(pod, f"c{n}"))
        assert not await site.settle()
        assert "a webhook says no" in site.reason("g-2")
        for claim in site.claims.values():
            assert (claim["status"], claim["metadata"].get("finalizers", [])) == ({}, [])
