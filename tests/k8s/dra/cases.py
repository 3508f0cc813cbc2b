"""Clusters with nodes `na` (zone east) and `nb` (zone west), and a pod that uses each claim named
`c...`. The answer is its node and each claim's "request=pool/device", or words of why it waits."""

from tests.k8s.dra import builders as b
from tests.k8s.dra.builders import attribute, claim, device, first_available, gpus, option, pool
from tests.k8s.dra.builders import request as r

NUMA = [device(f"g{n}", numa=numa, nic=n > 2) for n, numa in enumerate([0, 1, 1, 2, 1])]
SIZES = [device("small", "16Gi", model="t4"), device("large", "80Gi", model="a100")]
EAST = {"nodeSelector": b.in_zone("east")}
A100, NIC = attribute('model == "a100"'), attribute("nic")
LACK = "lack "


def halves(generation=1):
    first, second = ([device(f"h{generation}{part}")] for part in range(2))
    options = {"parts": 2, "generation": generation}
    return pool("na", first, **options), pool("na", second, part=1, **options)


def selecting(expression):
    listed = [
        device("old", "16Gi", driverVersion={"version": "1.9.0"}, model="T4"),
        device("new", "81920Mi", driverVersion={"version": "1.10.0-rc.1+b7"}, model="A100 SXM"),
    ]
    listed[1]["attributes"]["fabric.example.org/island"] = {"int": 7}
    return [pool("nb", listed), claim("c", r(1, expression))], ("nb", ["r=nb/new"])


