"""`corral usage`: resource-seconds, for chargeback."""

import csv
import re
import sys
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from corral.moments import moment_ns
from corral.options import (
    DEFAULT_ADDRESS,
    AsJson,
    CoreAddress,
    Partition,
    ResourceManagerId,
    require_unicode,
)
from corral.table import Column, print_table
from corral.terminal import UserError, err, plain, print_json
from corral.wording import in_bytes, in_order, label

if TYPE_CHECKING:
    from corral_proto.corral.v1.charges_pb2 import UsageRow

_UNITS = {"vcore": "millicore-"}
_KINDS = ("used", "preempted", "placeholder")


def usage(
    start: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="TIME",
            help="Such as 2026-11, '2026-11-03 14:30', 7d or 'last month'; in UTC unless it has "
            "a zone. By default the first use.",
        ),
    ] = None,
    end: Annotated[
        str | None,
        typer.Option("--to", metavar="TIME", help="Up to, and not including. By default now."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEYS",
            help="Any of queue, user, model and partition, with commas. By default queue.",
        ),
    ] = None,
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show who has used how much, for chargeback.

    Running work is included. The time of preempted work and of placeholders is shown apart.
    """
    from corral.client import ask_core, to_json
    from corral_proto import charges

    require_unicode(*(by or ()))
    if as_csv and as_json:
        raise UserError("give either --csv or --json")
    keys = list(dict.fromkeys(",".join(by or ()).lower().replace(",", " ").split())) or ["queue"]
    now = datetime.now(UTC)
    request = charges.UsageRequest(
        from_ns=0 if start is None else moment_ns("--from", start, now),
        to_ns=0 if end is None else moment_ns("--to", end, now),
        by=",".join(keys),
    )
    if end is not None and request.to_ns <= request.from_ns:
        raise UserError("--to must be after --from; it is the first moment that is left out")
    answer = ask_core(core, lambda client: client.usage(request), rm, partition)
    if as_json:
        print_json(to_json(answer))
        return
    order = {name: at for at, name in enumerate(in_order({row.resource for row in answer.rows}))}
    rows = sorted(answer.rows, key=lambda r: ([getattr(r, k) for k in keys], order[r.resource]))
    span = _stamp(answer.from_ns), _stamp(answer.to_ns)
    if as_csv:
        _print_csv(rows, keys, span)
    elif rows:
        _print_table(rows, keys)
        err.out(f"From {span[0] or 'the first use'} to {span[1]}.", style="dim")
    else:
        err.out(f"Nothing was used from {span[0] or 'the start'} to {span[1]}.")


def _stamp(time_ns: int) -> str:
    return f"{datetime.fromtimestamp(time_ns // 10**9, UTC):%Y-%m-%dT%H:%M:%S}Z" if time_ns else ""


def _print_table(rows: "list[UsageRow]", keys: list[str]) -> None:
    columns = [Column(k.upper(), [plain(getattr(row, k)) or "-" for row in rows]) for k in keys]
    units = [_in_hours(row.resource) for row in rows]
    for kind in _KINDS:
        values = [getattr(row, kind) / per for row, (per, _) in zip(rows, units, strict=True)]
        cells = ["<0.01" if 0 < value < 0.005 else f"{value:,.2f}" for value in values]
        columns.append(Column(kind.upper(), cells, right=True))
    columns.insert(len(keys), Column("RESOURCE", [unit for _, unit in units]))
    print_table(columns)


def _in_hours(resource: str) -> tuple[int, str]:
    if in_bytes(resource):
        return 3600 * 2**30, f"{label(resource)} GiB-hours"
    return 3600 * (1000 if resource == "vcore" else 1), f"{label(resource)} hours"


def _print_csv(rows: "list[UsageRow]", keys: list[str], span: tuple[str, str]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["from", "to", *keys, "resource", "unit", *_KINDS])
    for row in rows:
        names = [_as_text(getattr(row, key)) for key in (*keys, "resource")]
        unit = "byte-" if in_bytes(row.resource) else _UNITS.get(row.resource, "")
        numbers = [f"{getattr(row, kind):.3f}".removesuffix(".000") for kind in _KINDS]
        writer.writerow([*span, *names, f"{unit}seconds", *numbers])


def _as_text(name: str) -> str:
    """A spreadsheet would run a formula, and read 007 or 1e5 as a number. The quote stops both."""
    name = plain(name)
    formula = name.lstrip().startswith(("=", "+", "-", "@", "'"))
    if formula or (name[:1].isdigit() and not name.lower().strip("0123456789e.,:/%+- ")):
        name = f"'{name}"
    # Where the separator is a semicolon, a spreadsheet starts a new cell after one.
    return re.sub(r";(?=[\s\"]*[=+@-])", ";'", name)
