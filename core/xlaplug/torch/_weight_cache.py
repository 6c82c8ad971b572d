"""Records how tensors are sharded, and keeps copies of weights on the devices between calls."""

import zlib
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from xlaplug.errors import InvalidArgumentError
from xlaplug.spmd import Mesh, ShardedArray
from xlaplug.spmd._split import Names, Spec, along, read_spec
from xlaplug.torch._tensors import Tensor, as_numpy, torch

_T = TypeVar("_T")
_MAX_FULLY_COMPARED = 4096
_SAMPLE_SIZE = 251


class Mark(NamedTuple):
    mesh: Mesh
    names: Names


class _CachedWeight(NamedTuple):
    state: tuple[object, ...]
    sample: NDArray[Any]
    sample_at_upload: bytes
    array: ShardedArray


_ByTensor = import_module("torch.utils.weak").WeakIdKeyDictionary
marks = _ByTensor()
_cache = _ByTensor()


def mark_sharding(tensor: _T, mesh: Mesh, spec: Spec = ()) -> _T:
    """Make the "xlaplug" backend split a weight or an input over `mesh`, and return the tensor.

    Raises:
        InvalidArgumentError: `spec`, which is as in `Mesh.put`, does not fit the tensor or mesh.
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


def device_copy(weight: Tensor, mesh: Mesh, names: Names) -> ShardedArray:
    """Return the weight's copy, and upload it again if it changed. It is freed with the weight."""
    # A tensor that was made in inference mode has no version counter.
    if weight.is_inference():
        version = zlib.crc32(as_numpy(weight).ravel("K").view("u1").data)
    else:
        version = weight._version
    state = (version, weight.data_ptr(), weight.shape, weight.stride(), weight.dtype, names)
    copies = _cache.setdefault(weight, {})
    old = copies.get(mesh)
    # A write through `.data` or NumPy does not change the version, so values are compared too.
    if old is None or old.state != state or old.sample.tobytes() != old.sample_at_upload:
        del old
        copies.pop(mesh, None)  # Free the old copy first, so that the device need not hold both.
        values = as_numpy(weight)
        sample = _sample(values) if weight.is_cpu else values[None][:0].copy()
        copies[mesh] = _CachedWeight(state, sample, sample.tobytes(), mesh.put(values, names))
    array: ShardedArray = copies[mesh].array
    return array


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    """Return a view of a whole small array, or of elements spread over a large one."""
    if values.size <= _MAX_FULLY_COMPARED:
        return values
    if values.flags.forc:
        # The step is odd so that the sample does not stay in one column.
        return values.ravel("K")[:: values.size // _SAMPLE_SIZE | 1]
    longest = values.shape.index(max(values.shape))
    return _sample(values[(slice(None),) * longest + (slice(None, None, 3),)])
