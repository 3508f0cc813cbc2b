"""Whole chips: each kind of hardware's legal sizes, node preference and choice of chips."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from corral_k8s.ascend import names
from corral_proto.corral.v1.devices_pb2 import Alternative, DeviceRequest, Selection, Weights

RING, CARD, PAIR = "ring", "card", "pair"
NETWORK_UNHEALTHY = "network-unhealthy"  # A tag.

MODULE = "module"
A3 = "A3"
A3_CHIPS = 16

# Free chips in a ring or card, the best first, for each size. The best leaves room for a pair.
_RING_910 = {1: (1, 3, 2, 4), 2: (2, 4, 3), 4: (4,)}
_CARD_310 = {1: (1, 3, 2, 4), 2: (2, 3, 4), 3: (3, 4), 4: (4,)}
# So far apart that each decides before the next is looked at.
_FIRST, _SECOND = 10_000, 100


class Kind(NamedTuple):
    sizes: Sequence[int]
    # For so many chips, and whether the job has several pods.
    select: Callable[[int, bool], Selection]
    is_910b: bool = False
    networked: bool = False  # Its pods talk through the chips' own ports.
    one_pod: bool = False


def _any(**weights: int) -> Callable[[int, bool], Selection]:
    return lambda count, _: Selection(count=count, weights=Weights(**weights))


def _grouped(
    grouping: "Selection.Grouping.ValueType", level: str, **weights: int
) -> Callable[[int, bool], Selection]:
    return lambda count, _: Selection(
        count=count, grouping=grouping, level=level, weights=Weights(**weights)
    )


def _best_group(level: str, count: int, best: Sequence[int], **weights: int) -> Selection:
    selection = _grouped(Selection.ONE_GROUP, level, **weights)(count, False)
    selection.best_free.extend(best)
    return selection


def _module(count: int, _: bool) -> Selection:
    if count not in _RING_910:
        return Selection(count=count)
    return _best_group(RING, count, _RING_910[count], healthy=-_FIRST, rank=_SECOND, free=1)


def _half(count: int, _: bool) -> Selection:
    return _best_group(RING, count, _RING_910[count], healthy=-_FIRST, rank=_SECOND)


def _two_rings(count: int, several: bool) -> Selection:
    if count <= 8:
        grouping, level = Selection.ONE_GROUP, RING
    else:  # Inside one pod, chip i has to reach chip i + 8 directly.
        grouping, level = (Selection.BALANCED, RING) if several else (Selection.WHOLE_GROUPS, PAIR)
    return _grouped(grouping, level, healthy=-_SECOND, spare=_SECOND, free=1)(count, several)


def _card_310(count: int, _: bool) -> Selection:
    return _best_group(CARD, count, _CARD_310[count], rank=1)


def _card_duo(count: int, _: bool) -> Selection:
    return _best_group(CARD, count, range(count, 3), rank=1)


_TWO_CHIPS = _any(healthy=-_FIRST, free=1)

# By the value of `accelerator-type`.
KINDS_910 = {
    MODULE: Kind((1, 2, 4, 8), _module, networked=True),
    "half": Kind((1, 2, 4), _half, networked=True),
    "card": Kind((1, 2), _TWO_CHIPS),
    "module-910b-8": Kind(range(1, 9), _any(healthy=-1, free=1), True, networked=True),
    "module-910b-16": Kind((*range(1, 9), 10, 12, 14, 16), _two_rings, True, networked=True),
    "card-910b-2": Kind((1, 2), _TWO_CHIPS, True),
    "card-910b-infer": Kind((1, 2), _any(), True, one_pod=True),
}
CHIP_310, CARD_310, PLAIN_310P = "Ascend310", "Ascend310 card", "Ascend310P"
CARD_DUO, CHIP_DUO, DISTRIBUTED_DUO = "Duo card", "Duo", "distributed Duo"
KINDS = KINDS_910 | {
    A3: Kind((1, *range(2, 17, 2)), _grouped(Selection.WHOLE_GROUPS, CARD, free=1), True),
    CHIP_310: Kind(range(1, 65), _grouped(Selection.FULLEST_GROUPS, CARD)),
    CARD_310: Kind(range(1, 5), _card_310),
    PLAIN_310P: Kind(range(1, 65), _any()),
    CARD_DUO: Kind((1, 2), _card_duo),
    CHIP_DUO: Kind(range(1, 17), _grouped(Selection.FULLEST_GROUPS, CARD)),
    DISTRIBUTED_DUO: Kind(
        range(1, 17), _grouped(Selection.WHOLE_GROUPS, CARD, rank=_SECOND, free=1), one_pod=True
    ),
}

_REFUSALS = {
    Selection.ONE_GROUP: "have no {level} with {count} free {chips}",
    Selection.WHOLE_GROUPS: "do not have {count} free {chips} in whole {level}s",
    Selection.BALANCED: "do not have {count} free {chips}, half in each {level}",
}


class Layout(NamedTuple):
    """How a node's chips are grouped, by their physical ids."""

    size: int = 0  # If it always has so many.
    ring: int = 0
    card: int = 2

    def groups(self, number: int) -> dict[str, str]:
        found = {CARD: number // self.card}
        if self.ring:
            found[RING] = number // self.ring
        if self.ring == 8:
            found[PAIR] = number % 8
        return {level: str(group) for level, group in found.items()}


_LAYOUTS = {MODULE: Layout(8, 4), "half": Layout(0, 4), "module-910b-16": Layout(16, 8)}


def layout_of(chip: str, kind: str) -> Layout:
    if chip == names.ASCEND_910:
        return _LAYOUTS.get(kind, Layout())
    return Layout(card=4 if chip == names.ASCEND_310 else 2)


def request_for(
    kind: str, chip: str, count: int, *, several: bool, networked: bool, scored: bool
) -> DeviceRequest:
    selection = KINDS[kind].select(count, several)
    selection.tags.append(chip)
    if networked:
        selection.excluded_tags.append(NETWORK_UNHEALTHY)
    if not scored:
        selection.ClearField("weights")
    words = _REFUSALS.get(selection.grouping if count > 1 else Selection.ANY)
    refusal = (words or "do not have {count} free {chips}").format(
        level=selection.level, count=count, chips="chips" if count > 1 else "chip"
    )
    refusal += " with a healthy network" if networked else ""
    return DeviceRequest(alternatives=[Alternative(selections=[selection])], refusal=refusal)


def in_words(values: Sequence[object]) -> str:
    if isinstance(values, range) and len(values) > 3:
        return f"{values[0]} to {values[-1]}"
    *most, last = map(str, values)
    return f"{', '.join(most)} or {last}" if most else last
