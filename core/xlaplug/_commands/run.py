"""Implements `xlaplug run`, which runs a program, a model or a saved executable on files."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._base.files import check_binary_output, check_not_an_input
from xlaplug._base.isolation.child import Report
from xlaplug._compare.workload import Workload
from xlaplug._discovery.hooks import absolute_path
from xlaplug._discovery.request import command_line_layer
from xlaplug._discovery.selection import select
from xlaplug._programs import npy_files
from xlaplug._programs.calls import array_files
from xlaplug._programs.compile_options import Flags, read_flags
from xlaplug._programs.dumps.siblings import naming_source
from xlaplug._runtime import Client, Executable, startup
from xlaplug._runtime.typed_flags import with_typed_flags
from xlaplug.errors import InvalidArgumentError


def run_files(
    report: Report,
    plugin: str | None,
    options: Sequence[str],
    program: str,
    inputs: Sequence[str],
    output: str | None,
    as_json: bool,
    flags: Flags | None = None,
) -> None:
    workload = Workload(Path(program), inputs)
    workload.check_model(needs_inputs=True)
    if flags and workload.is_saved:
        raise InvalidArgumentError(
            f"{program} is already compiled, so a flag cannot change it.",
            hint="Give --flag to `xlaplug compile`, or run the program that it was compiled from.",
        )
    target = absolute_path(output) if output else None
    if output and target and not array_files.is_archive(target):
        npy_files.check_target(Path(output))

    choice = select(plugin)
    client = startup.start(choice, command_line_layer(options))
    given = read_flags(flags or {})
    results = _run(client, workload, {**workload.flags, **workload.plugin_flags, **given})
    if workload.checks:
        workload.raise_if_failed(results.pop())
    names = workload.result_names(len(results))
    outputs: list[dict[str, Any]] = [
        {"dtype": array.dtype.name, "shape": array.shape} | ({"name": name} if name else {})
        for array, name in zip(results, names, strict=True)
    ]
    if target:
        _check_nothing_lost(target, workload.inputs, results)
        _save(target, results, outputs, [workload.path or program, *choice.files])
    for array, described in zip(results, () if target else outputs, strict=False):
        if as_json:
            # JSON has no complex numbers, so each is a pair.
            pairs = np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
            described["values"] = pairs.tolist()
        else:
            described["text"] = np.array2string(array, max_line_width=78)
    report(plugin=choice.name, outputs=outputs)


def _run(client: Client, workload: Workload, flags: Flags) -> list[NDArray[Any]]:
    def load(code: bytes, partitions: int | None = None) -> tuple[bytes, Executable]:
        if workload.is_saved:
            return code, client.load(code)
        compile_with = partial(client.compile, code, partitions=partitions)
        return code, with_typed_flags(lambda typed: compile_with(flags=typed), flags)

    code, executable = workload.compile(client.platform_name if workload.model else "", load)
    if len(executable.devices) == 1:
        return list(map(np.asarray, executable(*workload.arguments(executable.parameter_types))))

    # This import is late because it brings jaxlib, which a plain run does not need.
    from xlaplug._compare import placing

    if workload.is_saved:
        runnable, types = placing.of_saved(executable._manifest, workload.interface)
    else:
        with naming_source(workload.path):
            runnable, types = placing.of_program(code)
            if runnable.partitions > 1:
                _, executable = load(runnable.code, runnable.partitions)
    values = runnable.from_files(workload.arguments(types))
    results = executable.run_per_device(*runnable.to_devices(values))
    return runnable.to_files(runnable.from_devices([list(map(np.asarray, x)) for x in results]))


def _check_nothing_lost(
    target: Path, inputs: Sequence[array_files.Input], results: Sequence[NDArray[Any]]
) -> None:
    """Results may replace an archive only if they can be the new values of all its arrays."""
    shapes = Counter(x.shape for x in results)
    for given in inputs:
        if Counter(x.shape for x in (given.arrays or {}).values()) - shapes:
            check_not_an_input(target, "an input with arrays that are not results", [given.path])


def _save(
    target: Path,
    results: Sequence[NDArray[Any]],
    outputs: Sequence[dict[str, Any]],
    kept: Sequence[str | Path],
) -> None:
    """Write the results, and add to each of `outputs` where it is."""
    is_archive = array_files.is_archive(target)
    paths = [target] if is_archive else npy_files.output_paths(target, len(results))
    # A result may replace an array, as when a program updates its state.
    for path in paths:
        # A file in the folder may be a link to a stream, too.
        check_binary_output(path)
        check_not_an_input(path, "the program or a file of the plugin", kept)
    if is_archive:
        numbered = [f"output_{index}" for index in range(len(results))]
        keys = [x.get("name", number) for x, number in zip(outputs, numbered, strict=True)]
        keys = keys if len(set(keys)) == len(keys) else numbered
        array_files.write_archive(target, dict(zip(keys, results, strict=True)))
        for described, key in zip(outputs, keys, strict=True):
            described.update(file=str(target), key=key)
    elif paths:
        npy_files.write_arrays(paths, results)
        for described, path in zip(outputs, paths, strict=True):
            described["file"] = str(path)
