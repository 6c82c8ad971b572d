"""Adds instructions and computations to an HloModuleProto."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xlaplug._programs import hlo
from xlaplug._programs.protobuf import (
    field,
    integers,
    number_in,
    submessage,
    submessages,
    with_fields,
)

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
NAME, OPCODE, SHAPE, LITERAL, DIMENSIONS, ID, OPERAND_IDS, CALLED_IDS = 1, 2, 3, 8, 14, 35, 36, 38
SHARDING, WINDOW, LITERAL_INT32S, MODULE_COMPUTATIONS = 40, 15, 4, 3
MODULE_ENTRY_NAME, MODULE_PROGRAM_SHAPE, MODULE_ENTRY_ID = 2, 4, 6
MODULE_ALIASES, MODULE_DONORS = 8, 18
COMPUTATION_INSTRUCTIONS, COMPUTATION_ID, COMPUTATION_ROOT_ID = 2, 5, 6
_TUPLE_INDEX, _DIRECTION, _LITERAL_SHAPE, _LAYOUT_MINOR_TO_MAJOR = 13, 63, 1, 1
_SHAPE_TYPE, _SHAPE_DIMENSIONS, _SHAPE_TUPLE_SHAPES, _SHAPE_LAYOUT, _SHAPE_DYNAMIC = 2, 3, 4, 5, 6
# These are values of PrimitiveType.
PRED, _S32 = 1, 4
# Newer releases of XLA keep the computation's id in the upper half of an instruction's id.
LOCAL_IDS = 2**32


class Value(NamedTuple):
    id: int
    shape: bytes

    @property
    def bounds(self) -> list[int]:
        return integers(memoryview(self.shape), _SHAPE_DIMENSIONS)

    @property
    def dynamic_dimensions(self) -> list[int]:
        flags = integers(memoryview(self.shape), _SHAPE_DYNAMIC)
        return [dimension for dimension, is_dynamic in enumerate(flags) if is_dynamic]

    @property
    def element(self) -> int:
        return number_in(memoryview(self.shape), _SHAPE_TYPE)

    @property
    def is_tuple(self) -> bool:
        return self.element == hlo.TUPLE

    def shape_with(self, element: int) -> bytes:
        return with_fields(memoryview(self.shape), {_SHAPE_TYPE: [element]})

    @property
    def parts(self) -> list[bytes]:
        return [bytes(x) for x in submessages(memoryview(self.shape), _SHAPE_TUPLE_SHAPES)]


def value_of(instruction: memoryview) -> Value:
    return Value(number_in(instruction, ID), bytes(submessage(instruction, SHAPE)))


def array_shape(*sizes: int, element: int = _S32) -> bytes:
    stated = b"".join(field(_SHAPE_DIMENSIONS, n) + field(_SHAPE_DYNAMIC, 0) for n in sizes)
    order = b"".join(field(_LAYOUT_MINOR_TO_MAJOR, n) for n in reversed(range(len(sizes))))
    return field(_SHAPE_TYPE, element) + stated + field(_SHAPE_LAYOUT, order)


def tuple_shape(*parts: bytes) -> bytes:
    return field(_SHAPE_TYPE, hlo.TUPLE) + b"".join(field(_SHAPE_TUPLE_SHAPES, x) for x in parts)


class NewIds:
    """Hands out ids that the module does not use yet."""

    def __init__(self, module: memoryview) -> None:
        ids = [
            number_in(instruction, ID)
            for computation in hlo.computations(module)
            for instruction in submessages(computation, COMPUTATION_INSTRUCTIONS)
        ]
        self._are_long = max(ids, default=0) >= LOCAL_IDS
        ids += [number_in(x, COMPUTATION_ID) for x in hlo.computations(module)]
        self._next = itertools.count(max((x % LOCAL_IDS for x in ids), default=0) + 1)

    def for_computation(self) -> int:
        return next(self._next)

    def inside(self, computation_id: int) -> Iterator[int]:
        upper = computation_id * LOCAL_IDS if self._are_long else 0
        return (upper + number for number in self._next)


class Builder:
    """Collects instructions, each after its operands. Numbers are int32 scalars."""

    def __init__(self, ids: Iterator[int]) -> None:
        self._ids = ids
        self.instructions: list[bytes] = []

    def add(self, opcode: str, shape: bytes, operands: Sequence[Value], rest: bytes = b"") -> Value:
        value = Value(next(self._ids), shape)
        encoded = [field(NAME, f"xlaplug.{value.id}"), field(ID, value.id)]
        encoded += [field(OPCODE, opcode), field(SHAPE, shape)]
        encoded += [field(OPERAND_IDS, operand.id) for operand in operands]
        self.instructions.append(b"".join(encoded) + rest)
        return value

    def copy(self, instruction: memoryview, operands: Sequence[Value]) -> None:
        """Add one of the program's own instructions, whose operands may have been replaced."""
        self.instructions.append(with_fields(instruction, {OPERAND_IDS: [x.id for x in operands]}))

    def as_computation(self, number: int, root: Value) -> bytes:
        head = field(NAME, f"xlaplug.{number}") + field(COMPUTATION_ID, number)
        body = b"".join(field(COMPUTATION_INSTRUCTIONS, x) for x in self.instructions)
        return head + body + field(COMPUTATION_ROOT_ID, root.id)

    def constant(self, number: int) -> Value:
        literal = field(_LITERAL_SHAPE, array_shape()) + field(LITERAL_INT32S, number)
        return self.add("constant", array_shape(), [], field(LITERAL, literal))

    def zeros(self, *sizes: int) -> Value:
        return self.add("broadcast", array_shape(*sizes), [self.constant(0)])

    def size(self, array: Value, dimension: int) -> Value:
        return self.add("get-dimension-size", array_shape(), [array], field(DIMENSIONS, dimension))

    def count(self, array: Value) -> Value:
        product = self.constant(1)
        for dimension in range(len(array.bounds)):
            product = self.add("multiply", array_shape(), [product, self.size(array, dimension)])
        return product

    def compare(self, left: Value, direction: str, right: Value) -> Value:
        return self.add(
            "compare", left.shape_with(PRED), [left, right], field(_DIRECTION, direction)
        )

    def pack(self, *values: Value, rest: bytes = b"") -> Value:
        return self.add("tuple", tuple_shape(*(x.shape for x in values)), values, rest)

    def unpack(self, packed: Value) -> list[Value]:
        return [
            self.add("get-tuple-element", shape, [packed], field(_TUPLE_INDEX, index))
            for index, shape in enumerate(packed.parts)
        ]
