"""Reads an XSpace, the message in which XLA's profilers report their events.

An XSpace has planes, such as a device or the host. A plane has lines, such as a stream or a
thread, and tables of names that its events refer to by number.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from xlaplug._programs import protobuf
from xlaplug.errors import InvalidArgumentError

Statistic = tuple[str, int | float | str | None]


class Event(NamedTuple):
    """`start` is a Unix time in nanoseconds."""

    name: str
    start: int
    picoseconds: int
    statistics: list[memoryview]


class Line(NamedTuple):
    id: int
    name: str
    origin: int
    message: memoryview


class Plane:
    def __init__(self, message: memoryview) -> None:
        self.name = protobuf.text_in(message, 2)
        self.lines = [_read_line(line) for line in protobuf.submessages(message, 3)]
        self._events = {
            number: (protobuf.text_in(x, 4) or protobuf.text_in(x, 2), protobuf.submessages(x, 5))
            for number, x in _table(message, 4)
        }
        self._names = {number: protobuf.text_in(x, 2) for number, x in _table(message, 5)}
        # Most statistics, such as a kernel's module, are the same in many events.
        self.read_statistic = lru_cache(2**16)(self._read_statistic)

    def events(self, line: Line) -> Iterator[Event]:
        """Yield the line's events, except for sums, which have no time."""
        for number, event in protobuf._fields(line.message):
            if number != 4 or not isinstance(event, memoryview):
                continue
            numbers, statistics = {}, []
            for field, value in protobuf._fields(event):
                if isinstance(value, int):
                    numbers[field] = _to_signed(value)
                elif field == 4 and value is not None:
                    statistics.append(value)
            if 5 not in numbers:
                name, shared = self._events.get(numbers.get(1, 0), ("", []))
                start = line.origin + numbers.get(2, 0) // 1000
                yield Event(name, start, max(numbers.get(3, 0), 0), shared + statistics)

    def _read_statistic(self, message: memoryview) -> Statistic:
        """The value is None if it is binary."""
        fields = dict(protobuf._fields(message))
        name = self._names.get(protobuf.number_in(message, 1), "")
        if (real := protobuf.double_in(message, 2)) is not None:
            return name, real if math.isfinite(real) else str(real)
        if isinstance(value := fields.get(3), int):
            return name, value
        if isinstance(value := fields.get(4), int):
            return name, _to_signed(value)
        if isinstance(value := fields.get(7), int):
            return name, self._names.get(value)
        return name, protobuf.text_in(message, 5) if 5 in fields else None


class XSpace:
    """This and the planes' methods raise `InvalidArgumentError` for a damaged message."""

    def __init__(self, data: bytes) -> None:
        message = memoryview(data)
        try:
            planes = protobuf.submessages(message, 1)
        except InvalidArgumentError:
            # XLA returns a buffer that is one zero byte too long.
            message = memoryview(data.removesuffix(b"\0"))
            planes = protobuf.submessages(message, 1)
        self.planes = [Plane(plane) for plane in planes]
        texts = protobuf.submessages(message, 2) + protobuf.submessages(message, 3)
        self.warnings = [bytes(text).decode(errors="replace") for text in texts]


def _read_line(message: memoryview) -> Line:
    # A line may have millions of events, so they are passed over only once.
    head = memoryview(protobuf.with_fields(message, {4: ()}))
    number = _signed(head, 1)
    name = protobuf.text_in(head, 11) or protobuf.text_in(head, 2) or f"line {number}"
    return Line(number, name, _signed(head, 3), message)


def _table(plane: memoryview, number: int) -> Iterator[tuple[int, memoryview]]:
    for entry in protobuf.submessages(plane, number):
        for value in protobuf.submessages(entry, 2):
            yield _signed(entry, 1), value


def _signed(message: memoryview, number: int) -> int:
    return sum(protobuf.signed(message, number))


def _to_signed(value: int) -> int:
    return value - (value >> 63 << 64)
