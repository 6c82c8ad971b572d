"""Checks what a backend's function returned, and copies a result only if that is needed."""

from sys import getrefcount
from typing import Any

import numpy as np

from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import InternalError

# The count that `getrefcount(items[i])` or `getrefcount(array.base)` gives for a sole owner.
_SOLE_OWNER = 2
_SEQUENCES = (list, tuple)


def as_list(returned: Any, count: int, subject: str) -> list[Any]:
    """Return a new list. A lone array stands for a list of one, and None for an empty list."""
    if isinstance(returned, _SEQUENCES):
        items = list(returned)
    else:
        items = [] if returned is None else [returned]
    if len(items) != count:
        raise InternalError(
            f"The backend returned {len(items)} {subject}, and there must be {count}.",
            hint="Correct the function that its compile() returns.",
        )
    return items


def as_array(result: Any, index: int) -> Any:
    array = np.asarray(result)
    if array.dtype == object:
        raise InternalError(
            f"The backend's result {index} is a {type(result).__name__}, and not an array.",
            hint="Return a list of arrays, or one concurrent.futures.Future of the whole list.",
        )
    return array


def is_sole(results: list[Any], index: int) -> bool:
    """Whether only this list refers to the result."""
    return getrefcount(results[index]) == _SOLE_OWNER


def check_type(array: Any, wanted: ArrayType, subject: str) -> None:
    if array.dtype != wanted.dtype or tuple(array.shape) != wanted.shape:
        name = array.dtype.name if array.dtype.isnative else array.dtype.str
        raise InternalError(
            f"{subject} is {ArrayType(name, tuple(array.shape))}, and it must be {wanted}.",
            hint="Make the backend return exactly that dtype and shape.",
        )


def take(results: list[Any], index: int, memories: tuple[Any, ...]) -> Any:
    """Return memory that holds the result, and that the backend can no longer change.

    That is the array itself, or one of `memories` if the result is a view of a whole argument, or
    else a copy. No local variable may refer to the array while its references are counted.
    """
    is_private = is_sole(results, index)
    array = root = results[index]
    if not array.flags.c_contiguous:
        return array.copy()
    while isinstance(root.base, np.ndarray):
        is_private = is_private and getrefcount(root.base) == _SOLE_OWNER
        root = root.base
    # A small view would keep all of a large array alive.
    if root.nbytes == array.nbytes:
        if is_private and root.flags.owndata:
            return array
        is_argument = id(root.base) in map(id, memories)
        if is_argument and (is_private or not root.flags.writeable):
            return root.base
    return array.copy()
