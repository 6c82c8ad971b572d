"""Gives an HLO module's parameters and results the form in which buffers are passed.

A layout says only how an array is stored, so the default one gives the same values. A plugin would
otherwise read a buffer as if it had the stated layout.
"""

from collections.abc import Sequence

from xlaplug._programs import hlo
from xlaplug._programs.hlo_editing import (
    CALLED_IDS,
    COMPUTATION_ID,
    COMPUTATION_INSTRUCTIONS,
    MODULE_ALIASES,
    MODULE_COMPUTATIONS,
    MODULE_DONORS,
    MODULE_ENTRY_ID,
    MODULE_ENTRY_NAME,
    MODULE_PROGRAM_SHAPE,
    OPCODE,
    SHAPE,
    Builder,
    NewIds,
    Value,
)
from xlaplug._programs.protobuf import (
    field,
    integers,
    number_in,
    replaced,
    submessage,
    submessages,
    text_in,
    with_fields,
)

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_PARAMETER_NUMBER = 9
_PROGRAM_SHAPE_PARAMETERS, _PROGRAM_SHAPE_RESULT, _PROGRAM_SHAPE_NAMES = 1, 2, 3
_SHAPE_DIMENSIONS, _SHAPE_TUPLE_SHAPES, _SHAPE_LAYOUT = 3, 4, 5
_LAYOUT_MINOR_TO_MAJOR = 1


def plain(module: bytes, partitions: int) -> bytes:
    """With several partitions, a tuple is kept, because its sharding is stated for the whole."""
    try:
        module = _with_default_layouts(module)
        return _without_tuples(module) if partitions == 1 else module
    except RecursionError:
        # Protobuf refuses much shallower nesting, so the plugin reports it.
        return module


def _with_default_layouts(module: bytes) -> bytes:
    message = memoryview(module)
    parameters, results = hlo.entry_shapes(message)
    if all(_default(shape) == shape for shape in parameters + results):
        return module

    def in_program_shape(shape: memoryview) -> bytes:
        changed = replaced(shape, _PROGRAM_SHAPE_PARAMETERS, _default)
        return replaced(memoryview(changed), _PROGRAM_SHAPE_RESULT, _default)

    def in_instruction(instruction: memoryview) -> bytes:
        is_parameter = text_in(instruction, OPCODE) == "parameter"
        return replaced(instruction, SHAPE, _default) if is_parameter else bytes(instruction)

    def in_computation(computation: memoryview) -> bytes:
        if number_in(computation, COMPUTATION_ID) != number_in(message, MODULE_ENTRY_ID):
            return bytes(computation)
        return replaced(computation, COMPUTATION_INSTRUCTIONS, in_instruction)

    changed = replaced(message, MODULE_PROGRAM_SHAPE, in_program_shape)
    return replaced(memoryview(changed), MODULE_COMPUTATIONS, in_computation)


def _without_tuples(module: bytes) -> bytes:
    """Add an entry that takes and returns each array of a tuple by itself, in the same order."""
    message = memoryview(module)
    parameters, results = hlo.entry_shapes(message)
    if not any(Value(0, bytes(shape)).is_tuple for shape in parameters + results):
        return module
    ids = NewIds(message)
    number = ids.for_computation()
    out, arrays = Builder(ids.inside(number)), list[bytes]()

    def packed(shape: bytes) -> Value:
        if (value := Value(0, shape)).is_tuple:
            return out.pack(*map(packed, value.parts))
        arrays.append(shape)
        return out.add("parameter", shape, [], field(_PARAMETER_NUMBER, len(arrays) - 1))

    def unpacked(value: Value) -> list[Value]:
        return [y for x in out.unpack(value) for y in unpacked(x)] if value.is_tuple else [value]

    returned = submessage(submessage(message, MODULE_PROGRAM_SHAPE), _PROGRAM_SHAPE_RESULT)
    callee = field(CALLED_IDS, number_in(message, MODULE_ENTRY_ID))
    call = out.add("call", bytes(returned), [packed(bytes(x)) for x in parameters], callee)
    root = out.pack(*unpacked(call))
    shape = b"".join(field(_PROGRAM_SHAPE_PARAMETERS, x) for x in arrays)
    shape += b"".join(field(_PROGRAM_SHAPE_NAMES, f"p{index}") for index in range(len(arrays)))
    changes: dict[int, Sequence[int | bytes]] = {
        MODULE_PROGRAM_SHAPE: [shape + field(_PROGRAM_SHAPE_RESULT, root.shape)],
        MODULE_ENTRY_ID: [number],
        MODULE_ENTRY_NAME: [f"xlaplug.{number}".encode()],
        # These only save memory, and they name the parameters by their former numbers.
        MODULE_ALIASES: [],
        MODULE_DONORS: [],
    }
    entry = out.as_computation(number, root)
    return with_fields(message, changes) + field(MODULE_COMPUTATIONS, entry)


def _default(shape: memoryview) -> bytes:
    if submessages(shape, _SHAPE_TUPLE_SHAPES):
        return replaced(shape, _SHAPE_TUPLE_SHAPES, _default)
    if hlo.is_stored_plainly(shape):
        return bytes(shape)
    rank = len(integers(shape, _SHAPE_DIMENSIONS))
    layout = b"".join(field(_LAYOUT_MINOR_TO_MAJOR, axis) for axis in reversed(range(rank)))
    return with_fields(shape, {_SHAPE_LAYOUT: [layout]})
