"""Carries a change to a module's text over to its HloModuleProto.

XLA's text is not exact: it loses the sign of a zero in a constant, subnormal numbers and the
shardings. So only new instructions are taken from the text, and all else from the original.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

from xlaplug_plugins.jaxlib.job import hlo_hook

_Data: TypeAlias = memoryview | bytes
_Value: TypeAlias = int | _Data

_MODULE_COMPUTATIONS, _MODULE_ENTRY_ID, _COMPUTATION_INSTRUCTIONS = 3, 6, 2
_NAME, _OPCODE, _LITERAL, _DIMENSIONS = 1, 2, 8, 14
# These hold an instruction's own id, and those of its operands, predecessors and computations.
_ID_FIELDS = (35, 36, 37, 38)
_NUMBER, _BYTES, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
_AS_IOTA: Mapping[int, Sequence[_Value]] = {_OPCODE: [b"iota"], _LITERAL: [], _DIMENSIONS: [0]}


def text_of(module: bytes) -> str:
    """An iota stands in for each constant, because that may be large."""

    def without_value(instruction: _Data) -> _Data:
        is_constant = _values(instruction, _OPCODE) == [b"constant"]
        return _with(instruction, _AS_IOTA) if is_constant else instruction

    return hlo_hook.print_module(_map_instructions(module, without_value))


def rewritten(module: bytes, rewrite: Callable[[str], str]) -> bytes:
    """`rewrite` may add instructions and computations, and replace collectives."""
    originals = {
        _name_of(instruction): instruction
        for computation in _messages(module, _MODULE_COMPUTATIONS)
        for instruction in _messages(computation, _COMPUTATION_INSTRUCTIONS)
        if not hlo_hook.COLLECTIVE.match(_messages(instruction, _OPCODE)[0])
    }

    def restored(instruction: _Data) -> _Data:
        if (original := originals.pop(_name_of(instruction), None)) is None:
            return instruction
        return _with(original, {number: _values(instruction, number) for number in _ID_FIELDS})

    new = _map_instructions(hlo_hook.parse_module(rewrite(text_of(module))), restored)
    assert not originals, "XLA's parser must keep the name of every instruction."
    return _with(module, {x: _values(new, x) for x in (_MODULE_COMPUTATIONS, _MODULE_ENTRY_ID)})


def _map_instructions(module: bytes, function: Callable[[_Data], _Data]) -> bytes:
    def mapped(computation: _Data) -> bytes:
        instructions = map(function, _messages(computation, _COMPUTATION_INSTRUCTIONS))
        return _with(computation, {_COMPUTATION_INSTRUCTIONS: list(instructions)})

    computations = map(mapped, _messages(module, _MODULE_COMPUTATIONS))
    return _with(module, {_MODULE_COMPUTATIONS: list(computations)})


def _name_of(instruction: _Data) -> bytes:
    return bytes(_messages(instruction, _NAME)[0])


def _values(message: _Data, number: int) -> list[_Value]:
    return [value for found, value, _ in _fields(message) if found == number]


def _messages(message: _Data, number: int) -> list[memoryview]:
    return [x for x in _values(message, number) if isinstance(x, memoryview)]


def _with(message: _Data, changes: Mapping[int, Sequence[_Value]]) -> bytes:
    parts: list[bytes | memoryview] = [x for n, _, x in _fields(message) if n not in changes]
    for number, values in changes.items():
        for value in values:
            if isinstance(value, int):
                parts += [_varint(number << 3 | _NUMBER), _varint(value)]
            else:
                parts += [_varint(number << 3 | _BYTES), _varint(len(value)), value]
    return b"".join(parts)


def _fields(message: _Data) -> Iterator[tuple[int, _Value, memoryview]]:
    """Yield the number, the value and the whole encoding of each field."""
    data, end = memoryview(message), 0
    while (start := end) < len(data):
        tag, end = _read_varint(data, start)
        value: _Value
        if (kind := tag & 7) == _NUMBER:
            value, end = _read_varint(data, end)
        else:
            size, end = _read_varint(data, end) if kind == _BYTES else (_FIXED_SIZES[kind], end)
            value, end = data[end : end + size], end + size
        yield tag >> 3, value, data[start:end]


def _read_varint(data: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[position]) >= 0x80:
        value, shift, position = value | (byte & 0x7F) << shift, shift + 7, position + 1
    return value | byte << shift, position + 1


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
