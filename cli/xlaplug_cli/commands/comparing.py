from pathlib import Path
from typing import Annotated

import typer

from xlaplug._base.files import check_descriptor, check_not_an_input, checked_path
from xlaplug._discovery.hooks import absolute_path
from xlaplug._discovery.request import Request
from xlaplug_cli.arguments import (
    Dimensions,
    Flags,
    GeneratedInputs,
    Json,
    Options,
    Plugin,
    Seed,
    Verbose,
    as_usage_error,
    check_assignments,
    parse_dimensions,
    parse_flags,
    timeout_flag,
)
from xlaplug_cli.output import print_json, reporting_errors, running_plugin_code
from xlaplug_cli.progress import showing_progress


def diff(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A program, an exported model, a recording or a reproducer."
        ),
    ],
    inputs: GeneratedInputs = None,
    plugin: Plugin = None,
    options: Options = None,
    flags: Flags = None,
    reference: Annotated[
        str,
        typer.Option(
            metavar="PLUGIN",
            help="The plugin whose results count as right. It may be --plugin with other flags.",
        ),
    ] = "jaxlib",
    reference_options: Annotated[
        list[str] | None,
        typer.Option(
            "--reference-option",
            metavar="NAME=VALUE",
            callback=check_assignments,
            help="Set a create option of the reference.",
        ),
    ] = None,
    reference_flags: Annotated[
        list[str] | None,
        typer.Option(
            "--reference-flag", metavar="NAME=VALUE", help="Set an XLA flag for the reference."
        ),
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option(metavar="X", help="Replace the built-in rules by this relative tolerance."),
    ] = None,
    atol: Annotated[
        float | None,
        typer.Option(metavar="X", help="Replace the built-in rules by this absolute tolerance."),
    ] = None,
    dimensions: Dimensions = None,
    seed: Seed = 0,
    output: Annotated[
        str, typer.Option(metavar="FOLDER", help="Write the reproducers here. Earlier ones stay.")
    ] = "xlaplug-diff",
    html: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Also write a self-contained page, with the culprits, the error along each "
            "program, and a matrix of operations and dtypes.",
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        timeout_flag(
            "When a compile or a run counts as a hang.", "60, plus 20 times the reference's time"
        ),
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Find the operations on which a plugin is wrong.

    -o and --flag apply only to --plugin. A recording's own flags apply to both plugins.

    \b
    xlaplug trace --record rec -- python train.py
    xlaplug diff rec --plugin acme
    """
    # These imports are late because they bring NumPy, which other commands do not need.
    from xlaplug._compare.diff import diff as compare
    from xlaplug._compare.page import write_page
    from xlaplug._compare.sentences import describe
    from xlaplug._compare.tolerance import Tolerance
    from xlaplug._compare.worker import Side
    from xlaplug._programs.compile_options import read_flags

    sizes = parse_dimensions(dimensions)
    with as_usage_error():
        tolerance = Tolerance(rtol, atol)
        sides = (
            Side(Request(plugin, options or (), timeout, verbose), read_flags(parse_flags(flags))),
            Side(
                Request(reference, reference_options or (), None, verbose),
                read_flags(parse_flags(reference_flags)),
            ),
        )
    if html:
        with reporting_errors(as_json):
            check_descriptor(checked_path(html))
            after_names = (x.partition("=")[2] for x in inputs or ())
            named = [source, *(inputs or ()), *after_names, plugin, reference]
            check_not_an_input(html, "a file that the command reads", named, "--html")
    with running_plugin_code(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        report = compare(
            Path(source),
            inputs or (),
            *sides,
            tolerance,
            output=absolute_path(output),
            seed=seed,
            sizes=sizes,
            on_step=on_step,
        )
    if not as_json:
        print(*describe(report), sep="\n\n")
    if html:
        with reporting_errors(as_json, report):
            write_page(report, html)
    if as_json:
        print_json(report)
    raise typer.Exit(0 if report["agree"] else 1)
