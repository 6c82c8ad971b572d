"""Decodes XLA's literals, which are the arrays in a snapshot. Damage raises ValueError."""

import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._programs import hlo
from xlaplug._programs.array_type import MAX_RANK, ArrayType
from xlaplug._programs.protobuf import number_in, submessage, submessages
from xlaplug.errors import UnimplementedError

# Field numbers in XLA's xla_data.proto. Each element type has a field of its own for its values.
_LITERAL_SHAPE, _LITERAL_PARTS, _SHAPE_TYPE, _SHAPE_TUPLE_SHAPES = 1, 10, 2, 4
_VARINT_FIELDS = {"bool": 2, "int32": 4, "int64": 5, "uint32": 6, "uint64": 7}
_RAW_FIELDS = (3, 8, 9, 11, 12, 13, *range(15, 34), 35, 36)
_SHAPE_SIZE_BYTES = 8


def from_proto(literal: memoryview) -> list[NDArray[Any]]:
    """Return the arrays of a LiteralProto, with its tuples flattened."""
    arrays, pending = [], [literal]
    while pending:
        shape = submessage(literal := pending.pop(), _LITERAL_SHAPE)
        if number_in(shape, _SHAPE_TYPE) == hlo.TUPLE:
            pending += reversed(submessages(literal, _LITERAL_PARTS))
            continue
        stated = _array_type(shape)
        if number := _VARINT_FIELDS.get(stated.dtype_name):
            flat = _varints(b"".join(submessages(literal, number))).astype(stated.dtype)
        else:
            data = b"".join(x for number in _RAW_FIELDS for x in submessages(literal, number))
            flat = np.frombuffer(data, stated.dtype)
        arrays.append(_in_logical_order(flat, shape, stated))
    return arrays


def from_stream(data: memoryview) -> list[NDArray[Any]]:
    """Read the form for large literals: the size of a shape, that shape, and the bare elements."""
    end = _SHAPE_SIZE_BYTES + int.from_bytes(data[:_SHAPE_SIZE_BYTES], "little")
    arrays, pending, data = [], [data[_SHAPE_SIZE_BYTES:end]], data[end:]
    while pending:
        if number_in(shape := pending.pop(), _SHAPE_TYPE) == hlo.TUPLE:
            pending += reversed(submessages(shape, _SHAPE_TUPLE_SHAPES))
            continue
        stated = _array_type(shape)
        count, bits = math.prod(stated.shape), _packed_bits(stated)
        size = -(-count * bits // 8)
        stored: NDArray[Any] = np.frombuffer(data[:size], np.uint8)
        data = data[size:]
        if bits < 8:
            shifted = stored[:, None] >> np.arange(0, 8, bits, dtype=np.uint8)
            stored = (shifted & (1 << bits) - 1).reshape(-1)[:count]
        arrays.append(_in_logical_order(stored.view(stated.dtype), shape, stated))
    if data:
        raise ValueError("an array has more data than its shape holds")
    return arrays


def _array_type(shape: memoryview) -> ArrayType:
    if (stated := hlo.array_type(shape)) is None:
        raise UnimplementedError(
            "The snapshot has a token, or an array of dynamic shape or of an unknown type.",
            hint="Make the snapshot of a function that takes and returns arrays of fixed shape.",
        )
    if len(stated.shape) > MAX_RANK:
        raise ValueError("an array has too many dimensions")
    return stated


def _packed_bits(stated: ArrayType) -> int:
    """Types of 1, 2 or 4 bits share a byte, in which the first element has the lowest bits."""
    if stated.dtype_name == "bool":
        return 1
    narrow = re.fullmatch(r"[a-z]+([124])(?:_\w+)?", stated.dtype_name)
    return int(narrow[1]) if narrow else 8 * stated.dtype.itemsize


def _varints(data: bytes) -> NDArray[np.uint64]:
    """Decode all numbers at once, because a weight may have millions of them."""
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw < 0x80)
    lengths = np.diff(ends, prepend=-1)
    values = np.zeros(len(ends), np.uint64)
    for place in range(min(lengths.max(initial=0), 10)):
        longer = lengths > place
        digits = raw[(ends - lengths + 1)[longer] + place] & 0x7F
        values[longer] |= digits.astype(np.uint64) << np.uint64(7 * place)
    return values


def _in_logical_order(flat: NDArray[Any], shape: memoryview, stated: ArrayType) -> NDArray[Any]:
    order = hlo.major_to_minor(shape)
    if sorted(order) != list(range(len(stated.shape))):
        raise ValueError("a layout does not name each dimension once")
    stored = flat.reshape([stated.shape[axis] for axis in order])
    return stored.transpose(np.argsort(order).tolist()).copy()
