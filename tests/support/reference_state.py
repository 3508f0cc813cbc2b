"""The facts that the reference scheduler decides on, and how inputs and time change them."""

import json
from dataclasses import replace
from itertools import count

from corral_core import messages as m
from corral_core.config import QueueConfig, Template
from corral_core.objects.nodes.node_iterators import node_iterator
from corral_core.objects.placement import RECOVERY_QUEUE, Applicant, PlacementError, place
from tests.support.reference_records import App, Ask, Node, Queue, Work
from tests.support.reference_rules import Rules

SECOND = 10**9


def groups_of(work):
    return work.constraints.memberships if work.constraints else ()


def nonzero(amounts):
    return {name: amount for name, amount in amounts if amount}


class State:
    """What it leaves undefined is in the classes that build on it."""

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
            self.choose_group(app, app.group if app.started else "")
            if app.state == "Starting" and app.queue.settings.sort_policy != "stateaware":
                self.enter(app, "Running")
            if not app.queue.settings.backoff_asks:
                app.backoff_ends = None
        for hold in self.holds:
            hold.standing = hold.standing and (self.app_key(hold.app), hold.standing[1])
        self.room_freed()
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
                app.min_members, app.lost = item.min_members, app.lost if item.min_members else None
                self.members_changed(app)
            case m.PutAsk() if "foreign" in item.traits.tags:
                self.put_foreign(item)
            case m.PutAsk() if app:
                self.put_ask(app, item)
            case m.ChangeCount() if app and (ask := app.asks.get(item.key)):
                if ask.index is not None:
                    self.set_remaining(app, ask, max(0, ask.remaining + item.delta))
                    self.complete_if_idle(app)
            case m.Release(app_id="") if item.key in self.foreign:
                self.end([self.foreign[item.key]])
            case m.Release() if app:
                self.release(app, item.key)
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
            elif kind == 2:
                self.review(owner)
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
                self.drop_futile(node)
                self.room_freed()
        elif action == "DRAIN":
            node.schedulable = False
            self.give_up(node, lambda hold: hold.purpose != "required")
        elif action == "RESUME" and not node.schedulable:
            node.schedulable = True
            self.room_freed()
        elif action == "REMOVE":
            self.give_up(node, lambda hold: True)
            for work in list(node.work):
                self.end([work])
                if work.app:
                    self.complete_if_idle(work.app)
            del self.nodes[node.id]
            for _, listed in self.classes.values():
                listed.pop(node.id, None)
            self.room_freed()

    def set_attributes(self, node, attributes):
        if attributes != node.attributes:
            node.attributes = attributes
            for hold in [hold for hold in self.holds if hold.ask and node in hold.needs]:
                own = hold.ask.constraints
                if own and own.selectors and not self.rules().suits(own, node.id):
                    self.drop(hold)
            self.room_freed()

    def change_class(self, change):
        if change.otherwise:
            self.classes[change.id] = change.otherwise, {}
        for verdict, nodes in () if change.drop else change.nodes:
            self.classes[change.id][1].update(dict.fromkeys(nodes, verdict))
        if change.drop:
            self.classes.pop(change.id, None)
        rules = self.rules()
        for hold in [hold for hold in self.holds if hold.ask and hold.ask.constraints]:
            refused = any(rules.verdict(change.id, node.id).refusal for node in hold.needs)
            if refused and hold.ask.constraints.class_id == change.id:
                self.drop(hold)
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
            if queue.config != (config := replace(queue.config, max=most, guaranteed={})):
                queue.config = config
                self.room_freed()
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
        self.release(app, "")
        if hold := self.gang_hold(app):
            self.drop(hold)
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
        node, known = self.nodes.get(put.node_id), self.foreign.get(put.key)
        if known and known.node is node:
            self.resize(known, put)
        elif node:
            self.end([known] if known else [])
            need, static = nonzero(put.amounts), put.traits.tags["foreign"] == "static"
            self.book(None, node, need, groups_of(put), 1)
            self.record(Work(None, put.key, node, need, groups_of(put), static))

    def resize(self, work, put):
        new = nonzero(put.amounts), groups_of(put)
        if new != (work.need, work.groups):
            self.book(work.app, work.node, work.need, work.groups, -1)
            work.need, work.groups = new
            self.book(work.app, work.node, *new, 1)
            self.room_freed()
            if work.pinned:
                self.drop_futile(work.node)

    def put_ask(self, app, put):
        need, ask, tags = nonzero(put.amounts), app.asks.get(put.key), put.traits.tags
        created = min(self.now, int(tags.get("creationTime", self.now)) * SECOND)
        required = tags.get("yunikorn.apache.org/requiredNode", "")
        if put.key in app.allocations:
            self.resize(app.allocations[put.key], put)
        elif node := self.nodes.get(put.node_id):
            if ask:
                self.release(app, put.key)
            app.submitted = min(app.submitted, created)
            self.asked(app)
            self.book(app, node, need, groups_of(put), 1)
            self.record(Work(app, put.key, node, need, groups_of(put), bool(required)))
            self.members_changed(app)
        elif put.node_id:
            return
        elif ask:
            wish = need, ask.required, put.constraints, ask.priority
            if ask.index is not None:
                wish = need, required, put.constraints, put.priority
            if wish != (ask.need, ask.required, ask.constraints, ask.priority):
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
            ask.remaining = remaining
            for hold in [hold for hold in self.holds if hold.ask is ask][remaining:]:
                self.drop(hold)
            if hold := self.gang_hold(app):
                hold.stale = True
        if remaining:
            self.asked(app)

    def release(self, app, key):
        """An empty key names all that it has."""
        for ask in [ask for ask in app.asks.values() if key in ("", ask.key)]:
            self.set_remaining(app, app.asks.pop(ask.key), 0)
            if hold := self.gang_hold(app):
                hold.stale = True
        self.end([work for work in app.allocations.values() if key in ("", work.key)])

    def end(self, works):
        """For work of one owner."""
        for work in works:
            work.node.work.remove(work)
            del (work.app.allocations if work.app else self.foreign)[work.key]
            self.book(work.app, work.node, work.need, work.groups, -1)
            self.room_freed()
        if works and (app := works[-1].app):
            app.lost = works[-1].need if app.min_members else None
            self.members_changed(app)

    def book(self, app, node, need, groups, sign):
        if groups:
            (node.members.append if sign > 0 else node.members.remove)(groups)
        for name, amount in need.items():
            node.used[name] += sign * amount
            if app:
                app.used[name] += sign * amount

    def record(self, work):
        app = work.app
        (app.allocations if app else self.foreign)[work.key] = work
        work.node.work.append(work)
        if work.pinned:
            self.drop_futile(work.node)
        if app:
            app.started = True
            self.placed.append((app.id, work.key, work.node.id))
            slow = app.queue.settings.sort_policy == "stateaware"
            slow = slow and not app.tags.get("application.stateaware.disable")
            self.enter(app, "Starting" if app.state == "Accepted" and slow else "Running")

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
