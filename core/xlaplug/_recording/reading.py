"""Reads a recording, and keeps what is usable of one that is damaged."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from xlaplug import errors
from xlaplug._base.files import checked_path
from xlaplug._recording.calls import Call, CallBuilder
from xlaplug._recording.folder import (
    USAGE,
    Manifest,
    read_manifest,
    read_notes,
    read_small,
    unreadable,
)
from xlaplug._recording.gaps import gaps_of, in_ranges
from xlaplug._recording.log import Log, read_log
from xlaplug._recording.matching import match_parts
from xlaplug._recording.programs import Program, load_program

_USAGE = re.compile(rb"(\d{20}) (\d{10})\n")


@dataclass(frozen=True)
class Recording:
    """The programs and calls that `xlaplug trace --record` kept.

    Attributes:
        calls: Those that can be run again. Each process's calls are in their order.
        programs: Those of the calls come first, and then those that never ran, or whose compile
            failed or crashed.
        gaps: Sentences on what the recording lacks. It is empty if the recording is complete.
        notes: Sentences on how the recorded run differed from a plain one.
        size: The bytes that count against the limit.
        uncompiled: The programs whose compile failed or never returned.
    """

    calls: list[Call]
    programs: list[Program]
    gaps: list[str]
    notes: list[str]
    size: int
    uncompiled: list[Program]


def read_recording(path: str | os.PathLike[str]) -> Recording:
    """Read everything but the calls' data.

    Raises:
        NotFoundError: The path is not a recording.
        FailedPreconditionError: A newer xlaplug made it.
        DataLossError: Its manifest is damaged. Other damage is told of in `gaps`.
        PermissionDeniedError: It is another user's.
    """
    folder = Path(os.path.abspath(checked_path(path)))
    manifest = read_manifest(folder)
    try:
        usage = _USAGE.fullmatch(read_small(folder / USAGE) if (folder / USAGE).is_file() else b"")
        logs = [read_log(log) for log in _numbered(folder, r"process-(\d+)\.log").values()]
        gaps = list(
            _absent_processes(folder, manifest, int(usage[2]) if usage else None, len(logs))
        )
    except OSError as failure:
        raise unreadable(folder, failure) from None

    programs = _load_programs(folder, logs, manifest.size_limit, gaps)
    reasons = {log: {number: x[2] for number, x in log.dropped.items()} for log in logs}
    for log in logs:
        unusable = (x.number for x in log.calls.values() if x.program not in programs[log])
        reasons[log].update(dict.fromkeys(unusable, "program"))
    builder, calls = CallBuilder(folder), []
    in_calls: set[Program] = set()
    for parts in chain.from_iterable(map(builder.separate, match_parts(programs))):
        if isinstance(built := builder.build(parts), Call):
            calls.append(built)
            in_calls.update(programs[part.log][part.call.program] for part in parts)
        else:
            for part in parts:
                reasons[part.log][part.call.number] = built
    for log in logs:
        gaps += gaps_of(log, manifest, reasons[log])
        gaps += _unfinished_compiles(log, programs[log])

    # The other ranks' copies of a call's program must not look like programs that never ran.
    idle = [x for known in programs.values() for x in known.values() if x not in in_calls]
    kept = dict.fromkeys([*(call.program for call in calls), *idle])
    size = int(usage[1]) if usage else 0
    numbered = ((log.compiles[n], x) for log in logs for n, x in programs[log].items())
    uncompiled = {x: None for compiled, x in numbered if not compiled.has_succeeded}
    return Recording(calls, list(kept), gaps, read_notes(folder), size, list(uncompiled))


def _numbered(folder: Path, pattern: str) -> dict[int, Path]:
    matches = (re.fullmatch(pattern, name) for name in os.listdir(folder))
    found = sorted((int(match[1]), folder / match[0]) for match in matches if match)
    return {number: path for number, path in found if path.is_file()}


def _absent_processes(
    folder: Path, manifest: Manifest, count: int | None, logs: int
) -> Iterator[str]:
    if count is None or count < logs:
        yield f"The recording may lack whole processes, because its file {USAGE} is damaged."
    elif count > logs:
        yield (
            f"The recording lacks {count - logs} of its {count} processes, because their logs "
            "could not be written or were removed."
        )
    ranks = _numbered(folder, r"rank-(\d+)")
    if manifest.ranks > max(len(ranks), 1):
        yield (
            f"Of the job's {manifest.ranks} ranks, only these were recorded in this folder: "
            f"{in_ranges(ranks) or 'none'}."
        )


def _load_programs(
    folder: Path, logs: list[Log], limit: int, gaps: list[str]
) -> dict[Log, dict[int, Program]]:
    loaded: dict[tuple[str, ...], Program | None] = {}
    programs: dict[Log, dict[int, Program]] = {log: {} for log in logs}
    for log in logs:
        for number, compiled in log.compiles.items():
            if (key := compiled[:3]) not in loaded:
                try:
                    loaded[key] = load_program(folder, compiled, log.xla_flags, limit)
                except errors.PermissionDeniedError:
                    raise
                except errors.Error as error:
                    loaded[key] = None
                    name = f"the program {compiled.name}" if compiled.name else "a program"
                    gaps.append(f"The recording lacks {name} of {log.label}. {error.summary}")
            if program := loaded[key]:
                programs[log][number] = program
    return programs


def _unfinished_compiles(log: Log, programs: dict[int, Program]) -> Iterator[str]:
    if log.stopped is None and not log.is_damaged:
        for number, program in programs.items():
            if not log.compiles[number].has_returned:
                yield f"The compile of {program.name} in {log.label} never returned."
