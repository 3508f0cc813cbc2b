"""`corral brake`, `release` and `brakes`: the live switches."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from corral.options import (
    DEFAULT_ADDRESS,
    AsJson,
    CoreAddress,
    Partition,
    ResourceManagerId,
    require_unicode,
)
from corral.table import Column, print_table
from corral.terminal import UserError, err, out, plain, print_json

if TYPE_CHECKING:
    from corral_proto.corral.v1.brakes_pb2 import Brake, BrakeState, SetBrakeRequest


class What(StrEnum):
    EVICTIONS = "evictions"
    RATE = "rate"
    PARTITION = "partition"
    QUEUE = "queue"
    APPLICATION = "app"


_What = Annotated[
    What,
    typer.Argument(
        metavar="WHAT", case_sensitive=False, help="evictions, rate, partition, queue or app."
    ),
]
_SAMPLES = {What.PARTITION: "default", What.QUEUE: "root.research", What.APPLICATION: "train-42"}
_NOT_STORED = "NOT STORED: this resource manager keeps no brakes, so they end with the core."


def brake(
    what: _What,
    which: Annotated[
        str,
        typer.Argument(
            metavar="[WHICH]",
            show_default=False,
            help="The partition, queue or app. For rate, the most evictions a minute.",
        ),
    ] = "",
    note: Annotated[
        str, typer.Option(metavar="TEXT", show_default=False, help="Shown to those who wait.")
    ] = "",
    force: Annotated[
        bool, typer.Option("--force", help="Even if nothing has that name yet.")
    ] = False,
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Stop or cap evictions, or keep a partition, queue or application from starting work.

    What runs goes on running. The command returns once the brake is stored and in force.
    """
    require_unicode(which, note, partition)
    request = _request(what, which, partition, off=False)
    request.brake.note, request.force = note, force
    _change(request, core, rm, as_json)


def release(
    what: _What,
    which: Annotated[
        str,
        typer.Argument(metavar="[NAME]", show_default=False, help="The partition, queue or app."),
    ] = "",
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Take a brake off, or let an application that was set aside try again."""
    require_unicode(which, partition)
    _change(_request(what, which, partition, off=True), core, rm, as_json)


def brakes(
    core: CoreAddress = DEFAULT_ADDRESS, rm: ResourceManagerId = "", as_json: AsJson = False
) -> None:
    """List the brakes that are on, and the applications that are set aside."""
    from corral.client import Client, ask_core, to_json

    found = ask_core(core, Client.list_brakes, rm)
    if as_json:
        print_json(to_json(found))
    elif found.states:
        _print(list(found.states))
    else:
        err.out("No resource manager has registered here. Of several replicas, ask the leader.")


def _request(what: What, which: str, partition: str, *, off: bool) -> "SetBrakeRequest":
    from corral_proto import brakes as wire

    found = wire.Brake(kind=wire.Brake.Kind.Value(what.name), partition=partition)
    if what is What.EVICTIONS and which:
        raise UserError("'evictions' takes no name; for one partition, use --partition")
    if what is What.RATE and not off:
        if not (which.isascii() and which.isdigit() and len(which) < 10):
            raise UserError("give the most evictions a minute, as in 'corral brake rate 60'")
        found.per_minute = int(which)
    elif what is What.PARTITION and (which or partition):
        found.partition = which or partition
    elif what not in (What.EVICTIONS, What.RATE):
        if not which:
            raise UserError(f"name the {what}, as in '{what} {_SAMPLES[what]}'")
        found.name = which
    return wire.SetBrakeRequest(brake=found, off=off)


def _change(request: "SetBrakeRequest", core: str, rm: str, as_json: bool) -> None:
    from corral.client import ask_core, to_json

    done = ask_core(core, lambda client: client.set_brake(request), rm)
    if as_json:
        print_json(to_json(done))
        return
    if not done.changed:
        out.out("No such brake was on.")
    else:
        stored = ", and that is stored" if done.state.stored else ""
        out.out(f"The brake is {'off' if request.off else 'on'}{stored}.")
    if done.state.brakes:
        _print([done.state])


def _print(states: "list[BrakeState]") -> None:
    rows = [(state.rm_id, each) for state in states for each in state.brakes]
    if not rows:
        out.out("No brake is on.")
        return
    columns = [
        Column("BRAKE", [_title(each) for _, each in rows]),
        Column("PARTITION", [plain(each.partition) or "all" for _, each in rows]),
        Column("SINCE", [_time(each.since_ns) for _, each in rows]),
        Column("NOTE", [_note(each) for _, each in rows]),
    ]
    if len(states) > 1:
        columns.insert(0, Column("RM", [plain(rm_id) for rm_id, _ in rows]))
    print_table(columns)
    if any(not s.stored and any(b.kind != b.FAULT for b in s.brakes) for s in states):
        err.out(_NOT_STORED)


def _title(brake: "Brake") -> str:
    if brake.kind == brake.RATE:
        return f"rate {brake.per_minute:,} a minute"
    words = {brake.APPLICATION: "app", brake.FAULT: "set aside"}
    word = words.get(brake.kind) or brake.Kind.Name(brake.kind).lower()
    return f"{word} {plain(brake.name)}".strip()


def _note(brake: "Brake") -> str:
    again = f"; tries again at {_time(brake.until_ns)}" if brake.until_ns else ""
    return plain(brake.note) + again


def _time(time_ns: int) -> str:
    from datetime import UTC, datetime

    return f"{datetime.fromtimestamp(time_ns // 10**9, UTC):%F %T} UTC" if time_ns else ""
