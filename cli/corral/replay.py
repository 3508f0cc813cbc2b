"""`corral replay`: its options. replay_views.py prints what it finds."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corral.options import (
    AsJson,
    Partition,
    ResourceManagerId,
    file_argument,
    file_option,
    require_unicode,
)
from corral.terminal import UserError, err, plain, print_json, run

if TYPE_CHECKING:
    from corral_core.server.recording.reader import Recording
    from corral_core.server.recording.replay import Replay

_TIMES = "+1m30s from its start, a date and time such as 2030-01-31T14:05:00Z, or Unix seconds"


def replay(
    file: Annotated[Path, file_argument("What --record has written.")],
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", show_default="its end", help=f"Stop at this time: {_TIMES}."),
    ] = None,
    why: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Explain this application or ask, as of that time."),
    ] = None,
    config: Annotated[
        Path | None, file_option(help="Run the same work under this queues.yaml, and compare.")
    ] = None,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Make a recording's decisions again, and check that they are the same.

    Exits with 1 if one differs.
    """
    require_unicode(why or "", partition, rm)
    if why is not None and config:
        raise UserError("--why is about what was recorded, so it cannot go with --config")
    if why is None and (partition or rm):
        raise UserError("--partition and --rm say where --why looks, so they need it")

    from corral_core.server import tune_garbage_collector
    from corral_core.server.recording.reader import open_recording
    from corral_core.server.recording.replay import Replay

    tune_garbage_collector()
    with open_recording(file) as recording:
        if config:
            _compare(recording, at, config, as_json)
            return
        done = Replay(recording)
        _run(done, at, recording)
    if why is None or done.difference:
        _report(recording, done, as_json)
    else:
        _explain(done, why, rm, partition, as_json)


def _run(done: "Replay", at: str | None, recording: "Recording") -> None:
    from corral.replay_views import moment

    until_ns = None if at is None else _time_ns(at, done.start_ns)
    if until_ns is not None and until_ns < done.start_ns:
        raise UserError(
            f"{recording.path} begins later, at {moment(done.start_ns)}; "
            "what came before is in the file with the next higher number, if that is still kept"
        )
    if not done.run(until_ns) and until_ns is not None and not done.difference:
        err.out(f"The recording has nothing after {moment(done.now_ns)}, so this is as of then.")


def _time_ns(text: str, start_ns: int) -> int:
    from datetime import datetime
    from decimal import Decimal

    from corral_core.config.values import parse_duration_ns

    text = text.strip()
    try:
        if re.fullmatch(r"\+[0-9]{1,11}(\.[0-9]+)?|[0-9]{9,11}(\.[0-9]+)?", text):
            return int(Decimal(text) * 10**9) + (start_ns if text[0] == "+" else 0)
        if text.startswith("+"):
            return start_ns + parse_duration_ns(text)
        return round(datetime.fromisoformat(text.upper()).timestamp() * 10**6) * 1000
    except (ValueError, OverflowError):
        raise UserError(f"--at needs {_TIMES}, not '{plain(text)}'") from None


def _report(recording: "Recording", done: "Replay", as_json: bool, **more: object) -> None:
    from corral.replay_views import print_replay, replay_json

    if as_json:
        print_json(replay_json(recording, done) | more)
    else:
        print_replay(recording, done)
    if done.difference:
        raise typer.Exit(1)


def _explain(done: "Replay", name: str, rm: str, partition: str, as_json: bool) -> None:
    from corral.explanation import print_explanations
    from corral.replay_views import moment
    from corral_core.server.engine import StreamError
    from corral_core.server.recording.questions import why
    from corral_proto import query
    from corral_proto.as_json import to_json

    try:
        found = run(why(done, query.WhyRequest(name=name, rm_id=rm, partition=partition)))
    except StreamError as error:
        raise UserError(f"{error} at {moment(done.now_ns)}") from None
    if as_json:
        print_json({"explanations": [to_json(each) for each in found.explanations]})
    else:
        print(f"At {moment(done.now_ns)}:")
        print_explanations(found.explanations, done.now_ns)


def _compare(recording: "Recording", at: str | None, path: Path, as_json: bool) -> None:
    from msgspec import to_builtins

    from corral.replay_views import print_comparison
    from corral_core.server.config_file import read_config
    from corral_core.server.recording.comparison import compare
    from corral_core.server.recording.history import History

    config = read_config(path)
    for warning in config.warnings:
        err.out(plain(warning))
    past = History(recording)
    _run(past, at, recording)
    if past.difference:
        err.out("Nothing is compared, since the recording does not replay. Try an earlier --at.")
        _report(recording, past, as_json)
    comparison = compare(recording, past, config)
    _report(recording, past, as_json, comparison=to_builtins(comparison))
    if not as_json:
        print_comparison(comparison)
