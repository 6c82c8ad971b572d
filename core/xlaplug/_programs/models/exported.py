"""What xlaplug needs to know about an exported model, whichever framework wrote it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.models import dimensions
from xlaplug.errors import Error, InvalidArgumentError, UnimplementedError

_T = TypeVar("_T")

# JAX lowers for this platform with XLA's own operations, and for the others with library calls.
MOST_PORTABLE = "tpu"


class NamedType(NamedTuple):
    """The name and the type of one array among a model's inputs or outputs.

    `str()` gives a form such as `float32[b,3]`.

    Attributes:
        name: The array's path with dots, such as "params.dense.kernel".
        dtype_name: The name of the element type in NumPy or ml_dtypes.
        shape: The size of each dimension. A symbolic one is a string, such as "b" or "2*b".
    """

    name: str
    dtype_name: str
    shape: tuple[int | str, ...]

    def __str__(self) -> str:
        return f"{self.dtype_name}[{','.join(map(str, self.shape))}]"


class StaticProgram(NamedTuple):
    """Plain StableHLO with fixed shapes, whose results are the model's outputs in their order.

    It takes the stored weights that `weights` names, and then the model's inputs whose indices are
    in `inputs`. After the outputs, it returns a new value for each weight that `updates` names.
    If it has `checks`, its last result has a boolean for each, which is true if that check failed.
    """

    code: bytes
    weights: tuple[str, ...]
    inputs: tuple[int, ...]
    updates: tuple[str, ...] = ()
    checks: tuple[Callable[[], Error], ...] = ()

    def arguments(self, weights: Mapping[str, _T], inputs: Sequence[_T]) -> list[_T]:
        """Return the program's arguments, given all of the model's weights and inputs."""
        return [*(weights[name] for name in self.weights), *(inputs[i] for i in self.inputs)]

    def raise_if_failed(self, failed: ArrayLike) -> None:
        """Raise the error of the first check that failed, given the program's last result."""
        for make_error, has_failed in zip(self.checks, np.asarray(failed), strict=True):
            if has_failed:
                raise make_error()


class Parameters(Protocol):
    """The structure of a model's arguments, or of those that remain after some were bound."""

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]: ...

    def skeleton(self, leaves: Sequence[int]) -> object: ...

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> "tuple[dict[int, Any], Parameters]": ...


