"""Implements DLPack, the protocol by which libraries share arrays without a copy."""

from typing import Any

import numpy as np

from xlaplug import _native
from xlaplug._native import Buffer, Device
from xlaplug._runtime import transfers
from xlaplug._runtime.device_set import DeviceSet
from xlaplug.errors import Error, InvalidArgumentError, SharingError

_CPU = 1
# DLPack's device types for ordinary host memory, and for host memory that CUDA or ROCm has pinned.
_HOST_MEMORY = (_CPU, 3, 11)
# On CUDA (2) and ROCm (10), XLA creates a view at any address, but its programs refuse an address
# that is not a multiple of this.
_DEVICE_ALIGNMENT = {2: 16, 10: 16}


def export(
    buffer: Buffer,
    *,
    stream: object = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """Implement `Buffer.__dlpack__`. It waits for the value, so `stream` can be ignored."""
    if dl_device and dl_device[0] == _CPU and copy is not False and not is_on_host(buffer):
        return np.asarray(buffer).__dlpack__(max_version=max_version)
    if dl_device is not None and tuple(dl_device) != buffer.__dlpack_device__():
        raise SharingError(
            f"The buffer is on DLPack device {buffer.__dlpack_device__()}, not {dl_device}.",
            hint="Move it with client.put.",
        )
    if copy:
        location = transfers.location_of(buffer)
        buffer = transfers.put(buffer, DeviceSet([buffer.device]), location, copy=True)
    return _native.export_dlpack(buffer, bool(max_version and max_version[0] >= 1), bool(copy))


def import_array(
    array: Any,
    device_set: DeviceSet,
    device_type: int | None,
    device: Device | None,
    copy: bool | None,
) -> Buffer:
    """Implement `Client.from_dlpack`."""
    if isinstance(array, Buffer) and array.device in device_set:
        return transfers.put(array, device_set, device or transfers.location_of(array), copy)
    if not hasattr(array, "__dlpack__"):
        raise InvalidArgumentError(
            f"A {type(array).__name__} has no __dlpack__.",
            hint="Pass the array itself, or use client.put.",
        )
    if isinstance(array, np.ndarray):
        # NumPy cannot export the types of ml_dtypes.
        return transfers.put(array, device_set, device, copy)
    if hasattr(array, "is_neg") and array.is_neg():
        # PyTorch would export the memory without applying the negation.
        raise SharingError("The tensor is negated lazily.", hint="Pass tensor.resolve_neg().")
    kind, number = array.__dlpack_device__()
    if kind in _HOST_MEMORY:
        host_array = _native.import_host_dlpack(_export_capsule(array, None))
        return transfers.put(host_array, device_set, device, copy)

    candidates = device_set.devices if kind == device_type else ()
    source = next((x for x in candidates if x.local_hardware_id == number), None)
    if source is None:
        raise SharingError(
            f"The array is on DLPack device ({int(kind)}, {number}), which does not belong to this "
            "client.",
            hint="Move it to the host first.",
        )
    stream = _native.external_stream(source)
    capsule = _export_capsule(array, stream)
    view, address = _native.import_device_dlpack(capsule, source, stream or 0)
    alignment = _DEVICE_ALIGNMENT.get(kind, 1)
    if view.size and address % alignment:
        if copy is False:
            raise SharingError(
                f"The array does not start at a multiple of {alignment} bytes, as programs on this "
                "device require.",
                hint="Clone it first, or omit copy=False.",
            )
        copy = True
    buffer = transfers.put(view, device_set, device or source, copy)
    # A copy must finish now, because the caller may then change the array.
    return view if buffer is view else buffer.block_until_ready()


def is_on_host(buffer: Buffer) -> bool:
    try:
        return buffer.__dlpack_device__()[0] == _CPU
    except SharingError:
        return False


def _export_capsule(array: Any, stream: int | None) -> object:
    try:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:
            return array.__dlpack__(stream=stream)  # The library is older than DLPack 1.
    except Error:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as failure:
        raise SharingError(
            f"The array's library cannot export it: {failure}",
            hint="Pass a NumPy array to client.put instead.",
        ) from failure
