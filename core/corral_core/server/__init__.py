"""All the core's I/O, and the only part of it that sees protobuf.

The loop   core, engine, slices, collector
Listening  listener, calls, access, throttle, rate, http
Calls      streams, queries, brake_service, codec
Long work  pace, long_questions, copies, forks, solver, solver_worker
Watching   observer, inspection, metrics, charges, recording
Config     config_file, last_config
"""

from corral_core.server.collector import tune_garbage_collector
from corral_core.server.core import Core
from corral_core.server.listener import ListenError, listen

__all__ = ["Core", "ListenError", "listen", "tune_garbage_collector"]
