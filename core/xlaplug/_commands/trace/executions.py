"""Reads what a traced process ran. csrc/layer/timing/timeline.h defines the file's layout."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# The status of an execution whose end the plugin did not report.
END_UNKNOWN = 255

_PROGRAMS, _DEVICES = 4096, 1024
_COUNT = struct.Struct("=Q")
_PROGRAM = struct.Struct("=12Q")
_DEVICE = struct.Struct("=4Q")
_EXECUTION = struct.Struct("=3Q2HI")
_DEVICES_START = _COUNT.size + _PROGRAMS * _PROGRAM.size
_EXECUTIONS_START = _DEVICES_START + _DEVICES * _DEVICE.size
_EXECUTIONS_PER_READ = 4096


class ProgramTotals(NamedTuple):
    compiles: int
    compile_nanoseconds: int
    loads: int
    launched: int
    ended: int
    failed: int
    ends_unknown: int
    device_nanoseconds: int
    queued_nanoseconds: int
    waiting_nanoseconds: int
    waiting_since: int
    waiters: int


class DeviceTotals(NamedTuple):
    launched: int
    busy_nanoseconds: int
    running_since: int
    running_program: int


class Execution(NamedTuple):
    """`start` is when the device turned to it. That and `end` are 0 if they never came."""

    launch: int
    start: int
    end: int
    program: int
    device: int
    status: int


class Timeline:
    """The sums by program and by device. Work that never ended counts until `end`."""

    def __init__(self, path: Path, end: int) -> None:
        self._path = path
        self.programs: dict[int, ProgramTotals] = {}
        self.devices: dict[int, DeviceTotals] = {}
        self.count = self.kept = 0
        with suppress(OSError), path.open("rb") as file:
            if len(tables := file.read(_EXECUTIONS_START)) == _EXECUTIONS_START:
                self._read_tables(tables, end)
                room = (path.stat().st_size - _EXECUTIONS_START) // _EXECUTION.size
                self.kept = min(self.count, room)

    def _read_tables(self, tables: bytes, end: int) -> None:
        (self.count,) = _COUNT.unpack_from(tables)
        for index, row in enumerate(_PROGRAM.iter_unpack(tables[_COUNT.size : _DEVICES_START])):
            if any(row):
                totals = ProgramTotals(*row)
                waiting = totals.waiting_nanoseconds + _since(totals.waiting_since, end)
                self.programs[index] = totals._replace(waiting_nanoseconds=waiting)
        for index, row in enumerate(_DEVICE.iter_unpack(tables[_DEVICES_START:])):
            if not (device := DeviceTotals(*row)).launched:
                continue
            rest = _since(device.running_since, end)
            self.devices[index] = device._replace(busy_nanoseconds=device.busy_nanoseconds + rest)
            if running := self.programs.get(device.running_program):
                self.programs[device.running_program] = running._replace(
                    device_nanoseconds=running.device_nanoseconds + rest
                )

    def executions(self) -> Iterator[Execution]:
        """Yield those that were kept, in any order."""
        if not self.kept:
            return
        with self._path.open("rb") as file:
            file.seek(_EXECUTIONS_START)
            for done in range(0, self.kept, _EXECUTIONS_PER_READ):
                data = file.read(_EXECUTION.size * min(_EXECUTIONS_PER_READ, self.kept - done))
                for one in map(Execution._make, _EXECUTION.iter_unpack(data)):
                    if one.launch and one.program in self.programs and one.device in self.devices:
                        yield one


def _since(start: int, end: int) -> int:
    return max(end - start, 0) if start else 0
