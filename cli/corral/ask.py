"""The commands that ask a running core: queues, apps, nodes and why."""

import gc
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from corral.options import (
    DEFAULT_ADDRESS,
    AsJson,
    CoreAddress,
    Partition,
    ResourceManagerId,
    file_option,
    require_unicode,
)
from corral.terminal import UserError, err, plain, print_json, run
from corral.wording import some

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from corral.client import Client
    from corral_proto import query

Item = TypeVar("Item", bound="Message")


def queues(
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Show the queue tree, with use against guarantee and maximum."""
    from corral.listings import print_queues

    found, cause = _fetch(core, rm, partition, lambda client: client.queues())
    _report("queues", found, print_queues, as_json, f"No queues. {cause}")


def apps(
    core: CoreAddress = DEFAULT_ADDRESS,
    queue: Annotated[
        str,
        typer.Option(metavar="PATH", show_default=False, help="Only this queue and those below."),
    ] = "",
    state: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            show_default="unfinished",
            help="Only this state, such as accepted, running, completed or rejected.",
        ),
    ] = "",
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """List applications, and what each is waiting for."""
    from corral.listings import print_applications

    require_unicode(queue, state)
    if queue and queue.lower().partition(".")[0] != "root":  # As `brake` and `quote` take it.
        queue = f"root.{queue}"
    found, cause = _fetch(
        core, rm, partition, lambda client: client.applications(queue, state), queue
    )
    if not state:
        cause = cause or "For finished ones, add --state completed."
    where = f" in {plain(queue)}" if queue else ""
    nothing = f"No {plain(state.lower()) or 'unfinished'} applications{where}. {cause}"
    _report("applications", found, print_applications, as_json, nothing)


def nodes(
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """List nodes, with use against capacity."""
    from corral.listings import print_nodes

    found, cause = _fetch(core, rm, partition, lambda client: client.nodes())
    cause = cause or "The resource manager has not added any."
    _report("nodes", found, print_nodes, as_json, f"No nodes. {cause}")


def why(
    invocation: typer.Context,
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME", help="An application's id, a pod, or the key of an ask or allocation."
        ),
    ],
    no_remedies: Annotated[
        bool, typer.Option("--no-remedies", help="Give only the reason, which is quicker.")
    ] = False,
    namespace: Annotated[
        str | None,
        typer.Option(
            "--namespace", "-n", metavar="NS", help="Ask Kubernetes about a pod in this namespace."
        ),
    ] = None,
    kubeconfig: Annotated[
        Path | None,
        file_option(
            help="Ask Kubernetes about a pod, with these credentials and not kubectl's usual ones."
        ),
    ] = None,
    context: Annotated[
        str, typer.Option(metavar="NAME", show_default=False, help="The kubeconfig's context.")
    ] = "",
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Explain why an application is waiting, and which small changes would start it."""
    from corral.explanation import print_explanations

    async def ask(client: "Client") -> list["query.Explanation"]:
        found = await client.why(name)
        if no_remedies or not any(each.waiting and each.application.waiting for each in found):
            return found
        for each in found:
            each.remedies_note = "the core did not answer when asked for them"
        return await client.remedies(name) or found

    require_unicode(name)
    if namespace is not None or kubeconfig or context:
        from corral.ask_cluster import ask_cluster

        source = invocation.get_parameter_source("core")
        if (source and source.name == "COMMANDLINE") or partition or rm:
            raise UserError("--core, --rm and --partition are for asking a core, not Kubernetes")
        pod, found = run(ask_cluster(name, namespace, kubeconfig, context, not no_remedies))
        _report("explanations", found, partial(print_explanations, pod=pod), as_json)
        return
    found, cause = _fetch(core, rm, partition, ask)
    if not found:
        cause = cause or f"'corral apps --core {core}' lists the applications."
        raise UserError(f"no application, ask or allocation is named '{plain(name)}'\n{cause}")
    _report("explanations", found, print_explanations, as_json)


def _fetch(
    core: str,
    rm: str,
    partition: str,
    ask: Callable[["Client"], Awaitable[list[Item]]],
    queue: str = "",
) -> tuple[list[Item], str]:
    """The answer and, if it is empty because a filter names nothing, a sentence saying so."""
    from corral.client import ask_core

    async def fetch(client: "Client") -> tuple[list[Item], str]:
        found = await ask(client)
        return found, "" if found else await _unmatched_filter(client, queue)

    return ask_core(core, fetch, rm, partition)


async def _unmatched_filter(client: "Client", queue: str) -> str:
    known = await client.unfiltered().queues()
    if not known:
        return f"No resource manager has registered with the core at {client.address}."
    filters = (
        ("resource manager", "rm_id", client.rm),
        ("partition", "partition", client.partition),
        ("queue", "path", queue),
    )
    for noun, field, wanted in filters:
        if wanted:
            names = dict.fromkeys(getattr(item, field) for item in known)
            fold = str if field == "rm_id" else str.lower  # As the core compares them.
            known = [item for item in known if fold(getattr(item, field)) == fold(wanted)]
            if not known:
                return f"There is no {noun} '{plain(wanted)}', only {some(names)}."
    return ""


def _report(
    key: str,
    items: Sequence[Item],
    show: Callable[[Sequence[Item]], None],
    as_json: bool,
    nothing: str = "",
) -> None:
    from corral.client import to_json

    gc.disable()  # It would walk a long list again and again, and the process is about to end.
    if not items:
        err.out(nothing.rstrip())
    if as_json:
        print_json({key: [to_json(item) for item in items]})
    elif items:
        show(items)
