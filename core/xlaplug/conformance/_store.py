"""A key-value store behind PJRT's three callbacks, which notes how a plugin misuses them."""

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug.conformance import _abi
from xlaplug.conformance._expect import Violation, expect
from xlaplug.conformance._raw import bytes_at

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)
_DELETER = ctypes.CFUNCTYPE(None, ctypes.c_size_t)
_MAKE_ERROR = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t)
_STRUCTS = {
    "get": "KeyValueGetCallback",
    "try_get": "KeyValueTryGetCallback",
    "put": "KeyValuePutCallback",
}
FAILURE = "The suite's store is unavailable."


class Store:
    """It must be kept alive, because a plugin may call it at any later time."""

    def __init__(self, *, failing: bool = False) -> None:
        # Each call is a node and the name of its callback.
        self.calls: list[tuple[int, str]] = []
        self.faults: list[str] = []
        # The first wrong struct_size that each callback was given.
        self.wrong_sizes: dict[str, int] = {}
        # The number of times that the plugin has freed each value, by the value's address.
        self.deletions: dict[int, int] = {}
        self._is_failing = failing
        self._values: dict[bytes, bytes] = {}
        self._copies: dict[int, NDArray[np.uint8]] = {}
        self._changed = threading.Condition()
        self._deleter = _DELETER(self._delete)
        self._callbacks: list[object] = []

    def fields(self, node: int) -> dict[str, Any]:
        """Return the fields of `PJRT_Client_Create_Args` that connect a node to this store."""
        fields: dict[str, Any] = {}
        for name, serve in (("get", self._get), ("try_get", self._try_get), ("put", self._put)):
            user_arg = 0x5EED00 + len(self._callbacks)
            # A header that lacks the struct must be reported now, and not inside a callback.
            _abi.struct_type(_STRUCTS[name])
            self._callbacks.append(_CALLBACK(partial(self._call, node, name, user_arg, serve)))
            fields |= {f"kv_{name}_callback": self._callbacks[-1], f"kv_{name}_user_arg": user_arg}
        return fields

    def fail(self) -> None:
        """Make every call fail from now on, including those that are waiting."""
        with self._changed:
            self._is_failing = True
            self._changed.notify_all()

    def _call(
        self, node: int, name: str, user_arg: int, serve: Callable[[Any, bytes], int], address: int
    ) -> int:
        args = _abi.struct_type(_STRUCTS[name]).from_address(address)
        self.calls.append((node, name))
        size = _abi.struct_size(_STRUCTS[name])
        # An unset size can be any number, such as an address.
        if not size <= args.struct_size < 2**14:
            self.wrong_sizes.setdefault(name, args.struct_size)
        if args.user_arg != user_arg:
            self.faults.append(f"A {name} was not given kv_{name}_user_arg.")
        if not args.callback_error:
            self.faults.append(f"A {name} has no callback_error, so it could not report an error.")
        try:
            key = bytes_at(args.key, args.key_size)
            expect(key, f"A {name} has an empty key.")
            with self._changed:
                return (
                    _error(args, "UNAVAILABLE", FAILURE) if self._is_failing else serve(args, key)
                )
        except Violation as fault:
            self.faults.append(str(fault))
            return _error(args, "INVALID_ARGUMENT", str(fault))

    def _put(self, args: Any, key: bytes) -> int:
        self._values[key] = bytes_at(args.value, args.value_size)
        self._changed.notify_all()
        return 0

    def _get(self, args: Any, key: bytes) -> int:
        seconds = args.timeout_in_ms / 1000 if args.timeout_in_ms >= 0 else None
        self._changed.wait_for(lambda: key in self._values or self._is_failing, seconds)
        if key in self._values:
            return self._try_get(args, key)
        if self._is_failing:
            return _error(args, "UNAVAILABLE", FAILURE)
        return _error(args, "DEADLINE_EXCEEDED", f"No node put the key {key!r} in time.")

    def _try_get(self, args: Any, key: bytes) -> int:
        if key not in self._values:
            return _error(args, "NOT_FOUND", "The key has no value.")
        # Junk follows the value, since PJRT promises no terminator.
        copy = np.frombuffer(bytearray(self._values[key] + b"junk\0"), np.uint8)
        args.value, args.value_size = copy.ctypes.data, len(self._values[key])
        args.value_deleter_callback = ctypes.cast(self._deleter, ctypes.c_void_p).value
        self._copies[args.value], self.deletions[args.value] = copy, 0
        return 0

    def _delete(self, address: int) -> None:
        """Overwrite the value instead of freeing it, to expose a plugin that reads it later."""
        with self._changed:
            self.deletions[address] = self.deletions.get(address, 0) + 1
            if address in self._copies:
                self._copies[address][:-1] = ord("X")


def _error(args: Any, status: str, message: str) -> int:
    """Return an error that the plugin makes. `callback_error` points at a function pointer."""
    if not args.callback_error:
        return 0
    make, text = ctypes.c_size_t.from_address(args.callback_error).value, message.encode()
    return int(_MAKE_ERROR(make)(_abi.enum_values("Error_Code")[status], text + b"junk", len(text)))
