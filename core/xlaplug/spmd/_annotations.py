"""Reads how a program's parameters and results are split, in Shardy's or GSPMD's notation."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import hlo, jaxlib_mlir
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.child import convert_in_child
from xlaplug._programs.jaxlib_mlir import Declaration, Module
from xlaplug.errors import Error, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.spmd import _split as splits
from xlaplug.spmd._split import Axes, Shape, Split

# GSPMD's notation is a string and not MLIR. jaxlib's parser for it aborts on a wrong one.
_TILED = re.compile(
    r"\{devices=\[(?P<counts>[\d,]+)\]"
    r"(?:<=\[(?P<iota>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?|(?P<ids>[\d,]+))"
    r"(?:last_tile_dim_replicate|last_tile_dims=\{replicated\})?(?:metadata=.*)?\}"
)
# NumPy's limit on dimensions, which applies to a mesh too.
_MAX_AXES = 64


class SplitType(NamedTuple):
    """The type of a parameter or a result, and how it is split."""

    type: ArrayType
    split: Split


class Annotated(NamedTuple):
    """Partition p belongs at position `order[p]` of the mesh. The splits are by position."""

    code: bytes
    parameters: list[SplitType]
    results: list[SplitType]
    order: list[int]
    module: Module


class _ProgramMesh(NamedTuple):
    axes: dict[str, int]
    partitions: list[int]


def read(code: bytes, axes: Axes, *, shardy: bool = False) -> Annotated:
    """Read the annotations, and complete them so that the compiler cannot choose the open ones.

    With `shardy`, a program without a mesh or any `mhlo.sharding` gets Shardy's annotations.
    """
    try:
        module = None if hlo.is_text(code) or hlo.is_proto(code) else Module(code)
        if module is None or module.main is None:
            raise InvalidArgumentError(
                "The program has no func.func @main.",
                hint="Pass StableHLO as JAX lowers it; HLO goes to client.compile, with "
                "partitions.",
            )
        if module.has_older_shardings:
            function = f"{jaxlib_mlir.__name__}:import_older_shardings"
            module = Module(convert_in_child(function, code, "Shardy"))
        with jaxlib.translating_errors(), module.ir.context:
            if shardy and b"mhlo.sharding" not in code and not module.children("sdy.mesh"):
                _add_empty_mesh(module)
            return _Reader(module, axes).read()
    except FailedPreconditionError as failure:
        if not failure._upstream:
            raise
        raise InvalidArgumentError(
            f"jaxlib cannot read the program and its shardings: {failure.summary}",
            hint="Correct the program, or upgrade jaxlib if the program is newer. To compile it "
            "without reading its shardings, use client.compile, with partitions.",
        )._quoting(failure._upstream) from None


def _add_empty_mesh(module: Module) -> None:
    ir = jaxlib.mlir_ir()
    holder = ir.Module.parse("sdy.mesh @xlaplug_replicated = <[]>")
    module.ir.body.append(holder.body.operations[0])


class _Reader:
    def __init__(self, module: Module, axes: Axes) -> None:
        self._module, self._axes, self._size = module, axes, math.prod(axes.values())
        self._sdy, parse = jaxlib.shardy(), jaxlib.mlir_ir().Attribute.parse
        if (stated := module.counts.get("partitions", 1)) > 1:
            self._check_size(stated)
        self._meshes = {
            parse(f"@{x.attributes['sym_name']}"): self._read_mesh(x.attributes["mesh"])
            for x in module.children("sdy.mesh")
        }
        # A mesh with device ids and no axes stands for a single device.
        usable = (name for name, mesh in self._meshes.items() if mesh.axes or not mesh.partitions)
        self._main_mesh = max(usable, key=lambda name: len(self._meshes[name].axes), default=None)
        self._order = self._partition_order()

    def read(self) -> Annotated:
        parameters, results = self._module.parameters(), self._module.results()
        inputs = [self._split_type("Parameter", *pair) for pair in enumerate(parameters)]
        outputs = [self._split_type("Result", *pair) for pair in enumerate(results)]
        code = self._module.rewritten(parameters, results)
        return Annotated(code, inputs, outputs, self._order, self._module)

    def _split_type(self, kind: str, index: int, declaration: Declaration) -> SplitType:
        subject, array_type = f"{kind} {index}", declaration.array_type
        if array_type is None:
            raise UnimplementedError(
                f"{subject} of the program is not an array of fixed shape, so it cannot be split.",
                hint="Lower the program for such arrays, and without effects.",
            )
        if len(array_type.shape) > _MAX_AXES:
            raise UnimplementedError(
                f"{subject} of the program has {len(array_type.shape)} dimensions.",
                hint=f"Reshape it to at most {_MAX_AXES}.",
            )
        attributes = declaration.attributes
        try:
            split = self._read_and_complete(array_type.shape, attributes)
        except Error:
            raise
        except (ValueError, LookupError, OverflowError):
            sharding = str(attributes.get("sdy.sharding", attributes.get("mhlo.sharding")))
            raise UnimplementedError(
                f"{subject} has a sharding that cannot be read, or is not a plain tiling: "
                f"{sharding[:300]}",
                hint="Lower the program with a NamedSharding for it.",
            ) from None
        split.check_even(subject)
        if kind == "Result" and 0 in split.shape:
            # XLA gives each device all of an empty result, whatever the program says.
            split = splits.replicated(split.shape, self._size)
        return SplitType(array_type, self._reordered(split, self._order))

    def _read_and_complete(self, shape: Shape, attributes: dict[str, Any]) -> Split:
        """Return the split by partition, and change the attributes to state it in full."""
        sdy = self._sdy
        if "sdy.sharding" in attributes:
            return self._shardy(shape, attributes)
        if "mhlo.sharding" in attributes:
            return self._gspmd(shape, "".join(str(attributes["mhlo.sharding"]).strip('"').split()))
        if self._main_mesh is None:
            attributes["mhlo.sharding"] = jaxlib.mlir_ir().StringAttr.get("{replicated}")
        else:
            not_split = [sdy.DimensionShardingAttr.get([], is_closed=True)] * len(shape)
            attributes["sdy.sharding"] = sdy.TensorShardingAttr.get(self._main_mesh, not_split)
        return splits.replicated(shape, self._size)

    def _shardy(self, shape: Shape, attributes: dict[str, Any]) -> Split:
        sdy = self._sdy
        sharding = sdy.TensorShardingAttr(attributes["sdy.sharding"])
        stated = sharding.mesh_or_ref
        mesh = self._meshes.get(stated) or self._read_mesh(stated)
        dimensions = list(map(sdy.DimensionShardingAttr, sharding.dimension_shardings))
        groups = [list(map(sdy.AxisRefAttr, dimension.axes)) for dimension in dimensions]
        has_sub_axes = any(axis.sub_axis_info is not None for group in groups for axis in group)
        if has_sub_axes or sharding.unreduced_axes or (mesh.partitions and not mesh.axes):
            raise ValueError
        closed = [
            # Shardy allows no priority on a closed dimension without axes.
            sdy.DimensionShardingAttr.get(x.axes, True, x.priority if x.axes else None)
            for x in dimensions
        ]
        attributes["sdy.sharding"] = sdy.TensorShardingAttr.get(
            stated, closed, sharding.replicated_axes
        )
        if not any(groups):
            return splits.replicated(shape, self._size)
        names = tuple(tuple(axis.name for axis in group) for group in groups)
        split = splits.along(shape, names, mesh.axes)
        return self._reordered(split, mesh.partitions or list(range(len(split.tiles))))

    def _gspmd(self, shape: Shape, sharding: str) -> Split:
        if re.fullmatch(r"(\{replicated(metadata=.*)?\})?", sharding):
            return splits.replicated(shape, self._size)
        tiled = _TILED.fullmatch(sharding)
        counts = _numbers(tiled["counts"] if tiled else "")
        if not tiled or len(counts) != len(shape) + ("last_tile" in sharding):
            raise ValueError
        self._check_size(math.prod(counts))
        partitions = _numbers(tiled["ids"])
        if tiled["iota"]:
            iota = np.arange(self._size).reshape(_numbers(tiled["iota"]))
            order = _numbers(tiled["order"]) or range(iota.ndim)
            partitions = iota.transpose(order).ravel().tolist()
        tiles = tuple(tile[: len(shape)] for tile in np.ndindex(*counts))
        return self._reordered(Split(shape, tuple(counts[: len(shape)]), tiles), partitions)

    def _reordered(self, split: Split, targets: list[int]) -> Split:
        """Move tile i to the index `targets[i]`."""
        self._check_size(len(split.tiles))
        tiles = dict(zip(targets, split.tiles, strict=True))
        return split._replace(tiles=tuple(tiles[index] for index in range(self._size)))

    def _read_mesh(self, attribute: Any) -> _ProgramMesh:
        mesh = self._sdy.MeshAttr(attribute)
        axes = {axis.name: axis.size for axis in map(self._sdy.MeshAxisAttr, mesh.axes)}
        if len(axes) > _MAX_AXES:
            raise InvalidArgumentError(
                f"The program has a mesh of {len(axes)} axes.",
                hint=f"Lower it for at most {_MAX_AXES}.",
            )
        if math.prod(axes.values()) != 1:
            self._check_size(math.prod(axes.values()))
        return _ProgramMesh(axes, list(mesh.device_ids))

    def _partition_order(self) -> list[int]:
        """Match axes by name if the program has the mesh's names, and otherwise by position."""
        stated = {} if self._main_mesh is None else self._meshes[self._main_mesh].axes
        if any(self._axes.get(axis, size) != size for axis, size in stated.items()):
            raise InvalidArgumentError(
                f"The program was lowered for a mesh of {_format_axes(stated)}, and this one has "
                f"{_format_axes(self._axes)}.",
                hint="Make the sizes agree.",
            )
        positions = np.arange(self._size).reshape(tuple(self._axes.values()))
        if stated.keys() == self._axes.keys():
            positions = positions.transpose([list(self._axes).index(axis) for axis in stated])
        return list(positions.ravel().tolist())

    def _check_size(self, count: int) -> None:
        if count != self._size:
            raise InvalidArgumentError(
                f"The program was lowered for {count} devices, and the mesh "
                f"({_format_axes(self._axes)}) has {self._size}.",
                hint=f"Use a mesh of {count}, or lower the program for this one.",
            )


def _numbers(text: str | None) -> list[int]:
    return list(map(int, re.findall(r"\d{1,18}", text or "")))


def _format_axes(axes: Axes) -> str:
    return ", ".join(f"{name}={size}" for name, size in axes.items()) or "no axes"
