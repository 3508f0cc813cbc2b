"""The `event.` keys of a resource manager's extraConfig."""

import logging
from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from corral_core.intake.checks import quote, whole_number

log = logging.getLogger(__name__)

# By key in lower case: the setting, and the most that it may be.
_NUMBERS = {
    "event.ringbuffercapacity": ("capacity", 10_000_000),
    "event.restresponsesize": ("batch", 10_000_000),
    "event.maxstreams": ("streams", 1000),
    "event.maxstreamsperhost": ("streams_per_host", 1000),
}
_FLAGS = {"1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


class EventSettings(Struct, frozen=True):
    tracking: bool = True
    capacity: int = 100_000
    batch: int = 10_000
    streams: int = 100
    streams_per_host: int = 15


def read_settings(extras: Iterable[Mapping[str, str]]) -> EventSettings:
    settings = EventSettings()
    for key, text in (item for extra in extras for item in extra.items()):
        if key.lower() == "event.trackingenabled":
            if (flag := _FLAGS.get(text.strip().lower())) is None:
                log.warning("ignoring %s=%s, which is neither true nor false", key, quote(text))
            else:
                settings = replace(settings, tracking=flag)
        elif key.lower() in _NUMBERS:
            name, most = _NUMBERS[key.lower()]
            if 0 < (number := whole_number(text.strip()) or 0) <= most:
                settings = replace(settings, **{name: number})
            else:
                log.warning("ignoring %s=%s, which is not from 1 to %d", key, quote(text), most)
    return settings
