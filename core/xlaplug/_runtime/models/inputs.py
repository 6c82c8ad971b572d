"""Converts the leaves of a model's call to arrays, and keeps copies of those that cannot change."""

import weakref
from typing import Any

import numpy as np

from xlaplug._native import Buffer
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.models.exported import ExportedModel
from xlaplug._runtime.host_arrays import as_argument
from xlaplug._runtime.models.placement import Placement
from xlaplug.errors import InvalidArgumentError


def type_of(array: Any) -> ArrayType:
    return ArrayType(array.dtype.name, array.shape)


class _Copy(list[Any]):
    """The identity of an immutable leaf and its copy on the device, which the C++ code reads.

    It is emptied when the leaf goes, so that no later object with that identity is taken for it.
    """

    def __init__(self, leaf: object, copy: object) -> None:
        super().__init__((id(leaf), copy))
        # A strong reference would be a cycle, and keep the copy until the next garbage collection.
        own = weakref.ref(self)
        self._watcher = weakref.ref(leaf, lambda _: (own() or []).clear())


class Inputs:
    """A position counts all the model's weights and then its inputs. An index counts the inputs."""

    def __init__(self, model: ExportedModel, placement: Placement) -> None:
        self._model, self._placement = model, placement
        self._first = len(model.weights)
        self._dtypes = [ArrayType(x.dtype_name, ()).dtype for x in model.inputs]
        # Each position has at most one copy, so that a stream of batches does not fill the device.
        self.copies: list[list[Any]] = [[] for _ in range(self._first + len(model.inputs))]

    def converted(self, leaves: tuple[Any, ...], positions: list[int]) -> tuple[Any, ...]:
        """Return the leaves with an array at those positions, on the device or on the host."""
        arrays = None
        for position in positions:
            leaf, index = leaves[position], position - self._first
            if type(leaf) is np.ndarray and leaf.dtype == self._dtypes[index]:
                continue
            array = self._on_host(index, leaf)
            if self._model.is_immutable(leaf) and index not in self._model.donated:
                # On the CPU the leaf may itself share the memory of an array that does change.
                array = self._put(index, array, may_share=True)
                self.copies[position] = _Copy(leaf, array)
            arrays = arrays or list(leaves)
            arrays[position] = array
        return tuple(arrays or leaves)

    def held(self, index: int, leaf: Any) -> Any:
        """Return an array on the device, which all later calls take for that input."""
        if index in self._model.donated:
            raise InvalidArgumentError(
                f"The input {self._model.inputs[index].name} is donated, so the first call would "
                "use it up.",
                hint="Pass it in each call, or export the model without donating it.",
            )
        if type(leaf) is self._placement.array_class:
            self._model.check_type(index, type_of(leaf))
            return leaf
        return self._put(index, self._on_host(index, leaf))

    def _on_host(self, index: int, leaf: Any) -> Any:
        declared = self._model.inputs[index]
        if isinstance(leaf, Buffer):
            leaf = np.asarray(leaf)
        elif type(leaf) is not np.ndarray:
            scalar = ArrayType(declared.dtype_name, ())
            unwrapped = self._model.unwrap(index, leaf)
            leaf = as_argument(unwrapped, scalar, f"The input {declared.name}")
        return self._model.as_declared(index, leaf)

    def _put(self, index: int, array: Any, *, may_share: bool = False) -> Any:
        self._model.check_type(index, type_of(array))
        try:
            return self._placement.put(array, index, may_share=may_share)
        except InvalidArgumentError as error:
            name = self._model.inputs[index].name
            raise error._with_context(detail=f"That is the input {name}.") from None
