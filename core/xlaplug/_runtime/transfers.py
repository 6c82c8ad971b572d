"""Implements `Client.put`, apart from its fast path for copying a NumPy array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug import _native
from xlaplug._native import Buffer, Device, Memory
from xlaplug._runtime.device_set import DeviceSet
from xlaplug._runtime.host_arrays import ALIGNMENT, as_array
from xlaplug.errors import InvalidArgumentError, SharingError, UnimplementedError


def put(
    value: object, device_set: DeviceSet, target: Device | Memory | None, copy: bool | None
) -> Buffer:
    device, memory = device_set.resolve(target)
    if isinstance(value, Buffer) and value.device in device_set:
        # Copying a deleted buffer raises the error that says whether it was deleted or donated.
        if value.is_deleted():
            return _native.copy(value, device, memory)
        if memory is None and value.device == device and isinstance(location_of(value), Memory):
            memory = device.default_memory
        if not copy and _is_at(value, device, memory):
            return value
        if copy is False:
            raise SharingError(
                "The buffer is on another device or in another memory space.",
                hint="Omit copy=False to move it.",
            )
        try:
            return _native.copy(value, device, memory)
        except InvalidArgumentError:
            # A plugin may refuse to copy a buffer to its own location. Then copy through the host.
            if not _is_at(value, device, memory):
                raise
    if copy:
        return _native.put(as_array(value, "The value"), device, memory)
    if copy is None:
        # The plugin may copy instead, in the background, so wait before the array can change.
        return _native.share(as_array(value, "The value"), device, memory).block_until_ready()
    array = as_array(value, "The value", copy=False)
    buffer = _native.share(array, device, memory)
    if array.size and not _shares_memory(buffer, array):
        raise _sharing_error(array)
    return buffer


def location_of(buffer: Buffer) -> Device | Memory:
    """Return the buffer's memory space, or its device if the space is the default or unknown."""
    device = buffer.device
    try:
        memory = buffer.memory
        return device if memory == device.default_memory else memory
    except UnimplementedError:
        return device


def _is_at(buffer: Buffer, device: Device, memory: Memory | None) -> bool:
    return buffer.memory == memory if memory else buffer.device == device


def _shares_memory(buffer: Buffer, array: NDArray[Any]) -> bool:
    try:
        return bool(np.asarray(buffer, copy=False).ctypes.data == array.ctypes.data)
    except SharingError:
        return False


def _sharing_error(array: NDArray[Any]) -> SharingError:
    if not array.flags.c_contiguous or not array.dtype.isnative:
        cause, fix = "it is not in row-major order and native byte order", "Convert it"
    elif array.ctypes.data % ALIGNMENT:
        cause = f"it does not start at a multiple of {ALIGNMENT} bytes"
        fix = "Create it with xlaplug.empty"
    elif array.dtype == bool and array.view(np.uint8).max() > 1:
        cause, fix = (
            "it stores True as a byte other than 1",
            "Copy it with np.where(array, True, False)",
        )
    else:
        cause, fix = "this device cannot compute on such arrays in host memory", "Use a CPU device"
    return SharingError(
        f"The array cannot be used in place: {cause}.", hint=f"{fix}, or omit copy=False."
    )
