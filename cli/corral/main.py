"""The entry point of the `corral` command: it sets the process up, and reports how it ended."""

import io
import os
import signal
import sys


def main() -> None:
    # Until our own handlers are imported, Ctrl-C should end it without Python's traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # gRPC's native log only repeats, in its own words, failures that we report.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # A daemon may be started with no standard output at all.
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    from corral.commands import app
    from corral.terminal import err, interrupt, on_stop_signals, plain

    try:
        with on_stop_signals(interrupt):
            try:
                app(prog_name="corral")
            finally:
                sys.stdout.flush()
    except Exception as error:
        message = _message(error)
        if message is None:
            raise
        if isinstance(error, OSError):
            # Python flushes again as it exits, and would complain of a closed pipe or full disk.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            err.out("\n".join(map(plain, message.split("\n"))))
        sys.exit(1)


def _message(error: Exception) -> str | None:
    """None for a bug, which keeps its traceback."""
    from corral.terminal import UserError

    if isinstance(error, UserError | OSError):
        return f"error: {error}"

    from corral_proto.keys import KeyFileError

    if isinstance(error, KeyFileError):
        return f"error: {error}"

    from corral_core.config import ConfigError

    if isinstance(error, ConfigError):
        return str(error)

    from corral_core.server.recording.format import RecordingError

    return f"error: {error}" if isinstance(error, RecordingError) else None
