"""Turns whatever a framework sent into plain StableHLO."""

from typing import Any

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import jaxlib_mlir
from xlaplug._programs.device_groups import COLLECTIVES
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.sdk import _from_hlo

# These only mark their operands, as do those that stand for Shardy in a program for older plugins.
_MARKER_CALLS = ("Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape")
_SHARDING_ATTRIBUTES = ("sdy.", "xla.sdy.", "mhlo.sharding", "mhlo.spmd_")
_DONATION_ATTRIBUTES = ("tf.aliasing_output", "jax.buffer_donor")
_CROSS_REPLICA = {*COLLECTIVES, "replica-id", "send", "recv", "cross-replica-sum"}
_IN_CHLO = {x: x for x in ("erf", "asin", "acos", "asinh", "acosh", "atanh", "sinh", "cosh")}
_IN_CHLO["topk"] = "top_k"


def read(
    kind: str, code: bytes, *, version: str | None, is_one_device: bool, donates: bool, is_xla: bool
) -> Module:
    """Raises InvalidArgumentError if the program is malformed."""
    if kind not in ("mlir", "hlo"):
        raise UnimplementedError(f"The format {kind!r} is unknown.", hint="Send mlir or hlo.")
    try:
        module = _from_hlo.convert(code) if kind == "hlo" else Module(code)
        if module.main is None or not module.main.regions[0].blocks:
            raise InvalidArgumentError(
                "The program has no function @main.", hint="Give its entry function that name."
            )
        if is_one_device:
            _remove_shardings(module)
        if not donates:
            _remove_attributes(module.main, _DONATION_ATTRIBUTES)
        # Serializing expands the other dialects, and the operations that are too new.
        if any(x.name.startswith(("chlo.", "mhlo.", "shape.")) for x in module.operations()):
            module = Module(serialize(module, None))
        if not is_xla:
            _expand_calls_of_xla(module)
        return Module(serialize(module, version)) if version else module
    except FailedPreconditionError as failure:
        if not failure._upstream:
            raise
        raise InvalidArgumentError(f"The program cannot be read: {failure.summary}") from None


def communicates(module: Module) -> bool:
    """Whether a replica depends on the others, or on its own number."""
    names = (x.name.partition(".")[2].replace("_", "-") for x in module.operations())
    return not _CROSS_REPLICA.isdisjoint(names)


def serialize(module: Module, version: str | None) -> bytes:
    target = version or jaxlib.stablehlo_version()
    return jaxlib_mlir.serialize(jaxlib.to_bytecode(module.ir), target, keep_shardy=True)


def _expand_calls_of_xla(module: Module) -> None:
    """Operations that only HLO has arrive as custom calls, which no other compiler knows."""
    ir = jaxlib.mlir_ir()
    calls = [x for x in module.operations() if x.name == "stablehlo.custom_call"]
    has_chlo = False
    for call in calls:
        dialect, _, name = call.attributes["call_target_name"].value.partition(".")
        if dialect != "mhlo" or name not in _IN_CHLO:
            continue
        stated = {x.name: x.attr for x in call.attributes.get("mhlo.attributes") or ()}
        # CHLO cannot find the smallest elements.
        if "largest" in stated and not stated.pop("largest").value:
            continue
        with module.ir.context, ir.InsertionPoint(call), call.location:
            restored = ir.Operation.create(
                f"chlo.{_IN_CHLO[name]}", list(call.results.types), list(call.operands), stated
            )
        _replace(call, list(restored.results))
        has_chlo = True
    if has_chlo:
        jaxlib.expand_chlo(module.ir)


def _remove_shardings(module: Module) -> None:
    """On one device a shard is the whole array, so each annotation passes its operands on."""
    ir = jaxlib.mlir_ir()
    # Inner operations go first, because inlining a region erases the operation around it.
    for operation in reversed(list(module.operations())):
        _remove_attributes(operation, _SHARDING_ATTRIBUTES)
        if operation.name == "sdy.constant":
            with module.ir.context, ir.InsertionPoint(operation), operation.location:
                _replace(operation, [_plain_constant(operation)])
        elif operation.name in ("sdy.manual_computation", "sdy.named_computation"):
            _inline(operation)
        elif operation.name == "sdy.return":
            continue
        elif operation.name.startswith("sdy.") or _is_marker(operation):
            _replace(operation, list(operation.operands)[: len(operation.results)])


def _plain_constant(constant: Any) -> Any:
    """Insert a StableHLO constant with the value of this Shardy one, and return its result."""
    ir, types = jaxlib.mlir_ir(), [constant.result.type]
    if not isinstance(types[0].element_type, ir.ComplexType):
        value = {"value": constant.attributes["value"]}
        return ir.Operation.create("stablehlo.constant", types, attributes=value).result
    # The bindings have no class for a dense attribute of complex numbers, so it goes as text.
    text = constant.get_asm(print_generic_op_form=True, use_local_scope=True)
    plain = ir.Operation.parse(text.replace('"sdy.constant"', '"stablehlo.constant"', 1))
    ir.InsertionPoint.current.insert(plain)
    return plain.result


def _is_marker(operation: Any) -> bool:
    if operation.name != "stablehlo.custom_call":
        return False
    target = operation.attributes["call_target_name"].value
    return bool(target in _MARKER_CALLS or target.startswith("xla.sdy."))


def _inline(operation: Any) -> None:
    block = operation.regions[0].blocks[0]
    for parameter, operand in zip(block.arguments, operation.operands, strict=True):
        _check_same_type(parameter, operand)
        parameter.replace_all_uses_with(operand)
    *body, end = (x.operation for x in block.operations)
    for inner in body:
        inner.move_before(operation)
    _replace(operation, list(end.operands))


def _replace(operation: Any, values: list[Any]) -> None:
    for result, value in zip(operation.results, values, strict=True):
        _check_same_type(result, value)
        result.replace_all_uses_with(value)
    operation.erase()


def _check_same_type(first: Any, second: Any) -> None:
    if first.type != second.type:
        raise InvalidArgumentError(
            "The program splits an array over several devices, but is compiled for one.",
            hint="Compile it for the number of partitions that it was lowered for.",
        )


def _remove_attributes(operation: Any, prefixes: tuple[str, ...]) -> None:
    """Remove them from the operation, its parameters and results, and its frontend attributes."""
    ir, attributes = jaxlib.mlir_ir(), operation.attributes

    def cleaned(value: Any) -> Any:
        if isinstance(value, ir.ArrayAttr):
            return ir.ArrayAttr.get(list(map(cleaned, value)), value.context)
        if not isinstance(value, ir.DictAttr):
            return value
        kept = {x.name: cleaned(x.attr) for x in value if not x.name.startswith(prefixes)}
        return ir.DictAttr.get(kept, value.context)

    for name in [attributes[index].name for index in range(len(attributes))]:
        if name.startswith(prefixes):
            del attributes[name]
        elif name in ("arg_attrs", "res_attrs", "mhlo.frontend_attributes"):
            attributes[name] = cleaned(attributes[name])
