"""All the core's I/O, and the only part of it that sees protobuf.

The loop   core, engine, slices, collector
Streams    si_service, core_service, ordered_stream, outbox, reporter, groups
Protobuf   decode, encode, wire, predicate_codec, device_codec, brake_codec
Listening  listener, calls, access, throttle, rate, http
Queries    query_service, views, sentences, remedies, previews, pricing, flow_views, charges,
           brake_service
Long work  pace, long_questions, copies, forks, solver, solver_worker
Watching   observer, inspection, metrics, recording
Config     config_file, last_config
"""

from corral_core.server.collector import tune_garbage_collector
from corral_core.server.core import Core
from corral_core.server.listener import ListenError, listen

__all__ = ["Core", "ListenError", "listen", "tune_garbage_collector"]
