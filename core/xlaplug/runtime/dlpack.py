"""The DLPack protocol, by which arrays pass between libraries without a copy."""

from typing import Any

import numpy as np

from xlaplug import _native
from xlaplug._native import Buffer, Device
from xlaplug.errors import Error, InvalidArgumentError, SharingError
from xlaplug.runtime import transfers
from xlaplug.runtime.device_set import DeviceSet

_CPU = 1
# The CPU's, and host memory that a GPU driver has pinned.
_HOST_MEMORY = (_CPU, 3, 11)
# On CUDA and ROCm, XLA makes a view at any address, but its programs refuse one that is not a
# multiple of this.
_DEVICE_ALIGNMENT = {2: 16, 10: 16}


def export(
    buffer: Buffer,
    *,
    stream: object = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> object:
    """`Buffer.__dlpack__`. The host waits for the value, so the consumer's stream need not."""
    if dl_device and dl_device[0] == _CPU and copy is not False and not _is_on_host(buffer):
        return np.asarray(buffer).__dlpack__(max_version=max_version)
    if dl_device is not None and tuple(dl_device) != buffer.__dlpack_device__():
        raise SharingError(
            f"The buffer is on DLPack device {buffer.__dlpack_device__()}, not {dl_device}.",
            hint="Move it with client.put.",
        )
    if copy:
        buffer = transfers.put(
            buffer, DeviceSet([buffer.device]), transfers.location_of(buffer), True
        )
    return _native.export_dlpack(buffer, bool(max_version and max_version[0] >= 1), bool(copy))


def consume(
    array: Any,
    device_set: DeviceSet,
    device_type: int | None,
    device: Device | None,
    copy: bool | None,
) -> Buffer:
    if isinstance(array, Buffer) and array.device in device_set:
        return transfers.put(array, device_set, device or transfers.location_of(array), copy)
    if not hasattr(array, "__dlpack__"):
        raise InvalidArgumentError(
            f"A {type(array).__name__} has no __dlpack__.",
            hint="Pass the array itself, or use client.put.",
        )
    if isinstance(array, np.ndarray):
        # NumPy will not export the types of ml_dtypes.
        return transfers.put(array, device_set, device, copy)
    if hasattr(array, "is_neg") and array.is_neg():
        # PyTorch would lend the memory without the sign that it has yet to apply.
        raise SharingError("The tensor is negated lazily.", hint="Pass tensor.resolve_neg().")
    kind, number = array.__dlpack_device__()
    if kind in _HOST_MEMORY:
        return transfers.put(
            _native.import_host_dlpack(_capsule(array, None)), device_set, device, copy
        )

    homes = (x for x in device_set.devices if kind == device_type and x.local_hardware_id == number)
    home = next(homes, None)
    if home is None:
        raise SharingError(
            f"The array is on DLPack device ({int(kind)}, {number}), which is not one of this "
            "client's.",
            hint="Move it to the host first.",
        )
    stream = _native.external_stream(home)
    view, address = _native.import_device_dlpack(_capsule(array, stream), home, stream or 0)
    alignment = _DEVICE_ALIGNMENT.get(kind, 1)
    if view.size and address % alignment:
        if copy is False:
            raise SharingError(
                f"The array does not start at a multiple of {alignment} bytes, as programs on this "
                "device require.",
                hint="Clone it first, or leave copy=False out.",
            )
        copy = True
    buffer = transfers.put(view, device_set, device or home, copy)
    # The caller may change the array as soon as it has a copy.
    return view if buffer is view else buffer.block_until_ready()


def _is_on_host(buffer: Buffer) -> bool:
    try:
        return buffer.__dlpack_device__()[0] == _CPU
    except SharingError:
        return False


def _capsule(array: Any, stream: int | None) -> object:
    try:
        try:
            return array.__dlpack__(stream=stream, max_version=(1, 1))
        except TypeError:
            return array.__dlpack__(stream=stream)  # a library from before DLPack 1
    except Error:
        raise
    except (BufferError, RuntimeError, TypeError, ValueError) as failure:
        raise SharingError(f"The array's library cannot export it: {failure}") from failure
