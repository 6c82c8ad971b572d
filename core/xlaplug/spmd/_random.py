"""Random arrays whose values depend neither on how they are split nor on the ranks present."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from xlaplug._base.numbers import check_int
from xlaplug._runtime import ArrayType, Buffer, Device
from xlaplug.errors import InvalidArgumentError
from xlaplug.spmd._agreement import digest
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._mesh import Mesh
from xlaplug.spmd._random_programs import build, compute_type, finfo
from xlaplug.spmd._split import Shape, Spec, along, read_spec

Sizes: TypeAlias = int | Sequence[int]

_COUNTER_LIMIT = 2**64
_MAX_ELEMENTS = 2**56
_FLOATS = ("float32", "float64", "float16", "bfloat16")
_UNSIGNED = ("uint32", "uint64", "uint16", "uint8")
_SAME_STATE = "Use one seed and make the same draws in every process. The shards differ anyway."


class Generator:
    """A source of random arrays whose values depend on neither the mesh nor the split.

    Each method returns a `ShardedArray` of `shape` on `mesh`, split by `spec` as in `Mesh.put`,
    except that the split may be uneven. When a dimension of size n is split into k parts, each has
    the size ceil(n / k), but the last ones may be shorter or empty. A wrong argument raises
    `InvalidArgumentError` and leaves the state unchanged.

    The algorithm is Threefry-2x32, keyed by the seed. An element's counter is `offset` plus its
    row-major index in the global array, and a draw advances `offset` by that array's size. For
    32-bit types, the first draw of `bits` or `uniform` equals `jax.random`'s with `key(seed)`.

    Args:
        seed: The key, an unsigned 64-bit integer.
        offset: The number of elements that were already drawn. With `seed`, it is the whole state.
    """

    def __init__(self, seed: int, offset: int = 0) -> None:
        self._seed = check_int("seed", seed, 0, _COUNTER_LIMIT)
        self._offset = check_int("offset", offset, 0, _COUNTER_LIMIT)

    @property
    def seed(self) -> int:
        """The key of the generator."""
        return self._seed

    @property
    def offset(self) -> int:
        """The number of elements drawn so far."""
        return self._offset

    def bits(
        self, mesh: Mesh, shape: Sizes, spec: Spec = (), *, dtype: DTypeLike = np.uint32
    ) -> ShardedArray:
        """Draw unsigned integers of 8 to 64 random bits."""
        return self._draw("bits", mesh, shape, spec, _dtype_name(dtype, _UNSIGNED), [])

    def uniform(
        self,
        mesh: Mesh,
        shape: Sizes,
        spec: Spec = (),
        *,
        dtype: DTypeLike = np.float32,
        low: float = 0.0,
        high: float = 1.0,
    ) -> ShardedArray:
        """Draw floats of 16 to 64 bits that are at least `low` and less than `high`."""
        name = _dtype_name(dtype, _FLOATS)
        start, end = _finite("low", low, name), _finite("high", high, name)
        if start >= end:
            raise InvalidArgumentError(f"low is {low} and high is {high}.", hint="Make low < high.")
        width = _finite("high - low", float(end) - float(start), compute_type(name))
        scalars = [start, width, np.nextafter(end, start)]
        return self._draw("uniform", mesh, shape, spec, name, scalars)

    def normal(
        self,
        mesh: Mesh,
        shape: Sizes,
        spec: Spec = (),
        *,
        dtype: DTypeLike = np.float32,
        mean: float = 0.0,
        std: float = 1.0,
    ) -> ShardedArray:
        """Draw floats of 16 to 64 bits from the normal distribution with this `mean` and `std`.

        It uses the Box-Muller transform, built from separately rounded sums and products, because
        the last bit of XLA's own functions depends on the array's shape.
        """
        name = _dtype_name(dtype, _FLOATS)
        shift = _finite("mean", mean, compute_type(name))
        if (scale := _finite("std", std, compute_type(name))) < 0:
            raise InvalidArgumentError(f"std is {std}.", hint="Pass a number that is at least 0.")
        return self._draw("normal", mesh, shape, spec, name, [shift, scale, np.inf])

    def __repr__(self) -> str:
        return f"Generator(seed={self._seed}, offset={self._offset})"

    def _draw(
        self, kind: str, mesh: Mesh, sizes: object, spec: Spec, dtype_name: str, scalars: list[Any]
    ) -> ShardedArray:
        """For floats, `scalars` holds the shift, the scale and the maximum of the values."""
        if not isinstance(mesh, Mesh):
            raise InvalidArgumentError(f"Expected a Mesh, got {mesh!r}.", hint="Pass a mesh first.")
        shape = _read_shape(sizes)
        split = along(shape, read_spec(spec, len(shape), mesh._axes), mesh._axes)
        if mesh._has_remote_ranks:
            drawn_type = f"{ArrayType(dtype_name, shape)} ({digest((split, scalars))})"
            mesh._agree(f"draw {kind} {drawn_type} from {self}", _SAME_STATE)
        strides = [math.prod(shape[d + 1 :]) for d in range(len(shape))]

        # Uneven shards differ in shape, and each shape needs its own program.
        first_counters: dict[Shape, dict[Device, np.uint64]] = defaultdict(dict)
        for device, position in zip(mesh.devices, mesh._positions.values(), strict=True):
            index = split.part(position)
            first = sum(cut.start * stride for cut, stride in zip(index, strides, strict=True))
            shard_shape = tuple(cut.stop - cut.start for cut in index)
            first_counters[shard_shape][device] = np.uint64((self._offset + first) % _COUNTER_LIMIT)

        shared = [np.array(self._seed, np.uint64)]
        if scalars:
            # The zero is an argument, because the compiler must not see it as a constant.
            shared.append(np.array(0, np.uint64))
            shared += [np.array(x, compute_type(dtype_name)) for x in scalars]
        buffers: dict[Device, Buffer] = {}
        for shard_shape, counters in first_counters.items():
            shard_type = ArrayType(dtype_name, shard_shape)
            executable = mesh._compile_once(kind, build, (kind, shard_type, shape), counters)
            columns = ([x] * len(counters) for x in shared)
            (drawn,) = executable.run_per_device(list(counters.values()), *columns)
            buffers.update(zip(counters, drawn, strict=True))

        self._offset = (self._offset + math.prod(shape)) % _COUNTER_LIMIT
        dtype = ArrayType(dtype_name, shape).dtype
        return ShardedArray(mesh, split, dtype, tuple(buffers[device] for device in mesh.devices))


def _read_shape(sizes: object) -> Shape:
    listed = sizes if isinstance(sizes, Iterable) else [sizes]
    shape = tuple(check_int("shape", size, 0, _MAX_ELEMENTS) for size in listed)
    if math.prod(size or 1 for size in shape) > _MAX_ELEMENTS:
        raise InvalidArgumentError(f"The shape {shape} is too large.", hint="Use a smaller shape.")
    return shape


def _dtype_name(dtype: Any, allowed: Sequence[str]) -> str:
    # NumPy does not know the name bfloat16 until ml_dtypes is imported.
    if isinstance(dtype, str) and dtype in allowed:
        return dtype
    with suppress(TypeError, ValueError):
        if (name := np.dtype(dtype).name) in allowed:
            return str(name)
    raise InvalidArgumentError(f"dtype is {dtype!r}.", hint=f"Use one of {', '.join(allowed)}.")


def _finite(name: str, value: Any, dtype_name: str) -> Any:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(float(value)) <= float(finfo(dtype_name).max):
            return ArrayType(dtype_name, ()).dtype.type(float(value))
    raise InvalidArgumentError(f"{name} is {value!r}.", hint=f"Pass a finite {dtype_name} number.")
