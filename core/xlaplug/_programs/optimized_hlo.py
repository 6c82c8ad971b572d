"""Undoes the last steps of XLA's optimization, so that an optimized program compiles again.

XLA's early passes abort on a schedule, a fusion or a bitcast, or ignore the bitcast's layouts.
"""

from xlaplug._programs import hlo
from xlaplug._programs.device_groups import COLLECTIVES
from xlaplug._programs.hlo_operations import Computation, Instruction
from xlaplug._programs.protobuf import field, replaced, submessages
from xlaplug.errors import UnimplementedError

# Field numbers in XLA's hlo.proto, each named after its message and field.
_MODULE_COMPUTATIONS, _MODULE_SCHEDULE = 3, 7
_COMPUTATION_INSTRUCTIONS, _COMPUTATION_IS_FUSION, _INSTRUCTION_OPCODE = 2, 7, 2
_INSTRUCTION_FUSION_KIND, _INSTRUCTION_PREDECESSORS = 11, 37
_FUSION, _BITCAST = field(_INSTRUCTION_OPCODE, "fusion"), field(_INSTRUCTION_OPCODE, "bitcast")
# The order of these may be seen from outside the program.
_ORDERED = {"custom-call", "async", "send", "recv", *COLLECTIVES}
_HINT = (
    "Compile the program from before optimization: the dump named before_optimizations, or in "
    "JAX, lower(...).as_text()."
)


def unoptimized(module: bytes, partitions: int) -> bytes:
    """Without a schedule, a custom fusion is kept, because the author chose its kernel."""
    is_scheduled = bool(submessages(memoryview(module), _MODULE_SCHEDULE))
    if is_scheduled and partitions > 1:
        raise UnimplementedError(
            "The program is already optimized and partitioned, and would be partitioned again.",
            hint=_HINT,
        )
    if not is_scheduled and _BITCAST not in module and _FUSION not in module:
        return module

    def in_computation(message: memoryview) -> bytes:
        computation = Computation(message)

        def in_instruction(each: memoryview) -> bytes:
            instruction, opcode = Instruction(each, computation), ""
            if instruction.opcode == "bitcast":
                opcode = _bitcast_opcode(instruction)
            elif instruction.opcode == "fusion":
                is_custom = submessages(each, _INSTRUCTION_FUSION_KIND) == [b"kCustom"]
                opcode = "call" if is_scheduled or not is_custom else ""
            if instruction.opcode.removesuffix("-done") not in _ORDERED:
                # These keep a buffer from being overwritten too early, and are worked out again.
                each = memoryview(replaced(each, _INSTRUCTION_PREDECESSORS, lambda _: None))
            if not opcode:
                return bytes(each)
            return replaced(each, _INSTRUCTION_OPCODE, lambda _: opcode.encode())

        changed = replaced(message, _COMPUTATION_INSTRUCTIONS, in_instruction)
        return changed + field(_COMPUTATION_IS_FUSION, False)

    unscheduled = replaced(memoryview(module), _MODULE_SCHEDULE, lambda _: None)
    return replaced(memoryview(unscheduled), _MODULE_COMPUTATIONS, in_computation)


def _bitcast_opcode(bitcast: Instruction) -> str:
    """Return the operation that does the same whatever layouts the compiler chooses."""
    values = bitcast.operands() + bitcast.results()
    orders = [hlo.minor_to_major(shape) for shape in bitcast.shapes()]
    if len(values) == 2:
        if values[0].sizes == values[1].sizes and orders[0] == orders[1]:
            return "bitcast-convert" if values[0].dtype != values[1].dtype else "copy"
        # The place of a dimension of size 1 does not move any element.
        orders = [
            [d for d in order if value.sizes[d : d + 1] != (1,)]
            for order, value in zip(orders, values, strict=True)
        ]
        if values[0].dtype == values[1].dtype and all(x == sorted(x, reverse=True) for x in orders):
            return "reshape"
    raise UnimplementedError(
        f"The program's {bitcast} depends on layouts, which the compiler would choose again.",
        hint=_HINT,
    )
