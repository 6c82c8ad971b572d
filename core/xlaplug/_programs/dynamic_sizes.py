"""Makes a program report a dynamic size that is outside its bound, so that the call can refuse it.

XLA never compares such a size with its bound, and its compiled code writes outside the array. So
the program clamps each size that it sets or returns. It carries the last wrong size and its bound
through all calls, loops and branches, and returns them, followed by a marker. The marker lets
csrc/pjrt/dynamic_sizes.h find and remove these results, also in an executable that was saved.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import nesting
from xlaplug._programs.array_type import mlir_type
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug.errors import UnimplementedError

_MARKER_SHAPE = (0, 23130)
# Every size that is not the plugin's own starts at one of these. Bytecode and protos name them too.
_HLO_NAMES = (b"set-dimension-size", b"dynamic-reshape", b"SliceToDynamic")


class _Report(NamedTuple):
    """Two values of the program. Both are 0 until a size is wrong."""

    size: Any
    bound: Any


def may_be_in_hlo(code: bytes) -> bool:
    return any(name in code for name in _HLO_NAMES)


def may_be_in_stablehlo(code: bytes) -> bool:
    return any(name.replace(b"-", b"_") in code for name in _HLO_NAMES)


def add_checks(module: Module) -> bool:
    """Rewrite the module, and return whether it has a size to check."""
    ir, main = jaxlib.mlir_ir(), module.main
    if main is None:
        return False
    block, rewriter = main.regions[0].blocks[0], _Rewriter(module)
    with module.ir.context, main.location:
        with ir.InsertionPoint.at_block_begin(block):
            start = _Report(_constant(0), _constant(0))
        report = rewriter.check_block(block, start)
        with ir.InsertionPoint(end := _last(block)):
            results = list(end.operands)
            if len(results) == 1 and isinstance(packed := results[0].type, ir.TupleType):
                results = [
                    _create("get_tuple_element", packed.get_type(i), results, index=f"{i} : i32")
                    for i in range(packed.num_types)
                ]
            # The CPU plugin can only return a custom call's dynamic array as it is. The call then
            # checks the sizes that the plugin reports.
            if not any(map(_is_dynamic_custom_call, module.reachable_operations())):
                for index, result in enumerate(results):
                    results[index], report = _check_result(result, report)
            if report is start:
                return False
            results += [*report, _constant(0, _MARKER_SHAPE)]
        _end_with(block, results)
        _update_type(main)
    return True


class _Rewriter:
    def __init__(self, module: Module) -> None:
        functions = module.children("func.func")
        self._functions = {nesting.symbol(x.attributes["sym_name"]): x for x in functions}
        self._sets_sizes: dict[str, bool] = {}
        self._copies: dict[str, str] = {}

    def check_block(self, block: Any, report: _Report) -> _Report:
        for operation in [x.operation for x in block.operations]:
            if not self._needs_checks(operation):
                continue
            kind = operation.name.rpartition(".")[2]
            with jaxlib.mlir_ir().InsertionPoint(operation), operation.location:
                if _bounds_to_check(operation):
                    report = _check_operands(operation, report)
                elif kind in ("call", "composite"):
                    report = self._check_call(operation, report)
                elif kind in ("if", "case"):
                    report = self._check_branches(operation, report)
                elif kind == "while" and not self._any_needs_checks(operation.regions[0]):
                    report = self._check_loop(operation, report)
                else:
                    part = "the condition of a loop" if kind == "while" else operation.name
                    raise UnimplementedError(
                        f"The program sets a dynamic size inside {part}, where it cannot be "
                        "checked against its bound.",
                        hint="Set the size in a function, a branch or the body of a loop.",
                    )
        return report

    def _needs_checks(self, operation: Any) -> bool:
        if (callee := _callee(operation)) in self._functions:
            if callee not in self._sets_sizes:
                self._sets_sizes[callee] = self._needs_checks(self._functions[callee])
            return self._sets_sizes[callee]
        inside = any(map(self._any_needs_checks, operation.regions))
        return inside or bool(_bounds_to_check(operation))

    def _any_needs_checks(self, region: Any) -> bool:
        operations = (x.operation for block in region.blocks for x in block.operations)
        return any(map(self._needs_checks, operations))

    def _check_call(self, call: Any, report: _Report) -> _Report:
        """Call a copy, because functions that main never reaches may call the original."""
        ir, callee = jaxlib.mlir_ir(), _callee(call)
        if callee not in self._copies:
            original = self._functions[callee]
            copy = original.clone(ir.InsertionPoint(original)).operation
            self._copies[callee] = name = f"xlaplug.checked.{len(self._copies)}"
            copy.attributes["sym_name"] = ir.StringAttr.get(name)
            copy.attributes["sym_visibility"] = ir.StringAttr.get("private")
            self._pass_through(copy.regions[0].blocks[0])
            _update_type(copy)
        attributes = {"callee": ir.FlatSymbolRefAttr.get(self._copies[callee])}
        return _replace(call, "func.call", [*call.operands, *report], attributes)

    def _check_branches(self, choice: Any, report: _Report) -> _Report:
        for region in choice.regions:
            block = region.blocks[0]
            after = self.check_block(block, report)
            _end_with(block, [*_last(block).operands, *after])
        return _replace(choice, choice.name, list(choice.operands))

    def _check_loop(self, loop: Any, report: _Report) -> _Report:
        condition, body = (region.blocks[0] for region in loop.regions)
        _receive_report(condition)
        self._pass_through(body)
        return _replace(loop, loop.name, [*loop.operands, *report])

    def _pass_through(self, block: Any) -> None:
        report = self.check_block(block, _receive_report(block))
        _end_with(block, [*_last(block).operands, *report])


def _bounds_to_check(operation: Any) -> dict[int, int]:
    """Return the bound of each size that the operation is given, by the position of the size."""
    if operation.name.endswith("hlo.dynamic_reshape"):
        return _dynamic_bounds(operation.result.type)
    if operation.name.endswith("hlo.set_dimension_size"):
        bounds = [_bounds(operation.operands[0].type)[operation.attributes["dimension"].value]]
    elif str(operation.attributes.get("call_target_name")) == '"SliceToDynamic"':
        bounds = _bounds(operation.operands[0].type)
    else:
        return {}
    pairs = enumerate(zip(list(operation.operands)[1:], bounds, strict=False))
    # A constant was checked already, and XLA takes one that equals the bound for a static size.
    return {i: bound for i, (size, bound) in pairs if bound is not None and not _is_constant(size)}


def _check_operands(operation: Any, report: _Report) -> _Report:
    bounds = _bounds_to_check(operation)
    if not operation.name.endswith("hlo.dynamic_reshape"):
        for i, bound in bounds.items():
            operation.operands[i + 1], report = _clamp(operation.operands[i + 1], bound, report)
        return report
    rank = operation.result.type.rank
    shape, parts = _create("convert", _int32((rank,)), [operation.operands[1]]), []
    for i in range(rank):
        span = {"start_indices": i, "limit_indices": i + 1, "strides": 1}
        arrays = {name: f"array<i64: {number}>" for name, number in span.items()}
        size = _create("reshape", _int32(), [_create("slice", _int32((1,)), [shape], **arrays)])
        if i in bounds:
            size, report = _clamp(size, bounds[i], report)
        parts.append(_create("reshape", _int32((1,)), [size]))
    operation.operands[1] = _create("concatenate", shape.type, parts, dimension="0 : i64")
    return report


def _check_result(result: Any, report: _Report) -> tuple[Any, _Report]:
    """A size may also be computed from others, as by a negative padding."""
    for dimension, bound in _dynamic_bounds(result.type).items():
        which = f"{dimension} : i64"
        size = _create("get_dimension_size", _int32(), [result], dimension=which)
        size, report = _clamp(size, bound, report)
        result = _create("set_dimension_size", result.type, [result, size], dimension=which)
    return result, report


def _clamp(size: Any, bound: int, report: _Report) -> tuple[Any, _Report]:
    limit = _constant(bound)
    clamped = _create("clamp", _int32(), [_constant(0), size, limit])
    differs = "#stablehlo<comparison_direction NE>"
    boolean = jaxlib.mlir_ir().Type.parse(mlir_type("bool"))
    is_wrong = _create("compare", boolean, [size, clamped], comparison_direction=differs)
    pairs = zip((size, limit), report, strict=True)
    return clamped, _Report(*(_create("select", _int32(), [is_wrong, *pair]) for pair in pairs))


def _bounds(tensor: Any) -> list[int | None]:
    """Return the largest size of each dimension, or None for one without a bound."""
    stated = re.findall(r"\?|-?\d+", str(getattr(tensor, "encoding", None)))
    return [
        size if size >= 0 else int(stated[i]) if stated and stated[i].isdigit() else None
        for i, size in enumerate(getattr(tensor, "shape", ()))
    ]


def _dynamic_bounds(tensor: Any) -> dict[int, int]:
    bounds = enumerate(_bounds(tensor))
    return {i: bound for i, bound in bounds if bound is not None and tensor.shape[i] < 0}


def _is_constant(value: Any) -> bool:
    producer = getattr(value.owner, "operation", None)
    return producer is not None and producer.name.endswith("hlo.constant")


def _is_dynamic_custom_call(operation: Any) -> bool:
    is_call = operation.name.endswith("hlo.custom_call")
    return is_call and any("?" in str(result.type) for result in operation.results)


def _callee(operation: Any) -> str:
    stated = operation.attributes
    return next((nesting.symbol(stated[x]) for x in ("callee", "decomposition") if x in stated), "")


def _receive_report(block: Any) -> _Report:
    return _Report(*(block.add_argument(_int32(), _last(block).location) for _ in _Report._fields))


def _replace(old: Any, name: str, operands: Sequence[Any], attributes: Any = None) -> _Report:
    """Replace an operation by one with the same regions, whose last results are the report."""
    types = [*(x.type for x in old.results), _int32(), _int32()]
    new = jaxlib.mlir_ir().Operation.create(
        name, types, operands, attributes, regions=len(old.regions)
    )
    for source, target in zip(old.regions, new.regions, strict=True):
        source.blocks[0].append_to(target)
    *results, size, bound = new.results
    for before, after in zip(old.results, results, strict=True):
        before.replace_all_uses_with(after)
    old.erase()
    return _Report(size, bound)


def _last(block: Any) -> Any:
    return block.operations[len(block.operations) - 1].operation


def _end_with(block: Any, results: Iterable[Any]) -> None:
    ir, end = jaxlib.mlir_ir(), _last(block)
    ir.Operation.create(end.name, [], list(results), ip=ir.InsertionPoint(end))
    end.erase()


def _update_type(function: Any) -> None:
    ir, block = jaxlib.mlir_ir(), function.regions[0].blocks[0]
    sides = {"arg_attrs": block.arguments, "res_attrs": _last(block).operands}
    types = ([value.type for value in values] for values in sides.values())
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(*types))
    for key, values in sides.items():
        if stated := list(function.attributes.get(key) or ()):
            empty = [ir.DictAttr.get({})] * (len(values) - len(stated))
            function.attributes[key] = ir.ArrayAttr.get(stated + empty)


def _constant(value: int, shape: tuple[int, ...] = ()) -> Any:
    return _create("constant", _int32(shape), [], value=f"dense<{value}> : {_int32(shape)}")


def _int32(shape: tuple[int, ...] = ()) -> Any:
    return jaxlib.mlir_ir().Type.parse(mlir_type("int32", shape))


def _create(name: str, result_type: Any, operands: list[Any], **attributes: str) -> Any:
    ir = jaxlib.mlir_ir()
    parsed = {key: ir.Attribute.parse(text) for key, text in attributes.items()}
    return ir.Operation.create(f"stablehlo.{name}", [result_type], operands, parsed).result