MEMORY = f'device.capacity["{b.DRIVER}"].memory'
CASES = {
    "a count": (
        [pool("na", gpus(1)), pool("nb", gpus(3)), claim("c", r(2))],
        ("nb", ["r=nb/g0", "r=nb/g1"]),
    ),
    "no node has enough": ([pool("na", gpus(1)), pool("nb", gpus(1)), claim("c", r(2))], LACK),
    "no slices": ([claim("c")], "lack 1 free device of class"),
    "no requests": (
        [claim("c", requests=[]), b.allocated("c2", "nb", "g0")],
        ("nb", [], ["r=nb/g0"]),
    ),
    "no such class": ([pool("na", gpus(1)), claim("c", r(of="tpu"))], "needs the DeviceClass tpu"),
    "a class's selector": (
        [pool("na", SIZES), b.device_class(A100, name="big"), claim("c", r(of="big"))],
        ("na", ["r=na/large"]),
    ),
    "quantities": selecting(f'{MEMORY}.compareTo(quantity("40Gi")) >= 0'),
    "equal quantities": selecting(f'{MEMORY} == quantity("80Gi")'),
    "versions": selecting(attribute('driverVersion.isGreaterThan(semver("1.9.5"))')),
    "cel.bind": selecting(
        f'cel.bind(g, device.attributes["{b.DRIVER}"], g.model.lowerAscii().matches("^a1"))'
    ),
    "an unknown domain is empty": selecting('has(device.attributes["fabric.example.org"].island)'),
    "and not listed": selecting(
        '"fabric.example.org" in device.attributes'
        ' && device.attributes["fabric.example.org"].island == 7'
    ),
    "optionals": selecting('device.attributes["fabric.example.org"].?island.orValue(0) > 6.5'),
    "a selector that fails": (
        [pool("na", gpus(1)), claim("c", r(1, attribute("nothing == 1")))],
        "a CEL selector fails on device",
    ),
    "all": ([pool("na", gpus(2)), claim("c", r("all"))], ("na", ["r=na/g0", "r=na/g1"])),
    "all of none": ([pool("na", SIZES[:1]), claim("c", r("all", A100))], LACK),
    "all, with one in use": (
        [pool("na", gpus(2)), b.allocated("x", "na", "g1"), claim("c", r("all"))],
        LACK,
    ),
    "all of an incomplete pool": ([halves()[0], claim("c", r("all"))], LACK),
    "all of a pool of two slices": (
        [*halves(), claim("c", r("all", "true"))],
        ("na", ["r=na/h10", "r=na/h11"]),
    ),
    "all is over 32": ([pool("na", gpus(33)), claim("c", r("all"))], LACK),
    "a count over 32": ([pool("na", gpus(33)), claim("c", r(33))], "at most 32"),
    "one of an incomplete pool": ([halves()[0], claim("c")], ("na", ["r=na/h10"])),
    "an old generation": ([*halves(), halves(2)[0], claim("c", r(2))], LACK),
    "a new generation": (
        [*halves(), pool("na", gpus(1), generation=2), claim("c")],
        ("na", ["r=na/g0"]),
    ),
    "a name twice in a pool": (
        [pool("na", gpus(1), parts=2), pool("na", gpus(1), parts=2, part=1), claim("c")],
        LACK,
    ),
    "a node selector": ([pool("net", gpus(1), where=EAST), claim("c")], ("na", ["r=net/g0"])),
    "all nodes": (
        [pool("net", gpus(1), where={"allNodes": True}), b.allocated("c2", "nb", "x"), claim("c")],
        ("nb", ["r=net/g0"], ["r=nb/x"]),
    ),
    "near and far": (
        [
            pool("net", SIZES[1:], where=EAST),
            pool("na", SIZES[:1]),
            pool("nb", SIZES[:1]),
            claim("c", r(1, A100), r(name="q")),
        ],
        ("na", ["r=net/large", "q=na/small"]),
    ),
    "the first request leaves what the second needs": (
        [pool("na", SIZES[::-1]), claim("c", r(), r(1, A100, name="q"))],
        ("na", ["r=na/small", "q=na/large"]),
    ),
    "so does the first claim": (
        [pool("na", SIZES[::-1]), claim("c"), claim("c2", r(1, A100))],
        ("na", ["r=na/small"], ["r=na/large"]),
    ),
    "a match in one request": (
        [pool("na", NUMA), claim("c", r(3), constraints=[b.same("numa")])],
        ("na", ["r=na/g1", "r=na/g2", "r=na/g4"]),
    ),
    "a match of two requests out of three": (
        [
            pool("na", NUMA),
            claim(
                "c", r(), r(1, NIC, name="n"), r(name="z"), constraints=[b.same("numa", "r", "n")]
            ),
        ],
        ("na", ["r=na/g1", "n=na/g4", "z=na/g0"]),
    ),
    "a match needs the attribute": (
        [pool("na", gpus(2)), claim("c", constraints=[b.same("numa")])],
        f"with the same {b.DRIVER}/numa",
    ),
    "a match needs one type": (
        [
            pool("na", [device("x", numa=1), device("y", numa="1"), device("z", numa=True)]),
            claim("c", r(2), constraints=[b.same("numa")]),
        ],
        LACK,
    ),
    "the first available": (
        [pool("na", SIZES), claim("c", first_available(option(1, A100), option(2)))],
        ("na", ["r/s0=na/large"]),
    ),
    "the second available, with its match and config": (
        [
            pool("na", NUMA),
            b.device_class(name="tuned", config=[b.config(mode="fast", extra=None)]),
            claim(
                "c",
                first_available(option(6), option(2, of="tuned")),
                r(name="q", of="tuned"),
                constraints=[b.same("numa", "r/s1"), b.same("absent", "r/s0")],
                config=[
                    b.config(n=1),
                    b.config("r/s0", n=2),
                    b.config("r/s1", n=3),
                    b.config("r", n=4),
                ],
            ),
        ],
        ("na", ["r/s1=na/g1", "r/s1=na/g2", "q=na/g0"]),
    ),
    "another claim's device": (
        [pool("na", gpus(2)), b.allocated("x", "na", "g0"), claim("c")],
        ("na", ["r=na/g1"]),
    ),
    "an allocated claim": (
        [pool("nb", gpus(2)), b.allocated("c", "nb", "g1", reserved_for=b.outsiders(255))],
        ("nb", ["r=nb/g1"]),
    ),
    "a claim with no room for another pod": (
        [pool("nb", gpus(2)), b.allocated("c", "nb", "g1", reserved_for=b.outsiders(256))],
        "reserved for 256 pods",
    ),
    "claims on different nodes": (
        [
            b.allocated(c, n, "g0", reserved_for=b.outsiders(1))
            for c, n in (("c", "na"), ("c2", "nb"))
        ],
        "cannot reach the devices",
    ),
    "admin access to a device in use": (
        [pool("na", gpus(2)), b.allocated("x", "na", "g0"), claim("c", r("all", adminAccess=True))],
        ("na", ["r=na/g0", "r=na/g1"]),
    ),
}


def random_case(rng):
    """Only one node has devices, so that either scheduler has to pick that one or none."""
    listed = [
        device(
            f"g{n}", numa=rng.randrange(2), model=rng.choice(["t4", "a100"]), nic=rng.random() < 0.4
        )
        for n in range(rng.randint(3, 8))
    ]

    def some_option(counts=(1, 1, 1, 2, 2, 3, "all")):
        selectors = rng.sample([A100, NIC, f"!{NIC}", attribute("numa == 0")], rng.randrange(2))
        return option(rng.choice(counts), *selectors)

    def some_claim(name):
        # kube-scheduler 1.34 gives too few devices to "all" in a later subrequest.
        requests = [
            first_available(some_option(), some_option((1, 2)), name=f"r{n}")
            if rng.random() < 0.3
            else {"name": f"r{n}", "exactly": some_option()}
            for n in range(rng.randint(1, 2))
        ]
        # kube-scheduler gives up altogether if "all" breaks a constraint, and tries no other way.
        counted = [each["name"] for each in requests if "All" not in str(each)]
        names = rng.sample(["numa", "model"], rng.randrange(2)) if counted else []
        return claim(name, *requests, constraints=[b.same(each, *counted) for each in names])

    taken = [b.allocated("x", "na", rng.choice(listed)["name"])] * rng.randrange(2)
    return [pool("na", listed), *taken, *map(some_claim, ["c", "c2"][: rng.randint(1, 2)])], None
