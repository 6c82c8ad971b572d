"""The backend of `torch.compile(model, backend="xlaplug")`. torch finds it by an entry point."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module
from types import CodeType
from typing import Any

import numpy as np

from xlaplug._base.log import logger
from xlaplug._runtime import Client, create_client
from xlaplug.errors import InvalidArgumentError, UnimplementedError
from xlaplug.spmd import Mesh
from xlaplug.torch._absent_gradients import gradient_inputs, unreached, with_zeros
from xlaplug.torch._autograd import with_eager_gradients
from xlaplug.torch._decompositions import check_quantiles, decompositions
from xlaplug.torch._lowering import Program, compile_program
from xlaplug.torch._marks import marks
from xlaplug.torch._recompiles import shape_counter
from xlaplug.torch._results import Results
from xlaplug.torch._tensors import as_numpy, torch
from xlaplug.torch._weight_cache import on_devices

_OPTIONS = ("client", "mesh", "flags", "cache")


def compile_graph(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str = ""
) -> Any:
    """Return a callable for an FX graph. `mode` is for torch's own compiler, and is ignored."""
    settings = dict(options or {})
    if unknown := [name for name in settings if name not in _OPTIONS]:
        raise InvalidArgumentError(
            f"There is no option {unknown[0]!r}.", hint=f"Use one of {', '.join(_OPTIONS)}."
        )
    client, mesh = settings.pop("client", None), settings.pop("mesh", None)
    if isinstance(client, Client) and mesh is None:
        mesh = Mesh(client)
    if not isinstance(mesh, Mesh | None) or client not in (None, mesh and mesh.client):
        raise InvalidArgumentError(
            f"The options have the client {client!r} and the mesh {mesh!r}.",
            hint="Pass either a Client or a Mesh.",
        )

    check_quantiles(graph)
    code, name = _traced_function()
    compiled = import_module("torch._dynamo.backends.common").aot_autograd(
        fw_compiler=lambda aten, _: _Graph(aten, name, _weights(), mesh, settings, code),
        bw_compiler=lambda aten, _: _Graph(aten, f"{name}_backward", set(), mesh, settings, None),
        decompositions=decompositions(),
    )(graph, examples)
    return with_eager_gradients(compiled, graph)


def _traced_function() -> tuple[CodeType | None, str]:
    """Return the code that the graph is from, and a name for its programs.

    PyTorch wraps its own modules and functions. A graph from outside torch.compile has no code.
    """
    traced = torch._guards.TracingContext.get_traced_code() or ()
    for code in traced:
        if not code.co_qualname.startswith("wrap_inline."):
            # The first code that is traced for a Sequential is its __iter__.
            name = code.co_qualname.rpartition("<locals>.")[2]
            return code, name.replace(".__iter__", ".forward")
    return next(iter(traced), None), "graph"


def _weights() -> set[int]:
    """Return the indices of the inputs to keep on the device: weights that the graph only reads."""
    metadata = torch._guards.TracingContext.get().fw_metadata
    return set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)


@cache
def _default_mesh() -> Mesh:
    return Mesh(create_client())


