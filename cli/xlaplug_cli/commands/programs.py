from typing import Annotated

import typer

from xlaplug._base.files import check_binary_output
from xlaplug._discovery.request import Request
from xlaplug_cli.arguments import (
    INPUTS_HELP,
    Dimensions,
    Flags,
    Json,
    Options,
    Plugin,
    Timeout,
    Verbose,
    parameter_numbers,
    parse_dimensions,
    parse_flags,
)
from xlaplug_cli.output import finish, reporting_errors, running_plugin_code
from xlaplug_cli.views.compiled import show_compiled
from xlaplug_cli.views.results import show_results


def run(
    program: Annotated[
        str,
        typer.Argument(
            metavar="PROGRAM",
            help="StableHLO, HLO, an exported model, a saved executable or a reproducer.",
        ),
    ],
    inputs: Annotated[list[str] | None, typer.Argument(metavar="INPUT", help=INPUTS_HELP)] = None,
    plugin: Plugin = None,
    options: Options = None,
    flags: Flags = None,
    output: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="Save the results instead of printing them: in a folder, or in an .npy, .npz or "
            ".safetensors file. Existing files are replaced.",
        ),
    ] = None,
    timeout: Timeout = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Compile a program and run it on arrays in files.

    \b
    xlaplug run block.mlir input_?.npy --output results
    xlaplug run model.jax weights.safetensors x.npy --output results.npz
    """
    _check_output(output, as_json)
    with running_plugin_code(as_json):
        outcome = Request(plugin, options or (), timeout, verbose).run(
            "xlaplug._commands.run:run_files",
            program=program,
            inputs=inputs or [],
            output=output,
            as_json=as_json,
            flags=parse_flags(flags),
        )
        outcome.checked()
    finish(outcome, show_results, as_json)


def compile_command(
    program: Annotated[
        str, typer.Argument(metavar="PROGRAM", help="StableHLO, HLO or an exported model.")
    ],
    plugin: Plugin = None,
    topology: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Hardware that may be absent, such as v5e:2x2 with --plugin tpu, or h100:8 "
            "with --plugin cuda.",
            show_default="this machine's",
        ),
    ] = None,
    options: Options = None,
    replicas: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Copies that run side by side.")
    ] = None,
    partitions: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Devices that each copy is split over.")
    ] = None,
    donate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="N,...",
            help="Let results reuse the memory of these parameters, counted from 0. A model's "
            "weights are not counted.",
        ),
    ] = None,
    flags: Flags = None,
    dimensions: Dimensions = None,
    output: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Save the executable, for `xlaplug run` or `Client.load`."
        ),
    ] = None,
    timeout: Timeout = None,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Compile a program, and report its memory use and cost.

    The exit status is 1 if the program does not fit. With --topology, -o sets an option of the
    topology.

    \b
    xlaplug compile step.mlir --plugin tpu --topology v5e:2x2
    """
    settings = {
        "replicas": replicas,
        "partitions": partitions,
        "donate": [number for listed in donate or () for number in parameter_numbers(listed)],
        "flags": parse_flags(flags),
    }
    sizes = parse_dimensions(dimensions)
    _check_output(output, as_json)
    with running_plugin_code(as_json):
        outcome = Request(plugin, options or (), timeout, verbose).run(
            "xlaplug._commands.compile:compile_file",
            program=program,
            topology=topology,
            settings=settings,
            sizes=sizes,
            output=output,
        )
    finish(outcome, show_compiled, as_json)


def _check_output(output: str | None, as_json: bool) -> None:
    """Call this before standard output is redirected, while /dev/stdout is still the user's."""
    if output:
        with reporting_errors(as_json):
            check_binary_output(output)
