"""Collects an exported program's parameters, buffers and constant tensors."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlaplug.errors import UnimplementedError
from xlaplug.torch._tensors import Tensor, as_numpy, torch


class _View(NamedTuple):
    """Where a tensor lies in memory."""

    storage: Hashable
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any
    is_conjugate: bool

    @property
    def end(self) -> int:
        steps = zip(self.shape, self.strides, strict=True)
        return self.offset + 1 + sum(max(size - 1, 0) * stride for size, stride in steps)

    def may_overlap(self, other: "_View") -> bool:
        mine, theirs = self.dtype.itemsize, other.dtype.itemsize
        first = max(self.offset * mine, other.offset * theirs)
        return self.storage == other.storage and first < min(self.end * mine, other.end * theirs)


class StoredWeights:
    """Tied weights count as one. `names` maps each name in the program to one of `distinct`."""

    def __init__(self, program: Any) -> None:
        tensors = _tensors_of(program)
        self.names: dict[str, str] = {}
        first_names: dict[_View, str] = {}
        for spec in program.graph_signature.input_specs:
            if spec.kind.name != "USER_INPUT":
                view = _view_of(spec.target, tensors[spec.target])
                self.names[spec.target] = first_names.setdefault(view, spec.target)
        self._views = {name: view for view, name in first_names.items()}
        self.distinct = tuple(self._views)

    def arrays(self, program: Any) -> dict[str, NDArray[Any]]:
        """Return the values. This object does not keep them, so they can go after the upload."""
        tensors = _tensors_of(program)
        return {name: np.asarray(as_numpy(tensors[name]), order="C") for name in self.distinct}

    def examples(self) -> list[Tensor]:
        """Return an empty tensor for each array, with the layout that the graph's views rely on."""
        return [
            torch.empty(x.end, dtype=x.dtype).as_strided(x.shape, x.strides, x.offset).detach()
            for x in self._views.values()
        ]

    def check_not_shared(self, name: str) -> None:
        """On the device each array has its own memory, so the other would miss the change."""
        for other, view in self._views.items():
            if other != name and view.may_overlap(self._views[name]):
                raise UnimplementedError(
                    f"The model changes {name} in place, which shares its memory with {other}.",
                    hint="Keep one of them as a buffer, and take the other from it in forward.",
                )


def _tensors_of(program: Any) -> dict[str, Tensor]:
    """A buffer that is not persistent is among the constants."""
    return {**program.constants, **program.state_dict}


def _view_of(name: str, tensor: Tensor) -> _View:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_quantized
    if not is_plain or tensor.layout != torch.strided or tensor.is_meta:
        raise UnimplementedError(
            f"The weight {name} is not a dense tensor with values: it is a "
            f"{type(tensor).__name__} of {tensor.dtype} and {tensor.layout} on {tensor.device}.",
            hint="Load the module's weights as plain tensors, and export it again.",
        )
    storage = (tensor.device, tensor.untyped_storage().data_ptr())
    layout = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
    return _View(storage, *layout, tensor.dtype, tensor.is_conj())
