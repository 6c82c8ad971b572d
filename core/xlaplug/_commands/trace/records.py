"""Reads the files of a traced process. csrc/layer/recorder.h defines their layout."""

import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from xlaplug._base.text import parse_json
from xlaplug._commands.trace.executions import Timeline

_HEADER = struct.Struct("=2Q")
_TOTALS = struct.Struct("=5Qq")
_IN_FLIGHT = struct.Struct("=3Q")
_RECORD = struct.Struct("=3QIH2B")
_RECORDS_PER_READ = 4096
# The traced program can overwrite its files, and a crash or a full disk can truncate them.
_INFO: dict[str, type] = {"pid": int, "command": str, "functions": list, "threads": int}
_NOTE_TYPES: tuple[dict[str, type], ...] = (
    {"plugin": int, "library": str, "api_version": str},
    {"thread": int, "start": int, "function": str, "error": str},
    {"thread": int, "start": int, "options": dict},
    {"thread": int, "time": int, "function": str, "rule": str, "message": str, "count": int},
    {"program": int, "owner": int, "name": str, "variant": int},
    {"program": int, "failure": str},
    {"device": int, "owner": int, "id": int, "has_id": bool, "kind": str},
    {"owner": int, "profiler": str, "reason": str},
    {"owner": int, "xspace": int, "time": int, "unix_time": int},
)


class Totals(NamedTuple):
    calls: int
    nanoseconds: int
    bytes: int
    errors: int
    unimplemented: int
    live: int


class InFlight(NamedTuple):
    thread: int
    start: int
    function: str


class Process:
    """One process's records. Unusable files raise ValueError, struct.error or OSError."""

    def __init__(self, path: Path, notes: list[Any], last_seen: int = 0) -> None:
        info, *others = notes
        if not _has_fields(info, _INFO) or not all(map(_is_name, info["functions"])):
            raise ValueError(path)
        self.notes = [found for note in others if (found := _known_fields(note))]
        self._libraries = {x["plugin"]: x["library"] for x in self.notes_with("library")}
        self.pid: int = info["pid"]
        rank = str(info.get("rank", "")).strip()
        self.rank = int(rank) if rank.isdecimal() and len(rank) < 10 else None
        self.command: str = " ".join(info["command"].replace("\0", " ").split())
        self.functions: list[str] = info["functions"]
        self.path = path
        self._records_start = (
            _HEADER.size + _TOTALS.size * len(self.functions) + _IN_FLIGHT.size * info["threads"]
        )
        record_bytes = path.stat().st_size - self._records_start
        if record_bytes < 0:
            raise ValueError(path)
        with path.open("rb") as file:
            self.calls, exited = _HEADER.unpack(file.read(_HEADER.size))
            totals = _TOTALS.iter_unpack(file.read(_TOTALS.size * len(self.functions)))
            slots = _IN_FLIGHT.iter_unpack(file.read(_IN_FLIGHT.size * info["threads"]))
        self.exited = bool(exited)
        self._last_seen: int = max(exited, last_seen)
        self.kept = min(self.calls, record_bytes // _RECORD.size)
        self.totals = {name: Totals(*row) for name, row in zip(self.functions, totals, strict=True)}
        self.in_flight = [
            InFlight(thread, start, self.functions[function])
            for thread, start, function in slots
            if start and function < len(self.functions)
        ]

    @property
    def title(self) -> str:
        return f"process {self.pid}" if self.rank is None else f"rank {self.rank}"

    @property
    def end(self) -> int:
        """The last time at which the process is known to have been alive."""
        return max([self._last_seen, *(call.start for call in self.in_flight)])

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.path.with_suffix(".runs"), self.end)

    def library(self, plugin: int) -> str | None:
        return self._libraries.get(plugin)

    def notes_with(self, field: str) -> list[dict[str, Any]]:
        return [note for note in self.notes if field in note]

    def records(self) -> Iterator[tuple[int, int, int, int, int, int, int]]:
        """Yield (start, nanoseconds, bytes, thread, function, plugin, status), in any order."""
        count = len(self.functions)
        with self.path.open("rb") as file:
            file.seek(self._records_start)
            for done in range(0, self.kept, _RECORDS_PER_READ):
                data = file.read(_RECORD.size * min(_RECORDS_PER_READ, self.kept - done))
                yield from (x for x in _RECORD.iter_unpack(data) if x[0] and x[4] < count)


def read_processes(
    folder: Path, last_seen: Mapping[Path, int] | None = None
) -> tuple[list[Process], int]:
    """Return the recorded processes, and the number of others whose records are unusable."""
    # The recorder names its files with mkstemp.
    paths = list(folder.glob("??????"))
    processes = []
    for path in paths:
        with suppress(ValueError, struct.error, OSError):
            notes = _read_notes(path.with_suffix(".notes"))
            processes.append(Process(path, notes, (last_seen or {}).get(path, 0)))
    return sorted(processes, key=lambda process: process.pid), len(paths) - len(processes)


def _read_notes(path: Path) -> list[Any]:
    notes = []
    for line in path.read_bytes().split(b"\n"):
        with suppress(ValueError):
            # A library's path must stay the name of its file, even if it is not UTF-8.
            errors = "surrogateescape" if line.startswith(b'{"plugin"') else "replace"
            notes.append(parse_json(line.decode(errors=errors)))
    return notes


def _known_fields(note: Any) -> dict[str, Any] | None:
    return next(
        ({name: note[name] for name in x} for x in _NOTE_TYPES if _has_fields(note, x)), None
    )


def _has_fields(note: Any, fields: dict[str, type]) -> bool:
    return isinstance(note, dict) and all(
        type(note.get(name)) is kind and (kind is not int or 0 <= note[name] < 2**64)
        for name, kind in fields.items()
    )


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and not {'"', "\\"} & set(name)
