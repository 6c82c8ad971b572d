"""A compiler's output, which can be inspected and saved without a device."""

import os
from pathlib import Path
from typing import NamedTuple

from xlaplug import _native
from xlaplug._base.files import check_descriptor, checked_path, is_stream, write_hint
from xlaplug._base.jaxlib_adapter import print_hlo
from xlaplug._programs import hlo
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.jaxlib_mlir import to_text
from xlaplug._programs.storage import container
from xlaplug._programs.storage.manifest import Manifest
from xlaplug._runtime.compiler import Compiler
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError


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
        """The bytes that one device needs in total."""
        return self.arguments + self.results - self.aliased + self.temporaries + self.code


class CompiledProgram:
    """A compiled program, which `Topology.compile` returns. Every `Executable` is also one."""

    def __init__(self, compiler: Compiler, native: _native.Compiled, manifest: Manifest) -> None:
        self._compiler = compiler
        self._native = native
        self._manifest = manifest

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
        """The types that arguments must have. An unknown type, or an unknown list, is None."""
        return self._manifest.signature and self._manifest.signature.parameters

    @property
    def donated(self) -> tuple[int, ...]:
        """The indices of the parameters whose buffers a call consumes."""
        return self._manifest.signature.donated if self._manifest.signature else ()

    def cost_analysis(self) -> dict[str, float] | None:
        """Return estimates for one device, such as "flops", or None if the plugin has none."""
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

    def _payload(self) -> bytes:
        return self._native.serialize()

    def __repr__(self) -> str:
        types = self.parameter_types
        listed = "..." if types is None else ", ".join(map(str, types))
        return f"<xlaplug.{type(self).__name__} ({listed})>"
