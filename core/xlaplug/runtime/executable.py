from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from xlaplug import _native
from xlaplug.programs.array_type import ArrayType
from xlaplug.runtime.compiler import Compiled
from xlaplug.runtime.host_arrays import as_argument


class Executable(_native.Callable):
    """A compiled program, from `Client.compile`.

    Call it with one buffer or array for each parameter. It returns a tuple of buffers, which may
    be before the device has finished.
    """

    def __init__(
        self, compiled: Compiled, compile_on: Callable[[_native.Device], Compiled] | None
    ) -> None:
        super().__init__(compiled.loaded)
        self._compiled = compiled
        self._compile_on = compile_on
        self._other_devices: dict[_native.Device, _native.LoadedExecutable] = {}

    @property
    def parameter_types(self) -> tuple[ArrayType | None, ...] | None:
        """What arguments are checked against. None is what neither plugin nor program revealed."""
        return self._compiled.signature and self._compiled.signature.parameters

    def _parameter_type(self, index: int) -> ArrayType | None:
        types = self.parameter_types or ()
        return types[index] if index < len(types) else None

    def _to_array(self, index: int, value: object) -> NDArray[Any]:
        """Called from C++ for an argument that is neither a buffer nor a plain array."""
        return as_argument(value, self._parameter_type(index), f"Argument {index}")

    def _on_device(self, device: _native.Device) -> _native.LoadedExecutable:
        """Called from C++ when the buffers are on another device than was compiled for."""
        if self._compile_on is None:
            return self._compiled.loaded  # which refuses them, naming both devices
        if device not in self._other_devices:
            self._other_devices[device] = self._compile_on(device).loaded
        return self._other_devices[device]

    def __repr__(self) -> str:
        types = self.parameter_types
        return f"<xlaplug.Executable ({'...' if types is None else ', '.join(map(str, types))})>"
