"""Joins cases into one program, because one compile of many costs less than many compiles."""

from collections.abc import Sequence

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._compare.results import Array
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug.conformance._operators.cases import Program


@jaxlib.translating_errors()
def merge(programs: Sequence[Program]) -> tuple[bytes, list[Array]]:
    """Return a program that gives the results of all these programs in order, and its inputs."""
    ir = jaxlib.mlir_ir()
    merged = Module(b"func.func @main() { return }")
    assert merged.main is not None
    block, results = merged.main.regions[0].blocks[0], []
    block.operations[0].erase()
    with merged.ir.context, ir.Location.unknown():
        for index, program in enumerate(programs):
            module = ir.Module.parse(program.code)
            symbols = {x.attributes["sym_name"].value: x for x in module.body.operations}
            main = symbols.pop("main")
            for name, symbol in symbols.items():
                ir.SymbolTable.set_symbol_name(symbol, f"case{index}_{name}")
                for user in (main, *symbols.values()):
                    ir.SymbolTable.replace_all_symbol_uses(name, f"case{index}_{name}", user)
                merged.ir.body.append(symbol)
            own = main.regions[0].blocks[0]
            for parameter in own.arguments:
                parameter.replace_all_uses_with(
                    block.add_argument(parameter.type, ir.Location.unknown())
                )
            *body, end = own.operations
            results += end.operands
            for operation in body:
                block.append(operation)
            end.erase()
        block.append(ir.Operation.create("func.return", operands=results))
        signature = ir.FunctionType.get(list(block.arguments.types), [x.type for x in results])
        merged.main.attributes["function_type"] = ir.TypeAttr.get(signature)
    merged.ir.operation.verify()
    arrays = [array for program in programs for array in program.arrays]
    return jaxlib.to_bytecode(merged.ir), arrays
