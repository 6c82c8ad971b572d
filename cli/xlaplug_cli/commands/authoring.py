from typing import Annotated

import typer

import xlaplug
from xlaplug.tools.request import Request
from xlaplug_cli.arguments import PLUGIN_HELP, Json, Options, Timeout, Verbose
from xlaplug_cli.output import print_json, working
from xlaplug_cli.progress import showing_progress
from xlaplug_cli.views.conformance import show_report, show_rules


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The plugin's name, and its folder's.")
    ],
    library: Annotated[
        str | None, typer.Option(metavar="PATH", help="Wrap this PJRT library.")
    ] = None,
    native: Annotated[
        bool, typer.Option("--native", help="Start a library in C++; the default.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a plugin's package, with its tests, into a new folder."""
    from xlaplug.scaffold.writing import write_package

    if native and library is not None:
        raise typer.BadParameter("Give --library or --native, not both.")
    with working(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        made = write_package(name, library, on_step)
    if as_json:
        print_json(made)
    else:
        print(f"Wrote {len(made['files'])} files into {made['folder']}. Next:")
        print(*(f"  {command}" for command in made["next"]), sep="\n")


def check(
    plugin: Annotated[
        str | None,
        typer.Argument(metavar="PLUGIN", help=PLUGIN_HELP, show_default="as `xlaplug list` shows"),
    ] = None,
    options: Options = None,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            "--rule", "--group", metavar="NAME", help="Only this rule, or group of rules."
        ),
    ] = None,
    known: Annotated[
        str | None, typer.Option(metavar="FILE", help="Rules that may fail, one on each line.")
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Fail only what is worse than in this report."),
    ] = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    only_list: Annotated[
        bool, typer.Option("--list", help="Show the rules, and run none.")
    ] = False,
    timeout: Timeout = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Test a plugin against the contract of the PJRT C API."""
    # Here, since the rules import NumPy, which no other command's own process needs.
    from xlaplug.conformance import registry, reports, runner

    try:
        chosen = registry.select_rules(rules or ())
    except xlaplug.Error as error:
        raise typer.BadParameter(str(error)) from None
    if only_list:
        listed = [{"rule": rule.name, "statement": rule.statement} for rule in chosen]
        return print_json({"rules": listed}) if as_json else show_rules(listed)
    with working(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        excused = reports.read_known(known) if known else {}
        earlier = reports.read_earlier(compare) if compare else None
        request = Request(plugin, options or (), timeout, verbose)
        report = reports.judge(runner.run_suite(request, chosen, excused, on_step), earlier)
        if junit:
            reports.write_junit(report, junit)
    if as_json:
        print_json(report)
    else:
        show_report(report)
    raise typer.Exit(0 if report["passed"] else 1)
