"""Calls a plugin through the raw C API."""

import ctypes
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xlaplug._native import table_size
from xlaplug._options.values import Value
from xlaplug.conformance import _abi
from xlaplug.conformance._expect import PluginError, Unsupported, Violation, expect
from xlaplug.conformance._stopwatch import Stopwatch
from xlaplug.errors import UnimplementedError

_TAIL_SIZE, _GUARD = 128, b"\xab" * 64
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)
# The union's member for each type, in the order of PJRT_NamedValue_Type.
_VALUE_FIELDS = {
    str: "string_value",
    int: "int64_value",
    list: "int64_array_value",
    float: "float_value",
    bool: "bool_value",
}


def array_at(address: int, count: int, item_type: Any = ctypes.c_size_t) -> list[Any]:
    is_plausible = count < 2**20 and (address or not count)
    expect(is_plausible, f"The plugin gave a list of {count} items at {address:#x}.")
    return list((item_type * count).from_address(address)) if count else []


def bytes_at(address: int, size: int) -> bytes:
    is_plausible = size < 2**31 and (address or not size)
    expect(is_plausible, f"The plugin gave a string of {size} bytes at {address:#x}.")
    return ctypes.string_at(address, size) if size else b""


def make_struct(name: str, handle: int | None = None, /, **fields: Any) -> Any:
    """Return a struct whose first argument is `handle`, with guard bytes after it.

    Unless `struct_size` is given, the struct has a zeroed tail, as if from a newer caller.
    """
    struct_type = _abi.struct_type(name)
    if handle is not None:
        fields[struct_type._fields_[2][0]] = handle
    capacity = ctypes.sizeof(struct_type) + (0 if "struct_size" in fields else _TAIL_SIZE)
    struct = struct_type.from_buffer(bytearray(capacity) + _GUARD)
    struct.struct_size = capacity
    struct.guard_address, struct.kept_alive = ctypes.addressof(struct) + capacity, fields
    for field, value in fields.items():
        getattr(struct, field)  # This refuses an unknown name, which setattr would accept.
        setattr(struct, field, _address_of(value))
    return struct


def tiled_layout(minor_to_major: Iterable[int]) -> Any:
    """Return a `PJRT_Buffer_MemoryLayout` with that order of axes, and no tiles."""
    layout = make_struct("Buffer_MemoryLayout")
    layout.axes = np.array(list(minor_to_major), np.int64)
    layout.tiled.struct_size = _abi.struct_size("Buffer_MemoryLayout_Tiled")
    layout.tiled.minor_to_major = layout.axes.ctypes.data
    layout.tiled.minor_to_major_size = len(layout.axes)
    return layout


def _address_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(value.ctypes.data)
    if isinstance(value, ctypes.Structure):
        return ctypes.addressof(value)
    return value if isinstance(value, int) else ctypes.cast(value, ctypes.c_void_p).value or 0


def _fields_of(args: Any) -> list[Any]:
    """Return the values that follow `struct_size` and `extension_start`."""
    return [getattr(args, name) for name, _ in args._fields_[2:]]


