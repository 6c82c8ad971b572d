"""Turns a graph of ATen operators into StableHLO, by tracing torchax's operators with JAX."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from operator import getitem
from typing import Any, NamedTuple, TypeAlias, TypeVar

from xlaplug._base.jaxlib_adapter import cpu_client
from xlaplug.errors import Error, ResourceExhaustedError, UnimplementedError
from xlaplug.spmd import Mesh, ShardedExecutable
from xlaplug.spmd._split import Names
from xlaplug.torch._input_checks import Fault, conditions
from xlaplug.torch._operators import function_for, named_arguments
from xlaplug.torch._promotion import convert_operands, convert_result
from xlaplug.torch._results import Results
from xlaplug.torch._tensors import Tensor, as_numpy, numpy_dtype, torch
from xlaplug.torch._torchax import jax, jnp

# For a platform that JAX knows, the program would call code in jaxlib that the plugin lacks.
_PLATFORM = "xlaplug"
_Parameters: TypeAlias = list[tuple[Tensor, Names]]
_T = TypeVar("_T")


class Check(NamedTuple):
    """A condition that the program computes. If it has any, its last result says which failed."""

    statement: str
    fault: Fault

    def error(self) -> Error:
        return self.fault.kind(self.statement, hint=self.fault.hint)


class Program(NamedTuple):
    executable: ShardedExecutable
    checks: list[Check]


def compile_program(
    graph: Any,
    name: str,
    arguments: Sequence[Any],
    results: Results,
    mesh: Mesh,
    splits: Mapping[int, Names],
    settings: Mapping[str, Any],
) -> Program:
    """Only the arguments listed in `splits` become parameters."""

    def build(function: Callable[..., Any], parameters: _Parameters) -> ShardedExecutable:
        return mesh.compile(_lower(function, name, parameters, mesh), **settings)

    interpreter = _Interpreter(graph, results.unreached)
    executable = _build_graph(interpreter, arguments, splits, results.computed, build)
    return Program(executable, interpreter.checks)


def lower_graph(graph: Any, arguments: Sequence[Any], name: str) -> tuple[str, list[Check]]:
    """Return StableHLO for one device, with a parameter for each tensor among the arguments."""
    interpreter = _Interpreter(graph, set())
    whole = {i: () for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
    (results,) = graph.graph.output_node().args

    def build(function: Callable[..., Any], parameters: _Parameters) -> str:
        return _lower(function, name, parameters)

    return _build_graph(interpreter, arguments, whole, results, build), interpreter.checks


def _build_graph(
    interpreter: "_Interpreter",
    arguments: Sequence[Any],
    splits: Mapping[int, Names],
    results: Sequence[Any],
    build: Callable[[Callable[..., Any], _Parameters], _T],
) -> _T:
    def run(*arrays: object) -> list[object]:
        traced = dict(zip(splits, arrays, strict=True))
        interpreter.run(*(traced.get(i, x) for i, x in enumerate(arguments)))
        failed = [jnp.stack(interpreter.failed)] if interpreter.failed else []
        return [*(interpreter.env[node] for node in results), *failed]

    try:
        return build(run, [(arguments[i], names) for i, names in splits.items()])
    except Exception as failure:
        # Neither JAX nor the plugin says which of PyTorch's operators it cannot handle.
        if interpreter.finished and not isinstance(failure, ResourceExhaustedError):
            build(lambda: [jnp.zeros(())], [])  # This fails if the options are at fault.
            for node in _distinct_calls(interpreter.module):
                _build_alone(interpreter, node, build)
        raise


def _lower(
    function: Callable[..., Any], name: str, parameters: _Parameters, mesh: Mesh | None = None
) -> str:
    def abstract_value(tensor: Tensor, names: Names) -> object:
        placed = None if mesh is None else _sharding(mesh, names)
        return jax.ShapeDtypeStruct(tensor.shape, numpy_dtype(tensor.dtype), sharding=placed)

    function.__name__ = name  # JAX names the program after it.
    level = torch.get_float32_matmul_precision()
    precision = jax.default_matmul_precision("default" if level == "medium" else level)
    with jax.enable_x64(True), precision, jax.default_device(_host_device()):
        traced = jax.jit(function, keep_unused=True).trace(
            *(abstract_value(*x) for x in parameters)
        )
        return str(traced.lower(lowering_platforms=(_PLATFORM,)).as_text())


def _sharding(mesh: Mesh, names: Names) -> Any:
    sharding, axes = jax.sharding, mesh.shape or {"x": 1}
    # From JAX 0.11 the default is explicit axes, with which a sharded contraction is an error.
    automatic = (sharding.AxisType.Auto,) * len(axes)
    abstract_mesh = sharding.AbstractMesh(tuple(axes.values()), tuple(axes), automatic)
    spec = sharding.PartitionSpec(*(group or None for group in names))
    return sharding.NamedSharding(abstract_mesh, spec)


@cache
def _host_device() -> Any:
    """Without a default device, JAX would start all its backends, including the plugin's."""
    return cpu_client().local_devices()[0]


