"""Registers XLA FFI handlers. A plugin rejects one silently, so each is tested by a compile."""

import ctypes
import re
import threading
from collections.abc import Callable
from pathlib import Path

from xlaplug import _native
from xlaplug._runtime.library_state import LibraryState
from xlaplug.errors import AlreadyExistsError, Error, FailedPreconditionError, InvalidArgumentError

_TEST_PROGRAM = """\
func.func @main() -> tensor<f32> {
  %0 = stablehlo.custom_call @"NAME"() {api_version = 4 : i32, backend_config = {},
      has_side_effect = true} : () -> tensor<f32>
  return %0 : tensor<f32>
}"""

_lock = threading.Lock()


def register(
    library: LibraryState,
    client: _native.Client,
    compile_text: Callable[[str], object],
    name: str,
    handler: object,
) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.:$/@-]*", name, re.ASCII):
        raise InvalidArgumentError(
            f"{name!r} is not a valid name for a custom call.",
            hint="Use letters, digits and underscores.",
        )
    address = _address_of(handler)

    def compile_error() -> Error | None:
        try:
            compile_text(_TEST_PROGRAM.replace("NAME", name))
        except Error as error:
            return error
        return None

    with _lock:
        client.check_ffi_support()
        registered = library.ffi_handlers.get(name)
        if registered and registered[0] == address:
            return
        if registered or compile_error() is None:
            raise AlreadyExistsError(
                f"The plugin has another handler named {name}, and cannot replace it.",
                hint="Choose another name.",
            )
        try:
            client.register_ffi_handler(name, address)
        except Error as error:
            raise _rejection_error(name, client.ffi_versions(address), error) from None
        if error_after := compile_error():
            raise _rejection_error(name, client.ffi_versions(address), error_after)
        library.ffi_handlers[name] = address, handler


def executable_ranges() -> list[range]:
    """Return the address ranges of this process that hold executable code."""
    ranges = re.findall(rb"^(\w+)-(\w+) ..x", Path("/proc/self/maps").read_bytes(), re.MULTILINE)
    return [range(int(start, 16), int(end, 16)) for start, end in ranges]


def _address_of(handler: object) -> int:
    address = 0
    if type(handler).__name__ == "PyCapsule":
        address = _native.capsule_address(handler)
    elif isinstance(handler, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
        address = ctypes.cast(handler, ctypes.c_void_p).value or 0
    elif isinstance(handler, int):
        address = handler
    if not any(address in span for span in executable_ranges()):
        raise InvalidArgumentError(
            f"{handler!r} is not a native function.",
            hint="Pass a ctypes function or a PyCapsule for a symbol that "
            "XLA_FFI_DEFINE_HANDLER_SYMBOL made.",
        )
    return address


def _rejection_error(
    name: str, versions: tuple[tuple[int, int] | None, tuple[int, int] | None], error: Error
) -> Error:
    handler, plugin = ("{}.{}".format(*version) if version else "unknown" for version in versions)
    if handler == plugin:
        return error._with_context(f"The plugin did not accept the handler {name}. ")
    return FailedPreconditionError(
        f"The plugin did not accept the handler {name}: it was built for XLA FFI version "
        f"{handler}, and the plugin's is {plugin}.",
        hint="Build the handler with the FFI headers of a jaxlib that is as old as the plugin, or "
        "use a plugin that is as new as the handler.",
    )
