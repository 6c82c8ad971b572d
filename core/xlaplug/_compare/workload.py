"""Reads a program and its inputs, in every form that `run`, `compile`, `diff` and `bench` take."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from xlaplug._compare import reproducers
from xlaplug._programs import npy_files
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.calls import array_files, names, saved
from xlaplug._programs.calls.matching import Given, Matcher, listed, merge_aliases
from xlaplug._programs.calls.saved import Interface
from xlaplug._programs.compile_options import Flags
from xlaplug._programs.dumps.siblings import naming_source
from xlaplug._programs.dumps.snapshots import is_snapshot, read_snapshot
from xlaplug._programs.models.exported import ExportedModel, StaticProgram
from xlaplug._programs.models.formats import ZIP_MAGIC, is_model
from xlaplug._programs.models.reading import read_model
from xlaplug._programs.source import ProgramSource, read_file, read_program
from xlaplug._runtime.host_arrays import as_argument
from xlaplug.errors import Error, InvalidArgumentError, UnimplementedError

_T = TypeVar("_T")

# The key among the sizes that stands for every symbolic dimension without a size of its own.
ANY_DIMENSION = ""


class Workload:
    """A program, a model, a snapshot, a saved executable or a reproducer, with the given inputs.

    Creating it reads every file, so that a mistake is reported before a plugin's slow start.
    `sizes` are those of a model's symbolic dimensions, for when there are no inputs.
    """

    def __init__(
        self,
        source: ProgramSource,
        inputs: Sequence[object] = (),
        sizes: Mapping[str, int] = MappingProxyType({}),
    ) -> None:
        self.flags: Flags = {}
        self.plugin_flags: Flags = {}
        if isinstance(source, os.PathLike) and reproducers.is_reproducer(source):
            program, own, self.flags, self.plugin_flags = reproducers.read(source)
            source, inputs = Path(program), inputs or list(map(Path, own))
        self.path = os.fspath(source) if isinstance(source, os.PathLike) else None
        self.model: ExportedModel | None = None
        self.is_saved = False
        self._snapshot: bytes | None = None
        self._interface: Interface | None = None
        self._read(source)
        self.inputs = list(map(array_files.read_input, inputs))
        npy_files.warn_of_glob_order([x.path for x in self.inputs if not x.name])
        self._sizes = sizes
        if sizes and (self.inputs or not (self.model and self.model.dimensions)):
            raise InvalidArgumentError(
                "The inputs already fix the model's sizes."
                if self.inputs and self.model
                else f"{self.path} is not an exported model with symbolic dimensions.",
                hint="Leave --dim out.",
            )

    def _read(self, source: ProgramSource) -> None:
        data = read_file(source) if isinstance(source, os.PathLike) else source
        self._code, name = b"", self.path or "The data"
        if isinstance(data, bytes):
            if saved.is_saved(data):
                self._code, self._interface = saved.unpack(data, name)
                self.is_saved = True
                return
            # The model's reader also says what to do with PyTorch's other archives.
            if is_model(data) or (data.startswith(ZIP_MAGIC) and not name.lower().endswith(".npz")):
                self.model = read_model(data, name)
                return
            if array_files.is_safetensors(data) or name.lower().endswith(".npz"):
                raise InvalidArgumentError(
                    f"{name} has only arrays.", hint="Name the program first, then its inputs."
                )
            self._snapshot = data if is_snapshot(data) else None
        with naming_source(self.path):
            self._code = read_program(data)

    @property
    def has_inputs(self) -> bool:
        """Whether the user gave inputs, or the file has its own that can be used."""
        if self.inputs or not self._snapshot:
            return bool(self.inputs)
        # Some snapshots, such as those of several devices, have a usable program all the same.
        with suppress(UnimplementedError):
            return bool(self._snapshot_inputs)
        return False

    def code_for(self, platform: str) -> bytes:
        """Return what to compile or to load. The other methods describe the last such program."""
        return self.compile(platform, lambda code: code)

    def compile(self, platform: str, compile_code: Callable[[bytes], _T]) -> _T:
        """As `code_for`, but a model may offer other code if `compile_code` refuses the first."""
        if self.model is None:
            with naming_source(self.path):
                return compile_code(self._code)
        program, made = self.model.compile(self._model_types, platform, compile_code)
        self._interface = _interface_of(self.model, program)
        return made

    @property
    def interface(self) -> Interface:
        """For a plain program this may need jaxlib, which is slow to import."""
        if self._interface is None:
            code = self._code
            self._interface = Interface(names.parameter_names(code), names.result_names(code))
        return self._interface

    @property
    def checks(self) -> Sequence[Mapping[str, Any]]:
        """The errors for which a model's last result has a boolean each."""
        return self._interface.checks if self._interface else ()

    def raise_if_failed(self, last_result: NDArray[Any]) -> None:
        for error, has_failed in zip(self.checks, last_result.ravel(), strict=False):
            if has_failed:
                raise Error._from_data(error)

    def result_names(self, count: int) -> list[str]:
        """Return a different name for each result, or "" where a number says as much."""
        stated = self._interface.results if self._interface else names.result_names(self._code)
        found = ["" if x == "result" or x.isdigit() else x for x in stated]
        uses = Counter(found)
        return [x if uses[x] == 1 else "" for x in found] if len(found) == count else [""] * count

    def check_model(self, *, needs_inputs: bool = False) -> None:
        """Name what a model lacks. Other programs tell their inputs only when they are compiled."""
        if self.model:
            if needs_inputs:
                _ = self._model_inputs
            for index, given in enumerate(self._model_types):
                try:
                    self.model.check_type(index, given)
                except InvalidArgumentError as error:
                    origin = self._model_inputs[index].origin if self.inputs else ""
                    raise error._with_context(detail=origin and f"It is {origin}.") from None

    @cached_property
    def _model_types(self) -> list[ArrayType]:
        assert self.model
        if not self.inputs:
            return _types_for(self.model, self._sizes)
        arrays = (np.asarray(self._model_inputs[i].value) for i in range(len(self.model.inputs)))
        return [ArrayType(x.dtype.name, x.shape) for x in arrays]

    @cached_property
    def _model_inputs(self) -> dict[int, Given]:
        model = self.model
        assert model
        found = self._match(
            [x.name for x in model.inputs], list(model.weights), model.weight_aliases
        )
        for index, (name, dtype_name, shape) in enumerate(model.inputs):
            # Only the dtype is used here, so it does not matter that the shape may be symbolic.
            wanted = ArrayType(dtype_name, cast(tuple[int, ...], shape))
            array = model.as_declared(index, _as_array(found[index], wanted, f"The input {name}"))
            found[index] = found[index]._replace(value=array)
        return found

    def _match(
        self, inputs: Sequence[str], weights: Sequence[str], aliases: Mapping[str, str]
    ) -> dict[int, Given]:
        # A program has always taken .npy files in their order, whatever they are called.
        is_model_file = bool(self.model or (self._interface and self._interface.order is not None))
        found = Matcher(inputs, [*weights, *aliases], is_model=is_model_file).match(
            self.inputs,
            keeps_order=not is_model_file and self._are_all_unnamed,
            has_defaults=self._snapshot is not None,
        )
        every = [*inputs, *weights, *aliases]
        tied = (len(inputs) + weights.index(name) for name in aliases.values())
        merge_aliases(found, every, dict(enumerate(tied, len(inputs) + len(weights))))
        kept = [x for index, x in enumerate(weights, len(inputs)) if index not in found]
        if 0 < len(kept) < len(weights):
            warnings.warn(
                f"The inputs replace {len(weights) - len(kept):,} of the model's weights. These "
                f"keep their stored values: {listed(kept)}.",
                stacklevel=1,
            )
        return found

    @property
    def _are_all_unnamed(self) -> bool:
        return all(x.arrays is None and not x.name for x in self.inputs)

    def arguments(self, types: Sequence[ArrayType | None] | None) -> list[NDArray[Any]]:
        """Return the given array for each parameter. An unknown type, or list, is None."""
        if types is None:
            stated = self.interface.order or self.interface.inputs
            count = sum(1 if x.arrays is None else len(x.arrays) for x in self.inputs)
            types = [None] * (len(stated) or count or len(self._snapshot_inputs))
        found, order = self._given(types)
        if len(order) != len(types):
            raise InvalidArgumentError(
                f"The plugin says that the program has {len(types)} parameter(s), and its file "
                f"says {len(order)}.",
                hint="Export or compile it again.",
            )
        return [self._checked(found[i], x, i) for i, x in zip(order, types, strict=True)]

    def with_weights(self, generated: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """Return the arguments, given one array for each parameter in `generated_parameters`."""
        if not self._interface or self._interface.order is None:
            return list(generated)
        weights, first = list(self._interface.weights.values()), len(self._interface.inputs)
        made = iter(generated)
        return [next(made) if i < first else weights[i - first] for i in self._interface.order]

    def generated_parameters(self, types: Sequence[ArrayType]) -> list[ArrayType]:
        """Return the types of the parameters that are not stored weights."""
        if not self._interface or self._interface.order is None:
            return list(types)
        first = len(self._interface.inputs)
        return [x for i, x in zip(self._interface.order, types, strict=True) if i < first]

    def _given(self, types: Sequence[ArrayType | None]) -> tuple[dict[int, Given], Sequence[int]]:
        if self._interface and self._interface.order is not None:
            inputs, _, weights, order, *_, aliases = self._interface
            found = self._model_inputs if self.model else self._match(inputs, [*weights], aliases)
            stored = (Given(x, f"stored in {self.path}") for x in weights.values())
            return dict(enumerate(stored, len(inputs))) | found, order or ()
        stated = self.interface.inputs if self._needs_names(types) else ()
        found = self._match(stated if len(stated) == len(types) else [""] * len(types), (), {})
        if len(found) < len(types):
            if len(self._snapshot_inputs) != len(types):
                raise InvalidArgumentError(
                    f"The snapshot has {len(self._snapshot_inputs)} input(s) for {len(types)} "
                    "parameter(s).",
                    hint="Give the inputs as files.",
                )
            stored = (Given(x, f"stored in {self.path}") for x in self._snapshot_inputs)
            found = dict(enumerate(stored)) | found
        return found, range(len(types))

    @cached_property
    def _snapshot_inputs(self) -> list[NDArray[Any]]:
        return read_snapshot(self._snapshot).inputs if self._snapshot else []

    def _needs_names(self, types: Sequence[ArrayType | None]) -> bool:
        """Reading the names is slow, so files that plainly fit by position do without them."""
        if self._snapshot and not self.inputs:
            return False
        if self._interface or not self._are_all_unnamed or len(self.inputs) != len(types):
            return True
        stems = (os.fsencode(PurePath(x.path).stem) for x in self.inputs if x.path)
        return len(set(types)) < len(types) and any(stem in self._code for stem in stems)

    def _checked(self, given: Given, wanted: ArrayType | None, index: int) -> NDArray[Any]:
        array = _as_array(given, wanted, f"Argument {index}")
        if wanted is None:
            return array
        if (found := ArrayType(array.dtype.name, array.shape)) != wanted:
            stated = [*self.interface.inputs, *self.interface.weights]
            name = stated[index] if index < len(stated) else ""
            subject = f"The input {name}" if name else f"Argument {index}"
            raise InvalidArgumentError(
                f"{subject}{f', {given.origin},' if given.origin else ''} is {found} but the "
                f"program takes {wanted}.",
                hint="Give an array with that dtype and shape.",
            )
        return array.astype(wanted.dtype, copy=False)


def _interface_of(model: ExportedModel, program: StaticProgram) -> Interface:
    first = len(model.inputs)
    weights = {name: first + index for index, name in enumerate(model.weights)}
    outputs = [x.name for x in model.outputs]
    return Interface(
        [x.name for x in model.inputs],
        [*outputs, *(f"updated.{x}" if x in outputs else x for x in program.updates)],
        model.weights,
        program.arguments(weights, range(first)),
        [make_error()._to_data() for make_error in program.checks],
        aliases=model.weight_aliases,
    )


def _types_for(model: ExportedModel, given: Mapping[str, int]) -> list[ArrayType]:
    sizes = dict(given)
    default = sizes.pop(ANY_DIMENSION, None)
    # PyTorch replaces the user's name for a dimension by one such as s31.
    if len(sizes) == 1 and re.fullmatch(r"s\d+", " ".join(model.dimensions)):
        sizes = dict(zip(model.dimensions, sizes.values(), strict=True))
    unknown = [x for x in sizes if x not in model.dimensions]
    if unknown or (default is None and len(sizes) < len(model.dimensions)):
        symbolic = (x for x in model.inputs if str in map(type, x.shape))
        problem = f"no dimension {listed(unknown)}" if unknown else "symbolic dimensions"
        example = " ".join(f"--dim {x}={sizes.get(x, 8)}" for x in model.dimensions)
        raise InvalidArgumentError(
            f"The model has {problem}: {listed(f'{x.name} is {x}' for x in symbolic)}.",
            hint=f"Give the sizes, as in {example}.",
        )
    return model.types_for(sizes, default or 0)


def _as_array(given: Given, wanted: ArrayType | None, subject: str) -> NDArray[Any]:
    value, origin = given
    if origin and isinstance(value, np.ndarray):
        value = npy_files.restore_dtype(origin, value, wanted)
    return as_argument(value, wanted, f"{subject}, {origin}," if origin else subject)
