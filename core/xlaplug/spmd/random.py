"""Random arrays that are the same however they are split, and whichever ranks are present."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xlaplug.errors import InvalidArgumentError
from xlaplug.numbers import whole
from xlaplug.runtime import ArrayType, Buffer, Device, Executable
from xlaplug.spmd import random_programs
from xlaplug.spmd import split as splits
from xlaplug.spmd.array import ShardedArray
from xlaplug.spmd.mesh import Mesh
from xlaplug.spmd.split import Shape, Spec

_COUNTERS = 2**64
_MAX_ELEMENTS = 2**56
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_BITS = ("uint32", "uint64", "uint16", "uint8")


class Generator:
    """A counter-based generator. Its whole state is `seed` and `offset`, the count drawn so far."""

    def __init__(self, seed: int, offset: int = 0) -> None:
        self._seed = whole("seed", seed, 0, _COUNTERS)
        self._offset = whole("offset", offset, 0, _COUNTERS)

    @property
    def seed(self) -> int:
        return self._seed

    @property
    def offset(self) -> int:
        return self._offset

    def bits(
        self,
        mesh: Mesh,
        shape: int | Sequence[int],
        spec: Spec = (),
        *,
        dtype: DTypeLike = np.uint32,
    ) -> ShardedArray:
        return self._draw("bits", mesh, shape, spec, _one_of(dtype, _BITS), [])

    def uniform(
        self,
        mesh: Mesh,
        shape: int | Sequence[int],
        spec: Spec = (),
        *,
        dtype: DTypeLike = np.float32,
        low: float = 0.0,
        high: float = 1.0,
    ) -> ShardedArray:
        """From `low`, and below `high`."""
        name = _one_of(dtype, _FLOATS)
        start, end = _finite("low", low, name), _finite("high", high, name)
        if start >= end:
            raise InvalidArgumentError(
                f"low is {low} and high is {high}.", hint="Make low the smaller."
            )
        width = _finite("high - low", float(end) - float(start), random_programs.working_type(name))
        return self._draw(
            "uniform", mesh, shape, spec, name, [start, width, np.nextafter(end, start)]
        )

    def normal(
        self,
        mesh: Mesh,
        shape: int | Sequence[int],
        spec: Spec = (),
        *,
        dtype: DTypeLike = np.float32,
        mean: float = 0.0,
        std: float = 1.0,
    ) -> ShardedArray:
        name = _one_of(dtype, _FLOATS)
        working = random_programs.working_type(name)
        numbers = [_finite("mean", mean, working), _finite("std", std, working), np.inf]
        if numbers[1] < 0:
            raise InvalidArgumentError(f"std is {std}.", hint="Give a number from 0.")
        return self._draw("normal", mesh, shape, spec, name, numbers)

    def __repr__(self) -> str:
        return f"Generator(seed={self._seed}, offset={self._offset})"

    def _draw(
        self, kind: str, mesh: Mesh, sizes: object, spec: Spec, dtype_name: str, numbers: list[Any]
    ) -> ShardedArray:
        if not isinstance(mesh, Mesh):
            raise InvalidArgumentError(f"{mesh!r} is no mesh.", hint="Give a Mesh, then the shape.")
        shape = _read_shape(sizes)
        split = splits.along(shape, splits.read_spec(spec, len(shape), mesh._axes), mesh._axes)
        strides = [math.prod(shape[d + 1 :]) for d in range(len(shape))]

        # Uneven shards differ in shape, and each shape is a program of its own.
        firsts: dict[Shape, dict[Device, np.uint64]] = defaultdict(dict)
        for device, position in zip(mesh.devices, mesh._positions.values(), strict=True):
            index = split.part(position)
            first = sum(cut.start * stride for cut, stride in zip(index, strides, strict=True))
            shard_shape = tuple(cut.stop - cut.start for cut in index)
            firsts[shard_shape][device] = np.uint64((self._offset + first) % _COUNTERS)

        working = random_programs.working_type(dtype_name)
        shared = [np.array(self._seed, np.uint64)]
        if numbers:
            shared += [np.zeros((), np.uint64), *(np.array(x, working) for x in numbers)]
        buffers: dict[Device, Buffer] = {}
        for shard_shape, by_device in firsts.items():
            recipe = (tuple(by_device), kind, ArrayType(dtype_name, shard_shape), shape)
            executable = mesh._compiled(recipe, partial(_compile, mesh, *recipe))
            columns = ([x] * len(by_device) for x in shared)
            (drawn,) = executable.run_per_device(list(by_device.values()), *columns)
            buffers.update(zip(by_device, drawn, strict=True))

        self._offset = (self._offset + math.prod(shape)) % _COUNTERS
        dtype = ArrayType(dtype_name, shape).dtype
        return ShardedArray(mesh, split, dtype, tuple(buffers[device] for device in mesh.devices))


def _compile(
    mesh: Mesh, devices: tuple[Device, ...], kind: str, shard: ArrayType, shape: Shape
) -> Executable:
    program = random_programs.build(kind, shard, shape)
    return mesh.client.compile(program, devices=devices, replicas=len(devices))


def _read_shape(sizes: object) -> Shape:
    listed = sizes if isinstance(sizes, Iterable) else [sizes]
    shape = tuple(whole("shape", size, 0, _MAX_ELEMENTS) for size in listed)
    if math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
        raise InvalidArgumentError(
            f"No array can have the shape {shape}.", hint="Give a smaller one."
        )
    return shape


def _one_of(dtype: Any, names: Sequence[str]) -> str:
    with suppress(TypeError, ValueError):
        if (
            name := dtype if isinstance(dtype, str) and dtype in names else np.dtype(dtype).name
        ) in names:
            return name
    raise InvalidArgumentError(f"dtype is {dtype!r}.", hint=f"Give one of {', '.join(names)}.")


def _finite(subject: str, value: Any, dtype_name: str) -> Any:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(float(value)) <= float(random_programs.limits_of(dtype_name).max):
            return ArrayType(dtype_name, ()).dtype.type(float(value))
    raise InvalidArgumentError(
        f"{subject} is {value!r}.", hint=f"Give a number that {dtype_name} can hold."
    )
