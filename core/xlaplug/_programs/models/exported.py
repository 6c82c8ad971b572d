"""What xlaplug needs to know about an exported model, whichever framework wrote it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import InvalidArgumentError

_T = TypeVar("_T")


class NamedType(NamedTuple):
    """The name and the type of one array among a model's inputs or outputs.

    `name` is the array's path with dots, such as "params.dense.kernel". A dimension of `shape` is
    a string if it is symbolic, such as "b" or "2*b". `str()` gives a form such as `float32[b,3]`.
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
    """

    code: bytes
    weights: tuple[str, ...]
    inputs: tuple[int, ...]
    updates: tuple[str, ...] = ()

    def arguments(self, weights: Mapping[str, _T], inputs: Sequence[_T]) -> list[_T]:
        """Return the program's arguments, given all of the model's weights and inputs."""
        return [*(weights[name] for name in self.weights), *(inputs[i] for i in self.inputs)]


class ExportedModel(ABC):
    """A model that was read from a file or taken from a framework. Each reader has a subclass."""

    name: str
    inputs: tuple[NamedType, ...]
    outputs: tuple[NamedType, ...]
    # The arrays that the model itself holds. Nothing may change them after the model is read.
    weights: Mapping[str, NDArray[Any]] = MappingProxyType({})
    # The axes of the mesh that a sharded model was exported for. It is empty for one device.
    mesh_axes: Mapping[str, int] = MappingProxyType({})

    @abstractmethod
    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """Return one leaf of a call for each of `inputs`, as it was passed. Each call runs this.

        Raises InvalidArgumentError, which names the path that is missing, extra or different.
        """

    @abstractmethod
    def unflatten(self, results: Sequence[Any]) -> Any:
        """Return the model's result, given one leaf for each of `outputs`. Each call runs this."""

    @abstractmethod
    def _lower(self, types: Sequence[ArrayType], platform: str) -> StaticProgram:
        """Check the symbolic dimensions against their constraints, and fix them.

        The dtypes, the ranks and the fixed dimensions are already checked.
        """

    def unwrap(self, index: int, leaf: object) -> object:
        """Return a leaf of the framework's own, such as a tensor, in a form that NumPy can read."""
        return leaf

    def program_for(self, types: Sequence[ArrayType], platform: str) -> StaticProgram:
        """Return the program for one type of each input, and for a client's `platform_name`.

        Raises InvalidArgumentError, which names the input, if a type does not fit the model.
        """
        for declared, given in zip(self.inputs, types, strict=True):
            if not _fits(declared, given):
                raise InvalidArgumentError(
                    f"The input {declared.name} is {given}, but the model takes {declared}.",
                    hint="Convert it with astype."
                    if _fits(declared, given._replace(dtype_name=declared.dtype_name))
                    else "Pass that shape, or export the model with symbolic dimensions where the "
                    "sizes vary.",
                )
        return self._lower(types, platform)


def _fits(declared: NamedType, given: ArrayType) -> bool:
    return (
        declared.dtype_name == given.dtype_name
        and len(declared.shape) == len(given.shape)
        and all(
            isinstance(x, str) or x == y for x, y in zip(declared.shape, given.shape, strict=True)
        )
    )
