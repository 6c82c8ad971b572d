"""The public `Client`, which transfers arrays and compiles and loads programs."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

import xlaplug
from xlaplug import _native
from xlaplug._base.numbers import check_int
from xlaplug._discovery.base import DevicePlugin
from xlaplug._native import Buffer, Device, Memory
from xlaplug._options.resolution import values_of
from xlaplug._options.values import Value
from xlaplug._programs.compile_options import Flags, read_flags
from xlaplug._programs.request import read_request
from xlaplug._programs.source import ProgramSource, read_file
from xlaplug._programs.storage import container
from xlaplug._programs.storage.cache import CacheSpec, cache_for
from xlaplug._programs.storage.manifest import read_manifest
from xlaplug._runtime import transfers
from xlaplug._runtime.collective_wait import CollectiveLimiter
from xlaplug._runtime.compiler import Compiler
from xlaplug._runtime.device_set import DeviceSet
from xlaplug._runtime.executable import Executable, Loaded, SpanningExecutable
from xlaplug._runtime.program_loader import ProgramLoader
from xlaplug.errors import InvalidArgumentError

if TYPE_CHECKING:
    from xlaplug._runtime.peers import Peers


class Client:
    """A PJRT client, which `create_client` returns. Threads may share it.

    The client lives until it and all its devices, buffers and executables are dropped. When the
    plugin fails, a method raises the class in `xlaplug.errors` for the plugin's status.

    Dropping it waits for its unfinished work for up to 10 s, or for half a second if any wait has
    timed out or been interrupted. After that, or after Ctrl-C, it is destroyed in the background.
    """

    def __init__(self, compiler: Compiler, native: _native.Client, peers: "Peers | None") -> None:
        self._peers = peers
        self._check_ranks = peers.check_ranks if peers else _check_nothing
        # The caller may derive any list of devices from `all_devices`, so its use is remembered.
        self._has_listed_job = self._has_warned = False
        self._compiler = compiler
        self._native = native
        self._device_set = DeviceSet(native.devices(), native.all_devices)
        # The C++ code of `put` reads this attribute.
        self._plain_put = _native.plain_put(self._device_set.devices)
        self._limiter = CollectiveLimiter(compiler.choice, native)
        self._loader = ProgramLoader(compiler, native, self._device_set, self._check_ranks)

    @property
    def plugin(self) -> DevicePlugin:
        """The `DevicePlugin` that this client was created from."""
        return self._compiler.choice.plugin

    @property
    def platform_name(self) -> str:
        """The name that the plugin gives its platform, such as "cpu" or "cuda"."""
        return self._native.platform_name()

    @property
    def platform_version(self) -> str:
        """The version of the platform, in the plugin's own format."""
        return self._native.platform_version()

    @property
    def process_index(self) -> int:
        """This process's rank in the job, or 0 if the client does not span a job."""
        return self._native.process_index()

    @property
    def api_version(self) -> tuple[int, int]:
        """The major and minor version of the PJRT C API that the plugin implements."""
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
        """The devices of all processes, sorted by `id`. That may differ from the rank order.

        Another process's device can be named only in `devices` of `compile`, `load`, `load_model`
        and `spmd.Mesh`. If the plugin's client does not span the job, these are just `devices`.
        """
        self._has_listed_job = True
        return list(self._device_set.all_devices)

    @property
    def create_options(self) -> dict[str, Value]:
        """The options that were sent to the plugin."""
        return values_of(self._compiler.settings)

    @property
    def create_option_sources(self) -> dict[str, str]:
        """For each name in `create_options`, a description of where its value came from."""
        return {name: str(setting.source) for name, setting in self._compiler.settings.items()}

    @_native.with_plain_put
    def put(
        self, array: ArrayLike, device: Device | Memory | None = None, *, copy: bool | None = True
    ) -> Buffer:
        """Transfer an array or a buffer to a device, and return the resulting buffer.

        No value is changed on the way. A masked array is refused if any element is masked, also
        inside a list, so pass `array.filled(value)`. A list of integers that NumPy would round to
        floats, such as `[1, 2**63 + 1]`, is refused too. Booleans that store True as a byte other
        than 1, as Pillow's do, are copied with 1 in its place, so they cannot be shared.

        Args:
            array: Anything that NumPy can convert to a numeric array, with any strides and either
                byte order. A buffer of this client is copied from device to device, without
                waiting. Another client's buffer is awaited, and goes through the host.
            device: A device or a memory space of this client. The default is the first device.
            copy: True copies the data, so the array may be changed afterwards. False shares the
                array's memory, and None shares it if possible. Sharing needs a CPU device and a
                dense array aligned to 64 bytes, such as one from `empty`. Do not change a shared
                array while the buffer exists or work uses it.

        Raises:
            InvalidArgumentError: The value is not numeric, or the device is not this client's.
            SharingError: `copy` is False, but the memory cannot be shared.
            ResourceExhaustedError: The array does not fit in memory.
        """
        return transfers.put(array, self._device_set, device, copy)

    def from_dlpack(
        self, array: object, device: Device | None = None, *, copy: bool | None = None
    ) -> Buffer:
        """Return a buffer for another library's array, without a copy if possible.

        A shared array is kept alive while the buffer exists or work uses it, and must not be
        changed during that time. A copied array may be changed at once. An array on an accelerator
        must be contiguous, and on CUDA or ROCm it is shared only if aligned to 16 bytes.

        Args:
            array: Any object with `__dlpack__`, such as a PyTorch tensor or a JAX array.
            device: The target device. The default is the array's own device, or the first device
                for an array in host memory.
            copy: As for `put`.

        Raises:
            InvalidArgumentError: The object does not support DLPack.
            SharingError: The array cannot be exported, is on a device that this client does not
                have, or needs a copy although `copy` is False.
        """
        from xlaplug._runtime import dlpack

        device_type = self._compiler.choice.hardware_plugin.dlpack_device_type
        return dlpack.import_array(array, self._device_set, device_type, device, copy)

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
        """Compile a program, and return an executable.

        Args:
            program: StableHLO text or bytecode, HLO text with or without its `HloModule` line, a
                serialized `HloModuleProto`, a dump of XLA, or the path of any of them. Text may be
                UTF-8, UTF-16 or UTF-32, with or without a byte order mark, with any line endings.
            device: The only device to run on. By default, a program runs where its buffers are.
            devices: The devices for a program with several replicas or partitions, ordered by
                replica. They may include other processes' devices. The default is the first ones
                of `Client.devices`, or of `Client.all_devices` if this process has too few.
            replicas: The number of copies of the program. By default, the program states it, but
                an `HloModuleProto` does so only if XLA dumped it.
            partitions: The number of devices for each copy. The default is as for `replicas`.
            donate: The indices of the parameters whose memory may be reused for the results.
            flags: XLA flags for this compile, as in `{"xla_dump_to": "dump"}`. They override
                `XLA_FLAGS`. An unknown flag is an error, and so is `xla_disable_hlo_passes`
                together with `xla_enable_hlo_passes_only`. As in JAX's `compiler_options`, it may
                also hold `optimization_level` (by default "UNKNOWN", which leaves it to the
                compiler) and `memory_fitting_level` (by default "O2"). Each is "O0" to "O3", or
                "UNKNOWN".
            cache: A folder, a `CompileCache`, True for `CompileCache()`, or False for no cache.
                By default, the cache is used if `XLAPLUG_CACHE_DIR` is set.

        Raises:
            InvalidArgumentError: An argument is invalid, or the program is malformed.
            NotFoundError: The file cannot be read.
            UnimplementedError: The program uses a feature that is not supported.
        """
        requested = self._device_set.select(device, devices, allow_remote=True)
        request = read_request(program, replicas, partitions, donate, flags)
        load_on = partial(self._loader.compile, request, cache_for(cache))
        return self._make_executable(load_on, requested)

    def load(
        self,
        saved: str | os.PathLike[str] | bytes | bytearray | memoryview,
        *,
        device: Device | None = None,
        devices: Iterable[Device] | None = None,
    ) -> Executable:
        """Load a saved program without compiling it, and return an executable.

        A saved program is machine code, so load it only if you would trust a library from the
        same source. It needs the build of the plugin that made it, and a processor that has every
        instruction that it may use. A build is identified by the SHA-256 of its library. For the
        CPU plugin that takes about a second, once in a process that saves a program or that loads
        one from another installation.

        Args:
            saved: The path of a file from `CompiledProgram.save`, or the bytes from `serialize`.
            device: As for `compile`.
            devices: As for `compile`.

        Raises:
            InvalidArgumentError: The data is not a saved executable, or the devices are invalid.
            NotFoundError: The file cannot be read.
            DataLossError: The data is damaged.
            FailedPreconditionError: It needs another build of the plugin, or another processor.
        """
        requested = self._device_set.select(device, devices, allow_remote=True)
        if isinstance(saved, str | os.PathLike):
            saved = read_file(saved)
        elif not isinstance(saved, bytes | bytearray | memoryview):
            raise InvalidArgumentError(
                f"Expected a saved executable, got {type(saved).__name__}.",
                hint="Pass a path or bytes.",
            )
        header, payload = container.unpack(bytes(saved))
        manifest = read_manifest(header)
        self._compiler.identity.check_can_load(header)
        load_on = partial(self._loader.load, manifest, payload)
        return self._make_executable(load_on, requested)

    def load_model(
        self,
        model: object,
        *,
        device: Device | None = None,
        devices: Iterable[Device] | None = None,
        flags: Flags | None = None,
        cache: CacheSpec = None,
        max_shapes: int = 32,
    ) -> "xlaplug.Model":
        """Load a model that JAX or PyTorch exported. The first call with each shape compiles it.

        Opening a `.pt2` file can run code that is in it, and running any model can. Load only
        models from a source that you trust. Reading a model from JAX imports `jax`, but starts none
        of its backends.

        Args:
            model: A `jax.export.Exported` or a `torch.export.ExportedProgram`, the path of a file
                that has one, or that file's bytes.
            device: The device for the model's weights and calls. The default is the first one.
            devices: The devices for a sharded model, in the order of its mesh. They may include
                other processes' devices. The default is the first ones.
            flags: As for `compile`.
            cache: As for `compile`.
            max_shapes: The most executables to keep. The one unused for longest is dropped first.

        Raises:
            InvalidArgumentError: It is not an exported model, or the devices do not fit it.
            NotFoundError: The file cannot be read.
            DataLossError: The file is damaged, or too new for the installed framework.
            FailedPreconditionError: The framework or a custom pytree node is missing.
        """
        from xlaplug._programs.models.reading import read_model
        from xlaplug._runtime.models.model import Model
        from xlaplug._runtime.models.placement import place

        requested = self._device_set.select(device, devices, allow_remote=True)
        limit = check_int("max_shapes", max_shapes, 1)
        checked = read_flags({} if flags is None else flags)
        exported = read_model(model)
        return Model(exported, place(self, exported, requested, checked, cache), limit)

    def register_ffi_handler(self, name: str, handler: object) -> None:
        """Register a native XLA FFI handler for all clients of this plugin, permanently.

        The handler serves the execute stage, and cannot be replaced. The plugin calls it during
        registration, so any function that is not a typed FFI handler crashes the process.

        A plugin silently ignores a handler for an FFI version that it does not know. So this
        compiles a call to the handler, and raises an error with both versions if that fails.

        Args:
            name: The name of the custom call by which programs use the handler.
            handler: A ctypes function, a PyCapsule or an address.

        Raises:
            InvalidArgumentError: The name is invalid, or the handler is not a native function.
            AlreadyExistsError: The plugin has a different handler with this name.
            FailedPreconditionError: The plugin does not support the handler's FFI version.
            UnimplementedError: The plugin has no FFI extension.
        """
        from xlaplug._runtime import custom_calls

        compile_text = partial(self.compile, cache=False)
        custom_calls.register(self._compiler.state, self._native, compile_text, name, handler)

    def _make_executable(
        self, load_on: Callable[[tuple[Device, ...]], Loaded], requested: tuple[Device, ...]
    ) -> Executable:
        loaded = load_on(requested)
        if loaded.global_devices:
            return SpanningExecutable(self._compiler, loaded, None, self._limiter)
        if loaded.manifest.spread.size > 1 and (self._has_listed_job or not requested):
            self._warn_if_alone("the program runs only on this process's devices")
        return Executable(self._compiler, loaded, None if requested else load_on, self._limiter)

    def _warn_if_alone(self, consequence: str) -> None:
        if not self._has_warned and not self._device_set.spans_job:
            from xlaplug._runtime.lone_client import warn_if_in_job

            way_out = ", or use client.devices in place of all_devices to stay in this process"
            self._has_warned = warn_if_in_job(self._compiler.choice.name, consequence, way_out)

    def __repr__(self) -> str:
        return f"<xlaplug.Client {self._compiler.choice.name}, {len(self.devices)} device(s)>"


def _check_nothing() -> None:
    """Without a store, nothing is known of other ranks."""
