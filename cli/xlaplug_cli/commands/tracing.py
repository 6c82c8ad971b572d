import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from xlaplug._commands.trace import session
from xlaplug_cli.arguments import Json
from xlaplug_cli.output import print_json, reporting_errors
from xlaplug_cli.views.trace import show_trace


def trace(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="COMMAND", help="The program to run.")
    ] = None,
    output: Annotated[
        str, typer.Option(metavar="FILE", help="Write the trace here.")
    ] = "xlaplug-trace.json",
    validate: Annotated[
        bool, typer.Option("--validate", help="Also check its use of handles and structs.")
    ] = False,
    limit: Annotated[
        int,
        typer.Option(metavar="N", min=1, max=10**9, help="Calls to keep for each process."),
    ] = session.DEFAULT_LIMIT,
    as_json: Json = False,
) -> None:
    """Record every PJRT call that a program makes."""
    if not command:
        raise typer.BadParameter("Give a command, as in: xlaplug trace -- python train.py")
    with reporting_errors(as_json):
        summary = session.trace(
            command, output, validate=validate, limit=limit, stdout=2 if as_json else 1
        )
    if as_json:
        print_json(summary)
    else:
        # Standard output belongs to the traced command.
        with redirect_stdout(sys.stderr):
            show_trace(summary)
    raise typer.Exit(summary["exit_status"])
