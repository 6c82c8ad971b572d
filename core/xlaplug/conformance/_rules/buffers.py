"""What a buffer reports, and how long it lives."""

import ctypes

import numpy as np

from xlaplug._programs.array_type import BY_MLIR_NAME
from xlaplug.conformance._expect import (
    Destination,
    Unsupported,
    expect,
    expect_equal,
    expect_error,
    expect_same,
)
from xlaplug.conformance._harness import Harness, X, buffer_type, for_each_supported, poll_until
from xlaplug.conformance._raw import array_at, bytes_at
from xlaplug.conformance._registry import Needs, rule

_SHAPES = ((), (8,), (2, 3, 4), (3, 0))


@rule(1, "A buffer has the element type that it was created with.")
def element_type(h: Harness) -> None:
    def check(name: str) -> None:
        found = h.api("Buffer_ElementType", h.put(np.zeros(2, name))).type
        expect_equal(found, buffer_type(name), f"The type of a {name} buffer")

    for_each_supported([x for x in BY_MLIR_NAME.values() if hasattr(np, x)], check)


@rule(2, "A buffer has the dimensions that it was created with, and keeps its own copy of them.")
def dimensions(h: Harness) -> None:
    for shape in _SHAPES:
        expect_equal(h.shape_of(h.put(np.zeros(shape, np.float32))), shape, "The shape")


@rule(3, "A static buffer's unpadded dimensions are its dimensions.")
def unpadded(h: Harness) -> None:
    for shape in _SHAPES:
        args = h.api("Buffer_UnpaddedDimensions", h.put(np.zeros(shape, np.float32)), num_dims=99)
        dims = array_at(args.unpadded_dims, args.num_dims, ctypes.c_int64)
        expect_equal(tuple(dims), shape, "The shape")


@rule(4, "A static buffer has no dynamic dimension.")
def nothing_dynamic(h: Harness) -> None:
    args = h.api("Buffer_DynamicDimensionIndices", h.put(X), num_dynamic_dims=9)
    expect_equal(args.num_dynamic_dims, 0, "The number of dynamic dimensions")


@rule(5, "A buffer's size on the device is at least the size of its elements.")
def size(h: Harness) -> None:
    for array in (X, np.zeros((33, 5), np.int16)):
        size = h.api("Buffer_OnDeviceSizeInBytes", h.put(array)).on_device_size_in_bytes
        expect(array.nbytes <= size < 2**30, f"The size is {size} for {array.nbytes} bytes.")


@rule(6, "A buffer's layout has one entry for each axis.")
def layout(h: Harness) -> None:
    layout = h.api("Buffer_GetMemoryLayout", h.put(np.zeros((2, 3, 4), np.float32))).layout
    # The strided form has its list in the same place as the tiled form.
    entries = array_at(
        layout.tiled.minor_to_major, layout.tiled.minor_to_major_size, ctypes.c_int64
    )
    is_valid = len(entries) == 3 if layout.type else sorted(entries) == [0, 1, 2]
    expect(is_valid, f"The layout is {entries}.")


@rule(7, "A buffer is on the device that it was put on.")
def device(h: Harness) -> None:
    for wanted in h.devices:
        found = h.api("Buffer_Device", h.put(X, device=wanted)).device
        expect(found == wanted, f"The buffer for device {h.id_of(wanted)} is on another device.")


@rule(8, "Buffers do not share memory, even after others have been destroyed.")
def independent(h: Harness) -> None:
    buffers = {n: h.put(X + n) for n in range(40)}
    for n in range(0, 40, 2):
        h.destroy(buffers[n])
        buffers[n] = h.put(X + n)
    for n, buffer in [*buffers.items()] * 2:
        h.expect_value(buffer, X + n, f"Buffer {n}")


@rule(9, "A buffer is reported as deleted if and only if it has been deleted.")
def is_deleted(h: Harness) -> None:
    new = h.api("Buffer_IsDeleted", h.put(X), is_deleted=True)
    expect(not new.is_deleted, "A new buffer is reported as deleted.")
    deleted = h.api("Buffer_IsDeleted", h.deleted_buffer())
    expect(deleted.is_deleted, "A deleted buffer is reported as live.")


