"""A backend as the generic library sees it. The library reads these attributes by name."""

import inspect
import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._base.numbers import check_int
from xlaplug._discovery.choice import Choice
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug._programs.protobuf import field, submessage
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.sdk import _plain, _results
from xlaplug.sdk._backend import Backend, Executable, JobDevice
from xlaplug.sdk._guarded import GuardedBackend, checked, defines, read_attribute
from xlaplug.sdk._loaded import LoadedProgram
from xlaplug.sdk._options import from_native, stablehlo_version_of, to_native
from xlaplug.sdk._program import CompileOptions, Program
from xlaplug.sdk._runner import Runner
from xlaplug.sdk._store import Store

NativeShape: TypeAlias = tuple[bytes, tuple[int, ...]]
NativeOptions: TypeAlias = tuple[int, int, tuple[int, ...], Sequence[tuple[bytes, Any]], bytes]

# The fields of a serialized program.
_SAVED_BY, _SAVED_FORMAT, _SAVED_CODE, _SAVED_DATA = 1, 2, 3, 4


def backend_of(choice: Choice) -> type[Backend]:
    # A property's own AttributeError, as from a mistake in the module that it imports, must show.
    backend = None
    if inspect.getattr_static(choice.plugin, "backend", None) is not None:
        backend = cast(Any, choice.plugin).backend
    if isinstance(backend, type) and issubclass(backend, Backend):
        return backend
    raise InvalidArgumentError(
        f"{type(choice.plugin).__name__}.backend is {backend!r}.",
        hint="Make it a subclass of xlaplug.sdk.Backend, and not an instance of one.",
    )


def is_xla(backend: type[Backend]) -> bool:
    return "xla_version" in backend.attributes


class Client:
    def __init__(self, choice: Choice, options: Mapping[str, Any], store: Store | None) -> None:
        kind = backend_of(choice)
        self._version = stablehlo_version_of(kind)
        if defines(kind, "to_device") != defines(kind, "to_host"):
            raise InvalidArgumentError(
                f"{kind.__name__} defines only one of to_device() and to_host().",
                hint="Define both to keep its own arrays, or neither to get NumPy's.",
            )
        # The first compile would otherwise import the parser, on one of the host's threads.
        jaxlib.parse_mlir(b"module {}")
        jaxlib.hide_info_logs()
        self._backend = backend = kind(options, store)
        self._guarded = GuardedBackend(backend)
        self.has_own_arrays = self._guarded.has_own_arrays
        name = read_attribute(backend, "platform_name", str | None) or choice.name
        self.platform_name = to_native(name)
        self.platform_version = to_native(read_attribute(backend, "platform_version", str))
        self.device_kind = to_native(read_attribute(backend, "device_kind", str | None) or name)
        self.device_count = check_int("device_count", backend.device_count, 0)
        self.process_index = check_int("process_index", backend.process_index, 0)
        self.job_devices = tuple(
            tuple(checked(f"An entry of {kind.__name__}.job_devices", x, JobDevice))
            for x in read_attribute(backend, "job_devices", Sequence)
        )
        own = [x for x, process in self.job_devices if process == self.process_index]
        self._own_ids = own or list(range(self.device_count))
        self._identity = f"{kind.__module__}:{kind.__qualname__} {backend.platform_version}"

    def compile(self, kind: bytes, code: bytes, options: NativeOptions) -> LoadedProgram:
        def build(program: Program) -> Any:
            if len(program.device_ids) == 1:
                return self._backend.compile(program)
            return self._backend.compile_multi_device(program)

        return self._load(kind, code, self._read_options(options), build)

    def deserialize(self, saved: bytes, options: NativeOptions) -> LoadedProgram:
        fields = (_SAVED_BY, _SAVED_FORMAT, _SAVED_CODE, _SAVED_DATA)
        author, kind, code, data = (bytes(submessage(memoryview(saved), x)) for x in fields)
        if from_native(author) != self._identity:
            raise FailedPreconditionError(
                f"The executable was compiled by {from_native(author)}, and this backend is "
                f"{self._identity}.",
                hint="Compile the program again.",
            )
        return self._load(
            kind, code, self._read_options(options), lambda x: self._backend.deserialize(x, data)
        )

    def to_device(self, memory: Any, shape: NativeShape, device: int) -> Any:
        wanted = _array_type(shape)
        return self._guarded.to_device(np.ndarray(wanted.shape, wanted.dtype, memory), device)

    def to_host(self, array: Any, shape: NativeShape) -> Any:
        value = np.asarray(self._guarded.to_host(array), order="C")
        _results.check_type(value, _array_type(shape), "The array from to_host()")
        return value

    def memory_stats(self, device: int) -> tuple[tuple[bytes, int], ...]:
        with self._guarded.lock:
            stats = checked(
                "The result of memory_stats()", self._backend.memory_stats(device), Mapping
            )
        return tuple((to_native(k), check_int(k, x, 0, 2**63)) for k, x in stats.items())

    def close(self) -> None:
        try:
            self._backend.close()
        except Exception:
            # Frameworks abort if destroying a client fails.
            traceback.print_exc()

    def _read_options(self, native: NativeOptions) -> CompileOptions:
        replicas, partitions, ids, flags, serialized = native
        devices = tuple(self._own_ids.index(x) for x in ids if x in self._own_ids)
        named = {from_native(name): from_native(value) for name, value in flags}
        return CompileOptions(replicas, partitions, ids, devices, named, serialized)

    def _load(
        self, kind: bytes, code: bytes, options: CompileOptions, build: Callable[[Program], Any]
    ) -> LoadedProgram:
        read = partial(
            _plain.read,
            from_native(kind),
            code,
            version=self._version,
            is_one_device=options.partitions == 1,
            donates=self._backend.supports_donation,
            is_xla=is_xla(type(self._backend)),
        )

        def load(module: Module, device: int | None) -> Runner:
            placed = options if device is None else options.on(device, self._own_ids[device])
            program = Program(module, placed, self._version)
            with self._guarded.lock:
                return Runner(program, build(program), self._guarded)

        module = read()
        header = b""
        if defines(type(self._backend), "deserialize"):
            header = field(_SAVED_BY, self._identity) + field(_SAVED_FORMAT, kind)
            header += field(_SAVED_CODE, code)
        # torch_xla makes every program a replica for each device, and then calls them one by one.
        is_separable = options.partitions == 1 and (
            options.replicas == 1 or not _plain.communicates(module)
        )
        first = load(module, next(iter(options.devices), 0) if is_separable else None)
        # This keeps the source, which may be large, so it is left out where it cannot be needed.
        can_move = is_separable and self.device_count > 1
        for_device = (lambda device: load(read(), device)) if can_move else None
        return LoadedProgram(first, for_device, partial(self._serialize, header, first.details))

    def _serialize(self, header: bytes, executable: Executable) -> bytes:
        with self._guarded.lock:
            data = checked(
                "The result of serialize()", executable.serialize(), bytes | bytearray | memoryview
            )
        if not header:
            raise UnimplementedError(
                "The backend can serialize executables, but not load them.",
                hint="Define deserialize().",
            )
        if self._backend.platform_version == Backend.platform_version:
            raise UnimplementedError(
                "The backend has no platform_version, so a later one could load stale code.",
                hint="Set platform_version, and change it whenever the generated code changes.",
            )
        return header + field(_SAVED_DATA, bytes(data))


def _array_type(shape: NativeShape) -> ArrayType:
    return ArrayType(shape[0].decode(), shape[1])
