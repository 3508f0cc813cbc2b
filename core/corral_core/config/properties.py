"""What queue properties mean, and how they are inherited."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from corral_core.config import market
from corral_core.config.fields import Fields
from corral_core.config.model import (
    INT32_MAX,
    INT32_MIN,
    INT64_MAX,
    NodeIteration,
    PartitionSettings,
    PreemptionPolicy,
    QueueSettings,
    SortPolicy,
)
from corral_core.config.problems import quote, suggest
from corral_core.config.values import parse_duration_ns
from corral_core.cost_models import MODELS

MAX_PROPERTIES = 256

_INTEGER = re.compile(r"[-+]?[0-9]{1,100}")
_DECIMAL = re.compile(r"[0-9]{1,3}(\.[0-9]{0,9})?|\.[0-9]{1,9}")


class _Property(NamedTuple):
    setting: str
    parse: Callable[[str], object]  # Raises ValueError.


def _one_of(choices: Mapping[str, object], *, any_case: bool) -> Callable[[str], object]:
    def parse(text: str) -> object:
        word = text.lower() if any_case else text
        if word not in choices:
            raise ValueError(suggest(text, choices))
        return choices[word]

    return parse


def _integer(lowest: int, highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not _INTEGER.fullmatch(text) or not lowest <= int(text) <= highest:
            raise ValueError(f"expected a whole number from {lowest} to {highest}")
        return int(text)

    return parse


def _delay(text: str) -> int:
    delay_ns = parse_duration_ns(text)
    if delay_ns == 0:
        raise ValueError("it must be longer than 0s")
    return delay_ns


def _delay_or_off(text: str) -> int | None:
    try:
        return None if text.lower() == "off" else parse_duration_ns(text)
    except ValueError as error:
        raise ValueError(f"{error}, or off") from None


def _positive_or_off(text: str) -> int | None:
    return None if _delay_or_off(text) is None else _delay(text)


def _weight(text: str) -> float:
    if not _DECIMAL.fullmatch(text):
        raise ValueError("expected a number from 0 to 999, such as 0.5")
    return float(text)


_switch = _one_of({"enabled": True, "disabled": False}, any_case=True)

_QUEUE = {
    "application.sort.policy": _Property(
        "sort_policy", _one_of({policy.value: policy for policy in SortPolicy}, any_case=False)
    ),
    "application.sort.priority": _Property("sort_by_priority", _switch),
    "priority.policy": _Property(
        "priority_fence", _one_of({"default": False, "fence": True}, any_case=True)
    ),
    "priority.offset": _Property("priority_offset", _integer(INT32_MIN, INT32_MAX)),
    "application.unschedasks.backoff": _Property("backoff_asks", _integer(0, INT64_MAX)),
    "application.unschedasks.backoff.delay": _Property("backoff_delay_ns", _delay),
    "preemption.policy": _Property(
        "preemption_policy", _one_of({kind.value: kind for kind in PreemptionPolicy}, any_case=True)
    ),
    "preemption.delay": _Property("preemption_delay_ns", _delay),
    "quota.preemption.delay": _Property("quota_preemption_delay_ns", _delay),
    "corral.preemption.priority": _Property("priority_preemption", _switch),
    "corral.preemption.minruntime": _Property("min_run_time_ns", parse_duration_ns),
    "corral.preemption.timeout": _Property("preemption_timeout_ns", _delay),
    "corral.reservation.jobs": _Property("reservation_jobs", _integer(0, INT32_MAX)),
    "corral.reservation.quota": _Property("reservation_quota", _switch),
    "corral.reservation.timeout": _Property("reservation_timeout_ns", _positive_or_off),
    "corral.runlimit.weight": _Property("run_limit_weight", _weight),
    "corral.runlimit.cap": _Property("run_limit_cap_ns", _positive_or_off),
    "corral.gang.mend.timeout": _Property("mend_timeout_ns", _delay),
    "corral.fairness.halflife": _Property("half_life_ns", _positive_or_off),
    "corral.market.maxbid": _Property("max_bid", market.parse_bid),
}
_PARTITION = {
    "corral.node.iterator": _Property(
        "node_iteration", _one_of({order.value: order for order in NodeIteration}, any_case=True)
    ),
    "corral.reservation.delay": _Property("reservation_delay_ns", _delay_or_off),
    "corral.completing.timeout": _Property("completing_timeout_ns", _delay),
    "corral.packing": _Property(
        "keep_usable", _one_of({"usable": True, "off": False}, any_case=True)
    ),
    "corral.packing.domain": _Property("packing_domain", str.strip),
    "corral.flow": _Property(
        "flow_model", _one_of({"off": None, **{name: name for name in MODELS}}, any_case=True)
    ),
    "corral.flow.batch": _Property("flow_batch", _integer(1, 250_000)),
    "corral.flow.deadline": _Property("flow_deadline_ns", _delay),
    "corral.flow.refresh": _Property("flow_refresh_ns", _delay),
    "corral.market": _Property("market", _switch),
    "corral.market.cutoff": _Property("market_cutoff", market.parse_fraction),
    "corral.market.unit": _Property("market_unit", market.parse_resources),
    "corral.quote.indexed": _Property("indexed_labels", market.parse_list),
}
_SHAPE_PREFIX = "corral.market.shape."
_PARSERS = {key: known.parse for key, known in (_QUEUE | _PARTITION).items()}
_NOT_INHERITED = {
    "priority.policy": "default",
    "priority.offset": "0",
    "corral.fairness.halflife": "off",
}


def queue_settings(properties: Mapping[str, str]) -> QueueSettings:
    """A bad value gives the default."""
    known = [pair for pair in properties.items() if pair[0] in _QUEUE] if properties else ()
    return _queue_settings(tuple(known))


@lru_cache(maxsize=256)
def _queue_settings(properties: tuple[tuple[str, str], ...]) -> QueueSettings:
    """Thousands of queues may inherit the same."""
    return QueueSettings(**_settings(_QUEUE, dict(properties)))


def partition_settings(root_properties: Mapping[str, str]) -> PartitionSettings:
    table = {
        key: _Property(key[len(_SHAPE_PREFIX) :], market.parse_shape)
        for key in root_properties
        if key.startswith(_SHAPE_PREFIX)
    }
    shapes = tuple(_settings(table, root_properties).items())
    return PartitionSettings(**_settings(_PARTITION, root_properties), market_shapes=shapes)


def _settings(table: Mapping[str, _Property], properties: Mapping[str, str]) -> dict[str, Any]:
    settings = {}
    for key, known in table.items():
        if key in properties:
            with suppress(ValueError):
                settings[known.setting] = known.parse(properties[key])
    return settings


def handed_down(properties: Mapping[str, str]) -> Mapping[str, str]:
    """What a child inherits from a queue with these properties."""
    reset = {key: value for key, value in _NOT_INHERITED.items() if key in properties}
    if properties.get("preemption.policy", "disabled").lower() != "disabled":
        reset["preemption.policy"] = "default"
    return {**properties, **reset} if reset else properties


def read_properties(
    owner: Fields, inherited: Mapping[str, str], *, on_root: bool = False
) -> Mapping[str, str]:
    if owner.node("properties") is None:
        return inherited
    fields = owner.child("properties")
    own = fields.text_map()
    properties = {**inherited, **own}
    if len(properties) > MAX_PROPERTIES:
        cause = f"a queue has more than {MAX_PROPERTIES} properties, the inherited ones included"
        raise owner.report.fatal(fields.line, cause)
    for key, value in own.items():
        _check(fields, key, value, on_root)
    return properties


def _check(fields: Fields, key: str, value: str, on_root: bool) -> None:
    shape = key.startswith(_SHAPE_PREFIX)
    if key not in _PARSERS and not shape:
        if key.lower().startswith("corral."):
            fields.warn(key, f"unknown property {quote(key)}; {suggest(key, _PARSERS)}")
        elif key.lower() in _PARSERS:
            fields.warn(key, f"unknown property {quote(key)}; write it in lower case")
    elif (shape or key in _PARTITION) and not on_root:
        fields.warn(key, f"{key} is for a whole partition, and has no effect except on root")
    else:
        try:
            (market.parse_shape if shape else _PARSERS[key])(value)
        except ValueError as error:
            outcome = "there is no price for" if shape else "the default replaces"
            fields.warn(key, f"{outcome} {key} {quote(value)}: {error}")
