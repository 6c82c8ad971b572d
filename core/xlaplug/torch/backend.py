"""`torch.compile(model, backend="xlaplug")`, which torch finds by its entry point."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from xlaplug.errors import InvalidArgumentError, UnimplementedError
from xlaplug.log import logger
from xlaplug.runtime import Client, create_client
from xlaplug.spmd import Mesh, ShardedExecutable
from xlaplug.spmd.split import Names
from xlaplug.torch import lowering, residence
from xlaplug.torch.tensors import as_numpy, as_tensor, torch

_OPTIONS = ("client", "mesh", "flags", "cache")


def compile_graph(
    graph: Any, examples: Sequence[Any], options: Mapping[str, Any] | None = None, mode: str = ""
) -> Any:
    """`mode` is for torch's own compiler, and changes nothing here."""
    settings = dict(options or {})
    if unknown := [name for name in settings if name not in _OPTIONS]:
        raise InvalidArgumentError(
            f"There is no option {unknown[0]!r}.", hint=f"Use {', '.join(_OPTIONS)}."
        )
    home = _home(settings.pop("client", None), settings.pop("mesh", None))

    def runner(is_backward: bool, aten_graph: Any, _: object) -> Callable[..., list[Any]]:
        return _Graph(aten_graph, frozenset() if is_backward else _weights(), home, settings)

    return import_module("torch._dynamo.backends.common").aot_autograd(
        fw_compiler=partial(runner, False),
        bw_compiler=partial(runner, True),
        decompositions=lowering.decompositions(),
    )(graph, examples)


def _weights() -> frozenset[int]:
    """The inputs worth keeping on the device: the model's, but for those that the graph writes."""
    known = torch._guards.TracingContext.get().fw_metadata
    return frozenset(known.static_input_indices) - frozenset(known.mutated_inp_runtime_indices)


def _home(client: object, mesh: object) -> Mesh | None:
    if isinstance(client, Client) and mesh is None:
        return Mesh(client)
    if isinstance(mesh, Mesh | None) and (client is None or (mesh and mesh.client is client)):
        return mesh
    raise InvalidArgumentError(
        f"The options have the client {client!r} and the mesh {mesh!r}.",
        hint="Give a Client or a Mesh.",
    )


@cache
def _default_home() -> Mesh:
    return Mesh(create_client())


class _Program(NamedTuple):
    executable: ShardedExecutable
    results: list[Any]


class _Graph:
    """Compiles at the first call with each shape, when sizes and marks are known."""

    def __init__(
        self, graph: Any, weights: frozenset[int], home: Mesh | None, settings: dict[str, Any]
    ) -> None:
        # Tells torch to pass one list of arguments. Its wrappers copy only an instance's own.
        self._boxed_call = True
        self._graph = graph
        self._weights = weights
        self._home = home
        self._settings = settings
        self._programs: dict[object, _Program] = {}

    def __call__(self, arguments: list[Any]) -> list[Any]:
        tensors = {i: x for i, x in enumerate(arguments) if isinstance(x, torch.Tensor)}
        marks = {i: residence.marks.get(x) for i, x in tensors.items()}
        mesh = self._mesh([mark.mesh for mark in marks.values() if mark])
        splits = {i: mark.names if mark else () for i, mark in marks.items()}
        described = (
            (x.shape, x.stride(), splits[i]) if i in tensors else x for i, x in enumerate(arguments)
        )
        if (key := (mesh, *described)) not in self._programs:
            self._programs[key] = self._compile(arguments, mesh, splits)
        executable, examples = self._programs[key]

        inputs = (
            residence.resident(x, mesh, splits[i]) if i in self._weights else as_numpy(x)
            for i, x in tensors.items()
        )
        results = map(np.asarray, executable(*inputs))
        return [as_tensor(next(results), x) if isinstance(x, torch.Tensor) else x for x in examples]

    def _mesh(self, marked: list[Mesh]) -> Mesh:
        if not marked:
            # Part of a sharded model may have no marked tensor, and a second client may not fit.
            others = (Mesh(x.mesh.client) for x in residence.marks.values())
            self._home = self._home or next(others, None) or _default_home()
            return self._home
        if any(mesh != marked[0] for mesh in marked):
            raise InvalidArgumentError(
                f"Tensors are marked for several meshes: {set(marked)}.",
                hint="Mark all for the same one.",
            )
        return marked[0]

    def _compile(self, arguments: list[Any], mesh: Mesh, splits: dict[int, Names]) -> _Program:
        logger.debug("Compiling a PyTorch graph for %s.", mesh)
        graph = self._for_these_sizes(arguments)
        program = lowering.lower(graph, arguments, mesh, splits)
        executable = mesh.compile(program, **self._settings)
        return _Program(executable, lowering.examples_of_results(graph))

    def _for_these_sizes(self, arguments: list[Any]) -> Any:
        """After a second shape, torch makes one graph for all, and XLA needs one for each."""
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
        if not any(map(symbols.free_symbols, examples.values())):
            return self._graph
        with torch.no_grad():
            trace = tracing.make_fx(self._graph, tracing_mode="fake", _allow_non_fake_inputs=True)
            # Detached, so that one tensor in two places stays two parameters.
            return trace(*(x.detach() if isinstance(x, torch.Tensor) else x for x in arguments))
