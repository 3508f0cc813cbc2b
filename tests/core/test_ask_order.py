"""A run's asks stay in order of age, however they come and go."""

from random import Random

import pytest

from corral_core.messages import NO_TRAITS
from corral_core.objects.ask import NO_SHAPE, Ask, AskOrder


@pytest.mark.parametrize("seed", range(10))
def test_the_order_is_that_of_a_sorted_list(seed):
    rng, order, present, removed = Random(seed), AskOrder(), [], []
    for seq in range(1, 300):
        move = rng.choices(("new", "old", "back", "first", "any"), (8, seed % 3, seed % 2, 3, 4))[0]
        if move in ("new", "old"):
            created_ns = seq if move == "new" else rng.randrange(seq)
            present.append(Ask(str(seq), NO_SHAPE, 0, created_ns, seq, NO_TRAITS))
            order.add(present[-1])
        elif move == "back" and removed:
            present.append(removed.pop(rng.randrange(len(removed))))
            order.add(present[-1])
        elif present:
            removed.append(present.pop(0 if move == "first" else rng.randrange(len(present))))
            assert order.remove(removed[-1]) is (present[0] if present else None)
        present.sort(key=Ask.rank)
        assert order.first is (present[0] if present else None)
        assert list(order.in_order()) == sorted(order, key=Ask.rank) == present
