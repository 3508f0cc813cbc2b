"""Reading the maintenance window that a node announces."""

import re

from corral_core.config.model import SECOND_NS
from corral_core.messages import MAINTENANCE_ATTRIBUTE
from corral_core.objects.node import Node

_WINDOW = re.compile(r" *([0-9]{1,10}) *(?:- *([0-9]{1,10}) *)?")


def window_of(node: Node) -> tuple[int, int] | None:
    """Its start, and its end or 0. None if there is none, or it makes no sense."""
    match = _WINDOW.fullmatch(node.attributes.get(MAINTENANCE_ATTRIBUTE, ""))
    if match is None or (match[2] and int(match[2]) <= int(match[1])):
        return None
    return int(match[1]) * SECOND_NS, int(match[2] or 0) * SECOND_NS
