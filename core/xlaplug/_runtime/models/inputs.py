"""Converts the leaves of a model's call to arrays, and keeps copies of those that cannot change."""

import weakref
from collections.abc import Sequence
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


class Inputs:
    """The inputs that a call supplies. `indices` has the place of each in the model's inputs."""

    def __init__(self, model: ExportedModel, placement: Placement, indices: Sequence[int]) -> None:
        self.indices = indices
        self._model, self._placement = model, placement
        self._on_device = placement.array_class
        self._only_on_device = {placement.array_class}
        self._dtypes = [ArrayType(x.dtype_name, ()).dtype for x in model.inputs]
        # For each input, this maps the identity of the last immutable leaf to its copy. An entry
        # goes when its leaf does, so that a later object with that identity is not taken for it.
        self._copies: list[dict[int, Any]] = [{} for _ in indices]
        self._watchers: dict[int, weakref.ref[Any]] = {}

    def arrays(self, leaves: list[Any]) -> list[Any]:
        """Return an array for each leaf, on the device or on the host."""
        if self._watchers:
            leaves = list(map(dict.get, self._copies, map(id, leaves), leaves))
        if self._only_on_device.issuperset(map(type, leaves)):
            return leaves
        on_device = self._on_device
        return [x if type(x) is on_device else self._array(i, x) for i, x in enumerate(leaves)]

    def held(self, index: int, leaf: Any) -> Any:
        """Return an array on the device for the model's input, which later calls all take."""
        if index in self._model.donated:
            raise InvalidArgumentError(
                f"The input {self._model.inputs[index].name} is donated, so the first call would "
                "use it up.",
                hint="Pass it in each call, or export the model without donating it.",
            )
        if type(leaf) is self._on_device:
            self._model.check_type(index, type_of(leaf))
            return leaf
        return self._put(index, self._on_host(index, leaf))

    def _array(self, position: int, leaf: Any) -> Any:
        index = self.indices[position]
        if type(leaf) is np.ndarray and leaf.dtype == self._dtypes[index]:
            return leaf
        array = self._on_host(index, leaf)
        if index in self._model.donated or not self._model.is_immutable(leaf):
            return array
        copy, identity = self._put(index, array), id(leaf)
        copies = {identity: copy}
        self._copies[position] = copies
        # The dict is new and watches its own leaf, so threads cannot pair it with another leaf.
        self._watchers[position] = weakref.ref(leaf, lambda _: copies.clear())
        return copy

    def _on_host(self, index: int, leaf: Any) -> Any:
        declared = self._model.inputs[index]
        if isinstance(leaf, Buffer):
            leaf = np.asarray(leaf)
        elif type(leaf) is not np.ndarray:
            scalar = ArrayType(declared.dtype_name, ())
            unwrapped = self._model.unwrap(index, leaf)
            leaf = as_argument(unwrapped, scalar, f"The input {declared.name}")
        return self._model.as_declared(index, leaf)

    def _put(self, index: int, array: Any) -> Any:
        self._model.check_type(index, type_of(array))
        try:
            return self._placement.put(array, index)
        except InvalidArgumentError as error:
            name = self._model.inputs[index].name
            raise error._with_context(detail=f"That is the input {name}.") from None
