"""Works out how the whole arrays of a call are shared among the devices that run a program."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from xlaplug._base.numbers import check_int
from xlaplug._compare.reading import Source
from xlaplug._compare.runnable import Runnable
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.calls.saved import Interface
from xlaplug._programs.storage.container import damage_error
from xlaplug._programs.storage.manifest import Manifest
from xlaplug.errors import UnimplementedError
from xlaplug.spmd._split import Split


class Placement(NamedTuple):
    """`types` are those of whole arrays. With replicas, each has a first dimension for them."""

    runnable: Runnable
    types: Sequence[ArrayType | None]


def of_program(code: bytes) -> Placement:
    """With partitions, the code to compile is the runnable's, in which no sharding is left open."""
    source = Source(code)
    return Placement(source.runnable, source.parameter_types)


def of_saved(manifest: Manifest, interface: Interface) -> Placement:
    replicas, partitions, _ = manifest.spread
    types = manifest.signature and manifest.signature.parameters
    if types is None or (partitions > 1 and (replicas > 1 or not interface.splits)):
        raise UnimplementedError(
            f"The saved executable is for {replicas * partitions} devices, and does not say how "
            "they share its arrays.",
            hint="Name the program that it was compiled from.",
        )
    if not interface.splits:
        stacked = [x and x._replace(shape=(replicas, *x.shape)) for x in types]
        return Placement(Runnable(b"", replicas), stacked)
    try:
        parameters, results = ([_split(partitions, *x) for x in side] for side in interface.splits)
        whole = [x and x._replace(shape=y.shape) for x, y in zip(types, parameters, strict=True)]
    except (TypeError, ValueError):
        raise damage_error() from None
    return Placement(Runnable(b"", 1, partitions, parameters, results), whole)


def splits_to_save(runnable: Runnable) -> list[list[Any]]:
    sides = (runnable.parameters, runnable.results)
    return [[(x.shape, x.counts, x.tiles) for x in side] for side in sides]


def _split(
    devices: int, shape: Sequence[int], counts: Sequence[int], tiles: Sequence[Sequence[int]]
) -> Split:
    """Raise TypeError or ValueError unless every tile of the array is on a device."""
    sizes = tuple(check_int("A size", x, 0, 2**63) for x in shape)
    cuts = tuple(check_int("A count", x, 1, devices + 1) for x in counts)
    held = tuple(tuple(map(operator.index, tile)) for tile in tiles)
    is_sound = (len(held), len(cuts)) == (devices, len(sizes)) and math.prod(cuts) <= devices
    if not is_sound or set(held) != set(np.ndindex(cuts)):
        raise ValueError
    return Split(sizes, cuts, held)
