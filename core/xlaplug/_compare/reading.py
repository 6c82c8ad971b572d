"""Reads a program that is to be compared, in any form that a client compiles."""

from dataclasses import dataclass, field
from functools import cached_property

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._compare.runnable import Runnable, partitioned
from xlaplug._programs import boundary, hlo, hlo_operations, jaxlib_mlir, optimized_hlo, protobuf
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.child import convert_in_child
from xlaplug._programs.compile_options import Flags
from xlaplug._programs.diagnostics import USE_STABLEHLO
from xlaplug._programs.hlo_editing import OPCODE
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug._programs.older_fields import in_older_fields
from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.sdk import _from_hlo


@dataclass
class Source:
    """A program. Device counts of 0 mean those that it states. `file` is where its text lies."""

    code: bytes
    file: str | None = None
    flags: Flags = field(default_factory=dict)
    replicas: int = 0
    partitions: int = 0

    def __post_init__(self) -> None:
        stated = self.module.counts | (hlo.counts(self.code) if self._is_hlo else {})
        self.replicas = self.replicas or max(stated.get("replicas", 1), 1)
        self.partitions = self.partitions or max(stated.get("partitions", 1), 1)
        if self.replicas > 1 and self.partitions > 1:
            raise UnimplementedError(
                "The program has both replicas and partitions, which cannot be compared.",
                hint="Lower it for one mesh, as jax.jit and shard_map do.",
            )

    @cached_property
    def _is_hlo(self) -> bool:
        return hlo.is_text(self.code) or hlo.is_proto(self.code)

    @cached_property
    def module(self) -> Module:
        code = self.code
        if self._is_hlo:
            # Lines of the converted text would mean nothing to the user.
            self.file = None
            proto = code
            if hlo.is_text(code):
                hlo_operations.check_text(code)
                proto = in_older_fields(hlo.from_text(code))
            partitions = self.partitions or hlo.counts(code).get("partitions", 1)
            optimized_hlo.check_not_partitioned(proto, partitions)
            if protobuf.field(OPCODE, "fusion") in proto:
                # StableHLO has no fusions, so they become calls, as they do for a compile.
                proto = boundary.plain(optimized_hlo.unoptimized(proto), partitions)
            code = convert_in_child(f"{__name__}:_hlo_to_bytecode", proto, "HLO")
        try:
            module = Module(code)
            if module.has_older_shardings:
                function = f"{jaxlib_mlir.__name__}:import_older_shardings"
                module = Module(convert_in_child(function, code, "Shardy"))
        except FailedPreconditionError as failure:
            if not failure._upstream:
                raise
            raise InvalidArgumentError(
                f"jaxlib cannot read the program: {failure.summary}",
                hint="Correct the program, or upgrade jaxlib if the program is newer.",
            ) from None
        if module.main is None or not module.main.regions[0].blocks:
            raise InvalidArgumentError(
                "The program has no function @main.", hint="Give its entry function that name."
            )
        for index, declared in enumerate(module.parameters()):
            if getattr(declared.type, "has_static_shape", True) is False:
                raise UnimplementedError(
                    f"Parameter {index} of the program is {declared.type}, without a fixed shape.",
                    hint="Lower or export the program for the shapes that you want to compare.",
                )
        return module

    @property
    def name(self) -> str:
        stated = self.module.ir.operation.attributes.get("sym_name")
        return "main" if stated is None else str(stated.value)

    @cached_property
    def parameter_types(self) -> list[ArrayType | None]:
        """The types of whole arrays. With replicas, each has a first dimension for them."""
        stacked = (self.replicas,) if self.replicas > 1 else ()
        types = (x.array_type for x in self.module.parameters())
        return [x and x._replace(shape=stacked + x.shape) for x in types]

    def check_count(self, arguments: int) -> None:
        if arguments != len(self.parameter_types):
            raise InvalidArgumentError(
                f"It has {arguments} argument(s) for {len(self.parameter_types)} parameter(s)."
            )

    @cached_property
    def runnable(self) -> Runnable:
        if self.partitions == 1:
            return Runnable(self.code, self.replicas)
        try:
            return partitioned(jaxlib.to_bytecode(self.module.ir), self.partitions)
        except Error as error:
            if self._is_hlo:
                error._set_text(error.summary, USE_STABLEHLO)
            raise

    def as_text(self) -> str:
        return str(self.module.ir.operation.get_asm())


def _hlo_to_bytecode(proto: bytes) -> bytes:
    module = _from_hlo.convert(proto)
    # A compiler adds copies, which StableHLO lacks and which change no value.
    for copy in [x for x in module.operations() if x.name == "mhlo.copy"]:
        if copy.results[0].type == copy.operands[0].type:
            copy.results[0].replace_all_uses_with(copy.operands[0])
            copy.erase()
    return jaxlib.to_bytecode(module.ir)
