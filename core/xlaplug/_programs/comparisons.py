"""States a comparison's total order in the field that every release of XLA reads.

The XLA of JAX 0.12 writes only a new field. An older one skips it, and would then sort NaN and
negative zero differently.
"""

from xlaplug._programs.hlo_editing import COMPUTATION_INSTRUCTIONS, MODULE_COMPUTATIONS
from xlaplug._programs.hlo_operations import Computation, Instruction
from xlaplug._programs.protobuf import field, replaced, text_in, with_fields

# Field numbers of HloInstructionProto in XLA's hlo.proto.
_TYPE, _ORDER = 72, 102
_TOTAL = field(_ORDER, "TOTAL")


def with_total_orders(module: bytes) -> bytes:
    def in_computation(message: memoryview) -> bytes:
        computation = Computation(message)

        def in_instruction(each: memoryview) -> bytes:
            is_total = text_in(each, _ORDER) == "TOTAL"
            if is_total and any(
                "float" in x.dtype for x in Instruction(each, computation).operands()
            ):
                return with_fields(each, {_TYPE: [b"TOTALORDER"], _ORDER: []})
            return bytes(each)

        return replaced(message, COMPUTATION_INSTRUCTIONS, in_instruction)

    if _TOTAL not in module:
        return module
    return replaced(memoryview(module), MODULE_COMPUTATIONS, in_computation)
