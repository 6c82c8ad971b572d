"""A program that is ready to be sent to a plugin, and the way in which devices share its arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlaplug._compare.results import Array, Value
from xlaplug.errors import InvalidArgumentError
from xlaplug.spmd import _annotations
from xlaplug.spmd._split import Split


class Runnable(NamedTuple):
    """With several partitions, `parameters` and `results` say how each whole array is split."""

    code: bytes
    replicas: int = 1
    partitions: int = 1
    parameters: Sequence[Split] = ()
    results: Sequence[Split] = ()
    # Whether a whole array is the devices' own arrays, stacked along a new first dimension.
    is_stacked: bool = False

    @property
    def size(self) -> int:
        return self.replicas * self.partitions

    def to_devices(self, values: Sequence[Value]) -> list[list[Array]]:
        """Return each argument as an array for each device."""
        if self.partitions == 1:
            return [spread_over(value, self.replicas) for value in values]
        return [
            [np.asarray(array[split.part(device)]) for device in range(self.partitions)]
            for array, split in zip(self.to_files(values), self.parameters, strict=True)
        ]

    def from_devices(self, results: Sequence[Sequence[Array]]) -> list[Value]:
        if self.partitions == 1:
            return [collapsed(result) for result in results]
        if self.is_stacked:
            return [collapsed([shard[0, ...] for shard in result]) for result in results]
        return [joined(*pair) for pair in zip(results, self.results, strict=True)]

    def to_files(self, values: Sequence[Value]) -> list[Array]:
        """Return each value as one array, in the form that a user gives and gets."""
        if self.is_stacked or self.replicas > 1:
            return [np.stack(spread_over(value, self.size)) for value in values]
        return [value[0] for value in values]

    def from_files(self, arrays: Sequence[Array]) -> list[Value]:
        if self.replicas > 1:
            return [collapsed([x[index, ...] for index in range(len(x))]) for x in arrays]
        return [(array,) for array in arrays]


def partitioned(code: bytes, partitions: int, *, is_stacked: bool = False) -> Runnable:
    """Shardings that the program leaves open are closed, so that two compilers choose alike."""
    # No mesh of a program has an axis without a name, so positions are partitions.
    read = _annotations.read(code, {"": partitions})
    parameters, results = ([x.split for x in side] for side in (read.parameters, read.results))
    return Runnable(read.code, 1, partitions, parameters, results, is_stacked)


def spread_over(value: Value, count: int) -> list[Array]:
    return [value[index % len(value)] for index in range(count)]


def collapsed(arrays: Sequence[Array]) -> Value:
    return (arrays[0],) if all(is_identical(arrays[0], x) for x in arrays[1:]) else tuple(arrays)


def joined(shards: Sequence[Array], split: Split) -> Value:
    """Return the whole array. Where devices that hold the same tile differ, return each copy."""
    holders: dict[tuple[int, ...], list[int]] = {}
    for device, tile in enumerate(split.tiles):
        holders.setdefault(tile, []).append(device)
        if shards[device].shape != split.tile_shape:
            raise InvalidArgumentError(
                f"A shard has the shape {shards[device].shape}, and the program's sharding gives "
                f"{split.tile_shape}.",
                hint="Lower the program with a sharding for every input and output.",
            )
    copies = []
    for devices in zip(*holders.values(), strict=False):
        copies.append(np.empty(split.shape, shards[0].dtype))
        for device in devices:
            copies[-1][split.part(device)] = shards[device]
    return collapsed(spread_over(collapsed(copies), len(shards)))


def is_identical(first: Array, second: Array) -> bool:
    return (first.dtype, first.shape) == (second.dtype, second.shape) and (
        first.tobytes() == second.tobytes()
    )


def differing_results(found: Sequence[Value], expected: Sequence[Value]) -> list[int]:
    pairs = enumerate(zip(found, expected, strict=True))
    return [i for i, (a, b) in pairs if len(a) != len(b) or not all(map(is_identical, a, b))]
