"""Seeded histories with a late watch, failed and unanswered writes, restarts and a rival."""

import asyncio
import os
import random
from collections import Counter

import pytest

from corral_k8s import bind_requests, placing
from corral_k8s.api import ApiError, UnreachableError, backoff
from corral_k8s.dra import family, sieves
from tests.k8s.dra import builders as b
from tests.k8s.dra.offline import Site, offline
from tests.k8s.shim.batch import members

SEEDS = range(int(os.environ.get("CORRAL_DRA_SEEDS", "3")))
ODD = b.attribute("index % 2 == 1")
POOLS = {"x": 4, "y": 4, "net": 2}


class Unreliable(Site):
    rng, failing = None, 0.0

    async def request(self, method, path, body=None, **options):
        for _ in range(self.rng.randrange(4)):
            await asyncio.sleep(0)
        roll = self.rng.random() if method != "GET" else 1
        if roll < self.failing:
            raise ApiError(422, "Invalid", "a webhook says no")
        reply = await super().request(method, path, body, **options)
        self.check()
        if roll < 2 * self.failing:
            raise UnreachableError("the reply is lost")
        return reply

    def claims_of(self, pod):
        return [self.claims[each["resourceClaimName"]] for each in pod["spec"]["resourceClaims"]]

    def check(self):
        in_use = set()
        for name, node in self.placements().items():
            pod = self.pods[name]
            for claim in self.claims_of(pod):
                reserved = [each["uid"] for each in claim["status"]["reservedFor"]]
                assert reserved.count(pod["metadata"]["uid"]) == 1
                ids, (request,) = b.devices_of(claim), claim["spec"]["devices"]["requests"]
                assert len(ids) == request["exactly"]["count"]
                assert {id.split("/")[0] for id in ids} <= {node, "net"}
                assert not request["exactly"]["selectors"] or all(int(id[-1]) % 2 for id in ids)
                in_use.add(claim["metadata"]["name"])
        # A write can cross with the rival's. It is then taken back, and its pod is never bound.
        ours = {name for name in self.claims if not name.startswith("rival")}
        for names in ours, in_use | (self.claims.keys() - ours):
            holders = Counter(id for name in names for id in b.devices_of(self.claims[name]))
            assert max(holders.values(), default=0) <= 1


def pool(name, devices):
    return b.pool(name, devices, where={"allNodes": True} if name == "net" else None)


def submit(site, rng, name):
    def claim(name):
        site.write(b.claim(name, b.request(rng.choice([1, 1, 2]), *[ODD] * (rng.random() < 0.3))))
        return name

    size = rng.choice([1, 1, 1, 2, 3])
    shared = [claim(f"{name}-shared")] if rng.random() < 0.3 else []
    if size > 1:
        site.put_group(name, minMember=size)
    for pod in members(name, size, cpu="10m") if size > 1 else [b.pod(name)]:
        own = [] if shared and rng.random() < 0.7 else [claim(pod["metadata"]["name"])]
        reused = [rng.choice(sorted(site.claims))] * (rng.random() < 0.1)
        names = [each for each in dict.fromkeys(shared + own + reused) if "rival" not in each]
        site.put_pods(b.using(pod, *names))


def rival(site, rng, name):
    """Another scheduler, which sees all that has been written and nothing that is planned."""
    if held := [each for each in site.given() if each.startswith("rival")]:
        site.write(site.claims[held[0]] | {"status": {}})
    where, device = rng.choice("xy"), f"g{rng.randrange(4)}"
    if all(f"{where}/{device}" not in ids for ids in site.given().values()):
        site.write(b.allocated(name, where, device, reserved_for=b.outsiders(1)))


@pytest.mark.parametrize("seed", SEEDS)
async def test_no_device_is_given_twice_and_none_is_lost(seed, monkeypatch):
    monkeypatch.setattr(placing, "_FIRST_REST_S", 0)
    monkeypatch.setattr(bind_requests, "RETRY_FOR_S", 0)
    # Nothing goes by the clock, so that a seed is one history however fast the machine is.
    monkeypatch.setattr(family, "RECHECK_S", 3600)
    monkeypatch.setattr(sieves, "TURN_S", 3600)
    monkeypatch.setattr(backoff, "delay_s", lambda *_: 0)
    rng = random.Random(seed)
    pools = [pool(name, b.gpus(size)) for name, size in POOLS.items()]
    async with offline(b.node("x"), b.node("y"), *pools, kind=Unreliable) as site:
        site.rng, site.failing = rng, 0.07
        for step in range(300):
            roll = rng.random()
            if roll < 0.07:
                submit(site, rng, f"p{step}")
            elif roll < 0.17 and site.pods:
                site.delete(rng.choice(list(site.pods)))
            elif roll < 0.19:
                await site.restart()
            elif roll < 0.22:
                name = rng.choice(list(POOLS))
                site.add(
                    pool(name, rng.sample(b.gpus(POOLS[name]), POOLS[name] - rng.randrange(2)))
                )
            elif roll < 0.27:
                rival(site, rng, f"rival{step}")
            elif roll < 0.35:
                site.control()
            elif roll < 0.6:
                site.watch(rng.choice([1, 3, None]))
            elif roll < 0.8:
                await site.exchange()
            elif roll < 0.83:
                await site.run(15)
            elif site.decisions:
                await site.carry_out()
            if step % 15 == 0:
                site.dra._recheck()
            for _ in range(rng.randrange(4)):
                await asyncio.sleep(0)
            site.check()

        site.failing = 0
        site.delete(*site.pods)
        site.add(*(pool(name, b.gpus(size)) for name, size in POOLS.items()))
        await site.settle()
        assert all(name.startswith("rival") for name in site.given())
        free = sum(POOLS.values()) - len(site.given())
        for n in range(free + 1):
            site.add(b.claim(f"last{n}"), b.pod(f"last{n}", f"last{n}"))
        assert len(await site.settle()) == free
        site.check()
