"""Seeded small clusters, and the lowest price in each by trying every set of victims."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from random import Random

from corral_core import messages as m
from corral_core.server.queries.pricing import answer
from corral_core.server.queries.views import View
from corral_proto import pricing
from tests.pricing.greedy import greedy_price
from tests.support import driver

NOBODY = -1  # The price of evicting nobody.


@dataclass(frozen=True)
class Running:
    key: str
    app: str
    node: str
    size: tuple[int, int]
    bid: float
    protection: str = ""
    budget: bool = False


@dataclass
class Case:
    nodes: dict[str, tuple[int, int]]
    racks: dict[str, str]
    members: list[tuple[int, int]]
    uniform: bool
    running: list[Running] = field(default_factory=list)
    minimums: dict[str, int] = field(default_factory=dict)
    guarded: set[str] = field(default_factory=set)  # Applications in the guaranteed queue.
    guarantee: int = 0
    budget: int = 0


def random_case(seed, *, coupled):
    """With `coupled`, victims also share a budget, a guarantee, and gangs' spare members."""
    rng = Random(seed)
    nodes = {f"n{i}": (rng.randint(4, 10), rng.randint(4, 10)) for i in range(rng.randint(3, 4))}
    members = [(rng.randint(1, 6), rng.randint(0, 4)) for _ in range(rng.randint(2, 3))]
    members += rng.choices(members, k=rng.randint(0, 2))
    racks = {node: rng.choice("ab") for node in nodes if rng.random() < 0.9}
    case = Case(nodes, racks, members, uniform=bool(racks) and rng.random() < 0.3)
    for node, (memory, disk) in nodes.items():
        while memory and len(case.running) < 9 and rng.random() < 0.85:
            size = rng.randint(1, min(5, memory)), rng.randint(0, min(4, disk))
            memory, disk = memory - size[0], disk - size[1]
            key = f"r{len(case.running)}"
            protection = rng.choice(["opts out", "pinned", "given", "foreign", *[""] * 26])
            app = rng.choice(["g1", "g2", key, key, key]) if protection != "foreign" else ""
            bid, budget = rng.choice([0, 0.5, 1, 2, 3, 5, 8]), coupled and rng.random() < 0.3
            case.running.append(Running(key, app, node, size, bid, protection, budget))
    for app, count in Counter(each.app for each in case.running if each.app).items():
        if app.startswith("g"):
            case.minimums[app] = rng.randint(1, count) if coupled else count
        if coupled and rng.random() < 0.3:
            case.guarded.add(app)
    case.guarantee, case.budget = coupled * rng.randint(0, 4), rng.randint(0, 2)
    return case


def build(case):
    guarded = driver.queue("guarded", guaranteed=case.guarantee)
    config = driver.config_of(driver.queue("work", {"preemption.delay": "1s"}), guarded)
    core = driver.Driver(config=config)
    inputs = [m.ChangeBudget("", 1, case.budget)]
    for id, (memory, disk) in case.nodes.items():
        labels = {"rack": case.racks[id]} if id in case.racks else {}
        capacity = ("disk", disk), ("memory", memory)
        inputs.append(m.ChangeNode("", id, m.NodeAction.CREATE, capacity, labels))
    for app in dict.fromkeys(each.app for each in case.running if each.app):
        queue = "root.guarded" if app in case.guarded else "root.work"
        inputs.append(driver.app(app, queue, case.minimums.get(app, 0)))
    for each in case.running:
        tags = {m.BID_TAG: str(each.bid)}
        tags |= {"pinned": {m.REQUIRED_NODE_TAG: each.node}, "foreign": {"foreign": "default"}}.get(
            each.protection, {}
        )
        traits = m.Traits(
            tags,
            preemption=(False, True) if each.protection == "opts out" else None,
            disruption=m.Disruption((1,)) if each.budget else None,
        )
        memory, disk = each.size
        inputs.append(
            driver.ask(each.app, each.key, on=each.node, traits=traits, memory=memory, disk=disk)
        )
    core.run(*inputs)
    assert not [each for each in core.effects if isinstance(each, m.Rejected)]
    return core


def quote(core, case):
    request = pricing.QuoteRequest(
        members=[
            pricing.QuotedMembers(count=1, resources={"memory": memory, "disk": disk})
            for memory, disk in case.members
        ],
        uniform="rack" if case.uniform else "",
        protect=[each.key for each in case.running if each.protection == "given"],
    )
    return answer(View("rm", core.partition, True), request, None, core.now_ns)


