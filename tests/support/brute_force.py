"""Whether members fit, by trying every order and every node."""

from collections import Counter

from tests.support.facts import within


def fit(shapes, room, open_ids, rules):
    """`room` has each node's by its id. `room` and `rules` are left as they were."""
    seen = set()
    ordered = not any(shape.constraints and shape.constraints.rules for shape in shapes)

    def place(left, placed):
        if not left:
            return True
        if (state := frozenset(placed.items())) in seen:
            return False
        seen.add(state)
        for shape in list(left)[:1] if ordered else left:
            need = dict(shape.need)
            for id in room.keys() & {shape.required_node} if shape.required_node else open_ids:
                if within(need, room[id]) and rules.allows(shape.constraints, id):
                    room[id].subtract(need)
                    rules.placed.append((id, shape.memberships))
                    found = place(left - Counter([shape]), placed + Counter([(shape, id)]))
                    rules.placed.pop()
                    room[id].update(need)
                    if found:
                        return True
        return False

    return place(Counter(shapes), Counter())