@rule(10, "The ready event of a deleted buffer is an error.")
def deleted_is_never_ready(h: Harness) -> None:
    buffer = h.deleted_buffer()
    with expect_error("Waiting for a deleted buffer"):
        h.ready(buffer)


@rule(11, "A read that has begun completes even if its buffer is destroyed.")
def read_outlives_buffer(h: Harness) -> None:
    array = np.arange(2**20, dtype=np.int32)
    buffer, target = h.put(array), Destination(array)
    event = h.start_read(buffer, target.data, [0])
    h.destroy(buffer)
    h.put(-array)
    h.wait(event)
    target.expect_written("The array")


@rule(12, "Destroying a null buffer does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Buffer_Destroy", 0)


@rule(13, "An external reference can be dropped only as often as it was taken.")
def references_balance(h: Harness) -> None:
    buffer = h.put(X)
    for name in ("Increase", "Increase", "Decrease", "Decrease"):
        h.api(f"Buffer_{name}ExternalReferenceCount", buffer)
    with expect_error("A third decrease after two increases"):
        h.api("Buffer_DecreaseExternalReferenceCount", buffer)


@rule(14, "If a buffer is on the CPU, its device pointer points at its elements.")
def pointer(h: Harness) -> None:
    buffer = h.ready(h.put(X))
    if not h.api("Buffer_IsOnCpu", buffer).is_on_cpu:
        raise Unsupported("The plugin's buffers are not on the CPU.")
    h.api("Buffer_IncreaseExternalReferenceCount", buffer)
    address = h.api("Buffer_OpaqueDeviceMemoryDataPointer", buffer).device_memory_ptr
    data = bytes_at(address, X.nbytes)
    h.api("Buffer_DecreaseExternalReferenceCount", buffer)
    expect_same(np.frombuffer(data, X.dtype), X, "The memory")


@rule(15, "A view of device memory has the right value, and calls back once when destroyed.")
def view(h: Harness) -> None:
    buffer, calls = h.ready(h.put(X)), []
    h.api("Buffer_IncreaseExternalReferenceCount", buffer)
    data = h.api("Buffer_OpaqueDeviceMemoryDataPointer", buffer).device_memory_ptr
    callback = h.callback(lambda *x: calls.append(x))
    fields = {"dims": np.array([8], np.int64), "num_dims": 1, "device": h.devices[0]}
    fields |= {"device_buffer_ptr": data, "element_type": buffer_type("float32")}
    fields |= {"on_delete_callback": callback, "on_delete_callback_arg": 7}
    view = h.own("Buffer", h.api("Client_CreateViewOfDeviceBuffer", h.client, **fields).buffer)
    h.expect_value(view, X, "The view")
    expect(not calls, "The callback ran before the view was destroyed.")
    h.destroy(view)
    poll_until(lambda: calls)
    h.api("Buffer_DecreaseExternalReferenceCount", buffer)
    expect_equal(calls, [(data, 7)], "The list of calls")


@rule(16, "An uninitialized buffer has the shape that was asked for.")
def uninitialized(h: Harness) -> None:
    fields = {"shape_dims": np.array([2, 5], np.int64), "shape_num_dims": 2}
    fields |= {"shape_element_type": buffer_type("int32"), "device": h.devices[0]}
    buffer = h.api("Client_CreateUninitializedBuffer", h.client, **fields).buffer
    expect_equal(h.shape_of(h.own("Buffer", buffer)), (2, 5), "The shape")


@rule(17, "Two live buffers have different unsafe pointers.")
def unsafe_pointers(h: Harness) -> None:
    first, second = (
        h.api("Buffer_UnsafePointer", h.ready(h.put(X))).buffer_pointer for _ in range(2)
    )
    expect(first != second, f"Both pointers are {first:#x}.")
