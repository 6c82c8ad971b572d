"""Finds and rewrites each minimum or maximum of floats in an HloModuleProto."""

import re
from collections.abc import Sequence

from xlaplug._programs import hlo
from xlaplug._programs.array_type import BY_XLA_NUMBER
from xlaplug._programs.hlo_editing import (
    CALLED_IDS,
    COMPUTATION_ID,
    COMPUTATION_INSTRUCTIONS,
    COMPUTATION_ROOT_ID,
    LOCAL_IDS,
    MODULE_COMPUTATIONS,
    OPCODE,
    OPERAND_IDS,
    SHAPE,
    SHARDING,
    Builder,
    NewIds,
    Value,
    array_shape,
    value_of,
)
from xlaplug._programs.ordered_integers import from_floats, reverse_negatives
from xlaplug._programs.protobuf import (
    field,
    integers,
    number_in,
    submessages,
    text_in,
    with_fields,
)

_PARAMETER_NUMBER = 9
_COLLECTIVES = ("all-reduce", "all-reduce-start", "reduce-scatter")
_EXTREMES = ("maximum", "minimum")
_REDUCTIONS = ("reduce", "scatter", "all-reduce", "reduce-scatter")
# For f16, f32, f64 and bf16 in XLA's PrimitiveType, the signed integer and the width.
_INTEGERS = {10: (3, 16), 11: (4, 32), 12: (5, 64), 16: (3, 16)}
# These are f8e5m2, f8e4m3fn, f8e4m3 and f8e3m4. Other narrow floats spell a NaN differently.
_INTEGERS |= dict.fromkeys((19, 20, 28, 29), (2, 8))


def has_float_collective(module: memoryview) -> bool:
    """The compiler may have added conversions to a reducer, so any of its instructions counts."""
    computations = {number_in(x, COMPUTATION_ID): x for x in hlo.computations(module)}
    collectives = (x for each in computations.values() for x in _named(each, _COLLECTIVES))
    return any(
        "float" in BY_XLA_NUMBER.get(value_of(extreme).element, "")
        for collective in collectives
        for reducer in integers(collective, CALLED_IDS)
        for extreme in _named(computations[reducer], _EXTREMES)
    )


def _named(computation: memoryview, opcodes: Sequence[str]) -> list[memoryview]:
    """Search the bytes first, because decoding every instruction is slow."""
    pattern = re.compile(b"|".join(re.escape(field(OPCODE, name)) for name in opcodes))
    if not pattern.search(computation):
        return []
    found = filter(pattern.search, submessages(computation, COMPUTATION_INSTRUCTIONS))
    return [x for x in found if text_in(x, OPCODE) in opcodes]


def rewritten(module: memoryview) -> bytes:
    reducers, ids, computations = _float_reducers(module), NewIds(module), list[bytes]()
    for computation in hlo.computations(module):
        out = _Writer(ids.inside(number_in(computation, COMPUTATION_ID)))
        values: dict[int, Value] = {}
        for instruction in submessages(computation, COMPUTATION_INSTRUCTIONS):
            result = value_of(instruction)
            local_id, called = result.id % LOCAL_IDS, integers(instruction, CALLED_IDS)
            operands = [values[x % LOCAL_IDS] for x in integers(instruction, OPERAND_IDS)]
            reducer = text_in(instruction, OPCODE) in _REDUCTIONS and reducers.get(called[0])
            if reducer and result.element in _INTEGERS:
                out.element, out.bits = _INTEGERS[result.element]
                number = ids.for_computation()
                computations.append(_integer_reducer(ids, number, reducer, out.element))
                result = _rewrite(out, instruction, operands, reducer, number)
            else:
                out.copy(instruction, operands)
            values[local_id] = result
        root = values[number_in(computation, COMPUTATION_ROOT_ID) % LOCAL_IDS]
        changed = with_fields(computation, {COMPUTATION_INSTRUCTIONS: out.instructions})
        computations.append(changed + field(COMPUTATION_ROOT_ID, root.id))
    return with_fields(module, {MODULE_COMPUTATIONS: computations})


class _Writer(Builder):
    element = bits = 0

    def apply(self, opcode: str, *operands: Value) -> Value:
        return self.add(opcode, operands[0].shape_with(self.element), operands)

    def full(self, like: Value, number: int) -> Value:
        # A broadcast has no dynamic size, even if `like` has one.
        shape = array_shape(*like.bounds, element=self.element)
        return self.add("broadcast", shape, [self.apply("convert", self.constant(number))])

    def where_nan(self, floats: Value, replacement: Value, otherwise: Value) -> Value:
        is_nan = self.compare(floats, "NE", floats)
        return self.add("select", otherwise.shape, [is_nan, replacement, otherwise])


def _rewrite(
    out: _Writer, instruction: memoryview, operands: list[Value], reducer: str, callee: int
) -> Value:
    floats = value_of(instruction)
    mapped = [from_floats(out, x, reducer) if x.element == floats.element else x for x in operands]
    reduced = Value(floats.id, floats.shape_with(out.element))
    changed = with_fields(instruction, {SHAPE: [reduced.shape], CALLED_IDS: [callee]})
    out.copy(memoryview(changed), mapped)
    sharding = b"".join(field(SHARDING, bytes(x)) for x in submessages(instruction, SHARDING))
    return out.add("bitcast-convert", floats.shape, [reverse_negatives(out, reduced)], sharding)


def _integer_reducer(ids: NewIds, number: int, opcode: str, element: int) -> bytes:
    out, scalar = Builder(ids.inside(number)), array_shape(element=element)
    parameters = [out.add("parameter", scalar, [], field(_PARAMETER_NUMBER, n)) for n in (0, 1)]
    return out.as_computation(number, out.add(opcode, scalar, parameters))


def _float_reducers(module: memoryview) -> dict[int, str]:
    """Return the opcode of each computation that is a minimum or maximum of floats, by its id."""
    found = {}
    for computation in hlo.computations(module):
        instructions = submessages(computation, COMPUTATION_INSTRUCTIONS)
        opcode = text_in(instructions[-1], OPCODE) if len(instructions) == 3 else ""
        if opcode in _EXTREMES and value_of(instructions[-1]).element in _INTEGERS:
            found[number_in(computation, COMPUTATION_ID)] = opcode
    return found