class _Graph:
    """Compiles at the first call with each shape, when its sizes and shardings become known."""

    def __init__(
        self,
        graph: Any,
        name: str,
        weights: set[int],
        mesh: Mesh | None,
        settings: dict[str, Any],
        code: CodeType | None,
    ) -> None:
        # This makes torch pass the arguments as one list. Its wrappers ignore a class attribute.
        self._boxed_call = True
        self._graph, self._name, self._weights, self._settings = graph, name, weights, settings
        self._unmarked_mesh, self._gradients, self._code = mesh, gradient_inputs(graph), code
        # These operators count from the start of the storage, and not from that of the tensor.
        self._uses_offsets = any("as_strided" in str(x.target) for x in graph.graph.nodes)
        self._programs: dict[object, tuple[Program, Results]] = {}

    def __call__(self, arguments: list[Any]) -> list[Any]:
        if absent := {i for i in self._gradients if arguments[i] is None}:
            arguments = with_zeros(self._graph, arguments, absent)
        tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        input_marks = {i: marks.get(x) for i, x in tensors.items()}
        mesh = self._choose_mesh([mark.mesh for mark in input_marks.values() if mark])
        splits = {i: mark.names if mark else () for i, mark in input_marks.items()}
        signature = (
            (x.shape, x.stride(), splits[i]) if i in tensors else x for i, x in enumerate(arguments)
        )
        offsets = [x.storage_offset() for x in tensors.values()] if self._uses_offsets else ()
        if (key := (mesh, frozenset(absent), *offsets, *signature)) not in self._programs:
            logger.debug("Compiling a PyTorch graph for %s.", mesh)
            graph = self._with_fixed_shapes(arguments)
            results = Results(graph, unreached(graph, self._gradients, absent))
            program = compile_program(
                graph, self._name, arguments, results, mesh, splits, self._settings
            )
            self._programs[key] = program, results
            self._count_shapes(arguments)
        program, results = self._programs[key]

        arrays = []
        # A program without results could not be waited for.
        if results.computed or program.checks:
            weights = {i: (x, splits[i]) for i, x in tensors.items() if i in self._weights}
            with on_devices(weights, mesh) as placed:
                inputs = (placed[i] if i in placed else as_numpy(x) for i, x in tensors.items())
                arrays = [np.asarray(x) for x in program.executable(*inputs)]
        if program.checks and (failed := arrays.pop()).any():
            raise program.checks[failed.argmax()].error()
        return results.build(arrays, arguments)

    def _count_shapes(self, arguments: list[Any]) -> None:
        if not self._code:
            return
        shapes = {i: x.shape for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        weights = tuple(shape for i, shape in shapes.items() if i in self._weights)
        # A symbolic size is an argument too, and must not make a known shape seem new.
        integers = frozenset(x for x in arguments if isinstance(x, int))
        others = integers.difference(*shapes.values())
        shape_counter.add(self._code, weights, (*shapes.values(), others))

    def _choose_mesh(self, marked: list[Mesh]) -> Mesh:
        if not marked:
            # Reuse a marked tensor's client if there is one, as a second may not fit in memory.
            others = (Mesh(x.mesh.client) for x in marks.values())
            self._unmarked_mesh = self._unmarked_mesh or next(others, None) or _default_mesh()
            return self._unmarked_mesh
        if any(mesh != marked[0] for mesh in marked):
            raise InvalidArgumentError(
                f"Tensors are marked for several meshes: {set(marked)}.",
                hint="Mark all tensors for the same mesh.",
            )
        return marked[0]

    def _with_fixed_shapes(self, arguments: list[Any]) -> Any:
        """After a second shape, torch makes the sizes symbolic, but XLA needs fixed sizes."""
        tracing = import_module("torch.fx.experimental.proxy_tensor")
        symbols = import_module("torch.fx.experimental.symbolic_shapes")
        values = {node: node.meta.get("val") for node in self._graph.graph.nodes}
        examples = {k: v for k, v in values.items() if isinstance(v, torch.Tensor | torch.SymInt)}
        for node, example in examples.items():
            if symbols.free_unbacked_symbols(example):
                raise UnimplementedError(
                    f"The operator {node.target} is not supported: the size of its result depends "
                    "on the data.",
                    hint="Use a mask, or compile without fullgraph.",
                )
        if not self._uses_offsets and not any(map(symbols.free_symbols, examples.values())):
            return self._graph
        # The graph already has the casts of autocast, which a backward pass may still be under.
        with torch.no_grad(), torch._C._DisableAutocast():
            trace = tracing.make_fx(self._graph, tracing_mode="fake", _allow_non_fake_inputs=True)
            # Without detaching, a tensor that is passed twice would become a single parameter.
            return trace(*(x.detach() if isinstance(x, torch.Tensor) else x for x in arguments))
