"""Implements `xlaplug run`, which runs a program or a saved executable on .npy files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from xlaplug._base.files import check_binary_output, check_not_an_input
from xlaplug._base.isolation.child import Report
from xlaplug._commands import npy_files
from xlaplug._discovery.hooks import absolute_path
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._programs.source import read_file, read_program
from xlaplug._programs.storage import container
from xlaplug._runtime import startup
from xlaplug.errors import InvalidArgumentError


def run_files(
    report: Report,
    plugin: str | None,
    options: Sequence[str],
    program: str,
    inputs: Sequence[str],
    output: str | None,
    as_json: bool,
) -> None:
    # Read the files first, so that a mistyped name is reported before the plugin's slow start.
    data = read_file(program)
    code = None if container.is_container(data) else read_program(data)
    arrays = [npy_files.read_array(absolute_path(path)) for path in inputs]
    npy_files.warn_of_glob_order(inputs)
    if output:
        npy_files.check_target(Path(output))

    choice = select(plugin)
    client = startup.start(choice, command_line_layer(options))
    executable = client.load(data) if code is None else client.compile(code)
    for index, path in enumerate(inputs):
        arrays[index] = npy_files.restore_dtype(
            path, arrays[index], executable._parameter_type(index)
        )
    try:
        results = [np.asarray(buffer) for buffer in executable(*arrays)]
    except InvalidArgumentError as error:
        named = ", ".join(f"{index} is {path}" for index, path in enumerate(inputs))
        raise error._with_context(detail=f"Argument {named}." if inputs else "") from None

    paths = npy_files.output_paths(absolute_path(output), len(results)) if output else []
    # A result may replace an array, as when a program updates its state.
    for target in paths:
        # A file in the folder may be a link to a stream, too.
        check_binary_output(target)
        check_not_an_input(target, "the program or a file of the plugin", [program, *choice.files])
    if paths:
        npy_files.write_arrays(paths, results)
    outputs: list[dict[str, Any]] = []
    for index, array in enumerate(results):
        outputs.append({"dtype": array.dtype.name, "shape": array.shape})
        if paths:
            outputs[-1]["file"] = str(paths[index])
        elif as_json:
            # JSON has no complex numbers, so each is a pair.
            pairs = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
            outputs[-1]["values"] = pairs.tolist()
        else:
            outputs[-1]["text"] = np.array2string(array, max_line_width=78)
    report(plugin=choice.name, outputs=outputs)
