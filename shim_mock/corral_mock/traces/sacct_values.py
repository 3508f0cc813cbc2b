"""Times and amounts as Slurm's sacct prints them. Each reader raises BadRowError."""

import re
from datetime import UTC, datetime

from corral_mock.traces.model import SECOND_NS, BadRowError
from corral_mock.traces.values import MAX_SECONDS, plain_number, shown

_NO_TIME = ("", "unknown", "none", "n/a")
_NO_LENGTH = (*_NO_TIME, "unlimited", "partition_limit", "invalid")
_DAY_AND_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:.*")
_LENGTH = re.compile(r"(?:([0-9]{1,5})-)?(?:([0-9]{1,6}):)?([0-9]{1,2}):([0-9]{2})(?:\.[0-9]+)?")
_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)([KMGTP]?)", re.IGNORECASE)
_MAX_AMOUNT = 2**62
_GRES_GPU = re.compile(r"(?:gres[/:])?gpu(?::[^:]*[^0-9:][^:]*)?:([0-9]{1,9})(?:\(.*)?")


def moment_ns(label: str, text: str) -> int | None:
    """sacct names no zone. Only differences matter, so it is taken as UTC."""
    if text.lower() in _NO_TIME:
        return None
    seconds = -1.0
    if re.fullmatch(r"[0-9]{9,10}", plain_number(text)):
        seconds = int(plain_number(text))
    elif _DAY_AND_TIME.fullmatch(text):
        try:
            moment = datetime.fromisoformat(text)
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except ValueError:
            pass
    if not 0 <= seconds <= MAX_SECONDS:
        raise BadRowError(
            f"{label} is {shown(text)}; expected a time like 2026-11-03T14:30:00, "
            "which SLURM_TIME_FORMAT=standard gives"
        )
    return int(seconds) * SECOND_NS


def length_s(label: str, text: str, unit_s: int = 0) -> int | None:
    """With a unit, it is one of the raw fields, which are plain numbers."""
    if text.lower() in _NO_LENGTH:
        return None
    if unit_s and re.fullmatch(r"[0-9]{1,10}", plain_number(text)):
        total = int(plain_number(text)) * unit_s
    elif not unit_s and (parts := _LENGTH.fullmatch(text)) and (parts[2] or not parts[1]):
        days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    else:
        form = "a whole number" if unit_s else "a length like 01:30:00 or 2-00:00:00"
        raise BadRowError(f"{label} is {shown(text)}; expected {form}")
    if total > MAX_SECONDS:
        raise BadRowError(f"{label} is {shown(text)}, which is more than {MAX_SECONDS} seconds")
    return total


def amount(label: str, text: str, bare: int = 1) -> int:
    """Suffixes are powers of 1,024, on counts too. `bare` is the unit of a number without one."""
    parts = _AMOUNT.fullmatch(plain_number(text) or "0")
    if parts is None or not (parts[2] or parts[1].isdigit()):
        raise BadRowError(f"{label} is {shown(text)}; expected an amount such as 16 or 62.50G")
    unit = 1024 ** (1 + "KMGTP".index(parts[2].upper())) if parts[2] else bare
    if (value := round(float(parts[1]) * unit)) > _MAX_AMOUNT:
        raise BadRowError(f"{label} is {shown(text)}, which is too much")
    return int(value)


def requested_memory(text: str, cpus: int, nodes: int) -> int:
    """Of the whole job. Older releases end it with c for each CPU, or n for each node."""
    times = {"c": cpus, "n": nodes}.get(text[-1:])
    size = amount("ReqMem", text.rstrip("cn?"), 2**20)
    return min(size if times is None else size * times, _MAX_AMOUNT)


def trackables(label: str, text: str) -> dict[str, str]:
    if text.endswith("+"):
        raise BadRowError(f"{label} is cut short at {shown(text)}; run sacct with -P")
    pairs = [part.partition("=") for part in text.lower().split(",") if part.strip()]
    if not all(sign for _, sign, _ in pairs):
        raise BadRowError(f"{label} is {shown(text)}; expected a list such as cpu=4,mem=16G,node=1")
    return {name.strip(): value.strip() for name, _, value in pairs}


def gpus(tres: dict[str, str]) -> tuple[int, list[str]]:
    """Their number and types. A typed GPU is in the untyped count too, if there is one."""
    typed = {
        name.removeprefix("gres/gpu:").upper(): amount(name, value)
        for name, value in tres.items()
        if name.startswith("gres/gpu:")
    }
    return amount("gres/gpu", tres.get("gres/gpu", "")) or sum(typed.values()), list(typed)


def gres_gpus(text: str) -> int:
    """From AllocGRES, which older releases have: gpu:4, or gpu:v100:4."""
    if text.endswith("+"):
        raise BadRowError(f"AllocGRES is cut short at {shown(text)}; run sacct with -P")
    return sum(int(found[1]) for part in text.split(",") if (found := _GRES_GPU.fullmatch(part)))
