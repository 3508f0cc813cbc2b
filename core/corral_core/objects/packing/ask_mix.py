"""The kinds of ask for devices that have come lately, and how often."""

from msgspec import Struct

from corral_core.messages import DeviceRequest
from corral_core.objects.resource import Shape

HOST = ("vcore", "memory")  # What work needs of its node to make use of a device.

_TRACKED = 1024  # Kinds. When there are more, the rarer half is forgotten.
_REMEMBERED = 10_000  # Asks. Older ones fade.
_MOST_MEMBERS = 1000  # That one ask counts for, so that it cannot drown all the rest.


class Kind(Struct):
    """Asks with the same request."""

    request: DeviceRequest
    asks: float
    host: tuple[float, ...]  # The mean of each of HOST.


def host_need(shape: Shape) -> tuple[int, ...]:
    need = dict(shape.need)
    return tuple([need.get(name, 0) for name in HOST])


class AskMix:
    def __init__(self, kinds: list[Kind]) -> None:
        self.kinds = {kind.request: kind for kind in kinds}

    def note(self, request: DeviceRequest, host: tuple[int, ...], count: int) -> None:
        kind = self.kinds.get(request)
        if kind is None:
            if len(self.kinds) >= _TRACKED:
                self.kinds = {each.request: each for each in self.commonest(_TRACKED // 2)}
            kind = self.kinds[request] = Kind(request, 0.0, (0.0,) * len(HOST))
        count = min(count, _MOST_MEMBERS)
        kind.asks += count
        part = count / kind.asks
        kind.host = tuple([old + (n - old) * part for old, n in zip(kind.host, host, strict=True)])

    def fade(self) -> None:
        total = sum(kind.asks for kind in self.kinds.values())
        if total > _REMEMBERED:
            for kind in self.kinds.values():
                kind.asks *= _REMEMBERED / total

    def commonest(self, most: int) -> list[Kind]:
        """Copies. Of equals, the earlier comes first."""
        ranked = sorted(self.kinds.values(), key=lambda kind: -kind.asks)[:most]
        return [Kind(kind.request, kind.asks, kind.host) for kind in ranked]
