"""`corral validate`: checks a config as the core would read it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from corral.options import AsJson, file_argument
from corral.terminal import err, out, plain, print_json
from corral.wording import count, some

if TYPE_CHECKING:
    from corral_core.config.model import PartitionConfig, QueueConfig


def validate(
    file: Annotated[Path, file_argument("A queues.yaml, or a ConfigMap that holds one.")],
    as_json: AsJson = False,
) -> None:
    """Check a queues.yaml, and give the line and cause of each fault.

    Exits 1 if the core would refuse it. Warnings do not change the exit code.
    """
    from corral_core.config import ConfigError
    from corral_core.server.config_file import read_config

    try:
        config = read_config(file)
    except ConfigError as error:
        if not as_json:
            raise
        errors = [{"file": p.source, "line": p.line, "cause": p.cause} for p in error.problems]
        print_json({"valid": False, "errors": errors, "warnings": [], "partitions": []})
        raise typer.Exit(1) from None
    if as_json:
        partitions = [_partition_json(partition) for partition in config.partitions]
        warnings = config.warnings
        print_json({"valid": True, "errors": [], "warnings": warnings, "partitions": partitions})
        return
    for warning in config.warnings:
        err.out(f"warning: {plain(warning)}", style="yellow")
    caveat = f", with {count(len(config.warnings), 'warning')}" if config.warnings else ""
    out.out(f"{plain(str(file))} is valid{caveat}", style="bold")
    for partition in config.partitions:
        rules = some(rule.name for rule in partition.rules) or "none"
        out.out(
            f"  partition {plain(partition.name)}: "
            f"{count(sum(1 for _ in _paths(partition.root)), 'queue')}, "
            f"{partition.node_policy} node order, placement rules: {rules}"
        )


def _partition_json(partition: "PartitionConfig") -> dict[str, object]:
    return {
        "name": partition.name,
        "queues": list(_paths(partition.root)),
        "node_policy": partition.node_policy,
        "placement_rules": [rule.name for rule in partition.rules],
    }


def _paths(queue: "QueueConfig", above: str = "") -> Iterator[str]:
    yield above + queue.name
    for child in queue.children:
        yield from _paths(child, f"{above}{queue.name}.")
