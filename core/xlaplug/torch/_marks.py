"""Records how tensors are to be split over a mesh."""

from importlib import import_module
from typing import NamedTuple, TypeVar

from xlaplug.errors import InvalidArgumentError
from xlaplug.spmd import Mesh
from xlaplug.spmd._split import Names, Spec, along, read_spec
from xlaplug.torch._tensors import Tensor, torch

_T = TypeVar("_T")


class Mark(NamedTuple):
    mesh: Mesh
    names: Names


marks = import_module("torch.utils.weak").WeakIdKeyDictionary()


def mark_sharding(tensor: _T, mesh: Mesh, spec: Spec = ()) -> _T:
    """Make the "xlaplug" backend split a weight or an input over `mesh`, and return the tensor.

    A graph that uses a marked tensor runs on its mesh, and the graph's other tensors are
    replicated. All marked tensors of one graph must have the same mesh. Outputs are ordinary
    tensors.

    Args:
        tensor: The weight or input. It stays on the host, unchanged.
        mesh: The devices to split it over.
        spec: The mesh axis of each dimension, as in `Mesh.put`. The default replicates the tensor.

    Raises:
        InvalidArgumentError: `spec` does not fit the tensor or the mesh.
    """
    given: Tensor = tensor
    if not isinstance(given, torch.Tensor) or not isinstance(mesh, Mesh):
        raise InvalidArgumentError(
            f"Expected a tensor and a Mesh, got {type(tensor).__name__} and {type(mesh).__name__}.",
            hint="Call it as in mark_sharding(weight, mesh, ('model', None)).",
        )
    names = read_spec(spec, given.ndim, mesh._axes)
    along(tuple(given.shape), names, mesh._axes).check_even("The tensor")
    marks[tensor] = Mark(mesh, names)
    return tensor
