"""Reads one process's log. csrc/layer/capture/ writes it."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from xlaplug._base.text import parse_json
from xlaplug._programs.array_type import BY_XLA_NUMBER, MAX_RANK, ArrayType
from xlaplug._recording.data import StoredArray, digest_of
from xlaplug._recording.folder import unreadable

_CHECKSUM_LENGTH = 16
# This holds a call with over a million arguments. A longer line fails its checksum.
_MAX_LINE_BYTES = 64 << 20
_DTYPES = frozenset(BY_XLA_NUMBER.values())


class Compile(NamedTuple):
    format: str
    code: str
    options: str
    name: str = ""
    has_returned: bool = False
    has_succeeded: bool = False


class Source(NamedTuple):
    call: int
    result: int
    row: int


class LoggedCall(NamedTuple):
    """The arguments and their sources are listed device by device."""

    number: int
    program: int
    devices: tuple[int, ...]
    arguments: list[StoredArray]
    sources: list[Source | None]


@dataclass(eq=False)
class Log:
    """The lines before the first damaged one. Later ones are not trusted to be in step."""

    label: str
    rank: int | None = None
    job: str = ""
    xla_flags: str = ""
    call_count: int = 0
    has_exited: bool = False
    # This is None if the process was recorded to its end, 0 for the size limit, or else an errno.
    stopped: int | None = None
    is_damaged: bool = False
    compiles: dict[int, Compile] = field(default_factory=dict)
    arrays: dict[int, StoredArray] = field(default_factory=dict)
    calls: dict[int, LoggedCall] = field(default_factory=dict)
    # For each call that could not be recorded: its program, its devices and the reason.
    dropped: dict[int, tuple[int | None, tuple[int, ...], str]] = field(default_factory=dict)
    skipped: Counter[tuple[int, tuple[int, ...]]] = field(default_factory=Counter)


def read_log(path: Path) -> Log:
    log = Log(f"the process of {path.name}")
    try:
        with path.open("rb") as file:
            status = _checked(file.readline(_MAX_LINE_BYTES))
            log.call_count, log.has_exited = _count(status["calls"]), status["exited"] is True
            log.stopped = None if status["stopped"] is None else _count(status["stopped"], 2**16)
            # A line after these was cut short by a crash or a full disk, or is still being written.
            for _ in range(_count(status["lines"])):
                _add(log, _checked(file.readline(_MAX_LINE_BYTES)))
    except (ValueError, TypeError, KeyError):
        log.is_damaged = True
    except OSError as failure:
        raise unreadable(path, failure) from None
    return log


def _checked(line: bytes) -> Any:
    checksum, _, text = line.removesuffix(b"\n").partition(b" ")
    if digest_of(text)[:_CHECKSUM_LENGTH].encode() != checksum:
        raise ValueError(checksum)
    return parse_json(text.decode(errors="replace"))


def _add(log: Log, line: Any) -> None:
    match line["event"]:
        case "process":
            rank = _text(line["rank"]).strip()
            log.rank = int(rank) if rank.isdecimal() and len(rank) < 10 else None
            log.label = f"process {_count(line['pid'])}" if log.rank is None else f"rank {log.rank}"
            log.job, log.xla_flags = _text(line["job"]), _text(line["xla_flags"])
        case "program":
            texts = _text(line["format"]), _text(line["code"]), _text(line["options"])
            log.compiles[_count(line["id"])] = Compile(*texts)
        case "compiled":
            started = log.compiles[line["program"]]
            ending = _text(line["name"]), True, not line["failed"]
            log.compiles[line["program"]] = Compile(*started[:3], *ending)
        case "array":
            log.arrays[_count(line["id"])] = _array(line)
        case "call":
            call = _call(log, line)
            log.calls[call.number] = call
        case "dropped":
            program = None if line["program"] is None else _program(log, line)
            log.dropped[_count(line["number"])] = program, _devices(line), _text(line["reason"])
        case "skipped" if line["program"] is not None:
            log.skipped[_program(log, line), _devices(line)] += _count(line["count"])
        case "skipped":
            pass
        case unknown:
            raise ValueError(unknown)


def _array(line: Any) -> StoredArray:
    shape, order = tuple(map(_count, line["shape"])), tuple(map(_count, line["minor_to_major"]))
    fits_numpy = len(shape) <= MAX_RANK and math.prod(filter(None, shape)) < 2**58
    if line["dtype"] not in _DTYPES or not fits_numpy or sorted(order) != list(range(len(shape))):
        raise ValueError(line)
    return StoredArray(ArrayType(line["dtype"], shape), order, _text(line["data"]))


def _call(log: Log, line: Any) -> LoggedCall:
    devices = _devices(line)
    arguments = [log.arrays[number] for number in line["arguments"]]
    sources = [None if x is None else Source(*map(_count, x)) for x in line["sources"]]
    if len(sources) != len(arguments) or (devices and len(arguments) % len(devices)):
        raise ValueError(line)
    return LoggedCall(_count(line["number"]), _program(log, line), devices, arguments, sources)


def _program(log: Log, line: Any) -> int:
    if (number := _count(line["program"])) not in log.compiles:
        raise KeyError(number)
    return number


def _devices(line: Any) -> tuple[int, ...]:
    """An id is -1 if the plugin did not tell it."""
    return tuple(_count(number + 1) - 1 for number in line["devices"])


def _count(value: object, limit: int = 2**63) -> int:
    if type(value) is not int or not 0 <= value < limit:
        raise ValueError(value)
    return value


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(value)
    return value
