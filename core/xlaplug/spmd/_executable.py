"""Runs a sharded program on a mesh, with whole arrays as its arguments and results."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._programs.compile_options import Flags
from xlaplug._programs.jaxlib_mlir import Module
from xlaplug._programs.source import ProgramSource, read_program
from xlaplug._programs.storage.cache import CacheSpec
from xlaplug._runtime import ArrayType, Buffer, Executable
from xlaplug._runtime.compiled import describe_call
from xlaplug._runtime.host_arrays import as_argument
from xlaplug.errors import InvalidArgumentError, UnimplementedError
from xlaplug.spmd import _annotations, _placement
from xlaplug.spmd._agreement import SAME_ARRAY, compile_together, describe_values, digest
from xlaplug.spmd._annotations import SplitType
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._split import SpecTuple, spec_of


class ShardedExecutable:
    """A program that is compiled for a mesh. `Mesh.compile` makes one; call it to run it."""

    def __init__(
        self,
        mesh: Grid,
        program: ProgramSource,
        donate: int | Iterable[int],
        flags: Flags | None,
        cache: CacheSpec,
    ) -> None:
        mesh._check_not_partial("A program")
        read = _annotations.read(read_program(program), mesh._axes, shardy=mesh._uses_shardy)
        self._mesh = mesh
        self._parameters = read.parameters
        self._parameter_forms = [(x.split, x.type.dtype) for x in read.parameters]
        self._result_forms = [(x.split, x.type.dtype) for x in read.results]
        own = {position: index for index, position in enumerate(mesh._positions.values())}
        order = [own[position] for position in read.order if position in own]
        # This is empty if the program has this process's shards in the mesh's order.
        self._order = [] if order == sorted(order) else order
        self._inverse = np.argsort(self._order).tolist()
        self._executable = None
        if mesh.devices:
            listed = list(mesh._all_devices.values())
            devices = [listed[position] for position in read.order]
            name = _name_of(read.module) if mesh._has_remote_ranks else ""
            options = {"partitions": mesh.size, "donate": donate, "flags": flags, "cache": cache}
            self._executable = compile_together(mesh.client, read.code, name, devices, options)
            if compiled := self._executable._manifest.signature:
                _check_compiler_agrees("parameter", compiled.parameters, read.parameters)
                _check_compiler_agrees("result", compiled.results, read.results)

    @property
    def mesh(self) -> Any:
        """The `Mesh` that the program runs on."""
        return self._mesh

    @property
    def executable(self) -> Executable | None:
        """The program that each device runs, or None if this process has no rank of the mesh."""
        return self._executable

    @property
    def name(self) -> str | None:
        """The name of `executable`, or None if there is none."""
        return None if self._executable is None else self._executable.name

    @property
    def parameter_types(self) -> tuple[ArrayType, ...]:
        """The type of each parameter, with the shape of the whole array."""
        return tuple(declared.type for declared in self._parameters)

    @property
    def result_types(self) -> tuple[ArrayType, ...]:
        """The type of each result, with the shape of the whole array."""
        return tuple(ArrayType(dtype.name, split.shape) for split, dtype in self._result_forms)

    @property
    def parameter_specs(self) -> tuple[SpecTuple | None, ...]:
        """Each parameter's spec, or None if no spec describes how it is split.

        Pass a spec to `Mesh.put` to place an argument once for many calls.
        """
        return tuple(spec_of(declared.split, self._mesh._axes) for declared in self._parameters)

    def __call__(self, *arguments: object) -> tuple[ShardedArray, ...]:
        """Start the program, and return one sharded array for each result.

        Each argument is a whole host array, or a sharded array on this mesh. One with another split
        than its parameter is resharded on the devices at every call. Pass a plain buffer to
        `Mesh.put` first.

        Raises:
            InvalidArgumentError: The arguments do not match the parameters.
        """
        if len(arguments) != len(self._parameters):
            raise InvalidArgumentError(
                f"The program takes {len(self._parameters)} argument(s) but got {len(arguments)}.",
                hint="Pass one array for each parameter; JAX drops unused ones unless jit has "
                "keep_unused=True.",
            )
        mesh = self._mesh
        from_host: dict[int, NDArray[Any]] = {}
        inputs = [
            x._buffers
            if type(x) is ShardedArray and x._mesh is mesh and (x._split, x._dtype) == wanted
            else self._shards_of(index, x, from_host)
            for index, (x, wanted) in enumerate(zip(arguments, self._parameter_forms, strict=True))
        ]
        if from_host and mesh._has_remote_ranks:
            described = (f"{describe_values(x)} as argument {i}" for i, x in from_host.items())
            mesh._agree(f"pass {' and '.join(described)}", SAME_ARRAY)
        results: Iterable[tuple[Buffer, ...]]
        if self._executable is None:
            results = [()] * len(self._result_forms)
        elif self._order:
            ordered = ([shards[position] for position in self._order] for shards in inputs)
            by_partition = self._executable.run_per_device(*ordered)
            results = (tuple(result[p] for p in self._inverse) for result in by_partition)
        else:
            results = self._executable.run_per_device(*inputs)
        pairs = zip(self._result_forms, results, strict=True)
        return tuple([ShardedArray(mesh, split, dtype, shards) for (split, dtype), shards in pairs])

    def __repr__(self) -> str:
        call = describe_call(self.name, self.parameter_types, self.result_types)
        return f"<xlaplug.spmd.ShardedExecutable {call} on {self._mesh}>"

    def _shards_of(
        self, index: int, value: object, from_host: dict[int, NDArray[Any]]
    ) -> Sequence[object]:
        subject, declared, mesh = f"Argument {index}", self._parameters[index], self._mesh
        if isinstance(value, Buffer):
            raise InvalidArgumentError(
                f"{subject} is a plain buffer on one device, and the program runs on {mesh}.",
                hint=f"Pass mesh.put(buffer, {self.parameter_specs[index]}) or a NumPy array.",
            )
        if isinstance(value, list | tuple) and ShardedArray in map(type, value):
            raise InvalidArgumentError(
                f"{subject} is a sequence of arrays.", hint="Unpack it, as in exe(*results)."
            )
        array = (
            value if isinstance(value, ShardedArray) else as_argument(value, declared.type, subject)
        )
        if (given := ArrayType(array.dtype.name, array.shape)) != declared.type:
            raise InvalidArgumentError(
                f"{subject} is {given} but the program takes {declared.type}.",
                hint="Pass the whole array with that dtype and shape, or lower the program for "
                f"{given}.",
            )
        if not isinstance(array, ShardedArray):
            from_host[index] = array
            return _placement.host_shards(mesh, array, declared.split)
        if array.mesh != mesh:
            raise InvalidArgumentError(
                f"{subject} is on another mesh, {array.mesh}, than the program's {mesh}.",
                hint=f"Move it with mesh.put(array, {self.parameter_specs[index]}).",
            )
        if array._split != declared.split:
            array = _placement.copy_to_mesh(array, mesh, declared.split)
        return array._buffers


def _name_of(module: Module) -> str:
    """Source locations are left out, because they differ between hosts."""
    operation = module.ir.operation
    stated = operation.attributes.get("sym_name")
    name = "" if stated is None else f"{stated} "
    return f"the program {name}({digest(operation.get_asm(binary=True))})"


def _check_compiler_agrees(
    kind: str, compiled: Sequence[ArrayType | None], annotated: Sequence[SplitType]
) -> None:
    """If the compiler ignored an annotation, the shards would be gathered wrongly."""
    for index, (shard, declared) in enumerate(zip(compiled, annotated, strict=False)):
        if shard and shard.shape != declared.split.tile_shape:
            raise UnimplementedError(
                f"The compiler gave each device {shard} of {kind} {index}, and the program says "
                f"{declared.split.tile_shape}.",
                hint="Lower it with a sharding for every input and output.",
            )
