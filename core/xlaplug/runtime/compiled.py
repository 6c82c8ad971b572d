import os
from pathlib import Path
from typing import NamedTuple

from xlaplug import _native
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError
from xlaplug.files import checked_path, why_not_written
from xlaplug.programs import hlo
from xlaplug.programs.array_type import ArrayType
from xlaplug.programs.jaxlib_mlir import to_text
from xlaplug.runtime.compiler import Compiler
from xlaplug.storage import container
from xlaplug.storage.manifest import Manifest


class MemoryUse(NamedTuple):
    """The bytes that a program needs on each device, and in `host` memory beside them."""

    arguments: int
    results: int
    aliased: int
    temporaries: int
    code: int
    host: int

    @property
    def total(self) -> int:
        """On one device. `aliased` is results that reuse a donated argument."""
        return self.arguments + self.results - self.aliased + self.temporaries + self.code


class CompiledProgram:
    """A compiler's output. A method returns None for what the plugin does not report."""

    def __init__(self, compiler: Compiler, native: _native.Compiled, manifest: Manifest) -> None:
        self._compiler = compiler
        self._native = native
        self._manifest = manifest

    @property
    def replicas(self) -> int:
        return self._manifest.spread.replicas

    @property
    def partitions(self) -> int:
        return self._manifest.spread.partitions

    @property
    def parameter_types(self) -> tuple[ArrayType | None, ...] | None:
        """What arguments are checked against. None is what neither plugin nor program revealed."""
        return self._manifest.signature and self._manifest.signature.parameters

    @property
    def donated(self) -> tuple[int, ...]:
        """The parameters whose buffers a call consumes."""
        return self._manifest.signature.donated if self._manifest.signature else ()

    def cost_analysis(self) -> dict[str, float] | None:
        """The compiler's estimates for one device, such as "flops" and "bytes accessed"."""
        return self._native.cost_analysis()

    def memory_use(self) -> MemoryUse | None:
        use = self._native.memory_use()
        return None if use is None else MemoryUse(**use)

    def optimized_program(self) -> str | None:
        """As text: HLO from XLA, or whatever else the plugin's compiler ends with."""
        optimized = self._native.optimized_program()
        if optimized is None:
            return None
        module = hlo.module_in(*optimized)
        return to_text(optimized[1]) if module is None else hlo.to_text(module)

    def serialize(self) -> bytes:
        """What `save` writes, and `Client.load` also takes."""
        payload = self._payload()
        header = self._compiler.identity.as_header() | self._manifest.as_header()
        return container.pack(header, payload)

    def save(self, path: str | os.PathLike[str]) -> None:
        """A file that is there already is replaced only once the new one is whole."""
        if not isinstance(path, str | os.PathLike):
            raise InvalidArgumentError(f"{path!r} is no path.", hint="Give the name of a file.")
        target = Path(os.path.realpath(checked_path(path)))
        if str(path).endswith("/") or (os.path.exists(target) and not os.path.isfile(target)):
            raise InvalidArgumentError(
                f"{path} is a folder or a device.", hint="Give the name of a file."
            )
        try:
            container.write_atomically(target, self.serialize())
        except OSError as failure:
            why = why_not_written(failure, "choose another place")
            raise FailedPreconditionError(f"Cannot save the executable as {path}: {why}") from None

    def _payload(self) -> bytes:
        return self._native.serialize()

    def __repr__(self) -> str:
        types = self.parameter_types
        listed = "..." if types is None else ", ".join(map(str, types))
        return f"<xlaplug.{type(self).__name__} ({listed})>"
