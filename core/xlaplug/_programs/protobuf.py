"""The protobuf wire format. XLA publishes no Python classes for the few messages needed here."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence

from xlaplug.errors import InvalidArgumentError

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


def field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | _FIXED64) + struct.pack("<d", value)
    data = value.encode(errors="surrogateescape") if isinstance(value, str) else value
    return _varint(number << 3 | _BYTES) + _varint(len(data)) + data


def submessages(message: memoryview, number: int) -> list[memoryview]:
    return [v for n, v in _fields(message) if n == number and isinstance(v, memoryview)]


def submessage(message: memoryview, number: int) -> memoryview:
    """Return a field that must occur exactly once."""
    found = submessages(message, number)
    if len(found) != 1:
        raise _damaged(f"field {number} occurs {len(found)} times")
    return found[0]


def integers(message: memoryview, number: int) -> list[int]:
    """Return the values of a repeated integer field, whether or not it is packed."""
    found = []
    for value in (v for n, v in _fields(message) if n == number):
        if isinstance(value, int):
            found.append(value)
        else:
            while value:
                item, value = _take_varint(value)
                found.append(item)
    return found


def number_in(message: memoryview, number: int) -> int:
    """Return an integer field. Protobuf leaves out one whose value is 0."""
    return sum(integers(message, number))


def text_in(message: memoryview, number: int) -> str:
    """Return a string field, which is empty if it is absent."""
    return b"".join(submessages(message, number)[-1:]).decode(errors="replace")


def signed(message: memoryview, number: int) -> list[int]:
    """Return the values of an `int32` or `int64` field."""
    return [value - (value >> 63 << 64) for value in integers(message, number)]


def double_in(message: memoryview, number: int) -> float | None:
    while message:
        found, _, rest = _take_field(message)
        if found == number and message[0] & 7 == _FIXED64:
            return float(struct.unpack_from("<d", message, len(message) - len(rest) - 8)[0])
        message = rest
    return None


def replaced(
    message: memoryview, number: int, change: Callable[[memoryview], bytes | None]
) -> bytes:
    """Return the message, with each submessage in that field changed, or dropped for None."""
    pieces: list[bytes | memoryview] = []
    while message:
        found, value, rest = _take_field(message)
        if found == number and isinstance(value, memoryview):
            changed = change(value)
            pieces.append(b"" if changed is None else field(number, changed))
        else:
            pieces.append(message[: len(message) - len(rest)])
        message = rest
    return b"".join(pieces)


def with_fields(message: memoryview, changes: Mapping[int, Sequence[int | bytes]]) -> bytes:
    """Return the message, with new values in place of all that those fields had."""
    pieces: list[bytes | memoryview] = []
    while message:
        found, _, rest = _take_field(message)
        if found not in changes:
            pieces.append(message[: len(message) - len(rest)])
        message = rest
    return b"".join(pieces + [field(n, x) for n, values in changes.items() for x in values])


def take_delimited(data: memoryview) -> tuple[memoryview, memoryview]:
    """Return a message that follows its size, and the rest."""
    size, rest = _take_varint(data)
    if size > len(rest):
        raise _damaged("it is cut short")
    return rest[:size], rest[size:]


def _damaged(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The HLO proto is damaged: {problem}.", hint="Copy or export it again."
    )


def _varint(value: int) -> bytes:
    value %= 2**64
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _take_varint(data: memoryview) -> tuple[int, memoryview]:
    if data and data[0] < 0x80:
        return data[0], data[1:]
    value = 0
    for index, byte in enumerate(data[:10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value % 2**64, data[index + 1 :]
    raise _damaged("a number is cut short or too long")


def _fields(rest: memoryview) -> Iterator[tuple[int, int | memoryview | None]]:
    while rest:
        number, value, rest = _take_field(rest)
        yield number, value


def _take_field(data: memoryview) -> tuple[int, int | memoryview | None, memoryview]:
    """Return a field's number, its value and the rest. A field of fixed size has no value."""
    key, rest = _take_varint(data)
    number, wire_type = key >> 3, key & 7
    if wire_type == _VARINT:
        return number, *_take_varint(rest)
    if wire_type == _BYTES:
        size, rest = _take_varint(rest)
    elif wire_type in (_FIXED32, _FIXED64):
        size = 4 if wire_type == _FIXED32 else 8
    else:
        raise _damaged(f"a field has the wire type {wire_type}")
    if size > len(rest):
        raise _damaged("a field is cut short")
    return number, rest[:size] if wire_type == _BYTES else None, rest[size:]
