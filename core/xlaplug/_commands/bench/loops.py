"""Counts the flops of an HloModuleProto with loops. XLA's own count has each body only once."""

from collections.abc import Sequence
from functools import cache

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import hlo
from xlaplug._programs.hlo_editing import (
    CALLED_IDS,
    COMPUTATION_ID,
    COMPUTATION_ROOT_ID,
    ID,
    LITERAL,
    LITERAL_INT32S,
    LOCAL_IDS,
    MODULE_ALIASES,
    MODULE_DONORS,
    MODULE_ENTRY_ID,
    MODULE_ENTRY_NAME,
    MODULE_PROGRAM_SHAPE,
    NAME,
    OPCODE,
)
from xlaplug._programs.hlo_operations import Computation
from xlaplug._programs.protobuf import (
    integers,
    number_in,
    signed,
    submessage,
    submessages,
    text_in,
    with_fields,
)

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_COMPUTATION_PROGRAM_SHAPE = 4
_INSTRUCTION_TUPLE_INDEX, _INSTRUCTION_DIRECTION, _LITERAL_INT64S = 13, 63, 5


class _UnknownCountError(Exception):
    pass


def count_with_loops(module: bytes) -> float | None:
    """Return None if the count depends on values, as with a branch or most `while` loops."""
    message = memoryview(module)
    computations = {number_in(x, COMPUTATION_ID): x for x in hlo.computations(message)}

    @cache
    def once(number: int) -> float:
        entry = computations[number]
        changes: dict[int, Sequence[int | bytes]] = {
            MODULE_ENTRY_ID: [number],
            MODULE_ENTRY_NAME: [bytes(submessage(entry, NAME))],
            MODULE_PROGRAM_SHAPE: [bytes(submessage(entry, _COMPUTATION_PROGRAM_SHAPE))],
            MODULE_ALIASES: [],
            MODULE_DONORS: [],
        }
        return max(jaxlib.count_flops(with_fields(message, changes), is_hlo=True), 0)

    @cache
    def repeated(number: int) -> float:
        """Return what the loops in this computation add to `once`."""
        computation, total = Computation(computations[number]), 0.0
        for instruction in computation.instructions:
            opcode, called = text_in(instruction, OPCODE), integers(instruction, CALLED_IDS)
            if opcode == "while":
                (start,), (body, condition) = computation.operands_of(instruction), called
                trips = _trips(computation, start, computations[condition], computations[body])
                total += (trips - 1) * once(body) + trips * repeated(body)
            elif opcode == "call":
                total += repeated(called[0])
            elif opcode == "conditional" or any(map(repeated, called)):
                raise _UnknownCountError
        return total

    entry = number_in(message, MODULE_ENTRY_ID)
    try:
        return repeated(entry) + once(entry)
    except (_UnknownCountError, RecursionError):
        return None


def _trips(outer: Computation, start: memoryview, condition: memoryview, body: memoryview) -> int:
    """Recognize a counter that goes up by 1 from one constant to another, as that of a scan."""
    testing, stepping = Computation(condition), Computation(body)
    test = _root(condition)
    counter, limit = _operands(testing, test, "compare")
    index = _state_index(testing, counter)
    step = _operands(stepping, _root(body), "tuple")[index]
    before, increment = _operands(stepping, step, "add")
    found = (text_in(test, _INSTRUCTION_DIRECTION), _state_index(stepping, before))
    if found != ("LT", index) or _constant(increment) != 1:
        raise _UnknownCountError
    return max(_constant(limit) - _constant(_operands(outer, start, "tuple")[index]), 0)


def _root(computation: memoryview) -> memoryview:
    wanted = number_in(computation, COMPUTATION_ROOT_ID) % LOCAL_IDS
    instructions = Computation(computation).instructions
    return next(x for x in instructions if number_in(x, ID) % LOCAL_IDS == wanted)


def _operands(computation: Computation, instruction: memoryview, opcode: str) -> list[memoryview]:
    if text_in(instruction, OPCODE) != opcode:
        raise _UnknownCountError
    return computation.operands_of(instruction)


def _state_index(computation: Computation, instruction: memoryview) -> int:
    """Return which part of the loop's state the instruction reads."""
    (state,) = _operands(computation, instruction, "get-tuple-element")
    _operands(computation, state, "parameter")
    return number_in(instruction, _INSTRUCTION_TUPLE_INDEX)


def _constant(instruction: memoryview) -> int:
    if text_in(instruction, OPCODE) == "constant":
        for literal in submessages(instruction, LITERAL):
            if values := signed(literal, LITERAL_INT32S) or signed(literal, _LITERAL_INT64S):
                return values[0]
    raise _UnknownCountError
