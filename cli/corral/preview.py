"""`corral preview`: what a config, or the loss of some nodes, would do to a running core."""

from pathlib import Path
from typing import Annotated

import typer

from corral.options import (
    DEFAULT_ADDRESS,
    AsJson,
    CoreAddress,
    Partition,
    ResourceManagerId,
    file_argument,
    require_unicode,
)
from corral.terminal import UserError, print_json


def preview(
    file: Annotated[
        Path | None, file_argument("A queues.yaml, or a ConfigMap that holds one.", "[FILE]")
    ] = None,
    drain: Annotated[
        str,
        typer.Option(
            metavar="SELECTOR",
            show_default=False,
            help="Take these nodes away: their ids, or labels as in rack=r1,zone!=b.",
        ),
    ] = "",
    core: CoreAddress = DEFAULT_ADDRESS,
    partition: Partition = "",
    rm: ResourceManagerId = "",
    as_json: AsJson = False,
) -> None:
    """Show who would start and who would be evicted under a new config, or with fewer nodes.

    It changes nothing.
    """
    from corral.client import ask_core, to_json
    from corral.preview_views import print_preview
    from corral_core.server.config_file import read_replacement
    from corral_proto import whatif

    require_unicode(drain)
    if not (file or drain.strip()):
        raise UserError("name a queues.yaml, or give --drain with some nodes")
    config = read_replacement(file) if file else None
    request = whatif.PreviewRequest(config=config.text if config else "", drain=drain)
    response = ask_core(core, lambda client: client.preview(request), rm, partition)
    if config:  # The core's are the same, but lack the file's name.
        response.warnings[: len(config.warnings)] = config.warnings
    if as_json:
        print_json(to_json(response))
    else:
        print_preview(response)
