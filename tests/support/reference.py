"""A plain scheduler for one partition: every cycle sorts everything and makes one decision.

It defines what the real core must decide. It shares only the config reader, the placement rules
and the iterator's random numbers with it, and trusts its inputs to be well formed.
"""

from collections import Counter

from tests.support.reference_state import SECOND, Hold, State, groups_of

LOWEST, HIGHEST = -(2**31), 2**31 - 1


class Reference(State):
    def cycle(self):
        """Makes one decision, or returns False."""
        for hold in sorted(self.holds, key=lambda hold: (-hold.ask.priority, hold.seq)):
            if self.try_hold(hold):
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
        settings, urgency, order = app.queue.settings, -app.waiting[0].priority, app.submitted
        if settings.sort_policy == "fair":
            guaranteed = app.queue.config.guaranteed
            shares = [used / (guaranteed.get(name) or 1) for name, used in (+app.used).items()]
            order = sorted(shares, reverse=True)
        if settings.sort_by_priority and settings.sort_policy != "stateaware":
            return urgency, order, app.submitted, app.seq
        return order, urgency, app.submitted, app.seq

    def open_nodes(self):
        held = {hold.node for hold in self.holds}
        return [node for node in self.nodes.values() if node.schedulable and node not in held]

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

    def node_to_hold(self, ask):
        delay, nodes = self.config.settings.reservation_delay_ns, []
        if ask.required:
            nodes = [self.nodes[ask.required]] if ask.required in self.nodes else []
        elif delay is not None and self.now >= ask.created + delay:
            nodes = self.open_nodes()

        def shortfall(node):
            need = sorted(ask.need.items())
            return sum(max(0, amount - node.free(name)) / amount for name, amount in need), node.id

        return min(
            (node for node in self.allowed(ask, nodes) if node.could_fit(ask)),
            key=shortfall,
            default=None,
        )

    # Decisions

    def try_hold(self, hold):
        app, ask = hold.app, hold.ask
        if not self.within_quota(app, ask.need):
            return False
        if hold.node.fits(ask.need) and not (
            self.may_start(app) and self.allowed(ask, [hold.node])
        ):
            self.unhold(lambda other: other is hold)
            return True
        if not self.may_start(app):
            return False
        node = hold.node if hold.node.fits(ask.need) else self.find_node(ask)
        if node:
            self.unhold(lambda other: other is hold)
            self.take(app, ask, node)
            self.grant(app, ask, node)
        return bool(node)

    def try_app(self, app):
        if not self.may_start(app) or app.backoff_ends is not None:
            return False
        if app.missing:
            return self.try_gang(app)
        turns, failures, settings = [], 0, app.queue.settings
        for ask in app.waiting:
            held = sum(hold.ask is ask for hold in self.holds)
            turns += [] if held and ask.required else [ask] * (ask.remaining - held)
        for ask in turns:
            if settings.backoff_asks and failures >= settings.backoff_asks:
                app.backoff_ends = self.now + settings.backoff_delay_ns
                return False
            if not self.within_quota(app, ask.need):
                continue
            if node := self.find_node(ask):
                self.take(app, ask, node)
                self.grant(app, ask, node)
                return True
            if node := self.node_to_hold(ask):
                self.clear_for_required(node)
                self.holds.append(Hold(app, ask, node, next(self.seq), self.now + 3600 * SECOND))
                return True
            failures += not ask.required
        return False

    def try_gang(self, app):
        members = [ask for ask in app.waiting for _ in range(ask.remaining)][: app.missing]
        total = sum((Counter(ask.need) for ask in members), Counter())
        if app.stuck or len(members) < app.missing or not self.within_quota(app, total):
            return False
        capacity, plan = self.capacity(), []

        def difficulty(ask):
            return not ask.required, -max(n / capacity[name] for name, n in ask.need.items())

        for ask in sorted(members, key=difficulty):
            if node := self.find_node(ask):
                self.take(app, ask, node)
                plan.append((ask, node))
                continue
            for taken, node in plan:
                self.book(app, node, taken.need, groups_of(taken), -1, trial=True)
                self.turn -= 1
            # An unchanged failure is not tried again. Only for these gangs does that matter.
            app.stuck = any(other.shape != ask.shape or other.rules for other in members)
            return False
        for ask, node in plan:
            self.grant(app, ask, node)
        return True

    def take(self, app, ask, node):
        self.book(app, node, ask.need, groups_of(ask), 1)
        self.turn += 1

    def grant(self, app, ask, node):
        key = ask.key
        ask.remaining -= 1
        if ask.index is None:
            del app.asks[key]
        while key in app.asks or key in app.allocations:
            key, ask.index = f"{ask.key}#{ask.index}", ask.index + 1
        self.clear_for_required(node)
        self.record(app, key, node, ask.need, groups_of(ask))
        if ask.required:
            self.pin(app, key, node, ask.need)

    def clear_for_required(self, node):
        self.unhold(lambda hold: hold.node is node and not hold.ask.required)
