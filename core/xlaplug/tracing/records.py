"""One process's files, as csrc/layer/recorder.h lays them out."""

import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_HEAD = struct.Struct("=2Q")
_TOTALS = struct.Struct("=5Qq")
_IN_FLIGHT = struct.Struct("=3Q")
_RECORD = struct.Struct("=3QIH2B")
_RECORDS_PER_READ = 4096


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
    def __init__(self, path: Path, notes: list[dict[str, Any]]) -> None:
        about, *self.notes = notes
        self.pid: int = about["pid"]
        rank = about.get("rank", "").strip()
        self.rank = int(rank) if rank.isdecimal() else None
        self.command: str = " ".join(about["command"].replace("\0", " ").split())
        self.functions: list[str] = about["functions"]
        self._path = path
        with path.open("rb") as file:
            self.calls, exited = _HEAD.unpack(file.read(_HEAD.size))
            totals = _TOTALS.iter_unpack(file.read(_TOTALS.size * len(self.functions)))
            places = _IN_FLIGHT.iter_unpack(file.read(_IN_FLIGHT.size * about["threads"]))
            self._records_start = file.tell()
        self.exited = bool(exited)
        self.kept = min(self.calls, (path.stat().st_size - self._records_start) // _RECORD.size)
        self.totals = {name: Totals(*row) for name, row in zip(self.functions, totals, strict=True)}
        self.in_flight = [
            InFlight(thread, start, self.functions[function])
            for thread, start, function in places
            if start
        ]

    def notes_with(self, field: str) -> list[dict[str, Any]]:
        return [note for note in self.notes if field in note]

    def records(self) -> Iterator[tuple[int, int, int, int, int, int, int]]:
        """Start, nanoseconds, bytes, thread, function, plugin and status, in no order."""
        with self._path.open("rb") as file:
            file.seek(self._records_start)
            for done in range(0, self.kept, _RECORDS_PER_READ):
                data = file.read(_RECORD.size * min(_RECORDS_PER_READ, self.kept - done))
                yield from (record for record in _RECORD.iter_unpack(data) if record[0])


def read_processes(folder: Path) -> list[Process]:
    processes = []
    for path in folder.glob("*.notes"):
        notes = []
        for line in path.read_bytes().split(b"\n"):
            # A crash or a full disk may have cut one short.
            with suppress(ValueError):
                notes.append(json.loads(line.decode(errors="replace")))
        if notes and "pid" in notes[0]:
            processes.append(Process(path.with_suffix(""), notes))
    return sorted(processes, key=lambda process: process.pid)
