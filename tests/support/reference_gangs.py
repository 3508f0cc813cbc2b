"""The reference scheduler's gangs."""

from collections import Counter
from dataclasses import replace
from itertools import groupby, islice

from tests.support.reference_holds import NO_RIGHT, Holds, Right, by_shape, claimed, total
from tests.support.reference_records import Ask


class Gangs(Holds):
    def gang_hold(self, app):
        return next((hold for hold in self.holds if hold.app is app and not hold.ask), None)

    def members_changed(self, app):
        """A gang that has members, but too few, holds room for the rest."""
        for hold in [h for h in self.holds if h.app is app and h.ask and app.missing]:
            self.drop(hold)
        hold, mending = self.gang_hold(app), bool(app.missing and app.allocations)
        if hold and mending != (hold.purpose == "mending"):
            self.drop(hold)
            hold = None
        if mending and not hold:
            hold = self.hold(app, None, "mending", app.waiting[0].priority if app.waiting else 0)
        if hold:
            hold.stale = True

    def try_gang(self, app):
        choices = [] if self.gang_hold(app) else self.choices(app)
        return bool(choices) and (
            self.start(app, choices, NO_RIGHT)
            or self.bid(app, None, choices, True, lambda right: self.start(app, choices, right))
        )

    def try_gang_hold(self, hold):
        app, before = hold.app, (list(hold.needs.items()), hold.quota)
        choices, may_start = self.choices(app), self.may_start(app)
        if may_start and self.start(app, choices, Right(own=hold)):
            return True
        if hold.purpose == "mending":
            if hold.stale and not self.plan_again(hold, choices):
                self.keep_lost_room(hold)
        elif not choices or (hold.stale and not (may_start and self.plan_again(hold, choices))):
            self.drop(hold)
            self.members_changed(app)
            return True
        return before != (list(hold.needs.items()), hold.quota)

    def keep_lost_room(self, hold):
        app = hold.app
        size = app.lost or next(iter(app.allocations.values())).need
        like = Ask("", size, 0, 0, 0, "", 1, None, None)
        self.set_needs(hold, {})
        hold.quota, hold.stale = total([like] * app.missing), False
        for _ in range(app.missing):
            if node := self.node_for(like, Right(mending=True)):
                more = Counter(hold.needs.get(node, {})) + Counter(size)
                self.set_needs(hold, hold.needs | {node: more})

    # Which members

    def size(self, ask):
        return max(amount / (self.capacity()[name] or 1) for name, amount in ask.need.items())

    def choices(self, app):
        """Its first asks, then its smallest. In each, those with the least choice come first."""
        waiting = [ask for ask in app.waiting for _ in range(ask.remaining)]
        if not 0 < app.missing <= len(waiting):
            return []
        first = waiting[: app.missing]
        kinds = sorted(by_shape(waiting), key=lambda asks: self.size(asks[0]))
        others = (sorted(each, key=lambda ask: ask.rank) for each in _ways(kinds, app.missing))
        choices = [first, *islice((members for members in others if members != first), 63)]
        return [
            sorted(each, key=lambda ask: (not ask.required, -self.size(ask))) for each in choices
        ]

    # Where they go

    def start(self, app, choices, right):
        for members in choices:
            simple = len(members) == 1 or (len(by_shape(members)) == 1 and not members[0].rules)
            theirs = right._replace(required=simple and bool(members[0].required))
            if self.refusal(app, total(members), theirs):
                continue
            places = self.greedily(app, members, theirs)
            if not places and not simple:
                passed = {
                    node: theirs.passed(node)
                    for a in members
                    for node in self.held_nodes(a, theirs)
                }
                places = self.search(app, by_shape(members), passed, [], set())
            if places:
                if right.own:
                    self.drop(right.own)
                order = [ask for ask, _ in places]
                for ask, node in sorted(places, key=lambda place: order.index(place[0])):
                    self.grant(app, ask, node)
                self.members_changed(app)
                return True
        return False

    def nodes_by_search(self, app, members, nodes):
        """Where a tight mix of shapes would go on these nodes, if only pinned work were left."""
        if len(by_shape(members)) == 1 or any(ask.vetoes for ask in members):
            return None
        real = self.nodes
        self.nodes = {
            node.id: replace(
                node,
                work=(pinned := [work for work in node.work if work.pinned]),
                used=total(pinned),
                members=[work.groups for work in pinned],
                holds=[],
            )
            for node in nodes
        }
        places = self.greedily(app, members, NO_RIGHT)
        places = places or self.search(app, by_shape(members), {}, [], set())
        needs = {}
        for ask, node in places or ():
            self.take(app, ask, node, -1)
            needs[real[node.id]] = claimed(needs.get(real[node.id], {}), ask, 1, node)
        self.nodes = real
        return needs

    def greedily(self, app, members, right):
        """Held room that they may use is filled first."""
        places = []
        for _, asks in groupby(members, lambda ask: ask.shape):
            asks = list(asks)
            held = self.held_nodes(asks[0], right)
            for ask in asks:
                while held and not (
                    held[0].fits(ask.need, right.passed(held[0])) and self.allowed(ask, held[:1])
                ):
                    del held[0]
                if not (node := held[0] if held else self.find_node(ask)):
                    for each in places:
                        self.take(app, *each, -1)
                    return None
                self.take(app, ask, node, 1)
                places.append((ask, node))
        return places

    def search(self, app, left, passed, places, seen):
        """Every arrangement, the tightest node first. With rules, every order too."""
        if not (kinds := [asks for asks in left if asks]):
            return places
        state = frozenset(Counter((ask.shape, node) for ask, node in places).items())
        if state in seen:
            return None
        seen.add(state)
        vetoes = any(ask.vetoes for ask in [*(asks[0] for asks in kinds), *dict(places)])
        for asks in kinds if vetoes else kinds[:1]:
            ask, rest = asks[0], [other[1:] if other is asks else other for other in kinds]
            rooms = [
                (sum(n.free(name, passed.get(n, ())) / a for name, a in ask.need.items()), n.id, n)
                for n in self.allowed(ask, self.suited(ask, self.nodes.values()))
                if n.fits(ask.need, passed.get(n, ()))
            ]
            for *_, node in sorted(rooms):
                self.take(app, ask, node, 1)
                if found := self.search(app, rest, passed, [*places, (ask, node)], seen):
                    return found
                self.take(app, ask, node, -1)
        return None


def _ways(kinds, count):
    """To take so many from the front of these lists, with most from the first list first."""
    if not count:
        yield []
    elif sum(map(len, kinds)) >= count:
        for here in range(min(count, len(kinds[0])), -1, -1):
            for rest in _ways(kinds[1:], count - here):
                yield kinds[0][:here] + rest
