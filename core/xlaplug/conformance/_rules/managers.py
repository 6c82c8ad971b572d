"""Asynchronous host-to-device transfer managers, which create buffers and fill them later."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlaplug.conformance import _abi
from xlaplug.conformance._expect import PluginError, Violation, expect, expect_equal
from xlaplug.conformance._harness import Array, Harness, X, buffer_type
from xlaplug.conformance._raw import NamedValues
from xlaplug.conformance._registry import Needs, rule

_KIND = "AsyncHostToDeviceTransferManager"
# A manager takes bytes in the device's layout, and only a vector's is the same on every device.
_ARRAYS: Sequence[Array] = (X, np.arange(1000, dtype=np.int32), np.arange(5, dtype=np.uint8))


class _Manager:
    def __init__(self, h: Harness, arrays: Sequence[Array]) -> None:
        self._h, self._arrays = h, arrays
        specs = (_abi.struct_type("ShapeSpec") * len(arrays))()
        dims = np.array([array.size for array in arrays], np.int64)
        for index, (spec, array) in enumerate(zip(specs, arrays, strict=True)):
            spec.struct_size = _abi.struct_size("ShapeSpec")
            spec.dims, spec.num_dims = dims[index:].ctypes.data, 1
            spec.element_type = buffer_type(array.dtype.name)
        memory = h.api("Device_DefaultMemory", h.devices[-1]).memory
        fields = {"shape_specs": specs, "num_shape_specs": len(arrays), "memory": memory}
        args = h.api("Client_CreateBuffersForAsyncHostToDevice", h.client, **fields)
        dims[...] = 1  # The plugin must have copied them.
        self.handle = h.own(_KIND, args.transfer_manager)

    def __call__(self, function: str, **fields: Any) -> Any:
        return self._h.api(f"{_KIND}_{function}", self.handle, **fields)

    def buffer(self, index: int = 0) -> int:
        return self._h.own("Buffer", self("RetrieveBuffer", buffer_index=index).buffer_out)

    def send(
        self, index: int = 0, start: int = 0, end: int | None = None, *, last: bool = True
    ) -> None:
        """Send a range of an array, and overwrite the host memory once the plugin allows that."""
        data = self._h.keep_alive(self._arrays[index][start:end].copy())
        fields = {"data": data, "offset": start * data.itemsize, "transfer_size": data.nbytes}
        args = self("TransferData", buffer_index=index, is_last_transfer=last, **fields)
        self._h.wait(args.done_with_h2d_transfer)
        data[::-1] = 0


@rule(1, "A transfer manager knows its device, and the number and sizes of its buffers.")
def describes_itself(h: Harness) -> None:
    manager, indices = _Manager(h, _ARRAYS), range(len(_ARRAYS))
    count, device = manager("BufferCount").buffer_count, manager("Device").device_out
    sizes = [manager("BufferSize", buffer_index=index).buffer_size for index in indices]
    # A manager may wait for its transfers when it is destroyed.
    for index in indices:
        manager.send(index)
    expect_equal(count, len(_ARRAYS), "The number of buffers")
    expect(device == h.devices[-1], "The manager is on another device than its memory.")
    for size, array in zip(sizes, _ARRAYS, strict=True):
        expect(array.nbytes <= size < 2**30, f"The size is {size} for {array.nbytes} bytes.")


@rule(2, "Each buffer gets its own data, in whatever order they are filled.")
def fills_each(h: Harness) -> None:
    manager = _Manager(h, _ARRAYS)
    buffers = [manager.buffer(index) for index in range(len(_ARRAYS))]
    for index in (1, 2, 0):
        manager.send(index)
    for index, array in enumerate(_ARRAYS):
        h.expect_value(buffers[index], array, f"Buffer {index}")


@rule(3, "A buffer can be filled in parts, each at its offset.")
def parts(h: Harness) -> None:
    manager = _Manager(h, [X])
    buffer = manager.buffer()
    manager.send(start=5, last=False)
    manager.send(end=2, last=False)
    manager.send(start=2, end=5)
    h.expect_value(buffer, X, "The array")


@rule(4, "A buffer becomes ready only after its last transfer.")
def ready_at_the_end(h: Harness) -> None:
    manager = _Manager(h, [X])
    event = h.own("Event", h.api("Buffer_ReadyEvent", manager.buffer()).event)
    manager.send(end=4, last=False)
    time.sleep(0.02)
    was_ready = h.api("Event_IsReady", event).is_ready
    manager.send(start=4)
    expect(not was_ready, "The buffer was ready when half of its data had been sent.")
    h.api("Event_Await", event)


@rule(5, "Host memory may change after a transfer's done event.")
def done_with_host_memory(h: Harness) -> None:
    array = np.arange(1, 2**21, dtype=np.int32)
    manager = _Manager(h, [array])
    buffer = manager.buffer()
    manager.send()
    h.expect_value(buffer, array, "The array whose source changed")


@rule(6, "An error that is set on a buffer reaches its ready event, and no other buffer.")
def error(h: Harness) -> None:
    manager, message = _Manager(h, [X, X]), "The sender has gone."
    failed, other = manager.buffer(0), manager.buffer(1)
    manager.send(1)
    fields = {"error_message": f"{message}junk".encode(), "error_message_size": len(message)}
    code = _abi.enum_values("Error_Code")["ABORTED"]
    manager("SetBufferError", buffer_index=0, error_code=code, **fields)
    h.expect_value(other, X, "The other buffer")
    try:
        h.ready(failed)
    except PluginError as found:
        expect(message in str(found) and ".junk" not in str(found), f"Another error came. {found}")
    else:
        raise Violation("The buffer became ready without an error.")


@rule(7, "A buffer stays valid after its transfer manager is destroyed.")
def outlives_manager(h: Harness) -> None:
    manager = _Manager(h, [X])
    buffer = manager.buffer()
    manager.send()
    h.destroy(manager.handle)
    h.put(-X, device=h.devices[-1])
    h.expect_value(buffer, X, "The array")


@rule(8, "Metadata does not change what a transfer manager transfers.")
def metadata(h: Harness) -> None:
    manager, values = _Manager(h, [X]), h.keep_alive(NamedValues({"source": "xlaplug"}))
    buffer = manager.buffer()
    try:
        manager("AddMetadata", transfer_metadata=values.array, num_metadata=values.count)
    finally:
        manager.send()
    h.expect_value(buffer, X, "The array")


@rule(9, "Destroying a null transfer manager does nothing.", Needs.INITIALIZED)
def destroy_null(h: Harness) -> None:
    h.api(f"{_KIND}_Destroy", 0)
