"""Prints buffers and sharded arrays, and reads their elements as Python numbers."""

import math
import textwrap
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xlaplug import _native
from xlaplug._base.escaping import printable
from xlaplug._base.text import short_repr
from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import DeadlineExceededError, Error, InvalidArgumentError, SharingError

# Debuggers and error messages call repr() unasked, so it waits and copies much less than str().
_REPR_SECONDS, _REPR_BYTES = 0.1, 4 << 20
# In a job, the value may need a rank that cannot go on until this rank has printed it.
_JOB_SECONDS, _STR_BYTES = 10.0, 128 << 20
# NumPy shortens only long dimensions, so it would print every element of many short ones.
_MAX_ELEMENTS = 10_000
# After a repr() has waited in vain, the next ones do not wait, so that a list costs only one wait.
_PAUSE_SECONDS = 1.0
_pause_end = -math.inf


class DeviceArray(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def size(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    def is_ready(self) -> bool: ...
    def block_until_ready(self, timeout: float | None = None) -> object: ...
    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]: ...


class NotShownError(Exception):
    """The values cannot be printed. The argument says why, in the words that stand for them."""


def buffer_repr(buffer: _native.Buffer) -> str:
    return array_repr(buffer, _title(buffer), partial(check_not_deleted, buffer))


def buffer_str(buffer: _native.Buffer) -> str:
    return array_str(buffer, _title(buffer), partial(check_not_deleted, buffer), buffer.device)


def check_not_deleted(buffer: _native.Buffer) -> None:
    if buffer.is_deleted():
        raise NotShownError("donated" if _native.was_donated(buffer) else "deleted")


def array_repr(array: DeviceArray, title: str, check: Callable[[], None]) -> str:
    """Return the title and the values. `check` raises NotShownError if there are none to read."""
    global _pause_end
    try:
        check()
        if not _wait(array, _REPR_SECONDS if time.monotonic() > _pause_end else 0):
            _pause_end = time.monotonic() + _PAUSE_SECONDS
            raise NotShownError("pending")
        text = np.array2string(_values_to_print(array, _REPR_BYTES), separator=", ")
    except (NotShownError, Error, MemoryError) as reason:
        return _without_values(title, reason)
    return f"<{title}:\n{text}>" if "\n" in text else f"<{title}: {text}>"


def array_str(
    array: DeviceArray, title: str, check: Callable[[], None], device: _native.Device
) -> str:
    """Return the values as NumPy prints them, or else the title and the reason."""
    try:
        check()
        if not _wait(array, _JOB_SECONDS if _is_in_job(device) else None):
            raise NotShownError("pending")
        return str(_values_to_print(array, _STR_BYTES))
    except (NotShownError, Error, MemoryError) as reason:
        return _without_values(title, reason)


def formatted(array: DeviceArray, specifier: str) -> str:
    if specifier == "":
        return str(array)
    if array.size != 1:
        raise _FormatError(
            f"The format {short_repr(specifier)} is for one value, and this array is "
            f"{_type_of(array)}.",
            hint="Format its elements, or use np.printoptions.",
        )
    return format(item(array, ()), specifier)


def item(array: DeviceArray, index: tuple[Any, ...]) -> Any:
    if not index and array.size != 1:
        raise InvalidArgumentError(
            f"An array of {_type_of(array)} is not one value.",
            hint="Give an index, or read it with tolist() or np.asarray.",
        )
    view = _view(array) if index else None
    return (np.asarray(array) if view is None else view).item(*index)


def to_list(array: DeviceArray) -> Any:
    return np.asarray(array).tolist()


class _FormatError(InvalidArgumentError, TypeError):
    """NumPy raises a TypeError for the same mistake."""


def _type_of(array: DeviceArray) -> ArrayType:
    return ArrayType(array.dtype.name, array.shape)


def _title(buffer: _native.Buffer) -> str:
    return f"xlaplug.Buffer {_native.type_text(buffer)}"


def _is_in_job(device: _native.Device) -> bool:
    with suppress(Error):
        return _native.spans_processes(device)
    return False


def _wait(array: DeviceArray, seconds: float | None) -> bool:
    """Return whether the value is ready, and raise the error of work that has failed."""
    try:
        array.block_until_ready(seconds)
    except DeadlineExceededError:
        if not array.is_ready():
            return False
        array.block_until_ready()
    return True


def _values_to_print(array: DeviceArray, most_bytes: int) -> NDArray[Any]:
    options = np.get_printoptions()
    shown = math.prod(min(size, 2 * options["edgeitems"]) for size in array.shape)
    if shown <= max(options["threshold"], _MAX_ELEMENTS):
        if array.nbytes <= most_bytes:
            return np.asarray(array)
        if (view := _view(array)) is not None:
            return view
    raise NotShownError("too large to print")


def _view(array: DeviceArray) -> NDArray[Any] | None:
    with suppress(SharingError):
        return np.asarray(array, copy=False)
    return None


def _without_values(title: str, reason: Exception) -> str:
    if isinstance(reason, NotShownError):
        return f"<{title}, {reason}>"
    cause = reason.summary if isinstance(reason, Error) else "The host has no memory for it."
    return f"<{title}, failed: {printable(textwrap.shorten(cause, 300, placeholder=' ...'))}>"
