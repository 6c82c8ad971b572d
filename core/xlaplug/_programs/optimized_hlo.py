"""Undoes the last steps of XLA's optimization, so that an optimized program compiles again.

XLA's early passes abort on a schedule, a fusion or a bitcast, or ignore the bitcast's layouts.
"""

import math
import re
from collections.abc import Sequence

from xlaplug._programs import hlo
from xlaplug._programs.device_groups import COLLECTIVES
from xlaplug._programs.hlo_editing import (
    COMPUTATION_ID,
    COMPUTATION_INSTRUCTIONS,
    DIMENSIONS,
    MODULE_COMPUTATIONS,
    MODULE_ENTRY_NAME,
    OPCODE,
    OPERAND_IDS,
    Builder,
    NewIds,
    Value,
    array_shape,
)
from xlaplug._programs.hlo_operations import Computation, Instruction
from xlaplug._programs.protobuf import (
    field,
    integers,
    number_in,
    replaced,
    submessages,
    text_in,
    with_fields,
)
from xlaplug.errors import UnimplementedError

# Field numbers in XLA's hlo.proto, each named after its message and field.
_MODULE_SCHEDULE, _MODULE_SPMD_OUTPUT, _COMPUTATION_IS_FUSION = 7, 12, 7
_INSTRUCTION_FUSION_KIND, _INSTRUCTION_PREDECESSORS, _INSTRUCTION_CONFIG = 11, 37, 43
_FUSION, _BITCAST = field(OPCODE, "fusion"), field(OPCODE, "bitcast")
# Only the compiler makes the fusions that call these libraries.
_CPU_LIBRARY = re.compile(rb"__(?:ynn|xnn|onednn)_fusion")
# The order of these may be seen from outside the program.
_ORDERED = {"custom-call", "async", "send", "recv", *COLLECTIVES}
_HINT = (
    "Compile the program from before optimization: the dump named before_optimizations, or in "
    "JAX, lower(...).as_text()."
)


def check_not_partitioned(module: bytes, partitions: int) -> None:
    """Such a program has the shapes of one device's parts, and has lost its shardings."""
    message = memoryview(module)
    # Text keeps no mark of the partitioner but the name that it gives the entry.
    is_marked = "_spmd" in text_in(message, MODULE_ENTRY_NAME)
    is_late = any(submessages(message, x) for x in (_MODULE_SCHEDULE, _MODULE_SPMD_OUTPUT))
    if partitions > 1 and (is_marked or is_late):
        raise UnimplementedError(
            "The program is already optimized and partitioned, and would be partitioned again.",
            hint=_HINT,
        )


def unoptimized(module: bytes) -> bytes:
    """Without a schedule, a custom fusion is kept, because the author chose its kernel."""
    is_scheduled = bool(submessages(memoryview(module), _MODULE_SCHEDULE))
    if not is_scheduled and _BITCAST not in module and _FUSION not in module:
        return module
    ids = NewIds(memoryview(module))

    def in_computation(message: memoryview) -> bytes:
        computation = Computation(message)
        out = Builder(ids.inside(number_in(message, COMPUTATION_ID)))
        for each in computation.instructions:
            instruction, changes = Instruction(each, computation), {}
            if instruction.opcode == "bitcast":
                changes = _in_place_of_bitcast(out, instruction, integers(each, OPERAND_IDS))
            elif instruction.opcode == "fusion":
                is_custom = submessages(each, _INSTRUCTION_FUSION_KIND) == [b"kCustom"]
                is_kept = is_custom and not is_scheduled and not _CPU_LIBRARY.search(each)
                changes = {} if is_kept else {OPCODE: [b"call"], _INSTRUCTION_CONFIG: []}
            if is_scheduled and instruction.opcode != "custom-call":
                # This is what one backend decided, and another cannot parse it.
                changes[_INSTRUCTION_CONFIG] = []
            if instruction.opcode.removesuffix("-done") not in _ORDERED:
                # These keep a buffer from being overwritten too early, and are worked out again.
                changes[_INSTRUCTION_PREDECESSORS] = []
            out.instructions.append(with_fields(each, changes))
        return with_fields(
            message, {COMPUTATION_INSTRUCTIONS: out.instructions, _COMPUTATION_IS_FUSION: []}
        )

    unscheduled = replaced(memoryview(module), _MODULE_SCHEDULE, lambda _: None)
    return replaced(memoryview(unscheduled), MODULE_COMPUTATIONS, in_computation)


def _in_place_of_bitcast(
    out: Builder, bitcast: Instruction, operand_ids: list[int]
) -> dict[int, Sequence[int | bytes]]:
    """Add operations that do the same in any layout, and return the fields of the last one."""
    shapes = bitcast.shapes()
    if len(shapes) != 2 or not all(map(hlo.is_fixed_array, shapes)):
        raise _depends_on_layouts(bitcast)
    value, result = Value(operand_ids[0], bytes(shapes[0])), Value(0, bytes(shapes[1]))
    orders = [hlo.major_to_minor(shape) for shape in shapes]
    if [sorted(x) for x in orders] != [[*range(len(x.bounds))] for x in (value, result)]:
        raise _depends_on_layouts(bitcast)
    before, after = [value.bounds[d] for d in orders[0]], [result.bounds[d] for d in orders[1]]
    # A tile interleaves the dimensions, so it must cover the same ones on both sides.
    tiles = [hlo.tiles(shape) for shape in shapes]
    if math.prod(before) != math.prod(after) or (
        any(tiles) and (tiles[0] != tiles[1] or before[-2:] != after[-2:])
    ):
        raise _depends_on_layouts(bitcast)
    # The place of a dimension of size 1 does not move any element.
    moved = [
        [d for d in o if x.bounds[d] != 1] for x, o in zip((value, result), orders, strict=True)
    ]
    if value.element == result.element and all(x == sorted(x) for x in moved):
        return {OPCODE: [b"reshape"]}
    stored = array_shape(*before, element=value.element)
    value = out.add("transpose", stored, [value], b"".join(field(DIMENSIONS, d) for d in orders[0]))
    value = out.add("reshape", array_shape(*after, element=value.element), [value])
    if value.element != result.element:
        value = out.add("bitcast-convert", value.shape_with(result.element), [value])
    inverse = sorted(range(len(after)), key=orders[1].__getitem__)
    return {OPCODE: [b"transpose"], OPERAND_IDS: [value.id], DIMENSIONS: inverse}


def _depends_on_layouts(bitcast: Instruction) -> UnimplementedError:
    return UnimplementedError(
        f"The program's {bitcast} depends on layouts, which the compiler would choose again.",
        hint=_HINT,
    )
