"""The reference scheduler's limits and holds."""

from collections import Counter
from typing import NamedTuple

from tests.support.reference_records import Hold
from tests.support.reference_state import SECOND, State, groups_of

REVIEW = 3600 * SECOND


class Right(NamedTuple):
    required: bool = False
    own: Hold | None = None
    over: tuple = ()  # The holds of blocked jobs that it goes before.
    mending: bool = False

    @property
    def urgent(self):
        return self.required or self.mending or bool(self.own and self.own.purpose == "mending")

    def outranks(self, hold):
        return hold.purpose == "waiting" and (self.urgent or hold in self.over)

    def passes(self, hold, node):
        own = self.own
        if hold is own or (self.required and hold.purpose == "required"):
            return True
        if own and own.purpose == "mending" and node in own.needs:
            return hold.seq > own.seq if hold.purpose == "required" else hold.rank > own.rank
        return self.outranks(hold)

    def passed(self, node):
        return [hold for hold in node.holds if self.passes(hold, node)]

    def passes_quota(self, hold):
        own = self.own
        if hold is own or self.outranks(hold):
            return True
        return bool(own) and (own.rank < hold.rank or (hold.purpose == "waiting" and not own.quota))


NO_RIGHT = Right()


def total(members):
    return sum((Counter(ask.need) for ask in members), Counter())


def by_shape(members):
    alike = {}
    for ask in members:
        alike.setdefault(ask.shape, []).append(ask)
    return list(alike.values())


