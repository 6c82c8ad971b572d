import ctypes

import numpy as np

from xlaplug.conformance.harness import TYPES, Harness, X, expect_same
from xlaplug.conformance.raw import (
    Unsupported,
    array_at,
    bytes_at,
    expect,
    expect_equal,
    expect_error,
)
from xlaplug.conformance.registry import Needs, rule

_SHAPES = ((), (8,), (2, 3, 4), (3, 0))


def _check_dims(h: Harness, name: str) -> None:
    for shape in _SHAPES:
        answer = h.api(name, buffer=h.put(np.zeros(shape, np.float32)), rank=99)
        expect_equal(tuple(array_at(answer.dims, answer.rank, ctypes.c_int64)), shape, "The shape")


def _deleted(h: Harness) -> int:
    buffer = h.ready(h.put(X))
    h.api("Buffer_Delete", buffer=buffer)
    return buffer


@rule(1, "A buffer has the element type that it was put with.")
def element_type(h: Harness) -> None:
    def check(name: str) -> None:
        buffer = h.put(np.zeros(2, name))
        expect_equal(
            h.api("Buffer_ElementType", buffer=buffer).type, TYPES.index(name), f"That of {name}"
        )

    h.for_each_supported([x for x in TYPES if hasattr(np, x)], check)


@rule(2, "A buffer has the dimensions that it was put with, in a copy of its own.")
def dimensions(h: Harness) -> None:
    _check_dims(h, "Buffer_Dimensions")


@rule(3, "A static buffer's unpadded dimensions are its dimensions.")
def unpadded(h: Harness) -> None:
    _check_dims(h, "Buffer_UnpaddedDimensions")


@rule(4, "A static buffer has no dynamic dimension.")
def nothing_dynamic(h: Harness) -> None:
    answer = h.api("Buffer_DynamicDimensionIndices", buffer=h.put(X), count=9)
    expect_equal(answer.count, 0, "Their number")


@rule(5, "A buffer's size on the device is at least its elements'.")
def size(h: Harness) -> None:
    for array in (X, np.zeros((33, 5), np.int16)):
        size = h.api("Buffer_OnDeviceSizeInBytes", buffer=h.put(array)).size
        expect(array.nbytes <= size < 2**30, f"It is {size} for {array.nbytes} bytes.")


@rule(6, "A buffer's layout has one entry for each axis.")
def layout(h: Harness) -> None:
    layout = h.api("Buffer_GetMemoryLayout", buffer=h.put(np.zeros((2, 3, 4), np.float32)))
    entries = array_at(layout.order, layout.rank, ctypes.c_int64)
    expect(len(entries) == 3 if layout.kind else sorted(entries) == [0, 1, 2], f"It is {entries}.")


@rule(7, "A buffer is on the device that it was put on.")
def device(h: Harness) -> None:
    for wanted in h.devices:
        found = h.api("Buffer_Device", buffer=h.put(X, device=wanted)).device
        expect(found == wanted, f"One for device {h.id_of(wanted)} is elsewhere.")


@rule(8, "Buffers do not share memory, also when others are destroyed between them.")
def independent(h: Harness) -> None:
    buffers = {n: h.put(X + n) for n in range(40)}
    for n in range(0, 40, 2):
        h.destroy(buffers[n])
        buffers[n] = h.put(X + n)
    for n, buffer in [*buffers.items()] * 2:
        h.expect_value(buffer, X + n, f"Buffer {n}")


@rule(9, "A buffer says that it is deleted exactly when it has been.")
def is_deleted(h: Harness) -> None:
    expect(not h.api("Buffer_IsDeleted", buffer=h.put(X), answer=True).answer, "A new one says so.")
    expect(h.api("Buffer_IsDeleted", buffer=_deleted(h)).answer, "A deleted one does not say so.")


@rule(10, "The ready event of a deleted buffer is an error.")
def deleted_is_never_ready(h: Harness) -> None:
    buffer = _deleted(h)
    with expect_error("Waiting for a deleted buffer"):
        h.ready(buffer)


@rule(11, "A read that has begun completes though its buffer is destroyed.")
def read_outlives(h: Harness) -> None:
    array = np.arange(2**20, dtype=np.int32)
    buffer, room = h.put(array), np.zeros_like(array)
    event = h.start_read(buffer, room, [0])
    h.destroy(buffer)
    h.put(-array)
    h.wait(event)
    expect_same(room, array, "The array")


@rule(12, "Destroying a null buffer does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api("Buffer_Destroy", buffer=0)


@rule(13, "An external reference can be dropped only as often as it was taken.")
def references_balance(h: Harness) -> None:
    buffer = h.put(X)
    for name in ("Increase", "Increase", "Decrease", "Decrease"):
        h.api(f"Buffer_{name}ExternalReferenceCount", buffer=buffer)
    with expect_error("A third decrease after two increases"):
        h.api("Buffer_DecreaseExternalReferenceCount", buffer=buffer)


@rule(14, "The memory of a buffer that says it is on the CPU holds its elements.")
def pointer(h: Harness) -> None:
    buffer = h.ready(h.put(X))
    if not h.api("Buffer_IsOnCpu", buffer=buffer).answer:
        raise Unsupported("Its buffers are not on the CPU.")
    h.api("Buffer_IncreaseExternalReferenceCount", buffer=buffer)
    data = bytes_at(h.api("Buffer_OpaqueDeviceMemoryDataPointer", buffer=buffer).data, X.nbytes)
    h.api("Buffer_DecreaseExternalReferenceCount", buffer=buffer)
    expect_same(np.frombuffer(data, X.dtype), X, "The memory")


@rule(15, "A view of a buffer's memory has its value, and calls back once when it is destroyed.")
def view(h: Harness) -> None:
    buffer, calls = h.ready(h.put(X)), []
    h.api("Buffer_IncreaseExternalReferenceCount", buffer=buffer)
    data = h.api("Buffer_OpaqueDeviceMemoryDataPointer", buffer=buffer).data
    callback = h.keep_alive(
        ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(lambda *x: calls.append(x))
    )
    fields = {"dims": np.array([8], np.int64), "rank": 1, "type": TYPES.index("float32")}
    fields |= {"client": h.client, "device": h.devices[0], "callback": callback, "user_arg": 7}
    view = h.own("Buffer", h.api("Client_CreateViewOfDeviceBuffer", data=data, **fields).buffer)
    h.expect_value(view, X, "The view")
    expect(not calls, "It called back while the view was alive.")
    h.destroy(view)
    h.poll_until(lambda: calls)
    h.api("Buffer_DecreaseExternalReferenceCount", buffer=buffer)
    expect_equal(calls, [(data, 7)], "The list of calls")


@rule(16, "An uninitialized buffer has the shape that was asked for.")
def uninitialized(h: Harness) -> None:
    fields = {"dims": np.array([2, 5], np.int64), "rank": 2, "type": TYPES.index("int32")}
    made = h.api("Client_CreateUninitializedBuffer", client=h.client, device=h.devices[0], **fields)
    answer = h.api("Buffer_Dimensions", buffer=h.own("Buffer", made.buffer))
    expect_equal(array_at(answer.dims, answer.rank, ctypes.c_int64), [2, 5], "The shape")


@rule(17, "Two live buffers have different unsafe pointers.")
def unsafe_pointers(h: Harness) -> None:
    first, second = (h.api("Buffer_UnsafePointer", buffer=h.ready(h.put(X))).data for _ in "12")
    expect(first != second, f"Both are {first:#x}.")
