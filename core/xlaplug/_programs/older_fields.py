"""States what newer releases of XLA write in new fields of an HLO proto in the older fields.

An older plugin skips a field that it does not know. It would then sort NaN and negative zero
differently, and take a split array for a whole one.
"""

import re

from xlaplug._programs.child import not_valid
from xlaplug._programs.hlo_editing import COMPUTATION_INSTRUCTIONS, MODULE_COMPUTATIONS, SHARDING
from xlaplug._programs.hlo_operations import Computation, Instruction, groups_on_mesh
from xlaplug._programs.protobuf import field, replaced, submessages, text_in, with_fields

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_COMPARISON_TYPE, _COMPARISON_ORDER = 72, 102
_SHARDING_TYPE, _SHARDING_COUNTS, _SHARDING_DEVICES, _SHARDING_PARTS = 1, 3, 4, 5
_SHARDING_LAST_IS_COPIES, _SHARDING_NAMED = 6, 14
_NAMED_MESH, _NAMED_DIMENSIONS, _NAMED_UNREDUCED, _NAMED_MANUAL, _DIMENSION_AXES = 2, 3, 5, 7, 1
_MESH_AXES, _MESH_IDS = 1, 2
# This is a value of OpSharding.Type.
_TILED = 3
_TOTAL = field(_COMPARISON_ORDER, "TOTAL")
# This search spares most modules the slow decoding. It may match needlessly.
_MAY_BE_NAMED = re.compile(rb"\xc2\x02[\x80-\xff]*+.(?:r|\x08\x02\*[\x80-\xff]*+.r)", re.DOTALL)


def in_older_fields(module: bytes) -> bytes:
    # Shardy's own calls are written for the form of the shardings around them.
    has_names = b"xla.sdy." not in module and bool(_MAY_BE_NAMED.search(module))
    if not has_names and _TOTAL not in module:
        return module

    def in_computation(message: memoryview) -> bytes:
        computation = Computation(message)

        def in_instruction(each: memoryview) -> bytes:
            is_total = text_in(each, _COMPARISON_ORDER) == "TOTAL"
            operands = Instruction(each, computation).operands() if is_total else []
            if any("float" in operand.dtype for operand in operands):
                changes = {_COMPARISON_TYPE: [b"TOTALORDER"], _COMPARISON_ORDER: []}
                each = memoryview(with_fields(each, changes))
            return replaced(each, SHARDING, _as_tiles) if has_names else bytes(each)

        return replaced(message, COMPUTATION_INSTRUCTIONS, in_instruction)

    try:
        return replaced(memoryview(module), MODULE_COMPUTATIONS, in_computation)
    except (LookupError, ArithmeticError, RecursionError, ValueError):
        raise not_valid("HLO", "an instruction or its sharding is damaged.") from None


def _as_tiles(sharding: memoryview) -> bytes:
    """Turn a sharding along a mesh's axes into a list of the devices that hold each tile."""
    if not (found := submessages(sharding, _SHARDING_NAMED)):
        return replaced(sharding, _SHARDING_PARTS, _as_tiles)
    named = found[-1]
    mesh = memoryview(b"".join(submessages(named, _NAMED_MESH)))
    is_on_one_device = submessages(mesh, _MESH_IDS) and not submessages(mesh, _MESH_AXES)
    if is_on_one_device or any(submessages(named, x) for x in (_NAMED_UNREDUCED, _NAMED_MANUAL)):
        return bytes(sharding)
    axes = [submessages(x, _DIMENSION_AXES) for x in submessages(named, _NAMED_DIMENSIONS)]
    if not any(axes):
        # An empty message is the replicated sharding.
        return b""
    counts = [len(groups_on_mesh(mesh, each)[0]) for each in axes]
    copies = groups_on_mesh(mesh, [axis for each in axes for axis in each])
    devices = [device for holders in zip(*copies, strict=True) for device in holders]
    changes = {
        _SHARDING_TYPE: [_TILED],
        _SHARDING_COUNTS: counts + [len(copies)] * (len(copies) > 1),
        _SHARDING_DEVICES: devices,
        _SHARDING_LAST_IS_COPIES: [len(copies) > 1],
    }
    return with_fields(memoryview(b""), changes)
