import signal
import sys
from contextlib import ExitStack
from dataclasses import asdict
from typing import Annotated

import typer

from xlaplug._commands.launch.job import DEFAULT_GRACE, run_job
from xlaplug._commands.launch.plan import Shape, planned
from xlaplug._discovery.selection import select
from xlaplug._options.assignments import parse_assignments
from xlaplug_cli.arguments import Json, Options, Plugin, as_usage_error
from xlaplug_cli.output import print_json, reporting_errors, running_plugin_code
from xlaplug_cli.views.launch import show_plan


def launch(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="What each rank runs.")
    ] = None,
    nprocs: Annotated[
        int | None,
        typer.Option(
            "--nprocs",
            "-n",
            metavar="N",
            help="Processes on this host.",
            show_default="one per chip",
        ),
    ] = None,
    plugin: Plugin = None,
    options: Options = None,
    nnodes: Annotated[int, typer.Option(metavar="N", help="Hosts in the job.")] = 1,
    node_rank: Annotated[
        int | None, typer.Option(metavar="N", help="This host's number, from 0.")
    ] = None,
    address: Annotated[str | None, typer.Option(metavar="HOST", help="Node 0's address.")] = None,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The coordinator's port.",
            show_default="a free one; 8547 across hosts",
        ),
    ] = None,
    job_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Refuse ranks that have another job id.")
    ] = None,
    grace: Annotated[
        float, typer.Option(metavar="SECONDS", min=0, help="How long a rank may take to stop.")
    ] = DEFAULT_GRACE,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what each rank would get.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a command once for each chip, as the ranks of one job."""
    if not (command or dry_run):
        raise typer.BadParameter("Give a command, as in: xlaplug launch -- python train.py")
    with as_usage_error():
        shape = Shape(nprocs, nnodes, node_rank, address, port, job_id)
    with ExitStack() as reservations:
        with running_plugin_code(as_json):
            assignments = parse_assignments(options or ())
            plan = reservations.enter_context(planned(select(plugin), shape, assignments))
        if dry_run:
            return print_json(asdict(plan)) if as_json else show_plan(plan, command or ())
        with reporting_errors(as_json):
            outcome, _ = run_job(plan, command or (), grace, stdout=2 if as_json else 1)
    if as_json:
        print_json(asdict(outcome))
    elif outcome.message and (outcome.stopped_by != signal.SIGPIPE or outcome.killed_ranks):
        print(f"error: {outcome.message}", file=sys.stderr)
    raise typer.Exit(outcome.exit_status)
