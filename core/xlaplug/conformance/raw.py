"""Calls into a plugin, and the three ways in which a rule can end other than by passing."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from xlaplug._native import table_size
from xlaplug.conformance import abi
from xlaplug.options.values import Value

UNIMPLEMENTED = 12
FIRST_SLOT = 5
_TAIL, _GUARD = 128, b"\xab" * 64
_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)
_VALUE_TYPES = (str, int, list, float, bool)


class Violation(Exception):
    pass


class Unsupported(Exception):
    pass


class PluginError(Violation):
    """The plugin returned an error."""

    def __init__(self, function: str, code: int, text: str) -> None:
        super().__init__(f"PJRT_{function} failed with code {code}: {text.strip()}")
        self.code = code


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Violation(otherwise)


def expect_equal(actual: object, wanted: object, subject: str) -> None:
    expect(actual == wanted, f"{subject} is {actual!r}, not {wanted!r}.")


@contextmanager
def expect_error(what: str) -> Iterator[None]:
    try:
        yield
    except PluginError:
        return
    raise Violation(f"{what} was accepted.")


def array_at(address: int, count: int, kind: Any = ctypes.c_size_t) -> list[int]:
    expect(count < 2**20 and (address or not count), f"A list of {count} is at {address:#x}.")
    return list((kind * count).from_address(address)) if count else []


def bytes_at(address: int, size: int) -> bytes:
    expect(size < 2**31 and (address or not size), f"A string of {size} bytes is at {address:#x}.")
    return ctypes.string_at(address, size) if size else b""


def make_struct(name: str, exact: int | None = None, /, **fields: Any) -> Any:
    """With a zeroed tail, unless its `exact` size is given. Guard bytes follow."""
    kind = abi.struct_type(name)
    room = ctypes.sizeof(kind) + (_TAIL if exact is None else 0)
    made = kind.from_buffer(bytearray(room) + _GUARD)
    made.struct_size, made.room, made.lent = room if exact is None else exact, room, fields
    for field, value in fields.items():
        setattr(made, field, address_of(value))
    return made


def address_of(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return int(value.ctypes.data)
    if isinstance(value, ctypes.Structure):
        return ctypes.addressof(value)
    return value if isinstance(value, int) else ctypes.cast(value, ctypes.c_void_p).value or 0


class NamedValues:
    """Its strings are followed by junk, since PJRT gives sizes and promises no terminator."""

    def __init__(self, values: Mapping[str, Value]) -> None:
        self.count = len(values)
        self.array = (abi.struct_type("NamedValue") * self.count)()
        self.memory: list[Any] = []
        for item, (name, value) in zip(self.array, values.items(), strict=True):
            item.struct_size = abi.stated_size("NamedValue")
            item.name, item.name_size = self._text(name)
            item.type, item.count = _VALUE_TYPES.index(type(value)), 1
            if isinstance(value, str):
                item.value, item.count = self._text(value)
            elif isinstance(value, list):
                self.memory.append(np.array(value, np.int64))
                item.value, item.count = address_of(self.memory[-1]), len(value)
            else:
                item.value = (
                    int(np.float32(value).view(np.uint32)) if isinstance(value, float) else value
                )

    def _text(self, text: str) -> tuple[int, int]:
        data = text.encode(errors="surrogateescape")
        self.memory.append(np.frombuffer(bytearray(data + b"junk\0"), np.uint8))
        return address_of(self.memory[-1]), len(data)

    def overwrite(self) -> None:
        for block in self.memory:
            block[:] = 88
        ctypes.memset(self.array, 0xAB, ctypes.sizeof(self.array))


def read_values(answer: Any) -> dict[str, Value]:
    """Checks a list of named values as it reads it."""
    found: dict[str, Value] = {}
    array_at(answer.attributes, answer.count)
    for item in (abi.struct_type("NamedValue") * answer.count).from_address(answer.attributes or 1):
        name = bytes_at(item.name, item.name_size).decode(errors="replace")
        expect(name and name not in found, f"The name {name!r} is empty or repeated.")
        expect(0 <= item.type < len(_VALUE_TYPES), f"{name} has the unknown type {item.type}.")
        kind = _VALUE_TYPES[item.type]
        if kind is str:
            found[name] = bytes_at(item.value, item.count).decode(errors="replace")
        elif kind is list:
            found[name] = array_at(item.value, item.count, ctypes.c_int64)
        else:
            letter = {int: "q", float: "f", bool: "?"}[kind]
            (found[name],) = struct.unpack_from(letter, struct.pack("Q", item.value))
    return found


class Api:
    def __init__(self, table: int, whereabouts: mmap.mmap) -> None:
        self.table = table
        self.size, self.extensions, self.version_size = array_at(table, 3)
        self.major, self.minor = array_at(table + 32, 2, ctypes.c_int)
        self.slots = array_at(table, min(table_size(table), 2**14) // 8)[FIRST_SLOT:]
        self._functions = dict(zip(abi.function_names(), self.slots, strict=False))
        self._whereabouts = whereabouts
        self.function = ""
        self.avoided: Mapping[str, str] = {}
        # Whether each function that was tried turned out to be implemented.
        self.implemented = {name: False for name in abi.function_names() if not self.has(name)}

    def has(self, function: str) -> bool:
        return bool(self._functions.get(function))

    def send(self, function: str, args: Any) -> int:
        """The plugin's error, which the caller owns, or 0."""
        if not self.has(function):
            raise Unsupported(f"The plugin has no PJRT_{function}.")
        expect(function not in self.avoided, self.avoided.get(function, ""))
        self._announce(function)
        error = int(_FUNCTION(self._functions[function])(ctypes.addressof(args)))
        self._announce("")
        guard = ctypes.string_at(ctypes.addressof(args) + args.room, len(_GUARD))
        expect(guard == _GUARD, f"PJRT_{function} wrote beyond the end of its struct.")
        if function in ("Error_Destroy", "Error_Message"):
            error = 0  # They return nothing.
        if not error:
            self.implemented[function] = True
        return error

    def __call__(self, function: str, **fields: Any) -> Any:
        return self.call(function, make_struct(function, **fields))

    def call(self, function: str, args: Any) -> Any:
        if not (error := self.send(function, args)):
            return args
        code, text = self.consume(error)
        if code == UNIMPLEMENTED:
            self.implemented.setdefault(function, False)
            named = function in text
            raise Unsupported(
                text.strip() if named else f"PJRT_{function} is unimplemented: {text}"
            )
        raise PluginError(function, code, text)

    def consume(self, error: int) -> tuple[int, str]:
        code = make_struct("Error_GetCode", error=error)
        expect(not self.send("Error_GetCode", code), "PJRT_Error_GetCode failed.")
        text = self.text("Error_Message", error=error)
        self("Error_Destroy", error=error)
        return code.code, text

    def text(self, function: str, **fields: Any) -> str:
        answer = self(function, **fields)
        return bytes_at(answer.text, answer.text_size).decode(errors="replace")

    def handles(self, function: str, **fields: Any) -> list[int]:
        answer = self(function, **fields)
        found = array_at(answer.items, answer.count)
        expect(all(found), f"PJRT_{function} lists a null handle.")
        return found

    def serialized(self, function: str, **fields: Any) -> bytes:
        answer = self(function, **fields)
        data = bytes_at(answer.text, answer.text_size)
        expect(answer.deleter, f"PJRT_{function} gave no deleter.")
        ctypes.CFUNCTYPE(None, ctypes.c_size_t)(answer.deleter)(answer.storage)
        return data

    def _announce(self, function: str) -> None:
        """In a mapped file, where the parent finds it after a crash."""
        self.function = function
        self._whereabouts[:] = function.encode().ljust(len(self._whereabouts))


def table_address(library: Path) -> int:
    entry = ctypes.CDLL(os.path.realpath(library)).GetPjrtApi
    entry.restype = ctypes.c_size_t
    return int(entry())
