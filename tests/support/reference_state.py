"""The facts that the reference scheduler decides on, and how inputs and time change them."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count

from corral_core import messages as m
from corral_core.config import QueueConfig, Template, queue_settings
from corral_core.objects.node_iterators import node_iterator
from corral_core.objects.placement import RECOVERY_QUEUE, Applicant, PlacementError, place
from tests.support.reference_rules import Rules

SECOND = 10**9


@dataclass(eq=False)
class Queue:
    path: str
    parent: "Queue | None"
    config: QueueConfig
    managed: bool
    draining: bool = False

    @property
    def chain(self):
        return [self, *(self.parent.chain if self.parent else [])]

    @property
    def settings(self):
        return queue_settings(self.config.properties)


@dataclass(eq=False)
class Node:
    id: str
    capacity: dict
    schedulable: bool
    attributes: dict
    used: Counter = field(default_factory=Counter)
    pinned: dict = field(default_factory=dict)  # The needs of what never leaves, by owner and key.
    members: list = field(default_factory=list)  # The memberships of each allocation.

    def free(self, name):
        return self.capacity.get(name, 0) - self.used[name]

    def fits(self, need):
        return all(amount <= self.free(name) for name, amount in need.items())

    def could_fit(self, ask):
        pinned = Counter() if ask.required else sum(map(Counter, self.pinned.values()), Counter())
        return all(n <= self.capacity.get(name, 0) - pinned[name] for name, n in ask.need.items())


@dataclass(eq=False)
class Ask:
    key: str
    need: dict
    priority: int
    created: int
    seq: int
    required: str
    remaining: int
    index: int | None
    constraints: m.Constraints | None

    @property
    def shape(self):
        return self.need, self.required, self.constraints

    @property
    def rules(self):
        return self.constraints.rules if self.constraints else ()


@dataclass(eq=False)
class App:
    id: str
    queue: Queue
    user: str
    groups: tuple
    tags: dict
    submitted: int
    seq: int
    min_members: int
    state: str = "New"
    group: str = ""
    started: bool = False
    stuck: bool = False
    state_ends: int | None = None
    backoff_ends: int | None = None
    asks: dict = field(default_factory=dict)
    allocations: dict = field(default_factory=dict)  # Key to node, need and memberships.
    used: Counter = field(default_factory=Counter)

    @property
    def waiting(self):
        asks = [ask for ask in self.asks.values() if ask.remaining]
        return sorted(asks, key=lambda ask: (-ask.priority, ask.created, ask.seq))

    @property
    def missing(self):
        return max(0, self.min_members - len(self.allocations))


@dataclass(eq=False)
class Hold:
    app: App
    ask: Ask
    node: Node
    seq: int
    review: int


def groups_of(work):
    return work.constraints.memberships if work.constraints else ()


def nonzero(amounts):
    return {name: amount for name, amount in amounts if amount}


class State:
    def __init__(self, config, seed=0):
        self.seed, self.now, self.turn, self.seq = seed, 0, 0, count()
        self.queues, self.nodes, self.apps, self.foreign, self.holds = {}, {}, {}, {}, []
        self.sweep_at = self.total = None
        self.classes = {}
        self.placed = []  # Application, key and node of every allocation so far.
        self.config = None
        self.configure(0, config)

    def configure(self, now, config):
        if config == self.config:
            return
        self.now, self.config = now, config
        self.iterator = node_iterator(config.settings.node_iteration, self.seed, config.name)
        listed = {}

        def walk(entry, parent):
            path = f"{parent.path}.{entry.name}" if parent else entry.name
            queue = listed[path] = self.queues.setdefault(path, Queue(path, parent, entry, True))
            queue.config, queue.managed, queue.draining = entry, True, False
            for child in entry.children:
                walk(child, queue)

        walk(config.root, None)
        for path, queue in sorted(self.queues.items()):
            if path not in listed and path != RECOVERY_QUEUE:
                queue.draining = queue.managed or queue.parent.draining or queue.parent.config.leaf
        for app in self.apps.values():
            app.stuck = False
            self.choose_group(app, app.group if app.started else "")
            if app.state == "Starting" and app.queue.settings.sort_policy != "stateaware":
                self.enter(app, "Running")
            if not app.queue.settings.backoff_asks:
                app.backoff_ends = None
        self.plan_sweep()

    def apply(self, now, item):
        self.now = now
        app = self.apps.get(getattr(item, "app_id", None))
        match item:
            case m.ChangeNode():
                self.change_node(item)
            case m.SetAttributes() if node := self.nodes.get(item.node_id):
                self.set_attributes(node, item.attributes)
            case m.ChangeClass() if item.otherwise or item.drop or item.id in self.classes:
                self.change_class(item)
            case m.AddApplication() if not app:
                self.add_application(item)
            case m.RemoveApplication() if app:
                self.remove_application(app)
            case m.ChangeGang() if app:
                app.min_members = item.min_members
                self.app_changed(app)
            case m.PutAsk() if "foreign" in item.traits.tags:
                self.put_foreign(item)
            case m.PutAsk() if app:
                self.put_ask(app, item)
            case m.ChangeCount() if app and (ask := app.asks.get(item.key)):
                if ask.index is not None:
                    self.set_remaining(app, ask, max(0, ask.remaining + item.delta))
                    self.complete_if_idle(app)
            case m.Release(app_id="") if item.key in self.foreign:
                self.foreign[item.key][0].pinned.pop((None, item.key), None)
                self.book(None, *self.foreign.pop(item.key), -1)
            case m.Release() if app:
                self.release(app, [item.key] if item.key else [*app.asks, *app.allocations])
                self.complete_if_idle(app)

    def fire_timers(self, now):
        self.now = now
        while True:
            due = [(self.sweep_at, 3, 0, None)]
            due += [(app.state_ends, 0, app.seq, app) for app in self.apps.values()]
            due += [(app.backoff_ends, 1, app.seq, app) for app in self.apps.values()]
            due += [(hold.review, 2, hold.seq, hold) for hold in self.holds]
            due = [timer for timer in due if timer[0] is not None and timer[0] <= now]
            if not due:
                return
            _, kind, _, owner = min(due)
            if kind == 0 and owner.state == "Starting":
                self.enter(owner, "Running")
            elif kind == 0:
                self.remove_application(owner)
            elif kind == 1:
                owner.backoff_ends = None
            elif (
                kind == 2
                and self.within_quota(owner.app, owner.ask.need)
                and self.may_start(owner.app)
            ):
                owner.review = now + 600 * SECOND
            elif kind == 2:
                self.unhold(lambda hold, owner=owner: hold is owner)
            else:
                self.sweep_at = None
                while empty := self.empty_queues():
                    del self.queues[empty[0].path]

    def change_node(self, change):
        self.total = None
        node, action = self.nodes.get(change.node_id), change.action.name
        capacity = nonzero(change.capacity or ())
        if action.startswith("CREATE") and not node:
            self.nodes[change.node_id] = Node(
                change.node_id, capacity, action == "CREATE", change.attributes
            )
            self.room_freed()
        elif not node:
            return
        elif action == "UPDATE":
            self.set_attributes(node, node.attributes | change.attributes)
            if capacity != node.capacity:
                node.capacity = capacity
                self.unhold(lambda hold: hold.node is node and not node.could_fit(hold.ask))
                self.room_freed()
        elif action == "DRAIN":
            node.schedulable = False
            self.unhold(lambda hold: hold.node is node and not hold.ask.required)
        elif action == "RESUME" and not node.schedulable:
            node.schedulable = True
            self.room_freed()
        elif action == "REMOVE":
            self.unhold(lambda hold: hold.node is node)
            for app in self.apps.values():
                self.release(app, [key for key, (on, *_) in app.allocations.items() if on is node])
                self.complete_if_idle(app)
            for key in [key for key, (on, *_) in self.foreign.items() if on is node]:
                self.book(None, *self.foreign.pop(key), -1)
            del self.nodes[node.id]
            for _, listed in self.classes.values():
                listed.pop(node.id, None)
            self.room_freed()

    def set_attributes(self, node, attributes):
        if attributes != node.attributes:
            node.attributes = attributes
            self.room_freed()

    def change_class(self, change):
        if change.otherwise:
            self.classes[change.id] = change.otherwise, {}
        for verdict, nodes in () if change.drop else change.nodes:
            self.classes[change.id][1].update(dict.fromkeys(nodes, verdict))
        if change.drop:
            self.classes.pop(change.id, None)
        rules = self.rules()
        self.unhold(
            lambda hold: (
                hold.ask.constraints
                and hold.ask.constraints.class_id == change.id
                and rules.verdict(change.id, hold.node.id).refusal
            )
        )
        self.room_freed()

    def rules(self):
        placed = [(node.id, groups) for node in self.nodes.values() for groups in node.members]
        return Rules({id: node.attributes for id, node in self.nodes.items()}, self.classes, placed)

    def add_application(self, add):
        groups, forced = add.groups or (add.user,), "application.create.force" in add.tags
        try:
            applicant = Applicant(add.user, groups, add.queue, add.tags, forced)
            queue = self.queue_at(place(self.config.rules, applicant, self.queues), leaf=True)
        except PlacementError:
            return
        quota = add.tags.get("namespace.resourcequota")
        if quota and not queue.managed and queue.path != RECOVERY_QUEUE:
            most = {name: v["value"] for name, v in json.loads(quota)["resources"].items()}
            queue.config = replace(queue.config, max=most, guaranteed={})
        app = self.apps[add.app_id] = App(
            add.app_id, queue, add.user, groups, add.tags, self.now, next(self.seq), add.min_members
        )
        self.choose_group(app, "")

    def queue_at(self, path, leaf):
        if path not in self.queues:
            above, _, name = path.rpartition(".")
            parent, template = self.queue_at(above, leaf=False), None
            if leaf and path != RECOVERY_QUEUE:
                template = next(q for q in parent.chain if q.managed).config.template
            t = template or Template()
            config = QueueConfig(name, leaf, t.guaranteed, t.max, t.max_applications, t.properties)
            self.queues[path] = Queue(path, parent, config, managed=False)
        return self.queues[path]

    def choose_group(self, app, current):
        named = [name for queue in app.queue.chain for name in queue.config.group_limits]
        mine = [name for name in named if name in app.groups or name == "*"]
        app.group = current if current in named else next(iter(mine), "")

    def remove_application(self, app):
        self.release(app, [*app.asks, *app.allocations])
        del self.apps[app.id]
        self.plan_sweep()

    def empty_queues(self):
        in_use = {app.queue for app in self.apps.values()}
        in_use |= {queue.parent for queue in self.queues.values()}
        return [
            q for q in self.queues.values() if (q.draining or not q.managed) and q not in in_use
        ]

    def plan_sweep(self):
        if self.sweep_at is None and self.empty_queues():
            self.sweep_at = self.now + 10 * SECOND

    def put_foreign(self, put):
        new = self.nodes.get(put.node_id), nonzero(put.amounts), groups_of(put)
        if new[0] and new != self.foreign.get(put.key):
            static = put.traits.tags["foreign"] == "static"
            if put.key in self.foreign:
                self.foreign[put.key][0].pinned.pop((None, put.key), None)
                self.book(None, *self.foreign[put.key], -1)
            self.foreign[put.key] = new
            self.book(None, *new, 1)
            self.joined(new[2])
            if static:
                self.pin(None, put.key, *new[:2])

    def put_ask(self, app, put):
        need, ask, tags = nonzero(put.amounts), app.asks.get(put.key), put.traits.tags
        created = min(self.now, int(tags.get("creationTime", self.now)) * SECOND)
        required = tags.get("yunikorn.apache.org/requiredNode", "")
        if put.key in app.allocations:
            old = app.allocations[put.key]
            new = app.allocations[put.key] = old[0], need, groups_of(put)
            if new != old:
                self.book(app, *old, -1)
                self.book(app, *new, 1)
                if (app, put.key) in new[0].pinned:
                    self.pin(app, put.key, *new[:2])
        elif put.node_id and put.node_id in self.nodes:
            self.release(app, [put.key])
            app.submitted = min(app.submitted, created)
            self.asked(app)
            self.book(app, self.nodes[put.node_id], need, groups_of(put), 1)
            self.record(app, put.key, self.nodes[put.node_id], need, groups_of(put))
            if required:
                self.pin(app, put.key, self.nodes[put.node_id], need)
        elif put.node_id:
            return
        elif ask:
            wish = need, ask.required, put.constraints, ask.priority
            if ask.index is not None:
                wish = need, required, put.constraints, put.priority
            if wish != (*ask.shape, ask.priority):
                self.set_remaining(app, ask, 0)
                ask.need, ask.required, ask.constraints, ask.priority = wish
            self.set_remaining(app, ask, put.count or 1)
        else:
            app.submitted = min(app.submitted, created)
            index = None if put.count is None else put.first_index
            ask = Ask(
                put.key,
                need,
                put.priority,
                created,
                next(self.seq),
                required,
                0,
                index,
                put.constraints,
            )
            app.asks[put.key] = ask
            self.set_remaining(app, ask, put.count or 1)

    def set_remaining(self, app, ask, remaining):
        if remaining != ask.remaining:
            ask.remaining, app.stuck = remaining, False
            extra = [hold for hold in self.holds if hold.ask is ask][remaining:]
            self.unhold(lambda hold: hold in extra)
        if remaining:
            self.asked(app)

    def release(self, app, keys):
        for key in keys:
            if key in app.asks:
                self.set_remaining(app, app.asks.pop(key), 0)
                app.stuck = False
            elif key in app.allocations:
                app.allocations[key][0].pinned.pop((app, key), None)
                self.book(app, *app.allocations.pop(key), -1)
                self.app_changed(app)

    def app_changed(self, app):
        app.stuck = False
        if app.missing:
            self.unhold(lambda hold: hold.app is app)

    def book(self, app, node, need, groups, sign, trial=False):
        if groups:
            (node.members.append if sign > 0 else node.members.remove)(groups)
        for name, amount in need.items():
            node.used[name] += sign * amount
            if app:
                app.used[name] += sign * amount
        if sign < 0 and not trial:
            self.room_freed()

    def record(self, app, key, node, need, groups):
        app.allocations[key] = node, need, groups
        self.joined(groups)
        app.started, app.stuck = True, False
        self.placed.append((app.id, key, node.id))
        slow = app.queue.settings.sort_policy == "stateaware"
        slow = slow and not app.tags.get("application.stateaware.disable")
        self.enter(app, "Starting" if app.state == "Accepted" and slow else "Running")

    def unhold(self, which):
        nodes = {hold.node for hold in self.holds if which(hold)}
        self.holds = [hold for hold in self.holds if not which(hold)]
        if nodes - {hold.node for hold in self.holds}:
            self.room_freed()

    def pin(self, app, key, node, need):
        node.pinned[app, key] = need
        self.unhold(lambda hold: hold.node is node and not node.could_fit(hold.ask))

    def joined(self, groups):
        """A new member of a group may be what a gang's rule was waiting for."""
        for app in self.apps.values() if groups else ():
            for rule in (rule for ask in app.waiting for rule in ask.rules):
                if rule.group in dict(groups) and rule.kind.name not in ("AT_MOST", "PREFER"):
                    app.stuck = False

    def room_freed(self):
        for app in self.apps.values():
            app.stuck = False

    def asked(self, app):
        if app.state in ("New", "Completing"):
            self.enter(app, "Accepted" if app.state == "New" else "Running")

    def complete_if_idle(self, app):
        if app.state not in ("New", "Completing") and not app.waiting and not app.allocations:
            app.started = False
            self.enter(app, "Completing")

    def enter(self, app, state):
        limits = {
            "Starting": 300 * SECOND,
            "Completing": self.config.settings.completing_timeout_ns,
        }
        app.state, app.state_ends = state, self.now + limits[state] if state in limits else None

    # Limits

    def capacity(self):
        if self.total is None:
            self.total = Counter()
            for node in self.nodes.values():
                self.total.update(node.capacity)
        return self.total

    def apps_under(self, queue):
        inside = f"{queue.path}."
        return [app for app in self.apps.values() if f"{app.queue.path}.".startswith(inside)]

    def personal_limits(self, app):
        """Each user or group limit on the application, with the applications that share it."""
        for queue in app.queue.chain:
            users, groups = queue.config.user_limits, queue.config.group_limits
            if limit := users.get(app.user) or users.get("*"):
                yield limit, [other for other in self.apps_under(queue) if other.user == app.user]
            if limit := groups.get(app.group):
                yield limit, [other for other in self.apps_under(queue) if other.group == app.group]

    def within_quota(self, app, need):
        capacity = self.capacity()
        limits = [(limit.max_resources, apps) for limit, apps in self.personal_limits(app)]
        limits += [(queue.config.max, self.apps_under(queue)) for queue in app.queue.chain]
        limits += [({name: capacity[name] for name in need}, self.apps.values())]
        return all(
            sum(other.used[name] for other in apps) + amount <= most[name]
            for most, apps in limits
            for name, amount in need.items()
            if name in most
        )

    def may_start(self, app):
        if app.state != "Accepted":
            return True
        holders = {hold.app for hold in self.holds if hold.app.state == "Accepted"}
        counts = [
            (limit.max_applications, sum(other.started for other in apps))
            for limit, apps in self.personal_limits(app)
        ]
        for queue in [] if app in holders else app.queue.chain:
            apps = self.apps_under(queue)
            running = sum(a.state in ("Starting", "Running") or a in holders for a in apps)
            counts.append((queue.config.max_applications, running))
        return all(not most or running < most for most, running in counts)
