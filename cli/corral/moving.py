"""The flags of `corral k8s` for trying it beside another scheduler."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

import typer

from corral.terminal import UserError, plain, print_json

if TYPE_CHECKING:
    from corral_k8s.dry_run.report import Report
    from corral_k8s.scope import Scope

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Write nothing, and at the end report what it would do.")
]
DryRunDuration = Annotated[
    int | None,
    typer.Option(
        "--duration", metavar="SECONDS", min=1, max=10**9, help="End the dry run after this long."
    ),
]
DryRunJson = Annotated[bool, typer.Option("--json", help="Print the dry run's report as JSON.")]
OnlyNamespaces = Annotated[
    list[str] | None,
    typer.Option(
        "--only-namespace", metavar="NS", help="Schedule only this namespace's pods. Repeatable."
    ),
]
OnlyNodes = Annotated[
    list[str] | None,
    typer.Option(
        "--only-nodes", metavar="SELECTOR", help="Use only the nodes with these labels, as pool=a."
    ),
]


def check_dry_run(dry_run: bool, needs_it: dict[str, object], barred: dict[str, object]) -> None:
    for flag, given in (barred if dry_run else needs_it).items():
        if given and dry_run:
            raise UserError(f"{flag} writes to the cluster or a core, so not with --dry-run")
        if given:
            raise UserError(f"{flag} needs --dry-run")


def scope_of(namespaces: list[str], selectors: list[str]) -> "Scope":
    from corral_k8s.scope import Scope, read_selector

    if len(selectors) > 1:
        raise UserError("give --only-nodes once; for several values, write 'pool in (a,b)'")
    try:
        return Scope(frozenset(namespaces), read_selector(selectors[0]) if selectors else ())
    except ValueError as error:
        raise UserError(f"--only-nodes: {plain(str(error))}") from None


async def for_at_most(duration_s: int | None, work: Awaitable[None]) -> None:
    import asyncio

    try:
        async with asyncio.timeout(duration_s) as limit:
            await work
    except TimeoutError:
        if not limit.expired():
            raise


def print_report(report: "Report", as_json: bool) -> None:
    from corral.dry_run_views import show_report

    if not report.began:
        raise UserError("the dry run ended before it had read the cluster: see the log above")
    if as_json:
        print_json(report.as_json())
    else:
        show_report(report)
