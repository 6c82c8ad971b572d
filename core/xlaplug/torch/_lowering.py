"""Turns a graph of ATen operators into StableHLO, by tracing torchax's operators with JAX."""

import os
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from operator import getitem
from typing import Any

from xlaplug._base.isolation.environment import temporary_variables
from xlaplug._base.jaxlib_adapter import cpu_client
from xlaplug.errors import Error, UnimplementedError
from xlaplug.spmd import Mesh
from xlaplug.spmd._split import Names
from xlaplug.torch._tensors import Tensor, as_numpy, numpy_dtype, torch

# For a platform that JAX knows, the program would call code in jaxlib that the plugin lacks.
_PLATFORM = "xlaplug"
_CAST = torch.ops.prims.convert_element_type.default
# torch widens integers to 64 bits for these operators, and torchax does not.
_ACCUMULATING = (torch.ops.aten.cumsum.default, torch.ops.aten.cumprod.default)
_TELEMETRY = "ENABLE_RUNTIME_UPTIME_TELEMETRY"


def _import_torchax() -> Any:
    try:
        # The import turns on telemetry, unless its variable is already set.
        with temporary_variables({_TELEMETRY: os.environ.get(_TELEMETRY, "0")}):
            module: Any = import_module("torchax")
            import_module("torchax.ops.jaten")
            import_module("torchax.decompositions")
    except (ImportError, AttributeError) as failure:
        raise ImportError(
            f"The xlaplug backend needs torchax ({failure}).\n"
            "Run: pip install 'torchax>=0.0.14.dev0'"
        ) from failure
    # torchax claims to be an accelerator, so torch.compile would ask it for streams and fail.
    module.device_module.is_available = lambda: False
    return module


_torchax = _import_torchax()
_jax: Any = import_module("jax")


def decompositions() -> dict[Any, Any]:
    core = import_module("torch._decomp").core_aten_decompositions()
    return {**core, **_torchax.decompositions.DECOMPOSITIONS}


def lower(graph: Any, arguments: Sequence[Any], mesh: Mesh, splits: dict[int, Names]) -> str:
    """Return the graph as StableHLO. Only the arguments listed in `splits` become parameters."""

    def run(*arrays: object) -> list[object]:
        traced = dict(zip(splits, arrays, strict=True))
        results = _Interpreter(graph).run(*(traced.get(i, x) for i, x in enumerate(arguments)))
        pairs = zip(results, examples_of_results(graph), strict=True)
        return [_jax.numpy.asarray(x) for x, like in pairs if isinstance(like, torch.Tensor)]

    sharding, axes = _jax.sharding, mesh.shape or {"x": 1}
    abstract_mesh = sharding.AbstractMesh(tuple(axes.values()), tuple(axes))

    def abstract_value(tensor: Tensor, names: Names) -> object:
        spec = sharding.PartitionSpec(*(group or None for group in names))
        placed = sharding.NamedSharding(abstract_mesh, spec)
        return _jax.ShapeDtypeStruct(tensor.shape, numpy_dtype(tensor.dtype), sharding=placed)

    level = torch.get_float32_matmul_precision()
    precision = _jax.default_matmul_precision("default" if level == "medium" else level)
    with _jax.enable_x64(True), precision, _jax.default_device(_host_device()):
        parameters = [abstract_value(arguments[index], names) for index, names in splits.items()]
        traced = _jax.jit(run, keep_unused=True).trace(*parameters)
        return str(traced.lower(lowering_platforms=(_PLATFORM,)).as_text())


def examples_of_results(graph: Any) -> list[Any]:
    """Return the graph's results: tensors without values, and any plain numbers and Nones."""
    (results,) = graph.graph.output_node().args
    return [x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in results]


@cache
def _host_device() -> Any:
    """Without a default device, JAX would start all its backends, including the plugin's."""
    return cpu_client().local_devices()[0]


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, graph: Any) -> None:
        super().__init__(graph)
        self.extra_traceback = False

    def run_node(self, node: Any) -> Any:
        try:
            if node.op == "call_function":
                _check_supported(node)
            return _cast_like(super().run_node(node), node.meta.get("val"))
        except Error:
            raise
        except Exception as failure:
            quoted = f"{failure!r:.300}"
            raise _unsupported(node, f"torchax failed with {quoted}")._quoting(quoted) from failure

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return _jax.numpy.asarray(as_numpy(value)) if isinstance(value, torch.Tensor) else value

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is _CAST:
            return args[0]  # `_cast_like` casts every result.
        if target in _ACCUMULATING and args[0].dtype.kind in "biu" and not kwargs.get("dtype"):
            args = (args[0].astype("int64"), *args[1:])
        if isinstance(target, torch._ops.OpOverload):
            target = _torchax_operator(target).func
        return target(*args, **kwargs)


def _torchax_operator(target: Any) -> Any:
    known = _torchax.ops.ops_registry.all_aten_ops
    return known.get(target) or known.get(target.overloadpacket)


def _check_supported(node: Any) -> None:
    target = node.target
    if str(target) == "with_effects":
        raise _unsupported(node, "it has a side effect, such as checking its input")
    if isinstance(target, torch._ops.HigherOrderOperator):
        raise _unsupported(node, "it contains subgraphs")
    if not isinstance(target, torch._ops.OpOverload) or target is _CAST:
        return
    if "avg_pool" in target.name() and "adaptive" not in target.name() and _has_ceil_mode(node):
        raise _unsupported(node, "torchax averages the edge wrongly with ceil_mode")
    if torch.Tag.nondeterministic_seeded in target.tags:
        error = _unsupported(node, "it draws random numbers")
        raise error._with_context(hint="For dropout, call model.eval().")
    operator = _torchax_operator(target)
    if operator is None or not operator.is_jax_function or operator.needs_env:
        raise _unsupported(node, "torchax has no lowering for it")
    if "as_strided" in target.name():
        source = node.args[0].meta["val"]
        if not source.is_contiguous() or source.storage_offset():
            raise _unsupported(node, "it depends on strides, which XLA's arrays do not have")


def _has_ceil_mode(node: Any) -> bool:
    return bool(node.args[4] if len(node.args) > 4 else node.kwargs.get("ceil_mode"))


def _cast_like(value: Any, like: Any) -> Any:
    """JAX promotes types by other rules, so each result takes the dtype that torch gives it."""
    if isinstance(like, list | tuple) and isinstance(value, list | tuple):
        return [*map(_cast_like, value, like)]
    if not isinstance(like, torch.Tensor) or value is None:
        return value
    return _jax.numpy.asarray(value).astype(numpy_dtype(like.dtype))


def _called_operator(node: Any) -> Any:
    """Return the operator that the user called, even if PyTorch wraps it or picks one result."""
    if node.target is getitem:
        return _called_operator(node.args[0])
    return node.args[1] if str(node.target) == "with_effects" else node.target


def _unsupported(node: Any, reason: str) -> UnimplementedError:
    location = (node.meta.get("stack_trace") or "").strip().splitlines()[-2:]
    summary = f"The operator {_called_operator(node)} is not supported: {reason}."
    return UnimplementedError(
        "\n".join([summary, *location]),
        hint="Use another operator, or run it eagerly by wrapping it in torch.compiler.disable.",
    )
