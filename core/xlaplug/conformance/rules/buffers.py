import ctypes

import numpy as np

from xlaplug.conformance.bench import TYPES, Bench, X, expect_same
from xlaplug.conformance.raw import (
    Unsupported,
    bytes_at,
    expect,
    expect_equal,
    refused,
    words,
)
from xlaplug.conformance.registry import Needs, rule

_SHAPES = ((), (8,), (2, 3, 4), (3, 0))


def _check_dims(b: Bench, name: str) -> None:
    for shape in _SHAPES:
        answer = b.api(name, buffer=b.put(np.zeros(shape, np.float32)), rank=99)
        expect_equal(tuple(words(answer.dims, answer.rank, ctypes.c_int64)), shape, "The shape")


def _deleted(b: Bench) -> int:
    buffer = b.ready(b.put(X))
    b.api("Buffer_Delete", buffer=buffer)
    return buffer


@rule(1, "A buffer has the element type that it was put with.")
def element_type(b: Bench) -> None:
    def check(name: str) -> None:
        buffer = b.put(np.zeros(2, name))
        expect_equal(
            b.api("Buffer_ElementType", buffer=buffer).type, TYPES.index(name), f"That of {name}"
        )

    b.for_each_supported([x for x in TYPES if hasattr(np, x)], check)


@rule(2, "A buffer has the dimensions that it was put with, in a copy of its own.")
def dimensions(b: Bench) -> None:
    _check_dims(b, "Buffer_Dimensions")


@rule(3, "A static buffer's unpadded dimensions are its dimensions.")
def unpadded(b: Bench) -> None:
    _check_dims(b, "Buffer_UnpaddedDimensions")


@rule(4, "A static buffer has no dynamic dimension.")
def nothing_dynamic(b: Bench) -> None:
    answer = b.api("Buffer_DynamicDimensionIndices", buffer=b.put(X), count=9)
    expect_equal(answer.count, 0, "Their number")


@rule(5, "A buffer's size on the device is at least its elements'.")
def size(b: Bench) -> None:
    for array in (X, np.zeros((33, 5), np.int16)):
        size = b.api("Buffer_OnDeviceSizeInBytes", buffer=b.put(array)).size
        expect(array.nbytes <= size < 2**30, f"It is {size} for {array.nbytes} bytes.")


@rule(6, "A buffer's layout has one entry for each axis.")
def layout(b: Bench) -> None:
    layout = b.api("Buffer_GetMemoryLayout", buffer=b.put(np.zeros((2, 3, 4), np.float32)))
    entries = words(layout.order, layout.rank, ctypes.c_int64)
    expect(len(entries) == 3 if layout.kind else sorted(entries) == [0, 1, 2], f"It is {entries}.")


@rule(7, "A buffer is on the device that it was put on.")
def device(b: Bench) -> None:
    for wanted in b.devices:
        found = b.api("Buffer_Device", buffer=b.put(X, device=wanted)).device
        expect(found == wanted, f"One for device {b.id_of(wanted)} is elsewhere.")


@rule(8, "Buffers do not share memory, also when others are destroyed between them.")
def independent(b: Bench) -> None:
    buffers = {n: b.put(X + n) for n in range(40)}
    for n in range(0, 40, 2):
        b.destroy(buffers[n])
        buffers[n] = b.put(X + n)
    for n, buffer in [*buffers.items()] * 2:
        b.expect_value(buffer, X + n, f"Buffer {n}")


@rule(9, "A buffer says that it is deleted exactly when it has been.")
def is_deleted(b: Bench) -> None:
    expect(not b.api("Buffer_IsDeleted", buffer=b.put(X), answer=True).answer, "A new one says so.")
    expect(b.api("Buffer_IsDeleted", buffer=_deleted(b)).answer, "A deleted one does not say so.")


