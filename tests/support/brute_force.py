"""Whether members fit, by trying every order and every node."""

from collections import Counter

from tests.support import device_rules
from tests.support.facts import within


def fit(shapes, room, open_ids, rules, nodes=None):
    """`room` has each node's by its id. `room` and `rules` are left as they were.

    Shapes with devices need `nodes`, by id. Topologies count for nothing.
    """
    seen = set()
    ordered = not any(shape.constraints and shape.constraints.rules for shape in shapes)

    def choices(shape, id):
        if not shape.devices:
            return [()]
        ways = device_rules.ways(shape.devices, nodes[id].layout.devices, room[id])
        return dict.fromkeys(tuple(sorted(taken.items())) for _, taken in ways)

    def place(left, placed):
        if not left:
            return True
        if (state := frozenset(placed.items())) in seen:
            return False
        seen.add(state)
        for shape in list(left)[:1] if ordered else left:
            for id in room.keys() & {shape.required_node} if shape.required_node else open_ids:
                if not (within(shape.need, room[id]) and rules.allows(shape.constraints, id)):
                    continue
                for devices in choices(shape, id):
                    need = dict(shape.need + devices)
                    room[id].subtract(need)
                    rules.placed.append((id, shape.memberships))
                    found = place(left - Counter([shape]), placed + Counter([(shape, id, devices)]))
                    rules.placed.pop()
                    room[id].update(need)
                    if found:
                        return True
        return False

    return place(Counter(shapes), Counter())
