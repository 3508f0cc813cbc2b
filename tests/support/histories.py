"""Seeded random configs and inputs, in small numbers so that limits and ties are common."""

import json
import random

from corral_core import messages as m
from corral_core.config import ConfigError, parse_config

SECOND = 10**9
START_NS = 1_000_000 * SECOND
USERS = {"ann": ("dev",), "bob": ("dev", "ops"), "cy": ()}
QUEUES = ["root.a", "root.b", "root.p.x", "root.p.y", "root.p", "root.dyn.one", "root.dyn.two.deep"]
RESERVATION_PROPERTIES = {
    "corral.reservation.jobs": ["0", "1", "2", "5"],
    "corral.reservation.quota": ["enabled"],
    "corral.reservation.timeout": ["100s", "off"],
}


# Tied to another draw, so that they add none.
_SELECTORS = {
    ("p",): m.Selector(m.SelectorKind.IN_SET, "zone", ("a", "b")),
    ("q",): m.Selector(m.SelectorKind.NOT_IN_SET, "zone", ("a",)),
    ("r",): m.Selector(m.SelectorKind.EXISTS_KEY, "disks"),
    ("s",): m.Selector(m.SelectorKind.NOT_EXISTS_KEY, "zone"),
}


class History:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now_ns = START_NS
        # Each history has a character of its own: crowded or roomy, uniform or varied.
        self.nodes = [f"n{i}" for i in range(rng.choice([1, 2, 3, 5, 8, 20]))]
        self.apps = [f"app{i}" for i in range(rng.choice([2, 4, 8, 16]))]
        self.sizes = [self._amounts(5) for _ in range(rng.choice([1, 3, 8, 40]))]
        self.priorities = rng.choice([[0], [0, 0, 0, 1, 5, -3], [0, 2**31 - 1, -(2**31)]])
        self.limits = rng.choice([0, 0.2, 0.5])
        self.gangs = rng.choice([0, 0.2, 0.7])
        self.queues = rng.sample(QUEUES, rng.choice([1, 2, len(QUEUES)]))
        self.keys = 0
        self.picky = rng.choice([0, 0, 0.3, 0.9])
        self.constraints = [self._constraints() for _ in range(rng.choice([1, 3, 10]))]

    def maybe(self, chance):
        return self.rng.random() < chance

    def config(self):
        while True:
            try:
                return parse_config(json.dumps({"partitions": [self._partition()]}))
            except ConfigError:
                continue

    def tick(self):
        self.now_ns += self.rng.choice([0, 0, 0, 1, 1, 1, 2, 3, 11, 31, 301, 3601]) * SECOND
        return self.now_ns

    def opening(self):
        nodes = [self._node(id, m.NodeAction.CREATE) for id in self.nodes]
        classes = [self._class(id, fresh=True) for id in (1, 2)]
        return nodes + classes + [self._application(id) for id in self.apps]

    def inputs(self, asks, allocations):
        """`asks` and `allocations` are the (application, key) pairs that exist."""
        makers = {
            self._new_ask: 30,
            lambda: self._release(allocations): 20,
            lambda: self._release(asks): 3,
            lambda: self._resend(asks): 3,
            lambda: self._resend(allocations): 2,
            lambda: self._count(asks): 2,
            lambda: self._application(self._app()): 8,
            lambda: self._node(self._node_id(), self.rng.choice(list(m.NodeAction)[1:])): 5,
            lambda: self._node(self._node_id(), m.NodeAction.CREATE): 2,
            lambda: self._node(self._node_id(), m.NodeAction.RESUME): 2,
            lambda: m.RemoveApplication("", self._app()): 2,
            lambda: m.Release("", self._app(), ""): 1,
            lambda: m.ChangeGang("", self._app(), self.rng.randrange(4)): 3 * self.gangs,
            self._foreign: 2,
            lambda: self._class(self.rng.randint(1, 3), fresh=self.maybe(0.3)): 4 * self.picky,
            lambda: m.ChangeClass("", 3, drop=True): self.picky,
            lambda: m.SetAttributes("", self._node_id(), self._attributes()): 3 * self.picky,
        }
        chosen = self.rng.choices(list(makers), list(makers.values()), k=self.rng.choice([1, 2, 9]))
        return [make() for make in chosen]

    def _app(self):
        return self.rng.choice(self.apps)

    def _node_id(self):
        return self.rng.choice(self.nodes)

    def _amounts(self, most):
        amounts = {"memory": self.rng.randint(0, most), "vcore": self.rng.randint(1, most)}
        if self.maybe(0.3):
            amounts["gpu"] = self.rng.randint(1, 2)
        return tuple(sorted(pair for pair in amounts.items() if pair[1]))

    def _node(self, id, action):
        capacity = {
            "gpu": self.rng.choice([0, 2, 4]),
            "memory": 8,
            "vcore": self.rng.choice([4, 8]),
        }
        return m.ChangeNode("", id, action, tuple(capacity.items()), self._attributes())

    def _attributes(self):
        chosen = {"zone": self.rng.choice("abc"), "disks": self.rng.choice("123x")}
        return {key: value for key, value in chosen.items() if self.maybe(0.85)}

    def _class(self, id, fresh):
        def verdict():
            return m.Verdict("unsuited" if self.maybe(0.3) else "", self.rng.choice([0, 0, 0, 2]))

        nodes = tuple((verdict(), (self._node_id(), self._node_id())) for _ in range(2))
        return m.ChangeClass("", id, verdict() if fresh else None, nodes)

    def _constraints(self):
        pick = self.rng.choice
        rules = []
        for _ in range(pick([0, 0, 1, 1, 2])):
            kind = pick(list(m.RuleKind)[1:])
            rule = m.Rule(
                kind,
                group=pick([1, 2]),
                scope=pick([m.Scope.ATTRIBUTE, m.Scope.ATTRIBUTE, m.Scope.NODE, m.Scope.PARTITION]),
                key="disks" if kind is m.RuleKind.DISTINCT_ITEMS else "zone",
                limit=pick([0, 1, 1, 2]),
                eligible_class=pick([0, 1]) if kind.name in ("SKEW", "PREFER") else 0,
                min_domains=pick([0, 0, 3]),
                weight=pick([-2, 1]),
                outside_last=self.maybe(0.5),
            )
            rules.append(rule)
        items = tuple(sorted(self.rng.sample("pqrs", pick([0, 1, 2]))))
        memberships = tuple((group, items) for group in (1, 2) if self.maybe(0.6))
        selectors = tuple(filter(None, [_SELECTORS.get(items)]))
        return m.Constraints(pick([0, 0, 1, 2, 3]), tuple(rules), memberships, selectors=selectors)

    def _some_constraints(self):
        return self.rng.choice(self.constraints) if self.maybe(self.picky) else None

    def _application(self, id):
        user, tags = self.rng.choice(list(USERS)), {}
        if self.maybe(self.limits):
            quota = {"resources": {"vcore": {"value": self.rng.randint(2, 20)}}}
            tags["namespace.resourcequota"] = json.dumps(quota)
        for tag in ("application.create.force", "application.stateaware.disable"):
            if self.maybe(0.2):
                tags[tag] = "true"
        members = self.rng.randint(1, 5) if self.maybe(self.gangs) else 0
        queue = self.rng.choice(self.queues)
        return m.AddApplication("", id, queue, user, USERS[user], tags, members)

    def _ask(self, app, key):
        tags, node, counted = {}, "", key.startswith("many") and "#" not in key
        if self.maybe(0.2):
            tags["creationTime"] = str(self.now_ns // SECOND - self.rng.randint(-2, 100))
        if self.maybe(0.07):
            tags["yunikorn.apache.org/requiredNode"] = self._node_id()
        if not counted and self.maybe(0.05):
            node = self._node_id()
        size, priority = self.rng.choice(self.sizes), self.rng.choice(self.priorities)
        count = self.rng.choice([1, 2, 3, 6, 20]) if counted else None
        return m.PutAsk(
            "", app, key, size, priority, node, m.Traits(tags), count, 0, self._some_constraints()
        )

    def _new_ask(self):
        self.keys += 1
        return self._ask(self._app(), f"{'many' if self.maybe(0.25) else 'one'}{self.keys}")

    def _resend(self, known):
        return self._ask(*self.rng.choice(known)) if known else self._new_ask()

    def _count(self, asks):
        app, key = self.rng.choice(asks) if asks else (self._app(), "unknown")
        return m.ChangeCount("", app, key, self.rng.randint(-3, 3))

    def _release(self, known):
        app, key = self.rng.choice(known) if known else (self._app(), "unknown")
        return m.Release("", app, key)

    def _foreign(self):
        key = f"foreign{self.rng.randrange(3)}"
        if self.maybe(0.4):
            return m.Release("", "", key)
        traits = m.Traits({"foreign": "static" if key == "foreign0" else "default"})
        return m.PutAsk(
            "",
            "",
            key,
            self._amounts(3),
            0,
            self._node_id(),
            traits,
            None,
            0,
            self._some_constraints(),
        )

    def _partition(self):
        rng = self.rng
        children = [self._queue("a"), self._queue("b")]
        inner = [self._queue(name) for name in "xy" if self.maybe(0.8)]
        children.append(self._queue("p") | {"queues": inner})
        template = {k: v for k, v in self._queue("").items() if k not in ("name", "limits")}
        children.append({"name": "dyn", "parent": True, "childtemplate": template})
        root = {
            "name": "root",
            "submitacl": "*",
            "queues": [q for q in children if self.maybe(0.9)],
        }
        root["properties"] = {
            "corral.node.iterator": rng.choice(["default", "default", "roundrobin"]),
            "corral.reservation.delay": rng.choice(["2s", "2s", "0s", "off"]),
            "application.sort.priority": rng.choice(["enabled", "enabled", "disabled"]),
        }
        if self.maybe(self.limits):
            root["limits"] = self._limits()
        weights = rng.choice([{}, {"vcore": 3, "memory": 1, "gpu": 2}, {"gpu": 1}])
        return {
            "name": "default",
            "queues": [root],
            "placementrules": [{"name": "provided", "create": True}],
            "nodesortpolicy": {
                "type": rng.choice(["fair", "binpacking"]),
                "resourceweights": weights,
            },
        }

    def _queue(self, name):
        rng, resources = self.rng, {}
        properties = {"application.sort.policy": rng.choice(["fifo", "fifo", "fair", "stateaware"])}
        queue = {"name": name, "properties": properties, "resources": resources}
        if self.maybe(0.3):
            properties["priority.offset"] = str(rng.randint(-3, 3))
        if self.maybe(0.2):
            properties["priority.policy"] = "fence"
        if self.maybe(0.15):
            properties["application.unschedasks.backoff"] = str(rng.randint(1, 4))
        if self.maybe(0.4):
            resources["guaranteed"] = self._quantities(6)
        if self.maybe(self.limits):
            resources["max"] = self._quantities(24)
        if self.maybe(self.limits):
            queue["maxapplications"] = rng.randint(1, 3)
        if self.maybe(self.limits):
            queue["limits"] = self._limits()
        return queue

    def _quantities(self, most):
        return {name: f"{n}m" if name == "vcore" else str(n) for name, n in self._amounts(most)}

    def _limits(self):
        holders = [("users", "ann"), ("users", "*"), ("groups", "ops"), ("groups", "dev")]
        holders.append(("groups", "*"))
        return [
            {kind: [name], "maxresources": self._quantities(16)}
            | ({"maxapplications": self.rng.randint(1, 2)} if self.maybe(0.5) else {})
            for kind, name in holders
            if self.maybe(0.4)
        ]


def existing(partition):
    """The asks and the allocations of a real core's partition, for `History.inputs`."""
    apps = partition.apps.values()
    asks = [(app.id, key) for app in apps for key in app.asks]
    return asks, [(app.id, key) for app in apps for key in app.allocations]
