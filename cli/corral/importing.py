"""`corral import volcano`: another scheduler's settings as our ConfigMap."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from corral.options import AsJson
from corral.terminal import UserError, err, plain, print_json
from corral.wording import count


class Scheduler(StrEnum):
    VOLCANO = "volcano"


def import_(
    scheduler: Annotated[
        Scheduler,
        typer.Argument(metavar="volcano", case_sensitive=False, help="Whose objects they are."),
    ],
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="Queues and the scheduler's ConfigMap, as kubectl prints them with -o yaml or "
            "-o json. '-', or none, is standard input.",
        ),
    ] = None,
    total: Annotated[
        str,
        typer.Option(
            metavar="RESOURCES",
            show_default=False,
            help="The cluster's size, such as cpu=512,memory=2Ti. Weights become shares of it.",
        ),
    ] = "",
    as_json: AsJson = False,
) -> None:
    """Turn Volcano's queues and Ascend settings into the ConfigMap yunikorn-configs.

    It is printed for 'kubectl apply'. What has no equivalent is listed on standard error.
    """
    from corral.volcano.convert import as_yaml, convert
    from corral.volcano.source import read_files

    if not files and (sys.stdin is None or sys.stdin.isatty()):
        raise UserError(
            "name a file, or pipe in 'kubectl get queues.scheduling.volcano.sh -o yaml'"
        )
    amounts = _read_total(total)
    source = read_files(files or ["-"])
    config_map = convert(source, amounts)
    if as_json:
        print_json({"config_map": config_map, "notes": [each._asdict() for each in source.notes]})
        return
    sys.stdout.write(as_yaml(config_map))
    sys.stdout.flush()
    read = f"Read {count(len(source.queues), 'queue')} of {scheduler.title()}"
    err.out(f"{read}. Not carried over as it was:" if source.notes else f"{read}.", style="bold")
    for note in source.notes:
        err.out(plain(f"  {note.object}: {note.field}: {note.note}"))


def _read_total(text: str) -> dict[str, int]:
    from corral_k8s.contract import amounts_of

    pairs = [each.partition("=") for each in text.split(",") if each.strip()]
    try:
        if not all(name.strip() and sign for name, sign, _ in pairs):
            raise ValueError("write it as cpu=512,memory=2Ti")
        quantities = {name.strip(): value.strip() for name, _, value in pairs}
        return amounts_of(
            {"cpu" if k.lower() in ("cpu", "vcore") else k: v for k, v in quantities.items()}
        )
    except ValueError as error:
        raise UserError(f"--total: {plain(str(error))}") from None
