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
            help="Processes on this host, the same on every host.",
            show_default="one per chip",
        ),
    ] = None,
    plugin: Plugin = None,
    options: Options = None,
    nnodes: Annotated[
        int, typer.Option(metavar="N", help="Hosts in the job. Run the command on each.")
    ] = 1,
    node_rank: Annotated[
        int | None, typer.Option(metavar="N", help="This host's number, from 0.")
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="HOST", help="Node 0's address.", show_default="MASTER_ADDR"),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The coordinator's port.",
            show_default="a free one; across hosts, XLA_COORDINATOR_PORT or 8547",
        ),
    ] = None,
    job_id: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Refuse ranks that have another job id.",
            show_default="random; across hosts, XLAPLUG_JOB_ID or one made from MASTER_PORT",
        ),
    ] = None,
    grace: Annotated[
        float,
        typer.Option(
            metavar="SECONDS",
            min=0,
            help="The time between SIGTERM and SIGKILL. Raise it to allow for a checkpoint.",
        ),
    ] = DEFAULT_GRACE,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Show each rank's device, variables and create options, and start nothing.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Run a command once for each chip, as the ranks of one job.

    --plugin and -o apply to every rank. When a rank fails, the others are stopped, and its exit
    status is returned.

    \b
    xlaplug launch -- python train.py
    xlaplug launch --nnodes 2 --node-rank 0 --address host0 -- python train.py
    """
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
