import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from xlaplug._base.numbers import parse_size
from xlaplug._commands.trace import recording, session
from xlaplug._commands.trace.output import DEFAULT_NAME
from xlaplug_cli.arguments import Json, as_usage_error
from xlaplug_cli.output import print_json, reporting_errors
from xlaplug_cli.views.trace import show_trace


def trace(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="The program to run.")
    ] = None,
    output: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="Write the trace here. An existing file is replaced, unless no call was made.",
        ),
    ] = DEFAULT_NAME,
    validate: Annotated[
        bool, typer.Option("--validate", help="Also check its use of handles and structs.")
    ] = False,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also merge the events of the plugin's own profiler.")
    ] = False,
    limit: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            max=10**9,
            help="Calls to keep for each process: a quarter from the start, and the rest from "
            "the end. Half as many executions are kept. Each takes 32 bytes of memory and of "
            "TMPDIR. The summary counts them all.",
        ),
    ] = session.DEFAULT_LIMIT,
    record: Annotated[
        str | None,
        typer.Option(metavar="FOLDER", help="Also keep programs and data, for `xlaplug diff`."),
    ] = None,
    record_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="The most that all processes together may record, as in 500MB or 4GiB. Each "
            "adds a log of 4 KiB beyond it.",
            show_default=recording.DEFAULT_SIZE,
        ),
    ] = None,
    record_calls: Annotated[
        str | None,
        typer.Option(
            metavar="RANGE",
            help="Record only these runs of programs, as in 7, 100-120, 100- or -20. Both ends "
            "are included, and each process counts from 1.",
        ),
    ] = None,
    skip_debug_callbacks: Annotated[
        bool,
        typer.Option(
            "--skip-debug-callbacks",
            help="Leave jax.debug.callback out of JAX's CPU programs, to record them.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Record a program's PJRT calls and its time on each device.

    It exits with the command's status. With --json, the command's own output goes to standard
    error.

    \b
    xlaplug trace --validate -- python train.py
    """
    if not command:
        raise typer.BadParameter("Give a command, as in: xlaplug trace -- python train.py")
    request = None
    if record:
        with as_usage_error():
            size = parse_size(
                "--record-size", recording.DEFAULT_SIZE if record_size is None else record_size
            )
            calls = recording.parse_calls("1-" if record_calls is None else record_calls)
        request = recording.Request(record, size, calls, skip_debug_callbacks)
    elif (record, record_size, record_calls) != (None, None, None) or skip_debug_callbacks:
        raise typer.BadParameter("Name the recording's folder, as in: --record FOLDER")
    with reporting_errors(as_json):
        summary = session.trace(
            command,
            output,
            validate=validate,
            limit=limit,
            stdout=2 if as_json else 1,
            record=request,
            profile=profile,
        )
    if as_json:
        print_json(summary)
    else:
        # Standard output belongs to the traced command.
        with redirect_stdout(sys.stderr):
            show_trace(summary)
    raise typer.Exit(summary["exit_status"])
