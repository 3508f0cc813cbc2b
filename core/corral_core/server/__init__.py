"""All the core's I/O, and the only part of it that sees protobuf."""

from corral_core.server.collector import tune_garbage_collector
from corral_core.server.core import Core
from corral_core.server.listener import ListenError, listen

__all__ = ["Core", "ListenError", "listen", "tune_garbage_collector"]