def _distinct_calls(graph: Any) -> Iterator[Any]:
    calls = (x for x in graph.graph.nodes if isinstance(x.target, torch._ops.OpOverload))
    described = {
        (x.target, str(torch.fx.map_arg((x.args, x.kwargs), lambda y: y.meta.get("val")))): x
        for x in calls
    }
    return iter(described.values())


def _build_alone(interpreter: "_Interpreter", node: Any, build: Callable[..., Any]) -> None:
    examples = {x: x.meta.get("val") for x in node.all_input_nodes}
    tensors = {x: like for x, like in examples.items() if isinstance(like, torch.Tensor)}

    def run(*arrays: object) -> list[object]:
        interpreter.env.update(zip(tensors, arrays, strict=True))
        return list(jax.tree.leaves(interpreter.run_node(node)))

    try:
        build(run, [(like, ()) for like in tensors.values()])
    except Exception as failure:
        culprit = "the plugin" if isinstance(failure, Error) else "JAX"
        raise _failed(node, culprit, failure) from failure


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, graph: Any, unreached: set[Any]) -> None:
        super().__init__(graph, garbage_collect_values=False)
        self._unreached = unreached
        self.extra_traceback = False
        self.finished = False
        self.checks: list[Check] = []
        self.failed: list[Any] = []

    def run_node(self, node: Any) -> Any:
        like = node.meta.get("val")
        if node in self._unreached and node.op == "call_function":
            return torch.fx.node.map_aggregate(like, _zeros_like)
        try:
            if node.op == "call_function":
                _check_supported(node)
            is_aten = isinstance(node.target, torch._ops.OpOverload)
            value = convert_result(self._call(node) if is_aten else super().run_node(node), like)
        except Error:
            raise
        except Exception as failure:
            raise _failed(node, "torchax", failure) from failure
        if isinstance(like, torch.Tensor) and getattr(value, "shape", None) != like.shape:
            # An operator may have an extra result that only PyTorch's own backward pass reads.
            if like.numel():
                raise _unsupported(node, "torchax gives its result the wrong shape")
            return _zeros_like(like)
        self.finished |= node.op == "output"
        return value

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        value = super().get_attr(target, args, kwargs)
        return jnp.asarray(as_numpy(value)) if isinstance(value, torch.Tensor) else value

    def _call(self, node: Any) -> Any:
        function = function_for(node.target)
        if function is None:
            raise _unsupported(node, "torchax has no lowering for it")
        args, kwargs = convert_operands(node, *self.fetch_args_kwargs_from_env(node))
        result = function(*args, **kwargs)
        named = named_arguments(node.target, args, kwargs)
        for failed, fault in conditions(node.target.overloadpacket.__name__, named, result):
            self.failed.append(jnp.any(failed))
            self.checks.append(Check(about(node, fault.cause), fault))
        return result


def _zeros_like(like: Any) -> Any:
    return jnp.zeros(like.shape, numpy_dtype(like.dtype)) if torch.is_tensor(like) else like


def _check_supported(node: Any) -> None:
    target = node.target
    if str(target) == "with_effects":
        raise _unsupported(node, "it has a side effect, such as checking its input")
    if isinstance(target, torch._ops.HigherOrderOperator):
        raise _unsupported(node, "it contains subgraphs")
    if not isinstance(target, torch._ops.OpOverload):
        return
    name, named = target.overloadpacket.__name__, named_arguments(target, node.args, node.kwargs)
    if name.startswith("avg_pool") and named["ceil_mode"]:
        raise _unsupported(node, "torchax averages the edge wrongly with ceil_mode")
    if torch.Tag.nondeterministic_seeded in target.tags:
        error = _unsupported(node, "it draws random numbers")
        raise error._with_context(hint="For dropout, call model.eval().")
    if "as_strided" in name:
        source = node.args[0].meta["val"]
        steps = zip(named["size"], named["stride"], strict=True)
        last = (named["storage_offset"] or 0) + sum((size - 1) * step for size, step in steps)
        if not source.is_contiguous() or source.storage_offset() or last >= max(source.numel(), 1):
            raise _unsupported(node, "it depends on strides, which XLA's arrays do not have")


def _called_operator(node: Any) -> Any:
    """Return the operator that the user called, even if PyTorch wraps it or picks one result."""
    if node.target is getitem:
        return _called_operator(node.args[0])
    return node.args[1] if str(node.target) == "with_effects" else node.target


def about(node: Any, statement: str) -> str:
    location = (node.meta.get("stack_trace") or "").strip().splitlines()[-2:]
    return "\n".join([f"The operator {_called_operator(node)} {statement}.", *location])


def _unsupported(node: Any, reason: str) -> UnimplementedError:
    return UnimplementedError(
        about(node, f"is not supported: {reason}"),
        hint="Use another operator. Under torch.compile, torch.compiler.disable runs it eagerly.",
    )


def _failed(node: Any, culprit: str, failure: Exception) -> UnimplementedError:
    quoted = f"{failure!r:.300}"
    return _unsupported(node, f"{culprit} failed with {quoted}")._quoting(quoted)
