"""Reads how a program's parameters and results are split, in Shardy's or GSPMD's notation."""

import math
import re
from typing import NamedTuple

import numpy as np

from xlaplug.errors import InvalidArgumentError, UnimplementedError
from xlaplug.programs import declarations, signature
from xlaplug.programs.array_type import ArrayType
from xlaplug.spmd import split as splits
from xlaplug.spmd.split import Axes, Shape, Split

_STRING = declarations.STRING
# No part runs past a `<`, so one that is left open is not searched again from each later start.
_LISTED = rf"(?:{_STRING}|[^\]\"<])*+"
_MESH_BODY = rf"<\s*\[({_LISTED})\](?:\s*,\s*device_ids\s*=\s*\[([^\]<]*+)\])?\s*>"
_MESH = re.compile(
    rf"sdy\.mesh\s+(@[\w$.]+|@{_STRING})\s*=\s*{_MESH_BODY}|{declarations.STRING_OR_COMMENT}"
)
_ANNOTATION = re.compile(
    rf'(?<![\w.])"?sdy\.sharding"?\s*=\s*#sdy\.sharding<\s*(?:(?P<name>@[\w$.]+|@{_STRING})'
    rf"|mesh(?P<body>{_MESH_BODY}))\s*,\s*\[(?P<dimensions>{_LISTED})\]"
    rf'(?P<rest>(?:{_STRING}|[^"<>])*+)>|"?mhlo\.sharding"?\s*=\s*"(?P<hlo>[^"]*+)"'
    rf"|{declarations.STRING_OR_COMMENT}"
)
_DIMENSION = re.compile(rf'\{{((?:{_STRING}|[^{{}}"])*+)\}}')
_TILED = re.compile(
    r"\{devices=\[(?P<counts>[\d,]+)\]"
    r"(?:<=\[(?P<iota>[\d,]+)\](?:T\((?P<order>[\d,]+)\))?|(?P<ids>[\d,]+))"
    r"(?:last_tile_dim_replicate|last_tile_dims=\{replicated\})?(?:metadata=.*)?\}"
)
# NumPy's most dimensions, for a mesh as for an array.
_MAX_AXES = 64


class Port(NamedTuple):
    """A parameter or a result."""

    type: ArrayType
    split: Split


class Annotated(NamedTuple):
    """Partition p belongs at position `order[p]` of the mesh. The splits are by position."""

    text: str
    parameters: list[Port]
    results: list[Port]
    order: list[int]


class _ProgramMesh(NamedTuple):
    axes: dict[str, int]
    partitions: list[int]


def read(text: str, axes: Axes) -> Annotated:
    """The text that comes back leaves nothing open, or the compiler would choose a split."""
    text, result_spans = declarations.with_result_spans(text)
    parameter_spans = declarations.parameter_spans(text)
    if parameter_spans is None:
        raise InvalidArgumentError(
            "The program has no func.func @main.",
            hint="Pass StableHLO as JAX lowers it; HLO goes to client.compile, with partitions.",
        )
    reader = _Reader(text, axes)
    parameters = [
        reader.port(f"Parameter {i}", span, declarations.type_in(text[span]))
        for i, span in enumerate(parameter_spans)
    ]
    results = [
        reader.port(f"Result {i}", span, declarations.bare(text[span]))
        for i, span in enumerate(result_spans)
    ]
    return Annotated(declarations.replaced(text, reader.changes), parameters, results, reader.order)


