"""Turns the module of a `jax.export` artifact into a plain program with fixed shapes.

That module's main takes the platform's index if there are several, then a token for each ordered
effect, then the arrays that the function uses. It returns those tokens, then the results. JAX's
own `Exported.call` is not used, because it starts JAX's backends, which take the device's memory.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import jaxlib_mlir, signature
from xlaplug._programs.array_type import ArrayType, mlir_type
from xlaplug._programs.child import convert_in_child
from xlaplug._programs.jaxlib_mlir import Declaration, Module

_ALIAS = "tf.aliasing_output"
_OLD_MAIN = "_xlaplug_exported_main"


class ExportedProgram:
    """`names`, `specs` and `donated` go by the position among the arrays that main takes."""

    def __init__(self, exported: Any) -> None:
        self._code = bytes(exported.mlir_module_serialized)
        self._version = jaxlib_mlir.PORTABLE.match(self._code)
        self._has_platform_index = len(exported.platforms) > 1
        self._tokens = len(exported.ordered_effects)
        self._is_plain = not (
            exported.uses_global_constants or self._has_platform_index or self._tokens
        )
        module = Module(self._code)
        first_array = self._has_platform_index + self._tokens
        arrays = module.parameters()[first_array:]
        self.result_count = len(module.results()) - self._tokens
        is_symbolic = not all(x.type.has_static_shape for x in arrays)
        is_wrapped = is_symbolic or self._tokens > 0
        self.names = _parameter_names(module, len(arrays), is_wrapped=is_wrapped)
        self.donated = [index for index, x in enumerate(arrays) if signature.is_donated(x)]
        if module.has_older_shardings:
            function = f"{jaxlib_mlir.__name__}:import_older_shardings"
            self._code = convert_in_child(function, self._code, "Shardy")
            module = Module(self._code)
            arrays = module.parameters()[first_array:]
        self.mesh_axes, self.specs = _shardings(module, arrays, exported.nr_devices)
        self._assertions = _only_assertions(module) if is_symbolic else None

    def with_types(self, types: Sequence[ArrayType], platform_index: int) -> bytes:
        """Raises FailedPreconditionError, with jaxlib's message, if a shape assertion fails."""
        if self._is_plain:
            return self._code
        # These come first, or else jaxlib would report some operation that the shapes do not fit.
        if self._assertions:
            self._refined(self._assertions, types, platform_index)
        refined = self._refined(self._code, types, platform_index)
        # With the artifact's own version, the plugins that could read it can read this.
        version = b".".join(self._version.groups()).decode() if self._version else None
        return jaxlib_mlir.serialize(
            refined, version or jaxlib.stablehlo_version(), keep_shardy=True
        )

    def _refined(self, code: bytes, types: Sequence[ArrayType], platform_index: int) -> bytes:
        module = Module(code)
        with jaxlib.translating_errors(), module.ir.context, jaxlib.mlir_ir().Location.unknown():
            self._add_main(module, types, platform_index)
        return jaxlib.refine_shapes(jaxlib.to_bytecode(module.ir))

    def _add_main(self, module: Module, types: Sequence[ArrayType], platform_index: int) -> None:
        ir, tokens = jaxlib.mlir_ir(), self._tokens
        old_main: Any = module.main
        parameters, results = module.parameters(), module.results()
        first_array = self._has_platform_index + tokens
        arrays = parameters[first_array:]
        fixed = [ir.Type.parse(mlir_type(*array_type)) for array_type in types]
        for attributes in (x.attributes for x in arrays if _ALIAS in x.attributes):
            alias = attributes[_ALIAS]
            attributes[_ALIAS] = ir.IntegerAttr.get(alias.type, alias.value - tokens)
        old_main.attributes["sym_name"] = ir.StringAttr.get(_OLD_MAIN)
        old_main.attributes["sym_visibility"] = ir.StringAttr.get("private")

        def attributes_of(declarations: Sequence[Declaration]) -> Any:
            return ir.ArrayAttr.get([ir.DictAttr.get(x.attributes) for x in declarations])

        function_type = ir.FunctionType.get(fixed, [x.type for x in results[tokens:]])
        header = {
            "sym_name": ir.StringAttr.get("main"),
            "function_type": ir.TypeAttr.get(function_type),
            "arg_attrs": attributes_of(arrays),
            "res_attrs": attributes_of(results[tokens:]),
        }
        with ir.InsertionPoint(old_main):
            main = ir.Operation.create("func.func", attributes=header, regions=1)
        body = main.regions[0].blocks.append(*fixed)

        def add(name: str, result_type: Any, *operands: Any, **attributes: Any) -> Any:
            return ir.Operation.create(name, [result_type], operands, attributes).result

        with ir.InsertionPoint(body):
            operands = []
            if self._has_platform_index:
                value = ir.Attribute.parse(f"dense<{platform_index}> : {parameters[0].type}")
                operands.append(add("stablehlo.constant", parameters[0].type, value=value))
            operands += [
                add("stablehlo.after_all", x.type)
                for x in parameters[self._has_platform_index : first_array]
            ]
            for value, declared in zip(body.arguments, arrays, strict=True):
                is_fixed = value.type == declared.type
                operands.append(
                    value if is_fixed else add("stablehlo.convert", declared.type, value)
                )
            callee = {"callee": ir.FlatSymbolRefAttr.get(_OLD_MAIN)}
            call = ir.Operation.create("func.call", [x.type for x in results], operands, callee)
            ir.Operation.create("func.return", operands=list(call.results)[tokens:])


