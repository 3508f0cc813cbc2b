"""The subcommands. Each imports what is heavy itself, so that --help is quick."""

from collections.abc import Callable
from typing import Annotated

import typer

from corral.access import with_credentials
from corral.admission import admission
from corral.ask import apps, nodes, queues, why
from corral.brakes import brake, brakes, release
from corral.demo import demo
from corral.flow import flow
from corral.importing import import_
from corral.k8s import k8s
from corral.preview import preview
from corral.prices import market, quote
from corral.replay import replay
from corral.serve import serve
from corral.simulate import simulate
from corral.usage import usage
from corral.validate import validate

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # The boxed help is slower, and shows flags as if they took a value.
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="New here? Start with 'corral demo'.",
)


def _add(command: Callable[..., None], *examples: str) -> None:
    name = command.__name__.rstrip("_")
    lines = "\n".join(f"  corral {name} {example}".rstrip() for example in examples)
    epilog = f"\b\nExamples:\n{lines}"  # The backspace tells typer not to rewrap the paragraph.
    summary = (command.__doc__ or "").partition("\n")[0]  # By default it would be cut short.
    app.command(name, short_help=summary, epilog=epilog)(with_credentials(command))


_add(demo, "", "--duration 0 --seed 7", "--duration 10 --json")
_add(serve, "--config queues.yaml", "--listen 127.0.0.1:0")
_add(k8s, "--kubeconfig ~/.kube/config", "--core scheduler:9090 --namespace yunikorn")
_add(admission, "--kubeconfig ~/.kube/config", "--scheduler-name yunikorn --issue corral")
_add(
    simulate,
    "--nodes examples/nodes.csv --jobs examples/jobs.csv",
    "--nodes 100 --jobs log.swf.gz --json",
    "--nodes nodes.csv --jobs sacct.txt --config now.yaml --config new.yaml --report both.html",
)
_add(validate, "queues.yaml", "configmap.yaml --json")
_add(import_, "volcano queues.yaml scheduler.yaml > corral.yaml", "volcano --total cpu=512 --json")
_add(queues, "", "--core scheduler:9090 --partition default --json")
_add(apps, "--queue root.research", "--state completed --json")
_add(nodes, "", "--core scheduler:9090 --json")
_add(why, "train-42", "train-42-worker --json", "train-42-worker-0 -n research")
_add(preview, "queues.yaml", "--drain rack=r7", "--drain gpu-17,gpu-18 --json")
_add(
    quote,
    "--members 8 --resources vcore=4,memory=8Gi --uniform rack",
    "train-42 --protect nightly-etl --json",
)
_add(usage, "--by user", "--from 2026-11 --to 2026-12 --by queue,model --csv", "--from 7d --json")
_add(brake, "evictions --note 'incident 42'", "rate 60", "queue root.research", "app train-42")
_add(release, "evictions", "queue root.research", "app train-42")
_add(brakes, "", "--core scheduler:9090 --json")
_add(market, "", "--partition default --json")
_add(flow, "", "--dimacs > round.min")
_add(
    replay,
    "corral.rec",
    "corral.rec --why train-42 --at +10m",
    "corral.rec --config new-queues.yaml",
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("corral", version("corral-scheduler"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """A scheduler for shared batch and AI clusters that speaks YuniKorn's protocol."""
