"""A compiler's output, which can be inspected and saved without a device."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

from xlaplug import _native
from xlaplug._base.escaping import printable
from xlaplug._base.files import check_descriptor, checked_path, is_stream, write_hint
from xlaplug._base.jaxlib_adapter import print_hlo
from xlaplug._programs import hlo
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.jaxlib_mlir import to_text
from xlaplug._programs.storage import container
from xlaplug._programs.storage.manifest import Manifest
from xlaplug._runtime.compiler import Compiler
from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError

_Types: TypeAlias = Sequence[ArrayType | None] | None
_MAX_NAME, _END_TYPES = 60, 3
# The checks of dynamic sizes add results that a call removes. csrc/pjrt/dynamic_sizes.h has them.
_SIZE_MARKER, _SIZE_REPORT_LENGTH = ArrayType("int32", (0, 23130)), 4


class MemoryUse(NamedTuple):
    """The bytes of memory that a program needs. All figures but `host` are for one device.

    Attributes:
        arguments: The size of the arguments.
        results: The size of the results.
        aliased: The part of `results` that reuses the memory of donated arguments.
        temporaries: The size of the intermediate values.
        code: The size of the generated code.
        host: The host memory that is needed in addition.
    """

    arguments: int
    results: int
    aliased: int
    temporaries: int
    code: int
    host: int

    @property
    def total(self) -> int:
        """The bytes that one device needs: `arguments + results + temporaries + code - aliased`."""
        return self.arguments + self.results - self.aliased + self.temporaries + self.code


class CompiledProgram:
    """A compiled program, which `Topology.compile` returns. Every `Executable` is also one.

    It prints as its name and its types, with `?` for a dynamic or unknown one. Of a long list, it
    shows the first and last three.
    """

    def __init__(self, compiler: Compiler, native: _native.Compiled, manifest: Manifest) -> None:
        self._compiler = compiler
        self._native = native
        self._manifest = manifest

    @property
    def name(self) -> str | None:
        """The plugin's name for the program, such as "jit_step", or None if it gives none."""
        with suppress(Error):
            return self._native.name() or None
        return None

    @property
    def replicas(self) -> int:
        """The number of copies of the program that run together."""
        return self._manifest.spread.replicas

    @property
    def partitions(self) -> int:
        """The number of devices that each replica is split over."""
        return self._manifest.spread.partitions

    @property
    def parameter_types(self) -> tuple[ArrayType | None, ...] | None:
        """The types that arguments must have. An unknown type, or an unknown list, is None.

        They come from the plugin's optimized program, or else from the program's own text. Where a
        type is unknown, only the plugin's own checks apply.
        """
        return self._manifest.signature and self._manifest.signature.parameters

    @property
    def result_types(self) -> tuple[ArrayType | None, ...] | None:
        """The types of a call's results. A dynamic or unknown type, or an unknown list, is None."""
        signature = self._manifest.signature
        types = signature.results if signature and signature.results else self._reported_results()
        while types and types[-1] == _SIZE_MARKER and len(types) >= _SIZE_REPORT_LENGTH:
            types = types[:-_SIZE_REPORT_LENGTH]
        return types

    @property
    def donated(self) -> tuple[int, ...]:
        """The indices of the parameters whose buffers a call consumes."""
        return self._manifest.signature.donated if self._manifest.signature else ()

    def cost_analysis(self) -> dict[str, float] | None:
        """Return the compiler's estimates for one device, or None if the plugin has none.

        Typical keys are "flops" and "bytes accessed".
        """
        return self._native.cost_analysis()

    def memory_use(self) -> MemoryUse | None:
        """Return the memory that the program needs, or None if the plugin does not report it."""
        use = self._native.memory_use()
        return None if use is None else MemoryUse(**use)

    def optimized_program(self) -> str | None:
        """Return the optimized program as text (HLO for XLA), or None if the plugin has none."""
        optimized = self._native.optimized_program()
        if optimized is None:
            return None
        module = hlo.module_in(*optimized)
        return to_text(optimized[1]) if module is None else print_hlo(bytes(module))

    def serialize(self) -> bytes:
        """Return the bytes that `save` would write. `Client.load` accepts them.

        Raises:
            UnimplementedError: The plugin cannot serialize executables.
            FailedPreconditionError: The plugin's library was replaced after it was loaded.
        """
        payload = self._payload()
        header = self._compiler.identity.as_header() | self._manifest.as_header()
        return container.pack(header, payload)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program to the file `path` for `Client.load`, replacing any file atomically.

        A pipe, or a file that is named by a descriptor such as `/dev/fd/5`, is appended to.

        Raises:
            InvalidArgumentError: `path` is not a valid name for a regular file or a pipe.
            FailedPreconditionError: The file cannot be written.
            UnimplementedError: The plugin cannot serialize executables.
        """
        target = checked_path(path)
        if not is_stream(target):
            target = Path(os.path.realpath(target))
        is_unsuitable = os.path.exists(target) and not (target.is_file() or target.is_fifo())
        if str(path).endswith("/") or is_unsuitable:
            raise InvalidArgumentError(
                f"{path} is a folder or a device.", hint="Give the name of a file."
            )
        check_descriptor(target)
        try:
            container.write_atomically(target, self.serialize())
        except OSError as failure:
            raise FailedPreconditionError(
                f"Cannot save the executable as {path}: {failure.strerror or failure}.",
                hint=write_hint(failure, "choose another place"),
            ) from None

    def _reported_results(self) -> tuple[ArrayType | None, ...] | None:
        with suppress(Error):
            if (types := self._native.result_types()) is not None:
                return tuple(
                    ArrayType(x[0], tuple(x[1])) if x and min(x[1], default=0) >= 0 else None
                    for x in types
                )
        return None

    def _payload(self) -> bytes:
        return self._native.serialize()

    def __repr__(self) -> str:
        call = describe_call(self.name, self.parameter_types, self.result_types)
        return f"<xlaplug.{type(self).__name__} {call}>"


def describe_call(name: str | None, parameters: _Types, results: _Types) -> str:
    """Return a form such as `jit_f(float32[4], int32[]) -> (float32[4])`, on one short line."""
    name = name or ""
    short = name if len(name) <= _MAX_NAME else f"{name[:_MAX_NAME]}..."
    return f"{' '.join(printable(short).split())}({_listed(parameters)}) -> ({_listed(results)})"


def _listed(types: _Types) -> str:
    if types is None:
        return "..."
    words = ["?" if x is None else str(x) for x in types]
    # A model's weights come first and its inputs last, so both ends are kept.
    if len(words) > 2 * _END_TYPES + 1:
        words[_END_TYPES:-_END_TYPES] = [f"... {len(words) - 2 * _END_TYPES} more ..."]
    return ", ".join(words)
