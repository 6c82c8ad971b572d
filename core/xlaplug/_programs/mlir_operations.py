"""Reads the operations of parsed StableHLO for `refusals`, and spells out their groups."""

import re
from collections.abc import Iterator
from typing import Any

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import device_groups, nesting, refusals
from xlaplug._programs.array_type import BY_MLIR_NAME
from xlaplug._programs.device_groups import AxisPart
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug._programs.operations import Groups, Operation, Value

_CHECKED = {"constant", "custom-call", *refusals.OPCODES}
# Shardy has collectives of the same names, but they have axes instead of groups.
_NAMES = {
    **{f"{x}.{name.replace('-', '_')}": name for x in ("stablehlo", "mhlo") for name in _CHECKED},
    "stablehlo.cross-replica-sum": "all-reduce",
    "mhlo.cross-replica-sum": "all-reduce",
    "arith.constant": "constant",
    "sdy.constant": "constant",
    "sdy.manual_computation": "manual-computation",
}
_SPELLINGS = {
    ("all-gather", "dimension"): "all_gather_dim",
    ("reduce-scatter", "dimension"): "scatter_dimension",
}
# These read what MLIR prints, which has one spelling. The bindings differ between releases.
_MESH_AXIS = rf"({nesting.STRING})(?:=|, size = )(\d+)"
_AXIS_PART = rf"({nesting.STRING})(?:, sub_axis_info = \((\d+)\)(\d+))?"


def read(module: Module) -> Iterator[Operation]:
    """Yield the operations that may need a check, in the functions that main reaches."""
    for operation in module.reachable_operations():
        if operation.name in _NAMES:
            yield _Operation(operation, module)


def list_groups(module: Module) -> bool:
    """List the devices of groups in mesh form, and return whether there were any.

    jaxlib would do so for an older plugin, but it ignores the order of the mesh's devices.
    """
    on_mesh = [x for x in read(module) if isinstance(x, _Operation) and x.is_on_mesh]
    for operation in on_mesh:
        groups = operation.groups()
        text = f"dense<{groups}> : tensor<{len(groups)}x{len(groups[0])}xi64>"
        listed = jaxlib.mlir_ir().Attribute.parse(text, module.ir.context)
        operation.attributes["replica_groups"] = listed
    return bool(on_mesh)


class _Operation(Operation):
    def __init__(self, operation: Any, module: Module) -> None:
        self._operation, self._module = operation, module
        self.opcode, self.attributes = _NAMES[operation.name], operation.attributes

    def __str__(self) -> str:
        name = self._operation.name.partition(".")[2]
        place = re.search(rf"({nesting.STRING}):([1-9]\d*):\d", str(self._operation.location))
        if not place:
            return f"{name} of {', '.join(map(str, self.results()))[:100] or 'no results'}"
        file = "" if place[1] == '"-"' else f" of {place[1][:200]}"
        return f"{name} on line {place[2]}{file}"

    def operands(self) -> list[Value]:
        return [value for x in self._operation.operands for value in _values(x.type)]

    def results(self) -> list[Value]:
        return [value for x in self._operation.results for value in _values(x.type)]

    def constant_operand(self, index: int) -> int | None:
        for operand in list(self._operation.operands)[index : index + 1]:
            is_result = isinstance(operand, jaxlib.mlir_ir().OpResult)
            is_scalar = _values(operand.type) == [Value("int32")]
            if is_result and is_scalar and _NAMES.get(operand.owner.operation.name) == "constant":
                value = operand.owner.attributes["value"]
                if number := re.fullmatch(r"dense<(-?\d+)> : tensor<i32>", str(value)):
                    return int(number[1])
        return None

    def number(self, name: str) -> int:
        stated = str(self.attributes.get(_SPELLINGS.get((self.opcode, name), name)))
        number = re.search(r"-?\d+", stated)
        return int(number[0]) if number else int(stated in ("true", "unit"))

    @property
    def is_on_mesh(self) -> bool:
        stated, dense = self.attributes.get("replica_groups"), jaxlib.mlir_ir().DenseElementsAttr
        is_collective = self.opcode in device_groups.COLLECTIVES
        return is_collective and not isinstance(stated, dense) and "mesh_axes<" in str(stated)

    def groups(self) -> Groups:
        if not self.is_on_mesh:
            # Groups of unequal size are padded with -1.
            return [[x for x in group if x != -1] for group in self._rows("replica_groups")]
        mesh, _, axes = str(self.attributes["replica_groups"]).rpartition(", axes = [")
        for declared in self._module.children("sdy.mesh"):
            name = nesting.symbol(declared.attributes["sym_name"])
            if name == nesting.symbol(mesh.partition("mesh = ")[2]):
                mesh = str(declared.attributes["mesh"])
        sizes = {name: int(size) for name, size in re.findall(_MESH_AXIS, mesh)}
        try:
            parts = [
                AxisPart(list(sizes).index(name), int(before or 1), int(size or 0))
                for name, before, size in re.findall(_AXIS_PART, axes)
            ]
            return device_groups.along_axes(list(sizes.values()), self._mesh_ids(mesh), parts)
        except (ValueError, LookupError, ArithmeticError):
            raise device_groups.malformed(self) from None

    def pairs(self) -> Groups:
        return self._rows("source_target_pairs")

    def target(self) -> str:
        return str(self.attributes["call_target_name"]).strip('"')

    def has_named_sharding(self) -> bool:
        return "{mesh[" in str(self.attributes.get("mhlo.sharding"))

    def lacks_data(self) -> bool:
        try:
            value = self.attributes["value"]
        except TypeError:
            # The bindings have no class for a dense constant of complex numbers.
            return False
        # Printing a dense constant would be slow.
        printed = "" if isinstance(value, jaxlib.mlir_ir().DenseElementsAttr) else str(value)
        resource = re.match("dense_resource<(.*?)> : ", printed)
        return resource is not None and resource[1] not in self._module.resources

    def _mesh_ids(self, mesh: str) -> list[int]:
        if dense := re.search(r"device_ids ?= ?(dense<.*?> : tensor<\w+>)", mesh):
            return list(jaxlib.mlir_ir().Attribute.parse(dense[1], self._module.ir.context))
        return list(map(int, re.findall(r"\d+", mesh.partition("device_ids=")[2])))

    def _rows(self, name: str) -> Groups:
        stated = self.attributes.get(name)
        if not isinstance(stated, jaxlib.mlir_ir().DenseIntElementsAttr) or not len(stated):
            return []
        return device_groups.split(list(stated), (stated.type.shape or [1])[-1])


def _values(declared: Any) -> list[Value]:
    ir, values, pending = jaxlib.mlir_ir(), [], [declared]
    while pending:
        each = pending.pop()
        if isinstance(each, ir.TupleType):
            pending += [each.get_type(index) for index in reversed(range(each.num_types))]
        elif isinstance(each, ir.RankedTensorType):
            # The encoding lists a bound or a question mark for each dimension.
            bounds = dict(enumerate(re.findall(r"\d+|\?", str(each.encoding))))
            sizes = tuple(
                int(bounds[d]) if size < 0 and bounds.get(d, "?") != "?" else max(size, -1)
                for d, size in enumerate(each.shape)
            )
            dtype = BY_MLIR_NAME.get(str(each.element_type), "")
            values.append(Value(dtype, sizes, not each.has_static_shape))
        else:
            values.append(Value(""))
    return values
