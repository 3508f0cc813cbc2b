"""Slices of a chip that are cut on demand: the templates, and asking for one."""

from collections.abc import Iterable
from typing import NamedTuple

from corral_k8s.ascend import names
from corral_k8s.ascend.chips import in_words
from corral_proto.corral.v1.devices_pb2 import Alternative, DeviceRequest, Part, Selection, Weights

CORES, CPUS, DVPP, VGROUPS = "cores", "cpus", "dvpp", "vgroups"
UNCONFIRMED = "unconfirmed"  # The tag of a chip with a bound slice that has yet to be cut.

LOW, HIGH = LEVELS = "low", "high"
SHARE, WHOLE, NONE = DVPPS = "null", "yes", "no"

_DVPP_SHARES = 64  # More than a chip can have slices.
_DOWNGRADE_COST = 10**6


class Template(NamedTuple):
    name: str
    cores: int
    cpus: int
    dvpp: str = SHARE
    levels: tuple[str, ...] = (LOW,)


class Model(NamedTuple):
    chip: str
    cores: int
    cpus: int
    templates: tuple[Template, ...]
    vgroups: int = 0

    def capacity(self, cores: int) -> dict[str, int]:
        parts = {CORES: cores, CPUS: self.cpus, DVPP: _DVPP_SHARES, VGROUPS: self.vgroups}
        return {part: amount for part, amount in parts.items() if amount}

    def slice(self, template: Template) -> dict[str, int]:
        """Cores come first, as they decide which chip is the fullest."""
        dvpp = {SHARE: 1, WHOLE: _DVPP_SHARES, NONE: 0}[template.dvpp]
        # A vGroup has two cores, and a slice of one core can join a vGroup that is in use.
        vgroups = template.cores // 2 if self.vgroups else 0
        parts = {CORES: template.cores, CPUS: template.cpus, DVPP: dvpp, VGROUPS: vgroups}
        return {part: amount for part, amount in parts.items() if amount}


_EIGHTHS = (
    Template("vir03_1c_8g", 3, 1),
    Template("vir06_1c_16g", 6, 1),
    Template("vir12_3c_32g", 12, 3),
)
_OF_310P = (
    Template("vir01", 1, 1, SHARE, LEVELS),
    Template("vir02_1c", 2, 1),
    Template("vir02", 2, 2, SHARE, (HIGH,)),
    Template("vir04_3c", 4, 3),
    Template("vir04", 4, 4, SHARE, (HIGH,)),
    Template("vir04_4c_dvpp", 4, 4, WHOLE, LEVELS),
    Template("vir04_3c_ndvpp", 4, 3, NONE, LEVELS),
)
_OF_910B3 = Template("vir05_1c_16g", 5, 1), Template("vir10_3c_32g", 10, 3)
_OF_910B4 = (
    Template("vir05_1c_8g", 5, 1),
    Template("vir10_3c_16g", 10, 3, SHARE, LEVELS),
    Template("vir10_4c_16g_m", 10, 4, WHOLE, LEVELS),
    Template("vir10_3c_16g_nm", 10, 3, NONE, LEVELS),
)
# By the chip's name, except that all 310Ps are alike.
MODELS = {
    "310P": Model(names.ASCEND_310P, 8, 7, _OF_310P, vgroups=4),
    "910B1": Model(names.ASCEND_910, 25, 6, _EIGHTHS),
    "910B2C": Model(names.ASCEND_910, 24, 6, _EIGHTHS),
    "910B3": Model(names.ASCEND_910, 20, 6, _OF_910B3),
    "910B4": Model(names.ASCEND_910, 20, 6, _OF_910B4),
}
TEMPLATES = {each.name: each for model in MODELS.values() for each in model.templates}
_DOWNGRADES = {"vir02": "vir02_1c", "vir04": "vir04_3c"}

Size = tuple[str, int]  # A chip, and its cores.
KNOWN_SIZES = frozenset((model.chip, model.cores) for model in MODELS.values())


def size_tag(size: Size) -> str:
    return f"{size[0]}-{size[1]}-cores"


def awaits_tag(template: str) -> str:
    """Of every chip of a node where such a slice has yet to be cut."""
    return f"awaits-{template}"


def request_for(
    chip: str, cores: int, level: str, dvpp: str, sizes: Iterable[Size]
) -> tuple[DeviceRequest, tuple[Template | None, ...]]:
    """With the template of each alternative, or None for whole chips. Raises ValueError."""
    models = {name: model for name, model in MODELS.items() if model.chip == chip}
    whole = sorted(size for size in sizes if size[0] == chip)
    request = DeviceRequest(refusal=f"have no room on their chips for {cores} cores at present")
    templates: list[Template | None] = []

    def add(template: Template | None, selection: Selection, cost: int = 0) -> None:
        others = (name for name, each in TEMPLATES.items() if each is not template)
        selection.excluded_tags.extend([UNCONFIRMED, *map(awaits_tag, others)])
        request.alternatives.append(Alternative(selections=[selection], cost=cost))
        templates.append(template)

    def add_slice(name: str, template: Template, cost: int = 0) -> None:
        parts = [Part(name=part, amount=n) for part, n in models[name].slice(template).items()]
        add(template, Selection(count=1, slice=parts, tags=[name], weights=Weights(free=1)), cost)

    for name, model in models.items():
        for each in model.templates:
            if (each.cores, each.dvpp) == (cores, dvpp) and level in each.levels:
                add_slice(name, each)
                if each.name in _DOWNGRADES:
                    add_slice(name, TEMPLATES[_DOWNGRADES[each.name]], _DOWNGRADE_COST)
    for size in whole:
        if cores % size[1] == 0 and cores // size[1] <= names.MAX_CHIPS:
            weights = Weights(free=size[1])
            add(None, Selection(count=cores // size[1], tags=[size_tag(size)], weights=weights))
    if templates:
        return request, tuple(templates)
    known = [each for model in models.values() for each in model.templates]
    if same := [each for each in known if each.cores == cores]:
        pairs = dict.fromkeys(f"{each.dvpp}/{one}" for each in same for one in each.levels)
        raise ValueError(
            f"with {cores} cores, {names.DVPP}/{names.LEVEL} must be {in_words(list(pairs))},"
            f" not {dvpp[:63]}/{level[:63]}"
        )
    raise ValueError(
        f"{names.CORES} must be {in_words(sorted({each.cores for each in known}))}, or a multiple"
        f" of {in_words([size[1] for size in whole])} for whole chips, not {cores}"
    )
