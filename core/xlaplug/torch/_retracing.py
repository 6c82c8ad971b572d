"""Traces an exported graph again, for fixed shapes and in the operators that `_lowering` takes.

This is the step that `torch.compile` takes before it calls the backend, so both get one lowering.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from threading import RLock
from typing import Any, NamedTuple

import numpy as np

from xlaplug.errors import Error, InvalidArgumentError, UnimplementedError
from xlaplug.torch._decompositions import decompositions
from xlaplug.torch._dimensions import Sizes
from xlaplug.torch._lowering import about
from xlaplug.torch._tensors import Tensor, torch

# PyTorch's tracers keep their state in global variables.
_tracing = RLock()
# These run a subgraph in a `with` block, and leave no trace of their own.
_BLOCKS = ("wrap_with_autocast", "wrap_with_set_grad_enabled")


class Traced(NamedTuple):
    """The graph's first results are the new values of the arguments that `mutated` indexes."""

    graph: Any
    mutated: list[int]


def prepare(module: Any) -> Any:
    """Return a copy of an exported GraphModule that computes on the CPU, whatever its device."""
    copied = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
    for name, child in module.named_children():
        if isinstance(child, torch.fx.GraphModule):
            setattr(copied, name, prepare(child))
    for node in copied.graph.nodes:
        _refuse_data_dependent_sizes(node)
        node.args, node.kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), _on_cpu)
    copied.recompile()
    return copied


def _on_cpu(argument: Any) -> Any:
    return torch.device("cpu") if isinstance(argument, torch.device) else argument


def _refuse_data_dependent_sizes(node: Any) -> None:
    symbols = import_module("torch.fx.experimental.symbolic_shapes")
    symbolic = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)
    for value in torch.utils._pytree.tree_leaves(node.meta.get("val")):
        if isinstance(value, symbolic) and symbols.free_unbacked_symbols(value):
            what = "the size of its result" if torch.is_tensor(value) else "a Python number from it"
            raise UnimplementedError(
                about(node, f"is not supported: {what} depends on the data"),
                hint="XLA needs every size before it runs. Use torch.where with a mask, keep "
                "numbers in tensors, or leave this step out of the exported module.",
            )


@contextmanager
def fake_tensors() -> Iterator[None]:
    """Make tensors without memory, and keep the caller's modes out of the trace."""
    shapes = import_module("torch.fx.experimental.symbolic_shapes").ShapeEnv()
    fake = torch._subclasses.FakeTensorMode(shape_env=shapes, allow_non_fake_inputs=True)
    with (
        _tracing,
        torch.inference_mode(False),
        torch.no_grad(),
        torch._C._DisableAutocast(),
        # An LSTM would become one operator of oneDNN's. None leaves the other flags as they are.
        torch.backends.mkldnn.flags(False, None, None, None),
        torch.device("cpu"),
        fake,
    ):
        yield


def is_view(node: Any) -> bool:
    schema = getattr(node.target, "_schema", None)
    return schema is not None and any(x.alias_info for x in schema.returns)


def run_graph(module: Any, sizes: Sizes, *arguments: Any) -> Any:
    """Unlike a plain call, this passes each node's line of source code on to the new trace."""
    with torch.fx.traceback.preserve_node_meta():
        return _Interpreter(module, sizes).run(*arguments)


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any, sizes: Sizes) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._sizes = sizes

    def run_node(self, node: Any) -> Any:
        result, example = super().run_node(node), node.meta.get("val")
        if not hasattr(node.target, "_schema"):
            return result
        if self._sizes.has_small and all(map(torch.is_tensor, (result, example))):
            self._check_shape(node, result, example)
        if is_view(node):
            return result
        if isinstance(result, list | tuple) and isinstance(example, list | tuple):
            return [self._with_layout(node, *pair) for pair in zip(result, example, strict=True)]
        return self._with_layout(node, result, example)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        # The sizes are fixed by now, so a condition on them is a plain boolean.
        if target is torch.ops.aten._assert_scalar.default and not args[0]:
            raise InvalidArgumentError(
                f"The shapes do not meet a condition of the export: {args[1]}.",
                hint="Pass shapes that do, or export the model again with an example of these. "
                "model.inputs has the names of the dimensions.",
            )
        if str(target) in _BLOCKS:
            args = [
                partial(run_graph, x, self._sizes) if isinstance(x, torch.fx.GraphModule) else x
                for x in args
            ]
        return super().call_function(target, args, kwargs)

    def _check_shape(self, node: Any, result: Tensor, example: Tensor) -> None:
        """The export took each size for 2 or more, so it has fixed `len(x[:2])` as 2.

        `squeeze` may change the rank, as it does in eager mode.
        """
        if result.ndim == example.ndim and (then := self._sizes.shape(example)) != [*result.shape]:
            raise InvalidArgumentError(
                about(node, f"gives the shape {[*result.shape]}, but the export assumed {then}"),
                hint="PyTorch assumes that a dynamic size is at least 2. Pad the input, or export "
                "the model for this size separately.",
            )

    def _with_layout(self, node: Any, result: Any, example: Any) -> Any:
        """Give a new tensor the layout that it had in the export, as later views rely on that.

        An operator such as attention has another layout when it is split, or on another device.
        The copy is only in the trace, because XLA's arrays have no strides.
        """
        if not all(map(torch.is_tensor, (result, example))) or result.ndim != example.ndim:
            return result
        strides = zip(result.shape, result.stride(), self._sizes.strides(example), strict=True)
        is_operand = any(result is self.env[x] for x in node.all_input_nodes)
        if is_operand or all(size < 2 or now == then for size, now, then in strides):
            return result
        order = self._sizes.dimension_order(example)
        return result.permute(order).contiguous().permute(np.argsort(order).tolist())


def retrace(function: Callable[..., list[Tensor]], arguments: Sequence[Tensor]) -> Traced:
    module = torch.nn.Module()
    module.forward = function
    export = import_module("torch._functorch.aot_autograd").aot_export_module
    try:
        graph, signature = export(
            module, arguments, decompositions=decompositions(), trace_joint=False
        )
    except Error:
        raise
    except Exception as failure:
        raise UnimplementedError(
            f"PyTorch cannot trace the model for these shapes: {str(failure).strip():.1000}",
            hint="Check that the exported program's module() runs with these arguments.",
        ) from failure
    mutated = signature.user_inputs_to_mutate.values()
    return Traced(graph, [signature.user_inputs.index(name) for name in mutated])
