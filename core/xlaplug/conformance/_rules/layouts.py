"""Arrays with a `device_layout`. A plugin may refuse a layout, or ignore it and report its own."""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xlaplug.conformance import _abi
from xlaplug.conformance._expect import Destination, PluginError, Unsupported, expect
from xlaplug.conformance._harness import Array, Harness, for_each_supported
from xlaplug.conformance._raw import array_at, make_struct, tiled_layout
from xlaplug.conformance._registry import rule

_CUBE = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
_ROW_MAJOR = (2, 1, 0)
# The second order is not its own inverse, so it shows a plugin that reads the list backwards.
_OTHER_ORDERS = ((0, 1, 2), (0, 2, 1))


def _put(h: Harness, layout: Any) -> int:
    """A plugin may refuse any layout, since its hardware decides which ones there are."""
    h.put(_CUBE)
    try:
        return h.put(_CUBE, device_layout=layout)
    except PluginError as error:
        raise Unsupported(f"The plugin refuses the device layout. {error}") from None


def _reported(h: Harness, buffer: int) -> tuple[list[int], bool]:
    """Return the buffer's axes from minor to major, and whether its layout has tiles or gaps."""
    layout = h.api("Buffer_GetMemoryLayout", buffer).layout
    if layout.type == _abi.enum_values("Buffer_MemoryLayout_Type")["Strides"]:
        raise Unsupported("The plugin reports its layouts as strides.")
    order = array_at(layout.tiled.minor_to_major, layout.tiled.minor_to_major_size, ctypes.c_int64)
    expect(sorted(order) == [0, 1, 2], f"The layout is {order}.")
    return order, bool(layout.tiled.num_tiles)


def _expect_kept(h: Harness, buffer: int, asked: Sequence[int]) -> None:
    h.expect_value(buffer, _CUBE, f"The array with the layout {list(asked)}")
    order = list(asked)
    with suppress(Unsupported):
        order, _ = _reported(h, buffer)
    if order != list(asked):
        raise Unsupported("The plugin ignores the device layout that it is given.")


def _stored(order: Sequence[int]) -> Array:
    """Return the cube's elements in the order that they have in memory."""
    return _CUBE.transpose(order[::-1])


@rule(1, "An array that is given a row-major device layout survives a round trip.")
def row_major(h: Harness) -> None:
    h.expect_value(_put(h, tiled_layout(_ROW_MAJOR)), _CUBE, "The array")


@rule(2, "An array that is given another device layout keeps its dimensions and its value.")
def other_orders(h: Harness) -> None:
    for_each_supported(_OTHER_ORDERS, lambda x: _expect_kept(h, _put(h, tiled_layout(x)), x))


@rule(3, "An array that is given a device layout as strides keeps its value.")
def strides(h: Harness) -> None:
    steps = np.array(np.asfortranarray(_CUBE).strides, np.int64)
    kind = _abi.enum_values("Buffer_MemoryLayout_Type")["Strides"]
    layout = make_struct("Buffer_MemoryLayout", type=kind)
    layout.strides.struct_size = _abi.struct_size("Buffer_MemoryLayout_Strides")
    layout.strides.byte_strides, layout.strides.num_byte_strides = steps.ctypes.data, len(steps)
    _expect_kept(h, _put(h, layout), (0, 1, 2))


@rule(4, "A read without a host layout follows the layout that the buffer reports.")
def default_read(h: Harness) -> None:
    def check(asked: Sequence[int] | None) -> None:
        buffer = _put(h, tiled_layout(asked)) if asked else h.put(_CUBE)
        order, _ = _reported(h, buffer)
        target = Destination(_stored(order))
        h.wait(h.start_read(buffer, target.data, None))
        target.expect_written(f"The array with the layout {order}")

    for_each_supported((None, *_OTHER_ORDERS), check)


@rule(5, "A buffer's raw bytes follow the layout that it reports.")
def raw_bytes(h: Harness) -> None:
    def check(asked: Sequence[int] | None) -> None:
        buffer = _put(h, tiled_layout(asked)) if asked else h.put(_CUBE)
        order, has_tiles = _reported(h, buffer)
        if has_tiles:
            raise Unsupported("The plugin's layouts have tiles.")
        target = Destination(_stored(order))
        fields = {"dst": h.keep_alive(target.data), "transfer_size": _CUBE.nbytes}
        h.wait(h.api("Buffer_CopyRawToHost", buffer, **fields).event)
        target.expect_written(f"The memory with the layout {order}")

    for_each_supported((None, *_OTHER_ORDERS), check)


@rule(6, "A copy of an array that has another device layout has the same value.")
def copy(h: Harness) -> None:
    device = h.several_devices()[1]
    source = _put(h, tiled_layout(_OTHER_ORDERS[1]))
    _expect_kept(h, source, _OTHER_ORDERS[1])
    copied = h.own("Buffer", h.api("Buffer_CopyToDevice", source, dst_device=device).dst_buffer)
    h.expect_value(copied, _CUBE, "The copy")
