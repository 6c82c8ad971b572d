import os
import re
from pathlib import Path
from typing import Annotated

import typer

from xlaplug import Error
from xlaplug._discovery.request import Request
from xlaplug_cli.arguments import (
    PLUGIN_HELP,
    Dimensions,
    Flags,
    GeneratedInputs,
    Json,
    Options,
    Seed,
    Verbose,
    as_usage_error,
    check_seconds,
    parse_dimensions,
    parse_flags,
    timeout_flag,
)
from xlaplug_cli.output import error_as_json, print_json, running_plugin_code
from xlaplug_cli.progress import showing_progress
from xlaplug_cli.views.benchmark import show_benchmark


def bench(
    program: Annotated[
        str,
        typer.Argument(
            metavar="PROGRAM", help="StableHLO, HLO, an exported model or a saved executable."
        ),
    ],
    inputs: GeneratedInputs = None,
    plugins: Annotated[
        list[str] | None,
        typer.Option(
            "--plugin",
            metavar="PLUGIN",
            help=f"{PLUGIN_HELP} To compare plugins, repeat it or use commas.",
        ),
    ] = None,
    options: Options = None,
    flags: Flags = None,
    dimensions: Dimensions = None,
    seconds: Annotated[
        float,
        typer.Option(
            "--seconds",
            metavar="SECONDS",
            callback=check_seconds,
            help="Run each for this long, but at least 5 and at most 100,000 times.",
        ),
    ] = 1,
    runs: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**7, help="Run each this many times instead."),
    ] = None,
    seed: Seed = 0,
    timeout: Annotated[
        float | None, timeout_flag("Give up on a plugin if one compile or turn takes longer.")
    ] = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Time a program on one plugin or several.

    --flag applies to all plugins, and -o to those that have the option.

    \b
    xlaplug bench block.mlir --plugin cpu --plugin jaxlib
    """
    # These imports are late because they bring NumPy, which other commands do not need.
    from xlaplug._commands.bench import session
    from xlaplug._compare.worker import Side
    from xlaplug._compare.workload import Workload
    from xlaplug._programs.compile_options import read_flags

    for word in (inputs or ()) if plugins else ():
        if re.fullmatch(r"\w+", word) and not os.path.exists(word):
            raise typer.BadParameter(
                f"There is no file {word}. If it is a plugin, write --plugin {word}.",
                param_hint="INPUT",
            )
    sizes = parse_dimensions(dimensions)
    with as_usage_error():
        checked = read_flags(parse_flags(flags))
    requests = (Request(x, options or (), timeout, verbose) for x in _names(plugins or []))
    with running_plugin_code(as_json), showing_progress(quiet_in_logs=as_json) as on_step:
        report = session.bench(
            Workload(Path(program), inputs or (), sizes),
            [Side(request, checked) for request in requests],
            runs=runs,
            seconds=seconds,
            seed=seed,
            on_step=on_step,
        )
    errors: list[Error] = [x["error"] for x in report["plugins"] if x["error"]]
    if as_json:
        for plugin in report["plugins"]:
            plugin["error"] = plugin["error"] and error_as_json(plugin["error"])
        print_json(report | ({"error": error_as_json(errors[0])} if errors else {}))
    else:
        show_benchmark(report)
    raise typer.Exit(1 if errors else 0)


def _names(given: list[str]) -> list[str | None]:
    """Several names may be joined by commas. None stands for the default plugin."""
    names = (x for text in given for x in ([text] if os.path.exists(text) else text.split(",")))
    return [name for name in names if name.strip()] or [None]
