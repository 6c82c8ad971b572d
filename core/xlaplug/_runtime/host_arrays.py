"""Converts values to NumPy arrays, and allocates arrays that a device can share."""

import reprlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xlaplug._native import Buffer
from xlaplug._programs.array_type import BY_XLA_NUMBER, MAX_RANK, ArrayType, module_of
from xlaplug.errors import Error, InvalidArgumentError, ResourceExhaustedError, SharingError

# A number of each kind can be converted to the kinds that follow it.
_KINDS = (bool, int, float, complex)
_PASS_NUMBERS = "Pass a buffer, an array or numbers."
# XLA's compiled code assumes this alignment in host memory, and NumPy promises only 16.
ALIGNMENT = 64
# NumPy converts these without looking for arrays inside them.
_NEVER_MASKED = (*_KINDS, np.generic, Buffer, str, bytes, bytearray, memoryview, range)


class _HostMemoryError(ResourceExhaustedError, InvalidArgumentError):
    """A program may catch either class for an array that is too large for the host."""


def no_memory_error(failure: MemoryError) -> ResourceExhaustedError:
    return _HostMemoryError(
        f"The host has no memory for the array{f': {failure}' if str(failure) else ''}.",
        hint="Free memory, use smaller arrays, or raise ulimit -v.",
    )


def empty(shape: int | Sequence[int], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Return an uninitialized array, aligned so that `Client.put(array, copy=False)` can share it.

    `shape` and `dtype` are as for `numpy.empty`.

    Raises:
        InvalidArgumentError: The shape is invalid, or PJRT does not support the dtype.
        ResourceExhaustedError: The array does not fit in memory.
    """
    try:
        like = np.broadcast_to(np.empty((), dtype), shape)
        if like.dtype.name not in BY_XLA_NUMBER.values():
            raise TypeError(f"PJRT has no element type for {like.dtype}")
        raw = np.empty(like.nbytes + ALIGNMENT, np.uint8)
    except MemoryError as failure:
        raise no_memory_error(failure) from None
    except (TypeError, ValueError) as failure:
        raise InvalidArgumentError(
            f"Cannot make an array of shape {shape!r}: {failure}.",
            hint="Give non-negative sizes that fit in memory, and a numeric dtype.",
        ) from None
    return np.ndarray(like.shape, like.dtype, raw.data, -raw.ctypes.data % ALIGNMENT)


def as_array(value: object, subject: str, copy: bool | None = None) -> NDArray[Any]:
    """Convert `value` to a numeric array. `subject` names the value in errors."""
    try:
        # Without this module, no masked array exists. Importing it would take time.
        if isinstance(value, Sequence) and "numpy.ma" in sys.modules:
            _check_nothing_masked(value, subject)
        array = np.array(value, copy=copy, subok=True)
        if type(array) is not np.ndarray:
            _check_nothing_masked(array, subject)
            array = np.asarray(array)
        if isinstance(value, list | tuple):
            _check_integers_kept(value, array, subject)
    except Error:
        raise
    except MemoryError as failure:
        raise no_memory_error(failure) from None
    except (TypeError, ValueError, RuntimeError) as failure:
        if copy is False:
            raise SharingError(
                f"{subject} is a {type(value).__name__}, which has no memory to share.",
                hint="Pass an array, or omit copy=False.",
            ) from failure
        raise InvalidArgumentError(
            f"{subject} cannot be converted to an array: {failure}", hint=_PASS_NUMBERS
        ) from failure
    if array.dtype.kind in "OUS":
        raise InvalidArgumentError(f"{subject} is {reprlib.repr(value)}.", hint=_PASS_NUMBERS)
    return array


def as_argument(value: object, expected: ArrayType | None, subject: str) -> NDArray[Any]:
    """Convert a call's argument. Python numbers take the parameter's dtype if they fit it."""
    types = set(map(type, _leaves(value)))
    if Buffer in types:
        raise InvalidArgumentError(
            f"{subject} is a {type(value).__name__} of buffers.",
            hint="Unpack it, as in exe(*results).",
        )
    if expected is None or not types <= set(_KINDS[: _KINDS.index(_kind(expected)) + 1]):
        return as_array(value, subject)

    try:
        return _convert(value, expected)
    except ValueError:
        return as_array(value, subject)  # Its error explains that the list is ragged.
    except MemoryError as failure:
        raise no_memory_error(failure) from None
    except OverflowError:
        raise InvalidArgumentError(
            f"{subject} is {reprlib.repr(value)}, which does not fit {expected.dtype_name}.",
            hint="Pass values in that type's range.",
        ) from None


def _check_nothing_masked(value: object, subject: str, depth: int = 0) -> None:
    """NumPy drops a mask silently, also of an array in a list or from an object's `__array__`."""
    if isinstance(value, _NEVER_MASKED):
        return
    if hasattr(value, "__array__"):
        if count := np.count_nonzero(np.ma.getmask(np.asanyarray(value))):
            raise InvalidArgumentError(
                f"{subject} {'contains' if depth else 'is'} a masked array with {count} masked "
                "element(s), and a device array has no mask.",
                hint="Pass array.filled(value), or pass array.data and array.mask separately.",
            )
    elif isinstance(value, Sequence) and depth < MAX_RANK and {*map(type, value)} - {*_KINDS}:
        for item in value:
            _check_nothing_masked(item, subject, depth + 1)


def _check_integers_kept(value: Sequence[object], array: NDArray[Any], subject: str) -> None:
    """NumPy rounds integers to float64 if some need int64 and others need uint64."""
    if array.dtype != np.float64 or not (np.abs(array) >= 2**53).any():
        return
    leaves = [np.asarray(leaf) for leaf in _leaves(value)]
    if all(leaf.dtype.kind in "biu" for leaf in leaves):
        exact = [number for leaf in leaves for number in leaf.ravel().tolist()]
        if exact != array.ravel().tolist():
            raise InvalidArgumentError(
                f"{subject} is {reprlib.repr(value)}, whose integers NumPy would round to float64.",
                hint="Convert it yourself, as in np.array(value, np.uint64).",
            )


def _convert(numbers: object, expected: ArrayType) -> NDArray[Any]:
    """Cast Python numbers, and raise OverflowError if one would wrap or saturate."""
    kind = _kind(expected)
    exact: NDArray[Any] = np.array(numbers, np.uint64 if expected.dtype_name == "uint64" else kind)
    if kind is not bool:
        module = module_of(expected.dtype_name)
        limits = (module.iinfo if kind is int else module.finfo)(expected.dtype)
        lowest, highest = ((int if kind is int else float)(x) for x in (limits.min, limits.max))
        for part in (exact.real, exact.imag) if kind is complex else (exact,):
            if (np.isfinite(part) & ((part < lowest) | (part > highest))).any():
                raise OverflowError
    converted = exact.astype(expected.dtype)
    # Several narrow floats have no infinity, or no NaN.
    if any(not np.array_equal(test(converted), test(exact)) for test in (np.isinf, np.isnan)):
        raise OverflowError
    return converted


def _leaves(value: object, depth: int = 0) -> Iterator[object]:
    if isinstance(value, list | tuple) and depth < MAX_RANK:
        for item in value:
            yield from _leaves(item, depth + 1)
    else:
        yield value


def _kind(array_type: ArrayType) -> type:
    return next(kind for kind in _KINDS if kind.__name__ in array_type.dtype_name)
