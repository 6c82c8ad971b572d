"""The `xlaplug` command itself, without its subcommands."""

from typing import Annotated

import typer

import xlaplug
from xlaplug_cli.parameters import Commands

_HELP = """Find, configure, load and diagnose PJRT accelerator plugins.

If a job does not see its GPU or TPU, start with `xlaplug doctor`.

The exit status is 0 when all is well, 1 when a fault was found or the work failed, and 2 for wrong
usage. XLAPLUG_DEBUG=1 logs each decision, and NO_COLOR=1 turns colour off.
"""


def new_app() -> typer.Typer:
    app = typer.Typer(
        help=_HELP,
        cls=Commands,
        no_args_is_help=True,
        # Rich's help format shows a switch as if it took a value.
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    return app


def _print_version(context: typer.Context, wanted: bool) -> None:
    # Shell completion also parses the flags, and would take the version for a suggestion.
    if wanted and not context.resilient_parsing:
        print(f"xlaplug {xlaplug.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass
