"""Seeded arrays that hold the values on which compilers disagree."""

import ml_dtypes
import numpy as np


def extremes_of(dtype):
    if np.issubdtype(dtype, np.integer):
        limits = np.iinfo(dtype)
        small = (0, 1, 2, limits.bits - 1, limits.bits, *((-1, -2) if limits.min else ()))
        return np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, *small], dtype)
    limits = ml_dtypes.finfo(dtype)
    positive = [0, limits.smallest_subnormal, limits.tiny / 2, limits.tiny, 0.5, 1, 2.5, limits.max]
    values = np.array([*positive, np.inf, np.nan], dtype)
    return np.concatenate([values, -values])


def with_extremes(dtype, shape, seed):
    """Each row has another share of extremes, so that not every reduction is NaN."""
    random = np.random.default_rng(seed)
    ordinary = random.integers(1, 4, shape).astype(dtype)
    share = np.linspace(0, 1, shape[-2])[:, None] ** 3
    return np.where(
        random.random(shape) < share, random.choice(extremes_of(dtype), shape), ordinary
    )


def without_subnormals(array):
    if np.issubdtype(array.dtype, np.integer):
        return array
    with np.errstate(invalid="ignore"):
        is_subnormal = (array != 0) & (abs(array) < ml_dtypes.finfo(array.dtype).tiny)
    return np.where(is_subnormal, np.ones_like(array), array)


def every_pair(dtype):
    return np.meshgrid(extremes_of(dtype), extremes_of(dtype))


def assert_same(ours, theirs, name, ulps=0):
    """Every NaN, infinity and sign of zero must agree. Other floats may be `ulps` apart."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), name
    if ours.dtype.kind in "biu":
        np.testing.assert_array_equal(ours, theirs, name)
        return
    tolerance = ulps * float(ml_dtypes.finfo(ours.dtype).eps)
    with np.errstate(all="ignore"):
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, err_msg=name)
    zeros = theirs == 0
    np.testing.assert_array_equal(np.signbit(ours[zeros]), np.signbit(theirs[zeros]), name)