def _last_call(main: Any) -> Any:
    """With symbolic dimensions, main computes and checks them, and then calls the function."""
    return [x for x in main.regions[0].blocks[0] if x.operation.name == "func.call"][-1]


def _only_assertions(module: Module) -> bytes:
    """Change the module so that its main only checks the shapes of its arguments."""
    ir, parameters = jaxlib.mlir_ir(), module.parameters()
    main: Any = module.main
    body = main.regions[0].blocks[0]
    list(body)[-1].erase()
    _last_call(main).erase()
    with module.ir.context, ir.Location.unknown(), ir.InsertionPoint(body):
        ir.Operation.create("func.return")
        function_type = ir.FunctionType.get([x.type for x in parameters], [])
        main.attributes["function_type"] = ir.TypeAttr.get(function_type)
        main.attributes["res_attrs"] = ir.ArrayAttr.get([])
    jaxlib.remove_unused_functions(module.ir)
    return jaxlib.to_bytecode(module.ir)


def _parameter_names(module: Module, count: int, *, is_wrapped: bool) -> list[str | None]:
    """An array's location starts with the name of the Python parameter that it belongs to."""
    function: Any = module.main
    if is_wrapped:
        callee = _last_call(function).attributes["callee"].value
        function = jaxlib.mlir_ir().SymbolTable(module.ir.operation)[callee]
    arguments = list(function.regions[0].blocks[0].arguments)
    locations = (str(x.location) for x in arguments[len(arguments) - count :])
    return [match and match[1] for match in (re.match(r'loc\("(\w+)["[.]', x) for x in locations)]


def _shardings(
    module: Module, arrays: Sequence[Declaration], size: int
) -> tuple[dict[str, int], dict[int, tuple[Any, ...]]]:
    """Return the axes of the mesh, and the spec of each array that is annotated with that mesh."""
    if size == 1:
        return {}, {}
    sdy = jaxlib.shardy()
    meshes = {}
    for mesh in module.children("sdy.mesh"):
        stated = map(sdy.MeshAxisAttr, sdy.MeshAttr(mesh.attributes["mesh"]).axes)
        meshes[mesh.attributes["sym_name"].value] = {axis.name: axis.size for axis in stated}
    whole = [axes for axes in meshes.values() if math.prod(axes.values()) == size]
    # GSPMD's annotations name no axes.
    axes, specs = max(whole, key=len, default={"devices": size}), {}
    for position, array in enumerate(arrays):
        if "sdy.sharding" in array.attributes:
            sharding = sdy.TensorShardingAttr(array.attributes["sdy.sharding"])
            if meshes.get(getattr(sharding.mesh_or_ref, "value", None)) == axes:
                dimensions = map(sdy.DimensionShardingAttr, sharding.dimension_shardings)
                specs[position] = tuple(
                    tuple(sdy.AxisRefAttr(axis).name for axis in x.axes) or None for x in dimensions
                )
    return axes, specs
