"""Compiles and runs programs with jaxlib's CPU client."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from xlaplug import errors, sdk
from xlaplug_plugins.jaxlib import upstream
from xlaplug_plugins.jaxlib.completion import when_ready
from xlaplug_plugins.jaxlib.job import hlo_hook, hlo_splice, pinning
from xlaplug_plugins.jaxlib.job.member import Member, Route
from xlaplug_plugins.jaxlib.plugin import missing_store_error


class JaxlibBackend(sdk.Backend):
    supports_donation = True
    is_thread_safe = True
    # This tells xlaplug that the compiler is XLA, so that it sets the flags that JAX does.
    attributes = MappingProxyType({"xla_version": 2})
    # JAX then lowers as it does for its own CPU, and so uses LAPACK.
    platform_name = "cpu"
    platform_version = f"jaxlib {upstream.VERSION}"

    def __init__(self, options: Mapping[str, Any], store: sdk.Store | None) -> None:
        super().__init__(options, store)
        rank, size = options.get("node_id", 0), options.get("num_nodes", 1)
        self.device_count = options.get("cpu_device_count", 4 if size == 1 else 1)
        self._member = None
        with upstream.translating_errors():
            if size == 1:
                self._client = upstream.new_client(self.device_count)
            elif store is None:
                raise missing_store_error()
            else:
                interface = options.get("network_interface")
                self._member = Member(store, rank, size, self.device_count, interface)
                self._client = self._member.client
        self._devices = self._client.local_devices()
        self._device_by_id = {device.id: device for device in self._client.devices()}
        if self._member:
            self.process_index = rank
            listed = sorted(self._device_by_id.items())
            self.job_devices = [sdk.JobDevice(key, x.process_index) for key, x in listed]

    def to_device(self, array: NDArray[Any], device: int) -> Any:
        with upstream.translating_errors():
            return upstream.put(array, self._devices[device])

    def to_host(self, array: Any) -> Any:
        with upstream.translating_errors():
            return upstream.to_numpy(array)

    def compile(self, program: sdk.Program) -> sdk.Executable:
        # jaxlib's compiler crashes on such an operation.
        if unknown := upstream.unknown_operations(program.module):
            raise errors.InvalidArgumentError(
                f"The program has operations that XLA does not know: {', '.join(unknown)}.",
                hint="Lower them to StableHLO, or remove them.",
            )
        return self._load(program, self._client.compile_and_load, program.module)

    def compile_multi_device(self, program: sdk.Program) -> sdk.Executable:
        if not self._member:
            return self.compile(program)
        pin = partial(pinning.pinned, replicas=program.replicas, partitions=program.partitions)
        with hlo_hook.rewriting_hlo(program.module, partial(hlo_splice.rewritten, rewrite=pin)):
            return self.compile(program)

    def deserialize(self, program: sdk.Program, data: bytes) -> sdk.Executable:
        executable = self._load(program, self._client.deserialize_executable, data)
        if executable.enqueue and not hlo_hook.is_marked(executable.optimized_hlo or b""):
            # It was compiled outside a job, so its collectives are not pinned.
            return self.compile_multi_device(program)
        # XLA leaves the code out when it serializes a deserialized executable.
        executable.serialized = data
        return executable

    def close(self) -> None:
        if self._member:
            self._member.close()

    def _load(self, program: sdk.Program, load: Callable[..., Any], code: Any) -> "_Executable":
        devices = [self._device_by_id[key] for key in program.device_ids]
        with upstream.translating_errors():
            options = upstream.read_options(program.compile_options)
            executable = _Executable(load(code, upstream.device_list(devices), options), devices)
            module = executable.optimized_hlo
            if self._member and module and hlo_hook.COLLECTIVE.search(module):
                route = Route.of(devices, pinning.describe_collectives(hlo_splice.text_of(module)))
                executable.enqueue = partial(self._member.run, route=route)
            return executable


class _Executable(sdk.Executable):
    serialized: bytes | None = None
    # This is set if the program communicates through gloo.
    enqueue: Callable[[Callable[[], Any]], Any] | None = None

    def __init__(self, loaded: Any, devices: list[Any]) -> None:
        self._loaded = loaded
        self._sharding = upstream.one_on_each(devices) if len(devices) > 1 else None
        self.optimized_hlo = module = loaded.hlo_modules()[0].as_serialized_hlo_module_proto()
        if upstream.CALLBACK.search(module):
            raise errors.UnimplementedError(
                "The program has a Python callback, which this plugin cannot serve.",
                hint="Remove jax.debug.print, pure_callback or io_callback, or use JAX's own CPU.",
            ) from None
        if upstream.LAPACK.search(module):
            upstream.load_lapack()
        memory = loaded.get_compiled_memory_stats()
        self.code_bytes = memory.generated_code_size_in_bytes
        self.temporary_bytes = memory.temp_size_in_bytes
        with suppress(errors.Error), upstream.translating_errors():
            self.costs = loaded.cost_analysis()

    def __call__(self, *arguments: Any) -> Any:
        if self.enqueue:
            return self.enqueue(partial(self._run, arguments, _after_waiting))
        return self._run(arguments, when_ready)

    def _run(self, arguments: tuple[Any, ...], finish: Callable[[list[Any], Any], Any]) -> Any:
        with upstream.translating_errors():
            if self._sharding is not None:
                arguments = tuple(upstream.gather(x, self._sharding) for x in arguments)
            launched = self._loaded.execute_sharded(arguments, with_tokens=True)
            token = launched.consume_token()
            columns = launched.disassemble_into_single_device_arrays()
            if not columns:
                token.block_until_ready()
            arrays = [array for column in columns for array in column]
            return finish(arrays, arrays if self._sharding is None else columns)

    def serialize(self) -> bytes:
        with upstream.translating_errors():
            return self.serialized or bytes(self._loaded.serialize())


def _after_waiting(arrays: list[Any], results: Any) -> Any:
    for array in arrays:
        array.block_until_ready()
    return results