@rule(10, "The ready event of a deleted buffer is an error.")
def deleted_is_never_ready(b: Bench) -> None:
    buffer = _deleted(b)
    with refused("Waiting for a deleted buffer"):
        b.ready(buffer)


@rule(11, "A read that has begun completes though its buffer is destroyed.")
def read_outlives(b: Bench) -> None:
    array = np.arange(2**20, dtype=np.int32)
    buffer, room = b.put(array), np.zeros_like(array)
    event = b.start_read(buffer, room, [0])
    b.destroy(buffer)
    b.put(-array)
    b.wait(event)
    expect_same(room, array, "The array")


@rule(12, "Destroying a null buffer does nothing.", Needs.INITIALIZED)
def destroy_null(b: Bench) -> None:
    b.api("Buffer_Destroy", buffer=0)


@rule(13, "An external reference can be dropped only as often as it was taken.")
def references_balance(b: Bench) -> None:
    buffer = b.put(X)
    for name in ("Increase", "Increase", "Decrease", "Decrease"):
        b.api(f"Buffer_{name}ExternalReferenceCount", buffer=buffer)
    with refused("A third decrease after two increases"):
        b.api("Buffer_DecreaseExternalReferenceCount", buffer=buffer)


@rule(14, "The memory of a buffer that says it is on the CPU holds its elements.")
def pointer(b: Bench) -> None:
    buffer = b.ready(b.put(X))
    if not b.api("Buffer_IsOnCpu", buffer=buffer).answer:
        raise Unsupported("Its buffers are not on the CPU.")
    b.api("Buffer_IncreaseExternalReferenceCount", buffer=buffer)
    data = bytes_at(b.api("Buffer_OpaqueDeviceMemoryDataPointer", buffer=buffer).data, X.nbytes)
    b.api("Buffer_DecreaseExternalReferenceCount", buffer=buffer)
    expect_same(np.frombuffer(data, X.dtype), X, "The memory")


@rule(15, "A view of a buffer's memory has its value, and calls back once when it is destroyed.")
def view(b: Bench) -> None:
    buffer, calls = b.ready(b.put(X)), []
    b.api("Buffer_IncreaseExternalReferenceCount", buffer=buffer)
    data = b.api("Buffer_OpaqueDeviceMemoryDataPointer", buffer=buffer).data
    callback = b.keep(
        ctypes.CFUNCTYPE(None, ctypes.c_size_t, ctypes.c_size_t)(lambda *x: calls.append(x))
    )
    fields = {"dims": np.array([8], np.int64), "rank": 1, "type": TYPES.index("float32")}
    fields |= {"client": b.client, "device": b.devices[0], "callback": callback, "user_arg": 7}
    view = b.own("Buffer", b.api("Client_CreateViewOfDeviceBuffer", data=data, **fields).buffer)
    b.expect_value(view, X, "The view")
    expect(not calls, "It called back while the view was alive.")
    b.destroy(view)
    b.soon(lambda: calls)
    b.api("Buffer_DecreaseExternalReferenceCount", buffer=buffer)
    expect_equal(calls, [(data, 7)], "The list of calls")


@rule(16, "An uninitialized buffer has the shape that was asked for.")
def uninitialized(b: Bench) -> None:
    fields = {"dims": np.array([2, 5], np.int64), "rank": 2, "type": TYPES.index("int32")}
    made = b.api("Client_CreateUninitializedBuffer", client=b.client, device=b.devices[0], **fields)
    answer = b.api("Buffer_Dimensions", buffer=b.own("Buffer", made.buffer))
    expect_equal(words(answer.dims, answer.rank, ctypes.c_int64), [2, 5], "The shape")


@rule(17, "Two live buffers have different unsafe pointers.")
def unsafe_pointers(b: Bench) -> None:
    first, second = (b.api("Buffer_UnsafePointer", buffer=b.ready(b.put(X))).data for _ in "12")
    expect(first != second, f"Both are {first:#x}.")
