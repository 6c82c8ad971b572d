"""Rewrites each minimum or maximum of floats that the compiler may spread over devices."""

from typing import Any

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug._programs.ordered_integers import from_floats, reverse_negatives

_REDUCTIONS = ("reduce", "scatter", "all_reduce", "reduce_scatter")
_BITS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64}
# Other narrow floats spell a NaN differently.
_BITS |= dict.fromkeys(("f8E5M2", "f8E4M3FN", "f8E4M3", "f8E3M4"), 8)


def rewritten(module: Module) -> bytes:
    ir = jaxlib.mlir_ir()
    for operation in list(module.reachable_operations()):
        if reducer := _reducer(operation):
            with module.ir.context, operation.location:
                _rewrite(operation, reducer, ir)
    return module.rewritten(())


def _reducer(operation: Any) -> str:
    if operation.name.partition("hlo.")[2] not in _REDUCTIONS:
        return ""
    block = operation.regions[0].blocks[0]
    names = [x.operation.name.partition("hlo.")[2] for x in block.operations]
    values = [operation.operands[0], *operation.results, *block.arguments]
    elements = {str(x.type.element_type) for x in values}
    is_float = len(elements) == 1 and elements <= _BITS.keys()
    return names[0] if is_float and names[:-1] in (["maximum"], ["minimum"]) else ""


def _rewrite(operation: Any, reducer: str, ir: Any) -> None:
    element = operation.results[0].type.element_type
    out = _Writer(_BITS[str(element)])
    with ir.InsertionPoint(operation):
        for index, operand in enumerate(list(operation.operands)):
            if operand.type.element_type == element:
                operation.operands[index] = from_floats(out, operand, reducer)
    block = operation.regions[0].blocks[0]
    for value in (*block.arguments, block.operations[0].result):
        value.set_type(out.integers(value))
    with ir.InsertionPoint.after(operation):
        for result in operation.results:
            uses, floats = [(x.owner, x.operand_number) for x in result.uses], result.type
            result.set_type(out.integers(result))
            restored = _create("bitcast-convert", floats, reverse_negatives(out, result))
            for user, index in uses:
                user.operands[index] = restored


class _Writer:
    def __init__(self, bits: int) -> None:
        self.bits = bits

    def integers(self, like: Any, bits: int = 0) -> Any:
        ir = jaxlib.mlir_ir()
        element = ir.IntegerType.get_signless(bits or self.bits)
        return ir.RankedTensorType.get(like.type.shape, element)

    def apply(self, opcode: str, *operands: Any) -> Any:
        return _create(opcode, self.integers(operands[0]), *operands)

    def full(self, like: Any, number: int) -> Any:
        scalar = jaxlib.mlir_ir().Type.parse(f"tensor<i{self.bits}>")
        value = _create("constant", scalar, value=f"dense<{number}> : {scalar}")
        return _create("broadcast-in-dim", like.type, value, broadcast_dimensions="array<i64>")

    def where_nan(self, floats: Any, replacement: Any, otherwise: Any) -> Any:
        booleans, differs = self.integers(floats, 1), "#stablehlo<comparison_direction NE>"
        is_nan = _create("compare", booleans, floats, floats, comparison_direction=differs)
        return _create("select", otherwise.type, is_nan, replacement, otherwise)


def _create(opcode: str, result_type: Any, *operands: Any, **attributes: str) -> Any:
    ir, name = jaxlib.mlir_ir(), f"stablehlo.{opcode.replace('-', '_')}"
    parsed = {key: ir.Attribute.parse(text) for key, text in attributes.items()}
    return ir.Operation.create(name, [result_type], list(operands), parsed).result