class _Reader:
    def __init__(self, text: str, axes: Axes) -> None:
        self._text, self._axes, self._size = text, axes, math.prod(axes.values())
        stated = re.search(r'mhlo\.num_partitions"?\s*=\s*(\d{1,9})', text)
        if stated and int(stated[1]) > 1:
            self._check_size(int(stated[1]))
        self._meshes = {m[1]: self._mesh(m[2], m[3]) for m in _MESH.finditer(text) if m[1]}
        self._main_mesh = self._choose_main_mesh()
        self.order = self._order()
        self.changes: list[tuple[slice, str]] = []

    def port(self, subject: str, span: slice, declared_type: str) -> Port:
        array_type = signature.array_type_of(declared_type)
        if array_type and len(array_type.shape) > _MAX_AXES:
            raise UnimplementedError(
                f"{subject} of the program has {len(array_type.shape)} dimensions.",
                hint=f"Reshape it to at most {_MAX_AXES}.",
            )
        if array_type is None:
            raise UnimplementedError(
                f"{subject} of the program is not an array of fixed shape, so it cannot be split.",
                hint="Lower the program for such arrays, and without effects.",
            )
        declaration = self._text[span]
        try:
            split, closed = self._split(array_type.shape, declaration)
        except (ValueError, LookupError, OverflowError) as failure:
            if isinstance(failure, InvalidArgumentError):
                raise
            raise UnimplementedError(
                f"{subject} has a sharding that cannot be read, or is not a plain tiling: "
                f"{declaration.strip()[:300]}",
                hint="Lower the program with a NamedSharding for it.",
            ) from None
        split.check_even(subject)
        if 0 in split.shape and subject.startswith("Result"):
            # XLA gives each device all of an empty result, whatever the program says.
            split = splits.replicated(split.shape, self._size)
        self.changes.append((span, closed))
        tiles = dict(zip(self.order, split.tiles, strict=True))
        return Port(array_type, split._replace(tiles=tuple(map(tiles.__getitem__, sorted(tiles)))))

    def _split(self, shape: Shape, declaration: str) -> tuple[Split, str]:
        """By partition, and the declaration that says so in full."""
        found = [match for match in _ANNOTATION.finditer(declaration) if match.lastgroup]
        if shardy := next((match for match in found if match["hlo"] is None), None):
            closed = re.sub(rf"({_STRING})|(?:,\s*+)?\?", r"\1", shardy["dimensions"])
            closed = re.sub(rf"({_STRING})|(?<=\{{\}})p\d+", r"\1", closed)
            change = (slice(*shardy.span("dimensions")), closed)
            return self._shardy(shape, shardy), declarations.replaced(declaration, [change])
        if found:
            return self._gspmd(shape, "".join(found[0]["hlo"].split())), declaration
        whole = 'mhlo.sharding = "{replicated}"'
        if name := self._main_mesh:
            whole = f"sdy.sharding = #sdy.sharding<{name}, [{', '.join(['{}'] * len(shape))}]>"
        return splits.replicated(shape, self._size), declarations.with_attribute(declaration, whole)

    def _shardy(self, shape: Shape, match: re.Match[str]) -> Split:
        inline = re.fullmatch(_MESH_BODY, match["body"] or "")
        mesh = self._mesh(inline[1], inline[2]) if inline else self._meshes[match["name"]]
        dimensions = _DIMENSION.findall(match["dimensions"])
        names = tuple(tuple(re.findall(_STRING, entry)) for entry in dimensions)
        used = [name for group in names for name in group]
        has_sub_axes = ":" in re.sub(_STRING, "", match["dimensions"])
        is_pinned_to_one = mesh.partitions and not mesh.axes
        if len(names) != len(shape) or len(set(used)) != len(used):
            raise ValueError
        if has_sub_axes or is_pinned_to_one or "unreduced" in match["rest"]:
            raise ValueError
        if not used:
            return splits.replicated(shape, self._size)
        split = splits.along(shape, names, mesh.axes)
        return self._in_order(split, mesh.partitions or list(range(len(split.tiles))))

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
            partitions = (
                iota.transpose(_numbers(tiled["order"]) or range(iota.ndim)).ravel().tolist()
            )
        tiles = tuple(tile[: len(shape)] for tile in np.ndindex(*counts))
        return self._in_order(Split(shape, tuple(counts[: len(shape)]), tiles), partitions)

    def _in_order(self, split: Split, partitions: list[int]) -> Split:
        self._check_size(len(split.tiles))
        tiles = dict(zip(partitions, split.tiles, strict=True))
        return split._replace(tiles=tuple(tiles[p] for p in range(self._size)))

    def _mesh(self, axes_text: str, device_ids: str | None) -> _ProgramMesh:
        found = re.findall(rf"({_STRING})(?:\s*=\s*(\d{{1,18}}))?", axes_text)
        axes = {name: int(size) for name, size in found if size}
        if len(axes) > _MAX_AXES:
            raise InvalidArgumentError(
                f"The program has a mesh of {len(axes)} axes.",
                hint=f"Lower it for at most {_MAX_AXES}.",
            )
        if math.prod(axes.values()) != 1:
            self._check_size(math.prod(axes.values()))
        return _ProgramMesh(axes, _numbers(device_ids))

    def _choose_main_mesh(self) -> str | None:
        usable = (name for name, mesh in self._meshes.items() if mesh.axes or not mesh.partitions)
        return max(usable, key=lambda name: len(self._meshes[name].axes), default=None)

    def _order(self) -> list[int]:
        """Axes are matched by name where the names are the mesh's, and otherwise by position."""
        name = self._main_mesh
        theirs = {_unquoted(k): n for k, n in self._meshes[name].axes.items()} if name else {}
        if any(self._axes.get(axis, size) != size for axis, size in theirs.items()):
            raise InvalidArgumentError(
                f"The program was lowered for a mesh of {_listed(theirs)}, and this one has "
                f"{_listed(self._axes)}.",
                hint="Make the sizes agree.",
            )
        positions = np.arange(self._size).reshape(tuple(self._axes.values()))
        if theirs.keys() == self._axes.keys():
            positions = positions.transpose([list(self._axes).index(axis) for axis in theirs])
        return list(positions.ravel().tolist())

    def _check_size(self, count: int) -> None:
        if count != self._size:
            raise InvalidArgumentError(
                f"The program was lowered for {count} devices, and the mesh "
                f"({_listed(self._axes)}) has {self._size}.",
                hint=f"Use a mesh of {count}, or lower the program for this one.",
            )


def _numbers(text: str | None) -> list[int]:
    return list(map(int, re.findall(r"\d{1,18}", text or "")))


def _listed(axes: Axes) -> str:
    return ", ".join(f"{name}={size}" for name, size in axes.items()) or "no axes"


def _unquoted(name: str) -> str:
    """MLIR writes each byte beyond ASCII as a backslash and two hexadecimal digits."""
    raw = re.sub(
        rb"\\([0-9A-F]{2})", lambda x: bytes([int(x[1], 16)]), name[1:-1].encode(errors="replace")
    )
    return raw.decode(errors="replace")
