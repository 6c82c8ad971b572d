"""A program that is loaded on devices and can be called."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from xlaplug import _native
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.storage.manifest import Manifest
from xlaplug._runtime.collective_wait import COLLECTIVE, CollectiveLimiter, PerDevice
from xlaplug._runtime.compiled import CompiledProgram
from xlaplug._runtime.compiler import Compiler
from xlaplug._runtime.host_arrays import as_argument
from xlaplug.errors import Error


class Loaded(NamedTuple):
    """The plugin's loaded executable, and what xlaplug knows about it."""

    native: _native.LoadedExecutable
    manifest: Manifest
    from_cache: bool = False
    # The bytes that it was loaded from. If a plugin serializes it again, the code may be missing.
    payload: bytes | None = None
    # If the program spans processes, these are its devices in all of them, ordered by replica.
    global_devices: tuple[_native.Device, ...] = ()
    check_ranks: Callable[[], None] = lambda: None


class Executable(_native.Callable, CompiledProgram):
    """A program that is ready to run, which `Client.compile` and `Client.load` return.

    Call it with one buffer, array or Python number for each parameter, and it returns a tuple of
    buffers. It runs on the device of its buffers, or on the first device when it is given none.
    The first call on each other device compiles it again, unless `device` restricted it to one.
    A program with several replicas or partitions is run with `run_per_device`.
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
        """The devices of this process that run the program, ordered by replica."""
        return self._loaded.native.devices()

    @property
    def assignment(self) -> dict[_native.Device, tuple[int, int]]:
        """The replica and partition of each device that runs the program, in any process."""
        devices = self._loaded.global_devices or self.devices
        return {device: divmod(index, self.partitions) for index, device in enumerate(devices)}

    @property
    def from_cache(self) -> bool:
        """Whether the program was loaded from the compile cache."""
        return self._loaded.from_cache

    def run_per_device(self, *arguments: Sequence[object]) -> PerDevice:
        """Run the program on all of `devices`, and return a tuple of buffers for each result.

        Each argument is a list with one buffer or array for each device, in the order of `devices`.
        The results have the same order. This raises the same errors as a plain call.
        """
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
        """Convert an argument that is not a buffer or a plain array. The C++ code calls this."""
        return as_argument(value, self._parameter_type(index), f"Argument {index}")

    def _on_device(self, device: _native.Device) -> _native.LoadedExecutable:
        """Load the program on the device that has the arguments. The C++ code calls this."""
        if self._load_on is None:
            # This executable refuses the arguments with an error that names both devices.
            return self._loaded.native
        if device not in self._other_devices:
            self._other_devices[device] = self._load_on((device,)).native
        return self._other_devices[device]


class SpanningExecutable(Executable):
    """An executable that also runs on the devices of other processes.

    Each call first checks the other ranks, because a collective waits forever for a failed rank.
    """

    _before_run: Callable[[], None] | None = None

    def __call__(self, *arguments: object, **named: object) -> tuple[_native.Buffer, ...]:
        self._check_ranks()
        return super().__call__(*arguments, **named)

    def run_per_device(self, *arguments: Sequence[object]) -> PerDevice:
        self._check_ranks()
        return super().run_per_device(*arguments)

    def _check_ranks(self) -> None:
        self._loaded.check_ranks()
        if self._before_run:
            self._before_run()

    def __repr__(self) -> str:
        return super().__repr__().replace(SpanningExecutable.__name__, Executable.__name__)
