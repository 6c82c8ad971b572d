import os
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from xlaplug import _native
from xlaplug._native import Buffer, Device, Memory
from xlaplug.errors import InvalidArgumentError
from xlaplug.options.resolution import values_of
from xlaplug.options.values import Value
from xlaplug.plugins.base import DevicePlugin
from xlaplug.programs.compile_options import Flags
from xlaplug.programs.request import read_request
from xlaplug.programs.source import ProgramSource, read_file
from xlaplug.runtime import custom_calls, dlpack, transfers
from xlaplug.runtime.collective_wait import CollectiveLimiter
from xlaplug.runtime.compiler import Compiler
from xlaplug.runtime.device_set import DeviceSet
from xlaplug.runtime.executable import Executable, Loaded, SpanningExecutable
from xlaplug.runtime.library_state import state_of
from xlaplug.runtime.program_loader import ProgramLoader
from xlaplug.storage import container
from xlaplug.storage.cache import CacheSpec, cache_for
from xlaplug.storage.manifest import read_manifest


class Client:
    """A PJRT client, from `create_client`. It lives until it and all that it made are dropped."""

    def __init__(
        self, compiler: Compiler, native: _native.Client, check_ranks: Callable[[], None]
    ) -> None:
        self._compiler = compiler
        self._native = native
        self._device_set = DeviceSet(native.devices(), native.all_devices)
        # By identity, since hashing a device would take a tenth of a small transfer's time.
        self._targets = {id(device): device for device in self._device_set.devices}
        self._targets[id(None)] = self._device_set.devices[0]
        self._check_ranks = check_ranks
        self._limiter = CollectiveLimiter(compiler.choice, native)
        self._loader = ProgramLoader(compiler, native, self._device_set, check_ranks)

    @property
    def plugin(self) -> DevicePlugin:
        return self._compiler.choice.plugin

    @property
    def platform_name(self) -> str:
        return self._native.platform_name()

    @property
    def platform_version(self) -> str:
        return self._native.platform_version()

    @property
    def process_index(self) -> int:
        return self._native.process_index()

    @property
    def api_version(self) -> tuple[int, int]:
        """The version of the PJRT C API that the plugin implements."""
        return self._compiler.library.api_version

    @property
    def attributes(self) -> dict[str, Value]:
        """The plugin's attributes, such as `stablehlo_current_version`."""
        return self._compiler.library.attributes()

    @property
    def devices(self) -> list[Device]:
        """The devices that this process can address."""
        return list(self._device_set.devices)

    @property
    def all_devices(self) -> list[Device]:
        """The devices of every process in the job, by `id`, which need not follow the ranks."""
        return list(self._device_set.all_devices)

    @property
    def create_options(self) -> dict[str, Value]:
        """The options that were sent to the plugin."""
        return values_of(self._compiler.settings)

    @property
    def create_option_sources(self) -> dict[str, str]:
        """Where each of `create_options` came from."""
        return {name: str(setting.source) for name, setting in self._compiler.settings.items()}

    def put(
        self, array: ArrayLike, device: Device | Memory | None = None, *, copy: bool | None = True
    ) -> Buffer:
        """Copy an array or a buffer to a device, by default the first, or to a memory space.

        The array may be changed afterwards. With `copy=False` the buffer uses the array's own
        memory, and with `copy=None` it does where it can; then leave the array unchanged.
        """
        if type(array) is np.ndarray and copy and (target := self._targets.get(id(device))):
            return _native.put(array, target, None)
        return transfers.put(array, self._device_set, device, copy)

    def from_dlpack(
        self, array: object, device: Device | None = None, *, copy: bool | None = None
    ) -> Buffer:
        """Take another library's array, without a copy where possible. `copy` is as for `put`."""
        device_type = self._compiler.choice.driver.dlpack_device_type
        return dlpack.consume(array, self._device_set, device_type, device, copy)

    def compile(
        self,
        program: ProgramSource,
        *,
        device: Device | None = None,
        devices: Iterable[Device] | None = None,
        replicas: int | None = None,
        partitions: int | None = None,
        donate: int | Iterable[int] = (),
        flags: Flags | None = None,
        cache: CacheSpec = None,
    ) -> Executable:
        """Compile StableHLO or HLO: text, bytes, or the path of either.

        With `device`, the program runs there only. Without, it runs where its buffers are.
        `replicas` and `partitions` are by default the program's own, and run on `devices`, which
        may be other processes' too, or on the first ones. `donate` numbers parameters whose memory
        the results may take. `flags` overrides XLA flags. `cache` is a folder, a CompileCache,
        True or False.
        """
        requested = self._device_set.select(device, devices, allow_remote=True)
        request = read_request(program, replicas, partitions, donate, flags)
        load_on = partial(self._loader.compile, request, cache_for(cache))
        return self._executable(load_on, requested)

    def load(
        self,
        saved: str | os.PathLike[str] | bytes | bytearray | memoryview,
        *,
        device: Device | None = None,
        devices: Iterable[Device] | None = None,
    ) -> Executable:
        """Load what `save` or `serialize` gave. It is machine code: trust it as you would a .so."""
        requested = self._device_set.select(device, devices, allow_remote=True)
        if isinstance(saved, str | os.PathLike):
            saved = read_file(saved)
        elif not isinstance(saved, bytes | bytearray | memoryview):
            raise InvalidArgumentError(
                f"A {type(saved).__name__} is no saved executable.", hint="Pass a path or bytes."
            )
        header, payload = container.unpack(bytes(saved))
        manifest = read_manifest(header)
        self._compiler.identity.check_can_load(header)
        load_on = partial(self._loader.load, manifest, payload)
        return self._executable(load_on, requested)

    def register_ffi_handler(self, name: str, handler: object) -> None:
        """Let programs call a native XLA FFI handler as the custom call `name`.

        `handler` is a ctypes function, a PyCapsule or an address. It holds for every client of
        this plugin until the process ends.
        """
        compile_text = partial(self.compile, cache=False)
        state = state_of(self._compiler.choice.library)
        custom_calls.register(state, self._native, compile_text, name, handler)

    def _executable(
        self, load_on: Callable[[tuple[Device, ...]], Loaded], requested: tuple[Device, ...]
    ) -> Executable:
        loaded = load_on(requested)
        if loaded.global_devices:
            return SpanningExecutable(self._compiler, loaded, self._limiter, self._check_ranks)
        return Executable(self._compiler, loaded, None if requested else load_on, self._limiter)

    def __repr__(self) -> str:
        return f"<xlaplug.Client {self._compiler.choice.name}, {len(self.devices)} device(s)>"