def may_go(case, victims):
    if any(each.protection for each in victims):
        return False
    if sum(each.budget for each in victims) > case.budget:
        return False
    left = [each for each in case.running if each not in victims]
    counts = Counter(each.app for each in left)
    if any(0 < counts[app] < least for app, least in case.minimums.items()):
        return False
    kept = sum(each.size[0] for each in left if each.app in case.guarded)
    return kept >= case.guarantee or not any(each.app in case.guarded for each in victims)


def room_without(case, victims):
    room = {node: list(size) for node, size in case.nodes.items()}
    for each in case.running:
        if each not in victims:
            room[each.node] = [a - b for a, b in zip(room[each.node], each.size, strict=True)]
    return room


def fits(case, victims):
    room = room_without(case, victims)
    groups = [[n for n in room if case.racks.get(n) == rack] for rack in "ab"]
    return any(
        _packs(case.members, [room[node] for node in nodes])
        for nodes in (groups if case.uniform else [room])
    )


def _packs(members, rooms):
    if not members:
        return True
    (memory, disk), *rest = members
    return any(
        _packs(rest, [*rooms[:at], (room[0] - memory, room[1] - disk), *rooms[at + 1 :]])
        for at, room in enumerate(rooms)
        if room[0] >= memory and room[1] >= disk
    )


def lowest_price(case):
    """None if there is none."""
    exposed = [each for each in case.running if not each.protection]
    if not fits(case, exposed):
        return None
    sets = [each for size in range(len(exposed) + 1) for each in combinations(exposed, size)]
    sets.sort(key=lambda victims: (_price(victims), -len(victims)))
    return next((_price(v) for v in sets if may_go(case, v) and fits(case, v)), None)


def _price(victims):
    return max((each.bid for each in victims), default=NOBODY)


def check(case, found):
    """The quote has the lowest price, a placement that works, and no victim to spare."""
    lowest = lowest_price(case)
    assert found.proven
    assert found.schedulable == (lowest is not None), found.reason
    if lowest is None:
        assert found.reason.startswith("only protected") == fits(case, case.running), found.reason
        return
    keys = {victim.allocation_key for victim in found.victims}
    victims = [each for each in case.running if each.key in keys]
    assert (found.price, _price(victims)) == (max(lowest, 0), lowest)
    assert may_go(case, victims)
    room = room_without(case, victims)
    for node, (memory, disk) in zip(found.nodes, case.members, strict=True):
        room[node] = [room[node][0] - memory, room[node][1] - disk]
        assert min(room[node]) >= 0
    if case.uniform:
        assert {case.racks.get(node) for node in found.nodes} in ({"a"}, {"b"})
    for victim in victims:
        for fewer in (
            [each for each in victims if each is not victim],
            [each for each in victims if each.app != victim.app],
        ):
            assert not (may_go(case, fewer) and fits(case, fewer)), f"{victim.key} is needless"


def compare(seeds):
    """Checks a quote for each seed. Counts kinds of case, and where the greedy rule errs."""
    seen = Counter()
    for seed in seeds:
        case = random_case(seed, coupled=seed % 2 == 1)
        found = quote(build(case), case)
        try:
            check(case, found)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {error}") from error
        seen["with victims" if found.victims else "free" if found.schedulable else "refused"] += 1
        if seed % 2 == 0 and found.schedulable:
            greedy = _greedy(case)
            seen["greedy tried"] += 1
            seen["greedy refused"] += greedy is None
            seen["greedy too high"] += greedy is not None and greedy > found.price
    return seen


def _greedy(case):
    """The rule knows no gangs, so each member of one is given the price of all of it."""
    room, jobs = room_without(case, ()), {node: [] for node in case.nodes}
    for each in case.running:
        whole = [other for other in case.running if other.app == each.app]
        if not any(other.protection for other in whole):
            jobs[each.node].append((_price(whole), each.size))
    groups = [[n for n in room if case.racks.get(n) == rack] for rack in "ab"]
    prices = [
        greedy_price([(room[node], jobs[node]) for node in nodes], case.members)
        for nodes in (groups if case.uniform else [room])
    ]
    return min((price for price in prices if price is not None), default=None)
