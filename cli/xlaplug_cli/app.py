"""The commands and their arguments."""

import signal
import sys
from contextlib import ExitStack
from dataclasses import asdict
from typing import Annotated

import typer

import xlaplug
from xlaplug.doctor.examine import diagnose
from xlaplug.launch.job import DEFAULT_GRACE, run_job
from xlaplug.launch.plan import Shape, planned
from xlaplug.options.assignments import parse_assignments
from xlaplug.plugins.selection import select
from xlaplug.tools.request import Request
from xlaplug_cli.listing import print_plugins
from xlaplug_cli.output import fail, print_json, working
from xlaplug_cli.progress import showing_progress
from xlaplug_cli.views.doctor import show_diagnosis
from xlaplug_cli.views.doctor_markdown import show_markdown
from xlaplug_cli.views.info import show_info
from xlaplug_cli.views.launch import show_plan
from xlaplug_cli.views.results import show_results

app = typer.Typer(
    help="Find, configure, load and diagnose PJRT accelerator plugins.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _check_assignments(assignments: list[str] | None) -> list[str] | None:
    try:
        parse_assignments(assignments or ())
    except xlaplug.Error as error:
        raise typer.BadParameter(str(error)) from None
    return assignments


def _check_seconds(seconds: float | None) -> float | None:
    if seconds is not None and not 0 < seconds <= 1e6:
        raise typer.BadParameter("Give a number of seconds above 0, up to a million.")
    return seconds


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"xlaplug {xlaplug.__version__}")
        raise typer.Exit


_PLUGIN = "A plugin's name, or the path of its library."
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show the plugin's own output.")]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option",
        "-o",
        metavar="NAME=VALUE",
        callback=_check_assignments,
        help="Set a create option. NAME:TYPE=VALUE sends one that xlaplug does not know.",
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(metavar="SECONDS", callback=_check_seconds, help="Stop a plugin after this long."),
]


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command("list")
def list_command(as_json: Json = False) -> None:
    """Show every plugin, and which is the default. Loads no library."""
    print_plugins(as_json)


@app.command()
def info(
    plugin: Annotated[str | None, typer.Argument(help=_PLUGIN, show_default="the default")] = None,
    options: Options = None,
    timeout: Timeout = 120,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show a plugin's version, attributes, extensions, options and devices."""
    with working(as_json):
        outcome = Request(plugin, options or (), timeout, verbose).run(
            "xlaplug.tools.info:describe"
        )
    if not as_json:
        show_info(outcome.report)
    if outcome.error:
        fail(outcome.error, outcome.report if as_json else None)
    if as_json:
        print_json(outcome.report)


@app.command()
def doctor(
    plugin: Annotated[str | None, typer.Argument(help=_PLUGIN, show_default="all")] = None,
    options: Options = None,
    python: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Examine this interpreter's environment instead."),
    ] = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Run on every rank, to compare them.")
    ] = False,
    timeout: Timeout = 120,
    as_json: Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print a bug report.")] = False,
    verbose: Verbose = False,
) -> None:
    """Find why an accelerator does not work, and say what to do."""
    if as_json and markdown:
        raise typer.BadParameter("Give --json or --markdown, not both.")
    request = Request(plugin, options or (), timeout, verbose)
    with working(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        diagnosis = diagnose(request, python=python, distributed=distributed, on_step=on_step)
    if as_json:
        print_json(diagnosis.as_document())
    elif markdown:
        show_markdown(diagnosis)
    else:
        show_diagnosis(diagnosis)
    raise typer.Exit(0 if diagnosis.healthy else 1)


@app.command()
def run(
    program: Annotated[str, typer.Argument(help="A file of StableHLO text or bytecode.")],
    inputs: Annotated[list[str] | None, typer.Argument(help="An .npy file per parameter.")] = None,
    plugin: Annotated[str | None, typer.Option("--plugin", metavar="PLUGIN", help=_PLUGIN)] = None,
    options: Options = None,
    output: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Save the results: a folder, or an .npy file's name."),
    ] = None,
    timeout: Timeout = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Compile a StableHLO program and run it on .npy files."""
    with working(as_json):
        results = (
            Request(plugin, options or (), timeout, verbose)
            .run(
                "xlaplug.tools.run:run_files",
                program=program,
                inputs=inputs or [],
                output=output,
                as_json=as_json,
            )
            .checked()
        )
    if as_json:
        print_json(results)
    else:
        show_results(results["outputs"])


@app.command(context_settings={"allow_interspersed_args": False})
def launch(
    command: Annotated[list[str] | None, typer.Argument(help="What each rank runs.")] = None,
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
    plugin: Annotated[str | None, typer.Option("--plugin", metavar="PLUGIN", help=_PLUGIN)] = None,
    options: Options = None,
    nnodes: Annotated[int, typer.Option(metavar="N", help="Hosts in the job.")] = 1,
    node_rank: Annotated[
        int | None, typer.Option(metavar="N", help="This host's number, from 0.")
    ] = None,
    address: Annotated[str | None, typer.Option(metavar="HOST", help="Where node 0 is.")] = None,
    port: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            help="The coordinator's port.",
            show_default="a free one; 8547 across hosts",
        ),
    ] = None,
    job_id: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Keeps other jobs' ranks out.")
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
    try:
        shape = Shape(nprocs, nnodes, node_rank, address, port, job_id)
    except xlaplug.Error as error:
        raise typer.BadParameter(str(error)) from None
    with ExitStack() as reservations:
        with working(as_json):
            assignments = parse_assignments(options or ())
            plan = reservations.enter_context(planned(select(plugin), shape, assignments))
        if dry_run:
            return print_json(asdict(plan)) if as_json else show_plan(plan, command or ())
        try:
            outcome = run_job(plan, command or (), grace, stdout=2 if as_json else 1)
        except xlaplug.Error as error:
            fail(error, {} if as_json else None)
    if as_json:
        print_json(asdict(outcome))
    elif outcome.message and outcome.stopped_by != signal.SIGPIPE:
        print(f"error: {outcome.message}", file=sys.stderr)
    raise typer.Exit(outcome.exit_status)
