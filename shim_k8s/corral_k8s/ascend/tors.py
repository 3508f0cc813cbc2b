"""The administrator's map of which server is under which top-of-rack switch."""

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from corral_k8s.typed_text import trimmed
from corral_proto.json_text import decode

NAME = "basic-tor-node-cm"
MAX_WIDTH = 100_000
_SINGLE_LAYER = "single_layer"


class Port(NamedTuple):
    tor: str  # Its address.
    slot: int  # The server's position in the ToR's list.
    slice_id: int


class TorMap(NamedTuple):
    width: int  # The servers of a full ToR.
    single_layer: bool
    ports: Mapping[str, Port]  # By the server's address.


class _Server(msgspec.Struct):
    server_ip: str
    slice_id: int | None = None


class _Tor(msgspec.Struct):
    tor_ip: str
    server: list[_Server] | None = None


class _Info(msgspec.Struct):
    tor_count: int
    server_list: list[_Tor]


def read_tor_map(data: Mapping[str, str]) -> TorMap:
    """Raises ValueError."""
    if not (text := trimmed(data.get("tor_info", ""))):
        raise ValueError("it has no key tor_info")
    try:
        info = decode(text, _Info, strict=False)
    except ValueError as error:
        raise ValueError(f"its tor_info is wrong: {error}") from None
    if not 0 < info.tor_count <= MAX_WIDTH:
        raise ValueError(f"its tor_count, the servers under one ToR, must be 1 to {MAX_WIDTH}")
    ports: dict[str, Port] = {}
    for tor in info.server_list:
        if not 0 < len(address := trimmed(tor.tor_ip)) <= 63:
            raise ValueError("each ToR needs a tor_ip of at most 63 characters")
        for slot, server in enumerate(tor.server or ()):
            port = Port(address, slot, slot if server.slice_id is None else server.slice_id)
            if (ip := trimmed(server.server_ip)) and ports.setdefault(ip, port) != port:
                raise ValueError(f"it lists server {ip[:63]!r} twice")
    level = trimmed(data.get("tor_level", "")).lower().replace("-", "_")
    return TorMap(info.tor_count, level == _SINGLE_LAYER, ports)
