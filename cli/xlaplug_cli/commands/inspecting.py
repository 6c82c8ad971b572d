from typing import Annotated

import typer

from xlaplug._discovery.request import Request
from xlaplug._doctor.examine import diagnose
from xlaplug._doctor.report import Diagnosis
from xlaplug_cli.arguments import PLUGIN_HELP, Json, Options, PluginArgument, Timeout, Verbose
from xlaplug_cli.fixing import fix_with_dialogue
from xlaplug_cli.listing import print_plugins
from xlaplug_cli.output import finish, print_json, running_plugin_code
from xlaplug_cli.progress import showing_progress
from xlaplug_cli.views.doctor import show_diagnosis
from xlaplug_cli.views.doctor_markdown import show_markdown
from xlaplug_cli.views.info import show_info


def list_command(as_json: Json = False) -> None:
    """Show every plugin, and which is the default. Loads no library.

    Each has its origin, library and chips, and the plugins that it shadows.
    """
    print_plugins(as_json)


def info(
    plugin: PluginArgument = None,
    options: Options = None,
    timeout: Timeout = 120,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show a plugin's version, extensions, options and devices.

    It also shows the plugin's attributes and memories, and where each option's value came from.
    """
    request = Request(plugin, options or (), timeout, verbose)
    with running_plugin_code(as_json):
        outcome = request.run("xlaplug._commands.info:describe")
    finish(outcome, show_info, as_json)


def doctor(
    plugin: Annotated[
        str | None,
        typer.Argument(
            metavar="PLUGIN",
            help=f"{PLUGIN_HELP} It is examined even if it has no chips.",
            show_default="all",
        ),
    ] = None,
    options: Options = None,
    python: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Examine another environment, given by its folder or its interpreter (Python "
            "3.7 or later). xlaplug need not be installed there.",
        ),
    ] = None,
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Run on every rank, to compare them.")
    ] = False,
    fix: Annotated[
        bool, typer.Option("--fix", help="Run the package commands, after showing them and asking.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="With --fix, do not ask.")] = False,
    timeout: Timeout = 120,
    as_json: Json = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print a bug report in Markdown.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    """Find why an accelerator does not work, and say what to do.

    Without PLUGIN, -o applies to the default plugin.

    \b
    xlaplug doctor cuda
    xlaplug doctor --python ~/broken/venv --fix
    """
    if as_json and markdown:
        raise typer.BadParameter("Give --json or --markdown, not both.")
    if yes and not fix:
        raise typer.BadParameter("--yes answers the question of --fix. Give both, or neither.")
    if fix and distributed:
        raise typer.BadParameter(
            "With --distributed, several ranks would change one environment at once. Run --fix "
            "alone, once for each environment."
        )
    request = Request(plugin, options or (), timeout, verbose)

    def examine() -> Diagnosis:
        # The wait for the other ranks is reported only once, before it starts.
        with showing_progress(as_json, at_once=distributed) as on_step:
            return diagnose(request, python=python, distributed=distributed, on_step=on_step)

    with running_plugin_code(as_json):
        diagnosis = fix_with_dialogue(examine, yes) if fix else examine()
    if as_json:
        print_json(diagnosis.as_document())
    elif markdown:
        show_markdown(diagnosis)
    else:
        show_diagnosis(diagnosis)
    has_failed = any(x.outcome == "failed" for x in diagnosis.fixes or ())
    raise typer.Exit(0 if diagnosis.healthy and not has_failed else 1)
