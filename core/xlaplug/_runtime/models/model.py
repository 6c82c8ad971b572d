"""The public `Model`, which runs an exported model with the pytrees that it was exported with."""

import copy
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from xlaplug import _native
from xlaplug._programs.models.exported import ExportedModel, NamedType, Parameters
from xlaplug._runtime.models.inputs import Inputs, type_of
from xlaplug._runtime.models.placement import Placement
from xlaplug._runtime.models.programs import Program, Programs
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError


class Model:
    """An exported model, which `Client.load_model` returns. Threads may share it.

    Call it as the exported function was called. The result has that function's structure, with
    buffers as its leaves, or sharded arrays if the model is sharded. The first call with each shape
    compiles. The call raises `InvalidArgumentError`, which names the input, if one does not fit.

    For a model from JAX:

    - A buffer or an array must have the exported dtype, but a 64-bit NumPy or JAX array is
      narrowed to 32 bits if its values fit. A 64-bit export keeps its 64 bits, whatever
      `jax_enable_x64` says. A Python number or a list of them takes the exported dtype if it fits.
    - A PRNG key is a key of the exported kind, or its `uint32` data. A key in the result is a
      buffer of that data, which the next call accepts.
    - A buffer for a donated argument is used up. A NumPy or JAX array for it is not.
    - An argument that the function does not use must still be passed, and is checked. Ordered
      effects need no tokens.
    - A positional argument may be passed by its name. JAX keeps no name for one that the function
      ignores or takes as `*args`, so the first of those is `arg0`. A lone result is `result`.

    For a model from PyTorch:

    - Pass tensors, arrays or buffers of the exported dtypes. A view is refused for an input that
      `as_strided` reads.
    - What was exported by keyword must be passed by keyword. A dict is matched by key, and an
      `OrderedDict` must keep its order.
    - The export has fixed the value of a number, a string or None, so pass the same.
    - The export's guards, and the ranges and relations of its dynamic dimensions, are checked. The
      dimensions have PyTorch's own names, such as `s43`.
    - If one tensor was the example of several inputs, the graph reads only one of them. A call in
      which they differ is refused.
    """

    # Python reads these faster, above all in the copy that `bind` makes.
    __slots__ = (
        "__weakref__",
        "_array_class",
        "_held",
        "_inputs",
        "_list_steps",
        "_model",
        "_parameters",
        "_placement",
        "_positions",
        "_programs",
        "_result_steps",
        "_steps",
        "_symbolic",
        "_updating",
        "_weight_count",
    )

    def __init__(self, model: ExportedModel, placement: Placement, max_shapes: int) -> None:
        self._model, self._placement = model, placement
        self._programs = Programs(model, placement, max_shapes)
        self._inputs = Inputs(model, placement)
        self._weight_count = len(model.weights)
        # This has all the weights and then all the inputs, with None for those that a call gives.
        self._held = (*map(placement.put, model.weights.values()), *[None] * len(model.inputs))
        # Only the weights' names are still needed, so this lets the host's copies go.
        model.weights = dict.fromkeys(model.weights, np.empty(0))
        self._take(model, list(range(self._weight_count, len(self._held))))
        self._symbolic = [
            self._weight_count + index
            for index, declared in enumerate(model.inputs)
            if any(isinstance(size, str) for size in declared.shape)
        ]
        self._updating = threading.Lock()
        self._array_class = placement.array_class
        self._result_steps: tuple[object, ...] = ()
        if model.has_plain_result:
            self._result_steps = tuple(_steps(model.unflatten(range(len(model.outputs)))))

    @property
    def name(self) -> str:
        """The name of the exported function or module."""
        return self._model.name

    @property
    def inputs(self) -> tuple[NamedType, ...]:
        """The name and type of each array that a call takes."""
        return tuple(self._model.inputs[x - self._weight_count] for x in self._positions)

    @property
    def outputs(self) -> tuple[NamedType, ...]:
        """The name and type of each array in the result."""
        return self._model.outputs

    @property
    def mesh(self) -> Any:
        """The `spmd.Mesh` that a sharded model runs on, or None."""
        return self._placement.mesh

    @property
    def compile_count(self) -> int:
        """How often a new shape was compiled. A model and those from its `bind` share the count."""
        return self._programs.compiles

    def bind(self, /, *args: Any, **kwargs: Any) -> "Model":
        """Return a model that takes only the other arguments, as `functools.partial` would.

        The arrays are copied to the device now, so changing them later has no effect. A buffer is
        kept as it is. The two models share their executables.

        Raises:
            InvalidArgumentError: An argument does not fit the model, or the model donates it.
            UnimplementedError: The model is from PyTorch, which stores the weights in it.
        """
        leaves, rest = self._parameters.bind(args, kwargs)
        held, bound = list(self._held), copy.copy(self)
        for number, leaf in leaves.items():
            position = self._positions[number]
            held[position] = self._inputs.held(position - self._weight_count, leaf)
        bound._held, bound._inputs = tuple(held), Inputs(self._model, self._placement)
        bound._take(rest, [x for x in self._positions if held[x] is None])
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Start the model, and return its results. `Model` has the rules for the arguments."""
        # This is one function, because even a further call or loop shows in a small model's time.
        held, ready, copies = self._held, self._array_class, self._inputs.copies
        if not (found := _native.gather(self._steps, (args, kwargs), held, ready, copies)):
            leaves = self._parameters.flatten(args, kwargs)
            found = _native.gather(self._list_steps, leaves, held, ready, copies)
            assert found
        arrays, on_host = found
        if on_host:
            arrays = self._inputs.converted(arrays, on_host)
        # Only the symbolic shapes are read here, because the executable checks the rest faster.
        key: tuple[object, ...] = ()
        for position in self._symbolic:
            key += (arrays[position].shape,)
        program = self._programs.latest
        if program is None or program.key != key:
            program = self._programs.get(key, map(type_of, arrays[self._weight_count :]))
        if program.is_direct:
            try:
                results = program.executable(*arrays)
            except (InvalidArgumentError, FailedPreconditionError) as error:
                raise self._with_name(error, program, arrays) from None
        else:
            results = self._run(program, arrays)
        if self._result_steps:
            return _native.build_tree(self._result_steps, results)
        return self._model.unflatten(results)

    def __repr__(self) -> str:
        return f"<xlaplug.Model {self.name}({_listed(self.inputs)}) -> {_listed(self.outputs)}>"

    def _take(self, parameters: Parameters, positions: list[int]) -> None:
        """Set the parameters of a call, and the position of each of their leaves in `_held`."""
        self._parameters, self._positions = parameters, positions
        self._steps = tuple(_steps(parameters.skeleton(positions)))
        self._list_steps = tuple(_steps(positions))

    def _run(self, program: Program, arrays: tuple[Any, ...]) -> Sequence[Any]:
        """Run a program that leaves out inputs, checks their values, or replaces stored weights."""
        count, outputs, static = self._weight_count, len(self._model.outputs), program.static
        for index in program.unused:
            self._model.check_type(index, type_of(arrays[count + index]))
        # Calls that replace weights take turns, because each must see those of the last one.
        with self._updating if static.updates else nullcontext():
            if static.updates:
                arrays = self._held[:count] + arrays[count:]
            try:
                results = program.executable(*program.select(arrays))
            except (InvalidArgumentError, FailedPreconditionError) as error:
                raise self._with_name(error, program, arrays) from None
            if static.checks:
                static.raise_if_failed(results[-1])
            if static.updates:
                new = dict(zip(program.updates, results[outputs:], strict=False))
                self._held = tuple(map(new.get, range(len(self._held)), self._held))
        return results[:outputs]

    def _with_name(
        self,
        error: InvalidArgumentError | FailedPreconditionError,
        program: Program,
        arrays: tuple[Any, ...],
    ) -> Exception:
        """The executable knows its arguments only by number."""
        inputs = self._model.inputs
        for index, array in enumerate(arrays[self._weight_count :]):
            if getattr(array, "is_deleted", bool)():
                return FailedPreconditionError(
                    f"The input {inputs[index].name} was deleted, or donated to an earlier call.",
                    hint="Pass the result that replaced it, or put it on the device again.",
                )
            try:
                self._model.check_type(index, type_of(array))
            except InvalidArgumentError as mismatch:
                return mismatch
        names = [*self._model.weights, *(x.name for x in inputs)]
        numbered = [f"{number} is {names[x]}" for number, x in enumerate(program.positions)]
        return error._with_context(detail=f"Argument {_shortened(numbered)}." if numbered else "")


def _steps(skeleton: Any) -> Iterator[object]:
    """Describe a tree of positions as csrc/python/gathering.cc reads it."""
    if isinstance(skeleton, int):
        yield skeleton
        return
    yield from (type(skeleton), len(skeleton or ()))
    for child in skeleton or ():
        if isinstance(skeleton, dict):
            # A key from a literal is interned too, so the lookup need not compare characters.
            yield sys.intern(child) if type(child) is str else child
            child = skeleton[child]
        yield from _steps(child)


def _listed(arrays: Sequence[NamedType]) -> str:
    return _shortened([f"{x.name}: {x}" for x in arrays])


def _shortened(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 8 else [*items[:4], "...", *items[-3:]])
