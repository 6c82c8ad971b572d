"""The public `Model`, which runs an exported model with the pytrees that it was exported with."""

import copy
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from xlaplug._programs.models.exported import ExportedModel, NamedType, PartialCall, StaticProgram
from xlaplug._runtime.models.inputs import Inputs, type_of
from xlaplug._runtime.models.placement import Placement
from xlaplug._runtime.models.programs import Program, Programs
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError


class Model:
    """An exported model, which `Client.load_model` returns. Threads may share it.

    Call it as the exported function was called. Each leaf of an argument is a buffer, an array, a
    framework's own array or a Python number. The result has the exported function's structure, with
    buffers as its leaves, or sharded arrays if the model is sharded. The first call with each shape
    compiles. The call raises `InvalidArgumentError`, which names the input, if one does not fit.
    """

    def __init__(self, model: ExportedModel, placement: Placement, max_shapes: int) -> None:
        self._model, self._placement = model, placement
        self._programs = Programs(model, placement, max_shapes)
        self._flatten: Callable[..., list[Any]] = model.flatten
        self._unflatten = model.unflatten
        self._inputs = Inputs(model, placement, range(len(model.inputs)))
        self._weight_count = len(model.weights)
        # The stored weights, and then the bound inputs. A call appends the other inputs to them.
        self._held = [placement.put(array) for array in model.weights.values()]
        self._bound: list[int] = []
        self._order: list[int] | None = None
        self._partial_call: Callable[..., PartialCall] = model.partial_call
        self._symbolic = [
            self._weight_count + index
            for index, declared in enumerate(model.inputs)
            if any(isinstance(size, str) for size in declared.shape)
        ]
        self._updating = threading.Lock()

    @property
    def name(self) -> str:
        """The name of the exported function or module."""
        return self._model.name

    @property
    def inputs(self) -> tuple[NamedType, ...]:
        """The name and type of each array that a call takes."""
        return tuple(self._model.inputs[index] for index in self._inputs.indices)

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
        """How often a new shape was compiled, here or in a model that `bind` relates to this."""
        return self._programs.compiles

    def bind(self, /, *args: Any, **kwargs: Any) -> "Model":
        """Return a model that takes only the other arguments, as `functools.partial` would.

        The arrays are copied to the device now, so changing them later has no effect. A buffer is
        kept as it is. The two models share their executables.

        Raises:
            InvalidArgumentError: An argument does not fit the model, or the model donates it.
            UnimplementedError: The model is from PyTorch, which stores the weights in it.
        """
        call, indices = self._partial_call(args, kwargs), self._inputs.indices
        given = {indices[position]: leaf for position, leaf in call.leaves.items()}
        rest = [index for index in indices if index not in given]
        bound = copy.copy(self)
        bound._held = self._held + [self._inputs.held(*pair) for pair in given.items()]
        bound._bound = [*self._bound, *given]
        bound._inputs = Inputs(self._model, self._placement, rest)
        bound._flatten, bound._partial_call = call.flatten, call.partial_call
        listed = [*range(-self._weight_count, 0), *bound._bound, *rest]
        order = sorted(range(len(listed)), key=listed.__getitem__)
        bound._order = None if listed == sorted(listed) else order
        return bound

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = self._held + self._inputs.arrays(self._flatten(args, kwargs))
        if self._order:
            arrays = [arrays[position] for position in self._order]
        programs = self._programs
        # Only the symbolic shapes are read here, because the executable checks the rest faster.
        key = tuple([arrays[position].shape for position in self._symbolic])
        program = programs.by_key.get(key) or programs.add(
            key, [type_of(array) for array in arrays[self._weight_count :]]
        )
        program.last_use = next(programs.clock)
        for index in program.unused:
            self._model.check_type(index, type_of(arrays[self._weight_count + index]))
        if program.static:
            return self._unflatten(self._run_and_check(program, program.static, arrays))
        try:
            results = program.executable(*(program.select(arrays) if program.select else arrays))
        except (InvalidArgumentError, FailedPreconditionError) as error:
            raise self._with_name(error, program, arrays) from None
        return self._unflatten(results)

    def __repr__(self) -> str:
        return f"<xlaplug.Model {self.name}({_listed(self.inputs)}) -> {_listed(self.outputs)}>"

    def _run_and_check(
        self, program: Program, static: StaticProgram, arrays: list[Any]
    ) -> Sequence[Any]:
        """Run a program that checks its inputs' values, or that replaces stored weights."""
        count, outputs = self._weight_count, len(self._model.outputs)
        # Calls that replace weights take turns, because each must see those of the last one.
        with self._updating if static.updates else nullcontext():
            arrays[:count] = self._held[:count]
            try:
                results = program.executable(*(program.select or tuple)(arrays))
            except (InvalidArgumentError, FailedPreconditionError) as error:
                raise self._with_name(error, program, arrays) from None
            if static.checks:
                static.raise_if_failed(results[-1])
            for position, value in zip(program.updates, results[outputs:], strict=False):
                self._held[position] = value
        return results[:outputs]

    def _with_name(
        self,
        error: InvalidArgumentError | FailedPreconditionError,
        program: Program,
        arrays: list[Any],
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


def _listed(arrays: Sequence[NamedType]) -> str:
    return _shortened([f"{x.name}: {x}" for x in arrays])


def _shortened(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 8 else [*items[:4], "...", *items[-3:]])
