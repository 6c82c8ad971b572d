"""Measures the distance between two values, and moves a value as rounding might."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from xlaplug._compare.results import Array, Fault, Value
from xlaplug._programs.array_type import ArrayType

# These also know NumPy's own types, but have no annotations.
finfo: Any = ml_dtypes.finfo
iinfo: Any = ml_dtypes.iinfo

SINGLE_EPSILON = 2.0**-23
# With this factor, a step of one epsilon rounds to exactly one unit in the last place.
_ONE_UNIT = 0.75
_MIXER = 0x9E3779B97F4A7C15


@cache
def epsilon(dtype_name: str) -> float:
    """Return the relative gap between neighbouring values, or 0 for integers."""
    is_float = "float" in dtype_name or "complex" in dtype_name
    return float(finfo(ArrayType(dtype_name, ()).dtype).eps) if is_float else 0.0


def smallest_normal(dtype: np.dtype[Any]) -> float:
    """Below this, hardware may flush to zero. Narrow types are computed as float32."""
    wide = dtype if dtype.name in ("float64", "complex128") else np.float32
    return float(np.finfo(wide).smallest_normal)


def as_numbers(value: Value) -> Array:
    """Return the devices' arrays as one of double precision, along a new first dimension."""
    return np.array(value, np.complex128 if value[0].dtype.kind == "c" else np.float64)


def size_of(value: Value) -> Array:
    """Return the absolute values, with 0 for each that is not finite."""
    return np.nan_to_num(np.abs(as_numbers(value)), nan=0, posinf=0)


def distance(found: Value, expected: Value) -> Array:
    """All NaNs are alike, as are both zeros. A NaN or an infinity is infinitely far from others."""
    first, second = as_numbers(found), as_numbers(expected)
    apart = np.abs(first - second)
    if not epsilon(expected[0].dtype.name):
        # Large integers that differ may be one double.
        return np.where(np.array(found) == np.array(expected), 0, np.maximum(apart, 1))
    if not np.isfinite(apart).all():
        if first.dtype.kind == "c":
            # Libraries disagree about which part of a complex infinity is NaN.
            alike = ~np.isfinite(first) & ~np.isfinite(second)
        else:
            alike = (first == second) | (np.isnan(first) & np.isnan(second))
        apart = np.where(alike, 0, np.where(np.isnan(apart), np.inf, apart))
    return np.where(apart < smallest_normal(expected[0].dtype), 0, apart)


def ratio(apart: Any, allowed: Any) -> Array:
    return np.where((apart == 0) | np.isinf(allowed), 0, np.divide(apart, allowed))


def root_mean_square(sizes: Array) -> float:
    # The squares of large doubles would overflow.
    largest = float(sizes.max(initial=0))
    is_plain = 0 < largest < np.inf
    return largest * float(np.sqrt(np.square(sizes / largest).mean())) if is_plain else largest


def moved(
    value: Value, seed: int, units: float = 1, *, gap: float = 0, is_input: bool = False
) -> Value:
    """Move each float up or down by some units in the last place, or by as many times `gap`.

    The direction depends on the element's size alone, so that ties and symmetries stay. An input's
    small whole numbers stay too, because they are counts and exponents, and were never rounded.
    """
    dtype = value[0].dtype
    if not (own_gap := epsilon(dtype.name)):
        return value
    numbers = as_numbers(value)
    sizes = np.abs(numbers)
    bits = sizes.view(np.uint64)
    bits = (bits ^ (bits >> 31)) * np.uint64(_MIXER * (2 * seed + 1) ** 5 % 2**64)
    is_up = ((bits ^ (bits >> 29)) * np.uint64(_MIXER)) >> 63
    shift = (2.0 * is_up - 1) * _ONE_UNIT * units * max(gap, own_gap)
    changed = (numbers + numbers * shift).astype(dtype)
    stays = ~np.isfinite(changed.astype(numbers.dtype))
    if is_input:
        stays |= (sizes == np.floor(sizes)) & (sizes * own_gap <= 0.25)
    result = np.where(stays, np.array(value), changed)
    return tuple(result[index, ...] for index in range(len(value)))


def flushed(value: Value) -> Value:
    """Return the value without subnormal numbers, or the same object if it has none."""
    if value[0].dtype.kind == "c" or not epsilon(value[0].dtype.name):
        return value
    sizes = size_of(value)
    is_subnormal = (sizes > 0) & (sizes < smallest_normal(value[0].dtype))
    if not is_subnormal.any():
        return value
    return tuple(np.where(is_subnormal[i], np.zeros_like(x), x) for i, x in enumerate(value))


def with_zeros_of(model: Value, value: Value) -> Value:
    """Where both are zero, take the sign from `model`."""
    if len(model) != len(value):
        return value
    return tuple(np.where((x == 0) & (y == 0), x, y) for x, y in zip(model, value, strict=True))


def wrong_type(found: Sequence[Value], expected: Sequence[Value]) -> Fault | None:
    gave, wanted = (
        ", ".join(str(ArrayType(x[0].dtype.name, x[0].shape)) for x in side)
        for side in (found, expected)
    )
    message = f"It gave ({gave}), and the reference ({wanted})."
    return None if gave == wanted else Fault("wrong", message)


def wrong_value(
    found: Sequence[Value], expected: Sequence[Value], index: int, errors: Array
) -> Fault:
    """Describe the element of a result with the largest of `errors`."""
    device, *position = (int(x) for x in np.unravel_index(errors.argmax(), errors.shape))
    gave, wanted = (x[index][device % len(x[index])][tuple(position)] for x in (found, expected))
    places = [f"result {index}"] * (len(expected) > 1) + [f"element {position}"] * bool(position)
    places += [f"device {device}"] * (len(errors) > 1)
    where = f" for {', '.join(places)}" if places else ""
    count = np.count_nonzero(distance(found[index], expected[index]))
    others = f" {count:,} of {errors.size:,} elements differ." if errors.size > 1 else ""
    return Fault("wrong", f"It gave {gave!s}{where}, and the reference {wanted!s}.{others}", device)