def slots(need, room):
    """`room` gives the amount of a type."""
    return max(0, min(room(name) // amount for name, amount in need.items()))


def claimed(before, ask, count, node):
    """An ask with rules keeps the whole node."""
    amounts = (
        Counter(before) + total([ask] * count) + (+node.most(False) if ask.vetoes else Counter())
    )
    return amounts & node.most(ask.required)


class Holds(State):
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

    def maxima(self, app):
        limits = [(limit.max_resources, apps) for limit, apps in self.personal_limits(app)]
        limits += [(queue.config.max, self.apps_under(queue)) for queue in app.queue.chain]
        return [(most, apps) for most, apps in limits if most]

    def refusal(self, app, need, right):
        """What the need would exceed: "limit", or else "cluster", or else nothing."""
        for most, apps in self.maxima(app):
            taken = [other.used for other in apps]
            taken += [h.quota for h in self.holds if h.app in apps and not right.passes_quota(h)]
            for name in need.keys() & most.keys():
                if sum(each.get(name, 0) for each in taken) + need[name] > most[name]:
                    return "limit"
        for name, amount in need.items():
            if sum(app.used[name] for app in self.apps.values()) + amount > self.capacity()[name]:
                return "cluster"
        return None

    def could_admit(self, app, need):
        maxima = [most for most, _ in self.maxima(app)]
        within = all(n <= most.get(name, n) for most in maxima for name, n in need.items())
        return within and Counter(need) <= self.capacity()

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

    # Making and ending holds

    def hold(self, app, ask, purpose, priority):
        self.holds.append(Hold(app, ask, purpose, priority, next(self.seq)))
        return self.holds[-1]

    def set_needs(self, hold, needs):
        for node in hold.needs:
            node.holds.remove(hold)
        hold.needs = needs
        for node in needs:
            node.holds.append(hold)

    def drop(self, hold):
        self.set_needs(hold, {})
        self.holds.remove(hold)
        self.room_freed()

    def room_freed(self):
        for hold in self.holds:
            hold.stale = True

    def give_up(self, node, which):
        """A gang keeps its other nodes."""
        for hold in [hold for hold in node.holds if which(hold)]:
            if hold.ask:
                self.drop(hold)
            else:
                self.set_needs(hold, {n: need for n, need in hold.needs.items() if n is not node})
                hold.stale = True

    def drop_futile(self, node):
        def futile(hold):
            need = hold.ask.need if hold.ask else hold.needs[node]
            return not node.could_fit(need, hold.purpose == "required")

        self.give_up(node, futile)

    def review(self, hold):
        app, ask = hold.app, hold.ask
        if ask:
            refused = self.refusal(app, ask.need, Right(bool(ask.required), hold))
            expected = hold.standing and (hold.quota or refused == "cluster")
            if (
                self.could_admit(app, ask.need)
                and self.may_start(app)
                and (expected or not refused)
            ):
                hold.review = self.now + 600 * SECOND
                return
        else:
            app.rests_until = self.now + (app.queue.settings.reservation_timeout_ns or 0)
        self.drop(hold)
        self.members_changed(app)

    # Blocked jobs

    def holders(self, leaf):
        """Its first blocked jobs, each with its holds."""
        found = {}
        for hold in self.holds:
            if hold.standing and hold.app.queue is leaf:
                found.setdefault(hold.app, []).append(hold)
        return found

    def bid(self, app, ask, choices, counted, start):
        """Work that is blocked starts in room held for jobs that it goes before, or holds room."""
        settings, holders = app.queue.settings, self.holders(app.queue)
        priority = max(member.priority for member in choices[0])
        created = min(member.created for member in choices[0])
        turn, precedence = self.app_key(app), (-priority, created)
        over = [
            hold
            for other, holds in holders.items()
            if other is not app
            and turn < holds[0].standing[0]
            and precedence < holds[0].standing[1]
            for hold in holds
        ]
        most = 1 if settings.reservation_jobs is None else settings.reservation_jobs

        def lacks_slot():
            holders = self.holders(app.queue)
            return counted and app not in holders and len(holders) >= most

        delay, right = self.config.settings.reservation_delay_ns, Right(over=tuple(over))
        if delay is None or self.now < max(created + delay, app.rests_until):
            return False
        if over and start(right):
            for hold in over:
                hold.stale = True
            return True
        found = (over or not lacks_slot()) and self.plan(app, choices, right, ask is None)
        displaced = over
        if not found and ask is None and (over or not lacks_slot()):
            displaced = over + [
                hold
                for hold in self.holds
                if hold.purpose == "waiting"
                and hold.app is not app
                and not (hold.standing and hold.app.queue is app.queue)
                and precedence
                < (hold.standing[1] if hold.standing else (-hold.ask.priority, hold.ask.created))
            ]
            found = self.plan(app, choices, Right(over=tuple(displaced)), True)
        if not found:
            return False
        for other in [other for other in displaced if other.needs.keys() & found[0].keys()]:
            self.drop(other)
        if lacks_slot():
            last = max(over, key=lambda other: other.standing).app
            for other in self.holders(app.queue).get(last, ()):
                self.drop(other)
        hold = self.hold(app, ask, "waiting", priority)
        hold.standing = (turn, precedence) if counted else None
        self.set_needs(hold, found[0])
        hold.quota, review = found[1], REVIEW if ask else settings.reservation_timeout_ns
        hold.review = review and self.now + review
        return True

    def plan_again(self, hold, choices):
        if found := self.plan(hold.app, choices, Right(own=hold), hold.ask is None):
            self.set_needs(hold, found[0])
            hold.quota, hold.stale = found[1], False
        return bool(found)

    def plan(self, app, choices, right, gang):
        """The room and the quota to hold, for the first choice that could ever start."""
        limited = (gang or app.queue.settings.reservation_quota) and self.maxima(app)
        for members in choices:
            need = total(members)
            if self.could_admit(app, need) and (needs := self.nodes_to_hold(app, members, right)):
                if limited and self.refusal(app, need, right) == "limit":
                    needs = {}
                return needs, need if limited else {}
        return None

    def nodes_to_hold(self, app, members, right):
        nodes = [n for n in self.open_nodes() if right.passed(n) == n.holds]
        nodes.sort(key=lambda node: (node.holds != [right.own], node.id))
        planned, needs, counted = {node: Counter() for node in nodes}, {}, []
        for asks in by_shape(members):
            counts = self.share_out(asks[0], len(asks), planned)
            if counts is None:
                needs = None
                break
            for node in sorted(counts, key=lambda node: node.id):
                needs[node] = claimed(needs.get(node, {}), asks[0], counts[node], node)
                planned[node] += total([asks[0]] * counts[node])
                node.members += [groups_of(asks[0])] * counts[node]
            counted += counts.elements()
        for node in counted:
            node.members.pop()
        return needs or self.nodes_by_search(app, members, nodes)

    def share_out(self, ask, count, planned):
        """How many of the ask each node is held for: the least short of room first."""
        nodes, taken = self.suited(ask, planned), Counter()
        nodes = [node for node in nodes if node.could_fit(ask.need, False)]
        ever = {n: slots(ask.need, (n.most(False) - planned[n]).__getitem__) for n in nodes}
        if sum(ever.values()) < count:
            return None

        def shortfall(node):
            return sum(
                max(0, (taken[node] + 1) * n + planned[node][name] - node.unused(name)) / n
                for name, n in sorted(ask.need.items())
            )

        if ask.vetoes:
            while taken.total() < count and (
                usable := [node for node in self.allowed(ask, nodes) if taken[node] < ever[node]]
            ):
                best = min(usable, key=shortfall)
                taken[best] += 1
                best.members.append(ask.constraints.memberships)
            for node in taken.elements():
                node.members.pop()
            return +taken if taken.total() == count else None
        for node in nodes:
            while taken.total() < count and taken[node] < ever[node] and not shortfall(node):
                taken[node] += 1
        while left := count - taken.total():
            for node in sorted(nodes, key=shortfall):
                most = min(left // len(nodes) or 1, ever[node] - taken[node])
                taken[node] += min(most, count - taken.total())
        return +taken

    def suited(self, ask, nodes):
        """Those that it could go to, room and rules apart."""
        nodes = [n for n in nodes if (n.id == ask.required if ask.required else n.schedulable)]
        rules = self.rules() if ask.constraints else None
        return [n for n in nodes if not rules or rules.suits(ask.constraints, n.id)]

    def held_nodes(self, ask, right):
        """The held nodes that have room for it by this right, its own first."""
        nodes = list(right.own.needs) if right.own else []
        if right.urgent or right.over or ask.required:
            others = [node for node in self.nodes.values() if node.holds and node not in nodes]
            nodes += sorted(others, key=lambda node: node.id)
        return [n for n in self.suited(ask, nodes) if n.fits(ask.need, right.passed(n))]
