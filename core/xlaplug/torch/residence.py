"""Where tensors belong on a mesh, and the copies of weights that stay there."""

import zlib
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from xlaplug.errors import InvalidArgumentError
from xlaplug.spmd import Mesh, ShardedArray
from xlaplug.spmd.split import Names, Spec, along, read_spec
from xlaplug.torch.tensors import Tensor, as_numpy, torch

_T = TypeVar("_T")
_COMPARED_WHOLE = 4096
_SAMPLES = 251


class Mark(NamedTuple):
    mesh: Mesh
    names: Names


class _Resident(NamedTuple):
    stamp: tuple[object, ...]
    sample: NDArray[Any]
    sampled: bytes
    array: ShardedArray


_ByTensor = import_module("torch.utils.weak").WeakIdKeyDictionary
marks = _ByTensor()
_residents = _ByTensor()


def mark_sharding(tensor: _T, mesh: Mesh, spec: Spec = ()) -> _T:
    """Have the "xlaplug" backend split this weight or input over `mesh`. Returns the tensor."""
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


def resident(weight: Tensor, mesh: Mesh, names: Names) -> ShardedArray:
    """The weight's copy on the mesh, made anew if it has changed. It goes when the weight does."""
    # A tensor that was made in inference mode counts no writes at all.
    version = _checksum(weight) if weight.is_inference() else weight._version
    stamp = (version, weight.data_ptr(), weight.shape, weight.stride(), weight.dtype, names)
    copies = _residents.setdefault(weight, {})
    known = copies.get(mesh)
    # A write through `.data` or NumPy does not count as a version, so values are compared too.
    if known is None or known.stamp != stamp or known.sample.tobytes() != known.sampled:
        del known
        copies.pop(mesh, None)  # first, so that the device need not hold both
        values = as_numpy(weight)
        sample = _sample(values) if weight.is_cpu else values[None][:0].copy()
        known = copies[mesh] = _Resident(stamp, sample, sample.tobytes(), mesh.put(values, names))
    array: ShardedArray = known.array
    return array


def _checksum(weight: Tensor) -> int:
    return zlib.crc32(as_numpy(weight).ravel("K").view("u1").data)


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    """A view of all of a small array, or of elements from all over a large one."""
    if values.size <= _COMPARED_WHOLE:
        return values
    if values.flags.forc:
        # An odd step, so as not to stay in one column.
        return values.ravel("K")[:: values.size // _SAMPLES | 1]
    longest = values.shape.index(max(values.shape))
    return _sample(values[(slice(None),) * longest + (slice(None, None, 3),)])
