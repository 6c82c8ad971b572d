from typing import Annotated

import typer

from xlaplug._base.files import check_descriptor, check_not_an_input, checked_path
from xlaplug._discovery.request import Request
from xlaplug_cli.arguments import Json, Options, PluginArgument, Timeout, Verbose, as_usage_error
from xlaplug_cli.output import (
    print_json,
    reporting_errors,
    reporting_errors_and_warnings,
    running_plugin_code,
)
from xlaplug_cli.progress import showing_progress
from xlaplug_cli.views.conformance import show_report, show_rules


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Names the plugin and its folder.")],
    library: Annotated[
        str | None, typer.Option(metavar="PATH", help="Wrap this PJRT library.")
    ] = None,
    native: Annotated[
        bool, typer.Option("--native", help="Start a library in C++; the default.")
    ] = False,
    python: Annotated[bool, typer.Option("--python", help="Start a backend in Python.")] = False,
    as_json: Json = False,
) -> None:
    """Write a plugin's package, with its tests, into a new folder."""
    from xlaplug._commands.new.writing import write_package

    if native + python + (library is not None) > 1:
        raise typer.BadParameter("Give only one of --python, --native and --library.")
    with running_plugin_code(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        package = write_package(name, library, on_step, python=python)
    if as_json:
        print_json(package)
    else:
        print(f"Wrote {len(package['files'])} files into {package['folder']}. Next:")
        print(*(f"  {command}" for command in package["next"]), sep="\n")


def check(
    plugin: PluginArgument = None,
    options: Options = None,
    rules: Annotated[
        list[str] | None,
        typer.Option("--rule", "--group", metavar="NAME", help="Run only this rule or group."),
    ] = None,
    known: Annotated[
        str | None, typer.Option(metavar="FILE", help="Rules that may fail, one on each line.")
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Fail only on regressions from this report."),
    ] = None,
    junit: Annotated[str | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    only_list: Annotated[bool, typer.Option("--list", help="Only list the rules.")] = False,
    timeout: Timeout = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Test a plugin against the contract of the PJRT C API."""
    # This import is late because the rules import NumPy, which other commands do not need.
    from xlaplug.conformance import _registry, _reports, _runner

    with as_usage_error():
        chosen = _registry.select_rules(rules or ())
    if only_list:
        listed = [{"rule": rule.name, "statement": rule.statement} for rule in chosen]
        return print_json({"rules": listed}) if as_json else show_rules(listed)
    if junit:
        with reporting_errors(as_json):
            check_descriptor(checked_path(junit))
    with running_plugin_code(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        known_failures = _reports.read_known(known) if known else {}
        earlier = _reports.read_verdicts(compare) if compare else None
        if junit:
            check_not_an_input(
                junit, "the file of --known or --compare", [known, compare], "--junit"
            )
        request = Request(plugin, options or (), timeout, verbose)
        report = _runner.run_suite(request, chosen, known_failures, on_step)
        report = _reports.add_conclusion(report, earlier)
    # Standard output is back in place only here, and the user may have named it.
    if junit:
        with reporting_errors_and_warnings(as_json):
            check_not_an_input(
                junit, "a file of the plugin", [plugin, report["library"]], "--junit"
            )
            _reports.write_junit(report, junit)
    if as_json:
        print_json(report)
    else:
        show_report(report)
    raise typer.Exit(0 if report["passed"] else 1)
