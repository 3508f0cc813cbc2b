"""All the core's I/O, and the only part of it that sees protobuf."""

import os

from corral_core.server.core import Core, tune_garbage_collector
from corral_core.server.listener import ListenError, listen

__all__ = ["Core", "ListenError", "listen", "tune_garbage_collector"]

# Or else gRPC restarts its threads in each forked copy, where they abort on the closed sockets.
# It reads this when the process makes its first server or channel.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