class NamedValues:
    """A `PJRT_NamedValue` array. Junk follows each string, since PJRT promises no terminator."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self.count = len(values)
        self.array = (_abi.struct_type("NamedValue") * self.count)()
        self._blocks: list[Any] = []
        for item, (name, value) in zip(self.array, values.items(), strict=True):
            item.struct_size = _abi.struct_size("NamedValue")
            item.name, item.name_size = self._store(name)
            item.type = list(_VALUE_FIELDS).index(type(value))
            stored, item.value_size = (
                self._store(value) if isinstance(value, str | list) else (value, 1)
            )
            setattr(item, _VALUE_FIELDS[type(value)], stored)

    def _store(self, value: str | list[int]) -> tuple[int, int]:
        if isinstance(value, list):
            self._blocks.append(np.array(value, np.int64))
            return _address_of(self._blocks[-1]), len(value)
        data = value.encode(errors="surrogateescape")
        self._blocks.append(np.frombuffer(bytearray(data + b"junk\0"), np.uint8))
        return _address_of(self._blocks[-1]), len(data)

    def overwrite(self) -> None:
        """Destroy the contents, to expose a plugin that kept a pointer instead of a copy."""
        for block in self._blocks:
            block[:] = ord("X")
        ctypes.memset(self.array, 0xAB, ctypes.sizeof(self.array))


def read_values(address: int, count: int) -> dict[str, Value]:
    """Read a `PJRT_NamedValue` array, and check its names and types."""
    found: dict[str, Value] = {}
    for item in array_at(address, count, _abi.struct_type("NamedValue")):
        name = bytes_at(item.name, item.name_size).decode(errors="replace")
        expect(name and name not in found, f"The name {name!r} is empty or repeated.")
        expect(0 <= item.type < len(_VALUE_FIELDS), f"{name} has the unknown type {item.type}.")
        kind, field = list(_VALUE_FIELDS.items())[item.type]
        found[name] = value = getattr(item, field)
        if kind is str:
            found[name] = bytes_at(value, item.value_size).decode(errors="replace")
        elif kind is list:
            found[name] = array_at(value, item.value_size, ctypes.c_int64)
    return found


class Api:
    """A plugin's function table. `api("Buffer_Delete", buffer)` calls `PJRT_Buffer_Delete`."""

    def __init__(self, address: int, stopwatch: Stopwatch, disabled: Mapping[str, str]) -> None:
        """A call of a function in `disabled` fails at once, with the message given there."""
        self.address, self.stopwatch, self._disabled = address, stopwatch, disabled
        self.size, self.extensions = array_at(address, 2)
        self.version = _abi.struct_type("Api_Version").from_address(address + 16)
        self.slots = self.read_slots()
        self._functions = dict(zip(_abi.function_names(), self.slots, strict=False))
        # A function is added here when a call shows whether it is implemented.
        self.implemented = {x: False for x in _abi.function_names() if not self._functions.get(x)}

    def read_slots(self) -> list[int]:
        first = 2 + ctypes.sizeof(self.version) // 8
        return array_at(self.address, min(table_size(self.address), 2**14) // 8)[first:]

    def __call__(self, function: str, handle: int | None = None, /, **fields: Any) -> Any:
        """Return the function's struct, or raise its error as `PluginError` or `Unsupported`."""
        args = make_struct(function, handle, **fields)
        if not (error := self._send(function, args)):
            return args
        code, text = self.consume(error)
        if code != UnimplementedError.code:
            raise PluginError(f"PJRT_{function} failed with code {code}: {text.strip()}", code)
        self.implemented.setdefault(function, False)
        prefix = "" if function in text else f"PJRT_{function} is unimplemented: "
        raise Unsupported(prefix + text.strip())

    def error_of(self, function: str, handle: int | None = None, /, **fields: Any) -> int:
        """Call a function and return its error, which the caller must destroy, or 0."""
        return self._send(function, make_struct(function, handle, **fields))

    def _send(self, function: str, args: Any) -> int:
        if not self._functions.get(function):
            raise Unsupported(f"The plugin has no PJRT_{function}.")
        if function in self._disabled:
            raise Violation(self._disabled[function])
        with self.stopwatch.timing(function):
            error = int(_FUNCTION(self._functions[function])(ctypes.addressof(args)))
        guard = ctypes.string_at(args.guard_address, len(_GUARD))
        expect(guard == _GUARD, f"PJRT_{function} wrote beyond the end of its struct.")
        if function in ("Error_Destroy", "Error_Message"):
            error = 0  # These two return void.
        if not error:
            self.implemented[function] = True
        return error

    def consume(self, error: int) -> tuple[int, str]:
        """Destroy an error, and return its code and message."""
        args = make_struct("Error_GetCode", error)
        expect(not self._send("Error_GetCode", args), "PJRT_Error_GetCode failed.")
        text = self.text("Error_Message", error)
        self("Error_Destroy", error)
        return args.code, text

    def data(self, function: str, handle: int) -> bytes:
        """Call a function whose results are a string and its size."""
        return bytes_at(*_fields_of(self(function, handle))[1:3])

    def text(self, function: str, handle: int) -> str:
        return self.data(function, handle).decode(errors="replace")

    def handles(self, function: str, handle: int) -> list[int]:
        """Call a function whose results are a list of handles and its length."""
        found = array_at(*_fields_of(self(function, handle))[1:3])
        expect(all(found), f"PJRT_{function} lists a null handle.")
        return found

    def attributes(self, function: str, handle: int | None = None) -> dict[str, Value]:
        args = self(function, handle)
        return read_values(args.attributes, args.num_attributes)

    def serialized(self, function: str, handle: int) -> bytes:
        """Call a function whose results are bytes, their size, their owner and its deleter."""
        address, size, owner, deleter = _fields_of(self(function, handle))[1:5]
        data = bytes_at(address, size)
        expect(deleter, f"PJRT_{function} gave no deleter.")
        with self.stopwatch.timing():
            ctypes.CFUNCTYPE(None, ctypes.c_size_t)(deleter)(owner)
        return data


def table_address(library: Path) -> int:
    entry = ctypes.CDLL(os.path.realpath(library)).GetPjrtApi
    entry.restype = ctypes.c_size_t
    return int(entry())
