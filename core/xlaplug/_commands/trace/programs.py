"""Names the programs and devices of a run, and sums the time of each."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from xlaplug._commands.trace.executions import ProgramTotals
from xlaplug._commands.trace.records import Process


class Program(NamedTuple):
    """`common_name` is the name without its number, if other programs have that name too."""

    name: str
    library: str | None
    common_name: str | None = None


_OTHER_PROGRAMS = Program("(other programs)", None)


def name_programs(processes: Sequence[Process]) -> dict[Process, dict[int, Program]]:
    """Return each process's programs. Different ones that share a name such as main get numbers."""
    variants: dict[tuple[str, str | None], dict[int, int]] = defaultdict(dict)
    for process in processes:
        for note in process.notes_with("variant"):
            numbers = variants[note["name"], process.library(note["owner"])]
            numbers.setdefault(note["variant"], len(numbers) + 1)

    def program(note: dict[str, Any], library: str | None) -> Program:
        numbers, name = variants[note["name"], library], note["name"] or "(no name)"
        if len(numbers) == 1:
            return Program(name, library)
        return Program(f"{name}#{numbers[note['variant']]}", library, name)

    named = {}
    for process in processes:
        notes = process.notes_with("variant")
        found = {x["program"]: program(x, process.library(x["owner"])) for x in notes}
        named[process] = {x: found.get(x, _OTHER_PROGRAMS) for x in process.timeline.programs}
    return named


def name_devices(process: Process) -> dict[int, str]:
    names = {}
    for note in process.notes_with("has_id"):
        name = f"device {note['id']}" if note["has_id"] else f"unknown device {note['id']}"
        details = [note["kind"]]
        if len(process.notes_with("library")) > 1:
            details.append(os.path.basename(process.library(note["owner"]) or ""))
        said = ", ".join(filter(None, details))
        names[note["device"]] = f"{name} ({said})" if said else name
    return {index: names.get(index, "other devices") for index in process.timeline.devices}


def summarize_programs(processes: Sequence[Process]) -> list[dict[str, Any]]:
    """Return a row for each program, with the most device time first."""
    parts: dict[Program, list[ProgramTotals]] = defaultdict(list)
    failures: dict[Program, str] = {}
    for process, programs in name_programs(processes).items():
        for index, program in programs.items():
            parts[program].append(process.timeline.programs[index])
        for note in process.notes_with("failure"):
            failures.setdefault(programs.get(note["program"], _OTHER_PROGRAMS), note["failure"])
    rows = [_row(program, each, failures.get(program)) for program, each in parts.items()]
    return sorted(rows, key=lambda row: (-row["device_seconds"], -row["compile_seconds"]))


def _row(program: Program, parts: list[ProgramTotals], failure: str | None) -> dict[str, Any]:
    total = ProgramTotals(*map(sum, zip(*parts, strict=True)))
    # Each process must compile the program once.
    recompiles = sum(max(part.compiles - 1, 0) for part in parts)
    return {
        **program._asdict(),
        "executions": total.launched,
        "device_seconds": total.device_nanoseconds / 1e9,
        "queued_seconds": total.queued_nanoseconds / 1e9,
        "waiting_seconds": total.waiting_nanoseconds / 1e9,
        "compiles": total.compiles,
        "recompiles": 0 if program is _OTHER_PROGRAMS else recompiles,
        "compile_seconds": total.compile_nanoseconds / 1e9,
        "loads": total.loads,
        "failed": total.failed,
        "first_error": failure,
        "unfinished": total.launched - total.ended,
        "untimed": total.ends_unknown,
    }


def summarize_devices(processes: Sequence[Process]) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "executions": process.timeline.devices[index].launched,
            "busy_seconds": process.timeline.devices[index].busy_nanoseconds / 1e9,
            "pid": process.pid,
            "rank": process.rank,
        }
        for process in processes
        for index, name in name_devices(process).items()
    ]
