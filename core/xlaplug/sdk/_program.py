"""The program that a backend is given to compile."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.compile_options import Flag, for_one_device
from xlaplug._programs.jaxlib_mlir import Declaration, Module
from xlaplug._programs.signature import is_donated
from xlaplug.errors import UnimplementedError
from xlaplug.sdk import _plain
from xlaplug.sdk._sharding import Sharding
from xlaplug.spmd import _annotations, _split


class CompileOptions(NamedTuple):
    replicas: int
    partitions: int
    device_ids: tuple[int, ...]
    devices: tuple[int, ...]
    flags: Mapping[str, Flag]
    serialized: bytes

    def on(self, device: int, device_id: int) -> "CompileOptions":
        """Return the options for one replica on that device."""
        serialized = for_one_device(self.serialized, device_id)
        return CompileOptions(1, 1, (device_id,), (device,), self.flags, serialized)


class Program:
    """A program in plain StableHLO, whether the framework sent StableHLO or HLO.

    CHLO is expanded, as are XLA's calls for `erf`, the largest k elements and the like, unless the
    backend's `attributes` have `xla_version`. A program for a single device has no shardings left
    in it. Parameters and results are arrays of fixed shape: a program with tokens or tuples at its
    boundary is refused before it reaches the backend.

    Attributes:
        name: The name that the framework gave it.
        parameter_types: The `dtype` and `shape` of each parameter, as a whole array.
        result_types: The `dtype` and `shape` of each result, as a whole array.
        donated: The indices of the arguments that a call may overwrite.
        replicas: The number of copies of the program that run together.
        partitions: The number of devices that each replica is split over.
        device_ids: The id of the device for each partition of each replica, in any process.
        devices: The indices of those among them that are in this process, in the same order.
        flags: The compile flags that the caller gave.
        compile_options: XLA's `CompileOptionsProto` as bytes, for anything else.
    """

    def __init__(self, module: Module, options: CompileOptions, version: str | None) -> None:
        self._module, self._version = module, version
        stated = module.ir.operation.attributes.get("sym_name")
        self.name: str = "main" if stated is None else stated.value
        parameters = module.parameters()
        self.parameter_types = _array_types("Parameter", parameters)
        self.result_types = _array_types("Result", module.results())
        self.donated = tuple(index for index, x in enumerate(parameters) if is_donated(x))
        self.replicas, self.partitions = options.replicas, options.partitions
        self.device_ids, self.devices = options.device_ids, options.devices
        self.flags, self.compile_options = options.flags, options.serialized

    @property
    def module(self) -> Any:
        """The parsed program, as a `jaxlib.mlir.ir.Module`."""
        return self._module.ir

    @cached_property
    def text(self) -> str:
        """The program as text, with every constant in full."""
        return str(self.module.operation.get_asm())

    @cached_property
    def bytecode(self) -> bytes:
        """The program as a portable artifact, of the backend's StableHLO version or of jaxlib's."""
        return _plain.serialize(self._module, self._version)

    @property
    def parameter_shardings(self) -> tuple[Sharding, ...]:
        """How the program splits each parameter. One that it does not annotate is replicated."""
        return self._shardings[: len(self.parameter_types)]

    @property
    def result_shardings(self) -> tuple[Sharding, ...]:
        """How the program splits each result. One that it does not annotate is replicated."""
        return self._shardings[len(self.parameter_types) :]

    @cached_property
    def _shardings(self) -> tuple[Sharding, ...]:
        if self.partitions == 1:
            types = self.parameter_types + self.result_types
            splits = [_split.replicated(x.shape, 1) for x in types]
        else:
            # No mesh of a program has an axis without a name, so positions are partitions.
            read = _annotations.read(jaxlib.to_bytecode(self.module), {"": self.partitions})
            splits = [x.split for x in read.parameters + read.results]
        return tuple(Sharding(x.shape, x.counts, x.tiles) for x in splits)

    def __repr__(self) -> str:
        parameters, results = (
            ", ".join(map(str, x)) for x in (self.parameter_types, self.result_types)
        )
        return f"<xlaplug.sdk.Program {self.name} ({parameters}) -> ({results})>"


def _array_types(kind: str, declarations: Sequence[Declaration]) -> tuple[ArrayType, ...]:
    types = []
    for index, declaration in enumerate(declarations):
        if (array_type := declaration.array_type) is None:
            raise UnimplementedError(
                f"{kind} {index} of the program is {declaration.type}, and this plugin passes only "
                "arrays of fixed shape.",
                hint="Lower the program for such arrays, and without tuples or effects.",
            )
        types.append(array_type)
    return tuple(types)
