"""A plain scheduler for one partition: every cycle sorts everything and makes one decision.

It defines what the real core must decide, where there are no run-time limits, placeholders, gang
terms or evictions. It shares only the config reader, the placement rules and the iterator's random
numbers with it, and trusts its inputs to be well formed.
"""

from collections import Counter

from tests.support.reference_gangs import Gangs
from tests.support.reference_holds import NO_RIGHT, REVIEW, Right, claimed
from tests.support.reference_records import Work
from tests.support.reference_state import groups_of

LOWEST, HIGHEST = -(2**31), 2**31 - 1


class Reference(Gangs):
    def cycle(self):
        """Makes one decision, or returns False."""
        for hold in sorted(self.holds, key=lambda hold: hold.rank):
            if self.try_hold(hold) if hold.ask else self.try_gang_hold(hold):
                return True
        return any(self.try_app(app) for app in self.app_order(self.queues["root"]))

    # Order

    def app_order(self, queue):
        apps = [app for app in self.apps.values() if app.queue is queue]
        waiting = sorted((app for app in apps if app.waiting), key=self.app_key)
        if queue.settings.sort_policy == "stateaware":
            accepted = [app for app in waiting if app.state == "Accepted"]
            oldest = min(accepted, key=lambda app: (app.submitted, app.seq), default=None)
            if any(app.state == "Starting" for app in apps):
                oldest = None
            waiting = [app for app in waiting if app.state != "Accepted" or app is oldest]
        yield from waiting
        children = [child for child in self.children(queue) if self.priority(child) is not None]
        capacity = self.capacity()
        for child in sorted(children, key=lambda child: self.queue_key(child, capacity)):
            yield from self.app_order(child)

    def children(self, queue):
        return [child for child in self.queues.values() if child.parent is queue]

    def priority(self, queue):
        inner = [
            a.waiting[0].priority for a in self.apps.values() if a.queue is queue and a.waiting
        ]
        inner += [p for p in map(self.priority, self.children(queue)) if p is not None]
        if not inner:
            return None
        settings = queue.settings
        shown = settings.priority_offset + (0 if settings.priority_fence else max(inner))
        return max(LOWEST, min(HIGHEST, shown))

    def queue_key(self, queue, capacity):
        used, pending, shares = Counter(), 0, [0.0]
        for app in self.apps_under(queue):
            used.update(app.used)
            pending += sum(ask.remaining * sum(ask.need.values()) for ask in app.waiting)
        for name, amount in (+used).items():
            bounds = [queue.config.guaranteed, *(q.config.max for q in queue.chain), capacity]
            whole = next((bound[name] for bound in bounds if name in bound), None)
            if whole is not None:
                shares.append(amount / whole if whole else 1.0)
        if queue.parent.settings.sort_by_priority:
            return -self.priority(queue), max(shares), -pending, queue.path
        return max(shares), -self.priority(queue), -pending, queue.path

    def app_key(self, app):
        settings, order = app.queue.settings, app.submitted
        urgency = -max((ask.priority for ask in app.waiting), default=LOWEST)
        if settings.sort_policy == "fair":
            guaranteed = app.queue.config.guaranteed
            shares = [used / (guaranteed.get(name) or 1) for name, used in (+app.used).items()]
            order = sorted(shares, reverse=True)
        if settings.sort_by_priority and settings.sort_policy != "stateaware":
            return urgency, order, app.submitted, app.seq
        return order, urgency, app.submitted, app.seq

    def open_nodes(self):
        return [node for node in self.nodes.values() if node.schedulable]

    def score(self, node):
        usage, total = 0.0, 0.0
        for name, weight in sorted(self.config.resource_weights.items()):
            if weight > 0 and name in node.capacity:
                usage += weight * (1 - node.free(name) / node.capacity[name])
                total += weight
        usage /= total or 1
        return 1 - usage if self.config.node_policy == "binpacking" else usage

    def find_node(self, ask):
        if ask.required:
            nodes = [self.nodes[ask.required]] if ask.required in self.nodes else []
        else:
            nodes = sorted(self.open_nodes(), key=lambda node: (self.score(node), node.id))
            if nodes and self.config.settings.node_iteration == "roundrobin":
                start = self.iterator.position(self.turn, len(nodes))
                nodes = nodes[start:] + nodes[:start]
        if ask.constraints:
            rules = self.rules()
            nodes = sorted(
                self.allowed(ask, nodes),
                key=lambda node: -rules.preference(ask.constraints, node.id),
            )
        return next((node for node in nodes if node.fits(ask.need)), None)

    def allowed(self, ask, nodes):
        rules = self.rules() if ask.constraints else None
        return [node for node in nodes if not rules or rules.allows(ask.constraints, node.id)]

    def node_for(self, ask, right):
        """Room that is held for it, then room that is free, then room that it may borrow."""
        held = next(iter(self.allowed(ask, self.held_nodes(ask, right))), None)
        return held if right.own and held in right.own.needs else self.find_node(ask) or held

    # Decisions

    def try_hold(self, hold):
        app, ask, before = hold.app, hold.ask, (hold.needs, hold.quota)
        possible = True
        if hold.stale and not hold.needs:
            possible = self.plan_again(hold, [[ask]])
        hold.stale = False
        right = Right(bool(ask.required), hold)
        refused, may_start = self.refusal(app, ask.need, right), self.may_start(app)
        if not refused and may_start and (node := self.node_for(ask, right)):
            self.drop(hold)
            return self.place(app, ask, node)
        # It cannot use the room that it waited for, and what it waits for now may need that room.
        useless = any(node.fits(ask.need, right.passed(node)) for node in hold.needs)
        if not possible or (not refused and (useless if hold.needs else not may_start)):
            self.drop(hold)
            return True
        return before != (hold.needs, hold.quota)

    def try_app(self, app):
        if not self.may_start(app) or app.backoff_ends is not None:
            return False
        if app.missing:
            return self.try_gang(app)
        turns = []
        for ask in app.waiting:
            held = sum(hold.ask is ask for hold in self.holds)
            turns += [] if held and ask.required else [ask] * (ask.remaining - held)
        if app.queue.settings.backoff_asks and self.fails_too_often(app, turns):
            app.backoff_ends = self.now + app.queue.settings.backoff_delay_ns
            return False
        return any(self.try_ask(app, ask) for ask in dict.fromkeys(turns))

    def fails_too_often(self, app, turns):
        failures = 0
        for ask in turns:
            right = Right(bool(ask.required))
            if failures >= app.queue.settings.backoff_asks:
                return True
            if not self.refusal(app, ask.need, right):
                if self.node_for(ask, right) or self.could_reserve(app, ask):
                    return False
                failures += not ask.required
        return False

    def could_reserve(self, app, ask):
        delay, nodes = self.config.settings.reservation_delay_ns, []
        if ask.required:
            nodes = [self.nodes[ask.required]] if ask.required in self.nodes else []
        elif delay is not None and self.now >= max(ask.created + delay, app.rests_until):
            most, holders = app.queue.settings.reservation_jobs, self.holders(app.queue)
            if most is None or app in holders or len(holders) < most:
                nodes = [node for node in self.open_nodes() if not node.holds]
        return any(node.could_fit(ask.need, ask.required) for node in self.allowed(ask, nodes))

    def try_ask(self, app, ask):
        right, settings = Right(True) if ask.required else NO_RIGHT, app.queue.settings
        refused = self.refusal(app, ask.need, right)
        if not refused and (node := self.node_for(ask, right)):
            return self.place(app, ask, node)
        if ask.required:
            return not refused and self.could_reserve(app, ask) and self.require(app, ask)
        first = app not in self.holders(app.queue)
        if refused and not (first and (refused == "cluster" or settings.reservation_quota)):
            return False

        def start(right):
            node = not self.refusal(app, ask.need, right) and self.node_for(ask, right)
            return node and self.place(app, ask, node)

        counted = bool(refused) or settings.reservation_jobs is not None
        return self.bid(app, ask, [[ask]], counted, start)

    def require(self, app, ask):
        node = self.nodes[ask.required]
        self.clear_for_required(node)
        hold = self.hold(app, ask, "required", ask.priority)
        hold.review = self.now + REVIEW
        self.set_needs(hold, {node: claimed({}, ask, 1, node)})
        return True

    def place(self, app, ask, node):
        self.take(app, ask, node, 1)
        self.grant(app, ask, node)
        return True

    def take(self, app, ask, node, sign):
        self.book(app, node, ask.need, groups_of(ask), sign)
        self.turn += sign

    def grant(self, app, ask, node):
        key = ask.key
        self.set_remaining(app, ask, ask.remaining - 1)
        if ask.index is None:
            del app.asks[key]
        while key in app.asks or key in app.allocations:
            key, ask.index = f"{ask.key}#{ask.index}", ask.index + 1
        self.record(Work(app, key, node, ask.need, groups_of(ask), bool(ask.required)))
        if ask.required:
            self.clear_for_required(node)

    def clear_for_required(self, node):
        self.give_up(node, lambda hold: hold.purpose == "waiting")
