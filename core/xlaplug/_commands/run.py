"""Implements `xlaplug run`, which runs a program or a saved executable on .npy files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._base.files import check_binary_output, check_not_an_input
from xlaplug._base.isolation.child import Report
from xlaplug._compare import reproducers
from xlaplug._discovery.hooks import absolute_path
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._programs import npy_files
from xlaplug._programs.compile_options import Flags
from xlaplug._programs.source import read_file, read_program
from xlaplug._programs.storage import container
from xlaplug._runtime import Client, Executable, startup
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
    flags: Flags = {}
    if reproducers.is_reproducer(program):
        found = reproducers.read(program)
        program, inputs = found.program, inputs or found.inputs
        flags = {**found.flags, **found.plugin_flags}
    data = read_file(program)
    code = None if container.is_container(data) else read_program(data)
    arrays = [npy_files.read_array(absolute_path(path)) for path in inputs]
    npy_files.warn_of_glob_order(inputs)
    if output:
        npy_files.check_target(Path(output))

    choice = select(plugin)
    client = startup.start(choice, command_line_layer(options))
    executable = client.load(data) if code is None else client.compile(code, flags=flags)
    if code is not None and len(executable.devices) > 1:
        results = _run_on_devices(client, executable, code, flags, inputs, arrays)
    else:
        results = _run(executable, inputs, arrays)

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


def _run(
    executable: Executable, paths: Sequence[str], arrays: Sequence[NDArray[Any]]
) -> list[NDArray[Any]]:
    arrays = [
        npy_files.restore_dtype(path, arrays[index], executable._parameter_type(index))
        for index, path in enumerate(paths)
    ]
    try:
        return [np.asarray(buffer) for buffer in executable(*arrays)]
    except InvalidArgumentError as error:
        named = ", ".join(f"{index} is {path}" for index, path in enumerate(paths))
        raise error._with_context(detail=f"Argument {named}." if paths else "") from None


def _run_on_devices(
    client: Client,
    executable: Executable,
    code: bytes,
    flags: Flags,
    paths: Sequence[str],
    arrays: Sequence[NDArray[Any]],
) -> list[NDArray[Any]]:
    """Each file has a whole array. For replicas, it has theirs along a first dimension."""
    # These imports are late because they bring jaxlib, which a plain run does not need.
    from xlaplug._compare import inputs
    from xlaplug._compare.reading import Source

    source = Source(code)
    runnable = source.runnable
    if runnable.partitions > 1:
        executable = client.compile(runnable.code, flags=flags)
    values = runnable.from_files(inputs.checked(arrays, source.parameter_types, paths))
    results = executable.run_per_device(*runnable.to_devices(values))
    return runnable.to_files(runnable.from_devices([list(map(np.asarray, x)) for x in results]))
