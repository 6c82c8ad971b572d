"""Makes NumPy arrays: from what is not yet one, and for a device to share."""

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xlaplug._native import Buffer
from xlaplug.errors import Error, InvalidArgumentError, SharingError
from xlaplug.programs.array_type import BY_XLA_NUMBER, ArrayType, module_of

# Each can stand for those after it.
_KINDS = (bool, int, float, complex)
_MAX_RANK = 64
# XLA's compiled code assumes this alignment in host memory, and NumPy promises only 16.
ALIGNMENT = 64


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Like `np.empty`, but aligned so that `Client.put(array, copy=False)` can share it."""
    try:
        like = np.broadcast_to(np.empty((), dtype), shape)
        if like.dtype.name not in BY_XLA_NUMBER.values():
            raise TypeError(f"PJRT has no element type for {like.dtype}")
        raw = np.empty(like.nbytes + ALIGNMENT, np.uint8)
    except (TypeError, ValueError, MemoryError) as failure:
        raise InvalidArgumentError(
            f"Cannot make an array of shape {shape!r}: {failure}.",
            hint="Give sizes from 0 that fit in memory, and a numeric dtype.",
        ) from None
    return np.ndarray(like.shape, like.dtype, raw.data, -raw.ctypes.data % ALIGNMENT)


def as_array(value: object, subject: str, copy: bool | None = None) -> NDArray[Any]:
    try:
        array = np.asarray(value, copy=copy)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError, MemoryError) as failure:
        if copy is False:
            raise SharingError(
                f"{subject} is a {type(value).__name__}, which has no memory to share.",
                hint="Pass an array, or let it be copied.",
            ) from failure
        raise InvalidArgumentError(f"{subject} cannot be made an array: {failure}") from failure
    if array.dtype.kind in "OUS":
        raise InvalidArgumentError(
            f"{subject} is {reprlib.repr(value)}.", hint="Pass a buffer, an array or numbers."
        )
    return array


def as_argument(value: object, wanted: ArrayType | None, subject: str) -> NDArray[Any]:
    """Python's numbers have no width, so they take the parameter's if that keeps their kind."""
    types = set(map(type, _leaves(value)))
    if Buffer in types:
        raise InvalidArgumentError(
            f"{subject} is a {type(value).__name__} of buffers.",
            hint="Unpack it, as in exe(*results).",
        )
    if wanted is None or not types <= set(_KINDS[: _KINDS.index(_kind(wanted)) + 1]):
        return as_array(value, subject)

    try:
        return _convert(value, wanted)
    except ValueError:
        return as_array(value, subject)  # which says how it is ragged
    except OverflowError:
        raise InvalidArgumentError(
            f"{subject} is {reprlib.repr(value)}, which does not fit {wanted.dtype_name}.",
            hint="Pass values in that type's range.",
        ) from None


def _convert(numbers: object, wanted: ArrayType) -> NDArray[Any]:
    """Raises OverflowError where a cast would wrap or saturate."""
    kind = _kind(wanted)
    exact: NDArray[Any] = np.array(numbers, np.uint64 if wanted.dtype_name == "uint64" else kind)
    if kind is not bool:
        module = module_of(wanted.dtype_name)
        limits = (module.iinfo if kind is int else module.finfo)(wanted.dtype)
        lowest, highest = ((int if kind is int else float)(x) for x in (limits.min, limits.max))
        for part in (exact.real, exact.imag) if kind is complex else (exact,):
            if (np.isfinite(part) & ((part < lowest) | (part > highest))).any():
                raise OverflowError
    converted = exact.astype(wanted.dtype)
    # Several narrow floats have no infinity, or no NaN.
    if any(not np.array_equal(test(converted), test(exact)) for test in (np.isinf, np.isnan)):
        raise OverflowError
    return converted


def _leaves(value: object, depth: int = 0) -> Iterator[object]:
    if isinstance(value, list | tuple) and depth < _MAX_RANK:
        for item in value:
            yield from _leaves(item, depth + 1)
    else:
        yield value


def _kind(array_type: ArrayType) -> type:
    return next(kind for kind in _KINDS if kind.__name__ in array_type.dtype_name)
