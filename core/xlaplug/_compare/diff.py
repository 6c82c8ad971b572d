"""Implements `xlaplug diff`, for a program, a reproducer or a recording."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from xlaplug._base import files
from xlaplug._base.escaping import quote_path
from xlaplug._compare import inputs, reproducers
from xlaplug._compare.comparer import Comparer
from xlaplug._compare.reading import Source
from xlaplug._compare.replay import replay
from xlaplug._compare.report import Report
from xlaplug._compare.tolerance import Tolerance
from xlaplug._compare.worker import Side
from xlaplug._programs.compile_options import Flags
from xlaplug._programs.source import ProgramSource, read_file, read_program
from xlaplug._programs.storage import container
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
    on_step: Callable[[str], None] = lambda _: None,
) -> dict[str, Any]:
    """Return the report. Without inputs for a program, they are generated from `seed`."""
    name = os.fspath(source) if isinstance(source, os.PathLike) else None
    recording, flags = None, dict[str, Any]()
    if name is not None and os.path.isdir(files.checked_path(name)):
        if given:
            raise InvalidArgumentError(
                f"{name} is a folder, which has its own inputs.", hint="Leave the inputs out."
            )
        if reproducers.is_reproducer(name):
            found = reproducers.read(name)
            source, given, flags = Path(found.program), found.inputs, dict(found.flags)
            plugin = plugin._replace(flags={**found.plugin_flags, **plugin.flags})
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
            program = _read_source(source, flags)
            types = program.parameter_types
            is_given = bool(given) or not any(types)
            calls = [inputs.read(given, types)] if is_given else inputs.generated(types, seed)
            names, subject = comparer.names, comparer.subject(program)
            if not is_given:
                report.add_note(f"The inputs were generated, with the seed {seed}.")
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


def _read_source(source: ProgramSource, flags: Flags) -> Source:
    if not isinstance(source, os.PathLike):
        return Source(read_program(source), None, flags)
    data = read_file(source)
    if os.fspath(source).endswith(".json"):
        raise InvalidArgumentError(
            f"{source} is JSON, and not a program.",
            hint="Name the folder of a reproducer, or that of `xlaplug trace --record FOLDER`.",
        )
    if container.is_container(data):
        raise InvalidArgumentError(
            f"{source} is a saved executable, which has machine code and no operations.",
            hint="Name the program that it was compiled from.",
        )
    return Source(read_program(data), os.fspath(source), flags)
