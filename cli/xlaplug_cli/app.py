"""The list of commands."""

from typing import Annotated

import typer

import xlaplug
from xlaplug_cli.commands import (
    authoring,
    checking,
    comparing,
    inspecting,
    launching,
    programs,
    tracing,
)

app = typer.Typer(
    help="Find, configure, load and diagnose PJRT accelerator plugins.",
    add_completion=False,
    no_args_is_help=True,
    # Rich's help format shows a switch as if it took a value.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"xlaplug {xlaplug.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


_TAKES_A_COMMAND = {"allow_interspersed_args": False}

app.command("list")(inspecting.list_command)
app.command()(inspecting.info)
app.command()(inspecting.doctor)
app.command()(programs.run)
app.command("compile")(programs.compile_command)
app.command(context_settings=_TAKES_A_COMMAND)(launching.launch)
app.command(context_settings=_TAKES_A_COMMAND)(tracing.trace)
app.command()(comparing.diff)
app.command()(authoring.new)
app.command()(checking.check)
