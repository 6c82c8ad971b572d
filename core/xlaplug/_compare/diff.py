"""Implements `xlaplug diff`, for a program, a model, a reproducer or a recording."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np

from xlaplug._base import files
from xlaplug._base.escaping import quote_path
from xlaplug._compare import inputs, reproducers
from xlaplug._compare.comparer import Comparer
from xlaplug._compare.reading import Source
from xlaplug._compare.replay import replay
from xlaplug._compare.report import Report
from xlaplug._compare.results import Array
from xlaplug._compare.tolerance import Tolerance
from xlaplug._compare.worker import Side
from xlaplug._compare.workload import Workload
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.dumps.siblings import naming_source
from xlaplug._programs.source import ProgramSource
from xlaplug._recording import Recording, is_recording, read_recording
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError


def diff(
    source: ProgramSource,
    given: Sequence[object],
    plugin: Side,
    reference: Side,
    tolerance: Tolerance,
    *,
    output: Path | None,
    seed: int = 0,
    sizes: Mapping[str, int] = MappingProxyType({}),
    on_step: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Return the report. Without inputs for a program, they are generated from `seed`."""
    name = os.fspath(source) if isinstance(source, os.PathLike) else None
    recording = None
    if name is not None and os.path.isdir(files.checked_path(name)):
        if given or sizes:
            raise InvalidArgumentError(
                f"{name} is a folder, which has its own inputs.",
                hint="Leave the inputs out." if given else "Leave --dim out.",
            )
        if reproducers.is_reproducer(name):
            plugin = plugin._replace(flags={**reproducers.read(name).plugin_flags, **plugin.flags})
        else:
            recording = _read_recording(name)
    place = ""

    def on_call(text: str) -> None:
        nonlocal place
        place = f" in {text}"

    report = Report(output, plugin.flags)
    with Comparer(plugin, reference, tolerance, lambda x: on_step(x + place)) as comparer:
        if recording:
            names = comparer.names
            for sentence in recording.gaps:
                report.add_note(sentence)
            replay(recording, comparer, report, on_call)
        else:
            # The plugins are starting meanwhile.
            workload = _read_workload(source, given, sizes)
            code = workload.code_for(comparer.platform if workload.model else "")
            with naming_source(workload.path):
                program = Source(code, None if workload.model else workload.path, workload.flags)
            calls = _calls(workload, program.parameter_types, seed, report)
            names, subject = comparer.names, comparer.subject(program)
            for arrays in calls:
                values = subject.runnable.from_files(arrays)
                report.add(subject, comparer.examine_call(subject, values), None)
    if plugin.settings == reference.settings:
        report.add_note(f"{names[0]} was compared with itself, so only chance could differ.")
    labels = {"source": name or "the program", "plugin": names[0], "reference": names[1]}
    document = report.to_json()
    is_complete = not (recording and recording.gaps)
    return {"agree": document["agree"], "complete": is_complete, **labels, **document}


def _read_recording(name: str) -> Recording:
    inside = sorted(x for x in files.checked_path(name).glob("*/") if reproducers.is_reproducer(x))
    if inside:
        raise InvalidArgumentError(
            f"{name} has {len(inside)} reproducer(s).",
            hint=f"Name one of them, such as {quote_path(inside[0])}.",
        )
    if not is_recording(name):
        raise InvalidArgumentError(
            f"{name} is a folder, but neither a recording nor a reproducer.",
            hint="Name a program, one reproducer, or the folder of `xlaplug trace --record`.",
        )
    recording = read_recording(name)
    if not recording.calls and not recording.uncompiled:
        raise FailedPreconditionError(
            " ".join([f"{name} has no call that can be run again.", *recording.gaps]),
            hint="Record the command again with `xlaplug trace --record`.",
        )
    return recording


def _read_workload(
    source: ProgramSource, given: Sequence[object], sizes: Mapping[str, int]
) -> Workload:
    if isinstance(source, os.PathLike) and os.fspath(source).endswith(".json"):
        raise InvalidArgumentError(
            f"{source} is JSON, and not a program.",
            hint="Name the folder of a reproducer, or that of `xlaplug trace --record FOLDER`.",
        )
    workload = Workload(source, given, sizes)
    if workload.is_saved:
        raise InvalidArgumentError(
            f"{workload.path or 'The program'} is a saved executable, which has machine code and "
            "no operations.",
            hint="Name the program that it was compiled from.",
        )
    workload.check_model()
    return workload


def _calls(
    workload: Workload, types: Sequence[ArrayType | None], seed: int, report: Report
) -> list[list[Array]]:
    """A token needs no input, so an empty array stands for it."""
    arrays = [x for x in types if x]
    if workload.has_inputs or not (wanted := workload.generated_parameters(arrays)):
        calls = [workload.arguments(arrays)]
    else:
        calls = list(map(workload.with_weights, inputs.generated(wanted, seed)))
        report.add_note(f"The inputs were generated, with the seed {seed}.")
    return [[next(call) if x else np.zeros(0, bool) for x in types] for call in map(iter, calls)]
