"""What the core needs for prices: a pod's bid, and a node's taints."""

import math
import re

from corral_k8s.objects import Node, Pod
from corral_k8s.predicates.filters import CORDON

BID = "corral.io/bid"
TAINTS = "corral.io/taints"

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_MAX_CHARS = 64
_MAX_BID = 1e15


def bid_of(pod: Pod, warnings: list[str]) -> str | None:
    """Empty for none. A waiting pod's is passed on as it is, for the core to refuse with the cause.

    None for a bad one on a pod that runs, whose other news the core must not refuse with it.
    """
    if (text := pod.metadata.annotations.get(BID)) is None:
        return ""
    text = text.strip().lstrip("\ufeff")[: _MAX_CHARS + 1]
    bid = float(text) if len(text) <= _MAX_CHARS and _NUMBER.fullmatch(text) else math.nan
    if not text or 0 <= bid <= _MAX_BID:
        return text
    outcome = "ignored" if pod.spec.node_name else "refused"
    warnings.append(f"annotation {BID} is {outcome}: {text!r} is not a number from 0 to 1e15")
    return None if pod.spec.node_name else text


def taints_of(node: Node) -> str:
    taints = {*node.spec.taints, *((CORDON,) if node.spec.unschedulable else ())}
    return ",".join(sorted(f"{each.key}={each.value}:{each.effect}" for each in taints))
