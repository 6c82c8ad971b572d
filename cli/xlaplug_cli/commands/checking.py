import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from xlaplug._base.files import check_descriptor, check_not_an_input, checked_path
from xlaplug._discovery.request import Request
from xlaplug_cli.arguments import (
    Json,
    Options,
    PluginArgument,
    Verbose,
    as_usage_error,
    check_assignments,
    parse_flags,
    timeout_flag,
)
from xlaplug_cli.output import (
    print_json,
    reporting_errors,
    reporting_errors_and_warnings,
    running_plugin_code,
)
from xlaplug_cli.progress import showing_progress
from xlaplug_cli.views.conformance import show_report, show_rules
from xlaplug_cli.views.operators import show_groups, show_operators

_ONLY_WITH_OPERATORS = {"operations", "every_case", "seed", "rtol", "atol", "html", "output"}
_ONLY_WITH_OPERATORS |= {"reference", "reference_options", "flags", "reference_flags"}


def _with_operators(name: str, metavar: str | None, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=f"With --operators: {description}")


def check(
    context: typer.Context,
    plugin: PluginArgument = None,
    options: Options = None,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            "--rule",
            "--group",
            metavar="NAME",
            help="Run only these rules or groups, which --list shows. Repeat it or use commas. "
            "With --operators, the groups are JAX's primitives.",
        ),
    ] = None,
    known: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Failures that leave the exit status at 0. Each line has a rule, a group or an "
            "operation, and then a reason.",
        ),
    ] = None,
    compare: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="An earlier --json report. Fail only if something newly fails, or no longer "
            "passes. With --operators, use the same seed, cases and release of JAX.",
        ),
    ] = None,
    junit: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Also write JUnit XML. A crash or a hang is a failure, and what is known to "
            "fail or unsupported is a skip.",
        ),
    ] = None,
    only_list: Annotated[
        bool, typer.Option("--list", help="Only list the rules, or the groups of cases.")
    ] = False,
    operators: Annotated[
        bool,
        typer.Option("--operators", help="Compare each operation with a reference, by dtype."),
    ] = False,
    operations: Annotated[
        list[str] | None,
        _with_operators(
            "--operation",
            "NAME",
            "run only the cases that have this operation, such as stablehlo.sine or sine.",
        ),
    ] = None,
    every_case: Annotated[
        bool, _with_operators("--all", None, "run every case instead of a sample.")
    ] = False,
    seed: Annotated[
        int | None,
        _with_operators("--seed", "N", "choose another sample and other inputs. The default is 0."),
    ] = None,
    reference: Annotated[
        str | None,
        _with_operators("--reference", "PLUGIN", "the plugin to trust. The default is jaxlib."),
    ] = None,
    reference_options: Annotated[
        list[str] | None,
        _with_operators("--reference-option", "NAME=VALUE", "a create option of the reference."),
    ] = None,
    flags: Annotated[
        list[str] | None, _with_operators("--flag", "NAME=VALUE", "an XLA flag of the plugin.")
    ] = None,
    reference_flags: Annotated[
        list[str] | None,
        _with_operators("--reference-flag", "NAME=VALUE", "an XLA flag of the reference."),
    ] = None,
    rtol: Annotated[
        float | None,
        _with_operators(
            "--rtol", "NUMBER", "replace the built-in rules by this relative tolerance."
        ),
    ] = None,
    atol: Annotated[
        float | None,
        _with_operators(
            "--atol", "NUMBER", "replace the built-in rules by this absolute tolerance."
        ),
    ] = None,
    html: Annotated[
        str | None,
        _with_operators(
            "--html",
            "FILE",
            "also write the matrix of operations and dtypes as a self-contained page.",
        ),
    ] = None,
    output: Annotated[
        str | None,
        _with_operators("--output", "FOLDER", "write a reproducer for each failure and refusal."),
    ] = None,
    timeout: Annotated[
        float | None, timeout_flag("Replace the time limit of a rule, a compile or a run.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Test a plugin against the PJRT C API, or test its operations.

    Without --timeout, each rule may spend 10 s in the plugin's own calls, and starting the plugin
    may take four times as long. With --operators, the limit for a compile or a run is at least
    60 s, and an operation that has hung three times is left out from then on.

    \b
    xlaplug check acme
    xlaplug check acme --operators --group neg,abs --html operators.html
    """
    # This import is late because the rules import NumPy, which other commands do not need.
    from xlaplug.conformance import _registry, _reports, _runner

    request = Request(plugin, options or (), timeout, verbose)
    run: Callable[..., dict[str, Any]]
    if operators:
        from xlaplug._compare.tolerance import Tolerance
        from xlaplug._compare.worker import Side
        from xlaplug._programs.compile_options import read_flags
        from xlaplug.conformance._operators import export, names, runner

        with reporting_errors(as_json):
            groups = export.list_groups() if rules or only_list else []
        with as_usage_error():
            trusted = Request(
                reference or "jaxlib", check_assignments(reference_options) or (), None, verbose
            )
            sides = (
                Side(request, read_flags(parse_flags(flags))),
                Side(trusted, read_flags(parse_flags(reference_flags))),
            )
            tolerance = Tolerance(rtol, atol)
            selection = export.Selection(
                names.group_names(rules or (), [x["group"] for x in groups]),
                names.operation_names(operations or ()),
                is_sample=not every_case,
                seed=seed or 0,
            )
        if only_list:
            groups = [x for x in groups if not selection.groups or x["group"] in selection.groups]
            return print_json({"groups": groups}) if as_json else show_groups(groups)
        run = partial(runner.run_operators, *sides, tolerance, selection, output)
    else:
        _refuse_flags_of_operators(context)
        with as_usage_error():
            chosen = _registry.select_rules(rules or ())
        if only_list:
            listed = [{"rule": rule.name, "statement": rule.statement} for rule in chosen]
            return print_json({"rules": listed}) if as_json else show_rules(listed)
        run = partial(_runner.run_suite, request, chosen)

    outputs = {flag: path for flag, path in (("--junit", junit), ("--html", html)) if path}
    if junit and html and os.path.realpath(junit) == os.path.realpath(html):
        raise typer.BadParameter("--junit and --html name the same file.")
    with reporting_errors(as_json):
        for path in outputs.values():
            check_descriptor(checked_path(path))
    with running_plugin_code(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        known_failures = _reports.read_known(known) if known else {}
        earlier = _reports.read_verdicts(compare, of_operators=operators) if compare else None
        for flag, path in outputs.items():
            check_not_an_input(path, "the file of --known or --compare", [known, compare], flag)
        report = _reports.add_conclusion(run(known_failures, on_step), earlier)
    # Standard output is back in place only here, and the user may have named it.
    with reporting_errors_and_warnings(as_json):
        for flag, path in outputs.items():
            plugins = [plugin, reference, report["library"]]
            check_not_an_input(path, "a file of the plugin", plugins, flag)
        if junit:
            _reports.write_junit(report, junit)
        if html:
            from xlaplug._compare.page import write_page

            write_page(report, html)
    show = print_json if as_json else show_operators if operators else show_report
    show(report)
    raise typer.Exit(0 if report["passed"] else 1)


def _refuse_flags_of_operators(context: typer.Context) -> None:
    for parameter in context.command.params:
        value = context.params.get(parameter.name or "")
        is_given = value is not None and value is not False and value not in ((), [])
        if is_given and parameter.name in _ONLY_WITH_OPERATORS:
            raise typer.BadParameter(f"{parameter.opts[0]} needs --operators.")
