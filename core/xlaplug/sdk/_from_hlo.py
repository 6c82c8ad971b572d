"""Converts HLO to StableHLO, with the instructions that jaxlib's converter fails on."""

from collections.abc import Sequence

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import hlo
from xlaplug._programs.hlo_editing import (
    COMPUTATION_ID,
    COMPUTATION_INSTRUCTIONS,
    DIMENSIONS,
    ID,
    LOCAL_IDS,
    MODULE_COMPUTATIONS,
    NAME,
    OPCODE,
    OPERAND_IDS,
    SHAPE,
    Builder,
    NewIds,
    Value,
    array_shape,
    value_of,
)
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug._programs.protobuf import (
    field,
    integers,
    number_in,
    replaced,
    submessages,
    text_in,
    with_fields,
)

# Field numbers of HloInstructionProto, and of its SliceDimensions.
_SLICE_DIMENSIONS, _CHANNEL_ID, _IS_PINNED = 17, 26, 56
_START, _LIMIT, _STRIDE = 1, 2, 3


def convert(code: bytes) -> Module:
    message = memoryview(code)
    if field(OPCODE, "all-to-all") in code:
        ids = NewIds(message)
        code = replaced(message, MODULE_COMPUTATIONS, lambda x: _without_tuple_exchanges(x, ids))
    module = Module(jaxlib.hlo_to_stablehlo(code))
    # HLO lists donors beside the program, and StableHLO marks each parameter.
    if "mhlo.input_output_alias" in module.ir.operation.attributes:
        del module.ir.operation.attributes["mhlo.input_output_alias"]
    parameters = module.parameters()
    if len(parameters) == len(hlo.entry_shapes(message)[0]):
        for index in hlo.donated(message):
            true = jaxlib.mlir_ir().BoolAttr.get(True, module.ir.context)
            parameters[index].attributes["jax.buffer_donor"] = true
        module.declare(parameters)
    return module


def _without_tuple_exchanges(computation: memoryview, ids: NewIds) -> bytes:
    """StableHLO's all-to-all splits one array, where HLO's may have an operand for each device."""
    out = Builder(ids.inside(number_in(computation, COMPUTATION_ID)))
    values: dict[int, Value] = {}
    for instruction in submessages(computation, COMPUTATION_INSTRUCTIONS):
        result = value_of(instruction)
        values[result.id % LOCAL_IDS] = result
        if text_in(instruction, OPCODE) == "all-to-all" and result.is_tuple:
            sent = [values[x % LOCAL_IDS] for x in integers(instruction, OPERAND_IDS)]
            received = [x.id for x in _exchange(out, instruction, sent)]
            changes: dict[int, Sequence[int | bytes]] = {
                OPCODE: [b"tuple"],
                OPERAND_IDS: received,
                _CHANNEL_ID: [],
                _IS_PINNED: [],
            }
            out.instructions.append(with_fields(instruction, changes))
        else:
            out.instructions.append(bytes(instruction))
    return with_fields(computation, {COMPUTATION_INSTRUCTIONS: out.instructions})


def _exchange(out: Builder, instruction: memoryview, sent: list[Value]) -> list[Value]:
    bounds, element = sent[0].bounds, sent[0].element
    row, stack = (array_shape(count, *bounds, element=element) for count in (1, len(sent)))
    rows = [out.add("reshape", row, [x]) for x in sent]
    stacked = out.add("concatenate", stack, rows, field(DIMENSIONS, 0))
    replaced_fields = (NAME, ID, OPCODE, SHAPE, OPERAND_IDS, _IS_PINNED)
    groups = with_fields(instruction, dict.fromkeys(replaced_fields, ()) | {DIMENSIONS: (0,)})
    exchanged = out.add("all-to-all", stack, [stacked], groups)
    received = []
    for index, like in enumerate(sent):
        limits = b"".join(
            field(_SLICE_DIMENSIONS, field(_START, start) + field(_LIMIT, end) + field(_STRIDE, 1))
            for start, end in [(index, index + 1), *((0, size) for size in bounds)]
        )
        received.append(
            out.add("reshape", like.shape, [out.add("slice", row, [exchanged], limits)])
        )
    return received
