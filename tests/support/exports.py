"""Small models from jax.export."""

import math

import jax
import numpy as np


def floats(*shape):
    return np.arange(1, math.prod(shape) + 1, dtype=np.float32).reshape(shape)


PARAMS = {"dense": {"kernel": floats(3, 2), "bias": floats(2)}}


def affine(params, x, *, scale):
    y = (x @ params["dense"]["kernel"] + params["dense"]["bias"]) * scale
    return {"y": y, "sums": [y.sum(1)]}


def symbolic(shape):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)


def exported(function, /, *args, **kwargs):
    return jax.export.export(jax.jit(function))(*args, **kwargs)