class ExportedModel(ABC):
    """A model that was read from a file or taken from a framework. Each reader has a subclass."""

    name: str
    inputs: tuple[NamedType, ...]
    outputs: tuple[NamedType, ...]
    # The arrays that the model itself holds. They may share the memory of a framework's object.
    weights: Mapping[str, NDArray[Any]] = MappingProxyType({})
    # The other names of tied weights, each with the name that the array has in `weights`.
    weight_aliases: Mapping[str, str] = MappingProxyType({})
    # The axes of the mesh that a sharded model was exported for. It is empty for one device.
    mesh_axes: Mapping[str, int] = MappingProxyType({})
    # The spec with which a sharded model splits an input, by its index, where that is known.
    specs: Mapping[int, tuple[Any, ...]] = MappingProxyType({})
    # The platforms that it was lowered for. It is empty if the program is the same for all.
    platforms: tuple[str, ...] = ()
    # The indices of the inputs whose memory the program may reuse for its results.
    donated: frozenset[int] = frozenset()
    # Whether the result has nothing but dicts, lists, tuples, None and arrays. C++ then builds it.
    has_plain_result = False

    @abstractmethod
    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Return the leaf that was passed for each input.

        Raises InvalidArgumentError, which names the path that is missing, extra or different.
        """

    @abstractmethod
    def unflatten(self, results: Sequence[Any]) -> Any:
        """Return the model's result, given one leaf for each of `outputs`."""

    @abstractmethod
    def _lower(self, types: Sequence[ArrayType], platform: str) -> StaticProgram:
        """Check the symbolic dimensions against their constraints, and fix them.

        The dtypes, the ranks and the fixed dimensions are already checked.
        """

    def unwrap(self, index: int, leaf: object) -> object:
        """Return a leaf of the framework's own, such as a tensor, in a form that NumPy can read."""
        return leaf

    def is_immutable(self, leaf: object) -> bool:
        """Whether the leaf's values never change, so that a copy on the device stays right."""
        return False

    def as_declared(self, index: int, array: NDArray[Any]) -> NDArray[Any]:
        """Convert an array to the input's dtype, if the framework would do that in a call."""
        return array

    def skeleton(self, leaves: Sequence[int]) -> object:
        """Return `(args, kwargs)` with these leaves, or None unless it is dicts, lists and tuples.

        A call that has exactly this structure is flattened in C++, without `flatten`.
        """
        return None

    def bind(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[dict[int, Any], Parameters]:
        """Return the leaves of some arguments by their index, and the parameters that remain."""
        raise UnimplementedError(
            f"The model {self.name} holds its own weights, so its arguments cannot be bound.",
            hint="To transfer an input only once, pass a buffer from client.put.",
        )

    @property
    def dimensions(self) -> list[str]:
        """The sorted names of the variables in the inputs' symbolic dimensions."""
        symbolic = (size for x in self.inputs for size in x.shape if isinstance(size, str))
        return sorted({name for size in symbolic for name in dimensions.variables(size)})

    def types_for(self, sizes: Mapping[str, int], default: int = 1) -> list[ArrayType]:
        """Return the inputs' types for these values of the variables. Others get `default`."""
        values = dict.fromkeys(self.dimensions, default)
        if unknown := sorted(sizes.keys() - values.keys()):
            raise InvalidArgumentError(
                f"The model has no symbolic dimension named {unknown[0]}.",
                hint=f"It has {', '.join(values)}." if values else "All its shapes are fixed.",
            )
        values.update(sizes)
        return [
            ArrayType(x.dtype_name, tuple(dimensions.evaluate(size, values) for size in x.shape))
            for x in self.inputs
        ]

    def check_type(self, index: int, given: ArrayType) -> None:
        """Raise InvalidArgumentError if the dtype, the rank or a fixed dimension is wrong."""
        if not _fits(declared := self.inputs[index], given):
            raise InvalidArgumentError(
                f"The input {declared.name} is {given}, but the model takes {declared}.",
                hint=_how_to_fit(declared, given),
            )

    def program_for(self, types: Sequence[ArrayType], platform: str) -> StaticProgram:
        """Return the program for one type of each input, and for a client's `platform_name`.

        Raises InvalidArgumentError, which names the input, if a type does not fit the model.
        """
        first_uses: dict[str, tuple[int, str]] = {}
        for index, (declared, given) in enumerate(zip(self.inputs, types, strict=True)):
            self.check_type(index, given)
            for symbol, size in zip(declared.shape, given.shape, strict=True):
                if isinstance(symbol, str):
                    use = f"{size} in the input {declared.name} ({given} for {declared})"
                    first_size, first_use = first_uses.setdefault(symbol, (size, use))
                    if size != first_size:
                        raise InvalidArgumentError(
                            f"The dimension {symbol} is {first_use}, but {use}.",
                            hint="Give it one size in all inputs.",
                        )
        return self._lower(types, platform)

    def compile(
        self, types: Sequence[ArrayType], platform: str, compile_code: Callable[[bytes], _T]
    ) -> tuple[StaticProgram, _T]:
        """Return the result of `program_for`, and what `compile_code` makes of its code.

        If the plugin lacks a library that this code calls, the model's portable code is tried.
        """
        program = self.program_for(types, platform)
        try:
            return program, compile_code(program.code)
        except Error as error:
            failure = error
        lacks_handler = bool(Upstream.NO_FFI_HANDLER.search(failure._upstream))
        if (
            lacks_handler
            and platform != MOST_PORTABLE
            and {platform, MOST_PORTABLE} <= {*self.platforms}
        ):
            logger.debug("The plugin lacks a handler, so the code for %s is used.", MOST_PORTABLE)
            program = self.program_for(types, MOST_PORTABLE)
            with suppress(Error):
                return program, compile_code(program.code)
        if not self.platforms or platform in self.platforms:
            raise failure
        detail = f"The model was exported for {', '.join(self.platforms)}, and not for {platform}."
        hint = f'Export it with platforms=["{platform}"].'
        if lacks_handler and MOST_PORTABLE not in (platform, *self.platforms):
            hint = (
                f'Export it with platforms=["{platform}", "{MOST_PORTABLE}"], of which the second '
                "calls no library and so runs on most plugins."
            )
        failure = failure._with_context(detail=detail)
        failure._set_text(failure.summary, hint)
        raise failure


def _how_to_fit(declared: NamedType, given: ArrayType) -> str:
    if len(given.shape) != len(declared.shape):
        return f"Pass an array with {len(declared.shape)} dimension(s), not {len(given.shape)}."
    for index, (wanted, size) in enumerate(zip(declared.shape, given.shape, strict=True)):
        if isinstance(wanted, int) and wanted != size:
            return (
                f"Give dimension {index} the size {wanted}. If that size must vary, export the "
                "model with a symbolic dimension there."
            )
    return f"Convert it to {declared.dtype_name}, as with astype."


def _fits(declared: NamedType, given: ArrayType) -> bool:
    return (
        declared.dtype_name == given.dtype_name
        and len(declared.shape) == len(given.shape)
        and all(
            isinstance(x, str) or x == y for x, y in zip(declared.shape, given.shape, strict=True)
        )
    )
