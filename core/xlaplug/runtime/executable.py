from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xlaplug import _native
from xlaplug.errors import Error
from xlaplug.programs.array_type import ArrayType
from xlaplug.runtime.collective_wait import COLLECTIVE, CollectiveLimiter, PerDevice
from xlaplug.runtime.compiled import CompiledProgram
from xlaplug.runtime.compiler import Compiler
from xlaplug.runtime.host_arrays import as_argument
from xlaplug.storage.manifest import Manifest


class Loaded(NamedTuple):
    native: _native.LoadedExecutable
    manifest: Manifest
    from_cache: bool = False
    # The bytes that it was loaded from. A plugin may omit the code if it serializes them again.
    payload: bytes | None = None
    # The devices of all processes, replica by replica, if some are not this process's.
    global_devices: tuple[_native.Device, ...] = ()


class Executable(_native.Callable, CompiledProgram):
    """A program that is ready to run, from `Client.compile` or `Client.load`.

    Call it with one buffer or array for each parameter. It returns a tuple of buffers, which may
    be before the device has finished.
    """

    def __init__(
        self,
        compiler: Compiler,
        loaded: Loaded,
        load_on: Callable[[tuple[_native.Device, ...]], Loaded] | None,
        limiter: CollectiveLimiter,
    ) -> None:
        _native.Callable.__init__(self, loaded.native)
        CompiledProgram.__init__(self, compiler, loaded.native.compiled(), loaded.manifest)
        self._loaded = loaded
        self._load_on = load_on
        self._limiter = limiter
        self._other_devices: dict[_native.Device, _native.LoadedExecutable] = {}

    @property
    def devices(self) -> list[_native.Device]:
        """This process's devices that run it, replica by replica."""
        return self._loaded.native.devices()

    @property
    def assignment(self) -> dict[_native.Device, tuple[int, int]]:
        """The replica and the partition of each device that runs it, other processes' included."""
        devices = self._loaded.global_devices or self.devices
        return {device: divmod(index, self.partitions) for index, device in enumerate(devices)}

    @property
    def from_cache(self) -> bool:
        """Whether the compile cache had it."""
        return self._loaded.from_cache

    def run_per_device(self, *arguments: Sequence[object]) -> PerDevice:
        """Run on all of `devices`. Each argument and each result holds one array per device."""
        if self._needs_limiter:
            return self._limiter.run(super().run_per_device, arguments)
        return super().run_per_device(*arguments)

    @cached_property
    def _needs_limiter(self) -> bool:
        if len(self.devices) == 1 or not self._limiter.limit:
            return False
        with suppress(Error):
            if (text := self.optimized_program()) is not None:
                return bool(COLLECTIVE.search(text))
        return True

    def _payload(self) -> bytes:
        return self._loaded.payload or super()._payload()

    def _parameter_type(self, index: int) -> ArrayType | None:
        types = self.parameter_types or ()
        return types[index] if index < len(types) else None

    def _to_array(self, index: int, value: object) -> NDArray[Any]:
        """Called from C++ for an argument that is neither a buffer nor a plain array."""
        return as_argument(value, self._parameter_type(index), f"Argument {index}")

    def _on_device(self, device: _native.Device) -> _native.LoadedExecutable:
        """Called from C++ when the buffers are on another device than was compiled for."""
        if self._load_on is None:
            return self._loaded.native  # which refuses them, naming both devices
        if device not in self._other_devices:
            self._other_devices[device] = self._load_on((device,)).native
        return self._other_devices[device]


class SpanningExecutable(Executable):
    """Runs on other processes' devices too. A collective would wait for ever for a failed one."""

    def __init__(
        self,
        compiler: Compiler,
        loaded: Loaded,
        limiter: CollectiveLimiter,
        check_ranks: Callable[[], None],
    ) -> None:
        super().__init__(compiler, loaded, None, limiter)
        self._check_ranks = check_ranks

    def __call__(self, *arguments: object, **named: object) -> tuple[_native.Buffer, ...]:
        self._check_ranks()
        return super().__call__(*arguments, **named)

    def run_per_device(self, *arguments: Sequence[object]) -> PerDevice:
        self._check_ranks()
        return super().run_per_device(*arguments)

    def __repr__(self) -> str:
        return super().__repr__().replace(SpanningExecutable.__name__, Executable.__name__)
