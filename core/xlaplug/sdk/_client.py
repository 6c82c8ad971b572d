"""A backend as the generic library sees it. The library reads these attributes by name."""

import traceback
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._base.numbers import check_int
from xlaplug._discovery.choice import Choice
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.protobuf import field, submessage
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.sdk import _plain, _results
from xlaplug.sdk._backend import Backend, Executable
from xlaplug.sdk._loaded import LoadedProgram
from xlaplug.sdk._options import from_native, stablehlo_version_of, to_native
from xlaplug.sdk._program import CompileOptions, Program
from xlaplug.sdk._store import Store

NativeShape: TypeAlias = tuple[bytes, tuple[int, ...]]
NativeOptions: TypeAlias = tuple[int, int, tuple[int, ...], Sequence[tuple[bytes, Any]], bytes]

# The fields of a serialized program.
_SAVED_BY, _SAVED_FORMAT, _SAVED_CODE, _SAVED_DATA = 1, 2, 3, 4


def backend_of(choice: Choice) -> type[Backend]:
    backend = getattr(choice.plugin, "backend", None)
    if isinstance(backend, type) and issubclass(backend, Backend):
        return backend
    raise InvalidArgumentError(
        f"{type(choice.plugin).__name__}.backend is {backend!r}.",
        hint="Make it a subclass of xlaplug.sdk.Backend, and not an instance of one.",
    )


class Client:
    def __init__(self, choice: Choice, options: Mapping[str, Any], store: Store | None) -> None:
        kind = backend_of(choice)
        self._version = stablehlo_version_of(kind)
        self.has_own_arrays = _defines(kind, "to_device")
        if self.has_own_arrays != _defines(kind, "to_host"):
            raise InvalidArgumentError(
                f"{kind.__name__} defines only one of to_device() and to_host().",
                hint="Define both to keep its own arrays, or neither to get NumPy's.",
            )
        # The first compile would otherwise import the parser, on one of the host's threads.
        jaxlib.parse_mlir(b"module {}")
        self._backend = backend = kind(options, store)
        name = str(backend.platform_name or choice.name)
        self.platform_name = to_native(name)
        self.platform_version = to_native(str(backend.platform_version))
        self.device_kind = to_native(str(backend.device_kind or name))
        self.device_count = check_int("device_count", backend.device_count, 0)
        self.process_index = check_int("process_index", backend.process_index, 0)
        self.job_devices = tuple(map(tuple, backend.job_devices))
        self._identity = f"{kind.__module__}:{kind.__qualname__} {backend.platform_version}"

    def compile(self, kind: bytes, code: bytes, options: NativeOptions) -> LoadedProgram:
        program, backend = self._read(kind, code, options), self._backend
        hook = backend.compile if len(program.device_ids) == 1 else backend.compile_multi_device
        return self._load(program, hook(program), hook.__name__, kind, code)

    def deserialize(self, saved: bytes, options: NativeOptions) -> LoadedProgram:
        fields = (_SAVED_BY, _SAVED_FORMAT, _SAVED_CODE, _SAVED_DATA)
        author, kind, code, data = (bytes(submessage(memoryview(saved), x)) for x in fields)
        if from_native(author) != self._identity:
            raise FailedPreconditionError(
                f"The executable was compiled by {from_native(author)}, and this backend is "
                f"{self._identity}.",
                hint="Compile the program again.",
            )
        program = self._read(kind, code, options)
        function = self._backend.deserialize(program, data)
        return self._load(program, function, "deserialize", kind, code)

    def to_device(self, memory: Any, shape: NativeShape, device: int) -> Any:
        wanted = _array_type(shape)
        return self._backend.to_device(np.ndarray(wanted.shape, wanted.dtype, memory), device)

    def to_host(self, array: Any, shape: NativeShape) -> Any:
        value = np.asarray(self._backend.to_host(array), order="C")
        _results.check_type(value, _array_type(shape), "The array from to_host()")
        return value

    def memory_stats(self, device: int) -> tuple[tuple[bytes, int], ...]:
        return tuple((to_native(k), int(x)) for k, x in self._backend.memory_stats(device).items())

    def close(self) -> None:
        try:
            self._backend.close()
        except Exception:
            # Frameworks abort if destroying a client fails.
            traceback.print_exc()

    def _read(self, kind: bytes, code: bytes, native: NativeOptions) -> Program:
        replicas, partitions, ids, flags, serialized = native
        own = [x for x, process in self.job_devices if process == self.process_index]
        own = own or list(range(self.device_count))
        options = CompileOptions(
            replicas,
            partitions,
            ids,
            tuple(own.index(x) for x in ids if x in own),
            {from_native(name): from_native(value) for name, value in flags},
            serialized,
        )
        module = _plain.read(
            from_native(kind),
            code,
            version=self._version,
            is_one_device=partitions == 1,
            donates=self._backend.supports_donation,
        )
        return Program(module, options, self._version)

    def _load(
        self, program: Program, function: Any, hook: str, kind: bytes, code: bytes
    ) -> LoadedProgram:
        if not callable(function):
            raise InvalidArgumentError(
                f"{type(self._backend).__name__}.{hook}() returned {type(function).__name__}.",
                hint="Make it return a function that runs the program.",
            )
        # Only a program that can be serialized keeps its source, which may be large.
        can_save = isinstance(function, Executable) and _defines(type(self._backend), "deserialize")
        header = b""
        if can_save:
            header = field(_SAVED_BY, self._identity) + field(_SAVED_FORMAT, kind)
            header += field(_SAVED_CODE, code)
        own_arrays = self._backend if self.has_own_arrays else None
        return LoadedProgram(program, function, own_arrays, partial(_serialize, header, function))


def _serialize(header: bytes, function: Executable) -> bytes:
    if not header:
        raise UnimplementedError("This plugin cannot serialize executables.")
    return header + field(_SAVED_DATA, bytes(memoryview(function.serialize())))


def _defines(kind: type[Backend], hook: str) -> bool:
    return getattr(kind, hook) is not getattr(Backend, hook)


def _array_type(shape: NativeShape) -> ArrayType:
    return ArrayType(shape[0].decode(), shape[1])
