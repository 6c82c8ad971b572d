"""Turns what is not yet a NumPy array into one."""

import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug.errors import Error, InvalidArgumentError
from xlaplug.programs.array_type import ArrayType

_BOOL, _INTEGER, _FLOAT, _COMPLEX = range(4)


def as_array(value: object, subject: str) -> NDArray[Any]:
    try:
        array = np.asarray(value)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError) as failure:
        raise InvalidArgumentError(
            f"{subject} cannot be made a NumPy array: {failure}"
        ) from failure
    if array.dtype.kind in "OUS":
        raise InvalidArgumentError(
            f"{subject} is {reprlib.repr(value)}. Pass a buffer, an array or numbers."
        )
    return array


def as_parameter(numbers: object, wanted: ArrayType, subject: str) -> NDArray[Any]:
    """Python's numbers have no width, so they take the parameter's if that keeps their kind."""
    array = as_array(numbers, subject)
    if array.size and _kind(array.dtype.name) > _kind(wanted.dtype_name):
        return array  # The call refuses it, naming both types.
    with np.errstate(over="ignore"):
        converted = array.astype(wanted.dtype)
    if _kind(wanted.dtype_name) == _INTEGER:
        fits = converted.tolist() == array.tolist()
    else:
        fits = np.array_equal(np.isfinite(converted), np.isfinite(array))
    if not fits:
        raise InvalidArgumentError(
            f"{subject} is {reprlib.repr(numbers)}, which does not fit {wanted.dtype_name}. Pass "
            "values in that type's range."
        )
    return converted


def _kind(dtype_name: str) -> int:
    for word, kind in (("bool", _BOOL), ("int", _INTEGER), ("complex", _COMPLEX)):
        if word in dtype_name:
            return kind
    return _FLOAT
