"""Makes up inputs for a program that was given none."""

from collections.abc import Sequence

import numpy as np

from xlaplug._compare.results import Array
from xlaplug._compare.rounding import epsilon, finfo, iinfo
from xlaplug._programs.array_type import ArrayType
from xlaplug.errors import ResourceExhaustedError

# What stands for a token, or for anything else that is not an array.
_PLACEHOLDER = ArrayType("bool", (0,))


def generated(
    types: Sequence[ArrayType | None], seed: int, *, only_positive: bool = False
) -> list[list[Array]]:
    """Return a set with both signs, and a positive one that roots and logarithms can take."""
    random = np.random.default_rng(seed)
    try:
        return [
            [_random(x or _PLACEHOLDER, random, is_positive) for x in types]
            for is_positive in ((True,) if only_positive else (False, True))
        ]
    except (MemoryError, ValueError):
        raise ResourceExhaustedError(
            "The program's inputs do not fit in memory.", hint="Lower it for smaller arrays."
        ) from None


def _random(wanted: ArrayType, random: np.random.Generator, is_positive: bool) -> Array:
    shape, dtype = wanted.shape, wanted.dtype
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if not epsilon(wanted.dtype_name):
        # Integers are often indices or the bounds of loops, so they stay small.
        limits = iinfo(dtype)
        low, high = (1, 8) if is_positive else (-100, 100)
        drawn = random.integers(low, high, shape, endpoint=True)
        return np.asarray(np.clip(drawn, max(limits.min, low), min(limits.max, high))).astype(dtype)
    parts = random.uniform(0.1, 1, (2, *shape)) if is_positive else random.normal(size=(2, *shape))
    return np.asarray(parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)


def extreme(wanted: ArrayType, random: np.random.Generator) -> Array:
    """Return real numbers of every size. Half are special ones, so that operands often tie."""
    shape, dtype = wanted.shape, wanted.dtype
    if dtype.kind == "b":
        return _random(wanted, random, is_positive=False)
    if epsilon(wanted.dtype_name):
        limits = finfo(dtype)
        special = [0, 0.5, 1, 1.5, 2, 2.5, limits.smallest_normal, limits.max, np.inf, np.nan]
        everywhere = random.uniform(limits.minexp, limits.maxexp - 1, shape)
        # Most functions saturate or change their method between a thousandth and a thousand.
        exponents = np.where(random.random(shape) < 0.5, everywhere, random.uniform(-10, 10, shape))
        signs = random.choice([-1.0, 1.0], shape)
        first, second = signs * random.choice(np.array(special, float), shape), signs * 2**exponents
    else:
        limits = iinfo(dtype)
        special = [limits.min, max(limits.min, -1), 0, 1, limits.max - 1, limits.max]
        first = random.choice(np.array(special, dtype), shape)
        second = random.integers(limits.min, limits.max, shape, dtype)
    return np.asarray(np.where(random.random(shape) < 0.5, first, second)).astype(dtype)
